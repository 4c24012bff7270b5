"""Converters of the operators from levels to levels, which ONNX Runtime's static quantiser writes.

Each means its float operator between a dequantisation and a quantisation, so the passes see the
same graph as for a model in QDQ form.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import Ints, scalar, swapped
from ferrule.frontend.onnx.converters.standard import activations, pooling, quantization
from ferrule.frontend.onnx.converters.standard.shapes import flatten
from ferrule.ir import DType, Expr, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.quantization import dequantize, no_zero, quantize

microsoft = functools.partial(converter, domain="com.microsoft")

_SOFTMAX_OVER_ONE_AXIS_SINCE = 13


def _real(levels: Expr, scale: Expr, zero: Expr | None) -> Expr:
    return dequantize(levels, scalar(scale), None if zero is None else scalar(zero))


def _levels(x: Expr, scale: Expr | None, zero: Expr | None, dtype: DType) -> Expr:
    """Quantises a node's result. The scale is required, though it follows an optional input."""
    if scale is None:
        raise ModelError("the scale of its output is missing")
    return quantize(x, scalar(scale), no_zero(dtype) if zero is None else scalar(zero))


def _on_images(apply: Callable[[Expr], Expr], x: Expr, channels_last: int) -> Expr:
    """`apply` takes and gives images with their channels first."""
    return ops.move_axis(apply(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else apply(x)


@microsoft("QuantizeLinear")
def quantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return quantization.quantize_linear(x, scale, zero, axis=axis)


@microsoft("DequantizeLinear")
def dequantize_linear(x: Expr, scale: Expr, zero: Expr | None = None, *, axis: int = 1) -> Expr:
    return quantization.dequantize_linear(x, scale, zero, axis=axis)


def _register_binary(name: str, apply: Callable[[Expr, Expr], Expr]) -> None:
    @microsoft(name)
    def binary(
        a: Expr,
        a_scale: Expr,
        a_zero: Expr | None = None,
        b: Expr | None = None,
        b_scale: Expr | None = None,
        b_zero: Expr | None = None,
        y_scale: Expr | None = None,
        y_zero: Expr | None = None,
    ) -> Expr:
        if b is None or b_scale is None:
            raise ModelError("its second operand or the scale of that is missing")
        y = apply(*aligned(_real(a, a_scale, a_zero), _real(b, b_scale, b_zero)))
        return _levels(y, y_scale, y_zero, a.dtype)


_register_binary("QLinearAdd", ew.add)
_register_binary("QLinearMul", ew.multiply)


@microsoft("QLinearSigmoid")
def qlinear_sigmoid(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
) -> Expr:
    return _levels(ops.sigmoid(_real(x, x_scale, x_zero)), y_scale, y_zero, x.dtype)


@microsoft("QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 0.01,
) -> Expr:
    y = activations.leaky_relu(_real(x, x_scale, x_zero), alpha=alpha)
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearSoftmax")
def qlinear_softmax(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    opset: int,
    axis: int | None = None,
) -> Expr:
    """`opset` is that of the Softmax which it replaced."""
    real = _real(x, x_scale, x_zero)
    if opset >= _SOFTMAX_OVER_ONE_AXIS_SINCE:
        y = ops.softmax(real, -1 if axis is None else axis)
    else:
        y = ops.reshape(ops.softmax(flatten(real, axis=1 if axis is None else axis), -1), x.shape)
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearWhere")
def qlinear_where(
    condition: Expr,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    y = where(*aligned(condition, _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)))
    return _levels(y, y_scale, y_zero, a.dtype)


@microsoft("QLinearConcat")
def qlinear_concat(y_scale: Expr, y_zero: Expr, *inputs: Expr, axis: int) -> Expr:
    if not inputs or len(inputs) % 3:
        raise ModelError("expected a scale and a zero point after each of its parts")
    parts = map(_real, inputs[::3], inputs[1::3], inputs[2::3])
    return ops.concat([_levels(part, y_scale, y_zero, y_zero.dtype) for part in parts], axis)


@microsoft("QLinearReduceMean")
def qlinear_reduce_mean(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
) -> Expr:
    y = ops.mean(_real(x, x_scale, x_zero), axes or None, keep=bool(keepdims))
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Expr, x_scale: Expr, x_zero: Expr, y_scale: Expr, y_zero: Expr, *, channels_last: int = 0
) -> Expr:
    y = _on_images(pooling.global_average_pool, _real(x, x_scale, x_zero), channels_last)
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("QLinearAveragePool")
def qlinear_average_pool(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    pool = functools.partial(
        pooling.average_pool,
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        pads=pads,
        strides=strides,
    )
    y = _on_images(pool, _real(x, x_scale, x_zero), channels_last)
    return _levels(y, y_scale, y_zero, x.dtype)


@microsoft("NhwcMaxPool")
def nhwc_max_pool(
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    (y,) = pooling.max_pool(
        ops.move_axis(x, -1, 1),
        kernel_shape=kernel_shape,
        auto_pad=auto_pad,
        ceil_mode=ceil_mode,
        dilations=dilations,
        pads=pads,
        strides=strides,
        outputs=1,
    )
    return ops.move_axis(y, 1, -1)


@microsoft("QLinearConv")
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
    channels_last: int = 0,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    def convolve(image: Expr) -> Expr:
        return quantization.qlinear_conv(
            *(image, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero, bias),
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    return _on_images(convolve, x, channels_last)


@microsoft("QGemm")
def qgemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    c: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    """`c` is added to the integer sums. Without `y_scale`, the result is of floats."""
    if (a.rank, b.rank) != (2, 2):
        raise ModelError(f"expected two matrices, got {show(a.shape)} and {show(b.shape)}")
    a, b = swapped(a) if transA else a, swapped(b) if transB else b
    sums = quantization.matmul_integer(a, b, a_zero, b_zero)
    sums = sums if c is None else sums + ops.broadcast_to(c, sums.shape)
    scale = quantization.parameter_along(sums, b_scale, -1) * (scalar(a_scale) * alpha)
    if y_scale is None:
        return dequantize(sums, scale)
    zero = no_zero(a.dtype) if y_zero is None else scalar(y_zero)
    return quantization.requantized(sums, scale / scalar(y_scale), zero)
