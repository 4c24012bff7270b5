"""Activations that are worth keeping whole, for their accuracy or for backends to match."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ferrule.ir import Array, Call, Expr, Intrinsic, Kind, f32
from ferrule.ir import elementwise as ew
from ferrule.kernels.functions import polynomials
from ferrule.ops.machinery.attributes import IMPLEMENT, LOWERING
from ferrule.target import Target

GELU_CUBIC = 0.044715
GELU_SCALE = math.sqrt(2 / math.pi)

_erfc = np.vectorize(math.erfc, otypes=[float])


def _activation(
    name: str,
    accepts: Kind,
    evaluate: Callable[[Array], Array],
    lowering: Callable[[Expr], Expr],
    slope: Callable[[Expr, Expr], Expr],
) -> Intrinsic:
    """Declares an activation. `slope` gives its derivative, from the result and the argument."""
    op = Intrinsic(
        name, 1, accepts, evaluate, vectorizable=Kind.ANY, adjoint=lambda g, y, x: g * slope(y, x)
    )
    op.set(LOWERING, lambda call, _: lowering(*call.args))
    return op


def _logistic(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x.astype(np.float64))))


def _normal_cdf(x: Expr) -> Expr:
    return 0.5 * (1 + ew.erf(x * math.sqrt(0.5)))


def _gelu_tanh_logit(x: Expr) -> Expr:
    return x * ew.fma(x * x, 2 * GELU_SCALE * GELU_CUBIC, 2 * GELU_SCALE)


def _gelu_tanh_slope(_: Expr, x: Expr) -> Expr:
    gate = sigmoid(_gelu_tanh_logit(x))
    return gate + x * gate * (1 - gate) * (2 * GELU_SCALE) * (1 + 3 * GELU_CUBIC * x * x)


relu = _activation(
    "relu",
    Kind.NUMBER,
    lambda x: np.maximum(x, 0),
    lambda x: ew.maximum(0, x),
    lambda _, x: ew.cast(x > 0, x.dtype),
)
"""`max(x, 0)`, on each element."""
sigmoid = _activation(
    "sigmoid", Kind.FLOAT, _logistic, polynomials.sigmoid, lambda y, _: y * (1 - y)
)
"""`1 / (1 + exp(-x))`, on each element."""
gelu = _activation(
    "gelu",
    Kind.FLOAT,
    lambda x: 0.5 * x * _erfc(x.astype(np.float64) * -math.sqrt(0.5)),
    lambda x: polynomials.gelu(x) if x.dtype is f32 else x * _normal_cdf(x),
    lambda _, x: _normal_cdf(x) + x * ew.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
)
"""`x` times the normal distribution function of `x`, on each element."""
gelu_tanh = _activation(
    "gelu_tanh",
    Kind.FLOAT,
    lambda x: x * _logistic(2 * GELU_SCALE * (x + GELU_CUBIC * x.astype(np.float64) ** 3)),
    lambda x: polynomials.gated(x, _gelu_tanh_logit(x)),
    _gelu_tanh_slope,
)
"""The approximation of `gelu` by `tanh`."""
silu = _activation(
    "silu",
    Kind.FLOAT,
    lambda x: x * _logistic(x),
    lambda x: polynomials.gated(x, x),
    lambda y, x: y + sigmoid(x) * (1 - y),
)


def _as_silu(product: Call, _: Target) -> Expr | None:
    """x * sigmoid(x) -> silu(x)

    This is done late, so that backends see the two operators that the model has.
    """
    for x, gate in (product.args, product.args[::-1]):
        if isinstance(gate, Call) and gate.op is sigmoid and gate.args[0] is x:
            return silu(x)
    return None


ew.multiply.set(IMPLEMENT, _as_silu)
