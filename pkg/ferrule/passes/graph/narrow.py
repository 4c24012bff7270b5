"""Moving arithmetic out of the dtypes that C has none for."""

from __future__ import annotations

from ferrule.ir import (
    Call,
    Expr,
    Function,
    Module,
    TensorType,
    Tuple,
    TupleItem,
    cast,
    located_at,
    pack,
    post_order,
    transform,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ops.control import split_body
from ferrule.ops.machinery.attributes import ELEMENT, SPELL_OUT
from ferrule.ops.machinery.narrow import HALVES, KEEPS_NARROW, Demote, computes_narrow, is_narrow
from ferrule.passes.analysis.dataflow import attribute


def widen_narrow_arithmetic(module: Module) -> Module:
    """Runs each operator that computes in its compute type, between casts that later fuse.

    A value in half precision reaches the next operator as the `f32` that it was computed in, so it
    is rounded only by a cast, or where it leaves its function. Any narrower value is rounded after
    each operator. Operators that only move data stay narrow if their data is.
    """

    def run(function: Function) -> Function:
        if not any(map(is_narrow, post_order(function.body, within=Expr))):
            return function
        body = transform(function.body, _Widening(function).visit, within=Expr)
        return function if body is function.body else function.replace(body=body)

    return module.map(Function, run)


class _Widening:
    def __init__(self, function: Function) -> None:
        self._results = set(unpack(split_body(function.body)[1]))
        self._unrounded: dict[Expr, Expr] = {}
        """For values in half precision, the `f32` that each is the rounding of."""

    def visit(self, old: Expr, value: Expr) -> Expr:
        if isinstance(value, TupleItem) and isinstance(value.source, Tuple):
            return value.source.items[value.position]
        if not isinstance(value, Call):
            return value
        with located_at(value.span):
            if computes_narrow(value):
                pairs = zip(unpack(self._on_wide_operands(value)), unpack(value), strict=True)
                return pack([self._rounded(wide, narrow) for wide, narrow in pairs])
            if value.op is Demote.op:
                return self._rounded(value.args[0], value)
            if self._unrounded.keys().isdisjoint(value.args):
                return value
            if value.op is ew.convert:
                return cast(self._wide(value.args[0]), value.dtype)
            # A result that joins new values to old ones, as a cache does, is not made twice.
            joins = old in self._results and sum(map(is_narrow, value.args)) > 1
            if _only_moves(value) and not joins:
                self._unrounded[value] = self._on_wide_operands(value)
        return value

    def _wide(self, value: Expr) -> Expr:
        if value in self._unrounded:
            return self._unrounded[value]
        return cast(value, value.dtype.compute) if is_narrow(value) else value

    def _on_wide_operands(self, call: Call) -> Call:
        return call.replace(args=tuple(map(self._wide, call.args)))

    def _rounded(self, wide: Expr, like: Expr) -> Expr:
        narrow = cast(wide, like.dtype)
        if like.dtype in HALVES:
            self._unrounded[narrow] = wide
        return narrow


def _only_moves(call: Call) -> bool:
    converts = call.op is ew.reinterpret or attribute(call, SPELL_OUT) is not None
    keeps = attribute(call, KEEPS_NARROW) or attribute(call, ELEMENT) is not None
    return keeps and not converts and isinstance(call.type, TensorType) and call.dtype in HALVES
