"""Random numbers.

A run has a seed and a number, which stay the same throughout it. Keys are mixed from those, and a
draw is a pure function of its key. So no pass can change what is drawn by merging, moving or
repeating calls, and none can fold a draw, as only a run knows its key.
"""

from __future__ import annotations

import enum
import math

import numpy as np

from ferrule.arith import estimate, same
from ferrule.ir import (
    Array,
    Call,
    DType,
    Expr,
    Shape,
    TensorType,
    as_expr,
    cast,
    f32,
    f64,
    i64,
    machine,
)
from ferrule.ir.dtypes import u64
from ferrule.ir.loop import flat_index
from ferrule.kernels import random
from ferrule.kernels.elementwise import copy
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.declaration import Operator, expect, operator
from ferrule.ops.views import canonical


@operator("run_seed")
class RunSeed(Operator):
    """The seed of the generator that the run was given."""

    def infer(self) -> TensorType:
        return TensorType(u64, ())

    def emit(self, b: KernelBuilder, result: Result) -> None:
        result[()] = Call(machine.SEED, ())


@operator("run_number")
class RunNumber(Operator):
    """How many runs came before this one, since its generator was seeded."""

    def infer(self) -> TensorType:
        return TensorType(u64, ())

    def emit(self, b: KernelBuilder, result: Result) -> None:
        result[()] = Call(machine.RUN, ())


class Distribution(enum.Enum):
    """What a draw's elements follow."""

    UNIFORM = "uniform"
    """From 0 up to, but never at, 1."""
    NORMAL = "normal"
    """With a mean of 0 and a variance of 1."""


@operator("draw")
class Draw(Operator):
    """Independent random numbers. Each is decided by the key and by its row-major offset."""

    distribution: Distribution
    shape: Shape
    dtype: DType

    def infer(self, key: Expr) -> TensorType:
        expect(key.dtype is u64 and not key.shape, "expected a key that is a single u64")
        expect(self.dtype in (f32, f64), f"can draw only f32 and f64, not {self.dtype}")
        return TensorType(self.dtype, self.shape)

    def label(self) -> str:
        return f"random_{self.distribution.value}"

    def emit(self, b: KernelBuilder, result: Result, key: Operand) -> None:
        low, high = random.words(key[()])
        halves = b.let("key_low", low), b.let("key_high", high)
        shaped = random.normal if self.distribution is Distribution.NORMAL else random.uniform

        def element(at: Shape) -> Expr:
            counter = random.words(as_expr(flat_index(self.shape, at)))
            return shaped(random.threefry(halves, counter), self.dtype)

        copy(b, result, Operand(result.type, element))


def draw(distribution: Distribution, key: Expr, shape: Shape, dtype: DType) -> Expr:
    """Random numbers, in the dtype that `dtype` is computed in."""
    return Draw(distribution, canonical(shape), dtype.compute)(key)


@operator("search_sorted", epilogue=False)
class SearchSorted(Operator):
    """For each value, how many elements of its row of an ascending matrix are no greater."""

    def infer(self, rows: Expr, values: Expr) -> TensorType:
        fits = rows.rank == values.rank == 2 and same(rows.shape[0], values.shape[0])
        expect(fits and rows.dtype is values.dtype, "expected two matrices of one height and dtype")
        return TensorType(i64, values.shape)

    def evaluate(self, rows: Array, values: Array) -> Array:
        found = [row.searchsorted(own, "right") for row, own in zip(rows, values, strict=True)]
        return np.array(found, np.int64).reshape(values.shape)

    def emit(self, b: KernelBuilder, result: Result, rows: Operand, values: Operand) -> None:
        length = rows.shape[1]
        with tasks(b, values.shape, 10 * math.log2(2 + estimate(length))) as (row, column):
            low, high = b.variable("low", as_expr(0)), b.variable("high", as_expr(length))
            with b.repeat_while(low[()] < high[()]):
                middle = b.let("middle", (low[()] + high[()]) // 2)
                with b.when(rows[row, middle] <= values[row, column]):
                    b.store(low, (), middle + 1)
                with b.otherwise():
                    b.store(high, (), middle)
            result[row, column] = cast(low[()], i64)
