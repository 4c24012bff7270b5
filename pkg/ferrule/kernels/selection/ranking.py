"""Finding the first few elements of a row in sorted order, without sorting the rest.

The row is folded into somewhat more columns than the elements wanted. The best of each column is an
element of the row, so ranking those gives a bound that enough elements beat, and few more than
enough. Only they are sorted. That takes two vectorised passes, whatever the order of the data.
"""

from __future__ import annotations

from ferrule.arith import can_prove, ceil_div, simplify
from ferrule.ir import Buffer, Dim, Expr, TensorType, as_expr, cast, i32, index, literal, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.selection.search import BLOCK, append_positions
from ferrule.kernels.selection.sorting import Order, Sorter

_FEWEST_FOLDS = 2
"""How many times a row must fill the columns to be searched by folding, and not sorted whole."""


def first_in_order(
    b: KernelBuilder, row: Operand, order: Order, count: Dim, length: Dim
) -> Operand:
    """The positions of the first `count` among the first `length` of `row`, were those sorted.

    Equal elements keep their order. `count` is at most `length`.
    """
    row = _as_words(row)
    sorter, found = Sorter(b, order, row.dtype, row.shape[0]), b.variable("found", as_expr(0))
    columns = simplify(ceil_div(count + count // 2 + 1, BLOCK) * BLOCK)

    if not can_prove(row.shape[0] < _FEWEST_FOLDS * columns):
        with b.when(length >= _FEWEST_FOLDS * columns):
            bests = _best_of_each_column(b, row, order, length, columns)
            sorter.put_all(columns)
            ranked = sorter.sort(bests.__getitem__, columns)
            bound = b.let("bound", bests[cast(ranked[count], index)])

            def beats(i: Dim) -> Expr:
                return ~(row[i] <= bound) if order.descending else row[i] < bound

            def ties(i: Dim) -> Expr:
                return ew.equal(row[i], bound)

            append_positions(b, sorter.unsorted(length), found, beats, length, row.dtype)
            with b.when(found[()] < count):
                append_positions(b, sorter.unsorted(count), found, ties, length, row.dtype)
    # The row is short, or it has too few numbers and NaNs must make up the count.
    with b.when(found[()] < count):
        sorter.put_all(length)
        b.store(found, (), length)
    return sorter.sort(row.__getitem__, b.let("candidates", found[()]))


def _as_words(x: Operand) -> Operand:
    """`x` with short integers widened, since vectors are compared a word to a lane."""
    if x.dtype.bits >= i32.bits:
        return x
    return Operand(TensorType(i32, x.shape), lambda at: cast(x[at], i32))


def _best_of_each_column(
    b: KernelBuilder, row: Operand, order: Order, length: Dim, columns: Dim
) -> Buffer:
    """Folds a row into a matrix with so many `columns`, and gives the best element of each.

    NaNs are passed over, and so is what follows the last whole fold.
    """
    dtype, vector = row.dtype, b.vector(row.dtype)
    bests, lanes = b.scratch("bests", dtype, row.shape[0]), vector.lanes
    worst = literal(dtype.lowest if order.descending else dtype.highest, dtype)
    # A C compiler vectorises a scalar loop only if it is left rolled.
    across = b.unrolled if lanes > 1 else b.loop
    folds = b.let("folds", length // columns)
    with b.loop("block", columns // BLOCK) as block:
        best = b.local("best", vector, BLOCK // lanes)
        with across("v", BLOCK // lanes) as v:
            b.store(best, v, worst)
        with b.loop("fold", folds) as fold, across("v", BLOCK // lanes) as v:
            first = fold * columns + block * BLOCK + v * lanes
            value = b.let("value", row.vector((first,), lanes))
            is_better = value > best[v] if order.descending else value < best[v]
            b.store(best, v, where(is_better, value, best[v]))
        with across("v", BLOCK // lanes) as v:
            b.store(bests, block * BLOCK + v * lanes, best[v])
    return bests
