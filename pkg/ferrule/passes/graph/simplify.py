"""Constant folding and algebraic clean-up.

Apart from small powers, each rule gives the very same bits for every input, NaN and -0.0 included.
"""

from __future__ import annotations

import math

from ferrule.core import structural_equal
from ferrule.ir import (
    ELEMENTWISE,
    Call,
    Constant,
    Expr,
    Function,
    Module,
    Tuple,
    TupleItem,
    literal,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import broadcast_type
from ferrule.ops import (
    Broadcast,
    Concat,
    Conv,
    Pad,
    Reshape,
    Transpose,
    concat,
    relu,
    reshape,
    transpose,
)
from ferrule.ops.machinery.declaration import permuted
from ferrule.ops.machinery.folding import fold, value_of
from ferrule.ops.views import Restate, canonical
from ferrule.passes.analysis.dataflow import attribute, number
from ferrule.rewrite import rewrite, rule, used_once


def fold_constants(module: Module) -> Module:
    """Evaluates every call whose arguments are known."""
    return module.map(Function, lambda function: rewrite(function, (fold_any, _take_item)))


def simplify_graph(module: Module) -> Module:
    """Folds constants, removes identities, and merges chains of reshapes and transposes."""
    # Kernel selection uses the other rules, but may itself take padding out of a convolution.
    rules = (*SIMPLIFICATIONS, _absorb_padding)
    return module.map(Function, lambda function: rewrite(function, rules))


def _if_same_type(call: Call, value: Expr) -> Expr | None:
    return value if structural_equal(value.type, call.type) else None


@rule(Call)
def fold_any(call: Call) -> Expr | None:
    """Evaluates a call whose arguments are known, even if that widens a weight."""
    return fold(call, eagerly=True)


@rule(Call)
def _fold(call: Call) -> Expr | None:
    return fold(call)


@rule(TupleItem)
def _take_item(item: TupleItem) -> Expr | None:
    return item.source.items[item.position] if isinstance(item.source, Tuple) else None


@rule(Call)
def _shrink_operands(call: Call) -> Expr | None:
    """An elementwise call needs no tensor for one number, and broadcasts by itself."""
    if not attribute(call, ELEMENTWISE):
        return None
    for position, arg in enumerate(call.args):
        if (small := _smaller_operand(arg)) is not None:
            args = (*call.args[:position], small, *call.args[position + 1 :])
            if structural_equal(broadcast_type(args, call.dtype), call.type):
                return call.replace(args=args)
    return None


def _smaller_operand(value: Expr) -> Expr | None:
    match value:
        case Constant() if value.array.size == 1 and not math.isnan(value.array.item()):
            return literal(value.array.item(), value.dtype)
        case Call(Broadcast.op, (x,)):
            sizes = zip(x.shape, value.shape, strict=True)
            return x if all(old == 1 or structural_equal(old, new) for old, new in sizes) else None
    return None


@rule(ew.add, ew.multiply)
def _constant_last(call: Call) -> Expr | None:
    """c + x -> x + c"""
    a, b = call.args
    return call.replace(args=(b, a)) if value_of(a) is not None and value_of(b) is None else None


@rule(ew.subtract)
def _subtract_constant(call: Call) -> Expr | None:
    """x - c -> x + -c"""
    x, c = call.args
    return x + -c if value_of(c) is not None and call.dtype.is_float else None


@rule(ew.add, ew.subtract, ew.multiply, ew.divide, ew.power)
def _drop_identity(call: Call) -> Expr | None:
    """x * 1 -> x. Adding 0.0 to a float is kept, since it turns -0.0 into 0.0."""
    x, c = call.args
    identity = {ew.add: -0.0, ew.subtract: 0.0}.get(call.op, 1.0)  # type: ignore[call-overload]
    return _if_same_type(call, x) if structural_equal(c, literal(identity, call.dtype)) else None


@rule(ew.add)
def _merge_integer_constants(call: Call) -> Expr | None:
    """(x - a) + b -> x + (b - a), for integers. A zero point's correction then joins the bias."""
    match call.args:
        case (Call(ew.add | ew.subtract, (x, Constant() as a)) as inner, Constant() as b):
            if call.dtype.is_integer and a.shape[-1:] == b.shape[-1:] and used_once(inner):
                return x + inner.replace(args=(b, a)) if a.array.size == b.array.size else None
    return None


@rule(ew.divide)
def _divide_by_power_of_two(call: Call) -> Expr | None:
    """x / 8 -> x * 0.125"""
    x, divisor = call.args[0], number(call.args[1])
    if divisor is None or not call.dtype.is_float:
        return None
    mantissa, exponent = math.frexp(divisor)
    return x * (1 / divisor) if abs(mantissa) == 0.5 and abs(exponent) < 14 else None


@rule(ew.power)
def _small_power(call: Call) -> Expr | None:
    """x ** 2 -> x * x"""
    x, exponent = call.args[0], number(call.args[1])
    if exponent == 0.5 and not call.dtype.is_narrow:
        # A power differs from a root at minus infinity, and at -0.0.
        return ew.where(ew.equal(x, -math.inf), math.inf, ew.absolute(ew.sqrt(x)))
    return x * x if exponent == 2 else x * x * x if exponent == 3 else None


@rule(relu)
def _relu_twice(call: Call) -> Expr | None:
    (x,) = call.args
    return x if isinstance(x, Call) and x.op is relu else None


@rule(ew.select)
def _known_condition(call: Call) -> Expr | None:
    condition, then, otherwise = call.args
    known = value_of(condition)
    if known is None or known.any() != known.all():
        return None
    return _if_same_type(call, then if known.all() else otherwise)


@rule(Reshape.op)
def _merge_reshapes(call: Call) -> Expr | None:
    match call.args:
        case (Call(Reshape.op, (x,)),):
            return reshape(x, call.shape)
    return _if_same_type(call, call.args[0])


@rule(Transpose.op)
def _merge_transposes(call: Call) -> Expr | None:
    """Two transposes are one, and one that moves only axes of size 1 is a reshape."""
    (x,), attrs = call.args, call.attrs
    assert isinstance(attrs, Transpose)
    match x:
        case Call(args=(inner,), attrs=Transpose(perm)):
            return transpose(inner, permuted(perm, attrs.perm))
    moved = [axis for axis in attrs.perm if x.shape[axis] != 1]
    return reshape(x, call.shape) if moved == sorted(moved) else None


@rule(Broadcast.op, Restate.op)
def _to_same_shape(call: Call) -> Expr | None:
    return _if_same_type(call, call.args[0])


@rule(Concat.op)
def _drop_empty_parts(call: Call) -> Expr | None:
    assert isinstance(call.attrs, Concat)
    axis = call.attrs.axis
    parts = [part for part in call.args if part.shape[axis] != 0]
    return _if_same_type(call, concat(parts, axis)) if 0 < len(parts) < len(call.args) else None


@rule(Conv.op)
def _absorb_padding(call: Call) -> Expr | None:
    """Zeros around a convolution's input are its own padding, which needs no copy."""
    match call:
        case Call(
            args=(Call(args=(x, Constant() as fill), attrs=Pad(before, after)), weight),
            attrs=Conv(window) as conv,
        ) if fill.array == 0 and conv.split(before)[:2] == conv.split(after)[:2] == (0, 0):
            more = zip(
                window.before + window.after,
                conv.split(before)[2] + conv.split(after)[2],
                strict=True,
            )
            pads = canonical([own + added for own, added in more])
            wider = window.replace(before=pads[: window.rank], after=pads[window.rank :])
            return conv.replace(window=wider)(x, weight)
    return None


SIMPLIFICATIONS = (
    _fold,
    _take_item,
    _shrink_operands,
    _constant_last,
    _drop_identity,
    _subtract_constant,
    _merge_integer_constants,
    _divide_by_power_of_two,
    _small_power,
    _relu_twice,
    _known_condition,
    _merge_reshapes,
    _merge_transposes,
    _to_same_shape,
    _drop_empty_parts,
)
