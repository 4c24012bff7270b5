"""Inputs and outputs that are given ahead of a run, as arrays or as addresses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError, UnsupportedError
from ferrule.runtime._native import ffi
from ferrule.session.descriptions import dtype_of, tensor_type


class OrtValue:
    """A tensor on the CPU, which shares the memory of an array."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """The array, with no copy."""
        _check_device(device_type)
        return cls(numpy_obj)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """A new tensor, whose elements are not set."""
        return cls.ortvalue_from_numpy(np.empty(shape, dtype_of(element_type)), device_type)

    def numpy(self) -> Any:
        """The array itself, with no copy."""
        return self._array

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._array.shape)

    def data_type(self) -> str:
        """The type in ONNX's notation, such as `tensor(float)`."""
        return tensor_type(self._array.dtype)

    def data_ptr(self) -> int:
        """The address of the first element."""
        return int(self._array.ctypes.data)

    def device_name(self) -> str:
        """Always `cpu`."""
        return "cpu"

    def has_value(self) -> bool:
        """False for an optional with no value, and for an output that no run has made yet."""
        return self._array is not None

    def is_tensor(self) -> bool:
        """Whether it holds an array, as opposed to a list or nothing."""
        return isinstance(self._array, np.ndarray)

    def update_inplace(self, data: NDArray[Any]) -> None:
        """Copies `data`, which must have the same dtype, into the tensor's memory."""
        np.copyto(self._array, data, "no")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)


class IOBinding:
    """What `InferenceSession.run_with_iobinding` reads and writes.

    Memory that is given by its address must stay alive for as long as it is bound.
    """

    def __init__(self, session: object) -> None:
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, NDArray[Any] | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        """Gives an input as an array."""
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: Any) -> None:
        """Gives an input as an `OrtValue`."""
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """Gives an input as the address of row-major memory."""
        _check_device(device_type)
        self._inputs[name] = array_at(name, buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: Any) -> None:
        """Asks for an output, which runs are to write into `ortvalue`."""
        self._outputs[name] = ortvalue.numpy()

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Asks for an output. Without `buffer_ptr`, each run makes a new array for it."""
        _check_device(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise InputError(f"the memory for output {name!r} needs an element type and a shape")
        else:
            self._outputs[name] = array_at(name, buffer_ptr, element_type, shape)

    def get_outputs(self) -> list[OrtValue]:
        """The outputs of the last run, in the order in which they were bound."""
        return [OrtValue(self._results.get(name, own)) for name, own in self._outputs.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        """Copies of the last run's outputs."""
        return [value.numpy().copy() for value in self.get_outputs() if value.has_value()]

    def clear_binding_inputs(self) -> None:
        """Forgets every input."""
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        """Forgets every output, and the results of the last run."""
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for."""


def array_at(name: str, address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    """A view of the caller's memory for the input or output `name`."""
    dtype, sizes = dtype_of(element_type), tuple(shape)
    if dtype.hasobject or min(sizes, default=0) < 0 or (address == 0 and 0 not in sizes):
        raise InputError(f"cannot bind {name!r} to {dtype}{list(sizes)} at address {address:#x}")
    if 0 in sizes:
        return np.empty(sizes, dtype)
    memory = ffi.buffer(ffi.cast("char *", address), math.prod(sizes) * dtype.itemsize)
    return np.ndarray(sizes, dtype, memory)


def _check_device(device_type: str) -> None:
    if device_type != "cpu":
        raise UnsupportedError(f"the only device is 'cpu', got {device_type!r}")
