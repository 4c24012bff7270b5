"""What the models share: rows of features going in, and scores and labels coming out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.registry import one_of
from ferrule.frontend.onnx.building.strings import string_table
from ferrule.frontend.onnx.building.tensors import Ints, item
from ferrule.ir import Array, Check, DType, Expr, cast, constant, f32, f64, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ops.indexing import Gather
from ferrule.ops.ordering import arg_extreme
from ferrule.ops.views import restate

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""The values of `post_transform`, in the order that `TreeEnsemble` numbers them."""

Floats: TypeAlias = tuple[float, ...]
Strings: TypeAlias = tuple[str, ...]

_LARGEST_ZERO = 1e-7
"""The largest score that SOFTMAX_ZERO takes for zero."""
_WINITZKI = 0.147


def as_float(x: Expr) -> Expr:
    """`x` in the dtype that it is computed in: f64 stays, and all else becomes f32."""
    return x if x.dtype is f64 else cast(x, f32)


def feature_rows(x: Expr) -> Expr:
    """A model's input as a matrix of floats. A vector is one row."""
    if x.rank not in (1, 2):
        raise ModelError(f"expected a row of features or a matrix of them, got rank {x.rank}")
    return as_float(x if x.rank == 2 else ops.reshape(x, (1, *x.shape)))


def with_columns(x: Expr, count: int) -> Expr:
    """`x`, whose last axis must have this length. If that is open, each run checks it."""
    width = x.shape[-1] if x.shape else 1
    if not isinstance(width, int):
        frame().checks.append(Check(ew.equal(width, count), f"it takes {count} columns"))
        return restate(x, (*x.shape[:-1], count))
    if width != count:
        raise ModelError(f"its attributes are for {count} columns, but there are {width}")
    return x


def matrix(name: str, values: Sequence[float], rows: int, dtype: DType) -> Array:
    """A flat attribute as so many rows."""
    if rows < 1 or not len(values) or len(values) % rows:
        raise ModelError(f"{name} has {len(values)} values, which do not make {rows} equal rows")
    return np.array(values, dtype.numpy).reshape(rows, -1)


def per_column(name: str, values: Sequence[float] | Array, x: Expr) -> Expr:
    """An attribute with one value, or with one for each position on the last axis of `x`."""
    width = x.shape[-1] if x.shape else 1
    if not len(values) or (isinstance(width, int) and len(values) not in (1, width)):
        raise ModelError(f"{name} must have 1 value or one for each column, but has {len(values)}")
    return constant(np.array(values).reshape(() if len(values) == 1 else -1), x.dtype)


def transformed(scores: Expr, post_transform: str) -> Expr:
    """A matrix of scores after a model's `post_transform`."""
    match one_of("post_transform", post_transform, *TRANSFORMS):
        case "SOFTMAX":
            return ops.softmax(scores)
        case "LOGISTIC":
            return ops.sigmoid(scores)
        case "SOFTMAX_ZERO":
            return _softmax_of_nonzero(scores)
        case "PROBIT":
            return _probit(scores)
    return scores


def _softmax_of_nonzero(scores: Expr) -> Expr:
    """Zeros stay zero, except that a row of nothing else is shared out evenly."""
    is_zero = ew.absolute(scores) <= _LARGEST_ZERO
    return ops.softmax(where(is_zero, scores.dtype.finite_range[0], scores))


def _probit(p: Expr) -> Expr:
    """The normal quantile, by Winitzki's approximation, as in ONNX's reference implementation."""
    x = 2 * p - 1
    logarithm = ew.log((1 - x) * (1 + x))
    v = 2 / (math.pi * _WINITZKI) + 0.5 * logarithm
    size = math.sqrt(2) * ew.sqrt(ew.sqrt(v * v - logarithm / _WINITZKI) - v)
    return where(x < 0, -size, size)


def class_labels(numbers: Ints, names: Strings) -> Expr:
    """The vector of a classifier's labels, from whichever attribute it has."""
    if bool(numbers) == bool(names):
        raise ModelError("expected class labels that are either integers or strings")
    return string_table().constant(names) if names else constant(numbers, i64)


def best_label(labels: Expr, scores: Expr) -> Expr:
    """The label of the first of each row's highest scores."""
    return Gather(0)(labels, item(arg_extreme(scores, 1), 1, 0))


def decided(labels: Expr, score: Expr, post_transform: str, *, is_probability: bool) -> list[Expr]:
    """The label and both scores, where a model of two classes gives only the second's score."""
    is_second = ops.reshape(score > (0.5 if is_probability else 0.0), score.shape[:1])
    both = ops.concat([1 - score if is_probability else -score, score], 1)
    return [Gather(0)(labels, cast(is_second, i64)), cast(transformed(both, post_transform), f32)]
