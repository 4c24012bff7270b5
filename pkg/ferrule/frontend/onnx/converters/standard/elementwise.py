"""Converters of operators that work on each element alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import clamp, scalar, total
from ferrule.ir import Expr, Kind, cast, f64, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ops.checks import Checked
from ferrule.ops.creation import Scalars

_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "Abs": ew.absolute,
    "Acos": ew.acos,
    "Acosh": ew.acosh,
    "Asin": ew.asin,
    "Asinh": ew.asinh,
    "Atan": ew.atan,
    "Atanh": ew.atanh,
    "BitwiseNot": ew.bitwise_not,
    "Ceil": ew.ceil,
    "Cos": ew.cos,
    "Cosh": ew.cosh,
    "Erf": ew.erf,
    "Exp": ew.exp,
    "Expm1": ew.expm1,
    "Floor": ew.floor,
    "IsNaN": ew.isnan,
    "Log": ew.log,
    "Log1p": ew.log1p,
    "Neg": ew.negate,
    "Not": ew.bitwise_not,
    "Reciprocal": lambda x: 1 / x,
    "Round": ew.rint,
    "Sign": lambda x: where(x > 0, 1, x) if x.dtype.kind is Kind.UNSIGNED else _sign(x),
    "Sin": ew.sin,
    "Sinh": ew.sinh,
    "Sqrt": ew.sqrt,
    "Tan": ew.tan,
    "Tanh": ew.tanh,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": ew.add,
    "And": ew.bitwise_and,
    "BitwiseAnd": ew.bitwise_and,
    "BitwiseOr": ew.bitwise_or,
    "BitwiseXor": ew.bitwise_xor,
    "Div": lambda a, b: a / _divisor(b),
    "Equal": ew.equal,
    "Greater": lambda a, b: a > b,
    "GreaterOrEqual": lambda a, b: a >= b,
    "Less": ew.less,
    "LessOrEqual": ew.less_equal,
    "Mul": ew.multiply,
    "Or": ew.bitwise_or,
    "Sub": ew.subtract,
    "Xor": ew.bitwise_xor,
}
_VARIADIC = {"Max": ew.maximum, "Min": ew.minimum, "Sum": ew.add}


def _unary(apply: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: apply(x)


def _binary(apply: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: apply(*aligned(a, b))


def _variadic(apply: Callable[[Expr, Expr], Expr]) -> Callable[..., Expr]:
    return lambda first, *rest: functools.reduce(apply, aligned(first, *rest))


for _name, _one in _UNARY.items():
    converter(_name)(_unary(_one))
for _name, _two in _BINARY.items():
    converter(_name)(_binary(_two))
for _name, _many in _VARIADIC.items():
    converter(_name)(_variadic(_many))


def _sign(x: Expr) -> Expr:
    return where(x > 0, 1, where(x < 0, -1, x))


def _divisor(b: Expr) -> Expr:
    if b.dtype.is_float or isinstance(getattr(b, "attrs", None), Scalars):
        return b
    return Checked("an integer is divided by zero")(b, ew.not_equal(b, 0))


@converter("Mod")
def mod(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    a, b = aligned(a, _divisor(b))
    if fmod:
        return ew.remainder(a, b)
    if a.dtype.is_integer:
        return a % b
    rest = ew.remainder(a, b)
    moved = where(ew.not_equal(rest < 0, b < 0), rest + b, rest)
    return where(ew.equal(rest, 0), where(b < 0, -ew.absolute(rest), ew.absolute(rest)), moved)


@converter("Mean", widened=True)
def mean(first: Expr, *rest: Expr) -> Expr:
    return total(aligned(first, *rest)) / (1 + len(rest))


@converter("BitShift")
def bit_shift(x: Expr, count: Expr, *, direction: str) -> Expr:
    x, count = aligned(x, count)
    most = x.dtype.bits - 1
    in_range, count = (count >= 0) & (count <= most), clamp(count, 0, most)
    if one_of("direction", direction, "LEFT", "RIGHT") == "LEFT":
        return where(in_range, x << count, 0)
    return where(in_range, x >> count, x >> most >> 1)


@converter("IsInf", widened=True)
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    negative = ew.equal(x, -math.inf) & bool(detect_negative)
    return negative | (ew.equal(x, math.inf) & bool(detect_positive))


@converter("Pow")
def power(x: Expr, exponent: Expr) -> Expr:
    x, exponent = aligned(x, exponent)
    if x.dtype.is_integer and exponent.dtype.is_integer:
        return _integer_power(x, cast(exponent, i64))
    compute = x.dtype.compute if x.dtype.is_float else f64
    return cast(ew.power(cast(x, compute), cast(exponent, compute)), x.dtype)


def _integer_power(x: Expr, exponent: Expr) -> Expr:
    """By squaring, as a double holds too few digits. Only 1 and -1 survive a larger exponent."""
    steps = where(exponent < 0, exponent & 1, where(exponent > 63, 62 + (exponent & 1), exponent))
    result, square = where((steps & 1) > 0, x, 1), x
    for bit in range(1, 6):
        square = square * square
        result = where((steps & 1 << bit) > 0, result * square, result)
    return where((exponent < 0) & ew.not_equal(ew.absolute(x), 1), 0, result)


@converter("Where")
def where_(condition: Expr, x: Expr, y: Expr) -> Expr:
    return where(*aligned(condition, x, y))


@converter("Clip", since=6)
def clip_6(
    x: Expr, *, min: float = -3.4028234663852886e38, max: float = 3.4028234663852886e38
) -> Expr:
    return ew.minimum(ew.maximum(x, min), max)


@converter("Clip", since=11)
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    x = x if low is None else ew.maximum(x, scalar(low))
    return x if high is None else ew.minimum(x, scalar(high))
