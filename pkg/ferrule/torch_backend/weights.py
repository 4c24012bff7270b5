"""Noticing that weights have changed since they were compiled as constants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ferrule.runtime.tensors import array_of

_SAMPLES = 8


class Snapshot:
    """Enough about some tensors to tell, in microseconds, whether they have been written to.

    PyTorch counts the writes to a tensor, but not those through `.data` or in inference mode. So a
    few elements of each are compared as well.

    Attributes:
        arrays: Views of the tensors. They keep the memory from being reused for others.
    """

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self.arrays = {name: array_of(x, f"the weight {name!r}") for name, x in tensors.items()}
        self._counted = [x.detach() for x in tensors.values() if not x.is_inference()]
        self._samples = list(map(_sample, self.arrays.values()))
        self._taken = self._state()

    def is_current(self) -> bool:
        """Whether the tensors seem to hold what they did at first."""
        return self._state() == self._taken

    def _state(self) -> tuple[list[int], list[bytes]]:
        return [x._version for x in self._counted], [view.tobytes() for view in self._samples]


def _sample(array: NDArray[Any]) -> NDArray[Any]:
    """A view of a few elements, from the first to the last along a diagonal."""
    steps = (max(size - 1, 0) // (_SAMPLES - 1) for size in array.shape)
    stride = sum(step * stride for step, stride in zip(steps, array.strides, strict=True))
    if stride == 0 or array.size == 0:
        corner: tuple[Any, ...] = (*(slice(2) for _ in array.shape), ...)
        return np.asarray(array[corner])
    return np.lib.stride_tricks.as_strided(array.view(f"V{array.itemsize}"), (_SAMPLES,), (stride,))
