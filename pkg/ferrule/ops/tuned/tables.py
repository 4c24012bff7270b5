"""Looking rows up in a constant table that is narrow, or that a product has in panels already."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from ferrule.core import structural_equal
from ferrule.ir import Attribute, Call, Constant, Expr, Op, TensorType, cast, f32, i64, index
from ferrule.kernels.contractions.encoding import EncodedPanels, Encoding, codebook_of
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.indexing import Gather
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.tuned.encoded import (
    BlockwiseMatmul,
    Encoded,
    EncodedMatmul,
    check_encoded,
    encode,
    halves_under,
)
from ferrule.ops.tuned.matmul import PackedMatmul
from ferrule.ops.views import Transpose, static
from ferrule.target import Target

PANELS: Attribute[Callable[[Call], tuple[Expr, ...]] | None] = Attribute("weight panels", None)
"""The arguments of a matrix product that hold its right operand, as `Encoding` describes them."""

PackedMatmul.op.set(PANELS, lambda call: call.args[1:])
EncodedMatmul.op.set(PANELS, lambda call: call.args[1:])
BlockwiseMatmul.op.set(PANELS, lambda call: call.args[3:])


@operator("gather_columns")
class GatherColumns(Operator):
    """For each index, which must be in range, that column of a matrix in encoded panels."""

    depth: int
    encoding: Encoding

    def infer(self, indices: Expr, codes: Expr, *parameters: Expr) -> TensorType:
        expect(indices.dtype is i64, f"expected indices of i64, got {indices.dtype}")
        check_encoded(self.encoding, self.depth, codes, parameters)
        return TensorType(f32, (*indices.shape, self.depth))

    def label(self) -> str:
        return f"gather_{self.encoding.levels}"

    def emit(
        self, b: KernelBuilder, result: Result, indices: Operand, codes: Operand, *rest: Operand
    ) -> None:
        weights = EncodedPanels(self.encoding, codes, rest)
        with tasks(b, indices.shape, 4 * self.depth) as at, codebook_of(b, self.encoding) as table:
            column = b.let("column", cast(indices[at], index))
            with b.loop("k", self.depth) as k:
                result[(*at, k)] = weights.weight(k, column, table)


GatherColumns.op.set(KEEPS_NARROW, True)


def look_up(gather: Call, calls: Iterable[Call], target: Target) -> Expr | None:
    """A gather that reads its table as it is stored, which may be as the panels of `calls`."""
    (table, indices), attrs = gather.args, gather.attrs
    assert isinstance(attrs, Gather)
    halves = halves_under(table)
    if attrs.axis == 0 and table.rank == 2 and table.dtype is f32:
        tied = [
            panels(call)
            for call in calls
            if isinstance(call.op, Op) and (panels := call.op[PANELS])
            if call.dtype is f32 and call.rank == 2 and call.shape[1] == table.shape[0]
        ]
        if (tied or halves is None) and (weights := _by_column(table, target)):
            read = GatherColumns(static(table.shape)[1], weights.encoding)
            for stored in tied:
                if _holds(stored, weights):
                    return read(indices, *stored)
            if weights.encoding.block:
                return read(indices, *weights.panels(1))
    return None if halves is None else cast(attrs(halves, indices), f32)


def _by_column(table: Expr, target: Target) -> Encoded | None:
    if isinstance(table, Constant):
        return Encoded(Encoding(f32), table.array.T)
    return encode(Transpose((1, 0))(table), target)


def _holds(stored: tuple[Expr, ...], weights: Encoded) -> bool:
    """Whether `weights` in panels would be the very constants that are `stored`."""
    codes = stored[0]
    if not isinstance(codes, Constant) or not codes.array.size:
        return False
    # The first column tells most other matrices apart, at no cost.
    if codes.array[0, :, 0].tobytes() != weights.codes[:, 0].tobytes():
        return False
    return structural_equal(stored, tuple(weights.panels(codes.array.shape[-1])))
