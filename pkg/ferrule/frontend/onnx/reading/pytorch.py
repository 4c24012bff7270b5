"""PyTorch's programs as ONNX models, by PyTorch's own exporter. Only their user imports torch."""

from __future__ import annotations

import ast
import importlib
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import onnx

from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import NodeSpan
from ferrule.ir.spans import LayerSpan

if TYPE_CHECKING:
    import torch

_LAYER = "ferrule.layer"
"""The key, in a node's metadata, of the module's path, the file and the line that made it."""
_SCOPES, _STACK = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.stack_trace"
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)


class _ExportedProgram(Protocol):
    @property
    def graph_signature(self) -> object: ...


class _OnnxProgram(Protocol):
    @property
    def model_proto(self) -> object: ...


Program: TypeAlias = _ExportedProgram | _OnnxProgram
"""PyTorch's two kinds of program, for a type checker that may not have torch."""


def torch_model(source: object) -> onnx.ModelProto | None:
    """The model of an `ExportedProgram` or an `ONNXProgram`, or None if `source` is neither."""
    if (torch := sys.modules.get("torch")) is None:
        return None
    if isinstance(source, torch.nn.Module):
        raise ModelError(
            f"{type(source).__name__} is a torch.nn.Module, which needs example inputs to be "
            "traced: pass ferrule.from_torch(module, args) in its place, or use "
            "torch.compile(module, backend='ferrule')"
        )
    if isinstance(source, torch.export.ExportedProgram):
        return stateless_model(export(source))
    return located_model(source) if isinstance(source, torch.onnx.ONNXProgram) else None


def export(
    source: torch.nn.Module | torch.export.ExportedProgram,
    args: tuple[Any, ...] = (),
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
) -> torch.onnx.ONNXProgram:
    """Runs the exporter."""
    with _exporting() as torch:
        program = torch.onnx.export(
            source, args, kwargs=kwargs, dynamic_shapes=dynamic_shapes, dynamo=True, verbose=False
        )
    # The exporter's optimiser turns this into the batch norm of inference.
    training = torch.ops.aten._native_batch_norm_legit_functional.default
    if program.exported_program.graph.find_nodes(op="call_function", target=training):
        raise UnsupportedError("a batch norm is in training mode: call the module's eval()")
    return program


@contextmanager
def _exporting() -> Iterator[Any]:
    try:
        torch, _ = map(importlib.import_module, ("torch", "onnxscript"))
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"PyTorch's exporter needs the package {error.name}: install Ferrule's extra 'torch'"
        ) from error
    try:
        yield torch
    except (torch.onnx.OnnxExporterError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).partition("\n\n")[0]
        raise UnsupportedError(f"PyTorch cannot export the model to ONNX: {summary}") from error


def stateless_model(program: torch.onnx.ONNXProgram) -> onnx.ModelProto:
    """Refuses a program that updates its buffers, since the exporter drops such updates."""
    if updated := program.exported_program.graph_signature.buffers_to_mutate.values():
        raise UnsupportedError(
            f"the module updates its buffer {next(iter(updated))!r}, which a compiled model would "
            "not. Call its eval(), or make that tensor an input and an output."
        )
    return located_model(program)


def located_model(program: torch.onnx.ONNXProgram) -> onnx.ModelProto:
    """The program's model, in which each node notes the layer and the line that it came from."""
    model: onnx.ModelProto = program.model_proto
    library = Path(sys.modules["torch"].__path__[0])
    nodes = [*model.graph.node, *(node for body in model.functions for node in body.node)]
    for node in nodes:
        nodes += (inner for attribute in node.attribute for inner in attribute.g.node)
        notes = {entry.key: entry.value for entry in node.metadata_props}
        # The scopes are the paths of the modules around the node, and then its own name.
        scopes: list[str] = ast.literal_eval(notes.get(_SCOPES, "[]"))
        path = scopes[-2] if len(scopes) > 1 else ""
        frames = _FRAME.findall(notes.get(_STACK, ""))
        own = [frame for frame in frames if not Path(frame[0]).is_relative_to(library)]
        if frames or path:
            file, line = (own or frames or [("", 0)])[-1]
            node.metadata_props.add(key=_LAYER, value=json.dumps([path, file, int(line)]))
    return model


def node_span(node: onnx.NodeProto, name: str, position: int) -> NodeSpan:
    """The span of a node, with its place in PyTorch code if `located_model` noted one."""
    for entry in node.metadata_props:
        if entry.key == _LAYER:
            return LayerSpan(node.op_type, name, position, *json.loads(entry.value))
    return NodeSpan(node.op_type, name, position)
