"""The weight blob, which reaches the library without passing through the C parser."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.codegen.storage import WEIGHT_PADDING
from ferrule.runtime.formats import WeightFile

__all__ = ["MAX_LINKED_BYTES", "Blob"]

MAX_LINKED_BYTES = (2 << 30) - (64 << 20)
"""The most weights that can be linked in. Code reaches its data by 32-bit offsets."""


class Blob:
    """Constants at their offsets. It is streamed, and never assembled in memory."""

    def __init__(self, constants: Iterable[tuple[int, NDArray[Any]]]) -> None:
        self._constants = sorted(
            (constant for constant in constants if constant[1].size), key=lambda pair: pair[0]
        )
        ends = (offset + array.nbytes for offset, array in self._constants)
        self.size = max(ends, default=0) + WEIGHT_PADDING

    def identify(self) -> WeightFile:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
        return WeightFile(digest.hexdigest(), self.size)

    def write(self, path: Path, header: bytes = b"") -> None:
        with path.open("wb") as stream:
            stream.write(header)
            stream.writelines(self._pieces())

    def _pieces(self) -> Iterator[bytes | memoryview]:
        position = 0
        for offset, array in self._constants:
            if offset < position:
                raise ValueError(f"the constant at offset {offset} overlaps the one before it")
            yield bytes(offset - position)
            native = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
            yield native.reshape(-1).view(np.uint8).data
            position = offset + array.nbytes
        yield bytes(WEIGHT_PADDING)
