"""Sharing memory with PyTorch's tensors. Nothing here imports torch, whose user already has."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime.manifest import dtype_named

__all__ = ["array_of", "is_tensor", "tensor_of", "viewed"]

_BITS = {1: "uint8", 2: "int16"}
"""By size, a dtype that both libraries have, through which one that NumPy lacks can be viewed."""


def is_tensor(value: object) -> bool:
    """Whether `value` is a `torch.Tensor`."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def viewed(tensor: Any, label: str) -> NDArray[Any]:
    """An array in the memory of a caller's tensor. One that needs a gradient is refused."""
    torch = sys.modules["torch"]
    if tensor.requires_grad and torch.is_grad_enabled():
        raise InputError(
            f"{label} needs a gradient, which a compiled model does not give: "
            "detach() it, or call under torch.no_grad()"
        )
    return array_of(tensor, label)


def array_of(tensor: Any, label: str) -> NDArray[Any]:
    """An array in the tensor's memory. `label` is what an error calls the tensor."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.layout is not torch.strided or tensor.is_nested:
        raise InputError(
            f"{label} must be a dense tensor on the CPU, got {tensor.layout} on {tensor.device}"
        )
    try:
        if tensor.is_floating_point() and tensor.itemsize in _BITS:
            bits = tensor.detach().resolve_neg().view(getattr(torch, _BITS[tensor.itemsize]))
            array = bits.numpy().view(dtype_named(str(tensor.dtype).removeprefix("torch.")))
        else:
            array = tensor.numpy(force=True)
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{label} cannot be read as an array: {error}") from error
    return np.asarray(array)


def tensor_of(array: NDArray[Any]) -> Any:
    """A tensor in the array's memory."""
    torch = sys.modules["torch"]
    if issubclass(array.dtype.type, np.number | np.bool_):
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(_BITS[array.itemsize]))
    return bits.view(getattr(torch, array.dtype.name))
