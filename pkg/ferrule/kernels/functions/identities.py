"""Functions that follow from others in the same way for `f32` and `f64`."""

from __future__ import annotations

import math

import numpy as np

from ferrule.ir import Expr, f32, i32, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.elementwise import bitcast


def _smallest_without_fraction(x: Expr) -> float:
    return float(2 ** np.finfo(x.dtype.numpy).nmant)


def with_sign_of(magnitude: Expr, x: Expr) -> Expr:
    """`magnitude`, which has no sign, with that of `x`."""
    bits = i32 if x.dtype is f32 else i64
    return bitcast(bitcast(magnitude, bits) | (bitcast(x, bits) & bits.lowest), x.dtype)


def rint(x: Expr) -> Expr:
    """Exact. Adding a large enough number leaves no bits for the fraction."""
    size, whole = ew.absolute(x), _smallest_without_fraction(x)
    return where(size < whole, with_sign_of(size + whole - whole, x), x)


def floor(x: Expr) -> Expr:
    """Exact."""
    nearest = rint(x)
    return where(nearest > x, nearest - 1, nearest)


def ceil(x: Expr) -> Expr:
    """Exact."""
    return -floor(-x)


def trunc(x: Expr) -> Expr:
    """Exact."""
    return with_sign_of(floor(ew.absolute(x)), x)


def log1p(x: Expr) -> Expr:
    """Within 3 ulp. What rounding `1 + x` lost is put back through the slope."""
    rounded = 1 + x
    lost = where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)
    return where(ew.equal(x, 0), x, ew.log(rounded) + lost)


def _log1p_or_log_twice(excess: Expr, x: Expr) -> Expr:
    """`log1p(excess)`, where `excess` tends to `2 * x` and has overflowed on the way there."""
    is_large = x > 4 * _smallest_without_fraction(x)
    result = log1p(where(is_large, x, excess))
    return where(is_large, result + math.log(2), result)


def asinh(x: Expr) -> Expr:
    """Within 3 ulp, near zero too."""
    size, square = ew.absolute(x), x * x
    return with_sign_of(_log1p_or_log_twice(size + square / (1 + ew.sqrt(1 + square)), size), x)


def acosh(x: Expr) -> Expr:
    """Within 3 ulp, near 1 too."""
    above = where(x < 1, math.nan, x - 1)
    return _log1p_or_log_twice(above + ew.sqrt(above * (x + 1)), x)


def atanh(x: Expr) -> Expr:
    """Within 3 ulp, near zero too."""
    size = ew.absolute(x)
    return with_sign_of(0.5 * log1p(2 * size / (1 - size)), x)


def tan(x: Expr) -> Expr:
    """Within 4 ulp, over the whole range."""
    return ew.sin(x) / ew.cos(x)
