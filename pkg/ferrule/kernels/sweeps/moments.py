"""The mean and the spread of groups of channels, in one pass over a tensor with channels last.

Each piece of some rows gets its own mean and sum of squared deviations, while it is in cache. The
pieces are then combined in `f64`, which keeps a small spread around a large mean.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule.arith import ceil_div, estimate, smaller
from ferrule.ir import Buffer, Dim, Expr, as_expr, cast, f64, literal
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import chunk_length, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result

_ROWS_A_PIECE = 64
_WIDEST_STRIP = 4
"""The vectors of a row that are summed side by side, to hide the latency of an addition."""


def standardizers(
    b: KernelBuilder, result: Result, x: Operand, groups: int, epsilon: float
) -> None:
    """Writes `[2, n, channels]` for `[n, places, channels]`: means, then 1 over deviations."""
    (batch, places, _), channels = x.shape, estimate(x.shape[2])
    lanes, pieces = b.vector(x.dtype).lanes, ceil_div(places, _ROWS_A_PIECE)
    strip = min(_WIDEST_STRIP, -(-channels // lanes)) * lanes
    strips = -(-channels // max(strip, 1))
    moments = b.scratch("moments", x.dtype, batch, pieces, 2, strips * strip)
    with tasks(b, (batch, pieces, strips), _ROWS_A_PIECE * 2 * _WIDEST_STRIP) as (n, piece, at):
        _measure_piece(b, moments, x, (n, piece, at * strip), strip)
    width = channels // groups
    with tasks(b, (batch, groups), 60 + 6 * estimate(pieces) * width) as (n, group):
        mean, variance = _combine(b, Operand.of(moments).part((n,)), places, group * width, width)
        scale = b.let("scale", 1 / ew.sqrt(variance + epsilon))
        with b.loop("c", (group + 1) * width, start=group * width) as c:
            result[0, n, c] = cast(mean, x.dtype)
            result[1, n, c] = cast(scale, x.dtype)


def _measure_piece(
    b: KernelBuilder, moments: Buffer, x: Operand, corner: tuple[Dim, Dim, Dim], strip: int
) -> None:
    (n, piece, left), (_, places, channels), vector = corner, x.shape, b.vector(x.dtype)
    lanes, top = vector.lanes, piece * _ROWS_A_PIECE
    rows = b.let("rows", chunk_length(places, piece, _ROWS_A_PIECE))
    centres = b.local("centre", vector, strip // lanes)

    def read(row: Dim, v: Dim) -> Expr:
        c = left + v * lanes
        return x.vector((n, top + row, c), lanes, channels - c if channels % strip else None)

    def total(name: str, add: Callable[[Expr, Expr], Expr]) -> Buffer:
        """Adds up something of each row's distance from the centres."""
        sums = b.local(name, vector, strip // lanes)
        with b.unrolled("v", strip // lanes) as v:
            b.store(sums, v, 0)
        with b.loop("row", rows) as row, b.unrolled("v", strip // lanes) as v:
            b.store(sums, v, add(sums[v], read(row, v) - centres[v]))
        return sums

    with b.unrolled("v", strip // lanes) as v:
        b.store(centres, v, read(0, v))
    offsets = total("offsets", ew.add)
    with b.unrolled("v", strip // lanes) as v:
        b.store(centres, v, centres[v] + offsets[v] / cast(rows, x.dtype))
    squares = total("squares", lambda sum_, distance: ew.fma(distance, distance, sum_))
    with b.unrolled("v", strip // lanes) as v:
        b.store(moments, (n, piece, 0, left + v * lanes), centres[v])
        b.store(moments, (n, piece, 1, left + v * lanes), squares[v])


def _combine(
    b: KernelBuilder, moments: Operand, places: Dim, first: Dim, width: int
) -> tuple[Expr, Expr]:
    """The mean and the variance of `width` channels, given `[pieces, 2, channels]`."""

    def mean_of(name: str, term: Callable[[Expr, Expr, Expr], Expr]) -> Expr:
        total = b.variable("total", literal(0, f64))
        with b.loop("piece", moments.shape[0]) as piece, b.loop("c", width) as c:
            rows = cast(as_expr(smaller(places - piece * _ROWS_A_PIECE, _ROWS_A_PIECE)), f64)
            centre, squares = (cast(moments[piece, k, first + c], f64) for k in range(2))
            b.store(total, (), total[()] + term(rows, centre, squares))
        return b.let(name, total[()] / cast(as_expr(places * width), f64))

    mean = mean_of("mean", lambda rows, centre, _: rows * centre)

    def spread(rows: Expr, centre: Expr, squares: Expr) -> Expr:
        gap = centre - mean
        return squares + rows * gap * gap

    return mean, mean_of("variance", spread)
