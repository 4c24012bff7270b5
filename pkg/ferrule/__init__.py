"""Ferrule compiles neural networks to plain C.

Names load on first use, so that running a saved model imports neither onnx nor the passes.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.backends import Backend
    from ferrule.compiler import compile
    from ferrule.core import structural_equal, structural_hash
    from ferrule.errors import FerruleError
    from ferrule.export import export_c
    from ferrule.frontend.onnx import from_onnx
    from ferrule.frontend.pytorch import from_torch
    from ferrule.ir import Module, assert_structural_equal
    from ferrule.parser import load_module, parse
    from ferrule.passes.gradients.gradient import grad
    from ferrule.passes.options.binding import bind_params
    from ferrule.pipeline import partition
    from ferrule.runtime import Model, Stream, load
    from ferrule.session import InferenceSession
    from ferrule.target import Target

__all__ = [
    "Backend",
    "FerruleError",
    "InferenceSession",
    "Model",
    "Module",
    "Stream",
    "Target",
    "assert_structural_equal",
    "bind_params",
    "compile",
    "export_c",
    "from_onnx",
    "from_torch",
    "grad",
    "load",
    "load_module",
    "parse",
    "partition",
    "structural_equal",
    "structural_hash",
]

_HOMES = {
    "Backend": "backends",
    "FerruleError": "errors",
    "InferenceSession": "session",
    "Model": "runtime",
    "Module": "ir",
    "Stream": "runtime",
    "Target": "target",
    "assert_structural_equal": "ir",
    "bind_params": "passes.options.binding",
    "compile": "compiler",
    "export_c": "export",
    "from_onnx": "frontend.onnx",
    "from_torch": "frontend.pytorch",
    "grad": "passes.gradients.gradient",
    "load": "runtime",
    "load_module": "parser",
    "parse": "parser",
    "partition": "pipeline",
    "structural_equal": "core",
    "structural_hash": "core",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"ferrule.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
