"""What a library says about itself: its interface, its errors and the CPU that it needs."""

import importlib
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from ferrule.runtime.provenance import Provenance
from ferrule.runtime.state import State

__all__ = ["Manifest", "Parameter", "Step", "Symbol", "TensorSpec", "dtype_named", "format_shape"]


ITEM_AXES = 8
"""The length of a row in the table of a sequence's shapes."""
NO_AXIS = -1
"""What fills up such a row."""
ANY_RANK = ("...",)
"""The shape of an item whose rank is not known."""


def part_names(name: str) -> tuple[str, str]:
    """The names of a container's extra tensors: its table of shapes, and its flag."""
    return f"{name}:shapes", f"{name}:present"


def format_shape(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a model."""

    name: str
    """The name by which `Model.run` takes or gives it."""
    dtype: np.dtype[Any]
    """NumPy's dtype. That of strings is `object`."""
    shape: tuple[int | str, ...]
    """The size of each axis. An open size is a string.

    For an input, that names a symbol. For an output, it is an expression, for display only.
    """
    keys: tuple[int | str, ...] | None = None
    """For an output that is a list with a dict for each row, the key of each column."""
    is_sequence: bool = False
    """Whether it is a list of arrays. The dtype and the shape are then those of an item."""
    is_optional: bool = False
    """Whether it may be None."""

    @property
    def is_container(self) -> bool:
        """Whether it is a sequence or an optional."""
        return self.is_sequence or self.is_optional

    @property
    def element(self) -> str:
        """What the elements are, in a word. Strings have the dtype `object`."""
        return "string" if self.dtype == object else str(self.dtype)

    def __str__(self) -> str:
        form = "" if self.keys is None else " as maps"
        kind = ("optional " if self.is_optional else "") + ("list of " if self.is_sequence else "")
        return f"{self.name}: {kind}{self.element}{format_shape(self.shape)}{form}"


@dataclass(frozen=True)
class Symbol:
    """An open dimension, with its inclusive bounds."""

    name: str
    low: int
    high: int | None


@dataclass(frozen=True)
class Parameter:
    """A constant that can be looked up by id, and its byte offset in the weights."""

    id: int
    key: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Step:
    """A call of a kernel, and the source nodes that it computes."""

    kernel: str
    nodes: tuple[str, ...]


@dataclass(frozen=True)
class Manifest:
    """The interface of a generated library, in the order that its entry points use."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """A name may appear twice."""
    symbols: tuple[Symbol, ...]
    """Exactly those that the inputs' shapes name, since only an input can give one a value.

    A name appears again for axes that share it, but that the code does not need to be equal.
    """
    errors: tuple[str, ...]
    """Error code `k` means `errors[k - 1]`."""
    parameters: tuple[Parameter, ...]
    features: tuple[str, ...]
    constant_inputs: tuple[str, ...] = ()
    """Names that the source model lists as inputs, but that were compiled as constants."""
    late_outputs: tuple[int, ...] = ()
    """The positions of the outputs whose shapes depend on data."""
    heap_blocks: int = 0
    states: int = 0
    steps: tuple[Step, ...] = ()
    is_random: bool = False
    """Whether a run reads the `seed` and the `run` of its context."""

    untied_axes: tuple[tuple[int, int, int], ...] = ()
    """Each axis whose symbol is not the first of its name: the input, the axis and the symbol."""
    input_errors: tuple[int, ...] = ()
    """The codes that mean that two axes of one name differ, where the run needs them equal."""

    strings: tuple[str, ...] = ()
    """The table that the code's strings are indices into."""
    string_names: tuple[str, ...] = ()
    """The inputs and outputs that are such indices."""
    map_keys: tuple[tuple[str, tuple[int | str, ...]], ...] = ()
    """Each output whose rows stand for maps, with the key of each column."""
    containers: tuple[TensorSpec, ...] = ()
    """The inputs and outputs that are sequences or optionals, as Python has them."""

    state: State = field(default_factory=State)
    """What a stream feeds back. The inputs and outputs list it too."""
    provenance: Provenance = field(default_factory=Provenance)

    target: str = ""
    """The name of the target that this code is for. A model of format 1 does not say."""

    def __post_init__(self) -> None:
        named = {size for spec in self.inputs for size in spec.shape if isinstance(size, str)}
        if unmatched := named ^ {symbol.name for symbol in self.symbols}:
            raise ValueError(f"the inputs and the symbols disagree on {sorted(unmatched)}")

    @property
    def is_numeric(self) -> bool:
        """Whether Python's inputs and outputs are just those of the generated code."""
        return not (self.string_names or self.map_keys or self.containers)

    def for_caller(self, specs: tuple[TensorSpec, ...]) -> tuple[TensorSpec, ...]:
        """Inputs or outputs as Python has them, with strings, maps, sequences and optionals."""
        keys, containers = dict(self.map_keys), {spec.name: spec for spec in self.containers}
        parts = {part for name in containers for part in part_names(name)}

        def own(spec: TensorSpec) -> TensorSpec:
            if spec.name in self.string_names:
                return replace(spec, dtype=np.dtype(object))
            return containers.get(spec.name) or replace(spec, keys=keys.get(spec.name))

        return tuple(own(spec) for spec in specs if spec.name not in parts)

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": [_tensor_to_json(spec) for spec in self.inputs],
            "outputs": [_tensor_to_json(spec) for spec in self.outputs],
            "symbols": [dict(vars(symbol)) for symbol in self.symbols],
            "errors": self.errors,
            "parameters": [_tensor_to_json(parameter) for parameter in self.parameters],
            "features": self.features,
            "target": self.target,
            "constant_inputs": self.constant_inputs,
            "late_outputs": self.late_outputs,
            "heap_blocks": self.heap_blocks,
            "states": self.states,
            "steps": [(step.kernel, step.nodes) for step in self.steps],
            "state": self.state.to_json(),
            "provenance": self.provenance.to_json(),
            "is_random": self.is_random,
            "untied_axes": self.untied_axes,
            "input_errors": self.input_errors,
            "strings": self.strings,
            "string_names": self.string_names,
            "map_keys": self.map_keys,
            "containers": [_tensor_to_json(spec) for spec in self.containers],
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            inputs=tuple(TensorSpec(**_tensor_fields(item)) for item in data["inputs"]),
            outputs=tuple(TensorSpec(**_tensor_fields(item)) for item in data["outputs"]),
            symbols=tuple(Symbol(**item) for item in data["symbols"]),
            errors=tuple(data["errors"]),
            parameters=tuple(Parameter(**_tensor_fields(item)) for item in data["parameters"]),
            features=tuple(data["features"]),
            target=data.get("target", ""),
            constant_inputs=tuple(data["constant_inputs"]),
            late_outputs=tuple(data["late_outputs"]),
            heap_blocks=data["heap_blocks"],
            states=data["states"],
            steps=tuple(Step(kernel, tuple(nodes)) for kernel, nodes in data["steps"]),
            state=State.from_json(data["state"]) if "state" in data else State(),
            provenance=Provenance.from_json(data.get("provenance", {})),
            is_random=data.get("is_random", False),
            untied_axes=tuple(map(tuple, data.get("untied_axes", ()))),
            input_errors=tuple(data.get("input_errors", ())),
            strings=tuple(data.get("strings", ())),
            string_names=tuple(data.get("string_names", ())),
            map_keys=tuple((name, tuple(keys)) for name, keys in data.get("map_keys", ())),
            containers=tuple(TensorSpec(**_tensor_fields(x)) for x in data.get("containers", ())),
        )


def _tensor_to_json(tensor: TensorSpec | Parameter) -> dict[str, Any]:
    fields = vars(tensor).items()
    given = {name: value for name, value in fields if value is not None and value is not False}
    return {**given, "dtype": tensor.dtype.name}


def _tensor_fields(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "dtype": dtype_named(item["dtype"]), "shape": tuple(item["shape"])}


def dtype_named(name: str) -> np.dtype[Any]:
    """NumPy's dtype of this name, or else ml_dtypes'."""
    if name not in np.sctypeDict:
        # This registers the narrow types with NumPy. Few models need it, and it is slow to import.
        importlib.import_module("ml_dtypes")
    return np.dtype(name)
