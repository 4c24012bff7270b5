"""How the scalar intrinsics become operations that C can spell."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import (
    VECTORIZABLE,
    Call,
    Expr,
    Literal,
    Op,
    boolean,
    f32,
    f64,
    i32,
    i64,
    literal,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import TRUNCATE, splat
from ferrule.kernels import instructions
from ferrule.kernels.functions import (
    doubles,
    identities,
    narrow,
    polynomials,
    quotients,
    trigonometry,
)
from ferrule.ops.machinery.attributes import LOWERING
from ferrule.target import Target

_Formula = Callable[[Expr], Expr]


def _by_formulas(op: Op, single: Callable[[Call, Target], Expr], double: _Formula) -> None:
    """Gives a function its vector forms. Without vectors, `f64` is the C library's."""

    def lower(call: Call, target: Target) -> Expr | None:
        if call.dtype is f32:
            return single(call, target)
        return double(*call.args) if call.dtype is f64 and target.vector_bytes else None

    op.set(VECTORIZABLE, lambda dtype: dtype in (f32, f64))
    op.set(LOWERING, lower)


def _on_any_target(formula: _Formula) -> Callable[[Call, Target], Expr]:
    return lambda call, _: formula(*call.args)


def _wave(call: Call, target: Target) -> Expr:
    formula = trigonometry.sin if call.op is ew.sin else trigonometry.cos
    return formula(*call.args, has_fma=target.has_fma)


def _power(call: Call, target: Target) -> Expr | None:
    """A core without vectors often lacks doubles too, and does better with the C library."""
    return polynomials.power(*call.args) if call.dtype is f32 and target.vector_bytes else None


def _fma(call: Call, target: Target) -> Expr | None:
    a, b, c = call.args
    return None if target.has_fma else a * b + c


def _constant_first(call: Call, _: Target) -> Expr | None:
    """The test of the first operand for NaN then folds away, which leaves one instruction."""
    a, b = call.args
    swap = isinstance(b, Literal) and not isinstance(a, Literal) and call.dtype.is_float
    return call.replace(args=(b, a)) if swap else None


def _select(call: Call, _: Target) -> Expr | None:
    """A mask has 32-bit lanes. Between 64-bit values it would be narrowed and widened again."""
    condition, *values = call.args
    if call.lanes == 1 or call.dtype.bits != i64.bits or condition.lanes == 1:
        return None
    match condition:
        case Call(ew.equal | ew.less | ew.less_equal as op, compared):
            if compared[0].dtype is call.dtype:
                args = (splat(x, call.lanes) for x in (*compared, *values))
                return instructions.helper(f"if_{op.name}", *args)
    return None


def _division(call: Call, _: Target) -> Expr | None:
    if call.lanes == 1:
        return None
    if call.dtype.is_integer:
        return quotients.of_integers(call)
    return quotients.remainder_of_floats(call) if call.op is ew.remainder else None


def _cast(call: Call, target: Target) -> Expr | None:
    (x,), to = call.args, call.dtype
    if to is boolean:
        return ew.not_equal(x, 0)
    if x.dtype is boolean:
        return where(x, literal(1, to), 0)
    if not (x.dtype.is_float and to.is_integer):
        return instructions.convert_bytes(target, x, to)
    if to.bits < i32.bits:
        number = where(ew.isnan(x), 0, x)
        clamped = ew.minimum(to.highest, ew.maximum(to.lowest, number))
        return ew.cast(Call(TRUNCATE, (clamped,), ew.To(i32)), to)
    if to is i64 and call.lanes > 1:
        # Few CPUs convert vectors to 64 bits, and few floats need so many.
        is_small = ew.absolute(x) < -i32.lowest
        small = Call(TRUNCATE, (where(is_small, x, 0),), ew.To(i32))
        return quotients.unless_any(~is_small, call, ew.cast(small, to))
    # The bound above is a power of two, which a float holds exactly. NaN passes neither test.
    inside, above = (x > to.lowest) & (x < to.highest + 1), x >= to.highest + 1
    exact = Call(TRUNCATE, (where(inside, x, 0),), ew.To(to))
    return where(above, to.highest, where(x <= to.lowest, to.lowest, exact))


for _op in (ew.exp, ew.expm1, ew.log, ew.tanh, ew.sinh, ew.cosh, ew.erf):
    _by_formulas(_op, _on_any_target(getattr(polynomials, _op.name)), getattr(doubles, _op.name))
for _op in (ew.asin, ew.acos, ew.atan):
    _by_formulas(_op, _on_any_target(getattr(trigonometry, _op.name)), getattr(doubles, _op.name))
for _op in (ew.sin, ew.cos):
    _by_formulas(_op, _wave, getattr(doubles, _op.name))
for _op in (ew.rint, ew.floor, ew.ceil, ew.trunc, ew.log1p, ew.asinh, ew.acosh, ew.atanh, ew.tan):
    _by_formulas(_op, _on_any_target(getattr(identities, _op.name)), getattr(identities, _op.name))
for _op in (ew.divide, ew.floor_divide, ew.modulo):
    _op.set(VECTORIZABLE, lambda _: True)
    _op.set(LOWERING, _division)
ew.remainder.set(VECTORIZABLE, lambda dtype: dtype.is_integer or dtype is f32)
ew.remainder.set(LOWERING, _division)
ew.power.set(VECTORIZABLE, lambda dtype: dtype is f32)
ew.power.set(LOWERING, _power)
instructions.above.set(LOWERING, instructions.lower_above)
narrow.from_f16.set(LOWERING, narrow.lower_from_f16)
narrow.to_f16.set(LOWERING, narrow.lower_to_f16)
ew.select.set(LOWERING, _select)
ew.fma.set(LOWERING, _fma)
ew.maximum.set(LOWERING, _constant_first)
ew.minimum.set(LOWERING, _constant_first)
ew.isnan.set(LOWERING, lambda call, _: ew.not_equal(call.args[0], call.args[0]))
ew.convert.set(LOWERING, _cast)
