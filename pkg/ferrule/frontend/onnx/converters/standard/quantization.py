"""Converters of the quantised operators."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove, ceil_div
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.converters.standard import layers
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import DType, Expr, Shape, cast, constant, f32, f64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import f8e8m0, u8
from ferrule.ops import Reducer
from ferrule.ops.machinery.declaration import normal_axis, with_item
from ferrule.ops.quantization import Dequantize, Quantize, center, dequantize, no_zero, quantize
from ferrule.ops.views import with_rank

Ints = tuple[int, ...]


def _is_single(parameter: Expr) -> bool:
    return all(size == 1 for size in parameter.shape)


def _fitted(parameter: Expr, shape: Shape) -> Expr:
    sizes = zip(parameter.shape, shape, strict=False)
    if parameter.rank != len(shape) or any(can_prove(ew.not_equal(*pair)) for pair in sizes):
        raise ModelError(
            f"expected a scale or zero point of {show(shape)}, got {show(parameter.shape)}"
        )
    return ops.reshape(parameter, shape)


def parameter_along(x: Expr, parameter: Expr, axis: int) -> Expr:
    """A scale or zero point, shaped to broadcast over `x`. One of several axes does so already."""
    if _is_single(parameter):
        return ops.reshape(parameter, ())
    if parameter.rank > 1:
        return with_rank(aligned(x, parameter)[1], max(x.rank, parameter.rank))
    axis = normal_axis(axis, x.rank)
    vector = _fitted(parameter, (x.shape[axis],))
    return ops.reshape(vector, with_item([1] * x.rank, axis, x.shape[axis]))


def _centered(x: Expr, zero: Expr | None, axis: int) -> Expr:
    if x.dtype.is_float:
        return (
            cast(x, f32)
            if zero is None
            else cast(x, f32) - cast(parameter_along(x, zero, axis), f32)
        )
    return center(x, no_zero(x.dtype) if zero is None else parameter_along(x, zero, axis))


def _layout(
    x: Expr, scale: Expr, zero: Expr, axis: int, block_size: int
) -> tuple[int, int, list[Expr]]:
    """The axis, the block and the parameters, as `quantize` and `dequantize` take them."""
    if block_size < 0:
        raise ModelError(f"expected a positive block_size, got {block_size}")
    if not block_size or _is_single(scale):
        return 0, 1, [parameter_along(x, scale, axis), parameter_along(x, zero, axis)]
    axis = normal_axis(axis, x.rank)
    shape = with_item(x.shape, axis, ceil_div(x.shape[axis], block_size))
    return axis, block_size, [_fitted(scale, shape), _fitted(zero, shape) if zero.rank else zero]


def requantized(total: Expr, scale: Expr, zero: Expr) -> Expr:
    """The sums of an integer product, times `scale`, as levels."""
    if zero.dtype.is_float:
        return quantize(cast(total, f32) * scale, constant(1, f32), zero)
    return quantize(dequantize(total, scale), constant(1, f32), zero)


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
    if zero is None:
        # Adding -0.0 changes no float, not even a zero.
        zero = constant(np.array(-0.0).astype(dtype.numpy))
    axis, block, parameters = _layout(x, cast(scale, division), zero, axis, block_size)
    return Quantize(axis, block, bool(saturate))(cast(x, division), *parameters)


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
    zero = no_zero(x.dtype) if zero is None else zero
    axis, block, parameters = _layout(x, cast(scale, dtype.compute), zero, axis, block_size)
    return cast(Dequantize(axis, block)(x, *parameters), dtype)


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
    rows = parameter_along(total, cast(a_scale, f32), -2 if b.rank > 1 else -1)
    scale = (
        rows
        * parameter_along(total, cast(b_scale, f32), -1)
        / parameter_along(total, cast(y_scale, f32), -2)
    )
    return requantized(total, scale, parameter_along(total, y_zero, -2))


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
    scale = (
        ops.reshape(x_scale, ())
        * parameter_along(total, weight_scale, 1)
        / ops.reshape(y_scale, ())
    )
    return requantized(total, scale, ops.reshape(y_zero, ()))
