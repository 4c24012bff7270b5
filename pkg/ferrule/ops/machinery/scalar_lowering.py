"""How the scalar intrinsics become operations that C can spell."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import (
    VECTORIZABLE,
    Call,
    Expr,
    Literal,
    Op,
    as_expr,
    boolean,
    f32,
    f64,
    i32,
    literal,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import TRUNCATE
from ferrule.kernels import instructions
from ferrule.kernels.functions import doubles, narrow, polynomials, trigonometry
from ferrule.ops.machinery.attributes import LOWERING
from ferrule.target import Target

_DOUBLES: dict[Op, Callable[[Expr], Expr]] = {
    op: getattr(doubles, op.name) for op in (ew.exp, ew.log, ew.tanh, ew.sin, ew.cos)
}


def _for_floats(op: Op, lowering: Callable[[Call, Target], Expr | None]) -> None:
    """Gives an operator a vector form for `f32`, and any for `f64`. The rest is the C library's."""

    def lower(call: Call, target: Target) -> Expr | None:
        if call.dtype is f32:
            return lowering(call, target)
        has_polynomial = call.dtype is f64 and op in _DOUBLES and target.vector_bytes
        return _DOUBLES[op](*call.args) if has_polynomial else None

    op.set(VECTORIZABLE, lambda dtype: dtype is f32 or (dtype is f64 and op in _DOUBLES))
    op.set(LOWERING, lower)


def _by_polynomial(op: Op, polynomial: Callable[[Expr], Expr]) -> None:
    _for_floats(op, lambda call, _: polynomial(*call.args))


def _power(call: Call, target: Target) -> Expr | None:
    """A core without vectors often lacks doubles too, and does better with the C library."""
    return polynomials.power(*call.args) if target.vector_bytes else None


def _fma(call: Call, target: Target) -> Expr | None:
    a, b, c = call.args
    return None if target.has_fma else a * b + c


def _constant_first(call: Call, _: Target) -> Expr | None:
    """The test of the first operand for NaN then folds away, which leaves one instruction."""
    a, b = call.args
    swap = isinstance(b, Literal) and not isinstance(a, Literal) and call.dtype.is_float
    return call.replace(args=(b, a)) if swap else None


def _divide(call: Call, _: Target) -> Expr | None:
    """No vector unit divides integers. A float of twice their width gives the exact quotient."""
    if call.lanes == 1 or not call.dtype.is_integer:
        return None
    a, b = call.args
    real, whole = (f32, i32) if call.dtype.bits < i32.bits else (f64, call.dtype)
    # The lowest integer over -1 wraps around, which a conversion would not.
    negates = ew.equal(b, -1) if call.dtype.lowest < 0 else as_expr(False)
    divisor = where(ew.equal(b, 0) | negates, 1, b)
    exact = Call(TRUNCATE, (ew.cast(a, real) / ew.cast(divisor, real),), ew.To(whole))
    return where(ew.equal(b, 0), 0, where(negates, -a, ew.cast(exact, call.dtype)))


def _cast(call: Call, target: Target) -> Expr | None:
    (x,), to = call.args, call.dtype
    if to is boolean:
        return ew.not_equal(x, 0)
    if x.dtype is boolean:
        return where(x, literal(1, to), 0)
    if not (x.dtype.is_float and to.is_integer):
        return instructions.convert_bytes(target, x, to)
    # The bound above is a power of two, which a float holds exactly. NaN passes neither test.
    inside, above = (x > to.lowest) & (x < to.highest + 1), x >= to.highest + 1
    wide = to if to.bits >= i32.bits else i32
    exact = Call(TRUNCATE, (where(inside, x, 0),), ew.To(wide))
    return ew.cast(where(above, to.highest, where(x <= to.lowest, to.lowest, exact)), to)


for _op in (
    ew.exp,
    ew.expm1,
    ew.log,
    ew.log1p,
    ew.tanh,
    ew.sinh,
    ew.cosh,
    ew.asinh,
    ew.acosh,
    ew.atanh,
    ew.erf,
    ew.rint,
    ew.floor,
    ew.ceil,
    ew.trunc,
):
    _by_polynomial(_op, getattr(polynomials, _op.name))
for _op in (ew.tan, ew.asin, ew.acos, ew.atan):
    _by_polynomial(_op, getattr(trigonometry, _op.name))
_for_floats(ew.sin, lambda call, target: trigonometry.sin(*call.args, has_fma=target.has_fma))
_for_floats(ew.cos, lambda call, target: trigonometry.cos(*call.args, has_fma=target.has_fma))
_for_floats(ew.power, _power)
instructions.above.set(LOWERING, instructions.lower_above)
narrow.from_f16.set(LOWERING, narrow.lower_from_f16)
narrow.to_f16.set(LOWERING, narrow.lower_to_f16)
ew.divide.set(VECTORIZABLE, lambda dtype: dtype.is_float or dtype.bits <= i32.bits)
ew.divide.set(LOWERING, _divide)
ew.fma.set(LOWERING, _fma)
ew.maximum.set(LOWERING, _constant_first)
ew.minimum.set(LOWERING, _constant_first)
ew.isnan.set(LOWERING, lambda call, _: ew.not_equal(call.args[0], call.args[0]))
ew.convert.set(LOWERING, _cast)
