"""Float32 functions as branch-free polynomials, which vectorise where libm's calls would not.

The coefficients are minimax fits, lowest power first, over the range that stands beside each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.ir import Expr, as_expr, f32, f64, i32, where
from ferrule.ir import elementwise as ew
from ferrule.ir.elementwise import bitcast
from ferrule.kernels.functions.identities import rint, with_sign_of

# (exp(r) - 1 - r) / r**2 for |r| <= log(2) / 2
_EXP = (0.49999994, 0.16666521, 0.04166839, 0.008368735, 0.0013814559)
# (2**r - 1) / r for |r| <= 1 / 2
_EXP2 = (0.693147, 0.24022242, 0.055507336, 0.009671513, 0.0013264727)
# erf(x) / x in x**2, for |x| <= 1
_ERF = (1.1283791, -0.37612626, 0.112836, -0.026854444, 0.0051895357, -0.0008020842, 7.889123e-05)
# log2(erfc(x)) for 1 <= x <= 4
_ERFC = (
    -0.00051030907,
    -1.625975,
    -0.92076504,
    -0.1486515,
    0.031458426,
    -0.004240957,
    2.6772672e-4,
)
# log2 of the normal distribution's tail beyond x, for 0 <= x <= 6
_TAIL = (-0.99999946, -1.151133, -0.4589869, -0.053131185, 0.007911354, -7.2285166e-4, 2.8515444e-5)
# (log(1 + f) - f) / f**2 for sqrt(1 / 2) <= 1 + f <= sqrt(2)
_LOG = (
    -0.49999988,
    0.33333325,
    -0.25001583,
    0.20001975,
    -0.16609082,
    0.14181814,
    -0.13242985,
    0.12904494,
    -0.07621856,
)
# Taylor's series. That of (sinh(x) / x - 1) / x**2 in x**2, for |x| <= 1
_SINH = tuple(1 / math.factorial(n) for n in range(3, 13, 2))
# log2((1 + s) / (1 - s)) / s in s**2, to 37 bits for |s| <= 0.172
_PRECISE_LOG2 = tuple(2 / math.log(2) / n for n in range(1, 15, 2))
# 2**r, to 31 bits for |r| <= 1 / 2
_PRECISE_EXP2 = tuple(math.log(2) ** n / math.factorial(n) for n in range(9))

SIGN_BIT = -(2**31)
_ROOT_HALF_BITS = 0x3F3504F3
ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float to an integer, and leaves that integer in the low bits."""
_LOG2_HIGH, _LOG2_LOW = 0.693359375, -2.12194440e-4
"""log(2) in two parts, the first so short that its products with exponents are exact."""
_MANTISSA_BITS = 23
_ONE_FACTOR, _TWO_FACTORS = ROUNDER + 127, ROUNDER + 2 * 127
"""Rounders that also add the bias of one float's exponent, or of two."""
_UNDERFLOW, _OVERFLOW = -88.0, 88.7
"""Where the nearest power of two to the exponential is 2**-127 and 2**128.

As the bits of a float, those are 0 and infinity.
"""


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The polynomial with these coefficients, lowest power first."""
    result = as_expr(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        # Vectors of doubles that span two registers have no fused multiply-add.
        result = ew.fma(result, x, coefficient) if x.dtype is f32 else result * x + coefficient
    return result


def _power_of_two(rounded: Expr) -> Expr:
    """2**n, given `n + _ONE_FACTOR`."""
    return bitcast(bitcast(rounded, i32) << _MANTISSA_BITS, f32)


def _split_exp(x: Expr, rounder: float) -> tuple[Expr, Expr]:
    """`(r, n + rounder)` such that `exp(x) = exp(r) * 2**n`."""
    rounded = ew.fma(x, 1 / math.log(2), rounder)
    n = rounded - rounder
    return ew.fma(n, -_LOG2_LOW, ew.fma(n, -_LOG2_HIGH, x)), rounded


def _exp_of_small(r: Expr) -> Expr:
    return polynomial(r, (1, 1, *_EXP))


def _exp2_of_normal(x: Expr) -> Expr:
    rounded = x + _ONE_FACTOR
    return polynomial(x - (rounded - _ONE_FACTOR), (1, *_EXP2)) * _power_of_two(rounded)


def _scaled(mantissa: Expr, rounded: Expr) -> Expr:
    """`mantissa * 2**n`, given `n + _TWO_FACTORS`."""
    # Two factors reach the subnormals and the largest floats, whose 2**n is not a float.
    both = bitcast(rounded, i32)
    first = (both >> 1) << _MANTISSA_BITS
    return mantissa * bitcast(first, f32) * bitcast((both << _MANTISSA_BITS) - first, f32)


def exp(x: Expr) -> Expr:
    """Within 2 ulp, over the whole range."""
    r, rounded = _split_exp(ew.minimum(89, ew.maximum(-104, x)), _TWO_FACTORS)
    return _scaled(_exp_of_small(r), rounded)


def exp_of_negative(x: Expr) -> Expr:
    """`exp(x)` for `x <= 0` or NaN, as a weight beside 1. The smallest floats become 0.

    It takes half the instructions of `exp`. Its error grows with `x`, but no faster than that of
    the difference which `x` is.
    """
    if x.dtype is not f32:
        return ew.exp(x)
    mantissa, power = _rough_exp(ew.maximum(_UNDERFLOW, x))
    return mantissa * power


def _rough_exp(x: Expr, sign: int = 1) -> tuple[Expr, Expr]:
    """Two factors of `exp(sign * x)`, for exponents from `_UNDERFLOW` to `_OVERFLOW`."""
    scale = sign / math.log(2)
    rounded = ew.fma(x, scale, _ONE_FACTOR)
    return polynomial(ew.fma(x, scale, _ONE_FACTOR - rounded), (1, *_EXP2)), _power_of_two(rounded)


def tanh(x: Expr) -> Expr:
    """Within 3 ulp, near zero too."""
    # Everything is halved, which spares doubling `x`. One part of log(2) is enough, as the slope
    # falls faster than the error of its multiple grows.
    size = ew.minimum(10, ew.absolute(x))
    rounded = ew.fma(size, 2 / math.log(2), _ONE_FACTOR)
    r, power = ew.fma(rounded - _ONE_FACTOR, -math.log(2) / 2, size), _power_of_two(rounded)
    small = ew.fma(r * r, polynomial(r, [c * 2 ** (n + 1) for n, c in enumerate(_EXP)]), r)
    excess = ew.fma(small, power, ew.fma(power, 0.5, -0.5))
    return with_sign_of(excess / (excess + 1), x)


def erf(x: Expr) -> Expr:
    """Within 3 ulp."""
    size = ew.minimum(4, ew.absolute(x))
    near = size * polynomial(size * size, _ERF)
    far = 1 - _exp2_of_normal(polynomial(size, _ERFC))
    return with_sign_of(where(size < 1, near, far), x)


def expm1(x: Expr) -> Expr:
    """Within 4 ulp, near zero too."""
    near = x * polynomial(x, (1, *_EXP))
    return where(ew.absolute(x) < math.log(2) / 2, near, exp(x) - 1)


def _split_log(x: Expr) -> tuple[Expr, Expr]:
    """`(n, f)` such that a positive `x` is `2**n * (1 + f)`, with `1 + f` near 1."""
    subnormal = x < 2.0**-126
    bits = bitcast(where(subnormal, x * 2.0**_MANTISSA_BITS, x), i32) - _ROOT_HALF_BITS
    n = ew.cast(bits >> _MANTISSA_BITS, f32) - where(subnormal, float(_MANTISSA_BITS), 0.0)
    return n, bitcast((bits & (2**_MANTISSA_BITS - 1)) + _ROOT_HALF_BITS, f32) - 1


def log(x: Expr) -> Expr:
    """Within 2 ulp."""
    n, f = _split_log(x)
    result = ew.fma(n, _LOG2_HIGH, f + ew.fma(f * f, polynomial(f, _LOG), n * _LOG2_LOW))
    special = where(ew.equal(x, 0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, special)


def power(x: Expr, y: Expr) -> Expr:
    """Within 1 ulp, and exact where the result is a float. Its special cases are those of C.

    The exponent magnifies the error of the logarithm, which is therefore taken in `f64`.
    """
    size = ew.absolute(x)
    n, f = _split_log(size)
    n = where(ew.equal(size, 0), -math.inf, where(size < math.inf, n, size))
    wide = ew.cast(f, f64)
    ratio = wide / (wide + 2)
    log2 = ratio * polynomial(ratio * ratio, _PRECISE_LOG2) + ew.cast(n, f64)
    exponent = log2 * ew.cast(y, f64)
    rough = ew.cast(exponent, f32)
    rounded = rough + _TWO_FACTORS
    mantissa = polynomial(exponent - ew.cast(rounded - _TWO_FACTORS, f64), _PRECISE_EXP2)
    result = _scaled(ew.cast(mantissa, f32), rounded)
    result = where(rough > 129, math.inf, where(rough < -151, 0, result))
    result = where(ew.equal(size, 1) | ew.equal(y, 0), 1, result)
    is_whole, is_even = ew.equal(rint(y), y), ew.equal(2 * rint(y * 0.5), y)
    whole_power = where(is_even, result, with_sign_of(result, x))
    return where(is_whole, whole_power, where((x < 0) & (x > -math.inf), math.nan, result))


def _half_exp(size: Expr) -> Expr:
    """`exp(size) / 2`, which overflows a little later than `exp`."""
    r, rounded = _split_exp(ew.minimum(90, size), _TWO_FACTORS)
    return _scaled(_exp_of_small(r), rounded - 1)


def sinh(x: Expr) -> Expr:
    """Within 3 ulp, near zero too."""
    size, square = ew.absolute(x), x * x
    near, half = ew.fma(size * square, polynomial(square, _SINH), size), _half_exp(size)
    return with_sign_of(where(size < 1, near, half - 0.25 / half), x)


def cosh(x: Expr) -> Expr:
    """Within 2 ulp."""
    half = _half_exp(ew.absolute(x))
    return half + 0.25 / half


def sigmoid(x: Expr) -> Expr:
    """`1 / (1 + exp(-x))` with no overflow, for any float dtype."""
    if x.dtype is f32:
        r, rounded = _split_exp(ew.maximum(_UNDERFLOW, ew.minimum(_OVERFLOW, -x)), _ONE_FACTOR)
        return 1 / ew.fma(_exp_of_small(r), _power_of_two(rounded), 1)
    small = ew.exp(-ew.absolute(x))
    return where(x < 0, small, 1) / (1 + small)


def gated(x: Expr, gate: Expr) -> Expr:
    """`x * sigmoid(gate)`, in two thirds of the instructions.

    It is within 4 ulp. Below zero it loses up to `-gate` more, as rounding `gate` itself would.
    """
    if x.dtype is not f32:
        return x * sigmoid(gate)
    mantissa, power = _rough_exp(ew.maximum(-_OVERFLOW, ew.minimum(-_UNDERFLOW, gate)), sign=-1)
    return x / ew.fma(mantissa, power, 1)


def gelu(x: Expr) -> Expr:
    """Within 5e-7 of `max(1, |x|)`. It takes the normal tail off ReLU, which needs no division."""
    size = ew.minimum(6, ew.absolute(x))
    tail = size * _exp2_of_normal(polynomial(size, _TAIL))
    return ew.maximum(0, x) - where(size < 6, tail, 0)
