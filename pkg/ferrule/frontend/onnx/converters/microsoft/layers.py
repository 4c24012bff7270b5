"""Converters of the float layers that ONNX Runtime's optimiser fuses with their activations."""

from __future__ import annotations

from collections.abc import Mapping

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.containers.values import as_tensor
from ferrule.frontend.onnx.building.registry import converter, find_converter
from ferrule.frontend.onnx.building.tensors import Ints
from ferrule.frontend.onnx.converters.standard import layers
from ferrule.ir import Expr
from ferrule.ir import elementwise as ew

_COEFFICIENTS = {
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "Relu": (),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}
"""The standard operators that may be fused, with their attributes."""
_OPSET_WITH_CLIP_ATTRIBUTES = 10


def _activated(x: Expr, name: str, coefficients: Mapping[str, float | None]) -> Expr:
    if not name:
        return x
    activation = find_converter("", name, _OPSET_WITH_CLIP_ATTRIBUTES)
    if activation is None or name not in _COEFFICIENTS:
        raise UnsupportedError(f"the activation {name!r} is not supported")
    given = {key: coefficients.get(key) for key in _COEFFICIENTS[name]}
    attributes = {key: value for key, value in given.items() if value is not None}
    return as_tensor(activation([x], attributes, 1)[0])


@converter("FusedConv", domain="com.microsoft", widened=True)
def fused_conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    residual: Expr | None = None,
    *,
    activation: str = "",
    activation_params: tuple[float, ...] = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    names = _COEFFICIENTS.get(activation, ())
    if len(activation_params) < len(names):
        raise ModelError(f"{activation} needs activation_params for {' and '.join(names)}")
    y = layers.conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    y = y if residual is None else ew.add(*aligned(y, residual))
    return _activated(y, activation, dict(zip(names, activation_params, strict=False)))


@converter("FusedGemm", domain="com.microsoft", widened=True)
def fused_gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    y = layers.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    coefficients = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(y, activation, coefficients)
