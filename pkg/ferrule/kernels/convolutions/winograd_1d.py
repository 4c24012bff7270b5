"""Convolution along one axis by Winograd's algorithm, channels last.

A dilated convolution is a plain one of each phase of its input, so each phase of each item of the
batch counts as a signal. The signals are laid end to end, with their padding, and cut into patches.
A task takes a block of patches through four steps in its own scratch: it computes their input
once, with whatever was fused into it, transforms it, multiplies, and transforms back.

A filter that is too long for one transform is cut into segments that start a patch apart. They
then share the transformed inputs, and their products are summed before the transform back.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

from ferrule.arith import ceil_div, estimate, larger, simplify, smaller, unflatten
from ferrule.ir import INDEX, Address, Attrs, Buffer, Call, Dim, DType, Expr, Shape, as_expr
from ferrule.ir.machine import PREFETCH, WORKERS
from ferrule.kernels.convolutions.winograd_products import (
    CYCLES_A_POINT,
    SMALLEST_GAIN,
    PointProducts,
    product_cycles,
)
from ferrule.kernels.convolutions.winograd_transforms import (
    POINTS,
    transform_input,
    transform_output,
)
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tiling import CACHE_LINE, Tile, choose_tile
from ferrule.kernels.window import Window
from ferrule.target import Target

_LONGEST_PATCH = 6
"""The most outputs of a patch. More would save few products, and have the largest errors."""
_WORTH_MORE_ERROR = 0.8
"""The share of a smaller transform's time that a larger one must beat, having twice its error."""
_TILES_A_BLOCK = 3
"""The tiles in a block, if weights stay in cache. Short blocks overlap loads with arithmetic."""
_STEPS_A_SEGMENT = 2
"""What starting a loop over the channels costs, in steps of it."""
_FEWEST_FILTERS_A_TASK = 128
"""The fewest filters in a task, since tasks that split the filters each transform the inputs."""


class Transform(Attrs):
    """F(`outputs`, `taps`) on each of a filter's `segments`. Where they overlap, taps are zero."""

    outputs: int
    taps: int
    segments: int

    @property
    def points(self) -> int:
        """The number of products for each segment, which is also that of its inputs."""
        return self.outputs + self.taps - 1

    @property
    def overhang(self) -> int:
        """How many of the patches after it a patch reads the inputs of."""
        return self.segments - 1 + -(-(self.taps - 1) // self.outputs)

    def patches_each(self, length: Dim, dilation: int) -> Dim:
        """The patches of one signal, with those that keep it apart from the next."""
        return ceil_div(length, dilation * self.outputs) + self.overhang

    def patches(self, batch: Dim, length: Dim, dilation: int) -> Dim:
        """The patches to compute for a result of this size."""
        return larger(batch * dilation * self.patches_each(length, dilation) - self.overhang, 0)


@dataclass(frozen=True)
class Choice:
    """A transform and a register tile."""

    transform: Transform
    tile: Tile


def transforms_for(size: int) -> list[Transform]:
    """The ways to compute a filter of `size` taps, those with the fewest points first."""
    found = []
    for points, outputs in itertools.product(POINTS, range(2, _LONGEST_PATCH + 1)):
        taps = points - outputs + 1
        if 1 < taps == size or outputs < taps < size:
            found.append(Transform(outputs, taps, 1 + -(-(size - taps) // outputs)))
    return found


def choose_transform(
    target: Target, dtype: DType, output: Shape, channels: int, window: Window
) -> Choice | None:
    """The quickest way to a result of `[n, length, filters]`, or None if direct is as quick."""
    best = _quickest_transform(target.for_weights, dtype, output, channels, window)
    if best is None:
        return None
    patches = best.patches(output[0], output[1], window.dilations[0])
    return Choice(best, choose_tile(target, dtype, patches, estimate(output[2]), padded=True))


def _quickest_transform(
    target: Target, dtype: DType, output: Shape, channels: int, window: Window
) -> Transform | None:
    (batch, length, filters), lanes = map(estimate, output), target.lanes(dtype.bits)
    direct = choose_tile(target, dtype, batch * length, filters)
    (dilation,), vectors = window.dilations, -(-channels // lanes) + -(-filters // lanes)

    def time(transform: Transform) -> float:
        count = estimate(transform.patches(batch, length, dilation))
        tile = choose_tile(target, dtype, count, filters, padded=True)
        depth = ((transform.points - 1) * transform.segments + 1) * (channels + _STEPS_A_SEGMENT)
        transforms = count * transform.points * vectors * CYCLES_A_POINT
        return product_cycles(dtype, tile, count, depth, filters) + transforms

    best = None
    for _, alike in itertools.groupby(transforms_for(window.taps), lambda t: t.points):
        quickest = min(alike, key=time)
        if best is None or time(quickest) < _WORTH_MORE_ERROR * time(best):
            best = quickest
    directly = product_cycles(dtype, direct, batch * length, window.taps * channels, filters)
    return None if best is None or time(best) >= SMALLEST_GAIN * directly else best


@dataclass(frozen=True)
class _Block:
    """The patches of a task.

    Attributes:
        patches: How many there are, in whole tiles.
        wanted: How many of them are not past the end.
        items: The item of the batch that each belongs to, and each that they overhang.
        places: Where its first output is.
    """

    patches: Dim
    wanted: Dim
    items: Buffer
    places: Buffer

    def locate(self, b: KernelBuilder, slot: Dim) -> tuple[Expr, Expr]:
        return b.let("n", self.items[slot]), b.let("place", self.places[slot])


class Winograd1d:
    """Emits the convolution of `x`, given weights as `PointProducts` takes them."""

    def __init__(
        self,
        b: KernelBuilder,
        result: Result,
        x: Operand,
        packed: Operand,
        window: Window,
        choice: Choice,
    ) -> None:
        self._b, self._result, self._x, self._window = b, result, x, window
        self._transform, self._tile = choice.transform, choice.tile
        self._panels, self._channels = estimate(packed.shape[0]), estimate(x.shape[-1])
        self._products = PointProducts(b, packed, self._channels, self._tile)
        self._lanes = b.vector(x.dtype).lanes
        (batch, length, _), (self._dilation,) = result.shape, window.dilations
        each = self._transform.patches_each(length, self._dilation)
        self._grid = (batch, self._dilation, _named(b, "patches_each", each))
        count = self._transform.patches(batch, length, self._dilation)
        self._count, self._typical_count = _named(b, "patches", count), estimate(count)

    def emit(self) -> None:
        """Emits the whole result."""
        b, height, products = self._b, self._tile.rows, self._products
        tiles = _named(b, "all_tiles", ceil_div(self._count, height))
        most = _TILES_A_BLOCK if products.resident else products.most_tiles
        blocks, parts = self._share_out(tiles, most)
        cycles = -(-self._typical_count // height) * self._panels * products.cycles
        with tasks(b, (blocks, parts), cycles / max(estimate(blocks * parts), 1)) as (index, part):
            start = b.let("start", index * tiles // blocks)
            here = b.let("tiles", (index + 1) * tiles // blocks - start)
            block = self._locate(start * height, here * height, most * height)
            inputs = products.inputs(most)
            self._transform_rows(block, inputs, self._compute_rows(block))
            first, stop = (edge * self._panels // parts for edge in (part, part + 1))
            with b.loop("panel", stop, start=first) as panel:
                fetch = functools.partial(self._prefetch, block, panel)
                sums = products.multiply(
                    inputs, panel, here, most, prefetch=not products.resident, before_tile=fetch
                )
                self._write_panel(block, sums, panel)

    def _share_out(self, tiles: Dim, most_tiles: int) -> tuple[Dim, Dim]:
        """How many blocks to cut the tiles into, and how many parts the filters.

        Threads get equal numbers of tasks. They share a block only if there are too few, since
        cutting it smaller would have each read all the weights.
        """
        b, workers, fewest = self._b, Call(WORKERS, ()), ceil_div(tiles, most_tiles)
        most_parts = self._panels * self._tile.columns // _FEWEST_FILTERS_A_TASK
        parts: Dim = 1
        if most_parts > 1:
            wanted = smaller(ceil_div(2 * workers, larger(fewest, 1)), workers)
            parts = b.let("parts", smaller(wanted, most_parts))
        teams = ceil_div(workers, parts)
        return b.let("blocks", smaller(ceil_div(fewest, teams) * teams, tiles)), parts

    def _locate(self, first: Dim, patches: Dim, most_patches: int) -> _Block:
        b, transform = self._b, self._transform
        slots = most_patches + transform.overhang
        items, places = (b.local(name, INDEX, slots) for name in ("items", "places"))
        with b.loop("slot", patches + transform.overhang) as slot:
            n, phase, step = unflatten(first + slot, self._grid)
            b.store(items, slot, n)
            b.store(places, slot, step * transform.outputs * self._dilation + phase)
        return _Block(patches, smaller(patches, self._count - first), items, places)

    def _compute_rows(self, block: _Block) -> Buffer:
        """The inputs that a block reads, with zeros for the padding."""
        b, x, lanes, transform = self._b, self._x, self._lanes, self._transform
        width, outputs = -(-self._channels // lanes) * lanes, transform.outputs
        rows = b.scratch("rows", x.dtype, block.places.shape[0] * outputs, width)
        with b.loop("slot", block.patches + transform.overhang) as slot:
            n, place = block.locate(b, slot)
            with b.loop("i", outputs) as i:
                row, source = slot * outputs + i, b.let("source", self._window.source(0, place, i))
                with b.when((source >= 0) & (source < x.shape[1]) & (n < x.shape[0])):
                    with b.loop("group", width // lanes) as group:
                        c = group * lanes
                        count = self._channels - c if self._channels % lanes else None
                        b.store(rows, (row, c), x.vector((n, source, c), lanes, count))
                with b.otherwise(), b.vectorized("c", width, lanes) as c:
                    b.store(rows, (row, c), 0)
        return rows

    def _transform_rows(self, block: _Block, inputs: Buffer, rows: Buffer) -> None:
        b, lanes, transform = self._b, self._lanes, self._transform
        with (
            b.loop("slot", block.patches + transform.segments - 1) as slot,
            b.loop("group", rows.shape[1] // lanes) as group,
        ):
            c, top = group * lanes, slot * transform.outputs
            loads = (Operand.of(rows).vector((top + i, c), lanes) for i in range(transform.points))
            for point, value in enumerate(transform_input(b, [b.let("d", load) for load in loads])):
                b.store(inputs, (point, slot * self._products.pitch + c), value)

    def _prefetch(self, block: _Block, panel: Dim, point: Dim, t: Dim) -> None:
        """Fetches a row for each patch of a tile: of the result, and of the next block's input."""
        b, x, result, tile = self._b, self._x, self._result, self._tile
        line, transform = CACHE_LINE // x.dtype.bytes, self._transform

        def fetch(shape: Shape, n: Expr, row: Dim, find: Callable[[Shape], list[Address]]) -> None:
            """Each panel fetches its share of the row."""
            lines = ceil_div(shape[2], line * self._panels)
            with b.when((n < shape[0]) & (row < shape[1])), b.loop("line", lines) as i:
                for address in find((n, row, smaller((panel * lines + i) * line, shape[2] - 1))):
                    b.evaluate(Call(PREFETCH, (address,)))

        with b.when(as_expr(point) < transform.outputs), b.loop("m", tile.rows) as m:
            n, place = block.locate(b, t * tile.rows + m)
            fetch(result.shape, n, place + point * self._dilation, result.touches)
            ahead = (block.patches + transform.overhang) * transform.outputs + point
            source = larger(self._window.source(0, place, ahead), 0)
            fetch(x.shape, n, source, lambda at: b.far_addresses(x[at]))

    def _write_panel(self, block: _Block, products: Operand, panel: Dim) -> None:
        b, result, tile, transform = self._b, self._result, self._tile, self._transform
        _, length, filters = result.shape
        vectors = smaller(ceil_div(filters - panel * tile.columns, tile.lanes), tile.vectors)
        with b.loop("slot", block.wanted) as slot:
            n, place = block.locate(b, slot)
            outputs = b.local("outputs", b.vector(result.dtype), transform.outputs, tile.vectors)
            with b.loop("v", tile.vectors) as v:
                at = slot * tile.columns + v * tile.lanes
                loads = (products.vector((p, at), tile.lanes) for p in range(transform.points))
                values = transform_output(
                    b, [b.let("m", load) for load in loads], transform.outputs
                )
                for row, value in enumerate(values):
                    b.store(outputs, (row, v), value)
            inside = smaller(ceil_div(length - place, self._dilation), transform.outputs)
            with b.loop("i", inside) as i, b.loop("v", vectors) as v:
                f = panel * tile.columns + v * tile.lanes
                count = None if simplify(filters % tile.lanes) == 0 else filters - f
                result.write_vector(b, (n, place + i * self._dilation, f), outputs[i, v], count)


def _named(b: KernelBuilder, name: str, size: Dim) -> Dim:
    """An open size gets a variable, which keeps the indices that are made of it short."""
    return size if isinstance(size, int) else b.let(name, size)
