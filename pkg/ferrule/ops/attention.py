"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np

from ferrule.arith import size_of
from ferrule.core import structural_equal
from ferrule.ir import (
    Array,
    Dim,
    Expr,
    Shape,
    TensorType,
    boolean,
    i64,
    show,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import vector_of
from ferrule.kernels.attention import Problem, attend
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.normalization import Softmax
from ferrule.ops.products import Matmul

T = TypeVar("T")


@operator("attention")
class Attention(Operator):
    """`softmax(q @ k * scale) @ v`, on `[*batch, m, d]`, `[*batch, d, n]` and `[*batch, n, e]`.

    Any further arguments are masks of `[*batch, m, n]`, applied in order to the scaled scores. A
    float mask is added.

    Attributes:
        scale: The factor of the scores.
        masked: What a score becomes where a bool mask is false.
        zero_nan_rows: Whether a row whose softmax is NaN counts as zeros.
    """

    scale: float = 1.0
    masked: float = -np.inf
    zero_nan_rows: bool = False

    def infer(self, q: Expr, k: Expr, v: Expr, *masks: Expr) -> TensorType:
        shapes = ", ".join(show(x.shape) for x in (q, k, v, *masks))
        expect(q.rank == k.rank == v.rank >= 2, f"cannot attend with {shapes}")
        (*batch, m, d), (n, e) = q.shape, v.shape[-2:]
        wanted = ((*batch, d, n), (*batch, n, e), *[(*batch, m, n)] * len(masks))
        given = tuple(x.shape for x in (k, v, *masks))
        expect(structural_equal(given, wanted), f"cannot attend with {shapes}")
        dtypes = {
            x.dtype for x in (q, k, v, *(mask for mask in masks if mask.dtype is not boolean))
        }
        expect(len(dtypes) == 1 and q.dtype.is_float, "expected floats of one dtype")
        return TensorType(q.dtype, (*batch, m, e))

    def flops(self, y: Expr, q: Expr, k: Expr, v: Expr, *masks: Expr) -> Dim:
        return size_of((2, *q.shape[:-1], k.shape[-1], q.shape[-1] + v.shape[-1]))

    def evaluate(self, q: Array, k: Array, v: Array, *masks: Array) -> Array:
        scores = evaluate_masks(q @ k * self.scale, masks, self.masked)
        weights = Softmax(scores.ndim - 1).evaluate(scores)
        return np.asarray((np.nan_to_num(weights) if self.zero_nan_rows else weights) @ v)

    def adjoint(
        self, gradient: Expr, result: Expr, q: Expr, k: Expr, v: Expr, *masks: Expr
    ) -> tuple[Expr | None, ...]:
        product, softmax = Matmul(), Softmax(q.rank - 1)
        unmasked = product(q, k)
        scores = apply_masks(unmasked * self.scale, masks, self.masked)
        weights = softmax(scores)
        if self.zero_nan_rows:
            weights = where(ew.isnan(weights), 0, weights)
        for_weights, for_v = product.adjoint(gradient, result, weights, v)
        (for_scores,) = softmax.adjoint(for_weights, weights, scores)
        for_masks: list[Expr | None] = []
        for mask in reversed(masks):
            for_masks.insert(0, None if mask.dtype is boolean else for_scores)
            for_scores = where(mask, for_scores, 0) if mask.dtype is boolean else for_scores
        return (*product.adjoint(for_scores * self.scale, unmasked, q, k), for_v, *for_masks)

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(
        self, b: KernelBuilder, result: Result, q: Operand, k: Operand, v: Operand, *masks: Operand
    ) -> None:
        def alone(shape: Shape) -> Shape:
            return (*shape[:-2], 1, *shape[-2:])

        def own(at: Shape) -> Shape:
            return (*at[:-3], *at[-2:])

        q, *grouped = (x.viewed(alone(x.shape), own) for x in (q, *masks))
        GroupedAttention(self.scale, self.masked, self.zero_nan_rows).emit(
            b, result.viewed(alone(result.shape), own), q, k, v, *grouped
        )


@operator("grouped_attention")
class GroupedAttention(Operator):
    """`attention` in which groups of heads share keys, and each query may see only a band of them.

    Queries are `[*batch, group, m, d]`, with keys and values as for `attention`. The further
    arguments, in which any axis may be 1 to stand for all, are in this order:

    - if `banded`, `[*batch, group, m, 2]` of `i64`: the first key seen, and the one after the last;
    - with `sinks`, `[*batch, group, m]`: one more score, whose value is zero;
    - masks of `[*batch, group, m, n]`.

    A `softcap` other than 0 turns each scaled score `s` into `softcap * tanh(s / softcap)`.
    """

    scale: float = 1.0
    masked: float = -np.inf
    zero_nan_rows: bool = False
    softcap: float = 0.0
    banded: bool = False
    sinks: bool = False

    def _split(self, more: Sequence[T]) -> tuple[T | None, T | None, list[T]]:
        """The band, the sinks and the masks."""
        rest = list(more)
        band = rest.pop(0) if self.banded else None
        return band, rest.pop(0) if self.sinks else None, rest

    def infer(self, q: Expr, k: Expr, v: Expr, *more: Expr) -> TensorType:
        mismatch = f"cannot attend with {', '.join(show(x.shape) for x in (q, k, v, *more))}"
        expect(q.rank - 1 == k.rank == v.rank >= 2, mismatch)
        expect(len(more) >= self.banded + self.sinks, mismatch)
        (*batch, _, _, d), (n, e), rows = q.shape, v.shape[-2:], q.shape[:-1]
        expect(structural_equal((k.shape, v.shape), ((*batch, d, n), (*batch, n, e))), mismatch)
        band, sinks, masks = self._split(more)
        expect(band is None or (band.dtype is i64 and _stretches(band, (*rows, 2))), mismatch)
        expect(sinks is None or _stretches(sinks, rows), mismatch)
        expect(all(_stretches(mask, (*rows, n)) for mask in masks), mismatch)
        floats = (x for x in (q, k, v, *more) if x is not band and x.dtype is not boolean)
        expect(all(x.dtype is q.dtype for x in floats), "expected floats of one dtype")
        expect(q.dtype.is_float, "expected floats of one dtype")
        return TensorType(q.dtype, (*rows, e))

    def flops(self, y: Expr, q: Expr, k: Expr, v: Expr, *more: Expr) -> Dim:
        return Attention().flops(y, q, k, v)

    def label(self) -> str:
        return "attention"

    def evaluate(self, q: Array, k: Array, v: Array, *more: Array) -> Array:
        band, sinks, masks = self._split(more)
        scores, count = q @ k[..., None, :, :] * self.scale, k.shape[-1]
        if self.softcap:
            scores = self.softcap * np.tanh(scores / self.softcap)
        scores = evaluate_masks(scores, masks, self.masked)
        if band is not None:
            keys = np.arange(count)
            scores = np.where((keys >= band[..., :1]) & (keys < band[..., 1:]), scores, -np.inf)
        if sinks is not None:
            extra = np.broadcast_to(sinks, scores.shape[:-1])[..., None]
            scores = np.concatenate([scores, extra], -1)
        weights = Softmax(scores.ndim - 1).evaluate(scores)[..., :count]
        weights = np.nan_to_num(weights) if self.zero_nan_rows else weights
        return np.asarray(weights @ v[..., None, :, :])

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(
        self, b: KernelBuilder, result: Result, q: Operand, k: Operand, v: Operand, *more: Operand
    ) -> None:
        band, sinks, masks = self._split(more)

        def adjust(at: Shape, score: Expr, lanes: int, count: Dim | None) -> Expr:
            def read(mask: Operand) -> Expr:
                return vector_of(lambda i: mask.stretched((*at[:-1], at[-1] + i)), lanes, count)

            score = score if self.scale == 1 else score * self.scale
            if self.softcap:
                score = ew.tanh(score / self.softcap) * self.softcap
            return apply_masks(score, map(read, masks), self.masked)

        attend(b, Problem(result, q, k, v, adjust, band, sinks, self.zero_nan_rows))


def _stretches(x: Expr, shape: Shape) -> bool:
    sizes = zip(x.shape, shape, strict=False)
    return x.rank == len(shape) and all(own == 1 or structural_equal(own, n) for own, n in sizes)


def apply_masks(scores: Expr, masks: Iterable[Expr], masked: float) -> Expr:
    """Adds each float mask, and puts `masked` where a bool mask is false."""
    for mask in masks:
        scores = where(mask, scores, masked) if mask.dtype is boolean else ew.add(scores, mask)
    return scores


def evaluate_masks(scores: Array, masks: Iterable[Array], masked: float) -> Array:
    """`apply_masks` in NumPy."""
    for mask in masks:
        scores = np.where(mask, scores, masked) if mask.dtype == bool else scores + mask
    return scores
