"""ONNX Runtime's Python interface, so that `import ferrule.session as ort` can stand in for it."""

from ferrule.session.binding import IOBinding, OrtValue
from ferrule.session.descriptions import ModelMetadata, NodeArg
from ferrule.session.inference import InferenceSession
from ferrule.session.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
