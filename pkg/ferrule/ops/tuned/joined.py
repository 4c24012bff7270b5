"""The product of a concatenation that is never made."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.arith import size_of
from ferrule.ir import Array, Dim, Expr, TensorType, show
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.contractions.contraction import Contraction
from ferrule.kernels.contractions.joined_rows import JoinedRows
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.tuned.panels import Panels, joined_panels
from ferrule.ops.views import static
from ferrule.target import Target


@operator("joined_matmul")
class JoinedMatmul(Operator):
    """Multiplies matrices, joined along their depth, by the panels that are its first argument."""

    tile: Tile
    columns: int

    def infer(self, packed: Expr, first: Expr, *rest: Expr) -> TensorType:
        depths = [part.shape[1] for part in (first, *rest) if part.rank == 2]
        fits = len(depths) > len(rest) and packed.shape[1:] == (sum(depths), self.tile.columns)
        expect(fits, f"cannot multiply these parts by panels of {show(packed.shape)}")
        return TensorType(common_dtype((packed, first, *rest)), (first.shape[0], self.columns))

    def flops(self, y: Expr, packed: Expr, *parts: Expr) -> Dim:
        return size_of((2, *y.shape, packed.shape[1]))

    def evaluate(self, packed: Array, *parts: Array) -> Array:
        return np.asarray(np.hstack(parts) @ joined_panels(packed, self.columns))

    def access(self, position: int) -> Access:
        return Access.STRIDED if position else Access.STORED

    def emit(self, b: KernelBuilder, result: Result, packed: Operand, *parts: Operand) -> None:
        Contraction(b, result, JoinedRows(b, parts), packed, self.tile).emit()


def joined_product(target: Target, parts: Sequence[Expr], matrix: Expr) -> Expr:
    """`concat(parts, axis=1) @ matrix`, for matrices of floats whose depths are fixed."""
    _, columns = static(matrix.shape)
    tile = choose_tile(target, matrix.dtype, parts[0].shape[0], columns)
    return JoinedMatmul(tile, columns)(Panels(tile.columns)(matrix), *parts)
