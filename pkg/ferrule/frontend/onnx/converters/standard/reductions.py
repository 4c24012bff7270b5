"""Converters of reductions, softmax, running totals and rankings."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.run_time import count_in
from ferrule.frontend.onnx.building.symbolic import axes_in
from ferrule.frontend.onnx.building.tensors import flipped, item, number, positions, scalar
from ferrule.frontend.onnx.converters.standard.shapes import flatten
from ferrule.ir import Dim, Expr, boolean, cast, f64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u8
from ferrule.ops import Reducer
from ferrule.ops.cumulative import Accumulator, cumulative
from ferrule.ops.indexing import GatherElements
from ferrule.ops.machinery.declaration import normal_axis, with_item
from ferrule.ops.ordering import arg_extreme, ranking

_Reduction = Callable[..., Expr]
"""Takes a tensor, its axes or None for all, and the keyword `keep`."""


def _by(reducer: Reducer) -> _Reduction:
    def reduce(x: Expr, axes: Sequence[int] | None, keep: bool) -> Expr:
        numbers = cast(x, u8) if x.dtype is boolean else x
        return cast(ops.reduce(numbers, reducer, axes, keep=keep), x.dtype)

    return reduce


def _of_floats(reduce: _Reduction) -> _Reduction:
    """Extends a reduction to integers, whose results are cut toward zero."""
    return lambda x, axes, keep: cast(
        reduce(x if x.dtype.is_float else cast(x, f64), axes, keep), x.dtype
    )


_sum = _by(Reducer.SUM)


def _log_sum_exp(x: Expr, axes: Sequence[int] | None, keep: bool) -> Expr:
    largest = ops.reduce(x, Reducer.MAX, axes, keep=True)
    shift = where(ew.absolute(largest) < math.inf, largest, 0)
    result = ew.log(_sum(ew.exp(x - shift), axes, keep))
    return result + ops.reshape(shift, result.shape)


def _register_reduction(
    name: str, reduce: _Reduction, axes_are_input_since: int = 18, *, widened: bool = True
) -> None:
    @converter(name, widened=widened)
    def by_attribute(x: Expr, *, axes: Sequence[int] = (), keepdims: int = 1) -> Expr:
        return reduce(x, axes or None, keep=bool(keepdims))

    @converter(name, since=axes_are_input_since, widened=widened)
    def by_input(
        x: Expr, axes: Expr | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Expr:
        chosen = [] if axes is None else axes_in(axes)
        return reduce(x, chosen if chosen or noop_with_empty_axes else None, keep=bool(keepdims))


_register_reduction("ReduceSum", _sum, axes_are_input_since=13, widened=False)
_register_reduction("ReduceProd", _by(Reducer.PRODUCT), widened=False)
_register_reduction("ReduceMax", _by(Reducer.MAX), widened=False)
_register_reduction("ReduceMin", _by(Reducer.MIN), widened=False)
_register_reduction("ReduceMean", ops.mean)
_register_reduction("ReduceL1", lambda x, axes, keep: _sum(ew.absolute(x), axes, keep))
_register_reduction("ReduceSumSquare", lambda x, axes, keep: _sum(x * x, axes, keep))
_register_reduction("ReduceL2", _of_floats(lambda x, *how: ew.sqrt(_sum(x * x, *how))))
_register_reduction("ReduceLogSum", _of_floats(lambda x, *how: ew.log(_sum(x, *how))))
_register_reduction("ReduceLogSumExp", _of_floats(_log_sum_exp))


def _register_softmax(name: str, softmax: Callable[[Expr, int], Expr]) -> None:
    @converter(name)
    def over_later_axes(x: Expr, *, axis: int = 1) -> Expr:
        if normal_axis(axis, x.rank) == x.rank - 1:
            return softmax(x, -1)
        return ops.reshape(softmax(flatten(x, axis=axis), -1), x.shape)

    @converter(name, since=13)
    def over_one_axis(x: Expr, *, axis: int = -1) -> Expr:
        return softmax(x, axis)


_register_softmax("Softmax", ops.softmax)
_register_softmax("LogSoftmax", functools.partial(ops.softmax, log=True))


def _hardmax(x: Expr, axis: int) -> Expr:
    found = arg_extreme(x, axis)
    return cast(ew.equal(positions(x.shape[axis], axis, x.rank), found), x.dtype)


_register_softmax("Hardmax", _hardmax)


def _register_arg(name: str, *, largest: bool) -> None:
    @converter(name, widened=True)
    def arg(x: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Expr:
        found = arg_extreme(flipped(x, axis) if select_last_index else x, axis, largest=largest)
        found = number(x.shape[axis] - 1) - found if select_last_index else found
        return found if keepdims else item(found, axis, 0)


_register_arg("ArgMax", largest=True)
_register_arg("ArgMin", largest=False)


def _top(x: Expr, count: Dim, axis: int, largest: int) -> list[Expr]:
    indices = ranking(cast(x, x.dtype.compute), axis, count, descending=bool(largest))
    return [GatherElements(normal_axis(axis, x.rank))(x, indices), indices]


@converter("TopK")
def top_k_1(x: Expr, *, k: int, axis: int = -1) -> list[Expr]:
    return _top(x, k, axis, largest=1)


@converter("TopK", since=10)
def top_k(x: Expr, k: Expr, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Expr]:
    """Unsorted results may come in any order, and so in the sorted one."""
    return _top(x, count_in(k, "k"), axis, largest)


def _register_cumulative(name: str, accumulator: Accumulator) -> None:
    @converter(name, widened=True)
    def running(x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0) -> Expr:
        chosen = normal_axis(axes_in(scalar(axis), "axis")[0], x.rank)
        if exclusive:
            none, one = [0] * x.rank, with_item([0] * x.rank, chosen, 1)
            before, after = (none, one) if reverse else (one, none)
            padded = ops.pad(x, before, after, accumulator.identity)
            x = ops.slice_axis(padded, chosen, 1 if reverse else 0, x.shape[chosen])
        return cumulative(x, chosen, accumulator, reverse=bool(reverse))


_register_cumulative("CumSum", Accumulator.SUM)
_register_cumulative("CumProd", Accumulator.PRODUCT)


@converter("LogCumSumExp", widened=True)
def log_cum_sum_exp(x: Expr, *, axis: int = 0) -> Expr:
    return cumulative(x, axis, Accumulator.LOG_SUM_EXP)
