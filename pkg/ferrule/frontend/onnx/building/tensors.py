"""Small ways of making and cutting tensors that many converters share."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from ferrule import ops
from ferrule.errors import UnsupportedError
from ferrule.ir import Dim, DType, Expr, as_expr, cast, i64, literal, show
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.declaration import normal_axis, with_item

Ints = tuple[int, ...]


def number(size: Dim, dtype: DType = i64) -> Expr:
    """A size as a scalar that tensors of `dtype` can be combined with."""
    return literal(size, dtype) if isinstance(size, int) else cast(as_expr(size), dtype)


def fixed(size: Dim, role: str) -> int:
    """A size that may not be open."""
    if not isinstance(size, int):
        raise UnsupportedError(f"{role} must be fixed, but is {show(size)}")
    return size


def scalar(x: Expr) -> Expr:
    """A tensor of one element, without its axes."""
    return ops.reshape(x, ())


def along(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector laid along one axis of `rank`, to broadcast over the others."""
    (length,) = ops.reshape(vector, vector.shape[:1] or (1,)).shape
    return ops.reshape(vector, with_item([1] * rank, axis % rank, length))


def positions(size: Dim, axis: int = 0, rank: int = 1, dtype: DType = i64) -> Expr:
    """0, 1, 2 and so on, along one axis of `rank`."""
    return along(cast(ops.iota(size), dtype), axis, rank)


def unsqueezed(x: Expr, axis: int) -> Expr:
    """`x` with a new axis of size 1."""
    axis = normal_axis(axis, x.rank + 1)
    return ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def stack(parts: Sequence[Expr], axis: int) -> Expr:
    """`parts` joined along a new axis."""
    return ops.concat([unsqueezed(part, axis) for part in parts], axis)


def item(x: Expr, axis: int, position: Dim) -> Expr:
    """What is at one position of an axis, without that axis."""
    axis = normal_axis(axis, x.rank)
    return ops.reshape(ops.slice_axis(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def flipped(x: Expr, axis: int) -> Expr:
    """`x` with one axis in reverse order."""
    size = x.shape[normal_axis(axis, x.rank)]
    return ops.slice_axis(x, axis, size - 1, size, -1)


def swapped(x: Expr) -> Expr:
    """`x` with its matrices transposed."""
    return ops.move_axis(x, normal_axis(-2, x.rank), -1)


def clamp(x: Expr, low: Expr | float, high: Expr | float) -> Expr:
    """`x` raised to `low` and then lowered to `high`."""
    return ew.minimum(ew.maximum(x, low), high)


def total(terms: Iterable[Expr]) -> Expr:
    """The sum of one or more terms."""
    return functools.reduce(ew.add, terms)
