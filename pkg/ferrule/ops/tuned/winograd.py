"""Winograd convolution as operators, and their transform of the weights."""

from __future__ import annotations

import numpy as np

from ferrule.arith import size_of
from ferrule.ir import Array, Dim, Expr, Shape, TensorType, cast, constant, i32, show
from ferrule.ir.dtypes import i16, u8
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.convolutions import winograd, winograd_1d
from ferrule.kernels.convolutions.winograd_integer import (
    IntegerWinograd,
    choose_integer_patch,
    integer_weight_transform,
)
from ferrule.kernels.convolutions.winograd_transforms import weight_transform
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tiling import Tile
from ferrule.kernels.window import Window
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import expect, operator
from ferrule.ops.machinery.windows import Windowed
from ferrule.ops.views import canonical, reshape
from ferrule.target import Target


@operator("winograd_conv")
class WinogradConv(Windowed):
    """A 3x3 convolution, channels last, whose weights have been through `_pack`."""

    patch: tuple[int, int]
    tile: Tile
    filters: int

    def infer(self, x: Expr, packed: Expr) -> TensorType:
        fits = _is_3x3(self.window) and packed.shape[2:] == (x.shape[-1], self.tile.columns)
        expect(fits, f"cannot convolve {show(x.shape)} with panels of {show(packed.shape)}")
        return TensorType(common_dtype((x, packed)), self.result_shape(x, self.filters))

    def flops(self, y: Expr, x: Expr, packed: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1]))

    def emit(self, b: KernelBuilder, result: Result, x: Operand, packed: Operand) -> None:
        choice = winograd.Choice(self.patch, self.tile)
        winograd.Winograd(b, result, x, packed, self.window, choice).emit()


@operator("integer_winograd_conv")
class IntegerWinogradConv(Windowed):
    """`WinogradConv` of `i16` from 0 to 255, with no padding, whose sums are exact."""

    patch: tuple[int, int]
    tile: Tile
    filters: int

    def infer(self, x: Expr, packed: Expr) -> TensorType:
        fits = _is_3x3(self.window) and (x.dtype, packed.dtype) == (i16, i32)
        fits = fits and (2 * packed.shape[2], packed.shape[3]) == (x.shape[-1], self.tile.columns)
        expect(fits, f"cannot convolve {show(x.type)} with panels of {show(packed.type)}")
        return TensorType(i32, self.result_shape(x, self.filters))

    def flops(self, y: Expr, x: Expr, packed: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1]))

    def emit(self, b: KernelBuilder, result: Result, x: Operand, packed: Operand) -> None:
        choice = winograd.Choice(self.patch, self.tile)
        IntegerWinograd(b, result, x.words(), packed, self.window, choice).emit()


@operator("winograd_conv1d")
class WinogradConv1d(Windowed):
    """A convolution along one axis, channels last, whose weights have been through `_pack`."""

    transform: winograd_1d.Transform
    tile: Tile
    filters: int

    def infer(self, x: Expr, packed: Expr) -> TensorType:
        depth = self.transform.segments * x.shape[-1]
        panel = (self.transform.points, depth, self.tile.columns)
        fits = self.window.strides == (1,) and packed.shape[1:] == panel
        expect(fits, f"cannot convolve {show(x.shape)} with panels of {show(packed.shape)}")
        return TensorType(common_dtype((x, packed)), self.result_shape(x, self.filters))

    def flops(self, y: Expr, x: Expr, packed: Expr) -> Dim:
        return size_of((2, *y.shape, self.window.taps, x.shape[-1]))

    def label(self) -> str:
        return f"winograd_conv{self.window.taps}"

    def access(self, position: int) -> Access:
        return Access.ONCE if position == 0 else Access.STORED

    def emit(self, b: KernelBuilder, result: Result, x: Operand, packed: Operand) -> None:
        choice = winograd_1d.Choice(self.transform, self.tile)
        winograd_1d.Winograd1d(b, result, x, packed, self.window, choice).emit()


def by_winograd(target: Target, window: Window, x: Expr, weight: Array) -> Expr | None:
    """The convolution of one group, channels last, if a transform makes it quicker."""
    if set(window.strides) != {1} or not np.isfinite(weight).all():
        return None
    output = (x.shape[0], *window.output_shape(x.shape[1:-1]), len(weight))
    if _is_3x3(window):
        return _in_squares(target, window, x, weight, output)
    return _along_one_axis(target, window, x, weight, output)


def _in_squares(
    target: Target, window: Window, x: Expr, weight: Array, output: Shape
) -> Expr | None:
    choice = winograd.choose_patch(target, x.dtype, output, weight.shape[1])
    if choice is None:
        return None
    matrix = np.kron(*(weight_transform(side + 2, 3) for side in choice.patch))
    conv = WinogradConv(window, choice.patch, choice.tile, len(weight), channels_last=True)
    return conv(x, _pack(weight, matrix, choice.tile.columns))


def by_integer_winograd(target: Target, window: Window, x: Expr, weight: Array) -> Expr | None:
    """The exact convolution of padded `u8` and `i8` weights, if a transform makes it quicker."""
    if not _is_3x3(window) or x.dtype is not u8 or weight.shape[1] != x.shape[-1]:
        return None
    output = (x.shape[0], *window.output_shape(x.shape[1:-1]), len(weight))
    if (choice := choose_integer_patch(target, output, weight)) is None:
        return None
    matrix = np.kron(*map(integer_weight_transform, choice.patch))
    packed = choice.tile.product.pack(
        _transformed(weight.astype(np.int16), matrix, choice.tile.columns)
    )
    conv = IntegerWinogradConv(window, choice.patch, choice.tile, len(weight), channels_last=True)
    return conv(cast(x, i16), constant(packed))


def _along_one_axis(
    target: Target, window: Window, x: Expr, weight: Array, output: Shape
) -> Expr | None:
    """The convolution by Winograd's method on one axis, if its window extends along only one.

    The axes before that one count as batch, and those after it as dilation.
    """
    long = [
        axis
        for axis in range(window.rank)
        if (window.sizes[axis], window.before[axis], window.after[axis]) != (1, 0, 0)
    ]
    if len(long) != 1:
        return None
    (axis,), (filters, channels, *_) = long, weight.shape
    batch, step = size_of(x.shape[: axis + 1]), size_of(x.shape[axis + 2 : -1])
    if not isinstance(step, int) or step == 0:
        return None
    before, after = (canonical([pads[axis] * step]) for pads in (window.before, window.after))
    line = Window((window.taps,), (1,), (window.dilations[axis] * step,), before, after)
    signals = reshape(x, (batch, x.shape[axis + 1] * step, channels))
    shape = (batch, *line.output_shape(signals.shape[1:2]), filters)
    choice = winograd_1d.choose_transform(target, x.dtype, shape, channels, line)
    if choice is None:
        return None
    packed = _pack(weight, _segmented(choice.transform, line.taps), choice.tile.columns)
    conv = WinogradConv1d(line, choice.transform, choice.tile, filters, channels_last=True)
    return reshape(conv(signals, packed), output)


def _is_3x3(window: Window) -> bool:
    return window.sizes == (3, 3) and window.strides == window.dilations == (1, 1)


def _segmented(transform: winograd_1d.Transform, size: int) -> Array:
    """The `[points, segments, size]` that transforms each segment of a filter."""
    whole = weight_transform(transform.points, transform.taps)
    matrix = np.zeros((transform.points, transform.segments, size))
    for tap in range(size):
        segment = min(tap // transform.outputs, transform.segments - 1)
        matrix[:, segment, tap] = whole[:, tap - segment * transform.outputs]
    return matrix


def _pack(weight: Array, matrix: Array, width: int) -> Expr:
    return constant(_transformed(weight, matrix, width), copy=False)


def _transformed(weight: Array, matrix: Array, width: int) -> Array:
    """Filters times a matrix of `[points, ..., taps]`, as panels that are rounded only once."""
    (filters, channels, *_), points, taps = weight.shape, len(matrix), matrix.shape[-1]
    matrix = matrix.reshape(-1, taps)
    depth = len(matrix) // points * channels
    packed = np.zeros((-(-filters // width), points, depth, width), weight.dtype)
    for panel, first in enumerate(range(0, filters, width)):
        part = weight[first : first + width].reshape(-1, channels, taps).T
        transformed = matrix @ part.reshape(taps, -1)
        packed[panel, :, :, : part.shape[-1]] = transformed.reshape(points, depth, -1)
    return packed
