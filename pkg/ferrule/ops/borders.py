"""Lengthening an axis with its own elements."""

from __future__ import annotations

import enum

import numpy as np

from ferrule.arith import can_prove, estimate, larger, simplify, size_of
from ferrule.ir import Array, Call, Dim, Expr, Shape, TensorType, as_expr, cast, i64
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import Operand
from ferrule.ops.creation import iota
from ferrule.ops.indexing import Gather
from ferrule.ops.joining import concat
from ferrule.ops.machinery.attributes import REPEATS_ROWS
from ferrule.ops.machinery.declaration import Operator, expect, operator, with_item
from ferrule.ops.reductions import Reducer, reduce
from ferrule.ops.views import Requirements, reshape, static, transpose
from ferrule.target import Target

_SHORTEST_COPIED = 8
_MOST_FOLLOWING = 7
"""A row of fewer elements gains too little from being copied in vectors."""


class Border(enum.Enum):
    """What lies beyond the ends of an axis. The values are the names in NumPy and ONNX."""

    EDGE = "edge"
    REFLECT = "reflect"
    WRAP = "wrap"


@operator("pad_border", view=True)
class PadBorder(Operator):
    """Continues `axis` for `before` and `after` elements beyond its ends."""

    border: Border
    axis: int
    before: Dim
    after: Dim

    def infer(self, x: Expr) -> TensorType:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        for condition, message in self.requires(x):
            expect(not can_prove(~as_expr(condition)), message)
        length = simplify(self.before + x.shape[self.axis] + self.after)
        return TensorType(x.dtype, with_item(x.shape, self.axis, length))

    def requires(self, x: Expr) -> Requirements:
        yield (as_expr(self.before) >= 0) & (self.after >= 0), "the padding is negative"
        has_elements = ew.equal(self.before + self.after, 0) | (x.shape[self.axis] > 0)
        yield has_elements, "an empty axis has no elements to pad with"

    def evaluate(self, x: Array) -> Array:
        widths = with_item([(0, 0)] * x.ndim, self.axis, static((self.before, self.after)))
        return np.pad(x, widths, self.border.value)

    def _source(self, position: Expr, size: Dim) -> Expr:
        """Where on the argument's axis an element of the result comes from."""
        at, last = position - cast(self.before, position.dtype), cast(size - 1, position.dtype)
        if self.border is Border.EDGE:
            return ew.minimum(ew.maximum(at, 0), last)
        if self.border is Border.WRAP:
            return at % cast(larger(size, 1), position.dtype)
        phase = at % cast(larger(2 * size - 2, 1), position.dtype)
        return ew.minimum(phase, 2 * last - phase)

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[with_item(at, self.axis, self._source(as_expr(at[self.axis]), x.shape[self.axis]))]

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        return self.replace(axis=perm.index(self.axis))(transpose(x, perm))

    def implement(self, target: Target, x: Expr) -> Expr | None:
        """If few elements follow the axis, only the borders need be read a few at a time."""
        size, after = x.shape[self.axis], size_of(x.shape[self.axis + 1 :])
        if estimate(after) > _MOST_FOLLOWING or estimate(size) < _SHORTEST_COPIED:
            return None
        ends = ((0, self.before), (self.before + size, self.after))
        first, last = (Gather(self.axis)(x, self._sources(x, *end)) for end in ends)
        return concat([first, x, last], self.axis)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        sources = self._sources(x, 0, result.shape[self.axis])
        return Gather(self.axis).adjoint(gradient, result, x, sources)[:1]

    def _sources(self, x: Expr, start: Dim, count: Dim) -> Expr:
        return self._source(iota(count) + cast(start, i64), x.shape[self.axis])


@operator("repeat_elements", view=True)
class Repeat(Operator):
    """Has each element of `axis` `count` times in a row, as `numpy.repeat` does."""

    axis: int
    count: int

    def infer(self, x: Expr) -> TensorType:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        expect(self.count > 0, f"cannot repeat {self.count} times")
        length = simplify(x.shape[self.axis] * self.count)
        return TensorType(x.dtype, with_item(x.shape, self.axis, length))

    def evaluate(self, x: Array) -> Array:
        return np.repeat(x, self.count, self.axis)

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[with_item(at, self.axis, at[self.axis] // self.count)]

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        return self.replace(axis=perm.index(self.axis))(transpose(x, perm))

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        split = self.axis + 1
        copies = reshape(gradient, (*x.shape[:split], self.count, *x.shape[split:]))
        return (reduce(copies, Reducer.SUM, [split]),)


def _repeats_rows(call: Call) -> bool:
    assert isinstance(call.attrs, Repeat)
    return call.attrs.axis < call.rank - 1


Repeat.op.set(REPEATS_ROWS, _repeats_rows)
