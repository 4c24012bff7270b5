"""Converters of the domain `com.microsoft`, which ONNX Runtime's tools write."""

from ferrule.frontend.onnx.converters.microsoft import (  # noqa: F401
    decoding,
    dynamic,
    experts,
    layers,
    qlinear,
    quantization,
    transformers,
)
