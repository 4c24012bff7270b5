"""What a model takes and gives, and all that stops it, found without building anything."""

from __future__ import annotations

from dataclasses import dataclass

import onnx

from ferrule.frontend.onnx.building.containers.edges import ContainerInputs
from ferrule.frontend.onnx.building.inputs import Inputs, fed_inputs
from ferrule.frontend.onnx.building.refusals import Refusals, RefusedModelError
from ferrule.frontend.onnx.importer import import_file
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.ir import MAIN, Expr, Function, Symbol, show, unpack
from ferrule.passes.options.specialization import Dims, Params, Shapes


@dataclass(frozen=True)
class Value:
    """An input or an output. Its shape is None where not even the rank is known."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None

    def __str__(self) -> str:
        sizes = "" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return f"{self.name}: {self.dtype}{sizes}"


@dataclass(frozen=True)
class Survey:
    """A model's interface and, for each reason to refuse it, the places that it applies to."""

    inputs: list[Value]
    outputs: list[Value]
    symbols: tuple[Symbol, ...]
    unsupported: dict[str, list[str]]


def survey(source: OnnxSource, dims: Dims, shapes: Shapes, params: Params) -> Survey:
    """Imports a model. If it is refused, its outputs are described as its file declares them."""
    file = OnnxFile.read(source)
    infos = fed_inputs(file.model.graph, params)
    flat = ContainerInputs(infos, shapes, params, Refusals())
    inputs = Inputs(flat.infos, dims, flat.shapes, params, Refusals())
    taken = [
        _described(info, inputs.values[info.name]) for info in infos if info.name not in params
    ]
    try:
        main = import_file(file, dims, shapes, params)[MAIN]
    except RefusedModelError as error:
        given = [_described(info, None) for info in file.model.graph.output]
        return Survey(taken, given, tuple(inputs.axes), error.reasons)
    assert isinstance(main, Function)
    given = list(map(_described, file.model.graph.output, unpack(main.body)))
    return Survey(taken, given, tuple(inputs.axes), {})


def _described(info: onnx.ValueInfoProto, value: Expr | None) -> Value:
    declared = info.type.tensor_type
    is_text = declared.elem_type == onnx.TensorProto.STRING
    if value is not None and info.type.WhichOneof("value") in ("tensor_type", None):
        shape = tuple(size if isinstance(size, int) else show(size) for size in value.shape)
        return Value(info.name, "string" if is_text else value.dtype.numpy.name, shape)
    if declared.elem_type not in onnx.helper.get_all_tensor_dtypes():
        kind = info.type.WhichOneof("value") or "unknown"
        return Value(info.name, kind.removesuffix("_type"), None)
    dtype = "string" if is_text else onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type).name
    sizes = (
        d.dim_value if d.HasField("dim_value") else d.dim_param or "?" for d in declared.shape.dim
    )
    return Value(info.name, dtype, tuple(sizes) if declared.HasField("shape") else None)
