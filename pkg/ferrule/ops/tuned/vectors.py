"""Products with one very short axis, for which packing panels would cost more than it saves."""

from __future__ import annotations

from ferrule.arith import estimate, same, size_of
from ferrule.ir import Call, Constant, Expr
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.machinery.weights import is_narrow_weight
from ferrule.ops.reductions import Reducer, reduce
from ferrule.ops.views import Copy, Transpose, move_axis, reshape, restate, slice_axis
from ferrule.target import Target

_FEW_ROWS = 16
_MOST_OUTER_PRODUCTS = 4
_SHORTEST_WIDE_ROW = 256


def vector_product(target: Target, a: Expr, b: Expr) -> Expr | None:
    """`a @ b`, if panels would have one column, or be packed in each run for one row."""
    lanes, depth = target.lanes(a.dtype.bits), a.shape[-1]
    if lanes == 1 or estimate(depth) < lanes:
        return None
    b = restate(b, with_item(b.shape, b.rank - 2, depth))
    if b.shape[-1] == 1:
        sums = _weighted_rows(a, b)
        return reshape(sums, (*sums.shape, 1))
    is_used_once = a.shape[-2] == 1 and (size_of(a.shape[:-2]) == 1 or _same_batch(a, b))
    if is_used_once and not isinstance(b, Constant) and not is_narrow_weight(b):
        sums = _weighted_rows(move_axis(b, -1, -2), move_axis(a, -1, -2))
        return reshape(sums, (*sums.shape[:-1], 1, sums.shape[-1]))
    return None


def outer_products(target: Target, a: Expr, b: Expr) -> Expr | None:
    """`a @ b`, if it is so shallow and wide that writing it in order is all that matters."""
    depth, lanes = a.shape[-1], target.lanes(a.dtype.bits)
    is_wide = lanes > 1 and isinstance(b.shape[-1], int) and b.shape[-1] >= _SHORTEST_WIDE_ROW
    if not (is_wide and isinstance(depth, int) and 0 < depth <= _MOST_OUTER_PRODUCTS):
        return None
    if _last_stored_axis(b) != b.rank - 1:
        b = Copy()(b)
    pairs = [
        (slice_axis(a, a.rank - 1, k, 1), slice_axis(b, b.rank - 2, k, 1)) for k in range(depth)
    ]
    total: Expr = ew.multiply(*pairs[0])
    for column, row in pairs[1:]:
        total = ew.fma(column, row, total)
    return total


def is_better_transposed(target: Target, a: Expr, b: Expr) -> bool:
    """Whether packing the few rows of `a` would spare transposing all of `b` in each run."""
    if not target.vector_bytes or isinstance(b, Constant) or is_narrow_weight(b) or a.rank > 2:
        return False
    rows, columns = estimate(a.shape[-2]), estimate(b.shape[-1])
    is_thin = rows <= _FEW_ROWS and columns >= 4 * _FEW_ROWS
    return is_thin and b.rank == 2 and _last_stored_axis(b) == 0


def _same_batch(a: Expr, b: Expr) -> bool:
    return same(size_of(a.shape[:-2]), size_of(b.shape[:-2]))


def _weighted_rows(matrix: Expr, column: Expr) -> Expr:
    """`matrix @ column` without its last axis, with vectors along the axis that is contiguous."""
    if _last_stored_axis(matrix) == matrix.rank - 2:
        return reduce(move_axis(matrix, -1, -2) * column, Reducer.SUM, [-2])
    return reduce(matrix * move_axis(column, -1, -2), Reducer.SUM, [-1])


def _last_stored_axis(x: Expr) -> int:
    """The axis that is last in what `x` is a transposition of."""
    match x:
        case Call(args=(inner,), attrs=Transpose(perm)):
            return perm.index(_last_stored_axis(inner))
    return x.rank - 1
