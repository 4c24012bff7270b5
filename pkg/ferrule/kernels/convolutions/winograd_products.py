"""The middle step of Winograd convolution: a matrix product over the channels at each point."""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule.arith import estimate, size_of
from ferrule.ir import Buffer, Dim, DType, where
from ferrule.kernels.contractions.depth import DepthLoop, prefetch_pace
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.tile import Accumulators
from ferrule.kernels.tiling import CACHE_LINE, MEMORY_BYTES_PER_CYCLE, Left, Tile, choose_block

CYCLES_A_POINT = 4.5
"""To transform one vector of one point, in or out."""
SMALLEST_GAIN = 0.85
"""The share of the direct convolution's time above which it is kept, for its smaller error."""


def product_cycles(dtype: DType, tile: Tile, rows: int, depth: int, columns: int) -> float:
    """The time of a matrix product whose right operand comes from memory."""
    arithmetic = -(-rows // tile.rows) * -(-columns // tile.columns) * depth * tile.cycles(dtype)
    return math.hypot(arithmetic, depth * columns * dtype.bytes / MEMORY_BYTES_PER_CYCLE)


class PointProducts:
    """Multiplies transformed patches by weights of `[panels, points, depth, tile.columns]`.

    The depth is the channels of each segment of the filter in turn. Segment `s` of a patch meets
    the inputs of the patch `s` further on.

    Attributes:
        pitch: The distance between patches in the inputs. It is whole vectors, and doesn't put
            the rows of a tile in the same set of a cache.
        resident: Whether the weights stay in the second cache.
        most_tiles: How many tiles of patches should be taken through the three steps together.
        cycles: The time for one tile and one panel.
    """

    def __init__(self, b: KernelBuilder, packed: Operand, channels: int, tile: Tile) -> None:
        self._b, self._packed, self._channels, self._tile = b, packed, channels, tile
        _, self._points, depth, _ = map(estimate, packed.shape)
        self._segments, size = depth // channels, packed.dtype.bytes
        self.pitch = self._odd_lines(channels)
        per_tile = self._points * tile.rows * (self.pitch + tile.columns) * size
        weights = estimate(size_of(packed.shape)) * size
        self.most_tiles, self.resident = choose_block(b.target, Left.TRANSFORMED, per_tile, weights)
        self.cycles = self._points * depth * tile.cycles(packed.dtype)

    def _odd_lines(self, length: int) -> int:
        line = CACHE_LINE // self._packed.dtype.bytes
        return -(-length // line) * line | line

    def _scratch(self, name: str, length: int) -> Buffer:
        return self._b.scratch(name, self._packed.dtype, self._points, self._odd_lines(length))

    def inputs(self, most_tiles: int) -> Buffer:
        """Scratch of `[points, patches * pitch]` for the transformed inputs."""
        patches = most_tiles * self._tile.rows + self._segments - 1
        return self._scratch("inputs", patches * self.pitch)

    def multiply(
        self,
        inputs: Buffer,
        panel: Dim,
        tiles: Dim,
        most_tiles: int,
        *,
        prefetch: bool,
        before_tile: Callable[[Dim, Dim], None] = lambda point, tile: None,
    ) -> Operand:
        """The products with one panel, as `[points, patches * tile.columns]`.

        `before_tile` can emit prefetches, which the arithmetic then hides.
        """
        b, tile, channels, last = self._b, self._tile, self._channels, self._segments - 1
        products = self._scratch("products", most_tiles * tile.rows * tile.columns)
        with b.loop("point", self._points) as point, b.loop("tile", tiles) as t:
            before_tile(point, t)
            acc = Accumulators.zeros(b, tile, inputs.dtype)
            # The last point takes a segment's last tap, which all but the last segment lack.
            first = where(point < self._points - 1, 0, last) if last else 0
            with b.loop("segment", self._segments, start=first) as segment:
                loop = DepthLoop(b, tile)
                if prefetch:
                    loop = loop.prefetching(
                        self._packed.address((panel, point + 1, segment * channels, 0)),
                        prefetch_pace(b, tile, most_tiles),
                        t * channels,
                    )
                rows = Operand.of(inputs).viewed(
                    (tile.rows, channels),
                    lambda at: (point, (t * tile.rows + segment + at[0]) * self.pitch + at[1]),
                )
                weights = self._packed.viewed(
                    (channels, tile.columns),
                    lambda at: (panel, point, segment * channels + at[0], at[1]),
                )
                acc.multiply(loop, rows, weights)
            for m, n, value in acc.drain():
                b.store(products, (point, (t * tile.rows + m) * tile.columns + n), value)
        return Operand.of(products)
