"""Pooling."""

from __future__ import annotations

import functools

from ferrule.arith import estimate, simplify, size_of
from ferrule.ir import Array, Dim, DType, Expr, Kind, Shape, TensorType, Var, cast, f32, literal
from ferrule.kernels.convolutions import planar, sliding
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.window import Window
from ferrule.ops.creation import full
from ferrule.ops.machinery.declaration import expect, operator
from ferrule.ops.machinery.narrow import demote
from ferrule.ops.machinery.windows import Windowed, fills_rows
from ferrule.ops.patches import overlap, patches
from ferrule.ops.reductions import Reduce, Reducer, reduce
from ferrule.ops.views import reshape, transpose
from ferrule.rewrite import PassContext
from ferrule.target import Target

_LONG_STEP = 4


@operator("pool")
class Pool(Windowed):
    """Combines the cells under each place of a window. The padding takes no part.

    Attributes:
        reducer: How the cells are combined.
    """

    reducer: Reducer

    def infer(self, x: Expr) -> TensorType:
        expect(x.dtype.kind in Kind.NUMBER, f"expected numbers, got {x.dtype}")
        return TensorType(x.dtype, self.result_shape(x))

    def flops(self, y: Expr, x: Expr) -> Dim:
        return size_of((*y.shape, self.window.taps))

    def evaluate(self, x: Array) -> Array:
        identity = self.reducer.monoid(DType.of(x.dtype)).identity
        cells = (under for _, under in self.taps_of(x, identity))
        return self.in_own_layout(functools.reduce(self.reducer.ufunc, cells))

    def prefers_layout(self, x: Expr, *weights: Expr) -> tuple[int, ...] | None:
        """Channels stay first if they are few, or if an input would have to be transposed."""
        target = PassContext.current().target
        stays = isinstance(x, Var) or 2 * estimate(x.shape[1]) < target.lanes(f32.bits)
        return None if stays and self._suits_planes(target, x.shape) else super().prefers_layout(x)

    def _suits_planes(self, target: Target, shape: Shape) -> bool:
        """A window that moves far, but skips no cell, mostly combines whole rows of its input."""
        window = self.window
        covers = all(step <= size for step, size in zip(window.strides, window.sizes, strict=True))
        if window.rank > 1 and covers and min(window.strides) >= _LONG_STEP:
            window = window.replace(strides=(1,) * window.rank)
        return fills_rows(self.replace(window=window), target, shape)

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr | None:
        if perm != self.prefers_layout(x):
            return None
        return self.replace(channels_last=True)(transpose(x, perm))

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        """Pooling is a reduction of the patches over their taps."""
        x, rank = self.to_channels_first(x), self.window.rank
        cells = patches(x, self.window, self.reducer.monoid(x.dtype).identity)
        shape = (*x.shape[:2], *(1,) * rank, *cells.shape[-rank:])
        gradient, result = (reshape(self.to_channels_first(y), shape) for y in (gradient, result))
        over_taps = Reduce(self.reducer, tuple(range(2, 2 + rank)))
        (for_cells,) = over_taps.adjoint(gradient, result, cells)
        return (self.from_channels_first(overlap(for_cells, self.window, x.shape[2:])),)

    def implement(self, target: object, x: Expr) -> Expr | None:
        """A window that covers its input is a reduction."""
        window, (_, _, axes) = self.window, self.split(range(x.rank))
        covers = window.sizes == self.split(x.shape)[2] and set(window.dilations) == {1}
        return reduce(x, self.reducer, axes, keep=True) if covers and not window.is_padded else None

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        monoid = self.reducer.monoid(x.dtype)
        if self.channels_last:
            sliding.pooling(b, result, x, self.window, monoid).emit_all()
            return
        if self._suits_planes(b.target, x.shape) and not x.dtype.is_narrow:
            planar.pool(b, result, x, self.window, monoid)
            return
        with tasks(b, result.shape, self.window.taps) as at:
            n, c, place = self.split(at)
            total = b.variable("total", literal(monoid.identity, x.dtype))
            with self.taps_inside(b, place, self.split(x.shape)[2]) as (_, cell):
                b.store(total, (), monoid.combine(total[()], x[self.join(n, c, cell)]))
            result[at] = total[()]


def max_pool(x: Expr, window: Window) -> Expr:
    """The largest cell under each place of `window`, on `[n, c, *spatial]`."""
    return Pool(window, Reducer.MAX)(x)


def average_pool(x: Expr, window: Window, *, counted: Window | None = None) -> Expr:
    """The mean of the cells under each place of `window`, on `[n, c, *spatial]`.

    Cells of the padding count as zeros if they are within the padding of `counted`.
    """
    if x.dtype.is_narrow:
        return demote(average_pool(cast(x, x.dtype.compute), window, counted=counted), x.dtype)
    total, counted = Pool(window, Reducer.SUM)(x), counted or window.without_padding()
    rest = window.replace(
        before=tuple(simplify(a - b) for a, b in zip(window.before, counted.before, strict=True)),
        after=tuple(simplify(a - b) for a, b in zip(window.after, counted.after, strict=True)),
    )
    if not rest.is_padded:
        return total / window.taps
    sizes = [sum(parts) for parts in zip(counted.before, x.shape[2:], counted.after, strict=True)]
    return total / Pool(rest, Reducer.SUM)(full((1, 1, *sizes), 1, x.dtype))
