"""Left operands of contractions: the rows of a matrix, and the windows of a convolution."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div, estimate, larger, same, unflatten
from ferrule.ir import INDEX, Buffer, Conditional, Dim, Expr, Load, Shape, as_expr
from ferrule.ir import elementwise as ew
from ferrule.ir.loop import flat_index
from ferrule.ir.machine import address
from ferrule.kernels.contractions.depth import DepthLoop
from ferrule.kernels.loops import chunk_length, chunks, nest
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.window import Window, spatial_names

Steps = Iterator[tuple[Dim, Callable[[Dim], Expr]]]
Elements = Callable[[Dim, Dim], Expr]


@dataclass(frozen=True)
class MatrixRows:
    """The rows of a strided `[*batch, rows, depth]`. A stage's depth is a multiple of `run`."""

    x: Operand
    run: int = 1

    def stages(self, limit: int) -> tuple[Dim, int]:
        """See `Rows`."""
        count, runs = chunks(ceil_div(self.x.shape[-1], self.run), max(limit // self.run, 1))
        return larger(count, 1), runs * self.run

    def footprint(self) -> int:
        """See `Rows`."""
        return estimate(self.x.shape[-1])

    def steps(
        self, loop: DepthLoop, batch: Shape, row: Callable[[Dim], Dim], stage: Dim, limit: int
    ) -> Steps:
        """See `Rows`."""
        total, (_, depth) = self.x.shape[-1], self.stages(limit)
        length = chunk_length(total, stage, depth) if total != 0 else 0
        for k in loop.steps("k", length):
            yield k, functools.partial(self._element, batch, row, stage * depth + k)

    def anywhere(self, batch: Shape, row: Callable[[Dim], Dim], height: int) -> Elements:
        """See `Rows`."""
        return functools.partial(self._element, batch, row)

    def _element(self, batch: Shape, row: Callable[[Dim], Dim], k: Dim, m: Dim) -> Expr:
        return self.x[(*batch, row(m), k)]


@dataclass(frozen=True)
class WindowRows:
    """One row for each place of a window over a strided `[n, *spatial, groups * channels]`.

    The batch is the group, and depth runs over the taps and then the group's channels. No row is
    copied: each is a pointer for every tap, and one in the padding points to zeros.
    """

    b: KernelBuilder
    x: Operand
    window: Window
    channels: int

    def _staged_axes(self, limit: int) -> int:
        """How many of the window's leading axes are fixed within a stage."""
        sizes = self.window.sizes
        fitting = (a for a in range(len(sizes)) if math.prod(sizes[a:]) * self.channels <= limit)
        return next(fitting, len(sizes))

    def stages(self, limit: int) -> tuple[Dim, int]:
        """See `Rows`."""
        sizes, split = self.window.sizes, self._staged_axes(limit)
        return math.prod(sizes[:split]), math.prod(sizes[split:]) * self.channels

    def footprint(self) -> int:
        """See `Rows`."""
        fresh = map(min, self.window.sizes, self.window.strides)
        return self.channels * math.prod(fresh)

    def steps(
        self, loop: DepthLoop, batch: Shape, row: Callable[[Dim], Dim], stage: Dim, limit: int
    ) -> Steps:
        """See `Rows`."""
        b, x, window = self.b, self.x, self.window
        corners, origins = self._corners(batch, row, loop.tile.rows)
        split = self._staged_axes(limit)
        sizes, run = list(window.sizes[split:]), self.channels
        if sizes and self._last_taps_adjoin():
            sizes[-1], run = 1, run * sizes[-1]
        with nest(b, spatial_names("k", window.rank)[split:], tuple(sizes)) as inner:
            tap = (*unflatten(stage, window.sizes[:split]), *inner)
            moves = [at * gap for at, gap in zip(tap, window.dilations, strict=True)]
            with self._rows_under(corners, origins, moves) as (rows, shift):
                done = flat_index(tuple(sizes), inner) * run
                for c in loop.steps("c", run, done=done):
                    yield done + c, functools.partial(_element, rows, shift + c * x.stride(-1))

    def anywhere(self, batch: Shape, row: Callable[[Dim], Dim], height: int) -> Elements:
        """See `Rows`. The window must have no padding."""
        x, window, (corners, _) = self.x, self.window, self._corners(batch, row, height)
        assert not window.is_padded

        def element(k: Dim, m: Dim) -> Expr:
            *tap, channel = unflatten(k, (*window.sizes, self.channels))
            moves = (at * window.dilations[a] * x.stride(1 + a) for a, at in enumerate(tap))
            return _element(corners, sum(moves, channel * x.stride(-1)), m)

        return element

    def _corners(
        self, batch: Shape, row: Callable[[Dim], Dim], height: int
    ) -> tuple[Buffer, list[Buffer]]:
        """For each row, the address of the cell under the first tap, and its place on each axis."""
        b, x, window = self.b, self.x, self.window
        (group,), spatial = batch, x.shape[1:-1]
        pointer = x.address((0,) * len(x.shape)).type
        corners = b.local("corner", pointer, height)
        origins = [b.local(name, INDEX, height) for name in spatial_names("i", window.rank)]
        for m, (n, *place) in _places(b, row, height, (x.shape[0], *window.output_shape(spatial))):
            origin = [window.source(axis, at, 0) for axis, at in enumerate(place)]
            b.store(corners, m, x.address((n, *origin, group * self.channels)))
            for saved, at in zip(origins, origin, strict=True):
                b.store(saved, m, at)
        return corners, origins

    def _last_taps_adjoin(self) -> bool:
        """Whether the channels of one tap run straight on into those of the next."""
        x, window = self.x, self.window
        step = x.stride(-2) * window.dilations[-1]
        return not window.is_padded and same(step, x.stride(-1) * self.channels)

    @contextmanager
    def _rows_under(
        self, corners: Buffer, origins: list[Buffer], moves: list[Dim]
    ) -> Iterator[tuple[Buffer, Dim]]:
        """A pointer for each row, and how far past it the tap's channels are."""
        b, x = self.b, self.x
        shift: Dim = sum(move * x.stride(1 + axis) for axis, move in enumerate(moves))
        if not self.window.is_padded:
            yield corners, shift
            return
        (height,) = corners.shape
        assert isinstance(height, int)
        with b.constant("zeros", np.zeros(self.channels, x.dtype.numpy)) as zeros:
            rows = b.local("row", corners.type.element, height)
            with b.unrolled("m", height) as m:
                cells = [saved[m] + move for saved, move in zip(origins, moves, strict=True)]
                tests = ((i >= 0) & (i < size) for i, size in zip(cells, x.shape[1:], strict=False))
                cell = address(b.pointer("corner", corners[m]), shift)
                inside = functools.reduce(ew.bitwise_and, tests)
                b.store(rows, m, Conditional(inside, cell, address(zeros, 0)))
            yield rows, 0


def _places(
    b: KernelBuilder, row: Callable[[Dim], Dim], height: int, shape: Shape
) -> Iterator[tuple[Dim, Shape]]:
    """Inside a loop over a tile's rows, gives each one's number and its position in `shape`.

    Dividing by an open size is slow. A row follows or repeats the one before, so it is counted on.
    """
    if all(isinstance(size, int) for size in shape[1:]):
        with b.unrolled("m", height) as m:
            yield m, unflatten(row(m), shape)
        return
    counters = [b.variable("place", as_expr(at)) for at in unflatten(row(0), shape)]
    with b.unrolled("m", height) as m:
        place = tuple(b.let("at", counter[()]) for counter in counters)
        yield m, place
        carry = row(m + 1) - row(m)
        for counter, at, size in zip(counters[:0:-1], place[:0:-1], shape[:0:-1], strict=True):
            moved = b.let("moved", at + carry)
            wraps = ew.equal(moved, size)
            b.store(counter, (), ew.where(wraps, 0, moved))
            carry = ew.where(wraps, as_expr(1), 0)
        b.store(counters[0], (), place[0] + carry)


def _element(rows: Buffer, offset: Dim, m: Dim) -> Expr:
    return Load(rows[m], as_expr(offset))
