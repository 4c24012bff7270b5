"""Converters of operators that draw random numbers."""

from __future__ import annotations

import numpy as np
import onnx

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.draws import next_key
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.symbolic import known_data
from ferrule.frontend.onnx.building.tensors import Ints, scalar
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import DType, Expr, Shape, boolean, cast, constant, f32, f64, i32, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.checks import Checked
from ferrule.ops.cumulative import cumulative
from ferrule.ops.random import Distribution, SearchSorted, draw


def _float_dtype(element_type: int | None, default: DType = f32) -> DType:
    dtype = default if element_type is None else dtype_of(element_type)
    if not dtype.is_float:
        raise ModelError(f"its dtype must be a float, got {dtype}")
    return dtype


def _fractions(shape: Shape, dtype: DType, seed: float | None) -> Expr:
    return draw(Distribution.UNIFORM, next_key(seed), shape, dtype)


def _normal(shape: Shape, dtype: DType, mean: float, scale: float, seed: float | None) -> Expr:
    standard = draw(Distribution.NORMAL, next_key(seed), shape, dtype)
    return cast(standard if (mean, scale) == (0, 1) else standard * scale + mean, dtype)


def _uniform(shape: Shape, dtype: DType, low: float, high: float, seed: float | None) -> Expr:
    fractions = _fractions(shape, dtype, seed)
    # In two halves, as the whole width may overflow.
    half = fractions * (high / 2 - low / 2)
    values = half + low + half
    if low < high:
        # Rounding could otherwise reach `high`, which the range leaves out.
        with np.errstate(over="ignore"):
            top = np.nextafter(*np.array([high, low]).astype(dtype.numpy))
        values = ew.minimum(values, float(top))
    return cast(values, dtype)


@converter("RandomNormal")
def random_normal(
    *,
    shape: Ints,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Expr:
    return _normal(shape, _float_dtype(dtype), mean, scale, seed)


@converter("RandomNormalLike")
def random_normal_like(
    x: Expr,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Expr:
    return _normal(x.shape, _float_dtype(dtype, x.dtype), mean, scale, seed)


@converter("RandomUniform")
def random_uniform(
    *,
    shape: Ints,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Expr:
    return _uniform(shape, _float_dtype(dtype), low, high, seed)


@converter("RandomUniformLike")
def random_uniform_like(
    x: Expr,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Expr:
    return _uniform(x.shape, _float_dtype(dtype, x.dtype), low, high, seed)


@converter("Bernoulli", since=15)
def bernoulli(p: Expr, *, dtype: int | None = None, seed: float | None = None) -> Expr:
    """1 with probability `p`, as the specification's text has it."""
    fractions = _fractions(p.shape, _float_dtype(None, p.dtype), seed)
    ones = fractions < cast(p, fractions.dtype)
    return cast(ones, p.dtype if dtype is None else dtype_of(dtype))


@converter("Multinomial", since=7, widened=True)
def multinomial(
    logits: Expr,
    *,
    dtype: int = onnx.TensorProto.INT32,
    sample_size: int = 1,
    seed: float | None = None,
) -> Expr:
    """Finds where a uniform number falls among the running totals of the probabilities."""
    if logits.rank != 2 or logits.shape[1] == 0:
        raise ModelError(f"expected a batch of one or more classes, got {show(logits.shape)}")
    if (to := dtype_of(dtype)) not in (i32, i64):
        raise ModelError(f"its dtype must be int32 or int64, got {to}")
    batch, classes = logits.shape
    # Totals in f32 would lose the small probabilities of a large vocabulary.
    totals = cumulative(cast(ops.softmax(logits, 1), f64), 1)
    last = ops.slice_axis(totals, 1, classes - 1, 1)
    return cast(SearchSorted()(totals, _fractions((batch, sample_size), f64, seed) * last), to)


@converter("Dropout", since=7)
def dropout_7(x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    """Outside training nothing is dropped, whatever the ratio."""
    return [x, ops.full(x.shape, 1, x.dtype)]


@converter("Dropout", since=10)
def dropout_10(x: Expr, *, ratio: float = 0.5) -> list[Expr]:
    return [x, ops.full(x.shape, True, boolean)]


@converter("Dropout", since=12)
def dropout(
    x: Expr, ratio: Expr | None = None, training: Expr | None = None, *, seed: int | None = None
) -> list[Expr]:
    """Outside training the ratio is 0."""
    if training is None or _is_zero(training) or (ratio is not None and _is_zero(ratio)):
        return dropout_10(x)
    wide = _float_dtype(None, x.dtype).compute
    given = constant(0.5, wide) if ratio is None else cast(scalar(ratio), wide)
    dropped = where(scalar(training), given, 0)
    valid = (dropped >= 0) & (dropped < 1)
    dropped = Checked("its ratio must be at least 0 and below 1")(dropped, valid)
    mask = _fractions(x.shape, wide, seed) >= dropped
    return [cast(cast(x, wide) * where(mask, 1 / (1 - dropped), 0), x.dtype), mask]


def _is_zero(value: Expr) -> bool:
    data = known_data(value)
    return data is not None and not data.any()
