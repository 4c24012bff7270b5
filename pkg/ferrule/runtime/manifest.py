"""What a library says about itself: its interface, its errors and the CPU that it needs."""

import importlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

__all__ = ["Manifest", "Parameter", "Step", "Symbol", "TensorSpec", "format_shape"]


def format_shape(shape: tuple[int | str, ...]) -> str:
    return f"[{', '.join(map(str, shape))}]"


@dataclass(frozen=True)
class TensorSpec:
    """An input or an output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]
    """An input's strings name symbols. An output's are expressions, for display only."""

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{format_shape(self.shape)}"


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

    def __post_init__(self) -> None:
        named = {size for spec in self.inputs for size in spec.shape if isinstance(size, str)}
        if unmatched := named ^ {symbol.name for symbol in self.symbols}:
            raise ValueError(f"the inputs and the symbols disagree on {sorted(unmatched)}")

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": [_tensor_to_json(spec) for spec in self.inputs],
            "outputs": [_tensor_to_json(spec) for spec in self.outputs],
            "symbols": [dict(vars(symbol)) for symbol in self.symbols],
            "errors": self.errors,
            "parameters": [_tensor_to_json(parameter) for parameter in self.parameters],
            "features": self.features,
            "constant_inputs": self.constant_inputs,
            "late_outputs": self.late_outputs,
            "heap_blocks": self.heap_blocks,
            "states": self.states,
            "steps": [(step.kernel, step.nodes) for step in self.steps],
            "is_random": self.is_random,
            "untied_axes": self.untied_axes,
            "input_errors": self.input_errors,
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
            constant_inputs=tuple(data["constant_inputs"]),
            late_outputs=tuple(data["late_outputs"]),
            heap_blocks=data["heap_blocks"],
            states=data["states"],
            steps=tuple(Step(kernel, tuple(nodes)) for kernel, nodes in data["steps"]),
            is_random=data.get("is_random", False),
            untied_axes=tuple(map(tuple, data.get("untied_axes", ()))),
            input_errors=tuple(data.get("input_errors", ())),
        )


def _tensor_to_json(tensor: TensorSpec | Parameter) -> dict[str, Any]:
    return {**vars(tensor), "dtype": tensor.dtype.name}


def _tensor_fields(item: dict[str, Any]) -> dict[str, Any]:
    return {**item, "dtype": _dtype_named(item["dtype"]), "shape": tuple(item["shape"])}


def _dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        # This registers the narrow types with NumPy. Few models need it, and it is slow to import.
        importlib.import_module("ml_dtypes")
    return np.dtype(name)
