"""Quantised tensors: levels, with the scales and zero points that say what those stand for.

These operators stay whole until kernels have been selected. What no kernel has taken by then is
spelled out in arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule.arith import can_prove, ceil_div, simplify
from ferrule.ir import (
    Array,
    Call,
    DType,
    Expr,
    Intrinsic,
    Kind,
    Shape,
    TensorType,
    as_expr,
    cast,
    constant,
    f32,
    i32,
    i64,
    show,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u8
from ferrule.ir.machine import ROUNDER
from ferrule.kernels.instructions import above
from ferrule.kernels.operands import Operand
from ferrule.ops.indexing import Gather
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import LOWERING, WIDENS
from ferrule.ops.machinery.declaration import Operator, expect, operator, with_item
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.views import reshape, slice_axis, transpose


class _Scaled(Operator):
    """The base of operators on a tensor and its parameters, such as the scale and the zero point.

    A parameter is a single number with no axes, or has the tensor's rank and is broadcast over it.

    Attributes:
        axis: The axis that is cut into blocks. It matters only if `block` is above 1.
        block: How many elements on `axis` share one scale and zero point. The last block may be
            short.
    """

    axis: int = 0
    block: int = 1

    def _check(self, x: Expr, parameters: Sequence[Expr]) -> None:
        expect(self.block > 0, f"expected a positive block, got {self.block}")
        expect(self.block == 1 or 0 <= self.axis < x.rank, f"axis {self.axis} is out of range")
        full = self.parameter_shape(x.shape)
        for parameter in parameters:
            sizes = zip(parameter.shape, full, strict=False)
            differs = any(n != 1 and can_prove(ew.not_equal(n, size)) for n, size in sizes)
            expect(
                parameter.rank in (0, x.rank) and not differs,
                f"expected a scale or zero point of {show(full)}, got {show(parameter.shape)}",
            )

    def parameter_shape(self, shape: Shape) -> Shape:
        """The shape of a parameter that is not broadcast, for a tensor of `shape`."""
        if self.block == 1:
            return shape
        return with_item(shape, self.axis, ceil_div(shape[self.axis], self.block))

    def transposed(self, perm: tuple[int, ...], *args: Expr) -> Call:
        moved = self.replace(axis=perm.index(self.axis)) if self.block > 1 else self
        return moved(*(transpose(arg, perm) if arg.rank else arg for arg in args))

    def _stretched(self, x: Array, parameter: Array) -> Array:
        if self.block == 1 or parameter.ndim == 0 or parameter.shape[self.axis] == 1:
            return parameter
        return parameter.take(np.arange(x.shape[self.axis]) // self.block, self.axis)

    def _by_blocks(self, apply: Callable[..., Expr], x: Expr, *parameters: Expr) -> Expr:
        """`apply`, with the blocks on an axis of their own that the parameters broadcast over."""
        if self.block == 1:
            return apply(x, *parameters)
        axis, length, unpadded = self.axis, x.shape[self.axis], [0] * x.rank
        blocks = ceil_div(length, self.block)
        whole = pad(x, unpadded, with_item(unpadded, axis, blocks * self.block - length))
        y = apply(
            reshape(whole, (*x.shape[:axis], blocks, self.block, *x.shape[axis + 1 :])),
            *(
                reshape(p, (*p.shape[: axis + 1], 1, *p.shape[axis + 1 :])) if p.rank else p
                for p in parameters
            ),
        )
        return slice_axis(reshape(y, whole.shape), axis, 0, length)


@operator("quantize")
class Quantize(_Scaled):
    """`x / scale + zero`, in the dtype of `zero`. The quotient is rounded to the dtype of `x`.

    To become an integer, the quotient is rounded to nearest with ties to even, the sum saturates,
    and NaN gives the lowest level. A float saturates if `saturate` says so.

    Attributes:
        saturate: For a float result, whether values out of range become the largest finite ones.
    """

    saturate: bool = True

    def infer(self, x: Expr, scale: Expr, zero: Expr) -> TensorType:
        fits = x.dtype.is_float and scale.dtype is x.dtype and zero.dtype.kind in Kind.NUMBER
        expect(fits, f"cannot quantise {x.dtype} to {zero.dtype} with a scale of {scale.dtype}")
        self._check(x, (scale, zero))
        return TensorType(zero.dtype, x.shape)

    def evaluate(self, x: Array, scale: Array, zero: Array) -> Array:
        source, dtype = DType.of(x.dtype), DType.of(zero.dtype)
        wide = source.compute.convert
        steps = wide(source.convert(np.asarray(wide(x) / wide(self._stretched(x, scale)))))
        level = (steps if dtype.is_float else np.rint(steps)) + wide(self._stretched(x, zero))
        low, high = dtype.finite_range
        if dtype.is_integer:
            level = np.fmax(level, low)
        elif self.saturate:
            level = np.clip(level, low, high)
        return dtype.convert(np.asarray(level))

    def spell_out(self, x: Expr, scale: Expr, zero: Expr) -> Expr:
        return self._by_blocks(self._level, x, scale, zero)

    def _level(self, x: Expr, scale: Expr, zero: Expr) -> Expr:
        dtype, wide = zero.dtype, x.dtype.compute
        steps = cast(cast(cast(x, wide) / cast(scale, wide), x.dtype), wide)
        low, high = dtype.finite_range
        if dtype.is_float:
            level = steps + cast(zero, wide)
            return cast(ew.minimum(ew.maximum(level, low), high) if self.saturate else level, dtype)
        if not rounds_by_addition(steps, zero):
            return cast(above(ew.rint(steps) + cast(zero, wide), low), dtype)
        bits = ew.bitcast(_clamped(steps, zero) + ROUNDER, i32)
        return cast(bits + cast(zero, i32), dtype)


def rounds_by_addition(steps: Expr, zero: Expr) -> bool:
    """Whether the levels are few enough for `ROUNDER`."""
    return steps.dtype is f32 and zero.dtype.is_integer and zero.dtype.bits <= 16


def _clamped(steps: Expr, zero: Expr) -> Expr:
    low, high = (bound - cast(zero, f32) for bound in zero.dtype.finite_range)
    return ew.minimum(above(steps, low), high)


def whole_steps(steps: Expr, zero: Expr) -> Expr:
    """The level that `steps` is quantised to, less `zero`, as a float. See `rounds_by_addition`."""
    return (_clamped(steps, zero) + ROUNDER) - ROUNDER


@operator("dequantize")
class Dequantize(_Scaled):
    """`(levels - zero) * scale`, in the dtype of `scale`. A fourth argument is added to that.

    Attributes:
        codebook: If not empty, the number that each level stands for, by the level's value.
    """

    codebook: tuple[float, ...] = ()

    def infer(self, levels: Expr, scale: Expr, zero: Expr, *offset: Expr) -> TensorType:
        dtype = scale.dtype
        expect(dtype.is_float and not dtype.is_narrow, f"expected f32 or f64 scales, got {dtype}")
        expect([x.dtype for x in offset] in ([], [dtype]), f"expected one offset of {dtype}")
        covers = levels.dtype.kind is Kind.UNSIGNED and len(self.codebook) == 2**levels.dtype.bits
        expect(covers or not self.codebook, f"the codebook does not fit levels of {levels.dtype}")
        self._check(levels, (scale, zero, *offset))
        return TensorType(dtype, levels.shape)

    def evaluate(self, levels: Array, scale: Array, zero: Array, *offset: Array) -> Array:
        dtype = DType.of(scale.dtype)
        if self.codebook:
            levels = np.array(self.codebook, scale.dtype)[levels.astype(np.uint8)]
        wide = _difference_dtype(DType.of(levels.dtype), DType.of(zero.dtype), dtype).convert
        steps = dtype.convert(np.asarray(wide(levels) - self._stretched(levels, wide(zero))))
        y = steps * self._stretched(levels, scale)
        return np.asarray(y + self._stretched(levels, *offset) if offset else y)

    def spell_out(self, *args: Expr) -> Expr:
        return self._by_blocks(self._value, *args)

    def _value(self, levels: Expr, scale: Expr, zero: Expr, offset: Expr | None = None) -> Expr:
        if self.codebook:
            levels = Gather(0)(constant(self.codebook, scale.dtype), cast(levels, i64))
        wide = _difference_dtype(levels.dtype, zero.dtype, scale.dtype)
        y = cast(cast(levels, wide) - cast(zero, wide), scale.dtype) * scale
        return y if offset is None else y + offset


def _difference_dtype(levels: DType, zero: DType, scale: DType) -> DType:
    return i32 if levels.is_integer and zero.is_integer else scale


@operator("unpack_bits")
class UnpackBits(Operator):
    """Takes each byte of a row apart into values of `dtype`, its lowest bits first."""

    dtype: DType

    @property
    def count(self) -> int:
        """How many values a byte holds."""
        return u8.bits // self.dtype.bits

    def infer(self, x: Expr) -> TensorType:
        fits = x.dtype is u8 and x.rank > 0 and self.dtype.kind is Kind.UNSIGNED
        expect(fits and self.dtype.bits < 8, f"cannot unpack {show(x.type)} into {self.dtype}")
        return TensorType(self.dtype, (*x.shape[:-1], simplify(x.shape[-1] * self.count)))

    def evaluate(self, x: Array) -> Array:
        fields = np.empty((*x.shape, self.count), np.uint8)
        for i in range(self.count):
            fields[..., i] = x >> i * self.dtype.bits & int(self.dtype.highest)
        return fields.reshape(*x.shape[:-1], x.shape[-1] * self.count).view(self.dtype.numpy)

    def element(self, at: Shape, x: Operand) -> Expr:
        *outer, column = at
        shift = cast(as_expr(column % self.count * self.dtype.bits), i32)
        return cast(cast(x[(*outer, column // self.count)], i32) >> shift, self.dtype)


center = Intrinsic(
    "center",
    2,
    Kind.INTEGER,
    lambda levels, zero: levels.astype(np.int32) - zero.astype(np.int32),
    result=i32,
    vectorizable=Kind.ANY,
)
"""`levels - zero` in `i32`: the operand of an exact integer product."""
center.set(LOWERING, lambda call, _: ew.subtract(*(cast(arg, i32) for arg in call.args)))

for _op in (Quantize.op, Dequantize.op):
    _op.set(KEEPS_NARROW, True)
for _op in (Dequantize.op, UnpackBits.op, center):
    _op.set(WIDENS, lambda call: call.args[0].dtype.bits <= 8)


def quantize(x: Expr, scale: Expr, zero: Expr, *, axis: int = 0, block: int = 1) -> Expr:
    """The levels of `x`, in the dtype of `zero`. See `Quantize`."""
    return Quantize(axis, block)(x, scale, zero)


def dequantize(
    levels: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 0, block: int = 1
) -> Expr:
    """The numbers that `levels` stand for. See `Dequantize`."""
    return Dequantize(axis, block)(levels, scale, no_zero(levels.dtype) if zero is None else zero)


def no_zero(dtype: DType) -> Expr:
    """The zero point of levels that have none."""
    return constant(np.zeros((), dtype.numpy))
