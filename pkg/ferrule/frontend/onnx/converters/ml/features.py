"""Converters of the operators that pick out, fill in and rescale features."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import Ints, fixed
from ferrule.frontend.onnx.converters.ml.scores import (
    ML,
    Floats,
    as_float,
    per_column,
    with_columns,
)
from ferrule.ir import Expr, cast, f32, where
from ferrule.ir import elementwise as ew


@converter("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Expr, indices: Expr) -> Expr:
    """The indices are flattened, and a vector counts as one row."""
    return ops.gather(_as_rows(x), ops.reshape(indices, (size_of(indices.shape),)), -1)


@converter("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Expr, inputdimensions: Ints) -> Expr:
    """Each input's rows are cut, or filled up with zeros, to the length that is given for it."""
    if len(inputs) != len(inputdimensions):
        raise ModelError(f"it has {len(inputs)} inputs, but {len(inputdimensions)} inputdimensions")
    parts = []
    for x, length in zip(map(_as_rows, inputs), inputdimensions, strict=True):
        width = fixed(size_of(x.shape[1:]), "the length of a row")
        kept = ops.slice_axis(ops.reshape(x, (x.shape[0], width)), 1, 0, min(width, length))
        parts.append(ops.pad(cast(kept, f32), (0, 0), (0, max(length - width, 0))))
    return ops.concat(parts, 1)


@converter("Binarizer", domain=ML)
def binarizer(x: Expr, *, threshold: float = 0.0) -> Expr:
    return cast(as_float(x) > threshold, x.dtype)


@converter("Imputer", domain=ML)
def imputer(
    x: Expr,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Ints = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Expr:
    x = _fitted(x, imputed_value_floats or imputed_value_int64s)
    if x.dtype.is_float:
        is_nan = math.isnan(replaced_value_float)
        is_missing = ew.isnan(x) if is_nan else ew.equal(x, replaced_value_float)
        return where(is_missing, per_column("imputed_value_floats", imputed_value_floats, x), x)
    imputed = per_column("imputed_value_int64s", imputed_value_int64s, x)
    return where(ew.equal(x, replaced_value_int64), imputed, x)


@converter("Scaler", domain=ML)
def scaler(x: Expr, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Expr:
    x = _fitted(as_float(x), max(offset, scale, key=len))
    return cast((x - per_column("offset", offset, x)) * per_column("scale", scale, x), f32)


@converter("Normalizer", domain=ML)
def normalizer(x: Expr, *, norm: str = "MAX") -> Expr:
    """A row whose divisor is 0 stays as it is."""
    x = cast(x, f32)
    if one_of("norm", norm, "MAX", "L1", "L2") == "MAX":
        divisor = ops.reduce(x, ops.Reducer.MAX, [-1], keep=True)
    elif norm == "L1":
        divisor = ops.reduce(ew.absolute(x), ops.Reducer.SUM, [-1], keep=True)
    else:
        divisor = ew.sqrt(ops.reduce(x * x, ops.Reducer.SUM, [-1], keep=True))
    return x / where(ew.equal(divisor, 0), 1, divisor)


def _fitted(x: Expr, values: Floats) -> Expr:
    """`x`, with a column for each of `values` unless one value serves them all."""
    return with_columns(x, len(values)) if len(values) > 1 else x


def _as_rows(x: Expr) -> Expr:
    return ops.reshape(x, (1, *x.shape)) if x.rank == 1 else x
