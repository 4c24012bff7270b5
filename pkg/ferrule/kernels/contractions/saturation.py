"""Exact products by an instruction whose sums saturate at 16 bits, as x86's did before VNNI.

Half a lane sums the products of a pair of bytes, from one word or from two. No unsigned activations
can make it saturate if its positive weights add up to at most 128, and its negative ones to at
least -128. The few weights that go beyond that are cut back. What was cut off, the excess, is
multiplied in steps of its own, each for one vector of columns.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from ferrule.ir import Array

T = TypeVar("T")

_LIMIT = 128
_MOST_VECTORS_IN_A_TILE = 8
_SMALLEST_TABLE = 1 / 16
"""The least size of a table of extra steps, as a share of the weights.

Tables have only a few sizes, so that layers can still share a kernel.
"""


@dataclass(frozen=True)
class Excess(Generic[T]):
    """The extra steps of some matrices, in order of matrix and of vector of columns.

    Attributes:
        starts: `[*batch, vectors + spare]`, the first step of each vector. The next one ends it.
        depths: `[steps]`, the word of the left operand that each step multiplies.
        words: `[steps, lanes]`, the weights.
    """

    starts: T
    depths: T
    words: T


@functools.cache
def _pair_loads() -> Array:
    """For each pair of bytes, the sum of those above zero and that of those below, in 16 bits."""
    pairs = np.arange(1 << 16, dtype="<u2").view(np.int8).reshape(-1, 2).astype(np.int32)
    return np.asarray(pairs.clip(min=0).sum(1) | (-pairs).clip(min=0).sum(1) << 16, np.uint32)


def _by_vector(steps: Array, lanes: int) -> Array:
    """A copy of `[*batch, depth, columns]` as `[all vectors, lanes, depth]`."""
    *batch, depth, columns = steps.shape
    padded = np.zeros((*batch, columns + -columns % lanes, depth), "<i4")
    padded[..., :columns, :] = steps.swapaxes(-1, -2)
    return padded.reshape(-1, lanes, depth)


def _could_saturate(vectors: Array, words: int) -> Array:
    """For each vector and each step of so many `words`, whether any of its halves could."""
    loads = _pair_loads().take(vectors.view("<u2")).view(np.uint64)
    loads = functools.reduce(np.add, (loads[..., word::words] for word in range(words)))
    # A field carries into its top bit once it is over the limit.
    ones = 0x0001_0001_0001_0001
    carried = np.bitwise_or.reduce(loads + np.uint64((0x7FFF - _LIMIT) * ones), axis=1)
    return np.asarray(carried & np.uint64(0x8000 * ones) != 0)


def share_of_excess(steps: Array, lanes: int, words: int) -> float:
    """About how many extra steps there would be for each word of a vector.

    A step of two words needs one if they could saturate together, and two if the first could alone.
    """
    vectors = _by_vector(steps, lanes)
    return sum(float(_could_saturate(vectors, n + 1).mean()) for n in range(words)) / words


def _cut_back(steps: Array) -> tuple[Array, Array]:
    """Splits `[count, lanes, words]` into the most that cannot saturate, and the rest."""
    weights = np.ascontiguousarray(steps).view(np.int8).reshape(*steps.shape, 2, 2)
    kept = np.empty_like(weights)
    low: Array = np.array(-_LIMIT, np.int16)
    high: Array = np.array(_LIMIT, np.int16)
    for word, byte in np.ndindex(steps.shape[-1], 2):
        taken = kept[:, :, word, :, byte] = np.clip(weights[:, :, word, :, byte], low, high)
        low, high = low - np.minimum(taken, 0), high - np.maximum(taken, 0)
    first, second = (x.reshape(*steps.shape, 4).view("<i4")[..., 0] for x in (kept, weights - kept))
    return first, second


def without_excess(steps: Array, lanes: int, words: int) -> tuple[Array, Excess[Array] | None]:
    """Packed `[*batch, depth, columns]` that cannot saturate, and what they lack, if anything."""
    *batch, depth, columns = steps.shape
    vectors = _by_vector(steps, lanes)
    vector, step = np.nonzero(_could_saturate(vectors, words))
    if not len(vector):
        return steps, None
    by_step = vectors.reshape(len(vectors), lanes, -1, words)
    by_step[vector, :, step], rest = _cut_back(by_step[vector, :, step])
    places = ((vector * depth + step * words)[:, None] + np.arange(words)).ravel()
    rest, found = rest.swapaxes(1, 2).reshape(-1, lanes, 1), []
    while (needed := rest.any(axis=(1, 2))).any():
        places, (kept, rest) = places[needed], _cut_back(rest[needed])
        found.append((places, kept[..., 0]))
    places, extra = map(np.concatenate, zip(*found, strict=True))
    kept = vectors.reshape(*batch, -1, depth)[..., :columns, :].swapaxes(-1, -2)
    return kept, _tables(places, extra, (*batch, -(-columns // lanes), depth))


def _tables(places: Array, words: Array, shape: tuple[int, ...]) -> Excess[Array]:
    """Steps of `words` at flat `places` in `[*batch, vectors, depth]`."""
    *batch, vectors, depth = shape
    order, size = np.argsort(places, kind="stable"), int(np.prod(shape) * _SMALLEST_TABLE) + 1
    while size < len(places):
        size *= 2
    # The last panel may hang over the columns, and its spare vectors have no steps.
    own = np.minimum(np.arange(vectors + _MOST_VECTORS_IN_A_TILE), vectors)
    firsts = np.arange(np.prod(batch, dtype=int)).reshape(*batch, 1) * vectors + own
    spare = (0, size - len(places))
    return Excess(
        np.searchsorted(places[order], firsts * depth).astype(np.uint32),
        np.pad(places[order] % depth, spare).astype(np.uint32),
        np.pad(words[order], (spare, (0, 0))),
    )


def with_excess(weights: Array, excess: Excess[Array]) -> Array:
    """Unpacked `[*batch, depth, columns]`, with what `without_excess` took from them."""
    *batch, depth, columns = weights.shape
    lanes = excess.words.shape[1]
    total = np.zeros((*batch, -(-columns // lanes), depth // 4, lanes, 4), weights.dtype)
    extra = np.ascontiguousarray(excess.words, "<i4").view(np.int8).reshape(-1, lanes, 4)
    for *matrix, vector in np.ndindex(*total.shape[:-3]):
        own = slice(*excess.starts[*matrix, vector : vector + 2])
        np.add.at(total[*matrix, vector], excess.depths[own], extra[own])
    by_depth = np.moveaxis(total, (-3, -1), (-4, -3)).reshape(*batch, depth, -1)
    return np.asarray(weights + by_depth[..., :columns])
