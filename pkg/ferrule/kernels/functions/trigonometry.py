"""The circular functions of float32 and their inverses, in the manner of `polynomials`."""

from __future__ import annotations

import math

from ferrule.ir import Conditional, Expr, Intrinsic, Kind, f32, i32, where
from ferrule.ir import elementwise as ew
from ferrule.ir.elementwise import bitcast
from ferrule.kernels.functions.identities import with_sign_of
from ferrule.kernels.functions.polynomials import ROUNDER, SIGN_BIT, polynomial
from ferrule.kernels.instructions import any_lane

# (sin(x) / x - 1) / x**2 in x**2, for |x| <= 1.62
_SIN = (-0.16666658, 0.008333025, -0.00019806194, 2.5976985e-06)
# (asin(x) / x - 1) / x**2 in x**2, for |x| <= 1 / 2
_ASIN = (0.16666754, 0.07495252, 0.04547604, 0.02415209, 0.042211805)
# (atan(x) / x - 1) / x**2 in x**2, for |x| <= 1
_ATAN = (
    -0.33333153,
    0.19993769,
    -0.14211024,
    0.10665892,
    -0.07551989,
    0.04320933,
    -0.01636643,
    0.0029203282,
)

_PI_FOR_FMA = (3.1415927, -8.742278e-08, -3.430249e-15), 2.0**20
"""Pi as a sum of floats, and the largest angle whose multiple of pi they take off precisely."""
_PI_IN_SHORT_PARTS = (3.140625, 0.0009675026, 1.5099067e-07, 5.126688e-12), 2.0**13
"""The same where products are rounded. Those of these parts are exact."""

_library_sin = Intrinsic("library_sin", 1, Kind.FLOAT, libm="sin")
_library_cos = Intrinsic("library_cos", 1, Kind.FLOAT, libm="cos")


def _odd_polynomial(x: Expr, square: Expr, coefficients: tuple[float, ...]) -> Expr:
    return ew.fma(x * square, polynomial(square, coefficients), x)


def _wave(x: Expr, *, cosine: bool, has_fma: bool) -> Expr:
    """The sine of the distance from the nearest zero, with the sign of the slope there."""
    (parts, limit), size = _PI_FOR_FMA if has_fma else _PI_IN_SHORT_PARTS, ew.absolute(x)
    if cosine:
        rounded = ew.fma(size, 1 / math.pi, 0.5) + ROUNDER
        multiple, sign = rounded - ROUNDER - 0.5, bitcast(rounded, i32) << 31
    else:
        rounded = ew.fma(size, 1 / math.pi, ROUNDER)
        multiple = rounded - ROUNDER
        sign = (bitcast(rounded, i32) << 31) ^ (bitcast(x, i32) & SIGN_BIT)
    rest: Expr = size
    for part in parts:
        rest = ew.fma(multiple, -part, rest)
    near = bitcast(bitcast(_odd_polynomial(rest, rest * rest, _SIN), i32) ^ sign, f32)
    return library_beyond(limit, x, near, cosine=cosine)


def library_beyond(limit: float, x: Expr, near: Expr, *, cosine: bool) -> Expr:
    """`near`, but the C library's result for larger angles. They need hundreds of bits of pi."""
    is_far, library = ew.absolute(x) > limit, _library_cos if cosine else _library_sin
    if x.lanes == 1:
        return Conditional(is_far, library(x), near)
    return where(is_far, Conditional(any_lane(is_far), library(x), x), near)


def sin(x: Expr, *, has_fma: bool) -> Expr:
    """Within 2 ulp, over the whole range."""
    return _wave(x, cosine=False, has_fma=has_fma)


def cos(x: Expr, *, has_fma: bool) -> Expr:
    """Within 2 ulp, over the whole range."""
    return _wave(x, cosine=True, has_fma=has_fma)


def atan(x: Expr) -> Expr:
    """Within 2 ulp. Beyond 1 it is the complement of the reciprocal's."""
    size = ew.absolute(x)
    small = where(size > 1, 1 / size, size)
    angle = _odd_polynomial(small, small * small, _ATAN)
    return with_sign_of(where(size > 1, math.pi / 2 - angle, angle), x)


def _small_arcsine(size: Expr) -> Expr:
    """`asin(size)` up to 1 / 2, and beyond that `acos(size) / 2`."""
    square = where(size > 0.5, ew.fma(size, -0.5, 0.5), size * size)
    return _odd_polynomial(where(size > 0.5, ew.sqrt(square), size), square, _ASIN)


def asin(x: Expr) -> Expr:
    """Within 3 ulp."""
    size = ew.absolute(x)
    angle = _small_arcsine(size)
    return with_sign_of(where(size > 0.5, ew.fma(angle, -2, math.pi / 2), angle), x)


def acos(x: Expr) -> Expr:
    """Within 2 ulp."""
    size = ew.absolute(x)
    angle = with_sign_of(_small_arcsine(size), x)
    return where(size > 0.5, where(x < 0, 2 * angle + math.pi, 2 * angle), math.pi / 2 - angle)
