"""Converters of the domain `com.microsoft`, which ONNX Runtime's tools write."""

from ferrule.frontend.onnx.converters.microsoft import decoding, experts, quantization, transformers  # noqa: F401
