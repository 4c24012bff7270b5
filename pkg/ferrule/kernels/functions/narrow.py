"""Conversions to and from the codes of narrow dtypes, with no branch, so that they vectorise.

A code is a value's bits, in its dtype's storage.
"""

from __future__ import annotations

from ferrule.ir import Call, DType, Expr, Intrinsic, Kind, cast, f32, f64, i32, i64, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import SURPLUS_BITS, FloatFormat, Specials, bf16, f16, u16
from ferrule.kernels.instructions import helper
from ferrule.target import Target

_F32 = f32.format
_F32_INFINITY, _F32_NAN = 0x7F80_0000, 0x7FC0_0000


def _converts_f16(target: Target, lanes: int) -> bool:
    """Whether there are instructions between `f16` and `f32` for vectors of so many lanes."""
    needed = {4: "neon", 8: "f16c", 16: "avx512f"}.get(lanes)
    return needed in target.features and lanes <= target.lanes(f32.bits)


def quick_halves(target: Target) -> tuple[DType, ...]:
    """The 16-bit floats that the target widens at the speed of a load."""
    if not target.vector_bytes:
        return ()
    target = target.for_weights
    return (bf16, f16) if _converts_f16(target, target.lanes(f32.bits)) else (bf16,)


from_f16 = Intrinsic("from_f16", 1, Kind.UNSIGNED, result=f32, vectorizable=Kind.ANY)
"""The value of a code of `f16`."""
to_f16 = Intrinsic("to_f16", 1, Kind.FLOAT, result=u16, vectorizable=Kind.ANY)
"""The code of an `f32` that is rounded to `f16`."""


def lower_from_f16(call: Call, target: Target) -> Expr:
    """The lowering of `from_f16`."""
    (code,) = call.args
    if _converts_f16(target, code.lanes):
        return helper("from_f16", code, dtype=f32)
    return ew.bitcast(_f32_bits(cast(code, i32), f16.format), f32)


def lower_to_f16(call: Call, target: Target) -> Expr:
    """The lowering of `to_f16`."""
    (x,) = call.args
    if not _converts_f16(target, x.lanes):
        return cast(_float_code(x, f16.format), u16)
    # The instruction would keep part of a NaN's payload.
    nan = ew.bitcast(ew.bitcast(x, i32) & int(i32.lowest) | _F32_NAN, f32)
    return helper("to_f16", where(ew.isnan(x), nan, x), dtype=u16)


def decode(code: Expr, dtype: DType) -> Expr:
    """The value of a code of `dtype`, in its compute type."""
    if dtype is f16:
        return from_f16(code)
    word, spare = cast(code, i32), i32.bits - dtype.bits
    if dtype.kind is Kind.SIGNED:
        return (word << spare) >> spare
    if dtype.kind is Kind.UNSIGNED:
        return word & dtype.highest
    fields = dtype.format
    return ew.bitcast(word << spare if fields.is_short_f32 else _f32_bits(word, fields), f32)


def encode(x: Expr, dtype: DType) -> Expr:
    """The code of `cast(x, dtype)`, for an `x` that is not narrow."""
    if dtype is f16 and x.dtype is f32:
        return to_f16(x)
    if dtype.is_float:
        fields = dtype.format
        code = _float_code(_as_float(x), fields) if fields.mantissa else _power_code(x, fields)
        return cast(code, dtype.storage)
    word = cast(x, i32)
    if x.dtype.is_float:
        word = ew.minimum(ew.maximum(word, dtype.lowest), dtype.highest)
    return cast(word & (2**dtype.bits - 1), dtype.storage)


def _infinity(fields: FloatFormat) -> int:
    return ((1 << fields.exponent) - 1) << fields.mantissa


def _overflow_and_nan(fields: FloatFormat) -> tuple[int, int]:
    """The codes, but for the sign, that too large a value and that NaN become."""
    top = (1 << fields.magnitude_bits) - 1
    match fields.specials:
        case Specials.IEEE:
            return _infinity(fields), _infinity(fields) | 1 << (fields.mantissa - 1)
        case Specials.TOP_NAN:
            return top, top
        case Specials.NEGATIVE_ZERO_NAN:
            return top + 1, top + 1
        case Specials.NONE:
            return top, 0


def _f32_bits(word: Expr, fields: FloatFormat) -> Expr:
    overflow, nan = _overflow_and_nan(fields)
    magnitude = word & (2**fields.magnitude_bits - 1)
    bits = (magnitude << (_F32.mantissa - fields.mantissa)) + (
        (_F32.bias - fields.bias) << _F32.mantissa
    )
    if not fields.mantissa:
        # The least power is an f32 subnormal, with only the top bit of its mantissa set.
        return where(ew.equal(word, nan), _F32_NAN, ew.maximum(bits, 1 << (_F32.mantissa - 1)))
    subnormal = cast(magnitude, f32) * 2.0 ** (1 - fields.bias - fields.mantissa)
    bits = where(magnitude < 2**fields.mantissa, ew.bitcast(subnormal, i32), bits)
    if fields.specials is Specials.IEEE:
        # As in the instructions for f16, a NaN becomes quiet and keeps its payload.
        payload = magnitude << (_F32.mantissa - fields.mantissa)
        special = where(magnitude > overflow, payload | _F32_NAN, literal(_F32_INFINITY, i32))
        bits = where(magnitude < overflow, bits, special)
    elif fields.specials is not Specials.NONE:
        tested = magnitude if fields.specials is Specials.TOP_NAN else word
        bits = where(ew.equal(tested, nan), _F32_NAN, bits)
    return bits | (word >> fields.magnitude_bits) << _F32.magnitude_bits


def _as_float(x: Expr) -> Expr:
    """Exact, or else rounded to odd, which a second rounding to far fewer bits can't tell apart."""
    if x.dtype.is_float:
        return x
    if x.dtype.bits < i64.bits:
        return cast(x, f32 if x.dtype.bits <= _F32.mantissa else f64)
    x = cast(x, i64) if x.dtype.kind is Kind.SIGNED else x
    dropped = x & (2**SURPLUS_BITS - 1)
    inexact = (ew.absolute(cast(x, f64)) >= 2.0**53) & ew.not_equal(dropped, 0)
    return cast(where(inexact, (x - dropped) | 2**SURPLUS_BITS, x), f64)


def _float_code(x: Expr, fields: FloatFormat) -> Expr:
    """Rounds to nearest, and ties to even."""
    wide, word = x.dtype.format, i32 if x.dtype is f32 else i64
    bits = ew.bitcast(x, word)
    magnitude, rebias = bits & word.highest, wide.bias - fields.bias
    shift = wide.mantissa - fields.mantissa
    # A carry out of the mantissa raises the exponent, as it should.
    almost_half = (1 << (shift - 1)) - 1
    code = (
        magnitude + (almost_half - (rebias << wide.mantissa)) + (magnitude >> shift & 1)
    ) >> shift
    if rebias:
        # A float this large has the subnormals' spacing, so adding it does the rounding.
        anchor = rebias + 1 + shift
        sum_ = ew.bitcast(magnitude, x.dtype) + 2.0 ** (anchor - wide.bias)
        subnormal = ew.bitcast(sum_, word) - (anchor << wide.mantissa)
        code = where(magnitude < (rebias + 1) << wide.mantissa, subnormal, code)
    overflow, nan = _overflow_and_nan(fields)
    code = where(magnitude > _infinity(wide), nan, ew.minimum(code, overflow))
    signed = code | ((bits >> wide.magnitude_bits) & (1 << fields.magnitude_bits))
    if fields.specials is Specials.NEGATIVE_ZERO_NAN:
        return where(ew.equal(code, 0), 0, signed)
    return signed


def _power_code(x: Expr, fields: FloatFormat) -> Expr:
    """Rounds to nearest, and ties up. All that is not positive becomes NaN."""
    double, wide = cast(_as_float(x), f64), f64.format
    exponent = (ew.bitcast(double, i64) + 2 ** (wide.mantissa - 1)) >> wide.mantissa
    overflow, nan = _overflow_and_nan(fields)
    code = ew.minimum(ew.maximum(exponent - (wide.bias - fields.bias), 0), overflow)
    return where(double > 0, code, nan)
