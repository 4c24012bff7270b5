"""Float64 functions, mostly by Taylor's series, in the manner of `polynomials`."""

from __future__ import annotations

import math

from ferrule.ir import Expr, as_expr, f64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.ir.elementwise import bitcast
from ferrule.kernels.functions.identities import with_sign_of
from ferrule.kernels.functions.polynomials import polynomial
from ferrule.kernels.functions.trigonometry import library_beyond

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
# (2 * atanh(s) - 2 * s) / s**3 in s**2, for |s| <= 0.172
_LOG = tuple(2 / n for n in range(3, 23, 2))
# (sin(x) / x - 1) / x**2 in x**2, for |x| <= pi / 2
_SIN = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 23, 2))
# (sinh(x) / x - 1) / x**2 in x**2, for |x| <= 1
_SINH = tuple(1 / math.factorial(n) for n in range(3, 21, 2))
# (atan(x) / x - 1) / x**2 in x**2, for |x| <= tan(pi / 8)
_ATAN = tuple((-1) ** (n // 2) / n for n in range(3, 43, 2))
# erf(x) / x in x**2, for |x| <= 1
_ERF = tuple(
    2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(19)
)
# Chebyshev's fit of erfc(x) * exp(x**2) in (x - 3) / (x + 3), for 1 <= x <= 6
_ERFC = (
    0.17900115118138996, -0.3262335600430372, 0.24560380171233487, -0.15011593650077898,
    0.07166583719747308, -0.024392499318915004, 0.004269136356961225, 0.0007077464666941425,
    -0.0005970624964924544, 4.525434558991009e-05, 6.406279226046039e-05, -1.2845780030775907e-05,
    -8.00978093907608e-06, 2.0135111426447427e-06, 1.2755818949624478e-06, 3.381355142042904e-09,
)  # fmt: skip

_MANTISSA_BITS, _EXPONENT_BIAS, _SIGN_BIT = 52, 1023, 2**63
_ROUNDER = 1.5 * 2**_MANTISSA_BITS
_LOG2_HIGH, _LOG2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_PI_IN_SHORT_PARTS = (
    3.1415926534682512,
    1.2154201012607932e-10,
    4.044532497422333e-21,
    1.69568553207378e-31,
)
"""The products of all but the last part with the multiples up to `_LARGEST_ANGLE` are exact."""
_LARGEST_ANGLE = 2.0**20


def _bits(x: Expr | float) -> Expr:
    return bitcast(as_expr(x, f64), u64)


def _split_exp(x: Expr, bias: int) -> tuple[Expr, Expr]:
    """`m` and `k` such that `exp(x) = (1 + m) * 2**n`, where the low bits of `k` are `n + bias`."""
    rounded = x * (1 / math.log(2)) + (_ROUNDER + bias)
    n = rounded - (_ROUNDER + bias)
    r = x - n * _LOG2_HIGH - n * _LOG2_LOW
    return r + r * r * polynomial(r, _EXP), _bits(rounded)


def _exp_times(x: Expr, exponent: int) -> Expr:
    """`exp(x) * 2**exponent`. Two powers of two reach the subnormals and the largest floats."""
    excess, k = _split_exp(ew.minimum(711, ew.maximum(-746, x)), 2 * _EXPONENT_BIAS + exponent)
    first = (k >> 1) << _MANTISSA_BITS
    return (1 + excess) * bitcast(first, f64) * bitcast((k << _MANTISSA_BITS) - first, f64)


def exp(x: Expr) -> Expr:
    """Within 2 ulp."""
    return _exp_times(x, 0)


def expm1(x: Expr) -> Expr:
    """Within 4 ulp, near zero too."""
    return where(ew.absolute(x) < math.log(2) / 2, x * polynomial(x, (1, *_EXP)), exp(x) - 1)


def sinh(x: Expr) -> Expr:
    """Within 3 ulp, near zero too."""
    size, square = ew.absolute(x), x * x
    near, half = size + size * square * polynomial(square, _SINH), _exp_times(size, -1)
    return with_sign_of(where(size < 1, near, half - 0.25 / half), x)


def cosh(x: Expr) -> Expr:
    """Within 2 ulp."""
    half = _exp_times(ew.absolute(x), -1)
    return half + 0.25 / half


def erf(x: Expr) -> Expr:
    """Within 3 ulp."""
    size = ew.minimum(6, ew.absolute(x))
    square = size * size
    far = 1 - exp(-square) * polynomial((size - 3) / (size + 3), _ERFC)
    return with_sign_of(where(size < 1, size * polynomial(square, _ERF), far), x)


def tanh(x: Expr) -> Expr:
    """Within 4 ulp, near zero too."""
    excess, k = _split_exp(2 * ew.minimum(20, ew.absolute(x)), _EXPONENT_BIAS)
    power = bitcast(k << _MANTISSA_BITS, f64)
    less_one = excess * power + (power - 1)
    return with_sign_of(less_one / (less_one + 2), x)


def log(x: Expr) -> Expr:
    """Within 2 ulp."""
    is_subnormal = x < 2.0**-1022
    bits = _bits(where(is_subnormal, x * 2.0**_MANTISSA_BITS, x))
    exponent = (bits + (_bits(1) - _bits(math.sqrt(0.5)))) >> _MANTISSA_BITS
    n = bitcast(exponent | _bits(_ROUNDER), f64) - (_ROUNDER + _EXPONENT_BIAS)
    n = where(is_subnormal, n - _MANTISSA_BITS, n)
    f = bitcast(bits - (exponent << _MANTISSA_BITS) + _bits(1), f64) - 1
    s = f / (f + 2)
    # As 2 * s is f - s * f, the largest term is exact.
    result = n * _LOG2_HIGH + (f + (n * _LOG2_LOW - s * (f - s * s * polynomial(s * s, _LOG))))
    special = where(ew.equal(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def _wave(x: Expr, *, cosine: bool) -> Expr:
    size, shift = ew.absolute(x), 0.5 if cosine else 0
    rounded = size * (1 / math.pi) + shift + _ROUNDER
    multiple, sign = rounded - _ROUNDER - shift, _bits(rounded) << 63
    rest: Expr = size
    for part in _PI_IN_SHORT_PARTS:
        rest = rest - multiple * part
    square = rest * rest
    near = _bits(rest + rest * square * polynomial(square, _SIN)) ^ sign
    signed = near if cosine else near ^ (_bits(x) & _SIGN_BIT)
    return library_beyond(_LARGEST_ANGLE, x, bitcast(signed, f64), cosine=cosine)


def sin(x: Expr) -> Expr:
    """Within 3 ulp."""
    return _wave(x, cosine=False)


def cos(x: Expr) -> Expr:
    """Within 3 ulp."""
    return _wave(x, cosine=True)


def _angle(rise: Expr, run: Expr) -> Expr:
    """`atan(rise / run)` for sides that are not negative, from the nearest multiple of pi / 4."""
    edge = math.tan(math.pi / 8)
    is_flat, is_steep = rise < edge * run, run < edge * rise
    above = where(is_flat, rise, where(is_steep, -run, rise - run))
    below = where(is_flat, run, where(is_steep, rise, rise + run))
    nearest = where(is_flat, 0, where(is_steep, as_expr(math.pi / 2, f64), math.pi / 4))
    slope = above / below
    square = slope * slope
    return nearest + (slope + slope * square * polynomial(square, _ATAN))


def atan(x: Expr) -> Expr:
    """Within 2 ulp."""
    return with_sign_of(_angle(ew.absolute(x), as_expr(1, f64)), x)


def asin(x: Expr) -> Expr:
    """Within 3 ulp."""
    return with_sign_of(_angle(ew.absolute(x), ew.sqrt((1 - x) * (1 + x))), x)


def acos(x: Expr) -> Expr:
    """Within 3 ulp."""
    return 2 * _angle(ew.sqrt(1 - x), ew.sqrt(1 + x))
