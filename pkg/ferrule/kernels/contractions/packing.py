"""Packing the right operand of a contraction into panels at run time."""

from __future__ import annotations

import math

from ferrule.arith import Analyzer, ceil_div, simplify, smaller
from ferrule.ir import INDEX, Dim, Load, ScalarType, Var, post_order
from ferrule.ir.machine import keep_first
from ferrule.kernels.instructions import transpose_square
from ferrule.kernels.operands import KernelBuilder, Operand, Result


def pack_panel(b: KernelBuilder, panel: Result, matrix: Operand, first: Dim) -> None:
    """Fills `[depth, width]` with the columns of `matrix` from `first` on.

    Past the last column it holds zeros or that column again, which no result depends on.
    """
    (depth, columns), width = matrix.shape, panel.shape[1]
    assert isinstance(width, int)
    lanes = math.gcd(b.vector(matrix.dtype).lanes, width)
    ragged = simplify(columns % width) != 0
    if lanes == 1 or not _is_stored_by_columns(matrix):
        with b.loop("k", depth) as k, b.loop("v", width // lanes) as v:
            count = columns - first - v * lanes if ragged else None
            value = matrix.vector((k, first + v * lanes), lanes, count)
            panel.write_vector(b, (k, v * lanes), keep_first(value, count, 0))
        return
    flipped = matrix.viewed((columns, depth), lambda at: at[::-1])
    with b.loop("v", width // lanes) as v, b.loop("block", ceil_div(depth, lanes)) as block:
        top = block * lanes
        count = None if simplify(depth % lanes) == 0 else depth - top

        def column(i: Dim) -> Dim:
            return smaller(first + v * lanes + i, columns - 1) if ragged else first + v * lanes + i

        vector = ScalarType(matrix.dtype, lanes)
        rows = transpose_square(b, vector, lambda i: flipped.vector((column(i), top), lanes, count))
        with b.unrolled("i", lanes) as i, b.when(count is None or i < count):
            panel.write_vector(b, (top + i, v * lanes), rows[i])


def _is_stored_by_columns(matrix: Operand) -> bool:
    analyzer, row, column = Analyzer(), Var("row", INDEX), Var("column", INDEX)
    for var, size in zip((row, column), matrix.shape, strict=True):
        analyzer.bind(var, 0, size - 1)
    loads = [node for node in post_order(matrix[row, column]) if isinstance(node, Load)]
    along = [
        [analyzer.stride(load.index, var) in (0, 1) for load in loads] for var in (row, column)
    ]
    return all(along[0]) and not all(along[1])
