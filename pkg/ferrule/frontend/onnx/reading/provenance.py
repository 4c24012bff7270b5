"""Reading what a model says about itself."""

import onnx

from ferrule.frontend.onnx.reading.files import OnnxFile
from ferrule.runtime.provenance import Declaration, Provenance

_ELEMENTS = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}


def provenance_of(file: OnnxFile) -> Provenance:
    """All that a compiled model keeps of the file besides its computation."""
    model, graph = file.model, file.model.graph
    stored = {tensor.name for tensor in graph.initializer}
    edges = (*(info for info in graph.input if info.name not in stored), *graph.output)
    return Provenance(
        producer_name=model.producer_name,
        producer_version=model.producer_version,
        graph_name=graph.name,
        domain=model.domain,
        description=model.doc_string,
        graph_description=graph.doc_string,
        version=model.model_version if model.HasField("model_version") else None,
        metadata=tuple((entry.key, entry.value) for entry in model.metadata_props),
        declarations=tuple(map(declaration_of, edges)),
    )


def declaration_of(info: onnx.ValueInfoProto) -> Declaration:
    """The name, type and shape of an input or an output."""
    is_optional = info.type.HasField("optional_type")
    tensor = (info.type.optional_type.elem_type if is_optional else info.type).tensor_type
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return Declaration(info.name, _notation(info.type), shape if tensor.HasField("shape") else None)


def _notation(type_: onnx.TypeProto) -> str:
    match type_.WhichOneof("value"):
        case "tensor_type" if type_.tensor_type.elem_type:
            return f"tensor({_ELEMENTS.get(type_.tensor_type.elem_type)})"
        case "sequence_type":
            return f"seq({_notation(type_.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_notation(type_.optional_type.elem_type)})"
        case "map_type":
            key, value = type_.map_type.key_type, type_.map_type.value_type
            return f"map({_ELEMENTS.get(key)},{_notation(value)})"
    return ""
