"""Products of a few rows with a matrix that is read once, where it lies."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ferrule.arith import ceil_div, smaller
from ferrule.ir import Buffer, Call, Dim, Expr, ScalarType
from ferrule.ir.machine import PREFETCH, keep_first
from ferrule.kernels.instructions import accumulate, fold_lanes
from ferrule.kernels.loops import chunks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.tiling import CACHE_LINE

_MOST_ROWS = 3
_MOST_VECTORS = 8


def _transposed(matrix: Operand) -> Operand:
    """`matrix` with its two axes swapped."""
    return matrix.viewed(matrix.shape[::-1], lambda at: at[::-1])


@dataclass(frozen=True)
class ThinProduct:
    """`left @ right`, which meanwhile fetches as many elements from `upcoming`, stored alike.

    The CPU's own prefetcher rests while a product computes, and a burst of prefetches stalls it.
    Memory is busiest when one stream is fetched at a steady pace.
    """

    b: KernelBuilder
    left: Operand
    right: Operand
    upcoming: Operand

    def vectors(self) -> Iterator[tuple[Dim, Dim, Expr]]:
        """Gives `(row, first column, vector)` inside loops. A row's last vector may hang over."""
        return self._by_rows() if self.right.stride(1) == 1 else self._by_dots()

    def _by_dots(self) -> Iterator[tuple[Dim, Dim, Expr]]:
        """For a right operand with contiguous columns: a vector is so many dot products.

        Where registers are too few for all of them, each turn takes every so many columns.
        """
        b, lanes, (tiles, height) = self.b, self._vector.lanes, self._tiles
        depth, columns = self.right.shape
        width = min(1 << (self._widest.bit_length() - 1), lanes)
        turns = lanes // width
        with b.loop("block", ceil_div(columns, lanes)) as block, b.loop("tile", tiles) as t:
            folded = b.local("folded", self._vector, height, turns)
            with b.loop("turn", turns) as turn:
                sums, scales = self._zeros(width), b.local("x", self._vector, height)
                for k, count in vectors(b, "k", depth, lanes):
                    done = ((block * tiles + t) * turns + turn) * ceil_div(depth, lanes)
                    self._prefetch(done + k // lanes, width)
                    with b.unrolled("m", height) as m:
                        x = self.left.vector((self._row(t, m), k), lanes, count)
                        b.store(scales, m, keep_first(x, count, 0))
                    with b.unrolled("j", width) as j:
                        own = smaller(block * lanes + j * turns + turn, columns - 1)
                        column = _transposed(self.right).vector((own, k), lanes, count)
                        self._add_products(sums, j, scales, keep_first(column, count, 0))
                with b.unrolled("m", height) as m:
                    b.store(folded, (m, turn), fold_lanes(b, [sums[m, j] for j in range(width)]))
            with b.unrolled("m", height) as m:
                total = fold_lanes(b, [folded[m, i] for i in range(turns)])
                yield self._row(t, m), block * lanes, total

    def _by_rows(self) -> Iterator[tuple[Dim, Dim, Expr]]:
        """For a right operand with contiguous rows, each of which is scaled and added."""
        b, lanes, (tiles, height) = self.b, self._vector.lanes, self._tiles
        depth, columns = self.right.shape
        _, width = chunks(ceil_div(columns, lanes), self._widest)
        for start, count in vectors(b, "panel", columns, width * lanes):
            with b.loop("tile", tiles) as t:
                sums, scales = self._zeros(width), b.local("x", self._vector, height)
                with b.loop("k", depth) as k:
                    self._prefetch((start // (width * lanes) * tiles + t) * depth + k, width)
                    with b.unrolled("m", height) as m:
                        b.store(scales, m, self.left[self._row(t, m), k])
                    with b.unrolled("v", width) as v:
                        rest = None if count is None else count - v * lanes
                        row = self.right.vector((k, start + v * lanes), lanes, rest)
                        self._add_products(sums, v, scales, row)
                with b.unrolled("m", height) as m, b.unrolled("v", width) as v:
                    with b.when(count is None or v * lanes < count):
                        yield self._row(t, m), start + v * lanes, sums[m, v]

    @property
    def _vector(self) -> ScalarType:
        return self.b.vector(self.left.dtype)

    @property
    def _tiles(self) -> tuple[Dim, int]:
        """How many tiles of how many rows there are."""
        return chunks(self.left.shape[0], _MOST_ROWS)

    @property
    def _widest(self) -> int:
        """The most columns of sums that leave registers for a scale a row and one more vector."""
        return min((self.b.target.vector_registers - 1) // self._tiles[1] - 1, _MOST_VECTORS)

    def _row(self, tile: Dim, m: Dim) -> Dim:
        """The index of a tile's `m`th row. The last tile may repeat the last row."""
        return smaller(tile * self._tiles[1] + m, self.left.shape[0] - 1)

    def _zeros(self, width: int) -> Buffer:
        b, (_, height) = self.b, self._tiles
        sums = b.local("sums", self._vector, height, width)
        with b.unrolled("m", height) as m, b.unrolled("v", width) as v:
            b.store(sums, (m, v), 0)
        return sums

    def _add_products(self, sums: Buffer, column: Dim, scales: Buffer, value: Expr) -> None:
        """Adds `value` times each row's scale to one column of sums, loading it once."""
        b, loaded = self.b, self.b.let("loaded", value)
        with b.unrolled("m", self._tiles[1]) as m:
            b.store(sums, (m, column), accumulate(b.target, scales[m], loaded, sums[m, column]))

    def _prefetch(self, step: Dim, width: int) -> None:
        """Fetches the share of one step, which reads `width` vectors that every tile reads."""
        (tiles, _), matrix = self._tiles, self.upcoming
        stored = matrix if self.right.stride(1) == 1 else _transposed(matrix)
        length = stored.shape[1]
        if isinstance(tiles, int) and isinstance(length, int) and tiles and length:
            share = -(-width * self._vector.lanes // tiles)
            for line in range(0, share, CACHE_LINE // matrix.dtype.bytes):
                offset = step * share + line
                address = stored.address((offset // length, offset % length))
                self.b.evaluate(Call(PREFETCH, (address,)))
