"""The choice of a kernel for any convolution, and exact convolutions of bytes."""

from __future__ import annotations

import numpy as np

from ferrule.ir import Array, Call, Constant, Expr, cast, f32, i32
from ferrule.ir.dtypes import i8, i16, u8
from ferrule.kernels.products import activation_bytes
from ferrule.ops.convolution import Conv
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import IMPLEMENT
from ferrule.ops.reductions import Reducer, reduce
from ferrule.ops.tuned.byte_convolution import byte_convolution
from ferrule.ops.tuned.convolution import (
    ByteDepthwise,
    as_matrices,
    as_product,
    float_convolution,
    one_filter_a_channel,
    padded_for,
)
from ferrule.ops.tuned.integer import (
    Centered,
    for_each_filter,
    integer_layer,
    less_product,
    padding_byte,
)
from ferrule.ops.tuned.integer_steps import Steps, fed_steps, known_steps
from ferrule.ops.tuned.winograd import by_integer_winograd
from ferrule.ops.views import move_axis, reshape, static, transpose
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller

_WORD = i32.bytes
_EXACT_IN_A_FLOAT = 2**24


def _implement(call: Call, target: Target) -> Expr | None:
    (x, weight), conv = call.args, call.attrs
    assert isinstance(conv, Conv)
    if not (conv.channels_last and all(isinstance(n, int) and n for n in weight.shape)):
        return None
    # An open number of channels has been required to be the weights'.
    x = reshape(x, (*x.shape[:-1], weight.shape[1] * conv.groups))
    return (float_convolution if x.dtype.is_float else _on_bytes)(target, conv, x, weight)


def _on_bytes(target: Target, conv: Conv, operand: Expr, weight: Expr) -> Expr | None:
    given = Centered.match(operand)
    if given is None:
        return None
    x = given.stored_as(activation_bytes(target))
    if (
        conv.groups > 1
        and weight.shape[1] == 1
        and (sums := _depthwise(target, conv, x, weight)) is not None
    ):
        return sums
    if isinstance(weight, Constant):
        if (
            is_microcontroller(target)
            and (sums := byte_convolution(target, conv, given, weight.array)) is not None
        ):
            return sums
        return _by_known_weights(target, conv, x, weight.array)
    fed = Centered.match_over(weight, range(1, weight.rank))
    return None if fed is None else _by_fed_weights(target, conv, x, fed.stored_as(i8))


def _depthwise(target: Target, conv: Conv, x: Centered, weight: Expr) -> Expr | None:
    if isinstance(weight, Constant):
        magnitudes = np.abs(weight.array.reshape(len(weight.array), -1), dtype=np.int64)
        if magnitudes.max() > u8.highest:
            return None
        largest_sum, fits_bytes = (
            magnitudes.sum(1).max(),
            np.array_equal(weight.array, weight.array.astype(np.int8)),
        )
    elif Centered.match_over(weight, range(1, weight.rank)):
        largest_sum, fits_bytes = conv.window.taps * u8.highest, False
    else:
        return None
    # Vector units multiply floats faster than words.
    has_floats = target.vector_bytes and not is_microcontroller(target)
    sums = f32 if has_floats and largest_sum * u8.highest < _EXACT_IN_A_FLOAT else i32
    data, taps = one_filter_a_channel(x.data, cast(weight, i8 if fits_bytes else i16))
    return ByteDepthwise(conv.window, sums, channels_last=True)(
        data, cast(padding_byte(x), i32), taps
    )


def _with_wider_groups(conv: Conv, weight: Array, lanes: int) -> tuple[Conv, Array]:
    """Joins groups until their filters fill a vector. Each has zeros for the others' channels."""
    groups, (filters, channels, *sizes) = conv.groups, weight.shape
    most = max(lanes * groups // filters, 1)
    joined = max(count for count in range(1, most + 1) if groups % count == 0)
    if joined == 1:
        return conv, weight
    wide, own = np.zeros((filters, joined, channels, *sizes), weight.dtype), np.arange(filters)
    wide[own, own // (filters // groups) % joined] = weight
    return conv.replace(groups=groups // joined), wide.reshape(filters, joined * channels, *sizes)


def _multiply(target: Target, conv: Conv, data: Expr, steps: Steps) -> Expr:
    """The convolution of what `padded_for` gives."""
    window, product = conv.window.without_padding(), steps.product
    return as_product(target, window, cast(data, product.left), steps.words, product, steps.excess)


def _by_known_weights(target: Target, conv: Conv, x: Centered, weight: Array) -> Expr | None:
    conv, weight = _with_wider_groups(conv, weight, target.lanes(i32.bits))
    data = padded_for(conv, x.data, padding_byte(x), _WORD)

    def layer(signed: Array) -> Expr:
        fast = by_integer_winograd(target, conv.window.without_padding(), data, signed)
        if fast is not None:
            return fast
        matrices = as_matrices(signed, conv.groups, _WORD)
        return _multiply(target, conv, data, known_steps(target, matrices, signed.shape[1]))

    return integer_layer(x, weight, 0, layer, conv.groups)


def _by_fed_weights(target: Target, conv: Conv, x: Centered, w: Centered) -> Expr:
    (filters, channels, *sizes), rank = static(w.data.shape), w.data.rank
    taps = pad(move_axis(w.data, 1, -1), [0] * rank, [*[0] * (rank - 1), -channels % _WORD])
    by_filter = reshape(
        taps, (conv.groups, filters // conv.groups, conv.window.taps * taps.shape[-1])
    )
    data = padded_for(conv, x.data, padding_byte(x), _WORD)

    def weight_sums() -> Expr:
        return reduce(cast(w.data, i32), Reducer.SUM, range(1, rank))

    def window_sums() -> Expr:
        sums = _by_known_weights(
            target, conv, x, np.ones((conv.groups, channels, *sizes), np.int32)
        )
        assert sums is not None
        return for_each_filter(sums, filters)

    total = _multiply(target, conv, data, fed_steps(target, transpose(by_filter, (0, 2, 1))))
    zero = reshape(w.zero, w.zero.shape[:1]) if w.zero.shape else w.zero
    return less_product(less_product(total, weight_sums, x.zero), window_sums, zero)


Conv.op.set(IMPLEMENT, _implement)
