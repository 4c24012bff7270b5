"""Random numbers as functions of a key and a counter, so that threads and lanes share no state.

The bits come from Threefry-2x32 with 20 rounds. It only adds, rotates and xors words of 32 bits,
which every target can do in vectors.
"""

from __future__ import annotations

import math

from ferrule.ir import DType, Expr, as_expr, cast, f32, f64, i32
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u32, u64

Words = tuple[Expr, Expr]
"""The low and the high 32 bits of a number."""

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA
_GROUPS_OF_ROUNDS = 5

_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(6))
"""sin(x) / x in x**2, which is within 6e-8 for |x| <= pi / 2."""


def words(value: Expr) -> Words:
    """The halves of an integer of 64 bits."""
    wide = cast(value, u64)
    return cast(wide, u32), cast(wide >> 32, u32)


def threefry(key: Words, counter: Words) -> Words:
    """64 random bits."""
    keys = (*key, key[0] ^ key[1] ^ _KEY_PARITY)
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, _GROUPS_OF_ROUNDS + 1):
        for distance in _ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = a ^ ((b << distance) | (b >> (32 - distance)))
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return a, b


def absorb(key: Expr, value: Expr | int) -> Expr:
    """A new key of `u64`, which differs for each `value`. The mixing is SplitMix64's."""
    mixed = key + cast(as_expr(value, u64), u64) + 0x9E3779B97F4A7C15
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EB
    return mixed ^ (mixed >> 31)


def _fraction(word: Expr, bits: int, dtype: DType) -> Expr:
    """The top `bits` of a word, at most 31, as a number in [0, 1]."""
    return cast(ew.bitcast(word >> (32 - bits), i32), dtype) * 2.0**-bits


def uniform(bits: Words, dtype: DType) -> Expr:
    """A number in [0, 1), with as many random bits as its mantissa holds."""
    if dtype is f32:
        return _fraction(bits[0], 24, f32)
    return _fraction(bits[0], 26, f64) + _fraction(bits[1], 27, f64) * 2.0**-26


def normal(bits: Words, dtype: DType) -> Expr:
    """A standard normal number, by the Box-Muller transform. It is within 6.7 of 0."""
    radius = ew.sqrt(-2 * ew.log(_fraction(bits[0], 31, dtype) + 2.0**-32))
    # Over this half turn, the sine is distributed as it is over a whole one.
    angle = cast(ew.bitcast(bits[1] | 1, i32), dtype) * (math.pi * 2.0**-32)
    if dtype is not f32:
        return radius * ew.sin(angle)
    ratio = as_expr(_SINE[-1], f32)
    for coefficient in reversed(_SINE[:-1]):
        ratio = ew.fma(ratio, angle * angle, coefficient)
    return radius * angle * ratio
