"""Folding constant scales and shifts into the weights before them. Batch norm is the usual case."""

from __future__ import annotations

import numpy as np

from ferrule.core import structural_equal
from ferrule.ir import Call, Constant, Expr, Function, Module, constant
from ferrule.ir import elementwise as ew
from ferrule.ops import Conv, Matmul
from ferrule.ops.machinery.folding import value_of
from ferrule.passes.graph.simplify import SIMPLIFICATIONS
from ferrule.rewrite import rewrite, rule, used_once


def fold_scales(module: Module) -> Module:
    """`(conv(x, w) + b) * s + t` becomes `conv(x, w * s) + (b * s + t)`, and likewise a matmul."""
    rules = (*SIMPLIFICATIONS, _scale_weights, _merge_biases)
    return module.map(Function, lambda function: rewrite(function, rules))


def _filter_axes(layer: Expr) -> tuple[int, int] | None:
    """Which axis of a layer's result and of its constant weights counts the filters."""
    match layer:
        case Call(args=(_, Constant() as weight), attrs=attrs) if layer.dtype.is_float:
            if isinstance(attrs, Conv):
                return attrs.split(range(layer.rank))[1], 0
            if isinstance(attrs, Matmul):
                return layer.rank - 1, weight.rank - 1
    return None


def _split_bias(value: Expr) -> tuple[Expr, Expr | None]:
    match value:
        case Call(ew.add, (layer, bias)) if value_of(bias) is not None:
            return layer, bias
    return value, None


@rule(ew.multiply)
def _scale_weights(call: Call) -> Expr | None:
    biased, factor = call.args
    layer, bias = _split_bias(biased)
    axes, scale = _filter_axes(layer), value_of(factor)
    if axes is None or scale is None or not used_once(biased, layer):
        return None
    if not structural_equal(layer.type, call.type):
        return None
    assert isinstance(layer, Call)
    x, weight = layer.args
    assert isinstance(weight, Constant)
    if scale.size != scale.reshape((1,) * (layer.rank - scale.ndim) + scale.shape).shape[axes[0]]:
        return None
    with np.errstate(all="ignore"):
        scaled = weight.array * scale.reshape((-1,) + (1,) * (weight.rank - 1 - axes[1]))
    if not np.isfinite(scaled).all():
        return None
    result = layer.replace(args=(x, constant(scaled, copy=False)))
    return result if bias is None else result + bias * factor


@rule(ew.add)
def _merge_biases(call: Call) -> Expr | None:
    biased, second = call.args
    layer, first = _split_bias(biased)
    if first is None or value_of(second) is None or _filter_axes(layer) is None:
        return None
    return layer + (first + second) if used_once(biased) else None
