"""Converters of the operators on sequences and optionals."""

from __future__ import annotations

import functools
import itertools

import onnx

from ferrule import ops
from ferrule.arith import simplify, size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.containers.edges import declared_layout
from ferrule.frontend.onnx.building.containers.values import (
    Items,
    Listed,
    Maybe,
    Packed,
    Pieces,
    Value,
    as_items,
    as_tensor,
)
from ferrule.frontend.onnx.building.facts import holds
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.graphs import Subgraph
from ferrule.frontend.onnx.building.loops import collected
from ferrule.frontend.onnx.building.outlining import Trace
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.run_time import count_in, counts_in, known_sizes
from ferrule.frontend.onnx.building.symbolic import MOST_SYMBOLIC, known_data
from ferrule.frontend.onnx.building.tensors import item, number, positions, scalar, stack
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Check, Dim, Expr, cast, constant, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import normal_axis

on_containers = functools.partial(converter, containers=True)

_MOST_REPEATED = 16
"""The most items for which SequenceMap's body is repeated. With more, it becomes a loop."""


def _require(condition: Expr | bool, message: str) -> None:
    """A condition on sizes, which a run checks unless it is decided already."""
    if holds(condition):
        return
    if isinstance(condition, bool) or holds(~condition):
        raise ModelError(message)
    frame().checks.append(Check(condition, message))


def _are_equal(a: Dim, b: Dim) -> Expr | bool:
    return a == b if isinstance(a, int) and isinstance(b, int) else ew.equal(a, b)


def _index(position: Value, length: Dim, *, may_be_end: bool = False) -> Dim:
    """A position in a sequence, counted from the front."""
    given, spare = scalar(as_tensor(position)), int(may_be_end)
    message = f"its position is out of range for a sequence of length {show(length)}"
    (known,) = known_sizes(given, "position")
    if isinstance(known, int):
        _require(length >= (-known if known < 0 else known + 1 - spare), message)
        return simplify(length + known) if known < 0 else known
    given, size = cast(given, i64), number(length)
    given = Checked(message)(given, (given >= -size) & (given < size + spare))
    return count_in(where(given < 0, given + size, given), "position")


def _fitting(x: Value, items: Items) -> Expr:
    if x.dtype is not items.dtype:
        raise ModelError(f"a sequence of {items.dtype} cannot hold a tensor of {x.dtype}")
    return as_tensor(x)


@on_containers("Identity")
def identity(value: Value) -> Value:
    return value


@on_containers("SequenceEmpty")
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Items:
    return Listed(dtype_of(dtype), ())


@on_containers("SequenceConstruct")
def sequence_construct(first: Value, *rest: Value) -> Items:
    empty = Listed(first.dtype, ())
    return Listed(first.dtype, tuple(_fitting(x, empty) for x in (first, *rest)))


@on_containers("SequenceLength")
def sequence_length(sequence: Value) -> Expr:
    return scalar(sizes_tensor([as_items(sequence).length]))


@on_containers("SequenceAt")
def sequence_at(sequence: Value, position: Value) -> Expr:
    items = as_items(sequence)
    return items.at(_index(position, items.length))


def _spliced(items: Items, index: Dim, removed: int, *added: Expr) -> Items:
    """`items`, with `added` in place of so many at `index`."""
    if isinstance(index, int) and (listed := items.listed()) is not None:
        before, after = listed.items[:index], listed.items[index + removed :]
        return Listed(items.dtype, (*before, *added, *after))
    packed, new = items.packed(), Listed(items.dtype, added).packed()
    return packed.before(index).followed_by(new, packed.starting_at(simplify(index + removed)))


@on_containers("SequenceInsert")
def sequence_insert(sequence: Value, x: Value, position: Value | None = None) -> Items:
    items = as_items(sequence)
    if position is None:
        return items.appended(_fitting(x, items))
    return _spliced(items, _index(position, items.length, may_be_end=True), 0, _fitting(x, items))


@on_containers("SequenceErase")
def sequence_erase(sequence: Value, position: Value | None = None) -> Items:
    items = as_items(sequence)
    last = constant(-1, i64)
    return _spliced(items, _index(last if position is None else position, items.length), 1)


@on_containers("SplitToSequence")
def split_to_sequence(
    whole: Value, widths: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> Items:
    x = as_tensor(whole)
    axis = normal_axis(axis, x.rank)
    if widths is None:
        return Pieces(x.dtype, x, axis, 1, keeps_axis=bool(keepdims))
    split = as_tensor(widths)
    if split.rank == 0:
        width = count_in(split, "split", low=1)
        _require(width >= 1, "its split must be at least 1")
        return Pieces(x.dtype, x, axis, width, keeps_axis=True)
    if split.rank != 1:
        raise ModelError(f"its split must be a scalar or a vector, got {show(split.shape)}")
    (count,), message = split.shape, f"its split does not add up to {show(x.shape[axis])}"
    if isinstance(count, int) and (count <= MOST_SYMBOLIC or known_data(split) is not None):
        sizes = counts_in(split, "split")
        *starts, end = map(simplify, itertools.accumulate(sizes, initial=0))
        _require(_are_equal(end, x.shape[axis]), message)
        cut = functools.partial(ops.slice_axis, x, axis)
        return Listed(x.dtype, tuple(map(cut, starts, sizes)))
    split = cast(split, i64)
    adds_up = ew.equal(ops.reduce(split, Reducer.SUM), number(x.shape[axis]))
    split = Checked(message)(split, adds_up)

    def piece(step: Expr) -> list[Expr]:
        start = ops.reduce(where(positions(count) < step, split, 0), Reducer.SUM)
        width = count_in(ops.gather(split, step), "split")
        return [ops.slice_axis(x, axis, count_in(start, "start"), width)]

    return collected(count, [Listed(x.dtype, ())], piece)[0]


@on_containers("ConcatFromSequence")
def concat_from_sequence(sequence: Value, *, axis: int, new_axis: int = 0) -> Expr:
    items = as_items(sequence)
    _require(items.length >= 1, "its sequence is empty")
    if isinstance(items, Listed):
        return stack(items.items, axis) if new_axis else ops.concat(items.items, axis)
    packed = items.packed()
    pattern = packed.pattern
    axis = normal_axis(axis, len(pattern) + bool(new_axis))
    is_ragged = not new_axis and pattern[axis] is None
    data, shape = packed.data, _shared_sizes(packed, axis if is_ragged else None)
    if not is_ragged:
        stacked = ops.move_axis(ops.reshape(data, (packed.length, *shape)), 0, axis)
        if new_axis:
            return stacked
        shape[axis] = size_of((packed.length, shape[axis]))
        return ops.reshape(stacked, shape)
    if all(size == 1 for size in shape[:axis]):
        return ops.reshape(data, shape)

    def axis_first(step: Expr) -> list[Expr]:
        return [ops.move_axis(packed.at(count_in(step, "position")), axis, 0)]

    (moved,) = collected(packed.length, [Listed(packed.dtype, ())], axis_first)
    joined = ops.reshape(moved.packed().data, (shape[axis], *shape[:axis], *shape[axis + 1 :]))
    return ops.move_axis(joined, 0, axis)


def _shared_sizes(packed: Packed, summed: int | None) -> list[Dim]:
    """The shape that all items must have. On the axis `summed` they may differ, and add up."""
    shape = []
    for axis, size in enumerate(packed.pattern):
        sizes = item(packed.shapes, 1, axis)
        if axis == summed:
            shape.append(count_in(ops.reduce(sizes, Reducer.SUM), "size"))
        elif size is None:
            first, message = item(sizes, 0, 0), f"the items of its sequence differ on axis {axis}"
            first = Checked(message)(first, ew.equal(sizes, first))
            shape.append(count_in(first, "size"))
        else:
            shape.append(size)
    return shape


@on_containers("SequenceMap")
def sequence_map(first: Value, *others: Value, body: Subgraph) -> list[Items]:
    """The body is repeated for a short list, whose items then keep their own shapes."""
    values = (as_items(first), *(x if isinstance(x, Expr) else as_items(x) for x in others))
    sequences = [x for x in values if isinstance(x, Items)]
    length = sequences[0].length
    for other in sequences[1:]:
        _require(_are_equal(other.length, length), "its sequences differ in length")

    def apply(index: Dim) -> list[Expr]:
        given = (x.at(index) if isinstance(x, Items) else x for x in values)
        return list(map(as_tensor, body(*given)))

    def at_step(step: Expr) -> list[Expr]:
        return apply(count_in(step, "position"))

    if isinstance(length, int) and 0 < length <= _MOST_REPEATED:
        columns = zip(*map(apply, range(length)), strict=True)
        return [Listed(column[0].dtype, column) for column in columns]
    if length == 0:
        declared = (info.type.tensor_type.elem_type for info in body.proto.output)
        return [Listed(dtype_of(kind), ()) for kind in declared]
    samples = Trace(lambda: apply(0)).values
    return collected(length, [Listed(y.dtype, ()) for y in samples], at_step)


@on_containers("Optional")
def optional(value: Value | None = None, *, type: onnx.TypeProto | None = None) -> Maybe:
    if value is not None:
        return Maybe.of(value)
    if type is None:
        raise ModelError("an empty optional needs a type")
    layout = declared_layout(type)
    return Maybe(constant(False), Listed(layout.dtype, ()), layout.is_tensor)


@on_containers("OptionalHasElement")
def optional_has_element(value: Value | None = None) -> Expr:
    return constant(False) if value is None else Maybe.of(value).present


@on_containers("OptionalGetElement")
def optional_get_element(value: Value) -> Value:
    return Maybe.of(value).content()
