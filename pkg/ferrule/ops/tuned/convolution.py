"""The operators that convolve, and the choice among them for floats."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule.arith import same, size_of, unflatten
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
from ferrule.ir.dtypes import bf16
from ferrule.ir.elementwise import To
from ferrule.ir.intrinsic import common_dtype
from ferrule.ir.machine import TRUNCATE
from ferrule.kernels.contractions.contraction import OPEN_TAIL_ROWS, Contraction, Rows
from ferrule.kernels.contractions.loaders import MatrixRows, WindowRows
from ferrule.kernels.contractions.saturation import Excess
from ferrule.kernels.convolutions import sliding
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import DOT_BF16, FMA, Product
from ferrule.kernels.tiling import Tile, choose_tile
from ferrule.kernels.window import Window
from ferrule.ops.convolution import Conv
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import ACCESS, ROLES, Access
from ferrule.ops.machinery.declaration import expect, operator
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.machinery.windows import Windowed, sized_label
from ferrule.ops.tuned.matmul import multiplies_bfloat16, product_dtype, unpacked, upgraded
from ferrule.ops.tuned.panels import Panels
from ferrule.ops.tuned.winograd import by_winograd
from ferrule.ops.views import broadcast_to, move_axis, reshape, static, transpose
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller

_SHALLOWEST_UNCOPIED = 32
"""The fewest channels at which taps are tested for padding.

With fewer, a padded copy is cheaper.
"""
_SHALLOWEST_IF_SMALL = 8
"""The same on a microcontroller, where the copy's memory matters more."""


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

    def label(self) -> str:
        return sized_label("depthwise_conv", self.window)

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

    def emit(self, b: KernelBuilder, result: Result, *operands: Operand) -> None:
        self.by_rows(b, result, *operands).emit_all()

    def by_rows(
        self, b: KernelBuilder, result: Result, x: Operand, zero: Operand, weight: Operand
    ) -> sliding.SlidingRow:
        """What emits each row of the result."""

        def widened(bytes_: Operand, offset: Expr | int) -> Operand:
            type_ = TensorType(self.sums, bytes_.shape)
            return Operand(type_, lambda at: cast(cast(bytes_[at], i32) - offset, self.sums))

        def write(at: Shape, total: Expr) -> None:
            exact = total if total.dtype is i32 else Call(TRUNCATE, (total,), To(i32))
            result.write(at, exact)

        sums = Result(TensorType(self.sums, result.shape), write, result.cost)
        centred = widened(x, b.let("zero", zero[()]))
        return sliding.depthwise(b, sums, centred, widened(weight, 0), self.window)


@operator("packed_conv")
class PackedConv(Windowed):
    """Channels last, with each group's `[taps * channels, filters / groups]` in panels."""

    tile: Tile
    filters: int

    def label(self) -> str:
        return sized_label("conv", self.window)

    def infer(self, x: Expr, packed: Expr, *excess: Expr) -> TensorType:
        fits = self.channels_last and packed.rank == 4 and packed.shape[-1] == self.tile.columns
        expect(fits, f"cannot convolve {show(x.shape)} with panels of {show(packed.shape)}")
        return TensorType(
            product_dtype(self.tile, x, packed, excess), self.result_shape(x, self.filters)
        )

    def flops(self, y: Expr, x: Expr, packed: Expr, *excess: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1] // packed.shape[0]))

    def evaluate(self, x: Array, packed: Array, *excess: Array) -> Array:
        groups, tile = len(packed), upgraded(self.tile, DType.of(x.dtype))
        by_filter = unpacked(tile, packed, self.filters // groups, excess).swapaxes(1, 2)
        weight = np.moveaxis(by_filter.reshape(self.filters, *self.window.sizes, -1), -1, 1)
        return Conv(self.window, groups, channels_last=True).evaluate(
            x.astype(weight.dtype), weight
        )

    def emit(
        self, b: KernelBuilder, result: Result, x: Operand, packed: Operand, *excess: Operand
    ) -> None:
        groups, _, depth, _ = static(packed.shape)
        places, filters = result.shape[:-1], self.filters // groups

        def unflattened(at: Shape) -> Shape:
            group, row, column = at
            return (*unflatten(row, places), group * filters + column)

        def cell(at: Shape) -> Shape:
            group, row, channel = at
            return (*unflatten(row, places), group * depth + channel)

        tile = upgraded(self.tile, x.dtype)
        x = x if tile.product.group == 1 else x.words()
        rows: Rows = WindowRows(b, x, self.window, depth // self.window.taps)
        if self.window.is_pointwise:
            rows = MatrixRows(x.viewed((groups, size_of(places), depth), cell), tile.product.words)
        matrices = result.viewed((groups, size_of(places), filters), unflattened)
        Contraction(b, matrices, rows, packed, tile, Excess(*excess) if excess else None).emit()


def _access(call: Call, _: int) -> Access:
    assert isinstance(call.attrs, PackedConv)
    window = call.attrs.window
    reads_words = call.args[0].dtype is not call.dtype
    by_strides = not (reads_words or window.is_padded or window.is_pointwise)
    return Access.STRIDED if by_strides else Access.STORED


PackedConv.op.set(ACCESS, _access)
PackedConv.op.set(KEEPS_NARROW, True)
ByteDepthwise.op.set(ROLES, {1: "zero_point"})


def float_convolution(target: Target, conv: Conv, x: Expr, weight: Expr) -> Expr:
    """The quickest algorithm for floats, channels last."""
    filters, channels, *_ = static(weight.shape)
    window, groups = conv.window, conv.groups
    if channels == 1 and groups > 1:
        return Depthwise(window, channels_last=True)(*one_filter_a_channel(x, weight))
    # Winograd's weights take four times the room, which small machines seldom have.
    has_room = target.vector_bytes and not is_microcontroller(target)
    may_transform = has_room and groups == 1 and x.dtype is f32
    if may_transform and isinstance(weight, Constant):
        fast = by_winograd(target, window, x, weight.array)
        if fast is not None:
            return fast
    if isinstance(weight, Constant) and groups == 1 and multiplies_bfloat16(target, x):
        data = padded_for(conv, cast(x, bf16), constant(0, bf16), DOT_BF16.group)
        pairs = constant(DOT_BF16.pack(as_matrices(weight.array, 1, DOT_BF16.group)), copy=False)
        return as_product(target, window.without_padding(), data, pairs, DOT_BF16)
    if channels < (_SHALLOWEST_IF_SMALL if is_microcontroller(target) else _SHALLOWEST_UNCOPIED):
        x, window = pad(x, (0, *window.before, 0), (0, *window.after, 0)), window.without_padding()
    by_group = reshape(
        move_axis(weight, 1, -1), (groups, filters // groups, window.taps * channels)
    )
    return as_product(target, window, x, transpose(by_group, (0, 2, 1)))


def one_filter_a_channel(x: Expr, weight: Expr) -> tuple[Expr, Expr]:
    """The operands of `Depthwise`. A channel is repeated if it has several filters."""
    filters, _, *sizes = weight.shape
    copies = broadcast_to(reshape(x, (*x.shape, 1)), (*x.shape, filters // x.shape[-1]))
    taps = move_axis(reshape(weight, (filters, *sizes)), 0, -1)
    return reshape(copies, (*x.shape[:-1], filters)), taps


def as_product(
    target: Target,
    window: Window,
    x: Expr,
    matrices: Expr,
    product: Product = FMA,
    excess: Sequence[Expr] = (),
) -> Expr:
    """The convolution with each group's `[taps * channels, filters]`."""
    groups, _, filters = static(matrices.shape)
    places = size_of((x.shape[0], *window.output_shape(x.shape[1:-1])))
    if not isinstance(places, int) and same(places, x.shape[0]):
        # One place an image, as in squeeze-and-excitation, is too little work for two tile heights.
        places = OPEN_TAIL_ROWS
    tile = choose_tile(target, matrices.dtype, places, filters, product=product)
    return PackedConv(window, tile, groups * filters, channels_last=True)(
        x, Panels(tile.columns)(matrices), *excess
    )


def padded_for(conv: Conv, x: Expr, fill: Expr, word: int) -> Expr:
    """`x` with the window's padding, which may hold a zero point, and whole words in each group."""
    (*places, channels), window = x.shape, conv.window
    if conv.groups > 1 and (spare := -(channels // conv.groups) % word):
        by_group = reshape(x, (*places, conv.groups, channels // conv.groups))
        whole = pad(by_group, [0] * by_group.rank, [*[0] * x.rank, spare], fill)
        x = reshape(whole, (*places, channels + conv.groups * spare))
    return pad(x, (0, *window.before, 0), (0, *window.after, -x.shape[-1] % word), fill)


def as_matrices(weight: Array, groups: int, word: int) -> Array:
    """Each group's `[taps * channels, filters]`, with channels as `padded_for` pads them."""
    spare = [(0, 0)] * (weight.ndim - 1) + [(0, -weight.shape[1] % word)]
    taps = np.pad(np.moveaxis(weight, 1, -1), spare)
    return taps.reshape(groups, len(weight) // groups, -1).swapaxes(1, 2)
