"""Converters of the quantised operators with float results, as dynamic quantisation writes them."""

from __future__ import annotations

import functools

from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import item, scalar, swapped
from ferrule.frontend.onnx.converters.microsoft import transformers
from ferrule.frontend.onnx.converters.standard import quantization, recurrent
from ferrule.frontend.onnx.converters.standard.quantization import parameter_along
from ferrule.frontend.onnx.converters.standard.recurrent import Floats
from ferrule.ir import Expr, cast, f32
from ferrule.ir import elementwise as ew
from ferrule.ops.quantization import dequantize

microsoft = functools.partial(converter, domain="com.microsoft", widened=True)


@microsoft("MatMulIntegerToFloat")
def matmul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    """The optimiser may put the scales in either order, so each just broadcasts over the sums."""
    sums = cast(quantization.matmul_integer(a, b, a_zero, b_zero), f32)
    y = ew.multiply(*aligned(sums, ew.multiply(*aligned(a_scale, b_scale))))
    return y if bias is None else ew.add(*aligned(y, bias))


@microsoft("DynamicQuantizeMatMul")
def dynamic_quantize_matmul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    levels, scale, zero = quantization.dynamic_quantize_linear(a)
    return matmul_integer_to_float(levels, b, scale, b_scale, zero, b_zero, bias)


@microsoft("QAttention")
def quantized_attention(
    x: Expr,
    weights: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Expr]:
    """Only the projection is of integers."""
    transformers.check_attention(weights, (), do_rotary or past_present_share_buffer)
    return transformers.attend_to_projection(
        matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias),
        mask,
        past,
        num_heads=num_heads,
        masked=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
    )


@microsoft("QEmbedLayerNormalization")
def quantized_embed_layer_normalization(
    ids: Expr,
    segment_ids: Expr | None = None,
    words: Expr | None = None,
    places: Expr | None = None,
    segments: Expr | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    mask: Expr | None = None,
    word_scale: Expr | None = None,
    place_scale: Expr | None = None,
    segment_scale: Expr | None = None,
    gamma_scale: Expr | None = None,
    beta_scale: Expr | None = None,
    word_zero: Expr | None = None,
    place_zero: Expr | None = None,
    segment_zero: Expr | None = None,
    gamma_zero: Expr | None = None,
    beta_zero: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    def real(levels: Expr | None, scale: Expr | None, zero: Expr | None) -> Expr | None:
        if levels is None:
            return None
        if scale is None or zero is None:
            raise ModelError("each of its weights needs a scale and a zero point")
        return dequantize(levels, scalar(scale), scalar(zero))

    return transformers.embed_layer_normalization(
        ids,
        segment_ids,
        real(words, word_scale, word_zero),
        real(places, place_scale, place_zero),
        real(segments, segment_scale, segment_zero),
        real(gamma, gamma_scale, gamma_zero),
        real(beta, beta_scale, beta_zero),
        mask,
        epsilon=epsilon,
    )[:2]


def _dynamic_product(scales: Expr | None, zeros: Expr | None) -> recurrent.Multiply:
    """The product by weights that have a scale and a zero point, or a row, for each direction."""
    if scales is None or zeros is None or 0 in (scales.rank, zeros.rank):
        raise ModelError("its weights need scales and zero points for each direction")

    def multiply(x: Expr, weight: Expr, direction: int) -> Expr:
        scale = parameter_along(weight, item(scales, 0, direction), -1)
        return dynamic_quantize_matmul(x, weight, scale, item(zeros, 0, direction))

    return multiply


@microsoft("DynamicQuantizeLSTM")
def dynamic_quantize_lstm(
    x: Expr,
    w: Expr,
    r: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    peepholes: Expr | None = None,
    w_scale: Expr | None = None,
    w_zero: Expr | None = None,
    r_scale: Expr | None = None,
    r_zero: Expr | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Expr]:
    """The input is quantised as a whole, and the hidden state at each step."""
    products = _dynamic_product(w_scale, w_zero), _dynamic_product(r_scale, r_zero)
    layer = recurrent.Layer(
        activations, activation_alpha, activation_beta, clip, direction, hidden_size, 0, products
    )
    inputs = (x, swapped(w), swapped(r), bias, lengths)
    return recurrent.run_lstm(layer, inputs, [initial_h, initial_c], peepholes, input_forget)
