"""Converters of the default domain, `ai.onnx`."""

from ferrule.frontend.onnx.converters.standard import (  # noqa: F401
    activations,
    attention,
    casts,
    control,
    conv_transpose,
    einsum,
    elementwise,
    indexing,
    layers,
    movement,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    shapes,
    signals,
)
