"""The commonest float64 functions, by Taylor's series and in the manner of `polynomials`."""

from __future__ import annotations

import math

from ferrule.ir import Expr, as_expr, f64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.ir.elementwise import bitcast
from ferrule.kernels.functions.polynomials import polynomial
from ferrule.kernels.functions.trigonometry import library_beyond

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
# (2 * atanh(s) - 2 * s) / s**3 in s**2, for |s| <= 0.172
_LOG = tuple(2 / n for n in range(3, 23, 2))
# (sin(x) / x - 1) / x**2 in x**2, for |x| <= pi / 2
_SIN = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(3, 23, 2))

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


def exp(x: Expr) -> Expr:
    """Within 2 ulp. Two powers of two reach the subnormals and the largest floats."""
    excess, k = _split_exp(ew.minimum(710, ew.maximum(-746, x)), 2 * _EXPONENT_BIAS)
    first = (k >> 1) << _MANTISSA_BITS
    return (1 + excess) * bitcast(first, f64) * bitcast((k << _MANTISSA_BITS) - first, f64)


def tanh(x: Expr) -> Expr:
    """Within 4 ulp, near zero too."""
    excess, k = _split_exp(2 * ew.minimum(20, ew.absolute(x)), _EXPONENT_BIAS)
    power = bitcast(k << _MANTISSA_BITS, f64)
    expm1 = excess * power + (power - 1)
    return bitcast(_bits(expm1 / (expm1 + 2)) | (_bits(x) & _SIGN_BIT), f64)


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
