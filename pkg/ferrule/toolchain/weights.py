"""The weight blob, which reaches the library without passing through the C parser."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.runtime.formats import WeightFile

__all__ = ["MAX_LINKED_BYTES", "WEIGHTS_FILE", "Blob"]

MAX_LINKED_BYTES = (2 << 30) - (64 << 20)
"""Code reaches its data by 32-bit offsets, and needs some of that range for itself."""

WEIGHTS_FILE = "weights.bin"
"""What the assembler reads them from."""

_PADDING = 64
"""Zeros after the last constant, so that a whole vector can be loaded from any element."""

_ASSEMBLY = f"""\
    .section .rodata.ferrule_weights, "a"
    .balign 4096
    .globl ferrule_weights
    .hidden ferrule_weights
ferrule_weights:
    .incbin "{WEIGHTS_FILE}"
    .section .note.GNU-stack, "", %progbits
"""


class Blob:
    """Constants at their offsets. It is streamed, and never assembled in memory."""

    def __init__(self, constants: Iterable[tuple[int, NDArray[Any]]]) -> None:
        self._constants = sorted(
            (constant for constant in constants if constant[1].size), key=lambda pair: pair[0]
        )
        ends = (offset + array.nbytes for offset, array in self._constants)
        self.size = max(ends, default=0) + _PADDING

    def identify(self) -> WeightFile:
        digest = hashlib.sha256()
        for piece in self._pieces():
            digest.update(piece)
        return WeightFile(digest.hexdigest(), self.size)

    def write_assembly(self, folder: Path) -> str:
        """Returns the name of a source that defines `ferrule_weights`, when assembled there.

        The names are fixed and relative, so no user's path has to be quoted for the assembler.
        """
        self.write(folder / WEIGHTS_FILE)
        (folder / "weights.s").write_text(_ASSEMBLY)
        return "weights.s"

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
        yield bytes(_PADDING)
