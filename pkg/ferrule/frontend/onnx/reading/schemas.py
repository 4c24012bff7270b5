"""What ONNX's own schemas say of a node: its attributes' types, and any defining function."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from ferrule.errors import ModelError, UnsupportedError
from ferrule.ir import Constant, Expr, show


def domain_of(name: str) -> str:
    """The one spelling of a domain."""
    return "" if name == "ai.onnx" else name


def operator_name(node: onnx.NodeProto) -> str:
    """The node's operator, with any domain but the default."""
    return f"{node.domain}.{node.op_type}" if domain_of(node.domain) else node.op_type


def find_schema(node: onnx.NodeProto, opset: int) -> onnx.defs.OpSchema | None:
    """The schema of a standard operator, once the node's attributes are checked against it."""
    if not onnx.defs.has(node.op_type, opset, domain_of(node.domain)):
        return None
    schema = onnx.defs.get_schema(node.op_type, opset, domain_of(node.domain))
    declared: Mapping[str, Any] = schema.attributes if node.attribute else {}
    for attribute in node.attribute:
        if attribute.name in declared and attribute.type != declared[attribute.name].type.value:
            expected = declared[attribute.name].type.name.lower()
            given = onnx.AttributeProto.AttributeType.Name(attribute.type).lower()
            raise ModelError(f"the attribute {attribute.name!r} must be {expected}, got {given}")
    return schema


def objection(
    schema: onnx.defs.OpSchema, node: onnx.NodeProto, inputs: Sequence[Expr | None]
) -> str | None:
    """What ONNX's checker and shape inference find wrong with a node that has these inputs."""
    given = {name: x for name, x in zip(node.input, inputs, strict=False) if x is not None}
    types = {name: _type_proto(x) for name, x in given.items()}
    # Inference reads the data only of axes, sizes and the like.
    data = {
        name: onnx.numpy_helper.from_array(x.array)
        for name, x in given.items()
        if isinstance(x, Constant) and x.rank <= 1
    }
    opsets = [onnx.helper.make_opsetid(schema.domain, schema.since_version)]
    try:
        onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return _plain(error)
    return None


def _plain(error: Exception) -> str:
    """The message of one of ONNX's errors, without the tag in front."""
    return re.sub(r"^\[\w+\] ", "", str(error)).strip()


def has_body(schema: Any) -> bool:
    """Whether the operator is defined in terms of others."""
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    schema: Any, node: onnx.NodeProto, inputs: Sequence[Expr | None], opset: int
) -> onnx.FunctionProto:
    """The function that defines a standard operator, with the defaults of its attributes."""
    contextual = schema.context_dependent_function_opset_versions
    versions = [*schema.function_opset_versions, *contextual]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if len(inputs) < schema.min_input:
        raise ModelError(f"expected at least {schema.min_input} inputs, got {len(inputs)}")
    if version in contextual:
        types = [_type_proto(value).SerializeToString() for value in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        try:
            text = build(version, node.SerializeToString(), types)
        except onnx.shape_inference.InferenceError as error:
            raise ModelError(_plain(error)) from None
    else:
        text = schema.get_function_with_opset_version(version)
    body: onnx.FunctionProto = onnx.FunctionProto.FromString(text)
    if not body.node:
        raise UnsupportedError(f"ONNX defines no {node.op_type} for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body


def _type_proto(value: Expr | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else show(size) for size in value.shape]
    kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype.numpy)
    return onnx.helper.make_tensor_type_proto(kind, shape)
