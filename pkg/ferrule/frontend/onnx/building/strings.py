"""Strings, and ZipMap's maps, which a model may have at its edges.

A string is its index in one table for the whole model. So an operator that only moves elements or
tests them for equality needs no change, and the others are refused. A list of maps is the matrix
of their values, and can only be an output.
"""

from __future__ import annotations

from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import onnx

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.reading.files import decoded
from ferrule.frontend.onnx.reading.schemas import operator_name
from ferrule.ir import Array, Constant, constant, i32
from ferrule.ir.module import Vocabulary

STRING_INDEX = i32

_MOVING = frozenset(
    """
    Compress Concat Expand Flatten Gather GatherElements GatherND Identity Reshape Slice Split
    Squeeze Tile Transpose Unsqueeze Where ai.onnx.ml.ArrayFeatureExtractor
    """.split()  # noqa: SIM905
)
_INSPECTING = frozenset({"Equal", "Shape", "Size"})
_KEYS = frozenset({"keys_strings", "keys_tensor", "cats_strings", "classes_strings"})
"""The attributes that hold the strings which a node looks its input up in."""
_RESULTS = frozenset(
    "classlabels_strings value value_string value_strings values_strings values_tensor".split()  # noqa: SIM905
)
"""The attributes that hold the strings which a node's first output is made of."""


@dataclass(frozen=True)
class Text:
    """Marks a tensor whose elements stand for strings."""


@dataclass(frozen=True)
class Maps:
    """Marks a matrix whose rows stand for maps with these keys."""

    keys: tuple[int, ...] | tuple[str, ...]


Meaning: TypeAlias = Text | Maps
TEXT = Text()


class StringTable:
    """The strings that a model holds, numbered in the order that they are met."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def numeric(self, data: Array) -> Array:
        """The indices of an array of strings. An array of numbers stays as it is."""
        if data.dtype != object:
            return data
        indices = [self._indices.setdefault(text, len(self._indices)) for text in data.flat]
        return np.array(indices, STRING_INDEX.numpy).reshape(data.shape)

    def constant(self, strings: str | Sequence[str]) -> Constant:
        """The tensor that stands for a string, or for a vector of them."""
        return constant(self.numeric(np.array(strings, object)))

    def vocabulary(self, meanings: Mapping[str, Meaning], edges: Sequence[str]) -> Vocabulary:
        """What a caller needs to know of the inputs and outputs named `edges`."""
        own = {name: meanings[name] for name in edges if name in meanings}
        texts = tuple(name for name, meaning in own.items() if meaning == TEXT)
        maps = tuple((name, m.keys) for name, m in own.items() if isinstance(m, Maps))
        return Vocabulary(tuple(self._indices), texts, maps) if own else Vocabulary()


string_table = Ambient[StringTable]("string table")


def declared_strings(graph: onnx.GraphProto) -> dict[str, Meaning]:
    """The inputs and initializers that are strings."""
    kinds = {info.name: info.type.tensor_type.elem_type for info in graph.input}
    kinds.update((tensor.name, tensor.data_type) for tensor in graph.initializer)
    return {name: TEXT for name, kind in kinds.items() if kind == onnx.TensorProto.STRING}


def inner_meanings(graph: onnx.GraphProto, outer: Mapping[str, Meaning]) -> dict[str, Meaning]:
    """The meanings that a subgraph starts with. Its own names hide those around it."""
    own = {value.name for values in (graph.input, graph.initializer) for value in values}
    return {name: outer[name] for name in outer if name not in own} | declared_strings(graph)


def is_cast_of_strings(node: onnx.NodeProto, meanings: Mapping[str, Meaning]) -> bool:
    """Whether a node casts strings to strings, as exporters do to whatever a column holds."""
    targets = (attribute.i for attribute in node.attribute if attribute.name == "to")
    is_cast = node.op_type == "Cast" and onnx.TensorProto.STRING in targets
    return is_cast and [meanings.get(name) for name in node.input] == [TEXT]


def trace_meanings(node: onnx.NodeProto, meanings: MutableMapping[str, Meaning]) -> None:
    """Notes the outputs that are not numbers. Refuses a node that cannot take its inputs."""
    name, given = operator_name(node), {meanings[x] for x in node.input if x in meanings}
    held = {attribute.name for attribute in node.attribute if _holds_strings(attribute)}
    if name == "Identity" or is_cast_of_strings(node, meanings):
        meanings.update(zip(node.output, given, strict=False))
    elif given - {TEXT}:
        raise UnsupportedError("the maps of a ZipMap can only be outputs of the model")
    elif given and name in _MOVING:
        meanings.update(dict.fromkeys(node.output, TEXT))
    elif given and name not in _INSPECTING and not held & _KEYS:
        raise UnsupportedError(f"{name} of strings is not supported")
    elif name == "ai.onnx.ml.ZipMap":
        keys: list[tuple[int, ...] | tuple[str, ...]] = [
            tuple(map(decoded, a.strings)) if a.strings else tuple(a.ints) for a in node.attribute
        ]
        meanings.update(dict.fromkeys(node.output, Maps(max(keys, key=len, default=()))))
    elif held & _RESULTS or (not given and _maps_both_ways(node)):
        meanings.update(dict.fromkeys(node.output[:1], TEXT))
    if held & _KEYS and not given and not _maps_both_ways(node):
        raise ModelError("it looks up strings, but its input is numbers")


def refuse_leaving(names: Sequence[str], meanings: Mapping[str, Meaning]) -> None:
    """Refuses the outputs of a subgraph or function unless they are numbers."""
    if any(name in meanings for name in names):
        raise UnsupportedError("strings and maps cannot be results of a subgraph or a function")


def _holds_strings(attribute: onnx.AttributeProto) -> bool:
    is_tensor = attribute.t.data_type == onnx.TensorProto.STRING
    return is_tensor or bool(attribute.strings) or attribute.type == onnx.AttributeProto.STRING


def _maps_both_ways(node: onnx.NodeProto) -> bool:
    """Whether the node takes numbers to strings as well as strings to numbers."""
    has_classes = any(attribute.name == "classes_strings" for attribute in node.attribute)
    return node.op_type == "CategoryMapper" or has_classes
