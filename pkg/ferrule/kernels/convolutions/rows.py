"""Running a chain of layers a row at a time, so that what lies between them stays in cache.

A chain is a sliding window, perhaps with a layer before it and a pointwise one after it, all on
`[n, height, width, channels]`. The layer before writes into a ring of as many rows as the window
reaches. Each task takes a band of rows, and only at its start computes any that another does too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrule.arith import ceil_div, larger, smaller
from ferrule.ir import Call, Dim, TensorType, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import WORKERS
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.window import Window

_FEWEST_ROWS_IN_A_BAND = 6
_ROWS_FOR_A_REPEATED_ONE = 10
_CYCLES_A_BAND = 1e6


@dataclass(frozen=True)
class RowKernel:
    """A kernel that can compute its result one row at a time.

    Attributes:
        window: Which rows of the first operand a row of the result needs.
        slides: Whether it takes that operand at any addresses, and so from a ring.
        emit: Takes the builder, the result, the operands, and the index in the batch and the row.
    """

    window: Window
    slides: bool
    emit: Callable[[KernelBuilder, Result, list[Operand], Dim, Dim], None]


@dataclass(frozen=True)
class Stage:
    """A layer of a chain, with its epilogue.

    Attributes:
        type: That of what it stores.
        emit: Takes where to store, the previous stage's result, and the batch index and the row.
    """

    type: TensorType
    window: Window
    emit: Callable[[Result, Operand | None, Dim, Dim], None]


def chain(
    b: KernelBuilder, result: Result, before: Stage | None, sliding: Stage, after: Stage | None
) -> None:
    """Emits all rows of the last stage into `result`."""
    batch, height, *_ = result.shape
    window, workers = sliding.window, Call(WORKERS, ())
    # Two bands a thread let a quick one help a slow one, which is worth little repeated work.
    each = smaller(workers, 2)
    if before and (shortest := shortest_band(window)):
        each = larger(smaller(each, batch * height // (workers * shortest)), 1)
    wanted = ceil_div(workers * each, larger(batch, 1))
    bands = larger(smaller(wanted, height // _FEWEST_ROWS_IN_A_BAND), 1)
    bands = bands if isinstance(bands, int) else b.let("bands", bands)
    with tasks(b, (batch, bands), _CYCLES_A_BAND) as (image, part):
        n, band = b.let("n", image), b.let("band", part)
        top = b.let("top", band * height // bands)
        bottom = b.let("bottom", (band + 1) * height // bands)
        ring = before and _ring(b, "ring", before.type, window.reach(0))
        line = after and _ring(b, "line", sliding.type, 1)
        with b.loop("oy", bottom, start=top) as y:
            if before and ring:
                first = window.source(0, y, 0)
                kept = where(ew.equal(y, top), 0, _shared_rows(window))
                stop = smaller(first + window.reach(0), before.type.shape[1])
                with b.loop("iy", stop, start=larger(first + kept, 0)) as source:
                    before.emit(ring[0], None, n, source)
            sliding.emit(line[0] if line else result, ring[1] if ring else None, n, y)
            if after and line:
                after.emit(result, line[1], n, y)


def _shared_rows(window: Window) -> int:
    return max(window.reach(0) - window.strides[0], 0)


def shortest_band(window: Window) -> int:
    """The fewest rows in a band for which the inputs that two bands both compute cost little."""
    return _ROWS_FOR_A_REPEATED_ONE * _shared_rows(window) // window.strides[0]


def ring_rows(window: Window) -> int:
    """How many rows `serial_chain` keeps for a window: a power of two, to need no division."""
    return 1 << (window.reach(0) - 1).bit_length()


def serial_chain(b: KernelBuilder, result: Result, stages: Sequence[Stage]) -> None:
    """Any number of stages on one core. Each row is computed once, just before it is first read."""
    rings = [
        _ring(b, "ring", stage.type, ring_rows(reader.window))
        for stage, reader in itertools.pairwise(stages)
    ]

    def rows(position: int, n: Dim, start: Dim, stop: Dim) -> None:
        stage, source = stages[position], None
        with b.loop("oy", stop, start=start) as y:
            if position:
                window, height = stage.window, stages[position - 1].type.shape[1]
                end = window.source(0, y, 0) + window.reach(0)
                done = where(ew.equal(y, 0), 0, end - window.strides[0])
                rows(position - 1, n, larger(done, 0), smaller(end, height))
                source = rings[position - 1][1]
            stage.emit(rings[position][0] if position < len(rings) else result, source, n, y)

    with b.loop("n", result.shape[0]) as n:
        rows(len(rings), n, 0, result.shape[1])


def _ring(b: KernelBuilder, name: str, type_: TensorType, rows: int) -> tuple[Result, Operand]:
    """A tensor of which only the last `rows` rows that were written are kept."""
    memory = b.scratch(name, type_.dtype, rows, *type_.shape[2:])

    def place(at: tuple[Dim, ...]) -> tuple[Dim, ...]:
        return (at[1] % rows, *at[2:])

    return Result.of(b, memory).viewed(type_.shape, place), Operand.of(memory).viewed(
        type_.shape, place
    )
