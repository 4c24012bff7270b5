"""Making the division of indices cheap."""

from __future__ import annotations

import itertools

from ferrule.arith import is_index
from ferrule.core import StructuralKey, free_variables, map_children
from ferrule.ir import (
    Builder,
    Call,
    Check,
    Expr,
    LoopFunction,
    Module,
    Var,
    call_extern,
    index,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.passes.loop.simplify import Simplifier, remove_unused


def use_plain_division(module: Module) -> Module:
    """Where no operand can be negative, rounding down is C's own division, which costs less.

    A C compiler turns a division by a constant into a product. One by an open size becomes a
    product here, with a reciprocal that the function computes once.
    """

    def run(function: LoopFunction) -> LoopFunction:
        divider = _Divider(set(function.symbols))
        body = divider.block(function.body).body
        checks = tuple(itertools.takewhile(lambda statement: isinstance(statement, Check), body))
        body = (*checks, *divider.reciprocals.finish().body, *body[len(checks) :])
        return function.replace(body=remove_unused(function.body.replace(body=body)))

    return module.map(LoopFunction, run)


class _Divider(Simplifier):
    def __init__(self, symbols: set[Var]) -> None:
        super().__init__()
        self.reciprocals = Builder()
        self._symbols = symbols
        self._done: dict[Expr, Expr] = {}
        self._known: dict[StructuralKey, Var] = {}

    def finish(self, value: Expr) -> Expr:
        done = self._done
        for node in post_order(value, Expr, skip=done):
            done[node] = self._divide(node, map_children(node, done.__getitem__, within=Expr))
        return done[value]

    def _divide(self, old: Expr, new: Expr) -> Expr:
        match old, new:
            case Call(ew.floor_divide | ew.modulo, (a, b)), Call(op, operands) if is_index(old):
                is_quotient, proved = op is ew.floor_divide, self.analyzer.can_prove
                if self._is_open_size(b) and self._varies(a) and proved((a >= 0) & (b >= 0)):
                    name = "i64_quotient" if is_quotient else "i64_residue"
                    reciprocal = self._reciprocal(operands[1])
                    return call_extern(name, *operands, reciprocal, returns=index, pure=True)
                if proved((a >= 0) & (b > 0)):
                    return new.replace(op=ew.divide if is_quotient else ew.remainder)
        return new

    def _varies(self, value: Expr) -> bool:
        return not self._symbols.issuperset(free_variables(value))

    def _is_open_size(self, value: Expr) -> bool:
        return bool(free_variables(value)) and not self._varies(value)

    def _reciprocal(self, size: Expr) -> Var:
        if (key := StructuralKey(size)) not in self._known:
            value = call_extern("i64_reciprocal", size, returns=u64, pure=True)
            self._known[key] = self.reciprocals.let(f"per_{free_variables(size)[0].name}", value)
        return self._known[key]
