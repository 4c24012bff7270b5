"""Operators that build a larger tensor out of parts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ferrule.arith import can_prove, simplify
from ferrule.ir import Array, Conditional, Dim, Expr, Shape, TensorType, as_expr, constant, show
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.elementwise import copy
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import (
    Operator,
    expect,
    normal_axis,
    operator,
    permuted,
    with_item,
)
from ferrule.ops.views import (
    Requirements,
    Slice,
    broadcast_to,
    canonical,
    reshape,
    slice_axis,
    static,
    transpose,
)
from ferrule.target import Target

_MOST_PARTS = 64
"""A kernel has loops for each part. More are joined in groups first, at the cost of a copy."""
_GROUP = 16


@operator("concat", epilogue=False)
class Concat(Operator):
    """Joins tensors along an axis.

    Attributes:
        axis: The axis, from 0.
    """

    axis: int

    def infer(self, first: Expr, *rest: Expr) -> TensorType:
        expect(
            0 <= self.axis < first.rank, f"axis {self.axis} is out of range for rank {first.rank}"
        )
        expect(all(x.rank == first.rank for x in rest), "expected tensors of one rank")
        for condition, message in self.requires(first, *rest):
            expect(not can_prove(~as_expr(condition)), message)
        length = simplify(sum(x.shape[self.axis] for x in (first, *rest)))
        return TensorType(common_dtype((first, *rest)), with_item(first.shape, self.axis, length))

    def requires(self, first: Expr, *rest: Expr) -> Requirements:
        for x, axis in itertools.product(rest, range(first.rank)):
            if axis != self.axis and x.shape[axis] != first.shape[axis]:
                message = f"cannot join {show(first.shape)} and {show(x.shape)} on axis {self.axis}"
                yield ew.equal(x.shape[axis], first.shape[axis]), message

    def evaluate(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def implement(self, target: Target, *parts: Expr) -> Expr | None:
        if len(parts) <= _MOST_PARTS:
            return None
        groups = [concat(parts[i : i + _GROUP], self.axis) for i in range(0, len(parts), _GROUP)]
        return reshape(self(*groups), self.infer(*parts).shape)

    def _starts(self, parts: Sequence[Operand | Expr]) -> list[Dim]:
        lengths = (part.shape[self.axis] for part in parts)
        return list(map(simplify, itertools.accumulate(lengths, initial=0)))

    def element(self, at: Shape, *parts: Operand) -> Expr:
        starts, i = self._starts(parts), as_expr(at[self.axis])
        *earlier, value = (
            part[with_item(at, self.axis, i - start)]
            for part, start in zip(parts, starts, strict=False)
        )
        for piece, stop in reversed(list(zip(earlier, starts[1:], strict=False))):
            value = Conditional(i < stop, piece, value)
        return value

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, *parts: Operand) -> None:
        for part, start in zip(parts, self._starts(parts), strict=False):
            copy(b, result, part, at=with_item([0] * len(part.shape), self.axis, start))

    def transposed(self, perm: tuple[int, ...], *parts: Expr) -> Expr:
        return Concat(perm.index(self.axis))(*(transpose(part, perm) for part in parts))

    def adjoint(self, gradient: Expr, result: Expr, *parts: Expr) -> list[Expr]:
        return [
            reshape(slice_axis(gradient, self.axis, start, part.shape[self.axis]), part.shape)
            for part, start in zip(parts, self._starts(parts), strict=False)
        ]


def concat(parts: Sequence[Expr], axis: int) -> Expr:
    """`parts` joined along `axis`."""
    expect(parts, "there is nothing to concatenate")
    return parts[0] if len(parts) == 1 else Concat(normal_axis(axis, parts[0].rank))(*parts)


@operator("pad", epilogue=False)
class Pad(Operator):
    """Surrounds a tensor with copies of its second argument, which has no axes.

    Attributes:
        before: How many copies come first on each axis.
        after: How many come last.
    """

    before: Shape
    after: Shape

    def infer(self, x: Expr, fill: Expr) -> TensorType:
        expect(len(self.before) == len(self.after) == x.rank, "expected padding for each axis")
        expect(fill.rank == 0, "expected a single value to pad with")
        for condition, message in self.requires(x, fill):
            expect(not can_prove(~as_expr(condition)), message)
        return TensorType(common_dtype((x, fill)), self._padded(x.shape))

    def _padded(self, shape: Shape) -> Shape:
        return canonical([sum(sizes) for sizes in zip(self.before, shape, self.after, strict=True)])

    def requires(self, x: Expr, fill: Expr) -> Requirements:
        for amount in self.before + self.after:
            yield amount >= 0, f"the padding {show(amount)} is negative"

    def evaluate(self, x: Array, fill: Array) -> Array:
        widths = list(zip(static(self.before), static(self.after), strict=True))
        return np.pad(x, widths, constant_values=fill) if widths else x

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand, fill: Operand) -> None:
        # The border is cut into slabs, each inside the tensor on the axes before its own.
        for axis, size in enumerate(x.shape):
            before, after = self.before[axis], self.after[axis]
            for start, length in ((0, before), (simplify(before + size), after)):
                shape = (*x.shape[:axis], length, *result.shape[axis + 1 :])
                corner = (*self.before[:axis], start, *[0] * (len(shape) - axis - 1))
                copy(b, result, Operand(TensorType(x.dtype, shape), lambda _: fill[()]), at=corner)
        copy(b, result, x, at=self.before)

    def transposed(self, perm: tuple[int, ...], x: Expr, fill: Expr) -> Expr:
        padding = Pad(permuted(self.before, perm), permuted(self.after, perm))
        return padding(transpose(x, perm), fill)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr, fill: Expr) -> tuple[Expr, Expr]:
        border = self(broadcast_to(constant(False), x.shape), constant(True))
        return Slice(self.before, (1,) * x.rank, x.shape)(gradient), ew.where(border, gradient, 0)


def pad(x: Expr, before: Sequence[Dim], after: Sequence[Dim], fill: Expr | float = 0) -> Expr:
    """`x` with `fill` put before and after each axis."""
    padding = Pad(canonical(before), canonical(after))
    if all(amount == 0 for amount in padding.before + padding.after):
        return x
    return padding(x, fill if isinstance(fill, Expr) else constant(fill, x.dtype))
