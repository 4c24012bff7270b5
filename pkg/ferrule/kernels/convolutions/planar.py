"""Pooling and convolution with channels first, where a vector holds neighbouring places of a row.

They suit images with too few channels to fill a vector, and those that would have to be transposed
for one layer. A task first writes a band of rows to padded lines, so that no tap needs a test.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

from ferrule.arith import ceil_div, estimate, larger, size_of
from ferrule.ir import Buffer, Dim, Expr, Schedule, Shape, Var, as_expr, literal
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import keep_first, splat
from ferrule.kernels.instructions import accumulate
from ferrule.kernels.loops import chunk_length, chunks, tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.reduction import Monoid
from ferrule.kernels.window import Window, spatial_names

_BAND_ELEMENTS = 2048
"""The elements in one band of a pooling's rows, which must stay in the first cache."""
_TILE_ROWS = 8
_WIDEST_UNROLLED = 7


class _Lines:
    """Rows of an input in scratch memory, with `fill` for as far as any vector of taps reaches."""

    def __init__(
        self, b: KernelBuilder, x: Operand, window: Window, fill: float, count: Shape
    ) -> None:
        self._b, self._window, self._fill, self._width = b, window, fill, x.shape[-1]
        lanes = self._lanes = b.vector(x.dtype).lanes
        places = ceil_div(window.output_shape(x.shape[2:])[-1], lanes) * lanes
        reach = window.source(-1, places - 1, window.sizes[-1] - 1) + 1
        self._margin = ceil_div(window.before[-1], lanes)
        self._vectors = self._margin + ceil_div(larger(reach, self._width), lanes)
        self._lines: Buffer = b.scratch("lines", x.dtype, *count, self._vectors * lanes)

    def clear(self, line: Shape, start: Dim = 0, stop: Dim | None = None) -> None:
        """Fills some vectors of a line, or all."""
        padding = splat(literal(self._fill, self._lines.dtype), self._lanes)
        with self._b.loop("v", self._vectors if stop is None else stop, start=start) as v:
            self._b.store(self._lines, (*line, v * self._lanes), padding)

    def write(self, line: Shape, read: Callable[[Dim, Dim | None], Expr]) -> None:
        """Fills a line with the row whose vectors `read` gives."""
        self.clear(line, 0, self._margin)
        for first, count in vectors(self._b, "i", self._width, self._lanes):
            value = keep_first(read(first, count), count, self._fill)
            self._b.store(self._lines, (*line, self._margin * self._lanes + first), value)
        self.clear(line, self._margin + ceil_div(self._width, self._lanes))

    def under(self, line: Shape, place: Dim, tap: Dim) -> Expr:
        """What lies under one tap, at the places from `place` on."""
        origin = self._margin * self._lanes
        cells = Operand.of(self._lines).viewed(
            (self._lanes,),
            lambda at: (*line, origin + self._window.source(-1, place + at[0], tap)),
        )
        return cells.vector((0,), self._lanes)


def _taps(b: KernelBuilder, name: str, count: int) -> AbstractContextManager[Var]:
    schedule = Schedule.UNROLLED if count <= _WIDEST_UNROLLED else Schedule.SERIAL
    return b.loop(name, count, schedule=schedule)


def pool(b: KernelBuilder, result: Result, x: Operand, window: Window, monoid: Monoid) -> None:
    """Combines the taps of the outer axes into a line, and then those along the line."""
    (*outer, height, width), lanes = result.shape, b.vector(x.dtype).lanes
    identity = splat(literal(monoid.identity, x.dtype), lanes)
    bands, band = chunks(height, max(_BAND_ELEMENTS // max(estimate(x.shape[-1]), lanes), 1))
    cycles = band * estimate(x.shape[-1]) * (2 + sum(window.sizes)) / lanes
    with tasks(b, (*outer, bands), cycles) as task:
        *plane, t = (b.let("at", at) for at in task)
        lines, rows = _Lines(b, x, window, monoid.identity, (band,)), chunk_length(height, t, band)
        with b.loop("row", rows) as row:
            n, c, *place = (*plane, t * band + row)

            def column(first: Dim, count: Dim | None) -> Expr:
                total, cell = b.variable("column", identity), list[Dim]()
                with ExitStack() as loops:
                    for axis, name in enumerate(spatial_names("k", window.rank)[:-1]):
                        tap = loops.enter_context(_taps(b, name, window.sizes[axis]))
                        cell.append(at := as_expr(window.source(axis, place[axis], tap)))
                        loops.enter_context(b.when((at >= 0) & (at < x.shape[2 + axis])))
                    value = x.vector((n, c, *cell, first), lanes, count)
                    b.store(total, (), monoid.combine(total[()], value))
                return total[()]

            lines.write((row,), column)
        with b.loop("row", rows) as row:
            for first, count in vectors(b, "ox", width, lanes):
                total = b.variable("total", lines.under((row,), first, 0))
                with _taps(b, "kx", window.sizes[-1] - 1) as kx:
                    value = lines.under((row,), first, kx + 1)
                    b.store(total, (), monoid.combine(total[()], value))
                result.write_vector(b, (*plane, t * band + row, first), total[()], count)


def convolve(
    b: KernelBuilder, result: Result, x: Operand, weight: Operand, window: Window, groups: int
) -> None:
    """Emits a 2-D convolution with channels first.

    A tile is one vector from each of several rows.
    """
    (batch, _, height, width), vector = result.shape, b.vector(x.dtype)
    filters, channels, lanes = weight.shape[0] // groups, weight.shape[1], vector.lanes
    bands, band = chunks(height, _TILE_ROWS)
    step = window.strides[0]
    depth = (band - 1) * step + window.reach(0)
    cycles = band * window.taps * estimate(size_of((filters, channels, ceil_div(width, lanes))))
    with tasks(b, (batch, groups, bands), cycles) as task:
        n, group, t = map(b.let, ("n", "group", "band"), task)
        lines = _Lines(b, x, window, 0, (channels, depth))
        with b.loop("c", channels) as c, b.loop("row", depth) as row:
            y = as_expr(window.source(0, t * band, 0) + row)
            with b.when((y >= 0) & (y < x.shape[2])):
                cells = x.part((n, group * channels + c, y))
                lines.write((c, row), lambda first, count: cells.vector((first,), lanes, count))
            with b.otherwise():
                lines.clear((c, row))
        with b.loop("f", filters) as f, b.loop("ox", ceil_div(width, lanes)) as ox:
            own, first = group * filters + f, ox * lanes
            sums = b.local("acc", vector, band)
            with b.unrolled("i", band) as i:
                b.store(sums, i, 0)
            with b.loop("c", channels) as c, b.loop("kx", window.sizes[1]) as kx:
                weights = b.local("w", vector, window.sizes[0])
                with b.unrolled("ky", window.sizes[0]) as ky:
                    b.store(weights, ky, weight[own, c, ky, kx])
                with b.unrolled("row", depth) as row:
                    value = b.let("value", lines.under((c, row), first, kx))
                    with b.unrolled("ky", window.sizes[0]) as ky:
                        top = row - ky * window.dilations[0]
                        place, is_place = top // step, ew.equal(top % step, 0)
                        with b.when(is_place & (place >= 0) & (place < band)):
                            total = accumulate(b.target, value, weights[ky], sums[place])
                            b.store(sums, place, total)
            with b.unrolled("i", band) as i, b.when(t * band + i < height):
                result.write_vector(b, (n, own, t * band + i, first), sums[i], width - first)
