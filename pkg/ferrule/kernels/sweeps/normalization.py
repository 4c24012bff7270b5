"""Kernels that scale each row by something of the whole row: softmax and normalisation."""

from __future__ import annotations

import functools

from ferrule.arith import ceil_div, estimate, simplify
from ferrule.ir import Buffer, Call, Conditional, Dim, Expr, Shape, as_expr, cast, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import PREFETCH, keep_first, lane_sum, splat, vector_of
from ferrule.kernels.functions.polynomials import exp_of_negative
from ferrule.kernels.instructions import above
from ferrule.kernels.loops import chunk_length, tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.reduction import SUM, Monoid, fold_row, has_short_rows, swapped

_LONG_ROW = 512
_COLUMNS = 256
"""How many short rows one task takes."""


def softmax(b: KernelBuilder, result: Result, x: Operand, *, log: bool) -> None:
    """Softmax, or its logarithm, along the last axis."""
    if has_short_rows(b, x):
        _softmax_of_columns(b, swapped(result), swapped(x), log=log)
        return
    length, lanes = x.shape[-1], b.vector(x.dtype).lanes
    with tasks(b, x.shape[:-1], 40 + estimate(length) * 16 / lanes) as position:
        is_in_place = x.strides is not None and x.stride(-1) == 1
        row = _new_row(b, x) if is_in_place else _gather_row(b, x, position)
        source = x.part(position) if is_in_place else Operand.of(row)

        def read(i: Dim, count: Dim | None) -> Expr:
            return source.vector((i,), lanes, count if is_in_place else None)

        # The peak may overlook a NaN, whose own weight makes the whole row NaN.
        largest = Monoid(above, x.dtype.lowest)
        peak = b.let("peak", fold_row(b, "partial", b.vector(x.dtype), largest, length, read))

        ties = b.variable("ties", splat(literal(0, x.dtype), lanes))

        def weight(i: Dim, count: Dim | None) -> Expr:
            if is_in_place and count is None and estimate(length) >= _LONG_ROW:
                # Memory would be idle during this pass, and the arithmetic units during the others.
                ahead = b.far_addresses(source[i + length]) + result.touches((*position, i))
                for address in ahead:
                    b.evaluate(Call(PREFETCH, (address,)))
            shifted = b.let("shifted", read(i, count) - peak)
            value = b.let("weight", exp_of_negative(shifted))
            if not log:
                b.store(row, i, value)
                return value
            # The peak's weight of 1 is counted apart, as it would swamp a small sum.
            is_peak = b.let("is_peak", where(ew.equal(shifted, 0), literal(1, x.dtype), 0))
            b.store(ties, (), ties[()] + keep_first(is_peak, count, 0))
            return value - is_peak

        total = b.let("total", fold_row(b, "sums", b.vector(x.dtype), SUM, length, weight))
        norm = b.let("norm", ew.log1p(total + (lane_sum(ties[()]) - 1)) if log else 1 / total)
        with b.vectorized("i", length, lanes) as i:
            result[(*position, i)] = source[i] - peak - norm if log else row[i] * norm


def _softmax_of_columns(b: KernelBuilder, result: Result, x: Operand, *, log: bool) -> None:
    """The same along the axis before the last, which is short. Each lane takes a column."""
    (*outer, length, width), vector = x.shape, b.vector(x.dtype)
    lanes, zero = vector.lanes, splat(literal(0, x.dtype), vector.lanes)
    assert isinstance(length, int)
    with tasks(b, (*outer, ceil_div(width, _COLUMNS)), 4 * length * _COLUMNS) as (*plane, chunk):
        columns = b.let("columns", chunk_length(width, chunk, _COLUMNS))
        for left, count in vectors(b, "i", columns, lanes):
            first, values = chunk * _COLUMNS + left, b.local("values", vector, length)
            peak = b.variable("peak", splat(literal(x.dtype.lowest, x.dtype), lanes))
            with b.unrolled("k", length) as k:
                b.store(values, k, x.vector((*plane, k, first), lanes, count))
                b.store(peak, (), above(values[k], peak[()]))
            total, ties = b.variable("total", zero), b.variable("ties", zero)
            with b.unrolled("k", length) as k:
                shifted = b.let("shifted", values[k] - peak[()])
                weight = b.let("weight", exp_of_negative(shifted))
                b.store(values, k, shifted if log else weight)
                if log:
                    is_peak = b.let("is_peak", where(ew.equal(shifted, 0), zero + 1, zero))
                    b.store(ties, (), ties[()] + is_peak)
                b.store(total, (), total[()] + (weight - is_peak if log else weight))
            norm = b.let("norm", ew.log1p(total[()] + (ties[()] - 1)) if log else 1 / total[()])
            with b.unrolled("k", length) as k:
                value = b.let("value", values[k] - norm if log else values[k] * norm)
                result.write_vector(b, (*plane, k, first), value, count)


def normalize(
    b: KernelBuilder, result: Result, x: Operand, *, epsilon: float, centered: bool
) -> None:
    """Scales each row of the last axis to a mean square of 1, after centring it if asked."""
    length, vector = x.shape[-1], b.vector(x.dtype)
    size = cast(as_expr(length), x.dtype)
    with tasks(b, x.shape[:-1], 60 + estimate(length) * 6 / vector.lanes) as position:
        row = _new_row(b, x) if centered else _gather_row(b, x, position)
        offsets = _mean_in_parts(b, row, x.part(position)) if centered else ()

        def deviation(value: Expr) -> Expr:
            return functools.reduce(ew.subtract, offsets, value)

        def square(i: Dim, _: Dim | None) -> Expr:
            value = deviation(_load(b, row, i))
            return value * value

        variance = fold_row(b, "squares", vector, SUM, length, square) / size
        scale = b.let("scale", 1 / ew.sqrt(variance + epsilon))
        with b.vectorized("i", length, vector.lanes) as i:
            result[(*position, i)] = deviation(row[i]) * scale


def _mean_in_parts(b: KernelBuilder, row: Buffer, x: Operand) -> tuple[Expr, Expr]:
    """The first element, and how far the mean is from it. Their sum would lose a small spread.

    The same pass computes `x` into `row`.
    """
    (length,), vector = x.shape, b.vector(x.dtype)
    first = b.let("first", Conditional(as_expr(length > 0), x[0], literal(0, x.dtype)))

    def distance(i: Dim, count: Dim | None) -> Expr:
        value = b.let("value", keep_first(x.vector((i,), vector.lanes, count), count, 0))
        b.store(row, i, value)
        return value - first

    total = fold_row(b, "sums", vector, SUM, length, distance)
    return first, b.let("rest", total / cast(as_expr(length), x.dtype))


def _new_row(b: KernelBuilder, x: Operand) -> Buffer:
    """Memory for a row, padded to whole vectors."""
    lanes = b.vector(x.dtype).lanes
    return b.scratch("row", x.dtype, simplify(ceil_div(x.shape[-1], lanes) * lanes))


def _gather_row(b: KernelBuilder, x: Operand, position: Shape) -> Buffer:
    """Computes a row once."""
    length, lanes, row = x.shape[-1], b.vector(x.dtype).lanes, _new_row(b, x)
    for i, count in vectors(b, "i", length, lanes):
        b.store(row, i, keep_first(x.vector((*position, i), lanes, count), count, 0))
    return row


def _load(b: KernelBuilder, row: Buffer, first: Dim) -> Expr:
    return vector_of(lambda i: row[first + i], b.vector(row.dtype).lanes)
