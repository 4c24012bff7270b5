"""Pointwise convolutions of images that are enlarged, concatenated, or scaled by channel."""

from __future__ import annotations

import itertools

import numpy as np

from ferrule.arith import estimate, size_of
from ferrule.core import structural_equal
from ferrule.ir import Array, Call, Constant, Expr, constant, f32
from ferrule.ir import elementwise as ew
from ferrule.ops import Concat, Conv, concat, matmul, reshape
from ferrule.ops.machinery.attributes import REPEATS_ROWS
from ferrule.ops.tuned.joined import joined_product
from ferrule.ops.tuned.matmul import multiplies_bfloat16
from ferrule.ops.views import restate
from ferrule.passes.analysis.dataflow import attribute
from ferrule.rewrite import PassContext, rule, used_once

_FEWEST_CHANNELS_A_PART = 8
"""The least mean width of a concatenation's parts for them to be read where they lie.

With fewer channels, starting a loop for each part costs more than copying them.
"""
_MOST_PARTS = 16
_FEWEST_PIXELS_A_FILTER = 4
"""How large an image must be, for each filter, for the weights to be scaled in its place.

Scaling weights brings them from memory, with no arithmetic to hide that.
"""


def _pointwise(call: Call) -> tuple[Conv, Expr, Array] | None:
    """The attributes, input and weights of a pointwise convolution that alone reads that input."""
    match call:
        case Call(args=(x, Constant() as weight), attrs=Conv(groups=1, channels_last=True) as conv):
            if conv.window.is_pointwise and x.dtype is f32 and weight.array.size and used_once(x):
                return conv, x, weight.array
    return None


def _is_enlarged(image: Expr) -> bool:
    return isinstance(image, Call) and attribute(image, REPEATS_ROWS)(image)


def _parts(image: Expr, weight: Array) -> list[tuple[Expr, Array]]:
    """If `image` is joined along its channels, each part with the weights that it meets."""
    match image:
        case Call(args=parts, attrs=Concat(axis)) if axis == image.rank - 1:
            channels = [size for part in parts if isinstance(size := part.shape[-1], int)]
            if len(channels) == len(parts) and all(channels):
                cuts = list(itertools.accumulate(channels[:-1]))
                return list(zip(parts, np.split(weight, cuts, axis=1), strict=True))
    return []


@rule(Conv.op)
def _enlarge_afterwards(call: Call) -> Expr | None:
    """conv(enlarge(x), w) -> enlarge(conv(x, w))"""
    match _pointwise(call):
        case conv, Call(args=(small, *rest)) as image, _ if _is_enlarged(image):
            return restate(image.replace(args=(conv(small, call.args[1]), *rest)), call.shape)
    return None


@rule(Conv.op)
def _split_off_enlarged(call: Call) -> Expr | None:
    """conv(concat(enlarge(a), b), w) -> conv(enlarge(a), wa) + conv(b, wb)"""
    if (found := _pointwise(call)) is None:
        return None
    conv, image, weight = found
    parts = _parts(image, weight)
    enlarged = next((pair for pair in parts if _is_enlarged(pair[0]) and used_once(pair[0])), None)
    if enlarged is None or len(parts) == 1:
        return None
    images, weights = zip(*(pair for pair in parts if pair is not enlarged), strict=True)
    first = conv(enlarged[0], constant(enlarged[1]))
    second = conv(concat(images, -1), constant(np.concatenate(weights, axis=1)))
    return restate(first, call.shape) + restate(second, call.shape)


@rule(Conv.op)
def _read_parts_in_place(call: Call) -> Expr | None:
    """conv(concat(a, b), w) -> joined_matmul(w, a, b)"""
    target = PassContext.current().target
    if (found := _pointwise(call)) is None or multiplies_bfloat16(target, call):
        return None
    _, image, weight = found
    parts, rows = _parts(image, weight), size_of(call.shape[:-1])
    if not 1 < len(parts) <= min(weight.shape[1] // _FEWEST_CHANNELS_A_PART, _MOST_PARTS):
        return None
    matrices = [reshape(part, (rows, part.shape[-1])) for part, _ in parts]
    return reshape(joined_product(target, matrices, _as_matrix(weight)), call.shape)


@rule(Conv.op)
def _scale_weights_instead(call: Call) -> Expr | None:
    """conv(x * s, w) -> x @ (s * w), for a scale by channel, as squeeze-and-excitation gives"""
    match _pointwise(call):
        case _, Call(ew.multiply, factors) as image, weight:
            pass
        case _:
            return None
    (batch, *spatial, channels), filters = image.shape, len(weight)
    pixels = size_of(tuple(spatial))
    is_quicker = estimate(pixels) >= _FEWEST_PIXELS_A_FILTER * filters
    if not is_quicker or multiplies_bfloat16(PassContext.current().target, call):
        return None
    by_channel = (image.shape, (batch, *[1] * len(spatial), channels))
    for x, scale in (factors, factors[::-1]):
        if channels == weight.shape[1] and structural_equal((x.shape, scale.shape), by_channel):
            matrices = reshape(scale, (batch, channels, 1)) * _as_matrix(weight)
            return reshape(matmul(reshape(x, (batch, pixels, channels)), matrices), call.shape)
    return None


def _as_matrix(weight: Array) -> Expr:
    return constant(weight.reshape(len(weight), -1).T)


POINTWISE_RULES = (
    _enlarge_afterwards,
    _split_off_enlarged,
    _read_parts_in_place,
    _scale_weights_instead,
)
"""Rules that let a 1x1 convolution read its input's sources, so that the input is not stored."""
