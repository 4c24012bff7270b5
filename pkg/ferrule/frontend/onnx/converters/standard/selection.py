"""Converters of operators whose outputs are as long as the data makes them."""

from __future__ import annotations

from ferrule import ops
from ferrule.arith import size_of, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.loops import loop_of
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.symbolic import evaluated, known_data, size_in
from ferrule.frontend.onnx.building.tensors import flipped, number, positions, scalar, stack
from ferrule.ir import Expr, Shape, boolean, cast, constant, i64, show, unpack
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u8
from ferrule.ops import Reducer
from ferrule.ops.control import LARGEST_SIZE
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.cumulative import cumulative
from ferrule.ops.indexing import Gather
from ferrule.ops.machinery.declaration import normal_axis
from ferrule.ops.ordering import ranking
from ferrule.ops.scatter import scatter
from ferrule.ops.selection import RowPrefixes, SelectBoxes, TruePositions


def _flat(x: Expr) -> Expr:
    return ops.reshape(x, (size_of(x.shape),))


def _true_positions(flags: Expr) -> Expr:
    flags = evaluated(_flat(flags))
    total = ops.reduce(cast(flags, i64), Reducer.SUM)
    return TruePositions(size_in(total, "count", low=0, high=flags.shape[0]))(flags)


def _coordinates(offsets: Expr, shape: Shape) -> list[Expr]:
    return [
        offsets // number(size_of(shape[axis + 1 :])) % number(size)
        for axis, size in enumerate(shape)
    ]


@converter("NonZero", since=9)
def non_zero(x: Expr) -> Expr:
    offsets = _true_positions(cast(x, boolean))
    return (
        stack(_coordinates(offsets, x.shape), 0)
        if x.rank
        else ops.full((0, *offsets.shape), 0, i64)
    )


@converter("Compress", since=9)
def compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    if condition.rank != 1 or condition.dtype is not boolean:
        raise ModelError(f"its condition must be a vector of bool, got {show(condition.type)}")
    x, axis = (_flat(x), 0) if axis is None else (x, normal_axis(axis, x.rank))
    used = ops.slice_axis(condition, 0, 0, smaller(condition.shape[0], x.shape[axis]))
    return Gather(axis)(x, _true_positions(used))


def _sorted_order(rows: Expr) -> Expr:
    """The positions of the rows in lexicographic order, by a stable sort on each column."""
    count, width = rows.shape
    columns = evaluated(flipped(ops.transpose(rows, (1, 0)), 0))

    def refine(step: Expr, order: Expr) -> list[Expr]:
        keys = Gather(0)(Gather(0)(columns, step), order)
        return [Gather(0)(order, ranking(keys, 0, count))]

    return loop_of(refine, [positions(count)], width)[0]


@converter("Unique", since=11)
def unique(x: Expr, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    """All NaNs count as one value."""
    x, axis = (_flat(x), 0) if axis is None else (x, normal_axis(axis, x.rank))
    slices = ops.move_axis(cast(x, u8 if x.dtype is boolean else x.dtype.compute), axis, 0)
    length = slices.shape[0]
    rows = ops.reshape(slices, (length, size_of(slices.shape[1:])))
    order, places = _sorted_order(rows), positions(length)
    this = Gather(0)(rows, order)
    previous = Gather(0)(this, ew.maximum(places - 1, 0))
    differs: Expr = ew.not_equal(this, previous)
    if rows.dtype.is_float:
        differs = differs & ~(ew.isnan(this) & ew.isnan(previous))
    is_first = (ops.reduce(cast(differs, u8), Reducer.MAX, [1]) > 0) | ew.equal(places, 0)
    starts = _true_positions(is_first)
    (found,) = starts.shape
    counts = ops.slice_axis(ops.concat([starts, sizes_tensor([length])], 0), 0, 1, found) - starts
    firsts, groups = Gather(0)(order, starts), cumulative(cast(is_first, i64), 0) - 1
    if not one_of("sorted", sorted, 0, 1):
        by_appearance = ranking(firsts, 0, found)
        firsts, counts = Gather(0)(firsts, by_appearance), Gather(0)(counts, by_appearance)
        groups = Gather(0)(scatter(firsts, by_appearance, positions(found)), groups)
    return [Gather(axis)(x, firsts), firsts, scatter(places, order, groups), counts]


@converter("NonMaxSuppression", since=10, widened=True)
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    most: Expr | None = None,
    overlap: Expr | None = None,
    least_score: Expr | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    if (boxes.rank, scores.rank) != (3, 3):
        raise ModelError(f"cannot score boxes of {show(boxes.shape)} by {show(scores.shape)}")
    batch, _, length = scores.shape
    boxes = ops.reshape(boxes, (batch, length, 4))
    first, second = (ops.slice_axis(boxes, 2, start, 2) for start in (0, 2))
    if one_of("center_point_box", center_point_box, 0, 1):
        first, second = first - second / 2, first + second / 2
    corners = ops.concat([ew.minimum(first, second), ew.maximum(first, second)], 2)
    most = constant(0, i64) if most is None else scalar(most)
    limit = known_data(most)
    room = length if limit is None else smaller(length, min(max(int(limit), 0), LARGEST_SIZE))
    chosen, counts = unpack(
        SelectBoxes(room)(
            corners,
            scores,
            constant(0, boxes.dtype) if overlap is None else scalar(overlap),
            most,
            *([] if least_score is None else [scalar(least_score)]),
        )
    )
    total = size_in(ops.reduce(counts, Reducer.SUM), "count", low=0, high=size_of(chosen.shape))
    return RowPrefixes(total)(chosen, counts)
