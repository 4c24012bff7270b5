"""3x3 convolution by Winograd's algorithm, channels last.

The output is cut into patches. Each patch's input is transformed to `points` values a channel, each
point is one matrix product over the channels, and the products are transformed back.

With many patches, a task takes a block of them through all three steps in its own scratch. With
few, the weights are the cost: the patches are transformed once, and the tasks share out the panels.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div, estimate, simplify, size_of, smaller
from ferrule.ir import Buffer, Conditional, Dim, DType, Expr, Load, Shape, as_expr
from ferrule.ir.machine import address, vector_of
from ferrule.kernels.convolutions.winograd_products import (
    CYCLES_A_POINT,
    SMALLEST_GAIN,
    PointProducts,
    product_cycles,
)
from ferrule.kernels.convolutions.winograd_transforms import transform_input, transform_output
from ferrule.kernels.loops import chunk_length, chunks, named_position, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA, Product
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.kernels.window import Window
from ferrule.target import Target

_PATCH_SIDES = (2, 4)
"""The outputs that a patch may have on an axis. The axes' errors multiply, so 4 is the limit."""


@dataclass(frozen=True)
class Choice:
    """The outputs of a patch on each axis, and the register tile."""

    patch: tuple[int, int]
    tile: Tile


def choose_patch(target: Target, dtype: DType, output: Shape, channels: int) -> Choice | None:
    """The quickest patch for a result of `[n, h, w, filters]`, or None if direct is about as quick.

    A larger patch takes fewer multiplications, but has more weights to bring from memory.
    """
    patch = quickest_patch(target.for_weights, dtype, output, channels)
    return None if patch is None else with_tile(target, dtype, output, patch)


def with_tile(
    target: Target, dtype: DType, output: Shape, patch: tuple[int, int], product: Product = FMA
) -> Choice:
    """A patch, and the register tile that suits it."""
    count, filters = size_of(_grid(output, patch)), estimate(output[-1])
    return Choice(patch, choose_tile(target, dtype, count, filters, product=product, padded=True))


def quickest_patch(
    target: Target,
    dtype: DType,
    output: Shape,
    channels: int,
    product: Product = FMA,
    direct: float | None = None,
) -> tuple[int, int] | None:
    """The patch of `choose_patch`, where `channels` counts the words that `product` takes.

    `direct` is the time of the direct convolution, if that would not use the same instruction.
    """
    *places, filters = map(estimate, output)
    lanes = target.lanes(dtype.bits)
    pixels = math.prod(places)
    if direct is None:
        tile = choose_tile(target, dtype, pixels, filters)
        direct = product_cycles(dtype, tile, pixels, 9 * channels, filters)
    best, best_time = None, SMALLEST_GAIN * direct
    for patch in itertools.product(_PATCH_SIDES, repeat=2):
        count = size_of(_grid(output, patch))
        tile = choose_tile(target, dtype, count, filters, product=product, padded=True)
        points = _points(patch)
        vectors = estimate(count) * points * (-(-channels // lanes) + -(-filters // lanes))
        products = product_cycles(dtype, tile, estimate(count), points * channels, filters)
        total = products + vectors * CYCLES_A_POINT
        if total < best_time:
            best, best_time = (patch[0], patch[1]), total
    return best


def _grid(output: Shape, patch: tuple[int, ...]) -> Shape:
    return (output[0], ceil_div(output[1], patch[0]), ceil_div(output[2], patch[1]))


def _points(patch: tuple[int, ...]) -> int:
    return math.prod(size + 2 for size in patch)


class Winograd:
    """Emits the convolution of `x`, given weights of `[panels, points, channels, tile.columns]`."""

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
        self._patch, self._tile = choice.patch, choice.tile
        self._grid, self._points = _grid(result.shape, choice.patch), _points(choice.patch)
        self._count = size_of(self._grid)
        self._panels, self._channels = estimate(packed.shape[0]), estimate(x.shape[-1])
        self._vector = b.vector(x.dtype)
        self._products = PointProducts(b, packed, self._channels, self._tile)

    def emit(self) -> None:
        """Emits the whole result."""
        b, tile, products = self._b, self._tile, self._products
        tiles, most = ceil_div(self._count, tile.rows), products.most_tiles
        if isinstance(tiles, int) and tiles <= most and self._panels > 1:
            inputs = products.inputs(tiles)
            with tasks(b, (tiles * tile.rows,), self._points * self._channels / 4) as (patch,):
                self._transform_input(inputs, patch, patch)
            with tasks(b, (self._panels,), tiles * products.cycles) as (panel,):
                self._finish_panel(inputs, panel, 0, tiles, tiles, prefetch=True)
            return
        blocks, per_block = chunks(tiles, min(most, max(estimate(tiles) // 2, 1)))
        with tasks(b, (blocks,), per_block * products.cycles * self._panels) as (block,):
            here = b.let("tiles", chunk_length(tiles, block, per_block))
            first, streamed = block * per_block * tile.rows, not products.resident
            inputs = products.inputs(per_block)
            with b.loop("slot", here * tile.rows) as slot:
                self._transform_input(inputs, slot, first + slot)
            with b.loop("panel", self._panels) as panel:
                self._finish_panel(inputs, panel, first, here, per_block, prefetch=streamed)

    def _corner(self, patch: Dim) -> Shape:
        n, row, column = named_position(self._b, ("n", "row", "column"), patch, self._grid)
        return n, row * self._patch[0], column * self._patch[1]

    def _transform_input(self, inputs: Buffer, slot: Dim, patch: Dim) -> None:
        """Transforms the inputs of one patch into `slot`. Slots past the last patch repeat it."""
        b, x, lanes, channels = self._b, self._x, self._vector.lanes, self._channels
        n, top, left = self._corner(smaller(patch, self._count - 1))
        height, width = (size + 2 for size in self._patch)
        with b.constant("zeros", np.zeros(channels, x.dtype.numpy)) as zeros:
            cells = b.local("cell", x.address((0, 0, 0, 0)).type, height, width)
            with b.loop("i", height) as i, b.unrolled("j", width) as j:
                iy, ix = (as_expr(self._window.source(*p)) for p in ((0, top, i), (1, left, j)))
                inside = (iy >= 0) & (iy < x.shape[1]) & (ix >= 0) & (ix < x.shape[2])
                b.store(
                    cells, (i, j), Conditional(inside, x.address((n, iy, ix, 0)), address(zeros, 0))
                )
            with b.loop("group", -(-channels // lanes)) as group:
                c = group * lanes
                count = channels - c if channels % lanes else None
                half = b.local("half", self._vector, height, width)
                with b.unrolled("j", width) as j:
                    loads = (_channels_at(cells[i, j], c, lanes, count) for i in range(height))
                    column = [b.let("d", load) for load in loads]
                    for row, value in enumerate(self._to_points(column)):
                        b.store(half, (row, j), value)
                with b.unrolled("i", height) as i:
                    for place, value in enumerate(
                        self._to_points([half[i, j] for j in range(width)])
                    ):
                        at = (i * width + place, slot * self._products.pitch + c)
                        b.store(inputs, at, self._as_operand(value))

    def _finish_panel(
        self, inputs: Buffer, panel: Dim, first: Dim, tiles: Dim, most_tiles: int, *, prefetch: bool
    ) -> None:
        b, tile = self._b, self._tile
        products = self._products.multiply(inputs, panel, tiles, most_tiles, prefetch=prefetch)
        filters = self._result.shape[-1]
        vectors = smaller(ceil_div(filters - panel * tile.columns, tile.lanes), tile.vectors)
        with b.loop("slot", smaller(tiles * tile.rows, self._count - first)) as slot:
            corner = self._corner(first + slot)
            with b.loop("v", vectors) as v:
                at = slot * tile.columns + v * tile.lanes
                self._transform_output(
                    products, at, (*corner, panel * tile.columns + v * tile.lanes)
                )

    def _transform_output(self, products: Operand, at: Dim, corner: Shape) -> None:
        b, result, lanes = self._b, self._result, self._vector.lanes
        n, top, left, f = corner
        rows, columns = self._patch
        count = None if simplify(result.shape[-1] % lanes) == 0 else result.shape[-1] - f
        half = b.local("half", self._vector, rows, columns + 2)
        with b.unrolled("j", columns + 2) as j:
            points = (i * (columns + 2) + j for i in range(rows + 2))
            column = [b.let("m", products.vector((point, at), lanes)) for point in points]
            for row, value in enumerate(self._from_points(column)):
                b.store(half, (row, j), value)
        with b.loop("i", smaller(rows, result.shape[1] - top)) as i:
            for place, value in enumerate(
                self._from_points([half[i, j] for j in range(columns + 2)])
            ):
                with b.when(as_expr(left + place) < result.shape[2]):
                    result.write_vector(
                        b, (n, top + i, left + place, f), self._as_result(value), count
                    )

    # The arithmetic, which is different for integers.

    def _to_points(self, inputs: Sequence[Expr]) -> list[Expr]:
        return transform_input(self._b, inputs)

    def _as_operand(self, value: Expr) -> Expr:
        return value

    def _from_points(self, products: Sequence[Expr]) -> list[Expr]:
        return transform_output(self._b, products, len(products) - 2)

    def _as_result(self, value: Expr) -> Expr:
        return value


def _channels_at(cell: Expr, first: Dim, lanes: int, count: Dim | None) -> Expr:
    return vector_of(lambda lane: Load(cell, first + lane), lanes, count)
