"""The integer operators that stand in for floating point between a quantised model's layers."""

from __future__ import annotations

import numpy as np

from ferrule.ir import Array, Call, Expr, Intrinsic, Kind, Shape, TensorType, cast, i32, index, show
from ferrule.ir.dtypes import u8
from ferrule.ir.machine import lane, splat, vector_of
from ferrule.kernels.instructions import helper
from ferrule.kernels.operands import Operand
from ferrule.ops.machinery.attributes import LABEL, LOWERING, ROLES
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import transpose
from ferrule.target import Target

BYTE_VALUES = 256


def _multiply_high(a: Array, b: Array) -> Array:
    return np.asarray((a.astype(np.int64) * b + 2**31) >> 32)


def _by_helper(call: Call, target: Target) -> Expr:
    """Lowers a call to its helper in C, lane by lane if its vector is shorter than a register."""
    if call.lanes not in (1, target.lanes(i32.bits)):
        return vector_of(
            lambda i: helper(call.op.name, *(lane(x, i) for x in call.args)), call.lanes
        )
    return helper(call.op.name, *(splat(arg, call.lanes) for arg in call.args))


multiply_high = Intrinsic("multiply_high", 2, Kind.SIGNED, _multiply_high, vectorizable=Kind.SIGNED)
"""`a * b / 2**32` in `i32`, rounded to nearest: `a` times a fraction below a half."""
multiply_high.set(LOWERING, _by_helper)
multiply_high.set(LABEL, lambda _: "rescale")
multiply_high.set(ROLES, {1: "multiplier"})

saturate = Intrinsic(
    "saturate", 1, Kind.SIGNED, lambda x: np.clip(x, -128, 127), vectorizable=Kind.SIGNED
)
"""The nearest `i32` that a signed byte can hold."""
saturate.set(LOWERING, _by_helper)


@operator("look_up")
class LookUp(Operator):
    """`table[x]`, where the table has an entry for every byte, so that no index can fail."""

    def infer(self, x: Expr, table: Expr) -> TensorType:
        fits = x.dtype is u8 and table.shape == (BYTE_VALUES,)
        expect(fits, f"cannot look {show(x.type)} up in {show(table.type)}")
        return TensorType(table.dtype, x.shape)

    def evaluate(self, x: Array, table: Array) -> Array:
        return np.asarray(table[x])

    def element(self, at: Shape, x: Operand, table: Operand) -> Expr:
        return table[cast(cast(x[at], i32), index)]

    def transposed(self, perm: tuple[int, ...], x: Expr, table: Expr) -> Expr:
        return self(transpose(x, perm), table)


LookUp.op.set(ROLES, {1: "table"})
