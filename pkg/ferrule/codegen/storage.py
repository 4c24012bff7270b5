"""Where constants lie among the weights, which the variants of a library share.

Targets cut the same matrix into panels of different widths, and group its bytes into different
words. Only the first variant's panels are stored. For another's, the library is told how to repack
them when it is loaded. That is found by comparing the data, so no kernel has to declare it, and a
constant for which it is not found is simply stored too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ferrule.ir import Array, PoolEntry

WEIGHT_ALIGNMENT = 64
WEIGHT_PADDING = 64
"""Zeros after the last constant, so that a whole vector can be loaded from any element."""
_LEAST_REPACKED_BYTES = 1024


def aligned_bytes(data: PoolEntry) -> int:
    """The room that a constant takes."""
    return -(-data.array.nbytes // WEIGHT_ALIGNMENT) * WEIGHT_ALIGNMENT


@dataclass(frozen=True)
class Panels:
    """An array seen as `[batch, panels, rows, width]` words of `word` bytes."""

    panels: int
    rows: int
    width: int
    word: int

    @classmethod
    def of(cls, array: Array, axis: int) -> Self:
        """Given the axis that counts the panels."""
        rows = math.prod(array.shape[axis + 1 : -1])
        return cls(array.shape[axis], rows, array.shape[-1], array.itemsize)

    def columns(self, array: Array, piece: int) -> Array:
        """`[batch, length, columns]`, in pieces of so many bytes."""
        shape = (-1, self.panels, self.rows, self.width, self.word // piece)
        pieces = array.reshape(-1).view(f"u{piece}").reshape(shape).transpose(0, 2, 4, 1, 3)
        return pieces.reshape(len(pieces), -1, self.panels * self.width)


@dataclass(frozen=True)
class Repacking:
    """How to make a constant from the one that is stored at `offset`."""

    offset: int
    batch: int
    stored: Panels
    wanted: Panels


class Storage:
    """The weights of a library or an export.

    Attributes:
        symbol: Their name in C, if they are linked.
        offsets: Where each stored constant lies.
    """

    def __init__(self, symbol: str) -> None:
        self.symbol = symbol
        self.offsets: dict[PoolEntry, int] = {}
        self._end = 0
        self._by_sum = defaultdict[int, list[PoolEntry]](list)
        self._summed = 0

    def store(self, data: PoolEntry) -> int:
        """The offset of a constant, which is added unless it is there."""
        if data not in self.offsets:
            self.offsets[data] = self._end
            self._end += aligned_bytes(data)
        return self.offsets[data]

    def start_variant(self) -> None:
        """Lets the constants that follow be repacked from those that are stored now."""
        for data in list(self.offsets)[self._summed :]:
            if _may_be_panels(data.array):
                self._by_sum[_byte_sum(data.array)].append(data)
        self._summed = len(self.offsets)

    def repacking(self, data: PoolEntry) -> Repacking | None:
        """How to make a constant that is not stored, if there is a way."""
        if not self._by_sum or data in self.offsets or not _may_be_panels(data.array):
            return None
        for source in self._by_sum.get(_byte_sum(data.array), ()):
            for batch, stored, wanted in _views(source.array, data.array):
                piece = min(stored.word, wanted.word)
                if _follows(stored.columns(source.array, piece), wanted.columns(data.array, piece)):
                    return Repacking(self.offsets[source], batch, stored, wanted)
        return None


def _may_be_panels(array: Array) -> bool:
    return array.ndim >= 3 and array.nbytes >= _LEAST_REPACKED_BYTES


def _byte_sum(array: Array) -> int:
    """Neither moving bytes nor padding with zeros changes it."""
    return int(array.reshape(-1).view(np.uint8).sum(dtype=np.uint32))


def _views(stored: Array, wanted: Array) -> Iterator[tuple[int, Panels, Panels]]:
    """The ways to see both as panels with the same axes before them, the likeliest first."""
    for axis in reversed(range(min(stored.ndim, wanted.ndim) - 2)):
        if stored.shape[:axis] == wanted.shape[:axis]:
            yield math.prod(stored.shape[:axis]), Panels.of(stored, axis), Panels.of(wanted, axis)


def _follows(stored: Array, wanted: Array) -> bool:
    """Whether `wanted` is `stored`, cropped or padded with zeros on its last two axes."""
    length, columns = map(min, stored.shape[1:], wanted.shape[1:])
    padding = wanted[:, length:], wanted[:, :, columns:]
    common = np.s_[:, :length, :columns]
    return np.array_equal(stored[common], wanted[common]) and not any(map(np.any, padding))
