"""Turning a PyTorch module into one of Ferrule's."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ferrule.errors import InputError
from ferrule.frontend.onnx import from_onnx
from ferrule.frontend.onnx.reading.pytorch import export, stateless_model
from ferrule.ir import Module

if TYPE_CHECKING:
    import torch


def from_torch(
    module: torch.nn.Module,
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> Module:
    """Imports a PyTorch module for inference, with a copy of the weights that it has now.

    Args:
        module: What `torch.onnx.export` can export. Its inputs and outputs are flattened.
        args: Examples of its positional arguments, or one tensor.
        kwargs: Examples of its keyword arguments.
        dynamic_shapes: The axes that stay open, as `torch.onnx.export` takes them, such as
            `{"x": {0: "batch"}}`. The others have the examples' sizes.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(
            f"from_torch takes a torch.nn.Module, got {type(module).__name__}. "
            "An ExportedProgram or an ONNXProgram goes straight to ferrule.compile."
        )
    examples = tuple(args) if isinstance(args, tuple | list) else (args,)
    model = stateless_model(export(module, examples, kwargs, dynamic_shapes))
    return from_onnx(model).replace(name=type(module).__name__)
