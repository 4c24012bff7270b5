"""Pooling regions of images by bilinear samples, whose number may depend on the region."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule.arith import estimate
from ferrule.ir import Array, Dim, Expr, Shape, TensorType, as_expr, cast, i64, index, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.declaration import Operator, expect, operator, permuted
from ferrule.ops.machinery.windows import channels_last
from ferrule.ops.views import Requirements, transpose

_TYPICAL_CYCLES = 100


@operator("sample_regions", epilogue=False)
class SampleRegions(Operator):
    """Gives `[regions, c, *bins]` from images of `[n, c, h, w]`.

    Each region has the index of its image and, for each of the two axes, a start, the extent of a
    bin and the number of samples across one. A bin is the mean of its samples or, with `largest`,
    the largest weighted pixel in any. A sample more than a pixel outside the image is 0.

    With `channels_last`, both the images and the result have `c` as their last axis.
    """

    bins: tuple[int, ...]
    largest: bool
    channels_last: bool = False

    def infer(self, x: Expr, images: Expr, starts: Expr, extents: Expr, counts: Expr) -> TensorType:
        expect(x.rank == 4 and x.dtype.is_float, f"expected images of floats, got {show(x.type)}")
        expect(len(self.bins) == 2 and images.rank == 1, "expected two axes and a list of images")
        expect(images.dtype is i64 and counts.dtype is i64, "expected images and counts of i64")
        expect(all(t.shape[1:] == (2,) for t in (starts, extents, counts)), "expected pairs")
        shape: Shape = (images.shape[0], x.shape[1], *self.bins)
        if self.channels_last:
            shape = (images.shape[0], *self.bins, x.shape[3])
        return TensorType(common_dtype((x, starts, extents)), shape)

    def requires(self, x: Expr, images: Expr, *pairs: Expr) -> Requirements:
        height, width = x.shape[1:3] if self.channels_last else x.shape[2:]
        yield height * width > 0, f"the images of {show(x.shape)} are empty"
        for pair in pairs:
            yield ew.equal(pair.shape[0], images.shape[0]), "each region needs one image"

    def prefers_layout(self, x: Expr, *regions: Expr) -> tuple[int, ...] | None:
        return None if self.channels_last else channels_last(x.rank)

    def transposed(self, perm: tuple[int, ...], x: Expr, *regions: Expr) -> Expr | None:
        if perm != self.prefers_layout(x):
            return None
        return self.replace(channels_last=True)(transpose(x, perm), *regions)

    def evaluate(
        self, x: Array, images: Array, starts: Array, extents: Array, counts: Array
    ) -> Array:
        x = np.moveaxis(x, -1, 1) if self.channels_last else x

        def taps(region: int, axis: int) -> list[tuple[Array, Array]]:
            count, size = max(int(counts[region, axis]), 0), x.shape[2 + axis]
            steps = np.arange(self.bins[axis])[:, None] + (np.arange(count) + 0.5) / count
            at = starts[region, axis] + steps * extents[region, axis]
            inside = (at >= -1) & (at <= size)
            at = np.where(inside, at.clip(0, size - 1), 0)
            low = at.astype(np.int64)
            high = np.minimum(low + 1, size - 1)
            return [(low, inside * (1 - (at - low))), (high, inside * (at - low))]

        result = np.zeros((len(images), x.shape[1], *self.bins), x.dtype)
        for region in np.flatnonzero((counts > 0).all(1)):
            terms = np.stack([
                x[images[region]][:, rows][..., columns] * np.multiply.outer(down, across)
                for (rows, down), (columns, across) in itertools.product(
                    taps(int(region), 0), taps(int(region), 1)
                )
            ])  # fmt: skip
            result[region] = terms.max((0, 3, 5)) if self.largest else terms.sum(0).mean((2, 4))
        return np.moveaxis(result, 1, -1) if self.channels_last else result

    def emit(
        self,
        b: KernelBuilder,
        result: Result,
        x: Operand,
        images: Operand,
        starts: Operand,
        extents: Operand,
        counts: Operand,
    ) -> None:
        if not self.channels_last:
            perm = channels_last(len(x.shape))
            x = x.viewed(permuted(x.shape, perm), _channels_first)
            result = result.viewed(permuted(result.shape, perm), _channels_first)
        combine, channels = ew.maximum if self.largest else ew.add, x.shape[-1]
        with tasks(b, result.shape[:-1], _TYPICAL_CYCLES + estimate(channels)) as at:
            region, *place = (b.let(*pair) for pair in zip(("region", "y", "x"), at, strict=True))
            image = b.let("image", cast(images[region], index))
            totals = b.scratch("totals", x.dtype, channels)
            with b.vectorized("c", channels) as c:
                b.store(totals, c, x.dtype.lowest if self.largest else 0)
            down, across = (
                _samples(b, starts[region, a], extents[region, a], counts[region, a], place[a], n)
                for a, n in enumerate(x.shape[1:3])
            )
            with down as rows, across as columns:
                corners = [(i, j, b.let("weight", u * v)) for i, u in rows for j, v in columns]
                with b.vectorized("c", channels) as c:
                    terms = (x[image, i, j, c] * weight for i, j, weight in corners)
                    b.store(totals, c, combine(totals[c], functools.reduce(combine, terms)))
            samples = ew.maximum(counts[region, 0], 0) * ew.maximum(counts[region, 1], 0)
            is_sampled, divisor = (
                b.let("sampled", samples > 0),
                b.let("samples", cast(samples, x.dtype)),
            )
            with b.vectorized("c", channels) as c:
                value = totals[c] if self.largest else totals[c] / divisor
                result[(region, *place, c)] = where(is_sampled, value, 0)


def _channels_first(at: Shape) -> Shape:
    return (at[0], at[-1], *at[1:-1])


@contextmanager
def _samples(
    b: KernelBuilder, start: Expr, extent: Expr, count: Expr, place: Dim, size: Dim
) -> Iterator[list[tuple[Expr, Expr]]]:
    """Loops over one bin's samples on one axis, giving each as two pixels with weights."""

    def real(n: Dim) -> Expr:
        return cast(as_expr(n), start.dtype)

    with b.loop("sample", b.let("count", cast(count, index))) as sample:
        at = b.let("at", start + real(place) * extent + (real(sample) + 0.5) * extent / real(count))
        inside = b.let("inside", (at >= -1) & (at <= real(size)))
        at = b.let("at", where(inside, ew.minimum(ew.maximum(at, 0), real(size - 1)), 0))
        low = b.let("low", ew.minimum(cast(cast(at, i64), index), size - 1))
        high, part = b.let("high", ew.minimum(low + 1, size - 1)), at - real(low)
        yield [(low, where(inside, 1 - part, 0)), (high, where(inside, part, 0))]
