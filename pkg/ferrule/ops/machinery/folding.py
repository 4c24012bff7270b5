"""Evaluating calls at compile time."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.arith import estimate, size_of
from ferrule.errors import RunError
from ferrule.ir import (
    EVALUATE,
    Array,
    Call,
    Constant,
    Effect,
    Expr,
    Literal,
    Op,
    TensorType,
    Tuple,
    TupleType,
    Var,
    constant,
    literal,
    post_order,
)
from ferrule.ops.machinery import narrow
from ferrule.ops.machinery.attributes import FLOPS, WIDENS
from ferrule.ops.views import Reshape, Transpose, static

_LARGEST_GROWTH = 1 << 18
"""How many elements a folded constant may have beyond a few times those that it was made from."""
LARGEST_GROWN = 1 << 28
"""The bytes of a constant that has many more elements than any that it was made from."""
_MOST_ARITHMETIC = 1 << 32


def value_of(value: Expr) -> Array | None:
    """The data of a constant or literal."""
    if isinstance(value, Literal):
        return np.array(value.value, value.dtype.numpy)
    return value.array if isinstance(value, Constant) else None


def widens(value: Expr) -> bool:
    """Whether `value` is a call that stands for a matrix of narrower elements."""
    if not isinstance(value, Call) or not isinstance(value.op, Op) or not value.op[WIDENS](value):
        return False
    return value.rank >= 2 and size_of(value.shape) != 1


def fold(call: Call, *, eagerly: bool = False) -> Expr | None:
    """The constant that `call` gives, if that can be known and is not far larger than its source.

    A call that would fail is left for the run to report, since it may never be reached. Unless
    `eagerly`, so are two kinds that later passes do better by: one that `widens` a weight, and one
    that overflows half precision.
    """
    arrays = [array for arg in call.args if (array := value_of(arg)) is not None]
    return _folded(call, arrays, eagerly=eagerly) if len(arrays) == len(call.args) else None


def fold_through_views(call: Call) -> Expr | None:
    """`fold` for a call on views of constants, which are not made constants themselves."""
    arrays = [array for arg in call.args if (array := _viewed_value(arg)) is not None]
    return _folded(call, arrays, eagerly=False) if len(arrays) == len(call.args) else None


def _viewed_value(value: Expr) -> Array | None:
    views = []
    while isinstance(value, Call) and isinstance(value.attrs, Reshape | Transpose):
        views.append(value)
        value = value.args[0]
    if not isinstance(value, Constant) or not all(
        isinstance(n, int) for v in views for n in v.shape
    ):
        return None
    array = value.array
    for view in reversed(views):
        array = np.asarray(narrow.evaluate(view, [array]))
    return array


def _folded(call: Call, arrays: Sequence[Array], *, eagerly: bool) -> Expr | None:
    evaluate = call.op[EVALUATE] if isinstance(call.op, Op) else None
    if evaluate is None or call.effect is not Effect.PURE:
        return None
    if widens(call) and not eagerly:
        return None
    if any(isinstance(node, Var) for node in post_order((call.attrs, call.type))):
        return None
    types = call.type.fields if isinstance(call.type, TupleType) else (call.type,)
    if not _is_modest(call, [t for t in types if isinstance(t, TensorType)], arrays):
        return None
    try:
        with np.errstate(all="ignore"):
            result = narrow.evaluate(call, arrays)
    except RunError:
        return None
    if isinstance(result, tuple):
        return Tuple(tuple(constant(array, copy=False) for array in result))
    if _overflows_halves(call, result) and not eagerly:
        return None
    if isinstance(call.type, TensorType):
        return constant(result, call.dtype, copy=False)
    return literal(result.item(), call.dtype)


def _overflows_halves(call: Call, result: Array) -> bool:
    """Whether arithmetic in half precision gave an infinity, and so must not be folded yet.

    The value may well be finite in the `f32` that it is later widened to.
    """
    computed = call.op is narrow.Demote.op or narrow.computes_narrow(call)
    return computed and call.dtype in narrow.HALVES and bool(np.isinf(result).any())


def _is_modest(call: Call, results: Sequence[TensorType], arrays: Sequence[Array]) -> bool:
    size = sum(math.prod(static(result.shape)) for result in results)
    growth = size - _LARGEST_GROWTH
    if growth > 8 * sum(array.size for array in arrays):
        return False
    # Packing pads a weight by a little.
    grows = growth > 1.25 * max((array.size for array in arrays), default=0)
    if grows and size * results[0].dtype.bytes > LARGEST_GROWN:
        return False
    count = call.op[FLOPS] if isinstance(call.op, Op) else None
    return count is None or estimate(count(call)) <= _MOST_ARITHMETIC
