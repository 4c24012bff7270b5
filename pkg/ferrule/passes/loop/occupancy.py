"""What lies where in the arena, and when."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule.arith import estimate
from ferrule.ir import Allocate, Call, Dim, Module, Node, Span, Stmt, Symbol, as_expr, transform
from ferrule.ir.machine import WORKERS
from ferrule.ir.sizes import DerivedSize
from ferrule.passes.loop.memory import layout_of_main


@dataclass(frozen=True)
class Tenant:
    """A tensor, or the scratch memory of a statement, in the arena of `main`.

    Attributes:
        first: The position in `main` of the first statement that needs it.
        last: That of the last.
    """

    name: str
    span: Span | None
    offset: int
    size: int
    first: int
    last: int


def tenants(
    module: Module, sizes: Mapping[str, int], workers: int, *, bounded: bool = False
) -> list[Tenant]:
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

    block, layout = layout_of_main(module, bounded=bounded)
    return [
        Tenant(
            describe(block.body[step]),
            block.body[step].span,
            number(layout.places[step].offset),
            number(request.size),
            request.first,
            request.last,
        )
        for step, request in layout.requests.items()
    ]


def fullest(everyone: Sequence[Tenant]) -> list[Tenant]:
    """Those that are alive together when they take the most."""
    changes = Counter[int]()
    for tenant in everyone:
        changes[tenant.first] += tenant.size
        changes[tenant.last + 1] -= tenant.size
    steps = sorted(changes)
    totals = dict(zip(steps, itertools.accumulate(changes[step] for step in steps), strict=True))
    peak = max(totals, key=totals.__getitem__, default=0)
    return [tenant for tenant in everyone if tenant.first <= peak <= tenant.last]
