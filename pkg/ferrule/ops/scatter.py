"""Writing into a copy of a tensor at indices that another holds."""

from __future__ import annotations

from ferrule.arith import size_of
from ferrule.ir import Expr
from ferrule.ops.indexing import Scatter, WrapIndices
from ferrule.ops.machinery.declaration import expect
from ferrule.ops.reductions import Reducer
from ferrule.ops.views import reshape


def scatter(x: Expr, indices: Expr, updates: Expr, reducer: Reducer | None = None) -> Expr:
    """`x` with `updates` written at `indices` on its first axis. Negative ones count from the end.

    With a `reducer`, each update is combined with what is there.
    """
    expect(x.rank > 0, "cannot scatter into a single value")
    count, width = size_of(indices.shape), size_of(x.shape[1:])
    rows = reshape(WrapIndices(x.shape[0])(indices), (count,))
    matrix = reshape(x, (x.shape[0], width))
    return reshape(Scatter(reducer)(matrix, rows, reshape(updates, (count, width))), x.shape)
