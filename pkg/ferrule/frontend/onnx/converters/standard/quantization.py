"""Converters of the quantised operators.

They are spelled out in elementwise operators, and passes find integer kernels for the result.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule import ops
from ferrule.arith import can_prove, ceil_div
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.converters.standard import layers
from ferrule.frontend.onnx.converters.standard.casts import convert
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import DType, Expr, Shape, cast, f32, f64, i32, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import f8e8m0, u8
from ferrule.ops import Reducer
from ferrule.ops.declaration import normal_axis, with_item

Ints = tuple[int, ...]


def _is_single(parameter: Expr) -> bool:
    return all(size == 1 for size in parameter.shape)


def _expect_shape(parameter: Expr, shape: Shape) -> None:
    sizes = zip(parameter.shape, shape, strict=False)
    if parameter.rank != len(shape) or any(can_prove(ew.not_equal(*pair)) for pair in sizes):
        raise ModelError(
            f"expected a scale or zero point of {show(shape)}, got {show(parameter.shape)}"
        )


def _along(x: Expr, parameter: Expr, axis: int) -> Expr:
    """A scale or zero point, shaped to broadcast over `x`. One of several axes does so already."""
    if _is_single(parameter):
        return ops.reshape(parameter, ())
    if parameter.rank > 1:
        return aligned(x, parameter)[1]
    axis = normal_axis(axis, x.rank)
    _expect_shape(parameter, (x.shape[axis],))
    return ops.reshape(parameter, with_item([1] * x.rank, axis, x.shape[axis]))


def _centered(x: Expr, zero: Expr | None, axis: int) -> Expr:
    wide = f32 if x.dtype.is_float else i32
    return cast(x, wide) if zero is None else cast(x, wide) - cast(_along(x, zero, axis), wide)


def _by_blocks(
    apply: Callable[[Expr, Expr, Expr | None], Expr],
    x: Expr,
    scale: Expr,
    zero: Expr | None,
    axis: int,
    block_size: int,
) -> Expr:
    """`apply`, with `axis` split into blocks that the scale and the zero point broadcast over."""
    if block_size < 0:
        raise ModelError(f"expected a positive block_size, got {block_size}")
    if not block_size or _is_single(scale):
        return apply(x, scale, zero)
    axis = normal_axis(axis, x.rank)
    length, unpadded = x.shape[axis], [0] * x.rank
    blocks = ceil_div(length, block_size)

    def split(value: Expr, size: int) -> Expr:
        return ops.reshape(value, (*x.shape[:axis], blocks, size, *x.shape[axis + 1 :]))

    def per_block(parameter: Expr) -> Expr:
        _expect_shape(parameter, with_item(x.shape, axis, blocks))
        return split(parameter, 1)

    whole = ops.pad(x, unpadded, with_item(unpadded, axis, blocks * block_size - length))
    y = apply(split(whole, block_size), per_block(scale), None if zero is None else per_block(zero))
    return ops.slice_axis(ops.reshape(y, whole.shape), axis, 0, length)


def _quantized(steps: Expr, zero: Expr | None, dtype: DType, *, saturate: bool = True) -> Expr:
    """A number of steps from `zero`, which broadcasts over it, as a `dtype`."""
    steps = cast(steps, steps.dtype.compute)
    steps = steps if dtype.is_float else ew.rint(steps)
    level = steps if zero is None else steps + cast(zero, steps.dtype)
    return convert(level, dtype, saturate=saturate) if dtype.is_float else cast(level, dtype)


def _arithmetic_of(scale: Expr) -> DType:
    """The dtype that a scale stands for, where no attribute names one."""
    return f64 if scale.dtype.is_integer else f32 if scale.dtype is f8e8m0 else scale.dtype


@converter("QuantizeLinear")
def quantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    dtype = dtype_of(output_dtype) if output_dtype else u8 if zero is None else zero.dtype
    if zero is not None and zero.dtype is not dtype:
        raise ModelError(f"output_dtype is {dtype}, but the zero point is {zero.dtype}")
    division = dtype_of(precision) if precision else _arithmetic_of(scale)
    if not division.is_float:
        raise ModelError(f"expected a float precision, got {division}")

    def quantize(x: Expr, scale: Expr, zero: Expr | None) -> Expr:
        steps = cast(x, division) / cast(_along(x, scale, axis), division)
        zero = None if zero is None else _along(x, zero, axis)
        return _quantized(steps, zero, dtype, saturate=bool(saturate))

    return _by_blocks(quantize, x, scale, zero, axis, block_size)


@converter("DequantizeLinear")
def dequantize_linear(
    x: Expr,
    scale: Expr,
    zero: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Expr:
    dtype = dtype_of(output_dtype) if output_dtype else _arithmetic_of(scale)

    def dequantize(x: Expr, scale: Expr, zero: Expr | None) -> Expr:
        steps = cast(_centered(x, zero, axis), dtype.compute)
        return cast(steps * cast(_along(x, scale, axis), dtype.compute), dtype)

    return _by_blocks(dequantize, x, scale, zero, axis, block_size)


@converter("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Expr) -> list[Expr]:
    low = ew.minimum(ops.reduce(x, Reducer.MIN), 0)
    extent = ew.maximum(ops.reduce(x, Reducer.MAX), 0) - low
    scale = where(ew.equal(extent, 0), 1, extent / 255)
    zero = cast(ew.rint(-low / scale), u8)
    return [quantize_linear(x, scale, zero), scale, zero]


@converter("MatMulInteger")
def matmul_integer(
    a: Expr, b: Expr, a_zero: Expr | None = None, b_zero: Expr | None = None
) -> Expr:
    return ops.matmul(*aligned(_centered(a, a_zero, -2), _centered(b, b_zero, -1), but_last=2))


@converter("QLinearMatMul")
def qlinear_matmul(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    total = matmul_integer(a, b, a_zero, b_zero)
    rows = _along(total, cast(a_scale, f32), -2 if b.rank > 1 else -1)
    scale = rows * _along(total, cast(b_scale, f32), -1) / _along(total, cast(y_scale, f32), -2)
    return _quantized(cast(total, f32) * scale, _along(total, y_zero, -2), y_zero.dtype)


@converter("ConvInteger")
def conv_integer(
    x: Expr,
    weight: Expr,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    return layers.conv(
        _centered(x, x_zero, 1),
        _centered(weight, weight_zero, 0),
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )


@converter("QLinearConv")
def qlinear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    total = layers.conv(
        _centered(x, x_zero, 1),
        _centered(weight, weight_zero, 0),
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    scale = ops.reshape(x_scale, ()) * _along(total, weight_scale, 1) / ops.reshape(y_scale, ())
    return _quantized(cast(total, f32) * scale, ops.reshape(y_zero, ()), y_zero.dtype)
