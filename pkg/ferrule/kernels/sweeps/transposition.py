"""Copying between two orders of axes, a square of vectors at a time."""

from __future__ import annotations

from ferrule.arith import ceil_div, estimate, simplify, smaller
from ferrule.ir import Dim, Expr, ScalarType, TensorType, boolean, i32
from ferrule.ir import elementwise as ew
from ferrule.kernels.instructions import transpose_square
from ferrule.kernels.loops import chunk_length, nest, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.target.embedded import is_microcontroller

_ROWS, _COLUMNS = 64, 64
"""The part of the result that one task writes. It uses whole cache lines on both sides."""
_COMPETING_BYTES = 512
"""Rows whose length is a multiple of this fall into few sets of the first cache."""
_BYTE_LANES = 16


def _competes(length: Dim, vector: ScalarType) -> bool:
    return isinstance(length, int) and length * vector.dtype.bytes % _COMPETING_BYTES == 0


def _vector_for(b: KernelBuilder, result: Result, x: Operand) -> ScalarType:
    """Bytes that are only moved go in larger squares than any arithmetic would allow."""
    vector = b.vector(x.dtype.storage)
    only_moves = x.dtype.bytes == 1 and x.strides is not None and result.cost == 0
    is_large = min(map(estimate, x.shape[-2:])) >= 2 * _BYTE_LANES
    if only_moves and is_large and vector.lanes > 1 and not is_microcontroller(b.target):
        return ScalarType(vector.dtype, _BYTE_LANES)
    return vector


def transpose(b: KernelBuilder, result: Result, x: Operand, cycles_each: float) -> None:
    """Writes `x[..., j, i]` to `result[..., i, j]`. Vectors run along the last axes."""
    if x.dtype is boolean:
        _transpose_flags(b, result, x, cycles_each)
        return
    (*batch, height, width), vector = result.shape, _vector_for(b, result, x)
    lanes, grid = vector.lanes, (ceil_div(height, _ROWS), ceil_div(width, _COLUMNS))

    def square(outer: list[Dim], i: Dim, j: Dim, *, is_whole: bool) -> None:
        rows, columns = (None, None) if is_whole else (height - i, width - j)

        def column(k: Dim) -> Expr:
            at = j + k if is_whole else smaller(j + k, width - 1)
            return ew.bitcast(x.vector((*outer, at, i), lanes, rows), vector.dtype)

        turned = transpose_square(b, vector, column)
        with b.unrolled("k", lanes) if rows is None else b.loop("k", smaller(rows, lanes)) as k:
            result.write_vector(b, (*outer, i + k, j), ew.bitcast(turned[k], x.dtype), columns)

    with tasks(b, (*batch, *grid), _ROWS * _COLUMNS * cycles_each) as (*outer, band, part):
        outer = [b.let("outer", at) for at in outer]
        band, part = b.let("band", band), b.let("part", part)
        counts = {
            "across": ceil_div(chunk_length(width, part, _COLUMNS), lanes),
            "down": ceil_div(chunk_length(height, band, _ROWS), lanes),
        }
        # A square takes half of each cache line. Where rows compete for one set of the cache, the
        # next square must take the other half.
        by_rows = _competes(width, vector) and not _competes(height, vector)
        names = ["down", "across"] if by_rows else ["across", "down"]
        with nest(b, names, tuple(counts[name] for name in names)) as steps:
            across, down = steps[::-1] if by_rows else steps
            i, j = band * _ROWS + down * lanes, part * _COLUMNS + across * lanes
            fits = (
                simplify(size % lanes) == 0 or at + lanes <= size
                for at, size in ((i, height), (j, width))
            )
            with b.when(ew.bitwise_and(*fits)):
                square(outer, i, j, is_whole=True)
            with b.otherwise():
                square(outer, i, j, is_whole=False)


def _transpose_flags(b: KernelBuilder, result: Result, x: Operand, cycles_each: float) -> None:
    """A vector of bool has no shuffles of its own, but is as wide as one of `i32`."""
    words = Operand(TensorType(i32, x.shape), lambda at: ew.cast(x[at], i32))
    flags = Result(
        TensorType(i32, result.shape), lambda at, word: result.write(at, ew.not_equal(word, 0))
    )
    transpose(b, flags, words, cycles_each)
