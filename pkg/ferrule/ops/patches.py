"""The cells under each place of a window, from which convolution and pooling get their adjoints."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ferrule.arith import estimate, size_of
from ferrule.core import structural_equal
from ferrule.ir import Array, Expr, Shape, TensorType, show
from ferrule.kernels.loops import nest, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.window import Window, spatial_names
from ferrule.ops.joining import pad
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import Slice, canonical, static


def _patch_shape(window: Window, shape: Shape) -> Shape:
    fits = len(shape) == window.rank + 2 and not window.is_padded
    expect(fits, f"expected a window over {show(shape)} with no padding")
    return (*shape[:2], *window.sizes, *window.output_shape(shape[2:]))


def _cell(window: Window, tap: Shape, place: Shape) -> Shape:
    return tuple(map(window.source, range(window.rank), place, tap))


def _cuts(window: Window, shape: Shape) -> Iterator[tuple[tuple[slice | int, ...], ...]]:
    """For each tap, its part of the patches and the part of the tensor that lies under it."""
    places, whole = static(window.output_shape(shape[2:])), (slice(None), slice(None))
    for tap in itertools.product(*map(range, window.sizes)):
        steps = zip(tap, window.dilations, window.strides, places, strict=True)
        yield (*whole, *tap), (*whole, *(slice(t * d, t * d + n * s, s) for t, d, s, n in steps))


@operator("patches", view=True)
class Patches(Operator):
    """`[n, c, *spatial]` as `[n, c, *taps, *places]`, under a window with no padding."""

    window: Window

    def infer(self, x: Expr) -> TensorType:
        return TensorType(x.dtype, _patch_shape(self.window, x.shape))

    def evaluate(self, x: Array) -> Array:
        result = np.empty(static(_patch_shape(self.window, x.shape)), x.dtype)
        for tap, under in _cuts(self.window, x.shape):
            result[tap] = x[under]
        return result

    def element(self, at: Shape, x: Operand) -> Expr:
        split = 2 + self.window.rank
        return x[(*at[:2], *_cell(self.window, at[2:split], at[split:]))]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (Overlap(self.window, x.shape[2:])(gradient),)


@operator("overlap")
class Overlap(Operator):
    """Puts patches back where they lie in `[n, c, *spatial]`, and adds those that overlap."""

    window: Window
    spatial: Shape

    def infer(self, parts: Expr) -> TensorType:
        shape = (*parts.shape[:2], *self.spatial)
        fits = structural_equal(parts.shape, _patch_shape(self.window, shape))
        expect(fits, f"{show(parts.shape)} are not the patches of {show(shape)}")
        return TensorType(parts.dtype, shape)

    def evaluate(self, parts: Array) -> Array:
        result = np.zeros((*parts.shape[:2], *static(self.spatial)), parts.dtype)
        for tap, under in _cuts(self.window, result.shape):
            result[under] += parts[tap]
        return result

    def adjoint(self, gradient: Expr, result: Expr, parts: Expr) -> tuple[Expr]:
        return (Patches(self.window)(gradient),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, parts: Operand) -> None:
        window, (*rows, width) = self.window, self.spatial
        *outer, inner = parts.shape[2 + window.rank :]
        cells, places = spatial_names("", window.rank), spatial_names("o", window.rank)
        with tasks(b, result.shape[:2], estimate(size_of(parts.shape[2:]))) as plane:
            # A load must wait for any recent store that its vector overlaps, even in spare lanes.
            totals = b.scratch(
                "totals", parts.dtype, *rows, width + b.vector(parts.dtype).lanes - 1
            )
            with b.vectorized("i", size_of(totals.shape)) as i:
                b.store(totals, i, 0)
            with nest(b, spatial_names("k", window.rank), window.sizes) as tap:
                with nest(b, places[:-1], tuple(outer)) as row, b.vectorized("ox", inner) as x:
                    cell = _cell(window, tap, (*row, x))
                    b.store(totals, cell, totals[cell] + parts[(*plane, *tap, *row, x)])
            with nest(b, cells[:-1], tuple(rows)) as row, b.vectorized("x", width) as x:
                result[(*plane, *row, x)] = totals[(*row, x)]


def patches(x: Expr, window: Window, fill: float = 0) -> Expr:
    """`[n, c, *spatial]` as `[n, c, *taps, *places]`, with `fill` for the padding."""
    padded = pad(x, (0, 0, *window.before), (0, 0, *window.after), fill)
    return Patches(window.without_padding())(padded)


def overlap(parts: Expr, window: Window, spatial: Shape) -> Expr:
    """For each cell of `[n, c, *spatial]`, the sum of what stands for it in `parts`."""
    padded = canonical([*map(sum, zip(window.before, spatial, window.after, strict=True))])
    whole = Overlap(window.without_padding(), padded)(parts)
    inside = Slice((0, 0, *window.before), (1,) * whole.rank, (*whole.shape[:2], *spatial))
    return inside(whole) if window.is_padded else whole
