"""A model's inputs, outputs and metadata, as ONNX Runtime describes them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.errors import InputError
from ferrule.runtime import TensorSpec
from ferrule.runtime.manifest import dtype_named
from ferrule.runtime.provenance import Declaration, Provenance

_NO_VERSION = 2**63 - 1
_ONNX_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_NUMBERED = """
float32 uint8 int8 uint16 int16 int32 int64 object bool float16 float64 uint32 uint64 complex64
complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz
"""
DTYPE_NAMES = dict(enumerate(_NUMBERED.split(), start=1))
"""By ONNX's number for an element type."""


@dataclass(frozen=True)
class NodeArg:
    """An input or an output.

    Attributes:
        name: Its name in the model.
        type: Its type in ONNX's notation, such as `tensor(float)`.
        shape: The size of each axis. An open axis is its name, or None if it has none.
    """

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """The header of the model's ONNX file.

    Attributes:
        producer_name: The tool that wrote the file.
        producer_version: That tool's version.
        graph_name: The name of the main graph.
        domain: The model's namespace.
        description: The model's `doc_string`.
        graph_description: The main graph's `doc_string`.
        version: The `model_version`, or the largest `int64` if there is none.
        custom_metadata_map: The `metadata_props`.
    """

    producer_name: str
    producer_version: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def declared_arg(declaration: Declaration) -> NodeArg:
    """An input or an output as the file has it. An unknown rank is an empty shape."""
    return NodeArg(declaration.name, declaration.type, list(declaration.shape or ()))


def compiled_arg(spec: TensorSpec, declarations: Mapping[str, Declaration]) -> NodeArg:
    """An input or an output of a build: its fixed sizes, and the file's names for the others."""
    declared = declarations.get(spec.name) or Declaration(spec.name, "", None)
    notation = declared.type or tensor_type(spec.dtype)
    if "tensor" not in notation.partition("(")[0]:
        return declared_arg(declared)
    if declared.shape is None or len(declared.shape) != len(spec.shape):
        names = [n if isinstance(n, str) and n.isidentifier() else None for n in spec.shape]
    else:
        names = [n if isinstance(n, str) else None for n in declared.shape]
    sizes = zip(spec.shape, names, strict=True)
    return NodeArg(spec.name, notation, [n if isinstance(n, int) else name for n, name in sizes])


def model_metadata(source: Provenance) -> ModelMetadata:
    """What a model's file said about it."""
    return ModelMetadata(
        source.producer_name,
        source.producer_version,
        source.graph_name,
        source.domain,
        source.description,
        source.graph_description,
        _NO_VERSION if source.version is None else source.version,
        dict(source.metadata),
    )


def tensor_type(dtype: np.dtype[Any]) -> str:
    """ONNX's notation for tensors of a dtype."""
    return f"tensor({_ONNX_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """The dtype that NumPy's type or ONNX's number stands for."""
    try:
        is_number = isinstance(element_type, int)
        return dtype_named(DTYPE_NAMES[element_type]) if is_number else np.dtype(element_type)
    except (KeyError, TypeError):
        raise InputError(f"{element_type!r} is not an element type") from None
