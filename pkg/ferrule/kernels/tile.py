"""The register tile, from which every contraction is composed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from ferrule.ir import INDEX, Buffer, Dim, DType, Expr, Load, ScalarType, call_extern, cast, i32
from ferrule.ir.machine import splat
from ferrule.kernels.contractions.depth import DepthLoop
from ferrule.kernels.contractions.saturation import Excess
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.tiling import Tile

_LONGEST_UNROLLED_EPILOGUE = 12


class Accumulators:
    """A tile of sums. Only unrolled loops index it, so the C compiler keeps it in registers."""

    def __init__(self, b: KernelBuilder, tile: Tile, dtype: DType) -> None:
        self._b, self.tile = b, tile
        self._vector = ScalarType(dtype, tile.lanes)
        self._words = self._vector if tile.product.group == 1 else ScalarType(i32, tile.lanes)
        if tile.lanes > 1:
            b.evaluate(call_extern("ferrule_free_registers"))
        self._sums = b.local("acc", self._vector, tile.rows, tile.vectors)

    @staticmethod
    def zeros(b: KernelBuilder, tile: Tile, dtype: DType) -> Accumulators:
        """A tile whose sums start at zero."""
        acc = Accumulators(b, tile, dtype)
        acc.fill(lambda m, n: 0)
        return acc

    def fill(self, value: Callable[[Dim, Dim], Expr | int]) -> None:
        """Sets each sum, given its row and its first column."""
        for m, v in self._cells():
            self._b.store(self._sums, (m, v), value(m, v * self.tile.lanes))

    def multiply_add(self, left: Callable[[Dim], Expr], right: Operand) -> None:
        """Adds one outer product: of a word for each row, and one row of a panel."""
        b, tile, product = self._b, self.tile, self.tile.product
        row = right if b.target.is_portable else self._loaded(right)
        with b.unrolled("m", tile.rows) as m:
            a = b.let("a", splat(left(m), tile.lanes))
            with b.unrolled("v", tile.vectors) as v:
                b.store(self._sums, (m, v), product.step(b.target, a, row[v], self._sums[m, v]))

    def multiply_add_two(self, left: Callable[[Dim], Expr], right: Sequence[Operand]) -> None:
        """Adds two at once: also of the word after each row's, and the next row of the panel."""
        b, tile, step = self._b, self.tile, self.tile.product.double_step
        assert step is not None
        rows = [self._loaded(row) for row in right]
        with b.unrolled("m", tile.rows) as m:
            first = left(m)
            assert isinstance(first, Load)
            words = (first, first.replace(index=first.index + 1))
            a = [b.let("a", splat(word, tile.lanes)) for word in words]
            with b.unrolled("v", tile.vectors) as v:
                b.store(self._sums, (m, v), step(self._sums[m, v], *a, *(row[v] for row in rows)))

    def add_excess(
        self, left: Callable[[Dim, Dim], Expr], excess: Excess[Operand], first_vector: Dim
    ) -> None:
        """Adds the extra steps of each of its vectors. `left` takes the depth and the row."""
        b, tile = self._b, self.tile
        with b.unrolled("v", tile.vectors) as v:
            start, stop = (
                b.let(name, cast(excess.starts[first_vector + v + i], INDEX.dtype))
                for i, name in enumerate(("first", "end"))
            )
            with b.loop("extra", stop, start=start) as extra:
                k = b.let("k", cast(excess.depths[extra], INDEX.dtype))
                w = b.let("w", excess.words.vector((extra, 0), tile.lanes))
                with b.unrolled("m", tile.rows) as m:
                    a = splat(left(k, m), tile.lanes)
                    b.store(self._sums, (m, v), tile.product.step(b.target, a, w, self._sums[m, v]))

    def _loaded(self, right: Operand) -> Buffer:
        b, tile = self._b, self.tile
        row = b.local("w", self._words, tile.vectors)
        with b.unrolled("v", tile.vectors) as v:
            b.store(row, v, tile.product.load(right, v * tile.lanes, tile.lanes))
        return row

    def multiply(self, loop: DepthLoop, left: Operand, panel: Operand) -> None:
        """Adds the product of `[rows, depth]` and `[depth, columns]`."""
        for k in loop.steps("k", panel.shape[0]):
            self.multiply_add(functools.partial(_element, left, k), panel.part((k,)))

    def drain(self, cost: int = 0) -> Iterator[tuple[Dim, Dim, Expr]]:
        """Gives `(row, first column, sum)` inside loops over the tile.

        They are unrolled, unless what is done with a sum will `cost` many instructions.
        """
        if cost > _LONGEST_UNROLLED_EPILOGUE:
            yield from self.drain_by_row()
            return
        self._b.evaluate(call_extern("ferrule_keep_below"))
        for m, v in self._cells():
            yield m, v * self.tile.lanes, self._sums[m, v]

    def drain_by_row(self) -> Iterator[tuple[Dim, Dim, Expr]]:
        """`drain`, by way of memory, so that the loop over rows needn't be unrolled."""
        b, tile = self._b, self.tile
        sums = b.local("sums", self._vector, tile.rows, tile.vectors)
        for m, v in self._cells():
            b.store(sums, (m, v), self._sums[m, v])
        b.evaluate(call_extern("ferrule_keep_below"))
        with b.loop("m", tile.rows) as m, b.unrolled("v", tile.vectors) as v:
            yield m, v * tile.lanes, sums[m, v]

    def _cells(self) -> Iterator[tuple[Dim, Dim]]:
        with (
            self._b.unrolled("m", self.tile.rows) as m,
            self._b.unrolled("v", self.tile.vectors) as v,
        ):
            yield m, v


def _element(matrix: Operand, column: Dim, row: Dim) -> Expr:
    return matrix[row, column]
