"""Where constants lie among the weights, which the variants of a library share.

Targets cut the same matrix into panels of different widths, and group its bytes into different
words. Only the first variant's panels are stored. For another's, the library is told how to repack
them when it is loaded, and which bytes to patch afterwards. That is found by comparing the data, so
no kernel has to declare it, and a constant for which it is not found is simply stored too.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ferrule.ir import Array, PoolEntry

WEIGHT_ALIGNMENT = 64
WEIGHT_PADDING = 64
"""Zeros after the last constant, so that a whole vector can be loaded from any element."""
_LEAST_REPACKED_BYTES = 1024
_SAMPLE_BYTES = 256
_LONGEST_GAP = 255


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

    def filled(self, columns: Array) -> Array:
        """The bytes of these panels, given what `columns` makes of others. They crop or pad it."""
        batch, length, count = columns.shape
        pieces = self.word // columns.itemsize
        own = np.zeros((batch, self.rows * pieces, self.panels * self.width), columns.dtype)
        own[:, :length, :count] = columns[:, : own.shape[1], : own.shape[2]]
        by_panel = own.reshape(batch, self.rows, pieces, self.panels, self.width)
        return _bytes(by_panel.transpose(0, 3, 1, 4, 2))


@dataclass(frozen=True)
class Repacking:
    """How to make a constant from the one that is stored at `offset`, or from zeros.

    Attributes:
        patches: Where pairs of bytes are stored, each a distance to go on and the value there.
    """

    offset: int = 0
    batch: int = 0
    stored: Panels = Panels(0, 0, 0, 0)
    wanted: Panels = Panels(0, 0, 0, 0)
    patches: int = 0
    patch_count: int = 0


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
        self._sources: list[PoolEntry] = []
        self._samples = np.zeros((0, _SAMPLE_BYTES), np.uint8)
        self._indexed: int | None = None

    def store(self, data: PoolEntry) -> int:
        """The offset of a constant, which is added unless it is there."""
        if data not in self.offsets:
            self.offsets[data] = self._end
            self._end += aligned_bytes(data)
        return self.offsets[data]

    def start_variant(self) -> None:
        """Lets the constants that follow be repacked from those that are stored now."""
        new = [data for data in list(self.offsets)[self._indexed :] if _may_be_panels(data.array)]
        for data in new:
            self._by_sum[_byte_sum(data.array)].append(data)
        self._sources += new
        self._samples = np.vstack([self._samples, *(_sample(data.array) for data in new)])
        self._indexed = len(self.offsets)

    def repacking(self, data: PoolEntry) -> Repacking | None:
        """How to make a constant that is not stored, if that takes under half of its room."""
        is_small = data.array.nbytes < _LEAST_REPACKED_BYTES
        if self._indexed is None or is_small or data in self.offsets:
            return None
        wanted = _bytes(data.array)
        for repacking, made in self._candidates(data.array):
            is_wrong = made != wanted
            if 4 * (count := np.count_nonzero(is_wrong)) < len(wanted):
                if not count:
                    return repacking
                patches = _patches(np.flatnonzero(is_wrong), wanted)
                offset = self.store(PoolEntry.of(patches, copy=False))
                return replace(repacking, patches=offset, patch_count=len(patches))
        return None

    def _candidates(self, array: Array) -> Iterator[tuple[Repacking, Array]]:
        """Ways to come near a constant, the likeliest first, each with the bytes that it gives."""
        for source in self._similar(array) if _may_be_panels(array) else ():
            for batch, stored, wanted in _views(source.array, array):
                columns = stored.columns(source.array, min(stored.word, wanted.word))
                yield Repacking(self.offsets[source], batch, stored, wanted), wanted.filled(columns)
        yield Repacking(), np.zeros((), np.uint8)

    def _similar(self, array: Array) -> Iterator[PoolEntry]:
        """Those that may have the very same columns, and then one that starts much as it does."""
        yield from self._by_sum.get(_byte_sum(array), ())
        agreement = (self._samples == _sample(array)).mean(axis=1)
        if len(agreement) and agreement.max() > 1 / 2:
            yield self._sources[agreement.argmax()]


def _bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _may_be_panels(array: Array) -> bool:
    return array.ndim >= 3 and array.nbytes >= _LEAST_REPACKED_BYTES


def _byte_sum(array: Array) -> int:
    """The sum of an array's bytes, which neither repacking nor padding with zeros changes."""
    return int(_bytes(array).sum(dtype=np.uint32))


def _sample(array: Array) -> Array:
    """The start of the first column."""
    column = _bytes(array[(0,) * (array.ndim - 2)][:_SAMPLE_BYTES, 0])[:_SAMPLE_BYTES]
    return np.pad(column, (0, _SAMPLE_BYTES - len(column)))


def _views(stored: Array, wanted: Array) -> Iterator[tuple[int, Panels, Panels]]:
    """The ways to see both as panels with the same axes before them, the likeliest first."""
    for axis in reversed(range(min(stored.ndim, wanted.ndim) - 2)):
        if stored.shape[:axis] == wanted.shape[:axis]:
            yield math.prod(stored.shape[:axis]), Panels.of(stored, axis), Panels.of(wanted, axis)


def _patches(places: Array, wanted: Array) -> Array:
    """`[count, 2]` that write the bytes at `places`. A long gap is crossed by needless ones."""
    gaps = np.diff(places, prepend=0)
    counts = np.maximum(-(-gaps // _LONGEST_GAP), 1)
    steps = np.full(counts.sum(), _LONGEST_GAP)
    steps[counts.cumsum() - 1] = gaps - (counts - 1) * _LONGEST_GAP
    return np.stack([steps.astype(np.uint8), wanted[steps.cumsum()]], axis=1)
