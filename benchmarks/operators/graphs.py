"""A short notation for models of one operator or a few."""

import functools
import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from benchmarks.inputs import Array, Feed

_OPSET, _IR_VERSION = 21, 10


@dataclass(frozen=True, eq=False)
class Noise:
    """A tensor of uniform random numbers.

    Attributes:
        shape: Sizes between spaces. One that follows a letter, as in "n8 64", can be left open.
        is_fed: Whether the tensor is an input, as opposed to a weight.
    """

    shape: str
    dtype: DTypeLike = np.float32
    low: float = -1
    high: float = 1
    is_fed: bool = True

    @property
    def axes(self) -> list[tuple[str, int]]:
        return [(name, int(size)) for name, size in re.findall(r"([a-z]*)(\d+)", self.shape)]

    def draw(self, rng: np.random.Generator) -> Array:
        unit = rng.random([size for _, size in self.axes], np.float32)
        values = self.low + unit * (self.high - self.low)
        is_float = np.issubdtype(self.dtype, np.floating)
        return np.asarray(values if is_float else np.floor(values), self.dtype)


@dataclass(frozen=True, eq=False)
class Node:
    """An operator on noise, constants and other nodes' first outputs. None skips an input."""

    kind: str
    inputs: tuple["Node | Noise | Array | None", ...]
    attributes: dict[str, Any]
    outputs: int = 1


@dataclass(frozen=True)
class Row:
    """One measurement. Its error may be `tolerance` times the largest output."""

    name: str
    node: Node
    tolerance: float = 1e-4
    is_open: bool = False

    def variants(self) -> list["Row"]:
        """The row with fixed sizes and, if it names any, with those open."""
        opened = replace(self, name=f"{self.name}, open", is_open=True)
        return [self, opened] if _names_sizes(self.node) else [self]

    def build(self) -> tuple[bytes, Feed]:
        """The model, and its inputs."""
        builder = _Builder(self.is_open)
        outputs = builder.outputs_of(self.node)
        builder.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(builder.graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return model.SerializeToString(), builder.feed


def op(
    kind: str, *inputs: Node | Noise | Array | None, outputs: int = 1, **attributes: Any
) -> Node:
    return Node(kind, inputs, attributes, outputs)


def weights(
    shape: str, dtype: DTypeLike = np.float32, low: float = -0.1, high: float = 0.1
) -> Noise:
    return Noise(shape, dtype, low, high, is_fed=False)


def indices(shape: str, size: int) -> Noise:
    return Noise(shape, np.int64, 0, size)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def _names_sizes(value: object) -> bool:
    if isinstance(value, Node):
        return any(map(_names_sizes, value.inputs))
    return isinstance(value, Noise) and any(name for name, _ in value.axes)


@dataclass
class _Builder:
    is_open: bool
    graph: onnx.GraphProto = field(default_factory=lambda: onnx.GraphProto(name="row"))
    feed: Feed = field(default_factory=dict)
    rng: np.random.Generator = field(default_factory=functools.partial(np.random.default_rng, 0))
    names: dict[int, str] = field(default_factory=dict)

    def outputs_of(self, node: Node) -> list[str]:
        inputs = ["" if value is None else self._name(value) for value in node.inputs]
        outputs = [f"y{len(self.graph.node)}_{i}" for i in range(node.outputs)]
        self.graph.node.append(helper.make_node(node.kind, inputs, outputs, **node.attributes))
        return outputs

    def _name(self, value: Node | Noise | Array) -> str:
        if id(value) not in self.names:
            name = self.outputs_of(value)[0] if isinstance(value, Node) else self._tensor(value)
            self.names[id(value)] = name
        return self.names[id(value)]

    def _tensor(self, value: Noise | Array) -> str:
        name = f"x{len(self.names)}"
        data = value.draw(self.rng) if isinstance(value, Noise) else value
        if isinstance(value, Noise) and value.is_fed:
            shape = [axis if axis and self.is_open else size for axis, size in value.axes]
            dtype = helper.np_dtype_to_tensor_dtype(data.dtype)
            self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
            self.feed[name] = data
        else:
            self.graph.initializer.append(numpy_helper.from_array(data, name))
        return name
