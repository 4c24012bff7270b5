"""Finding where the largest or smallest elements are."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ferrule.arith import can_prove, estimate, simplify
from ferrule.ir import Array, Dim, Expr, Kind, TensorType, as_expr, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.selection.extremes import best_positions
from ferrule.kernels.selection.ranking import first_in_order
from ferrule.kernels.selection.sorting import Order
from ferrule.kernels.sweeps.reduction import swapped
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, normal_axis, operator, with_item
from ferrule.ops.views import Requirements, move_axis, static

_MOST_IN_REGISTERS = 8
_MOST_INSERTIONS = 128
"""Up to this many elements times places, inserting each is quicker than finding a bound first."""


def _check(op: ArgExtreme | Ranking, x: Expr) -> None:
    expect(x.dtype.kind in Kind.NUMBER, f"expected numbers, got {x.dtype}")
    for condition, message in op.requires(x):
        expect(not can_prove(~as_expr(condition)), message)


@operator("arg_extreme", epilogue=False)
class ArgExtreme(Operator):
    """The first position on `axis` of a NaN, or else of the largest or smallest element.

    The axis stays, with size 1.
    """

    axis: int
    largest: bool

    def infer(self, x: Expr) -> TensorType:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        _check(self, x)
        return TensorType(i64, with_item(x.shape, self.axis, 1))

    def requires(self, x: Expr) -> Requirements:
        yield x.shape[self.axis] > 0, f"axis {self.axis} of {show(x.shape)} is empty"

    def evaluate(self, x: Array) -> Array:
        find = np.argmax if self.largest else np.argmin
        return np.asarray(find(x, self.axis, keepdims=True), np.int64)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        length, is_last = x.shape[-1], self.axis == len(x.shape) - 1
        is_short = isinstance(length, int) and length <= 2 * b.vector(x.dtype).lanes
        if is_last and is_short and _has_many_rows(b, x):
            _with_a_row_a_lane(b, result, x, self._key)
        else:
            best_positions(b, result, x, self.axis, self._key)

    def _key(self, value: Expr) -> Expr:
        key = Order(descending=self.largest).key(value)
        if value.dtype.is_float and not self.largest:
            return where(ew.isnan(value), key.dtype.lowest, key)
        return key


def arg_extreme(x: Expr, axis: int, *, largest: bool = True) -> Expr:
    """Where the first largest or smallest element is on `axis`, which stays with size 1."""
    return ArgExtreme(normal_axis(axis, x.rank), largest)(x)


@operator("ranking", epilogue=False)
class Ranking(Operator):
    """The positions of the first `count` elements of each row, were it sorted.

    Equal elements keep their order, and NaN is larger than any number.
    """

    count: Dim
    descending: bool

    def infer(self, x: Expr) -> TensorType:
        expect(x.rank > 0, "a single value has no order")
        _check(self, x)
        return TensorType(i64, (*x.shape[:-1], self.count))

    def requires(self, x: Expr) -> Requirements:
        message = f"cannot take {show(self.count)} of {show(x.shape[-1])} elements"
        yield ew.less_equal(0, self.count) & ew.less_equal(self.count, x.shape[-1]), message

    def evaluate(self, x: Array) -> Array:
        if self.descending:
            order = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return np.asarray(order[..., : static((self.count,))[0]], np.int64)

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        order, length, last = Order(self.descending), x.shape[-1], len(x.shape) - 1
        is_few = isinstance(self.count, int) and 0 < self.count <= _MOST_IN_REGISTERS
        is_short = isinstance(length, int) and length * estimate(self.count) <= _MOST_INSERTIONS
        is_strided = last > 0 and x.stride(last) != 1
        if is_few and _has_many_rows(b, x) and (is_strided or is_short):
            _with_a_row_a_lane(b, result, x, order.key)
        elif is_few and is_short:
            best_positions(b, result, x, last, order.key)
        else:
            with tasks(b, x.shape[:-1], estimate(length) + 50 * estimate(self.count)) as outer:
                row = x.part(outer) if x.stride(last) == 1 else _copy_of(b, x.part(outer))
                positions = first_in_order(b, row, order, self.count, length)
                with b.loop("k", self.count) as k:
                    result[(*outer, k)] = positions[k]


def _has_many_rows(b: KernelBuilder, x: Operand) -> bool:
    return len(x.shape) > 1 and estimate(x.shape[-2]) >= b.vector(x.dtype).lanes > 1


def _with_a_row_a_lane(
    b: KernelBuilder, result: Result, x: Operand, key: Callable[[Expr], Expr]
) -> None:
    best_positions(b, swapped(result), swapped(x), len(x.shape) - 2, key)


def _copy_of(b: KernelBuilder, row: Operand) -> Operand:
    dense = b.scratch("row", row.dtype, *row.shape)
    with b.loop("i", row.shape[0]) as i:
        b.store(dense, i, row[i])
    return Operand.of(dense)


def ranking(x: Expr, axis: int, count: Dim, *, descending: bool = False) -> Expr:
    """The positions on `axis` of the `count` smallest or largest elements, in order."""
    axis = normal_axis(axis, x.rank)
    return move_axis(Ranking(simplify(count), descending)(move_axis(x, axis, -1)), -1, axis)
