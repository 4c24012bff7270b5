"""Checking that the iterations of a user's parallel and vectorized loops are independent.

The addresses that a loop touches are worked out with NumPy, for a sample of its iterations and for
typical open sizes. That copes with any index arithmetic, and a conflict that it finds is real, so
it can be an error. But a sample can miss one. So a loop that both reads and writes a buffer keeps
its schedule only with a proof, which is in `independence`.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ferrule.core import children
from ferrule.errors import IRError
from ferrule.ir import (
    EVALUATE,
    Address,
    Allocate,
    Array,
    BufferType,
    Call,
    Conditional,
    Effect,
    Expr,
    For,
    If,
    Let,
    Literal,
    Load,
    LoopFunction,
    Module,
    Node,
    Op,
    ScalarType,
    Schedule,
    Stmt,
    Store,
    Symbol,
    Var,
    VectorOf,
    While,
    post_order,
    transform,
)
from ferrule.ir.sizes import DerivedSize
from ferrule.passes.loop.independence import Independence

_MOST_POINTS = 1 << 16
_MOST_WITH_INNER_LOOPS = 64
"""How many iterations of the checked loop are sampled, if its inner loops need samples too."""
_AT_ONCE = (Schedule.PARALLEL, Schedule.VECTORIZED)


def check_dependences(module: Module) -> Module:
    """Applies `with_safe_schedules` to each loop function."""
    return module.map(LoopFunction, with_safe_schedules)


def with_safe_schedules(function: LoopFunction) -> LoopFunction:
    """Makes serial each parallel or vectorized loop whose iterations may depend on one another.

    Raises `IRError` for a plain recurrence, such as a sum, which its writer must restructure.
    """
    unsafe: set[Node] = set()

    def search(statement: Stmt, points: _Points) -> None:
        if isinstance(statement, For):
            if statement.schedule in _AT_ONCE and _may_conflict(function.body, statement, points):
                unsafe.add(statement)
            points = points.inside(statement, 3).middle()
        elif isinstance(statement, Let):
            points.bind(statement)
        for inner in children(statement, Stmt):
            search(inner, points)

    def serial(old: Node, new: Node) -> Node:
        return new.replace(schedule=Schedule.SERIAL, lanes=None) if old in unsafe else new

    search(function.body, _Points(np.zeros(1, np.int64), {}, {}))
    return function.replace(body=transform(function.body, serial, Stmt)) if unsafe else function


@dataclass
class _Points:
    """A sample of the executions of a statement, with an array entry for each point.

    A value that depends on data is None.

    Attributes:
        iteration: At each, the variable of the loop that is checked.
        values: At each, the value of a scalar, or a pointer's offset in bytes from its base.
        bases: The buffer that each pointer points into.
        is_sure: Whether the statement runs at all of them, whatever the data.
    """

    iteration: Array
    values: dict[Expr, Array | None]
    bases: dict[Expr, Expr]
    is_sure: bool = True

    def taken(self, which: Array) -> _Points:
        values = {var: None if x is None else x[which] for var, x in self.values.items()}
        return replace(self, iteration=self.iteration[which], values=values)

    def middle(self) -> _Points:
        return self.taken(np.arange(len(self.iteration))[len(self.iteration) // 2 :][:1])

    def inside(self, loop: For, most: int) -> _Points:
        """The points of a loop's body: up to `most` iterations for each point, from both ends."""
        start, stop = self.value(loop.start), self.value(loop.stop)
        if start is None or stop is None:  # A few iterations stand for however many there are.
            start = np.zeros_like(self.iteration) if start is None else start
            self, stop = replace(self, is_sure=False), start + 4
        lengths = np.maximum(stop - start, 0)
        counts = np.minimum(lengths, most)
        outer = np.repeat(np.arange(len(counts)), counts)
        step = np.arange(len(outer)) - (np.cumsum(counts) - counts)[outer]
        skipped = np.where(2 * step >= most, (lengths - counts)[outer], 0)
        points = self.taken(outer)
        points.values[loop.var] = start[outer] + step + skipped
        return points

    def bind(self, let: Let) -> None:
        if isinstance(let.var.type, BufferType):
            self.bases[let.var], self.values[let.var] = self.pointer(let.value)
        else:
            self.values[let.var] = self.value(let.value)

    def pointer(self, address: Expr) -> tuple[Expr, Array | None]:
        """The buffer that an address is in, and its offset there."""
        if isinstance(address, Address):
            return self.place(address.buffer, address.index)
        if address in self.bases:
            return self.bases[address], self.values[address]
        return address, np.zeros_like(self.iteration)

    def place(self, buffer: Expr, index: Expr) -> tuple[Expr, Array | None]:
        """The buffer that an element is in, and its offset there in bytes."""
        assert isinstance(buffer.type, BufferType)
        (base, start), at, element = self.pointer(buffer), self.value(index), buffer.type.element
        size = element.dtype.bytes * element.lanes if isinstance(element, ScalarType) else 8
        return base, None if start is None or at is None else start + at * size

    def value(self, root: Expr) -> Array | None:
        known: dict[Expr, Array | None] = {}
        for node in post_order(root, within=Expr):
            known[node] = self._computed(node, [known[x] for x in children(node, Expr)])
        return known[root]

    def _computed(self, node: Expr, operands: list[Array | None]) -> Array | None:
        args = [operand for operand in operands if operand is not None]
        if len(args) < len(operands) or node.lanes > 1:
            return None
        match node:
            case Var() if node in self.values:
                return self.values[node]
            case Literal(value):
                return np.full(len(self.iteration), value, node.dtype.numpy)
            case Symbol(low=low, high=high, typical=typical):
                return np.full_like(self.iteration, max(low, min(typical, high or typical)))
            case DerivedSize():
                return self.value(node.definition)
            case Conditional():
                return np.where(args[0], args[1], args[2])
            case Call(Op() as op) if args and node.effect is Effect.PURE:
                with np.errstate(all="ignore"):
                    evaluate = op[EVALUATE]
                    return None if evaluate is None else np.asarray(evaluate(node, args))
        return None


@dataclass(frozen=True)
class _Access:
    """The byte offsets that one load or store touches, and the iteration that touches each."""

    offsets: Array | None
    iteration: Array
    writes: bool
    is_sure: bool


class _Accesses:
    """The accesses of a loop's body, by buffer, except to those that it allocates itself."""

    def __init__(self, loop: For, outer: _Points) -> None:
        self.by_buffer: dict[Expr, list[_Access]] = defaultdict(list)
        inside = post_order(loop.body, within=Stmt)
        self._own = {x.buffer for x in inside if isinstance(x, Allocate)}
        self.is_flat = not any(isinstance(x, For | While) for x in inside)
        points = outer.inside(loop, _MOST_POINTS if self.is_flat else _MOST_WITH_INNER_LOOPS)
        iteration = points.values[loop.var]
        assert iteration is not None
        self.iterations = iteration
        self._visit(loop.body, replace(points, iteration=iteration, is_sure=True))

    def _visit(self, statement: Stmt, points: _Points) -> None:
        for value in children(statement, Expr):
            nodes = post_order(value, within=Expr)
            for vector in (node for node in nodes if isinstance(node, VectorOf)):
                points.values[vector.lane] = np.zeros_like(points.iteration)
            for load in (node for node in nodes if isinstance(node, Load)):
                self._note(load, points)
        match statement:
            case Store():
                self._note(statement, points)
            case Let():
                points.bind(statement)
            case For(body=body):
                most = max(2, _MOST_POINTS // max(len(points.iteration), 1))
                self._visit(body, points.inside(statement, most))
            case If(condition, then, otherwise) if (holds := points.value(condition)) is not None:
                self._visit(then, points.taken(holds))
                self._visit(otherwise, points.taken(~holds))
            case _:
                is_sure = points.is_sure and not isinstance(statement, If | While)
                for inner in children(statement, Stmt):
                    self._visit(inner, replace(points, is_sure=is_sure))

    def _note(self, access: Load | Store, points: _Points) -> None:
        base, offsets = points.place(access.buffer, access.index)
        if base not in self._own:
            writes = isinstance(access, Store)
            self.by_buffer[base].append(_Access(offsets, points.iteration, writes, points.is_sure))


def _may_conflict(body: Stmt, loop: For, outer: _Points) -> bool:
    found, conflicts = _Accesses(loop, outer), False
    for buffer, accesses in found.by_buffer.items():
        stores = [access for access in accesses if access.writes]
        loads = [access for access in accesses if not access.writes]
        if not stores:
            continue
        # Where data picks the addresses, stores alone are taken to be a permutation.
        if all(access.offsets is not None for access in accesses) and _are_shared(stores, loads):
            if _is_recurrence(found, stores, loads, loop.schedule):
                raise IRError(_complaint(loop, buffer))
            conflicts = True
        elif loads and not conflicts:
            conflicts = not Independence(body, loop).holds_for(buffer)
    return conflicts


def _touched(accesses: list[_Access]) -> tuple[Array, Array]:
    """Each offset, and the iteration that touches it."""
    pairs = [np.stack([x.offsets, x.iteration]) for x in accesses if x.offsets is not None]
    offsets, iterations = np.concatenate([np.empty((2, 0), np.int64), *pairs], axis=1)
    return offsets, iterations


def _are_shared(stores: list[_Access], loads: list[_Access]) -> bool:
    """Whether two iterations touch an element that is written."""
    offsets, iterations = _touched(stores + loads)
    order = np.argsort(offsets)
    offsets, iterations = offsets[order], iterations[order]
    shared = offsets[1:][(np.diff(offsets) == 0) & (np.diff(iterations) != 0)]
    return bool(np.isin(shared, _touched(stores)[0]).any())


def _is_recurrence(
    found: _Accesses, stores: list[_Access], loads: list[_Access], schedule: Schedule
) -> bool:
    """Whether iterations from the third on are sure to read what the one before wrote."""
    first = found.iterations[:8].tolist()
    # A vectorized loop with an inner one runs serially in any case.
    if len(first) < 3 or not (found.is_flat or schedule is Schedule.PARALLEL):
        return False
    written, read = (_touched([x for x in own if x.is_sure]) for own in (stores, loads))
    return all(
        np.isin(read[0][read[1] == i], written[0][written[1] == i - 1]).any() for i in first[2:]
    )


def _complaint(loop: For, buffer: Expr) -> str:
    name = repr(buffer.name) if isinstance(buffer, Var) else "a buffer"
    place = f" (at {loop.span})" if loop.span else ""
    return (
        f"the {loop.schedule.value} loop over {loop.var.name!r} needs independent iterations, but "
        f"each reads an element of {name} that the one before it writes{place}. "
        "Use a plain `loop`, or give each iteration an element of its own and combine them after."
    )
