"""Finding the elements that pass a test, a block at a time. Most blocks usually have none."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.ir import Buffer, Dim, DType, Expr, cast, i32, index, literal
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import vector_of
from ferrule.kernels.instructions import any_lane
from ferrule.kernels.operands import KernelBuilder, Result

BLOCK = 16
"""How many elements share one branch. It is a whole number of vectors on every target."""

Test = Callable[[Dim], Expr]
"""Gives whether the element at a position passes."""


def any_in_block(b: KernelBuilder, test: Test, first: Dim, dtype: DType) -> Expr:
    """Whether any of the `BLOCK` elements from `first` on passes a test of values of `dtype`."""
    lanes = b.vector(dtype).lanes
    if lanes == 1:
        # A C compiler can vectorise a count, but not a chain of `||`.
        hits = b.variable("hits", literal(0, i32))
        with b.loop("i", BLOCK) as i:
            b.store(hits, (), hits[()] + cast(test(first + i), i32))
        return hits[()] > 0

    def mask(offset: int) -> Expr:
        return vector_of(lambda i: test(first + offset + i), lanes)

    return any_lane(functools.reduce(ew.bitwise_or, map(mask, range(0, BLOCK, lanes))))


def append_positions(
    b: KernelBuilder, into: Result, found: Buffer, test: Test, length: Dim, dtype: DType
) -> None:
    """Appends each position below `length` that passes `test` to `into`, until that is full.

    The variable `found` counts the elements of `into`. The one after them may be overwritten.
    """
    (room,) = into.shape

    def append(start: Dim, stop: Dim) -> None:
        # Every position is written and only some are counted, which leaves no branch to guess.
        with b.loop("i", stop, start=start) as i, b.when(found[()] < room):
            passes = b.let("passes", test(i))
            into[found[()]] = cast(i, into.dtype)
            b.store(found, (), found[()] + cast(passes, index))

    with b.loop("block", length // BLOCK) as block, b.when(found[()] < room):
        first = block * BLOCK
        with b.when(any_in_block(b, test, first, dtype)):
            append(first, first + BLOCK)
    append(length // BLOCK * BLOCK, length)
