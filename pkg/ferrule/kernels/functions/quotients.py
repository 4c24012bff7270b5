"""Exact quotients and remainders of vectors, by way of floats that are twice as wide.

No vector unit divides integers. Lanes that are too large for a float are done one at a time.
"""

from __future__ import annotations

import math

from ferrule.ir import Call, Conditional, Expr, as_expr, f32, f64, i32, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import TRUNCATE, lane, splat, vector_of
from ferrule.kernels.functions.identities import with_sign_of
from ferrule.kernels.instructions import any_lane

_LARGEST_MULTIPLE = 2.0**24
"""Up to this, an `f64` quotient of two `f32` never rounds up to a whole number."""


def unless_any(is_hard: Expr, call: Call, easy: Expr) -> Expr:
    """`easy`, or `call` on each lane by itself if any lane is hard."""
    by_lane = vector_of(
        lambda i: call.replace(args=tuple(lane(x, i) for x in call.args)), call.lanes
    )
    return Conditional(any_lane(splat(is_hard, call.lanes)), by_lane, easy)


def _quotient(a: Expr, b: Expr) -> Expr:
    """`divide` for integers of up to 32 bits."""
    real, whole = (f32, i32) if a.dtype.bits < i32.bits else (f64, a.dtype)
    # The lowest integer over -1 wraps around, which a conversion would not.
    negates = ew.equal(b, -1) if a.dtype.lowest < 0 else as_expr(False)
    divisor = where(ew.equal(b, 0) | negates, 1, b)
    exact = Call(TRUNCATE, (ew.cast(a, real) / ew.cast(divisor, real),), ew.To(whole))
    return where(ew.equal(b, 0), 0, where(negates, -a, ew.cast(exact, a.dtype)))


def of_integers(call: Call) -> Expr:
    """`divide`, `remainder`, `floor_divide` or `modulo`."""
    a, b = (splat(x, call.lanes) for x in call.args)
    if call.dtype.bits > i32.bits:
        # Values of up to 30 bits leave no high bit once they have been moved above zero.
        shift = 2**30 if call.dtype.lowest < 0 else 0
        bits = (a + shift) | (b + shift)
        is_large = ew.not_equal(ew.cast(bits >> 32, i32) | (ew.cast(bits, i32) >> 31), 0)
        small = call.replace(args=(ew.cast(a, i32), ew.cast(b, i32)))
        return unless_any(is_large, call, ew.cast(small, call.dtype))
    quotient = _quotient(a, b)
    rest = where(ew.equal(b, 0), 0, a - quotient * b)
    if call.op in (ew.floor_divide, ew.modulo) and call.dtype.lowest < 0:
        is_above = ew.not_equal(rest, 0) & ((a ^ b) < 0)
        quotient, rest = where(is_above, quotient - 1, quotient), where(is_above, rest + b, rest)
    return quotient if call.op in (ew.divide, ew.floor_divide) else rest


def remainder_of_floats(call: Call) -> Expr:
    """`remainder` for `f32`."""
    a, b = (splat(x, call.lanes) for x in call.args)
    size, period = ew.absolute(a), ew.absolute(b)
    is_easy = (size < period * _LARGEST_MULTIPLE) & (period < math.inf)
    x, y = ew.cast(where(is_easy, size, 0), f64), ew.cast(where(is_easy, period, 1), f64)
    multiple = ew.cast(Call(TRUNCATE, (x / y,), ew.To(i32)), f64)
    return unless_any(~is_easy, call, with_sign_of(ew.cast(x - multiple * y, f32), a))
