"""Computing each derived size, and each quotient of a function's own sizes, once."""

from __future__ import annotations

import itertools

from ferrule.arith import is_index
from ferrule.core import StructuralKey, free_variables, transform
from ferrule.ir import (
    Block,
    Builder,
    Call,
    Check,
    Expr,
    Let,
    Literal,
    LoopFunction,
    Node,
    Stmt,
    Var,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize, SizeVariables, derived_sizes
from ferrule.passes.loop.statements import map_blocks
from ferrule.rewrite.source_info import CODE


def with_size_variables(function: LoopFunction) -> Block:
    """The function's body, with a variable for each such size."""
    body = _with_quotients(function)
    if not derived_sizes(body):
        return body
    placer = _Placer(set(function.symbols))
    return placer.variables.replaced(placer.block(body))


def _with_quotients(function: LoopFunction) -> Block:
    """Divides the open sizes after the checks that keep them in range."""
    body, symbols = function.body.body, set(function.symbols)
    checks = tuple(itertools.takewhile(lambda statement: isinstance(statement, Check), body))
    b, names = Builder(), dict[StructuralKey, Var]()

    def visit(old: Node, new: Node) -> Node:
        match old:
            case Call(ew.floor_divide, (size, Literal())) if is_index(old):
                if (free := free_variables(size)) and symbols.issuperset(free):
                    if (key := StructuralKey(old)) not in names:
                        names[key] = b.let(f"{free[0].name}_part", old)
                    return names[key]
        return new

    rest = transform(body[len(checks) :], visit, CODE) if symbols else ()
    return (
        function.body.replace(body=(*checks, *b.finish().body, *rest)) if names else function.body
    )


class _Placer:
    """Defines a size in the outermost block that has its symbols, just before its first use."""

    def __init__(self, symbols: set[Var]) -> None:
        self.variables = SizeVariables()
        self._symbols = symbols

    def block(self, block: Block) -> Block:
        body: list[Stmt] = []
        for statement in block.body:
            for size in derived_sizes(statement, self.variables.variables):
                if all(map(self._has_value, post_order(size.definition, within=Expr))):
                    body += self.variables.define(size)
            body.append(map_blocks(statement, self.block))
            if isinstance(statement, Let):
                self._symbols.add(statement.var)
        return block.replace(body=tuple(body))

    def _has_value(self, node: Expr) -> bool:
        if isinstance(node, DerivedSize):
            return node in self.variables.variables
        return not isinstance(node, Var) or node in self._symbols
