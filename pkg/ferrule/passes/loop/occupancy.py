"""What lies where in the arena, and when."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ferrule.arith import estimate
from ferrule.core import children
from ferrule.ir import (
    Allocate,
    Block,
    Call,
    Dim,
    For,
    Module,
    Node,
    Schedule,
    Span,
    Stmt,
    Symbol,
    as_expr,
    transform,
)
from ferrule.ir.machine import WORKERS
from ferrule.ir.sizes import DerivedSize
from ferrule.passes.loop.memory import layouts_of_main


@dataclass(frozen=True)
class ArenaBlock:
    """A tensor, or the scratch memory of a statement, in the arena of `main`.

    Attributes:
        first: The position in the `timeline` of `main` of the first statement that needs it.
        last: That of the last.
    """

    name: str
    span: Span | None
    offset: int
    size: int
    first: int
    last: int


def arena_blocks(
    module: Module, sizes: Mapping[str, int], workers: int, *, bounded: bool = False
) -> list[ArenaBlock]:
    """What planning will put in the arena. An open size that `sizes` lacks takes its bound."""

    def known(_: Node, node: Node) -> Node:
        if isinstance(node, DerivedSize):
            return as_expr(estimate(node.definition))
        if isinstance(node, Symbol) and (size := sizes.get(node.name, node.high)) is not None:
            return as_expr(size)
        return as_expr(workers) if isinstance(node, Call) and node.op is WORKERS else node

    def number(size: Dim) -> int:
        return size if isinstance(size, int) else estimate(transform(size, known))

    def describe(statement: Stmt) -> str:
        if not isinstance(statement, Allocate):
            return "scratch"
        stored = statement.buffer
        return f"{stored.name}: {stored.dtype}{list(map(number, stored.shape))}"

    def inside(block: Block, base: int, start: int) -> Iterator[ArenaBlock]:
        layout = layouts[block]
        starts = list(itertools.accumulate(map(_length, block.body), initial=start))
        for step, request in layout.requests.items():
            statement, offset = block.body[step], base + number(layout.places[step].in_bytes)
            first, last = starts[request.first], starts[min(request.last + 1, len(block.body))] - 1
            inner = _serial_blocks(statement)
            if not inner:
                size = number(request.size)
                yield ArenaBlock(describe(statement), statement.span, offset, size, first, last)
            for nested in inner:
                yield from inside(nested, offset, first)
                first += _length(nested)

    body, layouts = layouts_of_main(module, bounded=bounded)
    return list(inside(body, 0, 0))


def timeline(statement: Stmt) -> Iterator[Stmt]:
    """The statements in the order written, with each branch and serial loop opened up."""
    if blocks := _serial_blocks(statement):
        for block in blocks:
            for inner in block.body:
                yield from timeline(inner)
    else:
        yield statement


def _length(statement: Stmt) -> int:
    return sum(1 for _ in timeline(statement))


def _serial_blocks(statement: Stmt) -> list[Block]:
    """The blocks that take turns in a statement's memory. Those of threads lie side by side."""
    if isinstance(statement, For) and statement.schedule is Schedule.PARALLEL:
        return []
    return [statement] if isinstance(statement, Block) else list(children(statement, Block))


def fullest(blocks: Sequence[ArenaBlock]) -> list[ArenaBlock]:
    """Those that are alive together when they take the most."""
    changes = Counter[int]()
    for each in blocks:
        changes[each.first] += each.size
        changes[each.last + 1] -= each.size
    steps = sorted(changes)
    totals = dict(zip(steps, itertools.accumulate(changes[step] for step in steps), strict=True))
    peak = max(totals, key=totals.__getitem__, default=0)
    return [each for each in blocks if each.first <= peak <= each.last]
