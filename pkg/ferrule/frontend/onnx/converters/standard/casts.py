"""Converters of the operators that change a dtype."""

from __future__ import annotations

import math

from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import DType, Expr, boolean, cast, f32, f64, i32, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import f8e8m0, u8

_UNIT = 2**f64.format.mantissa
_CARRIES = {"down": 0, "nearest": _UNIT // 2, "up": _UNIT - 1}
"""What to add to a double's bits, so that dropping the mantissa rounds in each mode."""


@converter("Cast", rounds=True)
def cast_(x: Expr, *, to: int, saturate: int = 1, round_mode: str = "up") -> Expr:
    return convert(x, dtype_of(to), saturate=bool(saturate), round_mode=round_mode)


@converter("CastLike", rounds=True)
def cast_like(x: Expr, like: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    return convert(x, like.dtype, saturate=bool(saturate), round_mode=round_mode)


@converter("BitCast")
def bit_cast(x: Expr, *, to: int) -> Expr:
    dtype = dtype_of(to)
    source = cast(x, u8) if x.dtype is boolean else x
    return cast(ew.bitcast(source, u8 if dtype is boolean else dtype), dtype)


def convert(x: Expr, dtype: DType, *, saturate: bool, round_mode: str = "up") -> Expr:
    """ONNX's conversion. `saturate` concerns only 8-bit floats, and `round_mode` only `f8e8m0`."""
    if dtype is f8e8m0:
        return _power_of_two(x, saturate, round_mode)
    if dtype.is_float and dtype.bits == 8 and saturate:
        # An integer that f32 would round is far out of range anyway.
        return cast(_clamped(x if x.dtype is f64 else cast(x, f32), dtype), dtype)
    if dtype.is_narrow and dtype.is_integer and x.dtype.is_float:
        # The standard leaves a value out of range undefined, and its reference gives 0.
        whole = cast(x, i32)
        return cast(where((whole >= dtype.lowest) & (whole <= dtype.highest), whole, 0), dtype)
    return cast(x, dtype)


def _clamped(x: Expr, dtype: DType) -> Expr:
    low, high = dtype.finite_range
    return ew.minimum(ew.maximum(x, low), high)


def _power_of_two(x: Expr, saturate: bool, round_mode: str) -> Expr:
    if round_mode not in _CARRIES:
        raise ModelError(f"expected a round_mode of {', '.join(_CARRIES)}, got {round_mode!r}")
    magnitude = ew.absolute(cast(x, f64))
    bounded = _clamped(magnitude, f8e8m0)
    power = ew.bitcast((ew.bitcast(bounded, i64) + _CARRIES[round_mode]) & -_UNIT, f64)
    valid = ew.equal(bounded, bounded if saturate else magnitude)
    return cast(where(valid, power, math.nan), f8e8m0)
