"""Recognising what exporters spell out: layer, instance and RMS norm, GELU and log-softmax."""

from __future__ import annotations

import math

from ferrule.arith import is_index, same, size_of
from ferrule.core import structural_equal
from ferrule.ir import Call, Expr, Function, Literal, Module
from ferrule.ir import elementwise as ew
from ferrule.ops import GroupNorm, Reduce, Reducer, gelu, gelu_tanh, normalize, softmax
from ferrule.ops.activations import GELU_CUBIC, GELU_SCALE
from ferrule.rewrite import rewrite, rule

_DEEPEST_PRODUCT = 4


def recover_composites(module: Module) -> Module:
    """Replaces spelled-out normalisations and activations by the operators that have kernels."""
    return module.map(Function, lambda function: rewrite(function, (_norm, _gelu, _log_softmax)))


def _is_about(value: float, expected: float) -> bool:
    """Whether a number is close to a constant, which exporters write with six digits or more."""
    return math.isclose(value, expected, rel_tol=1e-5)


def factors_of(value: Expr, whole: Expr | None = None, depth: int = 0) -> tuple[float, list[Expr]]:
    """`value` as a number times other values, among which `whole` is not taken apart."""
    match value:
        case Literal(scale):
            return scale, []
        case _ if value is whole or depth == _DEEPEST_PRODUCT:
            pass
        case Call(ew.multiply, (a, b)):
            (s, left), (t, right) = (factors_of(side, whole, depth + 1) for side in (a, b))
            return s * t, left + right
        case Call(ew.divide, (a, Literal(divisor))) if divisor != 0:
            scale, rest = factors_of(a, whole, depth + 1)
            return scale / divisor, rest
    return 1, [value]


def _is_product(value: Expr, scale: float, x: Expr, *others: Expr) -> bool:
    found, factors = factors_of(value, x)
    return _is_about(found, scale) and sorted(map(id, factors)) == sorted(map(id, (x, *others)))


def _mean_operand(value: Expr) -> tuple[Expr, int] | None:
    """`(x, axis)` if `value` is the mean of `x` over that axis and all those after it."""
    match factors_of(value):
        case scale, [Call(args=(x,), attrs=Reduce(Reducer.SUM, axes))]:
            count = size_of(x.shape[axes[0] :])
            trailing = len(axes) == x.rank - axes[0]
            if trailing and isinstance(count, int) and math.isclose(scale * count, 1, rel_tol=1e-7):
                return x, axes[0]
        case 1, [
            Call(
                ew.divide,
                (Call(args=(x,), attrs=Reduce(Reducer.SUM, axes)), Call(ew.convert, (divisor,))),
            )
        ]:
            trailing = len(axes) == x.rank - axes[0]
            if trailing and is_index(divisor) and same(divisor, size_of(x.shape[axes[0] :])):
                return x, axes[0]
    return None


@rule(ew.divide, ew.multiply)
def _norm(call: Call) -> Expr | None:
    """d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x)"""
    match call:
        case (
            Call(ew.divide, (d, Call(ew.sqrt, (radicand,))))
            | Call(ew.multiply, (d, Call(ew.divide, (Literal(1.0), Call(ew.sqrt, (radicand,))))))
            | Call(ew.multiply, (Call(ew.divide, (Literal(1.0), Call(ew.sqrt, (radicand,)))), d))
            | Call(ew.multiply, (d, Call(ew.power, (radicand, Literal(-0.5)))))
        ):
            pass
        case _:
            return None
    match radicand:
        case Call(ew.add, (variance, Literal(epsilon))) if found := _mean_operand(variance):
            squares, axis = found
        case _:
            return None
    if not _is_product(squares, 1, d, d) or not structural_equal(d.type, call.type):
        return None
    match d:
        case Call(ew.subtract, (x, mean)) if _mean_operand(mean) == (x, axis):
            if axis == 2 and x.rank > 3 and isinstance(x.shape[1], int) and x.shape[1] > 0:
                return GroupNorm(x.shape[1], epsilon)(x)
            return normalize(x, axis, epsilon=epsilon)
    return normalize(d, axis, epsilon=epsilon, centered=False)


@rule(ew.multiply, ew.divide)
def _gelu(call: Call) -> Expr | None:
    """x / 2 * (1 + erf(x / sqrt(2))), or its approximation by tanh, however it is bracketed"""
    for gate in factors_of(call)[1]:
        match gate:
            case Call(ew.add, (Call(ew.erf, (Call(args=(x, Literal())) as inner,)), Literal(1.0))):
                if _is_product(inner, math.sqrt(0.5), x) and _is_product(call, 0.5, x, gate):
                    return gelu(x)
            case Call(ew.add, (Call(ew.tanh, (inner,)), Literal(1.0))):
                if (y := _cubic_operand(inner)) is not None and _is_product(call, 0.5, y, gate):
                    return gelu_tanh(y)
    return None


@rule(ew.subtract)
def _log_softmax(call: Call) -> Expr | None:
    """d - log(sum(exp(d))), where d is x - max(x)"""
    match call.args:
        case (
            Call(ew.subtract, (x, Call(args=(rows,), attrs=Reduce(Reducer.MAX, (axis,))))) as d,
            Call(ew.log, (Call(args=(Call(ew.exp, (power,)),), attrs=Reduce(Reducer.SUM, axes)),)),
        ) if rows is x and power is d and axes == (axis,):
            return softmax(x, axis, log=True)
    return None


def _cubic_operand(value: Expr) -> Expr | None:
    match factors_of(value):
        case scale, [Call(ew.add, (a, b))] if _is_about(scale, GELU_SCALE):
            for x, cube in ((a, b), (b, a)):
                if _is_product(cube, GELU_CUBIC, x, x, x):
                    return x
    return None
