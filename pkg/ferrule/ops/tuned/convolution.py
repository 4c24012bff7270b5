"""The algorithms of convolution, and the choice among them."""

from __future__ import annotations

import numpy as np

from ferrule.arith import size_of, unflatten
from ferrule.ir import (
    Array,
    Call,
    Constant,
    Dim,
    DType,
    Expr,
    Shape,
    TensorType,
    cast,
    constant,
    f32,
    i32,
    show,
)
from ferrule.ir.dtypes import i8
from ferrule.ir.elementwise import To
from ferrule.ir.intrinsic import common_dtype
from ferrule.ir.machine import TRUNCATE
from ferrule.kernels import sliding
from ferrule.kernels.contraction import Contraction, Rows
from ferrule.kernels.instructions import activation_bytes
from ferrule.kernels.loaders import MatrixRows, WindowRows
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.kernels.window import Window
from ferrule.ops.attributes import ACCESS, IMPLEMENT, Access
from ferrule.ops.convolution import Conv
from ferrule.ops.declaration import expect, operator
from ferrule.ops.joining import pad
from ferrule.ops.tuned.integer import (
    Centered,
    in_a_word,
    integer_layer,
    left_operand,
    pack_steps,
    padding_byte,
    zero_is_a_byte,
)
from ferrule.ops.tuned.matmul import Panels, product_dtype, unpack_panels
from ferrule.ops.tuned.winograd import by_winograd
from ferrule.ops.views import broadcast_to, move_axis, reshape, static, transpose
from ferrule.ops.windows import Windowed
from ferrule.target import Target

_SHALLOWEST_UNCOPIED = 32
"""With fewer channels, testing each tap for padding costs more than copying the input once."""


@operator("depthwise_conv")
class Depthwise(Windowed):
    """Channels last, each with its own filter in weights of `[*window.sizes, channels]`."""

    def infer(self, x: Expr, weight: Expr) -> TensorType:
        fits = self.channels_last and weight.shape[:-1] == self.window.sizes
        expect(fits, f"cannot convolve {show(x.shape)} with weights of {show(weight.shape)}")
        return TensorType(common_dtype((x, weight)), self.result_shape(x))

    def flops(self, y: Expr, x: Expr, weight: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps))

    def evaluate(self, x: Array, weight: Array) -> Array:
        return np.asarray(sum(under * weight[tap] for tap, under in self.taps_of(x, 0)))

    def emit(self, b: KernelBuilder, result: Result, x: Operand, weight: Operand) -> None:
        sliding.depthwise(b, result, x, weight, self.window).emit_all()


@operator("byte_depthwise_conv")
class ByteDepthwise(Windowed):
    """`Depthwise` of `x - zero` and weights that are bytes too, summed exactly in `sums`."""

    sums: DType

    def infer(self, x: Expr, zero: Expr, weight: Expr) -> TensorType:
        fits = self.channels_last and weight.shape[:-1] == self.window.sizes and zero.rank == 0
        expect(fits, f"cannot convolve {show(x.shape)} with weights of {show(weight.shape)}")
        return TensorType(i32, self.result_shape(x))

    def flops(self, y: Expr, *args: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps))

    def evaluate(self, x: Array, zero: Array, weight: Array) -> Array:
        return Depthwise(self.window, channels_last=True).evaluate(
            x.astype(np.int32) - zero, weight
        )

    def emit(
        self, b: KernelBuilder, result: Result, x: Operand, zero: Operand, weight: Operand
    ) -> None:
        def widened(bytes_: Operand, offset: Expr | int) -> Operand:
            type_ = TensorType(self.sums, bytes_.shape)
            return Operand(type_, lambda at: cast(cast(bytes_[at], i32) - offset, self.sums))

        def write(at: Shape, total: Expr) -> None:
            exact = total if total.dtype is i32 else Call(TRUNCATE, (total,), To(i32))
            result.write(at, exact)

        sums = Result(TensorType(self.sums, result.shape), write, result.cost)
        centred = widened(x, b.let("zero", zero[()]))
        sliding.depthwise(b, sums, centred, widened(weight, 0), self.window).emit_all()


@operator("packed_conv")
class PackedConv(Windowed):
    """Channels last, with each group's `[taps * channels, filters / groups]` in panels."""

    tile: Tile
    filters: int

    def infer(self, x: Expr, packed: Expr) -> TensorType:
        fits = self.channels_last and packed.rank == 4 and packed.shape[-1] == self.tile.columns
        expect(fits, f"cannot convolve {show(x.shape)} with panels of {show(packed.shape)}")
        return TensorType(product_dtype(x, packed), self.result_shape(x, self.filters))

    def flops(self, y: Expr, x: Expr, packed: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1] // packed.shape[0]))

    def evaluate(self, x: Array, packed: Array) -> Array:
        groups = len(packed)
        by_filter = unpack_panels(packed, self.filters // groups).swapaxes(1, 2)
        weight = np.moveaxis(by_filter.reshape(self.filters, *self.window.sizes, -1), -1, 1)
        return Conv(self.window, groups, channels_last=True).evaluate(
            x.astype(weight.dtype), weight
        )

    def emit(self, b: KernelBuilder, result: Result, x: Operand, packed: Operand) -> None:
        groups, _, depth, _ = static(packed.shape)
        places, filters = result.shape[:-1], self.filters // groups

        def unflattened(at: Shape) -> Shape:
            group, row, column = at
            return (*unflatten(row, places), group * filters + column)

        def cell(at: Shape) -> Shape:
            group, row, channel = at
            return (*unflatten(row, places), group * depth + channel)

        x = x if x.dtype.is_float else x.words()
        rows: Rows = WindowRows(b, x, self.window, depth // self.window.taps)
        if self.window.is_pointwise:
            rows = MatrixRows(x.viewed((groups, size_of(places), depth), cell))
        matrices = result.viewed((groups, size_of(places), filters), unflattened)
        Contraction(b, matrices, rows, packed, self.tile).emit()


def _access(call: Call, _: int) -> Access:
    assert isinstance(call.attrs, PackedConv)
    window = call.attrs.window
    by_strides = call.dtype.is_float and not (window.is_padded or window.is_pointwise)
    return Access.STRIDED if by_strides else Access.STORED


PackedConv.op.set(ACCESS, _access)


def _implement(call: Call, target: Target) -> Expr | None:
    (x, weight), conv = call.args, call.attrs
    assert isinstance(conv, Conv)
    if not (conv.channels_last and all(isinstance(n, int) and n for n in weight.shape)):
        return None
    # An open number of channels has been required to be the weights'.
    x = reshape(x, (*x.shape[:-1], weight.shape[1] * conv.groups))
    if not x.dtype.is_float:
        return _on_bytes(target, conv, x, weight)
    filters, channels, *_ = static(weight.shape)
    window, groups = conv.window, conv.groups
    if channels == 1 and groups > 1:
        return _depthwise(window, x, weight)
    # Winograd's weights take four times the room, which those who want scalar code seldom have.
    may_transform = target.vector_bytes and groups == 1 and x.dtype is f32
    if may_transform and isinstance(weight, Constant):
        fast = by_winograd(target, window, x, weight.array)
        if fast is not None:
            return fast
    if channels < _SHALLOWEST_UNCOPIED:
        x, window = pad(x, (0, *window.before, 0), (0, *window.after, 0)), window.without_padding()
    by_group = reshape(
        move_axis(weight, 1, -1), (groups, filters // groups, window.taps * channels)
    )
    return _as_product(target, window, x, transpose(by_group, (0, 2, 1)))


def _depthwise(window: Window, x: Expr, weight: Expr) -> Expr:
    filters = weight.shape[0]
    copies = broadcast_to(reshape(x, (*x.shape, 1)), (*x.shape, filters // x.shape[-1]))
    taps = move_axis(reshape(weight, (filters, *window.sizes)), 0, -1)
    return Depthwise(window, channels_last=True)(reshape(copies, (*x.shape[:-1], filters)), taps)


def _as_product(target: Target, window: Window, x: Expr, matrices: Expr) -> Expr:
    """The convolution with each group's `[taps * channels, filters]`."""
    groups, _, filters = static(matrices.shape)
    places = size_of((x.shape[0], *window.output_shape(x.shape[1:-1])))
    tile = choose_tile(target, matrices.dtype, places, filters)
    return PackedConv(window, tile, groups * filters, channels_last=True)(
        x, Panels(tile.columns)(matrices)
    )


def _on_bytes(target: Target, conv: Conv, operand: Expr, weight: Expr) -> Expr | None:
    """Padding is copied here, since it holds the zero point. It costs a quarter of a float's."""
    given = Centered.match(operand)
    if given is None or not isinstance(weight, Constant) or not zero_is_a_byte(given):
        return None
    x, window, groups = left_operand(target, given), conv.window, conv.groups
    channels = weight.array.shape[1]
    spare = -channels % in_a_word(x)
    fits_bytes = np.array_equal(weight.array, weight.array.astype(np.int8))
    fits_a_float = np.abs(weight.array).reshape(len(weight.array), -1).sum(1).max() * 255 < 2**24
    if groups > 1 and groups == len(weight.array) and channels == 1 and fits_bytes:
        # Vector units multiply floats faster than words.
        sums = f32 if fits_a_float and target.vector_bytes else i32
        taps = constant(np.moveaxis(weight.array[:, 0], 0, -1), i8)
        stored = given.stored_as(activation_bytes(target))
        zero = cast(padding_byte(stored), i32)
        return ByteDepthwise(window, sums, channels_last=True)(stored.data, zero, taps)
    if groups > 1 and (spare or not fits_bytes):
        return cast(conv(cast(operand, f32), cast(weight, f32)), i32) if fits_a_float else None
    data = pad(x.data, (0, *window.before, 0), (0, *window.after, spare), padding_byte(x))

    def layer(signed: Array) -> Expr:
        taps = np.pad(np.moveaxis(signed, 1, -1), [(0, 0)] * (signed.ndim - 1) + [(0, spare)])
        matrices = taps.reshape(groups, len(signed) // groups, -1).swapaxes(1, 2)
        return _as_product(
            target, window.without_padding(), data, pack_steps(matrices, in_a_word(x))
        )

    return integer_layer(x, weight.array, 0, layer)


Conv.op.set(IMPLEMENT, _implement)
