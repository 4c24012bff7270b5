"""How the scalar intrinsics become operations that C can spell."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import VECTORIZABLE, Call, Expr, Literal, Op, boolean, f32, i32, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import TRUNCATE
from ferrule.kernels import instructions, narrow, polynomials, trigonometry
from ferrule.ops.attributes import LOWERING
from ferrule.target import Target


def _for_floats(op: Op, lowering: Callable[[Call, Target], Expr | None]) -> None:
    """Gives an operator a vector form for `f32`. The C library computes the other dtypes."""
    op.set(VECTORIZABLE, lambda dtype: dtype is f32)
    op.set(LOWERING, lambda call, target: lowering(call, target) if call.dtype is f32 else None)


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
ew.fma.set(LOWERING, _fma)
ew.maximum.set(LOWERING, _constant_first)
ew.minimum.set(LOWERING, _constant_first)
ew.isnan.set(LOWERING, lambda call, _: ew.not_equal(call.args[0], call.args[0]))
ew.convert.set(LOWERING, _cast)
