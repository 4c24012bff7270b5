"""The convolutions and matrix products of bytes that a microcontroller runs."""

from __future__ import annotations

import numpy as np

from ferrule.arith import size_of
from ferrule.ir import Array, Call, Dim, Expr, TensorType, constant, i32, show
from ferrule.ir.dtypes import i8, u8
from ferrule.kernels.convolutions.byte_convolution import (
    WEIGHT_OFFSET,
    ByteConvolution,
    copies_words,
)
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import CORE_TILES, CoreTile, core_tile
from ferrule.kernels.window import Window
from ferrule.ops.convolution import Conv
from ferrule.ops.machinery.attributes import ACCESS, ROLES, Access
from ferrule.ops.machinery.declaration import expect, operator
from ferrule.ops.machinery.windows import Windowed, sized_label
from ferrule.ops.tuned.integer import Centered, integer_layer, padding_byte
from ferrule.ops.views import reshape, static
from ferrule.target import Target


@operator("byte_conv")
class ByteConv(Windowed):
    """Channels last, on two spatial axes, with the byte `zero` in the padding.

    The weights are `[groups, panels, steps, tile.filters, group]`, for the entry of `CORE_TILES`
    that `instruction` names.
    """

    instruction: str
    filters: int

    @property
    def tile(self) -> CoreTile:
        """How it multiplies."""
        return CORE_TILES[self.instruction]

    def infer(self, x: Expr, zero: Expr, packed: Expr) -> TensorType:
        expect(self.instruction in CORE_TILES, f"unknown instruction {self.instruction!r}")
        fits = self.channels_last and x.rank == 4 and x.dtype is zero.dtype is i8
        fits &= packed.shape[3:] == (self.tile.filters, self.tile.product.group)
        expect(fits, f"cannot convolve {show(x.type)} with panels of {show(packed.shape)}")
        return TensorType(i32, self.result_shape(x, self.filters))

    def flops(self, y: Expr, x: Expr, zero: Expr, packed: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1] // packed.shape[0]))

    def label(self) -> str:
        return sized_label("conv", self.window)

    def evaluate(self, x: Array, zero: Array, packed: Array) -> Array:
        groups, panels, _, width, _ = packed.shape
        signed = packed.astype(np.int32) - (WEIGHT_OFFSET if packed.dtype == np.uint8 else 0)
        rows = signed.swapaxes(2, 3).reshape(groups, panels * width, -1)
        rows = rows[:, : self.filters // groups, : self.window.taps * x.shape[-1] // groups]
        weight = np.moveaxis(rows.reshape(self.filters, *self.window.sizes, -1), -1, 1)
        conv = Conv(self.window, groups, channels_last=True)
        centred = conv.evaluate(x.astype(np.int32) - zero, weight)
        return np.asarray(centred + zero * weight.sum((1, 2, 3), np.int32))

    def emit(self, b: KernelBuilder, result: Result, *operands: Operand) -> None:
        with b.loop("n", result.shape[0]) as n, b.loop("oy", result.shape[1]) as y:
            self.emit_row(b, result, list(operands), n, y)

    def emit_row(
        self, b: KernelBuilder, result: Result, operands: list[Operand], n: Dim, y: Dim
    ) -> None:
        """Emits one row of the result."""
        x, zero, packed = operands
        ByteConvolution(b, result, x, zero, packed, self.window, self.tile).emit(n, y)


def _access(call: Call, position: int) -> Access:
    """Lets an image of few channels be strided, so that it needs no transposed copy."""
    channels, groups = static((call.args[0].shape[-1], call.args[2].shape[0]))
    by_bytes = position == 0 and not copies_words(channels // groups)
    return Access.STRIDED if by_bytes else Access.STORED


ByteConv.op.set(ACCESS, _access)
ByteConv.op.set(ROLES, {1: "zero_point"})


def _packed(tile: CoreTile, weight: Array, groups: int) -> Array:
    rows = np.moveaxis(weight, 1, -1).reshape(groups, len(weight) // groups, -1)
    group = tile.product.group
    rows = np.pad(rows, [(0, 0), (0, -rows.shape[1] % tile.filters), (0, -rows.shape[2] % group)])
    steps = rows.reshape(groups, -1, tile.filters, rows.shape[2] // group, group).swapaxes(2, 3)
    offset = WEIGHT_OFFSET if tile.product.right is u8 else 0
    return np.ascontiguousarray(steps + offset, tile.product.right.numpy)


def byte_convolution(target: Target, conv: Conv, given: Centered, weight: Array) -> Expr | None:
    """A convolution with channels last, if it has no more than two spatial axes."""
    x, window, tile = given.stored_as(i8), conv.window, core_tile(target)
    if window.rank > 2:
        return None
    data, shape = x.data, conv.result_shape(x.data, len(weight))
    if window.rank == 1:
        data, weight = reshape(data, (data.shape[0], 1, *data.shape[1:])), weight[:, :, None]
        sizes, strides, dilations = (
            (1, *part) for part in (window.sizes, window.strides, window.dilations)
        )
        window = Window(sizes, strides, dilations, (0, *window.before), (0, *window.after))

    def layer(signed: Array) -> Expr:
        packed = constant(_packed(tile, signed, conv.groups), copy=False)
        op = ByteConv(window, tile.product.name, len(signed), channels_last=True)
        return op(data, padding_byte(x), packed)

    fits = np.array_equal(weight, weight.astype(np.int8))
    sums = integer_layer(x, weight, 0, layer) if fits or conv.groups == 1 else None
    return None if sums is None else reshape(sums, shape)


def byte_matmul(target: Target, a: Centered, weight: Array) -> Expr | None:
    """A product with a matrix of weights, as a pointwise convolution of one row."""
    *rows, _ = a.data.shape
    image = Centered(reshape(a.data, (1, 1, size_of(tuple(rows)), len(weight))), a.zero)
    pointwise = Conv(Window.of((1, 1)), 1, channels_last=True)
    sums = byte_convolution(target, pointwise, image, weight.T[..., None, None])
    return None if sums is None else reshape(sums, (*rows, weight.shape[1]))
