"""Looking bytes up in a table of bytes, a whole register at a time."""

from __future__ import annotations

from ferrule.arith import ceil_div, size_of, unflatten
from ferrule.ir import Array, Call, Expr, TensorType, cast, show
from ferrule.ir.dtypes import u8
from ferrule.kernels.instructions import helper
from ferrule.kernels.loops import chunk_length, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.fixed_point import BYTE_VALUES, LookUp
from ferrule.ops.machinery.attributes import IMPLEMENT, ROLES
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.target import Target

_CHUNK = 8192


def _shuffles_bytes(target: Target) -> bool:
    is_wide = {32: "avx2", 64: "avx512bw"}.get(target.vector_bytes) in target.features
    return is_wide or (target.arch == "aarch64" and target.vector_bytes == 16)


@operator("shuffle_table", epilogue=False)
class ShuffleTable(Operator):
    """`LookUp` of bytes by shuffles. Fused with others, it would have a quarter of the lanes."""

    def infer(self, x: Expr, table: Expr) -> TensorType:
        fits = x.dtype is u8 and table.dtype.bits == u8.bits and table.shape == (BYTE_VALUES,)
        expect(fits, f"cannot look {show(x.type)} up in {show(table.type)}")
        return TensorType(table.dtype, x.shape)

    def evaluate(self, x: Array, table: Array) -> Array:
        return LookUp().evaluate(x, table)

    def emit(self, b: KernelBuilder, result: Result, x: Operand, table: Operand) -> None:
        shape, size, lanes = x.shape, size_of(x.shape), b.target.vector_bytes
        source = x.viewed((size,), lambda at: unflatten(at[0], shape))
        flat = result.viewed((size,), lambda at: unflatten(at[0], shape))
        with tasks(b, (ceil_div(size, _CHUNK),), _CHUNK / 4) as (chunk,):
            start, length = chunk * _CHUNK, chunk_length(size, chunk, _CHUNK)
            with b.loop("v", length // lanes) as v:
                at = (start + v * lanes,)
                found = helper("look_up", source.vector(at, lanes), table.address((0,)))
                flat.write_vector(b, at, b.let("found", cast(found, table.dtype)))
            with b.loop("i", length, start=length // lanes * lanes) as i:
                flat[start + i] = LookUp().element((start + i,), source, table)


def _implement(call: Call, target: Target) -> Expr | None:
    fits = call.dtype.bits == u8.bits and _shuffles_bytes(target) and 0 not in call.shape
    return ShuffleTable()(*call.args) if fits else None


ShuffleTable.op.set(ROLES, {1: "table"})
LookUp.op.set(IMPLEMENT, _implement)
