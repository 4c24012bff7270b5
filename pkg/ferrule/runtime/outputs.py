"""Output arrays that the caller supplies."""

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime._native import ffi
from ferrule.runtime.manifest import TensorSpec, format_shape
from ferrule.runtime.plan import Plan
from ferrule.runtime.tensors import is_tensor, viewed

__all__ = ["Destinations"]


class Destinations:
    """The arrays into which one run is to put some of its outputs.

    Generated code writes to an array itself where it can. Otherwise the output is copied to it.
    """

    def __init__(self, outputs: Sequence[TensorSpec], given: Mapping[str, object]) -> None:
        if not isinstance(given, Mapping):
            raise InputError(f"out must map outputs' names to arrays, got {type(given).__name__}")
        positions = self._positions = {spec.name: i for i, spec in enumerate(outputs)}
        if unknown := [name for name in given if name not in positions]:
            gives = ", ".join(map(repr, positions))
            raise InputError(f"unknown output {unknown[0]!r}: the model gives {gives}")
        self._given = given
        self._arrays = {name: _writable(outputs[positions[name]], y) for name, y in given.items()}
        arrays = list(self._arrays.items())
        for i, (name, array) in enumerate(arrays):
            for other, earlier in arrays[:i]:
                if np.shares_memory(array, earlier):
                    raise InputError(f"the arrays for outputs {other!r} and {name!r} overlap")

    def allocators(self, plan: Plan, inputs: Sequence[Any]) -> list[Callable[[], NDArray[Any]]]:
        """The plan's allocators, with the caller's arrays where code can write to them.

        `inputs` are the buffers that the run reads. The shapes that are known by now are checked.
        """
        allocators = list(plan.allocators)
        read = [np.frombuffer(ffi.buffer(data), np.uint8) for data in inputs]
        for name, array in self._arrays.items():
            if (position := self._positions[name]) in plan.shapes:
                _check_shape(name, array, plan.shapes[position])
                is_plain = (
                    array.flags.c_contiguous and array.flags.aligned and array.dtype != object
                )
                if is_plain and not any(np.may_share_memory(array, x) for x in read):
                    allocators[position] = repeat(array).__next__
        return allocators

    def deliver(self, results: dict[str, Any]) -> None:
        """Copies what the run did not write in place, and puts the caller's arrays in `results`."""
        for name, array in self._arrays.items():
            _check_shape(name, array, np.shape(results[name]))
        for name, array in self._arrays.items():
            if results[name] is not array:
                array[...] = results[name]
            results[name] = self._given[name]


def _writable(spec: TensorSpec, value: object) -> NDArray[Any]:
    label = f"the array for output {spec.name!r}"
    if spec.keys is not None:
        raise InputError(f"output {spec.name!r} is a list of dicts, so no array can take it")
    if spec.is_container:
        raise InputError(f"output {spec.name!r} is a list or may be None, so no array can take it")
    array = viewed(value, label) if is_tensor(value) else value
    if not isinstance(array, np.ndarray):
        raise InputError(f"{label} must be an array or a tensor, got {type(value).__name__}")
    if array.dtype != spec.dtype:
        raise InputError(f"{label} must have dtype {spec.dtype}, got {array.dtype}")
    if not array.flags.writeable:
        raise InputError(f"{label} is read-only")
    return array


def _check_shape(name: str, array: NDArray[Any], shape: tuple[int, ...]) -> None:
    if array.shape != shape:
        raise InputError(
            f"the array for output {name!r} must have shape {format_shape(shape)}, "
            f"got {format_shape(array.shape)}"
        )
