"""Converters of activation functions."""

from __future__ import annotations

from ferrule import ops
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import clamp
from ferrule.ir import Expr, cast, f64, where
from ferrule.ir import elementwise as ew


@converter("Relu")
def relu(x: Expr) -> Expr:
    return ops.relu(x)


@converter("Sigmoid")
def sigmoid(x: Expr) -> Expr:
    return ops.sigmoid(x)


@converter("LeakyRelu", widened=True)
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return where(x < 0, x * alpha, x)


@converter("PRelu")
def parametric_relu(x: Expr, slope: Expr) -> Expr:
    x, slope = aligned(x, slope)
    return where(x < 0, x * slope, x)


@converter("ThresholdedRelu", widened=True)
def thresholded_relu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x > alpha, x, 0)


@converter("Elu", widened=True)
def elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x < 0, alpha * ew.expm1(x), x)


@converter("Selu", widened=True)
def selu(x: Expr, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Expr:
    return gamma * elu(x, alpha=alpha)


@converter("Celu", widened=True)
def celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return where(x < 0, alpha * ew.expm1(x / alpha), x)


@converter("HardSigmoid", widened=True)
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return clamp(x * alpha + beta, 0, 1)


@converter("HardSwish", widened=True)
def hard_swish(x: Expr) -> Expr:
    return x * hard_sigmoid(x, alpha=1 / 6)


@converter("Softplus", widened=True)
def softplus(x: Expr) -> Expr:
    return ops.relu(x) + ew.log1p(ew.exp(-ew.absolute(x)))


@converter("Softsign", widened=True)
def softsign(x: Expr) -> Expr:
    return x / (1 + ew.absolute(x))


@converter("Mish", widened=True)
def mish(x: Expr) -> Expr:
    return x * ew.tanh(softplus(x))


@converter("Gelu")
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    is_exact = one_of("approximate", approximate, "none", "tanh") == "none"
    return ops.gelu(x) if is_exact else ops.gelu_tanh(x)


@converter("Shrink", widened=True)
def shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    real = x if x.dtype.is_float else cast(x, f64)
    return cast(where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)), x.dtype)
