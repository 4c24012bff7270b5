"""Turning quantised layers into integer products, with cheap requantisation between them."""

from __future__ import annotations

from ferrule.arith import can_prove, size_of
from ferrule.ir import Call, Expr, Function, Module, cast, constant, f32, i32
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.kernels.products import activation_bytes
from ferrule.ops import Conv, Matmul, Pool, Reducer, relu, reshape
from ferrule.ops.machinery.attributes import FLOPS
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import as_dequantize
from ferrule.ops.quantization import (
    Dequantize,
    Quantize,
    center,
    dequantize,
    rounds_by_addition,
    whole_steps,
)
from ferrule.ops.tuned.integer import flip_sign, unflipped
from ferrule.passes.analysis.dataflow import attribute
from ferrule.passes.graph.simplify import SIMPLIFICATIONS
from ferrule.passes.quantization.tabulation import ByteFunction
from ferrule.rewrite import PassContext, rewrite, rule, used_once

_DEEPEST_SUM = 2**31 // 255**2
"""Past this many products of bytes, a sum could overflow `i32`."""
_DEEPEST_EPILOGUE = 3
_CHEAP = (Quantize.op, Dequantize.op, relu, ew.minimum, ew.maximum, ew.add, ew.multiply)
_USUAL_SCALES = (1e-30, 1e30)
"""Within these, no product of a scale and a level overflows or loses bits as a subnormal."""


def multiply_as_integers(module: Module) -> Module:
    """A layer on dequantised inputs and weights becomes an integer one, dequantised after."""
    return module.map(Function, lambda function: rewrite(function, (_integer_layer,)))


def fuse_requantization(module: Module) -> Module:
    """Merges the scales after each integer product, and stores bytes as the target takes them.

    Only the merging can change a level, and by no more than one step.
    """
    rules = (
        *SIMPLIFICATIONS,
        _same_levels,
        _merge_scales,
        _store_flipped,
        _tabulate,
        _read_unflipped,
        _dequantize_at_once,
        _pool_bytes,
    )
    return module.map(Function, lambda function: rewrite(function, rules))


def _linear_bytes(value: Expr) -> tuple[Expr, Expr, Expr] | None:
    """The bytes, the `f32` scale and the zero point, if `value` is dequantised with no blocks."""
    match as_dequantize(value):
        case Call(args=(levels, scale, zero), attrs=Dequantize(block=1, codebook=())):
            if levels.dtype in (i8, u8) and zero.dtype is levels.dtype and scale.dtype is f32:
                return levels, scale, zero
    return None


def _number(parameter: Expr) -> float | None:
    """The value of a parameter that is one known number."""
    array = value_of(parameter)
    return None if array is None or array.size != 1 else float(array.item())


def _varies_only_on(parameter: Expr, axis: int) -> bool:
    return all(size == 1 for a, size in enumerate(parameter.shape) if a != axis)


@rule(Conv.op, Matmul.op)
def _integer_layer(call: Call) -> Expr | None:
    left, right = map(_linear_bytes, call.args)
    if left is None or right is None:
        return None
    (x, x_scale, x_zero), (weight, weight_scale, weight_zero) = left, right
    if isinstance(call.attrs, Conv):
        weight_axis, axis = 0, call.attrs.split(range(call.rank))[1]
        depth = size_of(weight.shape[1:])
    else:
        weight_axis, axis, depth = weight.rank - 1, call.rank - 1, weight.shape[-2]
    filters = weight_scale.shape[weight_axis] if weight_scale.rank else 1
    per_tensor = size_of(x_scale.shape) == size_of(x_zero.shape) == 1
    by_filter = all(_varies_only_on(p, weight_axis) for p in (weight_scale, weight_zero))
    if not (per_tensor and by_filter and can_prove(depth <= _DEEPEST_SUM)):
        return None
    sums = call.replace(args=(center(x, x_zero), center(weight, weight_zero)))
    scale = reshape(weight_scale, with_item([1] * call.rank, axis, filters))
    return dequantize(sums, scale * reshape(x_scale, ()))


@rule(Quantize.op)
def _same_levels(call: Call) -> Expr | None:
    """quantize(dequantize(q, scale, zero), scale, zero) -> q"""
    x, scale, zero = call.args
    if (source := _linear_bytes(x)) is None or source[0].dtype is not call.dtype:
        return None
    step, point = _number(scale), _number(zero)
    is_usual = step is not None and _USUAL_SCALES[0] < step < _USUAL_SCALES[1]
    same = point is not None and (step, point) == (_number(source[1]), _number(source[2]))
    return source[0] if is_usual and same else None


def _scaled_sums(value: Expr) -> tuple[Expr, Expr] | None:
    """The sums and their known scale, if `value` is a dequantised integer product."""
    match value:
        case Call(args=(sums, scale, zero), attrs=Dequantize(block=1)) if sums.dtype is i32:
            if attribute(sums, FLOPS) and value_of(scale) is not None and _number(zero) == 0:
                return sums, scale
    return None


def _divided(value: Expr, step: float, depth: int = 0) -> Expr | None:
    """`value / step` with no division, if `value` is an integer product with a cheap epilogue."""
    if found := _scaled_sums(value):
        return dequantize(found[0], found[1] / step)
    if depth == _DEEPEST_EPILOGUE or not isinstance(value, Call):
        return None
    if value.op is relu:
        inner = _divided(value.args[0], step, depth + 1)
        return None if inner is None else relu(inner)
    for product, other in (value.args, value.args[::-1]) if value.op is ew.add else ():
        term = other / step if value_of(other) is not None else other * (1 / step)
        if found := _scaled_sums(product):
            return ew.fma(cast(found[0], f32), found[1] / step, term)
        if (inner := _divided(product, step, depth + 1)) is not None:
            return inner + term
    return None


@rule(Quantize.op)
def _merge_scales(call: Call) -> Expr | None:
    x, scale, zero = call.args
    step = _number(scale)
    if step is None or step == 1 or not _USUAL_SCALES[0] < step < _USUAL_SCALES[1]:
        return None
    steps = _divided(x, step) if rounds_by_addition(x, zero) else None
    return None if steps is None else call.replace(args=(steps, constant(1, f32), zero))


@rule(Quantize.op)
def _store_flipped(call: Call) -> Expr | None:
    """Quantises to the sign of byte that the target multiplies, and then flips the sign back.

    Most readers cancel that flip, so it costs nothing.
    """
    x, scale, zero = call.args
    if call.dtype not in (i8, u8) or call.dtype is activation_bytes(PassContext.current().target):
        return None
    return flip_sign(call.replace(args=(x, scale, flip_sign(zero))))


@rule(Quantize.op)
def _tabulate(call: Call) -> Expr | None:
    """An activation from bytes to bytes becomes a table, unless it is only scaled and clamped."""
    function = ByteFunction.match(call) if call.dtype in (i8, u8) else None
    if function is None or all(inner.op in _CHEAP for inner in function.calls):
        return None
    return function.look_up(function.values())


@rule(Dequantize.op, center)
def _read_unflipped(call: Call) -> Expr | None:
    """center(flip_sign(q), zero) -> center(q, flip_sign(zero))"""
    levels, *parameters = call.args
    position = 0 if call.op is center else 1
    stored, zero = unflipped(levels), parameters[position]
    is_linear = not (isinstance(call.attrs, Dequantize) and call.attrs.codebook)
    if stored is None or zero.dtype is not levels.dtype or not is_linear:
        return None
    return call.replace(args=(stored, *with_item(parameters, position, flip_sign(zero))))


@rule(ew.add)
def _dequantize_at_once(call: Call) -> Expr | None:
    """A term that is quantised only to be dequantised is just clamped and rounded."""
    for position, term in enumerate(call.args):
        match term:
            case Call(
                args=(Call(args=(x, step, zero), attrs=Quantize(block=1)) as levels, scale, same),
                attrs=Dequantize(block=1, codebook=()),
            ) if used_once(term, levels) and rounds_by_addition(x, zero) and term.dtype is f32:
                if _number(zero) is not None and _number(zero) == _number(same):
                    rounded = whole_steps(x / step, zero) * scale
                    return call.replace(args=with_item(call.args, position, rounded))
    return None


@rule(Pool.op)
def _pool_bytes(call: Call) -> Expr | None:
    """Dequantising keeps order, so the largest cell can be found among the bytes."""
    pool = call.attrs
    assert isinstance(pool, Pool)
    window = pool.window
    touches_input = set(window.dilations) == {1} and all(
        isinstance(pad, int) and pad < size
        for pad, size in zip(window.before + window.after, window.sizes * 2, strict=True)
    )
    source = _linear_bytes(call.args[0])
    if source is None or pool.reducer is not Reducer.MAX or not touches_input:
        return None
    levels, scale, zero = source
    is_rising = (_number(scale) or 0) > 0 and _number(zero) is not None
    return dequantize(pool(levels), scale, zero) if is_rising else None
