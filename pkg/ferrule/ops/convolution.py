"""Convolution."""

from __future__ import annotations

import numpy as np

from ferrule.arith import can_prove, estimate, size_of
from ferrule.ir import Array, Dim, DType, Expr, Kind, Shape, TensorType, Var, f32, literal, show
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.convolutions import planar
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.window import Window
from ferrule.ops.machinery.declaration import expect, operator
from ferrule.ops.machinery.windows import Windowed, fills_rows
from ferrule.ops.patches import overlap, patches
from ferrule.ops.products import matmul
from ferrule.ops.views import Requirements, move_axis, reshape, static, transpose
from ferrule.rewrite import PassContext
from ferrule.target import Target

_FEW_FILTERS = 16
_MOST_PLANAR_LINES = 256
_TALLEST_PLANAR_WINDOW = 21
_FEWEST_ROWS = 4


@operator("conv")
class Conv(Windowed):
    """Cross-correlation with weights of `[filters, channels / groups, *window.sizes]`.

    Attributes:
        groups: The number of equal parts that channels and filters are cut into. A filter reads
            only the channels of its own part.
    """

    groups: int = 1

    def infer(self, x: Expr, weight: Expr) -> TensorType:
        dtype = common_dtype((x, weight))
        expect(dtype.kind in Kind.NUMBER, f"expected numbers, got {dtype}")
        expect(self.groups > 0 and weight.shape[2:] == self.window.sizes, self._mismatch(x, weight))
        shape = self.result_shape(x, weight.shape[0])
        expect(not can_prove(~self._channels_agree(x, weight)), self._mismatch(x, weight))
        return TensorType(dtype, shape)

    def _channels_agree(self, x: Expr, weight: Expr) -> Expr:
        filters, channels = weight.shape[:2]
        divides = ew.equal(filters % self.groups, 0)
        return ew.equal(self.split(x.shape)[1], channels * self.groups) & divides

    def _mismatch(self, x: Expr, weight: Expr) -> str:
        groups = "" if self.groups == 1 else f" in {self.groups} groups"
        return f"cannot convolve {show(x.shape)} with weights of {show(weight.shape)}{groups}"

    def requires(self, x: Expr, *weights: Expr) -> Requirements:
        yield from super().requires(x)
        yield self._channels_agree(x, *weights), self._mismatch(x, *weights)

    def flops(self, y: Expr, x: Expr, weight: Expr) -> Dim:
        return size_of((2, *y.shape, *weight.shape[1:]))

    def evaluate(self, x: Array, weight: Array) -> Array:
        filters, channels = weight.shape[:2]
        grouped = weight.reshape(self.groups, filters // self.groups, channels, self.window.taps)
        total = sum(
            np.einsum(
                "...gc,gfc->...gf",
                under.reshape(*under.shape[:-1], self.groups, channels),
                grouped[..., np.ravel_multi_index(tap, self.window.sizes)],
            )
            for tap, under in self.taps_of(x, 0)
        )
        return self.in_own_layout(np.reshape(total, (*np.shape(total)[:-2], filters)))

    def prefers_layout(self, x: Expr, *weights: Expr) -> tuple[int, ...] | None:
        """Channels stay first if they are few, or if an input is transposed for few filters."""
        target, (weight,) = PassContext.current().target, weights
        lanes, filters = target.lanes(f32.bits), estimate(weight.shape[0])
        is_thin = 2 * max(estimate(x.shape[1]), filters) < lanes
        is_light = filters < lanes or (self.groups > 1 and filters <= self.groups * _FEW_FILTERS)
        stays = is_thin or (is_light and isinstance(x, Var))
        if stays and self._suits_planes(target, x.dtype, x.shape, weight.shape):
            return None
        return super().prefers_layout(x)

    def _suits_planes(self, target: Target, dtype: DType, shape: Shape, weights: Shape) -> bool:
        """Whether to use the planar kernel, whose tile needs several rows that stay in cache."""
        if dtype is not f32 or self.window.rank != 2 or self.window.taps == 1:
            return False
        is_shallow = estimate(weights[1]) * self.window.reach(0) <= _MOST_PLANAR_LINES
        is_shallow &= self.window.reach(0) <= _TALLEST_PLANAR_WINDOW
        return is_shallow and estimate(shape[2]) >= _FEWEST_ROWS and fills_rows(self, target, shape)

    def transposed(self, perm: tuple[int, ...], x: Expr, weight: Expr) -> Expr | None:
        if perm != self.prefers_layout(x, weight):
            return None
        return self.replace(channels_last=True)(transpose(x, perm), weight)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr, weight: Expr) -> tuple[Expr, Expr]:
        """In each group, the convolution is a product of the filters and the patches."""
        x, gradient = map(self.to_channels_first, (x, gradient))
        cells, groups = patches(x, self.window), self.groups
        n, filters, places = x.shape[0], weight.shape[0] // groups, size_of(gradient.shape[2:])
        depth = size_of(weight.shape[1:])
        rows = reshape(gradient, (n, groups, filters, places))
        for_cells = matmul(move_axis(reshape(weight, (groups, filters, depth)), 1, 2), rows)
        for_x = overlap(reshape(for_cells, cells.shape), self.window, x.shape[2:])
        columns = transpose(reshape(cells, (n, groups, depth, places)), (1, 0, 3, 2))
        for_weight = matmul(
            reshape(move_axis(rows, 0, 2), (groups, filters, n * places)),
            reshape(columns, (groups, n * places, depth)),
        )
        return self.from_channels_first(for_x), reshape(for_weight, weight.shape)

    def emit(self, b: KernelBuilder, result: Result, x: Operand, weight: Operand) -> None:
        if self._suits_planes(b.target, x.dtype, x.shape, weight.shape):
            planar.convolve(b, result, x, weight, self.window, self.groups)
            return
        filters, channels = weight.shape[:2]
        with tasks(b, result.shape, estimate(channels) * self.window.taps) as at:
            n, f, place = self.split(at)
            first = b.let("first", f // (filters // self.groups) * channels if filters != 0 else 0)
            total = b.variable("total", literal(0, x.dtype))
            with self.taps_inside(b, place, self.split(x.shape)[2]) as (tap, cell):
                with b.loop("c", channels) as c:
                    product = x[self.join(n, first + c, cell)] * weight[(f, c, *tap)]
                    b.store(total, (), total[()] + product)
            result[at] = total[()]


def conv(x: Expr, weight: Expr, window: Window | None = None, *, groups: int = 1) -> Expr:
    """The convolution of `[n, c, *spatial]`. The default window has stride 1 and no padding."""
    return Conv(window or Window.of(static(weight.shape[2:])), groups)(x, weight)
