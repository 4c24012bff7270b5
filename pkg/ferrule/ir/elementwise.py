"""Functions of scalars, which also apply to each lane of a vector and each element of a tensor.

Operands have one dtype, and tensors broadcast. Every function is defined for all inputs: integers
wrap around, and an integer divided by zero is 0.
"""

from __future__ import annotations

import math

import numpy as np

from ferrule.errors import DTypeError, IRError
from ferrule.ir.attributes import ADJOINT, ELEMENTWISE, EVALUATE, TYPE_RULE, VECTORIZABLE
from ferrule.ir.dtypes import Array, DType, Kind, boolean
from ferrule.ir.expr import Attrs, Call, Expr, ExprLike, as_expr, as_operands
from ferrule.ir.intrinsic import Intrinsic, broadcast_type, check_arity, common_dtype
from ferrule.ir.registry import Op
from ferrule.ir.types import Type

__all__ = [
    "absolute",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "bitcast",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "cast",
    "ceil",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "fma",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "modulo",
    "multiply",
    "negate",
    "not_equal",
    "power",
    "remainder",
    "rint",
    "select",
    "shift_left",
    "shift_right",
    "sin",
    "sinh",
    "sqrt",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

ANY, NUMBER, INTEGER, FLOAT = Kind.ANY, Kind.NUMBER, Kind.INTEGER, Kind.FLOAT
BITS = Kind.INTEGER | Kind.BOOL


def _truncating_divide(a: Array, b: Array) -> Array:
    return np.asarray(np.floor_divide(a - np.fmod(a, b), b) if a.dtype.kind in "iu" else a / b)


def _fused_multiply_add(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(a.astype(np.longdouble) * b + c)


def _choose(first: Expr, g: Expr) -> tuple[Expr, Expr]:
    return where(first, g, 0), where(first, 0, g)


def _share(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Operands that tie get half each, which keeps `max(x, 0) + f(abs(x))` right at 0."""
    part = where(equal(a, b), 0.5 * g, g)
    return where(equal(a, y), part, 0), where(equal(b, y), part, 0)


def _power_adjoint(g: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """The usual forms would be 0 times infinity where `a` is 0."""
    return g * b * power(a, where(equal(b, 0), 1, b - 1)), g * y * log(where(equal(a, 0), 1, a))


# In an adjoint, `g` is the gradient of the result `y`.
# fmt: off
add = Intrinsic("add", 2, NUMBER, np.add, vectorizable=ANY, adjoint=lambda g, y, a, b: (g, g))
"""`a + b`."""
subtract = Intrinsic("subtract", 2, NUMBER, np.subtract, vectorizable=ANY,
                     adjoint=lambda g, y, a, b: (g, -g))
"""`a - b`."""
multiply = Intrinsic("multiply", 2, NUMBER, np.multiply, vectorizable=ANY,
                     adjoint=lambda g, y, a, b: (g * b, g * a))
"""`a * b`."""
negate = Intrinsic("negate", 1, NUMBER, np.negative, vectorizable=ANY, adjoint=lambda g, y, x: -g)
"""`-x`."""
fma = Intrinsic("fma", 3, FLOAT, _fused_multiply_add, vectorizable=ANY,
                adjoint=lambda g, y, a, b, c: (g * b, g * a, g))
"""`a * b + c`, rounded once where the target has an instruction for it."""

divide = Intrinsic("divide", 2, NUMBER, _truncating_divide,
                   adjoint=lambda g, y, a, b: (g / b, -g * y / b))
"""`a / b`. An integer quotient is rounded toward zero."""
remainder = Intrinsic("remainder", 2, NUMBER, np.fmod, libm="fmod",
                      adjoint=lambda g, y, a, b: (g, -g * trunc(a / b)))
"""What is left by `divide`. It has the sign of the dividend."""
floor_divide = Intrinsic("floor_divide", 2, INTEGER, np.floor_divide)
"""`a // b` on integers, rounded down."""
modulo = Intrinsic("modulo", 2, INTEGER, np.mod)
"""`a % b` on integers. It has the sign of the divisor."""

maximum = Intrinsic("maximum", 2, NUMBER, np.maximum, vectorizable=ANY, adjoint=_share)
"""The larger of two numbers, or NaN if either is."""
minimum = Intrinsic("minimum", 2, NUMBER, np.minimum, vectorizable=ANY, adjoint=_share)
"""The smaller of two numbers, or NaN if either is."""
absolute = Intrinsic("abs", 1, NUMBER, np.abs, vectorizable=ANY,
                     adjoint=lambda g, y, x: where(x < 0, -g, where(x > 0, g, 0)))
"""The magnitude of a number."""

equal = Intrinsic("equal", 2, ANY, np.equal, result=boolean, vectorizable=ANY)
"""Whether two values are equal. Python's `==` on expressions tests identity instead."""
not_equal = Intrinsic("not_equal", 2, ANY, np.not_equal, result=boolean, vectorizable=ANY)
"""Whether two values differ."""
less = Intrinsic("less", 2, NUMBER, np.less, result=boolean, vectorizable=ANY)
"""`a < b`."""
less_equal = Intrinsic("less_equal", 2, NUMBER, np.less_equal, result=boolean, vectorizable=ANY)
"""`a <= b`."""
isnan = Intrinsic("isnan", 1, FLOAT, np.isnan, result=boolean, vectorizable=ANY)
"""Whether a float is NaN."""

bitwise_and = Intrinsic("bitwise_and", 2, BITS, np.bitwise_and, vectorizable=ANY)
"""`a & b`, on integers or bools."""
bitwise_or = Intrinsic("bitwise_or", 2, BITS, np.bitwise_or, vectorizable=ANY)
"""`a | b`, on integers or bools."""
bitwise_xor = Intrinsic("bitwise_xor", 2, BITS, np.bitwise_xor, vectorizable=ANY)
"""`a ^ b`, on integers or bools."""
bitwise_not = Intrinsic("bitwise_not", 1, BITS, np.invert, vectorizable=ANY)
"""`~x`, on integers or bools."""
shift_left = Intrinsic("shift_left", 2, INTEGER, np.left_shift, vectorizable=ANY)
"""`a << b`."""
shift_right = Intrinsic("shift_right", 2, INTEGER, np.right_shift, vectorizable=ANY)
"""`a >> b`, which keeps the sign of a signed integer."""

floor = Intrinsic("floor", 1, FLOAT, np.floor, libm="floor", adjoint=lambda g, y, x: None)
"""A float rounded down."""
ceil = Intrinsic("ceil", 1, FLOAT, np.ceil, libm="ceil", adjoint=lambda g, y, x: None)
"""A float rounded up."""
trunc: Intrinsic = Intrinsic("trunc", 1, FLOAT, np.trunc, libm="trunc",
                             adjoint=lambda g, y, x: None)
"""A float rounded toward zero."""
rint = Intrinsic("rint", 1, FLOAT, np.rint, libm="rint", adjoint=lambda g, y, x: None)
"""A float rounded to the nearest whole number, with ties to even."""

sqrt = Intrinsic("sqrt", 1, FLOAT, np.sqrt, vectorizable=FLOAT, adjoint=lambda g, y, x: g / (2 * y))
"""The square root."""
power: Intrinsic = Intrinsic("power", 2, FLOAT, np.power, libm="pow", adjoint=_power_adjoint)
"""`a` to the power `b`, on floats."""
exp = Intrinsic("exp", 1, FLOAT, np.exp, libm="exp", adjoint=lambda g, y, x: g * y)
"""The exponential."""
expm1 = Intrinsic("expm1", 1, FLOAT, np.expm1, libm="expm1", adjoint=lambda g, y, x: g * (y + 1))
"""`exp(x) - 1`, accurate near 0."""
log: Intrinsic = Intrinsic("log", 1, FLOAT, np.log, libm="log", adjoint=lambda g, y, x: g / x)
"""The natural logarithm."""
log1p = Intrinsic("log1p", 1, FLOAT, np.log1p, libm="log1p", adjoint=lambda g, y, x: g / (1 + x))
"""`log(1 + x)`, accurate near 0."""
erf = Intrinsic("erf", 1, FLOAT, np.vectorize(math.erf, otypes=[float]), libm="erf",
                adjoint=lambda g, y, x: g * (2 / math.sqrt(math.pi)) * exp(-x * x))
"""The error function."""

sin = Intrinsic("sin", 1, FLOAT, np.sin, libm="sin", adjoint=lambda g, y, x: g * cos(x))
"""The sine of an angle in radians."""
cos: Intrinsic = Intrinsic("cos", 1, FLOAT, np.cos, libm="cos", adjoint=lambda g, y, x: -g * sin(x))
"""The cosine of an angle in radians."""
tan = Intrinsic("tan", 1, FLOAT, np.tan, libm="tan", adjoint=lambda g, y, x: g * (1 + y * y))
"""The tangent of an angle in radians."""
asin = Intrinsic("asin", 1, FLOAT, np.arcsin, libm="asin",
                 adjoint=lambda g, y, x: g / sqrt(1 - x * x))
"""The inverse sine."""
acos = Intrinsic("acos", 1, FLOAT, np.arccos, libm="acos",
                 adjoint=lambda g, y, x: -g / sqrt(1 - x * x))
"""The inverse cosine."""
atan = Intrinsic("atan", 1, FLOAT, np.arctan, libm="atan", adjoint=lambda g, y, x: g / (1 + x * x))
"""The inverse tangent."""
sinh = Intrinsic("sinh", 1, FLOAT, np.sinh, libm="sinh", adjoint=lambda g, y, x: g * cosh(x))
"""The hyperbolic sine."""
cosh: Intrinsic = Intrinsic("cosh", 1, FLOAT, np.cosh, libm="cosh",
                            adjoint=lambda g, y, x: g * sinh(x))
"""The hyperbolic cosine."""
tanh = Intrinsic("tanh", 1, FLOAT, np.tanh, libm="tanh", adjoint=lambda g, y, x: g * (1 - y * y))
"""The hyperbolic tangent."""
asinh = Intrinsic("asinh", 1, FLOAT, np.arcsinh, libm="asinh",
                  adjoint=lambda g, y, x: g / sqrt(x * x + 1))
"""The inverse hyperbolic sine."""
acosh = Intrinsic("acosh", 1, FLOAT, np.arccosh, libm="acosh",
                  adjoint=lambda g, y, x: g / sqrt(x * x - 1))
"""The inverse hyperbolic cosine."""
atanh = Intrinsic("atanh", 1, FLOAT, np.arctanh, libm="atanh",
                  adjoint=lambda g, y, x: g / (1 - x * x))
"""The inverse hyperbolic tangent."""
# fmt: on


def _select_type(call: Call) -> Type:
    check_arity(call.args, 3)
    if call.args[0].dtype is not boolean:
        given = call.args[0].dtype.name
        raise DTypeError(f"expected a bool condition, got {given}", given)
    return broadcast_type(call.args, common_dtype(call.args[1:]))


select = Op("select")
"""The operator of the calls that `where` builds, for rules to match."""
select.set(TYPE_RULE, _select_type)
select.set(ELEMENTWISE, True)
select.set(VECTORIZABLE, lambda _: True)
select.set(EVALUATE, lambda _, args: np.where(args[0], args[1], args[2]))
select.set(ADJOINT, lambda call, g: (None, *_choose(call.args[0], g)))


def where(condition: ExprLike, then: ExprLike, otherwise: ExprLike) -> Call:
    """Picks between two values, both of which are computed."""
    return Call(select, (as_expr(condition, boolean), *as_operands(then, otherwise)))


class To(Attrs):
    """The dtype that a conversion gives."""

    dtype: DType


def _conversion_type(call: Call) -> Type:
    check_arity(call.args, 1)
    if not isinstance(call.attrs, To):
        raise IRError("expected the dtype to convert to")
    source, to = call.args[0].dtype, call.attrs.dtype
    if call.op is reinterpret and (source.bits != to.bits or boolean in (source, to)):
        raise IRError(f"cannot read the bits of {source} as {to}")
    return broadcast_type(call.args, to)


convert = Op("cast")
convert.set(TYPE_RULE, _conversion_type)
convert.set(ELEMENTWISE, True)
convert.set(VECTORIZABLE, lambda _: True)
convert.set(EVALUATE, lambda call, args: call.dtype.convert(args[0]))
convert.set(ADJOINT, lambda call, g: (cast(g, call.args[0].dtype),))

reinterpret = Op("bitcast")
reinterpret.set(TYPE_RULE, _conversion_type)
reinterpret.set(ELEMENTWISE, True)
reinterpret.set(VECTORIZABLE, lambda _: True)
reinterpret.set(EVALUATE, lambda call, args: args[0].view(call.dtype.numpy))


def cast(x: ExprLike, dtype: DType) -> Expr:
    """`x` converted. A float becomes an integer toward zero, saturating, and NaN becomes 0."""
    x = as_expr(x, dtype)
    return x if x.dtype is dtype else Call(convert, (x,), To(dtype))


def bitcast(x: Expr, dtype: DType) -> Expr:
    """The bits of `x` read as another dtype of the same width."""
    return x if x.dtype is dtype else Call(reinterpret, (x,), To(dtype))
