"""Running totals along an axis."""

from __future__ import annotations

import enum
import math

import numpy as np

from ferrule.arith import ceil_div, estimate
from ferrule.ir import Array, Expr, Kind, TensorType, literal, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import chunk_length, chunks, tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, normal_axis, operator, with_item
from ferrule.ops.views import slice_axis

_WIDEST_STRIP = 1024


class Accumulator(enum.Enum):
    """How a running total takes in an element. The values are NumPy's names."""

    SUM = "add"
    PRODUCT = "multiply"
    LOG_SUM_EXP = "logaddexp"

    @property
    def identity(self) -> float:
        """The total of nothing."""
        return {"add": 0, "multiply": 1, "logaddexp": -math.inf}[self.value]

    def combine(self, total: Expr, x: Expr) -> Expr:
        """The next total."""
        if self is not Accumulator.LOG_SUM_EXP:
            return total + x if self is Accumulator.SUM else total * x
        # Equal infinities have no difference.
        gap = where(ew.equal(total, x), 0, ew.absolute(total - x))
        return ew.maximum(total, x) + ew.log1p(ew.exp(-gap))


@operator("cumulative", epilogue=False)
class Cumulative(Operator):
    """Combines each element with all that are before it on `axis`."""

    accumulator: Accumulator
    axis: int

    def infer(self, x: Expr) -> TensorType:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        kinds = Kind.FLOAT if self.accumulator is Accumulator.LOG_SUM_EXP else Kind.NUMBER
        expect(x.dtype.kind in kinds, f"cannot accumulate {x.dtype}")
        return TensorType(x.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.asarray(getattr(np, self.accumulator.value).accumulate(x, self.axis, x.dtype))

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        expect(self.accumulator is Accumulator.SUM, "only a running sum has a gradient")
        return (cumulative(gradient, self.axis, reverse=True),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        length = x.shape[self.axis]
        if self.axis < len(x.shape) - 1 and estimate(x.shape[-1]) > 1 and b.target.vector_bytes:
            self._emit_by_rows(b, result, x)
            return
        with tasks(b, with_item(x.shape, self.axis, 1), 4 * estimate(length)) as line:
            total = b.variable("total", literal(self.accumulator.identity, x.dtype))
            with b.loop("k", length) as k:
                at = with_item(line, self.axis, k)
                b.store(total, (), self.accumulator.combine(total[()], x[at]))
                result[at] = total[()]

    def _emit_by_rows(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        """Keeps a total for each column of a strip, and so reads memory in order and in vectors."""
        (*outer, columns), lanes = x.shape, b.vector(x.dtype).lanes
        strips, widest = chunks(ceil_div(columns, lanes), _WIDEST_STRIP // lanes)
        grid = (*with_item(outer, self.axis, 1), strips)
        with tasks(b, grid, 2 * widest * estimate(x.shape[self.axis])) as (*line, strip):
            totals = b.local("total", b.vector(x.dtype), widest)
            with b.loop("v", widest) as v:
                b.store(totals, v, literal(self.accumulator.identity, x.dtype))
            left = strip * widest * lanes
            width = b.let("width", chunk_length(columns, strip, widest * lanes))
            with b.loop("k", x.shape[self.axis]) as k:
                for c, count in vectors(b, "v", width, lanes):
                    at, slot = (*with_item(line, self.axis, k), left + c), c // lanes
                    value = x.vector(at, lanes, count)
                    b.store(totals, slot, self.accumulator.combine(totals[slot], value))
                    result.write_vector(b, at, totals[slot], count)


def cumulative(
    x: Expr, axis: int, accumulator: Accumulator = Accumulator.SUM, *, reverse: bool = False
) -> Expr:
    """The running totals along `axis`, from its start or, with `reverse`, from its end."""
    axis = normal_axis(axis, x.rank)

    def ordered(y: Expr) -> Expr:
        return slice_axis(y, axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else y

    return ordered(Cumulative(accumulator, axis)(ordered(x)))
