"""Random numbers as functions of a key and a counter, so that threads and lanes share no state.

The bits come from Threefry-2x32 with 20 rounds. It only adds, rotates and xors words of 32 bits,
which every target can do in vectors.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ferrule.arith import ceil_div, size_of, unflatten
from ferrule.ir import Builder, DType, Expr, ScalarType, as_expr, cast, f32, i32, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u32, u64
from ferrule.kernels.loops import chunk_length, tasks
from ferrule.kernels.operands import KernelBuilder, Result

Pair = tuple[Expr, Expr]
Sampler = Callable[[Builder, Pair, Pair, DType], Pair]
"""Gives two independent numbers for a key and a counter, each a low and a high word of `u32`."""

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_GROUPS_OF_ROUNDS = 5
_LAST_POWER = 12
"""Of the Taylor series of the sine and cosine, which are then within 6e-8 up to pi / 2."""

_PAIRS = 32
"""In a block, whose first half has the first of each. Another count would draw other numbers."""
_CYCLES_PER_BLOCK = 300


def fill(b: KernelBuilder, result: Result, key: Expr, sample: Sampler) -> None:
    """Draws all of `result`, in blocks that depend on only their place and on a key of `u64`."""
    count, key_words = size_of(result.shape), _named_words(b, "key", key)
    with tasks(b, (ceil_div(count, 2 * _PAIRS),), _CYCLES_PER_BLOCK) as (block,):
        low, high = _named_words(b, "counter", as_expr(block * _PAIRS))
        drawn = b.local("drawn", ScalarType(result.dtype), 2 * _PAIRS)
        with b.vectorized("pair", _PAIRS) as pair:
            first, second = sample(b, key_words, (low + cast(pair, u32), high), result.dtype)
            b.store(drawn, pair, first)
            b.store(drawn, _PAIRS + pair, second)
        with b.vectorized("i", chunk_length(count, block, 2 * _PAIRS)) as i:
            result[unflatten(block * 2 * _PAIRS + i, result.shape)] = drawn[i]


def _named_words(b: KernelBuilder, name: str, value: Expr) -> Pair:
    wide = cast(value, u64)
    return b.let(f"{name}_low", cast(wide, u32)), b.let(f"{name}_high", cast(wide >> 32, u32))


def threefry(b: Builder, key: Pair, counter: Pair) -> Pair:
    """64 random bits."""
    keys = (*key, b.let("key_parity", key[0] ^ key[1] ^ _KEY_PARITY))
    low, high = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, _GROUPS_OF_ROUNDS + 1):
        for distance in _ROTATIONS[(group - 1) % 2]:
            high = b.let("high", high)
            low = b.let("low", low + high)
            high = low ^ ((high << distance) | (high >> (32 - distance)))
        low, high = low + keys[group % 3], high + (keys[(group + 1) % 3] + group)
    return b.let("low", low), b.let("high", high)


def absorb(key: Expr, value: Expr) -> Expr:
    """A new key of `u64`, which differs for each `value`. The mixing is SplitMix64's."""
    mixed = key + cast(value, u64) + 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return mixed ^ (mixed >> 31)


def _fraction(word: Expr, bits: int, dtype: DType) -> Expr:
    """The top `bits` of a word, at most 31, as a number in [0, 1]."""
    return cast(ew.bitcast(word >> (32 - bits), i32), dtype) * 2.0**-bits


def uniform(b: Builder, key: Pair, counter: Pair, dtype: DType) -> Pair:
    """Numbers in [0, 1), with as many random bits as their mantissas hold."""
    bits = threefry(b, key, counter)
    if dtype is f32:
        return _fraction(bits[0], 24, f32), _fraction(bits[1], 24, f32)
    # No tensor is long enough to reach these counters.
    more = threefry(b, key, (counter[0], ~counter[1]))
    first, second = (
        _fraction(coarse, 26, dtype) + _fraction(fine, 27, dtype) * 2.0**-26
        for coarse, fine in zip(bits, more, strict=True)
    )
    return first, second


def normal(b: Builder, key: Pair, counter: Pair, dtype: DType) -> Pair:
    """Standard normal numbers, by the Box-Muller transform. They are within 6.7 of 0."""
    low, high = threefry(b, key, counter)
    distance = ew.sqrt(-2 * ew.log(_fraction(low, 31, dtype) + 2.0**-32))
    # The angle covers half of the circle, and a spare bit chooses which.
    radius = b.let("radius", where(ew.equal(low & 1, 0), distance, -distance))
    angle = b.let("angle", cast(ew.bitcast(high | 1, i32), dtype) * (math.pi * 2.0**-32))
    if dtype is not f32:
        return radius * ew.sin(angle), radius * ew.cos(angle)
    square = b.let("square", angle * angle)
    return radius * angle * _alternating_series(square, 1), radius * _alternating_series(square, 0)


def _alternating_series(square: Expr, first_power: int) -> Expr:
    """cos(x) from the power 0, and sin(x) / x from the power 1, given x**2."""
    powers = range(first_power, _LAST_POWER + 1, 2)
    *terms, last = ((-1) ** k / math.factorial(power) for k, power in enumerate(powers))
    total = as_expr(last, f32)
    for term in reversed(terms):
        total = ew.fma(total, square, term)
    return total
