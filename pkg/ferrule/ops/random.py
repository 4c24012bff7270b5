"""Random numbers.

A run has a seed and a number, which stay the same throughout it. Keys are mixed from those, and a
draw is a pure function of its key. So no pass can change what is drawn by merging, moving or
repeating calls, and none can fold a draw, as only a run knows its key.
"""

from __future__ import annotations

import enum
import math

from ferrule.arith import estimate, same
from ferrule.ir import (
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
from ferrule.kernels.functions import random
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import canonical


@operator("random_key", epilogue=False)
class RandomKey(Operator):
    """A key that is mixed from the run's number and from its arguments, which are integers.

    Attributes:
        uses_seed: Whether the run's seed is mixed in too.
    """

    uses_seed: bool

    def infer(self, *parts: Expr) -> TensorType:
        expect(all(x.dtype.is_integer and not x.shape for x in parts), "expected single integers")
        return TensorType(u64, ())

    def emit(self, b: KernelBuilder, result: Result, *parts: Operand) -> None:
        start = Call(machine.SEED, ()) if self.uses_seed else as_expr(0, u64)
        key = random.absorb(start, as_expr(int(self.uses_seed), u64))
        for part in (Call(machine.RUN, ()), *(part[()] for part in parts)):
            key = random.absorb(key, part)
        result[()] = key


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
        sample = random.normal if self.distribution is Distribution.NORMAL else random.uniform
        random.fill(b, result, key[()], sample)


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
