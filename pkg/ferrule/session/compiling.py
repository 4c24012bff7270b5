"""Opening an ONNX model for a session."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

import onnx

from ferrule import compiler
from ferrule.builds import Builds
from ferrule.errors import InputError
from ferrule.frontend.onnx.building.inputs import open_dimensions
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.frontend.onnx.reading.provenance import declaration_of, provenance_of
from ferrule.runtime import Model
from ferrule.runtime.provenance import Declaration
from ferrule.session.descriptions import declared_arg
from ferrule.session.opened import Opened

_INTERFACE_OPTIONS = ("dims", "shapes", "params", "outputs")
_LONGEST_SHAPE_BYTES = 1024
"""Shape inference reads the initializers that hold shapes and axes, and needs no larger one."""


def open_onnx(source: OnnxSource, options: Mapping[str, Any], sizes: Mapping[str, int]) -> Opened:
    """Compiles a model, if that needs no call. `sizes` fix any open dimensions that they name."""
    known = list(inspect.signature(compiler.compile).parameters)[1:]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"unknown option {unknown[0]!r}: ferrule.compile takes {', '.join(known)}")
    file = OnnxFile.read(source)
    named = open_dimensions(file.model.graph.input, {})
    dims = {name: size for name, size in sizes.items() if name in named}
    options = {**options, "dims": dims | dict(options.get("dims") or {})}
    builds = Builds(file, options)
    model = builds.usual()
    inputs = [declared_arg(declaration_of(info)) for info in builds.inputs]
    # With no open size, ONNX Runtime too knows more of the outputs than ONNX's inference does.
    is_static = all(isinstance(size, int) for x in inputs for size in x.shape)
    if model is not None and (is_static or any(map(options.get, _INTERFACE_OPTIONS))):
        opened = Opened.of(model)
    else:
        outputs = list(map(declared_arg, _inferred_outputs(file)))
        opened = Opened(builds.run, provenance_of(file), inputs, outputs)
    return dataclasses.replace(
        opened,
        run=builds.run if model is None else _UsualFirst(model, builds).run,
        overridable=[declared_arg(declaration_of(info)) for info in builds.overridable],
    )


@dataclasses.dataclass(frozen=True)
class _UsualFirst:
    """Looks for another build only for a call that the usual one refuses."""

    model: Model
    builds: Builds

    def run(self, feed: Mapping[str, Any], out: Any = None, cancel: Any = None) -> dict[str, Any]:
        try:
            return self.model.run(feed, out, cancel)
        except InputError:
            if not isinstance(feed, Mapping):
                raise
        return self.builds.run(feed, out=out, cancel=cancel)


def _inferred_outputs(file: OnnxFile) -> list[Declaration]:
    """The declared outputs, with what ONNX's shape inference adds to them, as in ONNX Runtime."""
    graph = file.model.graph
    light = onnx.ModelProto(
        ir_version=file.model.ir_version,
        opset_import=file.model.opset_import,
        functions=file.model.functions,
        graph=onnx.GraphProto(
            node=graph.node, input=graph.input, output=graph.output, value_info=graph.value_info
        ),
    )
    for tensor in graph.initializer:
        data = file.weights.get(tensor.name)
        if len(data or b"") + tensor.ByteSize() > _LONGEST_SHAPE_BYTES:
            light.graph.initializer.add(
                name=tensor.name, data_type=tensor.data_type, dims=tensor.dims
            )
        else:
            light.graph.initializer.append(tensor)
            if data is not None:
                light.graph.initializer[-1].raw_data = data
    try:
        inferred = onnx.shape_inference.infer_shapes(light).graph.output
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = graph.output
    in_file = {n for x in (*graph.input, *graph.output) for n in declaration_of(x).shape or ()}

    def without_new_names(output: Declaration) -> Declaration:
        if output.shape is None:
            return output
        made_up = {n for n in output.shape if str(n).startswith("unk__")} - in_file
        shape = tuple(None if n in made_up else n for n in output.shape)
        return dataclasses.replace(output, shape=shape)

    return [without_new_names(declaration_of(info)) for info in inferred]
