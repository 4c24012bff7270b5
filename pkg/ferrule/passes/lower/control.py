"""Lowering branches and loops to statements around their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from ferrule.ir import (
    AllocateConst,
    Builder,
    Call,
    Evaluate,
    Expr,
    GlobalVar,
    Load,
    Stmt,
    Symbol,
    TensorType,
    as_expr,
    cast,
    i64,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import TRACE, Named
from ferrule.ops.control import Branches, Repetition
from ferrule.passes.lower.sizes import DefinedSizes, Stored

Inline: TypeAlias = Callable[[GlobalVar, Sequence[Stored], Sequence[Stored | None]], list[Stored]]
"""Emits a function's statements, given its arguments and a place for any of its results."""


def _truth(flag: Stored) -> Expr:
    return Load(flag.data, as_expr(0))


def lower_branch(
    b: Builder,
    inline: Inline,
    attrs: Branches,
    args: Sequence[Stored],
    places: Sequence[Stored],
    found: DefinedSizes,
) -> None:
    """Emits an `if` whose two sides write their results to `places`.

    A result whose size only the branch finds is computed elsewhere, and then copied.
    """

    def take(function: GlobalVar) -> None:
        results = inline(function, args[1:], places)
        for place, result in zip(places, results, strict=True):
            if place.heap is not None and result.data is not place.data:
                place.fill(b, result)
            found.record(place.type.shape, result.type.shape)

    with b.when(_truth(args[0])):
        take(attrs.then)
    with b.otherwise():
        take(attrs.otherwise)


def lower_loop(
    b: Builder,
    inline: Inline,
    attrs: Repetition,
    args: Sequence[Stored],
    places: Sequence[Stored],
    found: DefinedSizes,
) -> None:
    """Emits a loop whose states and stacked outputs end up in `places`.

    Each state lives there throughout. Its next value is computed elsewhere, and then copied.
    """
    states, stacks = places[: attrs.states], places[attrs.states :]

    def update(values: Sequence[Stored]) -> None:
        for state, value in zip(states, values, strict=False):
            state.fill(b, value)
            found.record(state.type.shape, value.type.shape)

    update(args)
    for stack in stacks:
        found.record(stack.type.shape, [0] * stack.type.rank)
    with _steps(b, attrs, states) as step:
        number = Stored(b.variable("step_number", cast(step, i64)), TensorType(i64, ()))
        current = [Stored(state.data, found.current(state.type)) for state in states]
        rows = [None if stack.heap is not None else _row(stack, step) for stack in stacks]
        results = inline(
            attrs.body, [number, *current, *args[attrs.states :]], [None] * attrs.states + rows
        )
        for i, (stack, result) in enumerate(zip(stacks, results[attrs.states :], strict=True)):
            if i >= len(stacks) - attrs.joined:
                _extend(b, stack, result, found)
            elif stack.heap is not None:
                _append(b, stack, result, step, found)
        update(results)
        if not _always_traces(b.written):  # A run can be stopped only where it is traced.
            b.evaluate(Call(TRACE, (as_expr(0), as_expr(0)), Named("loop_step")))


def _always_traces(statements: Sequence[Stmt]) -> bool:
    pending = list(statements)
    for statement in pending:
        match statement:
            case Evaluate(Call(op)) if op is TRACE:
                return True
            case AllocateConst(body=body):
                pending += body.body
    return False


def _row(stack: Stored, step: Expr) -> Stored:
    return stack.part(step, TensorType(stack.type.dtype, stack.type.shape[1:]))


def _append(b: Builder, stack: Stored, row: Stored, step: Expr, found: DefinedSizes) -> None:
    for size, actual in zip(stack.type.shape[1:], row.type.shape, strict=True):
        if isinstance(size, Symbol) and size in found.variables:
            unchanged = ew.equal(step, 0) | ew.equal(found.variables[size][()], actual)
            b.check(unchanged, "an output has different shapes at different steps")
    stack.fill(b, row, step)
    found.record(stack.type.shape, (step + 1, *row.type.shape))


def _extend(b: Builder, vector: Stored, more: Stored, found: DefinedSizes) -> None:
    (length,) = found.current(vector.type).shape
    vector.fill_from(b, more, length)
    found.record(vector.type.shape, (length + more.type.shape[0],))


@contextmanager
def _steps(b: Builder, attrs: Repetition, states: Sequence[Stored]) -> Iterator[Expr]:
    if not attrs.conditional:
        assert attrs.count is not None
        with b.loop("step", attrs.count) as step:
            yield step
        return
    taken, going = b.variable("steps_taken", as_expr(0)), _truth(states[0])
    with b.repeat_while(going if attrs.count is None else (taken[()] < attrs.count) & going):
        yield b.let("step", taken[()])
        b.store(taken, (), taken[()] + 1)
