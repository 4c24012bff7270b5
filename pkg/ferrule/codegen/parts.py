"""Cutting a long sequence of calls into parts, each of which becomes a C function.

A C compiler's time grows faster than the length of a function, so none may grow with the model.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Self

from ferrule.core import children, map_children
from ferrule.ir import (
    Allocate,
    AllocateConst,
    Block,
    Evaluate,
    Expr,
    For,
    Let,
    LoopFunction,
    Schedule,
    Stmt,
    Var,
    post_order,
)

_PART = 400
"""How many nodes of IR fill one part of a long function: about 20 calls, or 150 lines."""
_LONGEST_BLOCK = 2 * _PART
_CALL_OF_A_PART = 8
_DEFINITIONS = (Let, For, Allocate, AllocateConst)

_Weighed = tuple[Stmt, int]
"""A statement, and about how many nodes it leaves in the function that it is in."""


class Parts:
    """The body of a function, with the statements of each long block gathered into shorter ones.

    Attributes:
        body: Has the same checks and calls as the function's, in the same order.
        blocks: Those in `body`, at any depth, that are parts.
        shared: The variables that more than one C function uses, each with its definition unless
            it is a parameter.
        read: For `body` and each part, the values that it uses outside the parts that it calls.
        depth: The most parts that are entered at once.
    """

    def __init__(self, function: LoopFunction) -> None:
        self.blocks: set[Block] = set()
        self.body, _ = self._block(function.body)
        self.depth = 0
        self.read = defaultdict[Block, set[Expr]](set)
        self.shared = self._find_shared(function)

    @classmethod
    def of(cls, function: LoopFunction) -> Self | None:
        """The parts of a function, or None if it is short or has loops that must stay whole."""
        loops = (node for node in post_order(function.body, within=Stmt) if isinstance(node, For))
        if any(loop.schedule is not Schedule.SERIAL for loop in loops):
            return None
        parts = cls(function)
        return parts if parts.blocks else None

    def _block(self, block: Block) -> tuple[Block, int]:
        items = [self._statement(statement) for statement in _flattened(block)]
        while (weight := sum(own for _, own in items)) > _LONGEST_BLOCK:
            parts = [Block(run, span=None) for run in _runs(items)]
            self.blocks.update(parts)
            items = [(part, _CALL_OF_A_PART) for part in parts]
        return block.replace(body=tuple(statement for statement, _ in items)), weight

    def _statement(self, statement: Stmt) -> _Weighed:
        weight = 1 + len(post_order(tuple(children(statement, Expr)), within=Expr))

        def divided(block: Block) -> Block:
            nonlocal weight
            block, inner = self._block(block)
            weight += inner
            return block

        return map_children(statement, divided, within=Block), weight

    def _find_shared(self, function: LoopFunction) -> dict[Var, Stmt | None]:
        definitions: dict[Var, Stmt | None] = dict.fromkeys((*function.symbols, *function.params))
        users = defaultdict[Expr, set[Block]](set, {var: {self.body} for var in definitions})
        pending: list[tuple[Stmt, Block, int]] = [(self.body, self.body, 0)]
        while pending:
            statement, part, depth = pending.pop()
            if isinstance(statement, Block) and statement in self.blocks:
                part, depth = statement, depth + 1
                self.depth = max(self.depth, depth)
            values = children(statement, Expr)
            if isinstance(statement, _DEFINITIONS) and isinstance(values[0], Var):
                definitions[values[0]] = statement
            for node in post_order(tuple(values), within=Expr):
                users[node].add(part)
                self.read[part].add(node)
            pending += [(inner, part, depth) for inner in reversed(children(statement, Stmt))]
        return {var: source for var, source in definitions.items() if len(users[var]) > 1}


def _flattened(block: Block) -> Iterator[Stmt]:
    """The statements of a block. Those in a constant's scope follow its binding instead."""
    pending = list(reversed(block.body))
    while pending:
        match statement := pending.pop():
            case Block(body):
                pending += reversed(body)
            case AllocateConst(body=body):
                yield statement.replace(body=Block(span=None))
                pending.append(body)
            case _:
                yield statement


def _runs(items: list[_Weighed]) -> Iterator[tuple[Stmt, ...]]:
    """Consecutive statements that fill a part. If it can, a call stays with its arguments."""
    run, weight = list[Stmt](), 0
    for statement, own in items:
        belongs = isinstance(statement, Evaluate) or (run and isinstance(run[-1], _DEFINITIONS))
        if run and weight + own > (_LONGEST_BLOCK if belongs else _PART):
            yield tuple(run)
            run, weight = [], 0
        run.append(statement)
        weight += own
    yield tuple(run)


def variables_read(root: Stmt) -> set[Expr]:
    """The variables whose values a block reads. One that only a type mentions is not read."""
    values = tuple(
        value
        for statement in post_order(root, within=Stmt)
        for value in children(statement, Expr)[isinstance(statement, _DEFINITIONS) :]
    )
    return {node for node in post_order(values, within=Expr) if isinstance(node, Var)}
