"""Windows that keep channels apart: depthwise convolution and pooling, channels last.

A vector holds neighbouring channels, and a tile holds neighbouring places on the last spatial
axis. Padding is never stored: rows in it are skipped, and only the tiles at the two ends of a row
test their columns. In a row of open width, the places outside whole tiles are taken one at a time,
which needs a third of the code.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from ferrule.arith import ceil_div, estimate, larger, simplify, smaller
from ferrule.ir import Conditional, Dim, DType, Expr, Schedule, Shape, as_expr, literal
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import splat
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.reduction import Monoid
from ferrule.kernels.window import Window, spatial_names
from ferrule.target import Target
from ferrule.target.embedded import is_32_bit

_WIDEST_TILE = 8
_WIDEST_UNROLLED_WINDOW = 7
_MOST_VECTORS_OF_A_PLACE = 5

Step = Callable[[Expr, Expr], Expr]
"""Takes an accumulator and the input under a tap, and gives the next accumulator."""


@dataclass(frozen=True)
class SlidingRow:
    """Emits one output row at a time.

    Attributes:
        fill: The accumulators' first value, and the value of the padding.
        step_at: Takes a tap, the first channel of a vector and its count of lanes.
    """

    b: KernelBuilder
    result: Result
    x: Operand
    window: Window
    fill: float
    step_at: Callable[[Shape, Dim, Dim | None], Step]

    def emit_all(self) -> None:
        """Emits the whole result."""
        *rows, width, channels = self.result.shape
        lanes = self.b.vector(self.x.dtype).lanes
        cycles = estimate(width) * estimate(ceil_div(channels, lanes)) * self.window.taps
        with tasks(self.b, tuple(rows), cycles) as position:
            names = ["n", *spatial_names("o", self.window.rank)[:-1]]
            self.emit(tuple(map(self.b.let, names, position)))

    def emit(self, row: Shape) -> None:
        """Emits the row at an index of the batch and of each spatial axis but the last."""
        if isinstance(self.result.shape[-2], int):
            self._row_of_known_width(row)
        else:
            self._row_of_open_width(row)

    def _row_of_known_width(self, row: Shape) -> None:
        window, width = self.window, self.result.shape[-2]
        tiles, tile = chunks(width, _widest_tile(self.b.target, self.x.dtype))
        step, before = window.strides[-1] * tile, window.before[-1]
        span = (tile - 1) * window.strides[-1] + window.reach(-1)
        left = smaller(ceil_div(before, step), tiles)
        fitting = (self.x.shape[-2] + before - span) // step + 1
        right = larger(smaller(fitting, width // tile), left)
        for start, stop, inside in ((0, left, False), (left, right, True), (right, tiles, False)):
            if simplify(stop - start) != 0:
                with self.b.loop("tile", stop, start=start) as t:
                    self._tile(row, t * tile, tile, inside=inside)

    def _row_of_open_width(self, row: Shape) -> None:
        b, window, width = self.b, self.window, self.result.shape[-2]
        stride, before, tile = window.strides[-1], window.before[-1], _WIDEST_TILE
        left = ceil_div(before, stride)
        right = smaller((self.x.shape[-2] + before - window.reach(-1)) // stride + 1, width)
        tiles = b.let("tiles", larger(right - left, 0) // tile)
        with b.loop("tile", tiles) as t:
            self._tile(row, left + t * tile, tile, inside=True)
        with b.loop("rest", width - tiles * tile) as i:
            self._place(row, b.let("ox", ew.where(i < left, i, i + tiles * tile)))

    def _place(self, row: Shape, column: Dim) -> None:
        """One place, whose taps in the padding are skipped. It sums several vectors at once."""
        b, window, x = self.b, self.window, self.x
        vector, channels, place = b.vector(x.dtype), x.shape[-1], (*row[1:], column)
        groups = ceil_div(channels, vector.lanes)
        bundles, together = chunks(groups, _MOST_VECTORS_OF_A_PLACE)

        def channels_of(group: Dim) -> tuple[Dim, Dim | None]:
            c = smaller(group, groups - 1) * vector.lanes
            return c, None if simplify(channels % vector.lanes) == 0 else channels - c

        with b.loop("bundle", bundles) as bundle:
            acc = b.local("acc", vector, together)
            with b.unrolled("i", together) as i:
                b.store(acc, i, splat(literal(self.fill, x.dtype), vector.lanes))
            with ExitStack() as loops:
                tap = self._enter_taps_inside(loops, place)
                cell = [window.source(axis, at, tap[axis]) for axis, at in enumerate(place)]
                with b.unrolled("i", together) as i:
                    c, count = channels_of(bundle * together + i)
                    value = x.vector((row[0], *cell, c), vector.lanes, count)
                    b.store(acc, i, self.step_at(tap, c, count)(acc[i], value))
            with b.unrolled("i", together) as i, b.when(bundle * together + i < groups):
                c, count = channels_of(bundle * together + i)
                self.result.write_vector(b, (*row, column, c), acc[i], count)

    def _tile(self, row: Shape, first: Dim, tile: int, *, inside: bool) -> None:
        b, window, x = self.b, self.window, self.x
        vector, channels = b.vector(x.dtype), x.shape[-1]
        fill = splat(literal(self.fill, x.dtype), vector.lanes)
        with b.loop("group", ceil_div(channels, vector.lanes)) as group:
            c = group * vector.lanes
            count = None if simplify(channels % vector.lanes) == 0 else channels - c
            acc = b.local("acc", vector, tile)
            with b.unrolled("i", tile) as i:
                b.store(acc, i, fill)
            with ExitStack() as loops:
                tap = self._enter_taps(loops, row)
                step = self.step_at(tap, c, count)
                above = [window.source(a, row[1 + a], tap[a]) for a in range(window.rank - 1)]
                with b.unrolled("i", tile) as i:
                    ix = as_expr(window.source(-1, first + i, tap[-1]))
                    value = x.vector((row[0], *above, ix, c), vector.lanes, count)
                    if not inside:
                        value = Conditional((ix >= 0) & (ix < x.shape[-2]), value, fill)
                    b.store(acc, i, step(acc[i], value))
            with b.unrolled("i", tile) as i, b.when(inside or first + i < self.result.shape[-2]):
                self.result.write_vector(b, (*row, first + i, c), acc[i], count)

    def _enter_taps_inside(self, loops: ExitStack, place: Shape) -> Shape:
        """Opens a loop over the taps that are not in the padding, for each axis of `place`."""
        names, tap = spatial_names("k", self.window.rank), []
        for axis, at in enumerate(place):
            start, stop = self.window.taps_inside(axis, at, self.x.shape[1 + axis])
            tap.append(loops.enter_context(self.b.loop(names[axis], stop, start=start)))
        return tuple(tap)

    def _enter_taps(self, loops: ExitStack, row: Shape) -> Shape:
        window, tap = self.window, self._enter_taps_inside(loops, row[1:])
        innermost = spatial_names("k", window.rank)[-1]
        # Unrolled, neighbouring places share the loads of their columns.
        short = window.sizes[-1] <= _WIDEST_UNROLLED_WINDOW
        schedule = Schedule.UNROLLED if short else Schedule.SERIAL
        last = self.b.loop(innermost, window.sizes[-1], schedule=schedule)
        return (*tap, loops.enter_context(last))


def _widest_tile(target: Target, dtype: DType) -> int:
    """The most sums in a tile. A 32-bit target has room for few, unless it has an FPU."""
    has_many = dtype.is_float and target.vector_registers > 2 * _WIDEST_TILE
    if has_many or not is_32_bit(target):
        return _WIDEST_TILE
    return 2 if "thumb1" in target.features else 4


def depthwise(
    b: KernelBuilder, result: Result, x: Operand, weight: Operand, window: Window
) -> SlidingRow:
    """Convolves each channel with its own filter. `weight` is `[*window.sizes, channels]`."""

    def step_at(tap: Shape, channel: Dim, count: Dim | None) -> Step:
        w = b.let("w", weight.vector((*tap, channel), b.vector(x.dtype).lanes, count))
        return lambda acc, value: ew.fma(value, w, acc) if w.dtype.is_float else acc + value * w

    return SlidingRow(b, result, x, window, 0, step_at)


def pooling(
    b: KernelBuilder, result: Result, x: Operand, window: Window, monoid: Monoid
) -> SlidingRow:
    """Combines the cells of each window, leaving the padding out."""
    return SlidingRow(b, result, x, window, monoid.identity, lambda *_: monoid.combine)
