"""Kernels that scale each row by something of the whole row: softmax and normalisation."""

from __future__ import annotations

import functools

from ferrule.arith import ceil_div, estimate, simplify
from ferrule.ir import Buffer, Conditional, Dim, Expr, Shape, as_expr, cast, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import keep_first, vector_of
from ferrule.kernels.loops import tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.polynomials import exp_of_negative
from ferrule.kernels.reduction import SUM, Monoid, fold_row


def softmax(b: KernelBuilder, result: Result, x: Operand, *, log: bool) -> None:
    """Softmax, or its logarithm, along the last axis."""
    length, lanes = x.shape[-1], b.vector(x.dtype).lanes
    with tasks(b, x.shape[:-1], 40 + estimate(length) * 16 / lanes) as position:
        row = _gather_row(b, x, position)
        peak = b.let("peak", _peak(b, row, length))

        def weight(i: Dim, count: Dim | None) -> Expr:
            value = b.let("weight", exp_of_negative(_load(b, row, i) - peak))
            if log:
                # The peak's weight of 1 is counted apart, as it would swamp a small sum.
                return value - is_peak(i, count)
            b.store(row, i, value)
            return value

        def is_peak(i: Dim, _: Dim | None) -> Expr:
            return where(ew.equal(_load(b, row, i), peak), literal(1, x.dtype), 0)

        total = b.let("total", fold_row(b, "sums", b.vector(x.dtype), SUM, length, weight))
        if log:
            peaks = b.let("peaks", fold_row(b, "ties", b.vector(x.dtype), SUM, length, is_peak))
            norm = b.let("norm", ew.log1p(total + (peaks - 1)))
        else:
            norm = b.let("norm", 1 / total)
        with b.vectorized("i", length, lanes) as i:
            result[(*position, i)] = row[i] - peak - norm if log else row[i] * norm


def normalize(
    b: KernelBuilder, result: Result, x: Operand, *, epsilon: float, centered: bool
) -> None:
    """Scales each row of the last axis to a mean square of 1, after centring it if asked."""
    length, vector = x.shape[-1], b.vector(x.dtype)
    size = cast(as_expr(length), x.dtype)
    with tasks(b, x.shape[:-1], 60 + estimate(length) * 6 / vector.lanes) as position:
        row = _gather_row(b, x, position)
        offsets = _mean_in_parts(b, row, length) if centered else ()

        def deviation(value: Expr) -> Expr:
            return functools.reduce(ew.subtract, offsets, value)

        def square(i: Dim, _: Dim | None) -> Expr:
            value = deviation(_load(b, row, i))
            return value * value

        variance = fold_row(b, "squares", vector, SUM, length, square) / size
        scale = b.let("scale", 1 / ew.sqrt(variance + epsilon))
        with b.vectorized("i", length, vector.lanes) as i:
            result[(*position, i)] = deviation(row[i]) * scale


def _mean_in_parts(b: KernelBuilder, row: Buffer, length: Dim) -> tuple[Expr, Expr]:
    """The first element, and how far the mean is from it. Their sum would lose a small spread."""
    first = b.let("first", Conditional(as_expr(length > 0), row[0], literal(0, row.dtype)))
    total = fold_row(
        b, "sums", b.vector(row.dtype), SUM, length, lambda i, _: _load(b, row, i) - first
    )
    return first, b.let("rest", total / cast(as_expr(length), row.dtype))


def _gather_row(b: KernelBuilder, x: Operand, position: Shape) -> Buffer:
    """Computes a row once, into memory that is padded to whole vectors."""
    length, lanes = x.shape[-1], b.vector(x.dtype).lanes
    row = b.scratch("row", x.dtype, simplify(ceil_div(length, lanes) * lanes))
    for i, count in vectors(b, "i", length, lanes):
        b.store(row, i, keep_first(x.vector((*position, i), lanes, count), count, 0))
    return row


def _load(b: KernelBuilder, row: Buffer, first: Dim) -> Expr:
    return vector_of(lambda i: row[first + i], b.vector(row.dtype).lanes)


def _peak(b: KernelBuilder, row: Buffer, length: Dim) -> Expr:
    largest = Monoid(ew.maximum, row.dtype.lowest)
    return fold_row(
        b, "partial", b.vector(row.dtype), largest, length, lambda i, _: _load(b, row, i)
    )
