"""Sizes that follow from arguments which only a run knows.

They are worked out on tensors, where any value is safe and an invalid one can end the run. Only
the finished sizes become symbols, which keeps the shapes after them simple.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.symbolic import MOST_SYMBOLIC, evaluated, known_data, sizes_in
from ferrule.frontend.onnx.building.tensors import clamp, number, positions, scalar
from ferrule.ir import Call, Dim, Expr, cast, f64, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.ops import Concat, Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.control import LARGEST_SIZE
from ferrule.ops.creation import Scalars, sizes_tensor


def known_sizes(value: Expr, role: str) -> list[Dim | None]:
    """The elements of a scalar or a vector, with None for those that depend on data."""

    def of_part(part: Expr) -> Sequence[Dim | None]:
        count = size_of(part.shape)
        is_known = known_data(part) is not None or isinstance(getattr(part, "attrs", None), Scalars)
        if isinstance(count, int) and count <= MOST_SYMBOLIC and part.dtype.is_integer:
            return sizes_in(part, role) if is_known else [None] * count
        return sizes_in(part, role)

    value = evaluated(value)
    parts = value.args if isinstance(value, Call) and value.op is Concat.op else (value,)
    return [size for part in (parts if value.rank == 1 else [value]) for size in of_part(part)]


def counts_in(value: Expr, role: str, *, low: int = 0) -> list[Dim]:
    """`sizes_in`, for sizes that are invalid below `low` even if they are known."""
    sizes = sizes_in(value, role, low=low)
    if any(isinstance(size, int) and size < low for size in sizes):
        raise ModelError(f"its {role} must be at least {low}, got {show(tuple(sizes))}")
    return sizes


def count_in(value: Expr, role: str, *, low: int = 0) -> Dim:
    """`counts_in`, for a tensor of one element."""
    return counts_in(scalar(value), role, low=low)[0]


def _completed(known: Sequence[Dim | None], sizes: Expr) -> list[Dim]:
    """`known`, with its gaps filled from `sizes`."""
    read = counts_in(sizes, "shape") if None in known else []
    return [read[axis] if size is None else size for axis, size in enumerate(known)]


def _vector(sizes: Expr) -> Expr:
    return ops.reshape(cast(sizes, i64), (size_of(sizes.shape),))


def reshaped(x: Expr, shape: Expr, known: Sequence[Dim], *, allowzero: bool) -> Expr:
    """Reshape, where `known` has the result's sizes, and 0 or -1 for those that the run decides."""
    old, given, rank = x.shape, _vector(shape), len(known)
    if not allowzero:
        # There is nothing to copy past the old rank, and -2 is refused below.
        given = where(ew.equal(given, 0), sizes_tensor([*old, *[-2] * rank][:rank]), given)
    is_rest = ew.equal(given, -1)
    # The product is taken in floats, so that it cannot wrap round to the right value.
    others = ops.reduce(cast(where(is_rest, 1, given), f64), Reducer.PRODUCT)
    count, rests = number(size_of(old), f64), ops.reduce(cast(is_rest, i64), Reducer.SUM)
    rest = where(ew.equal(rests, 1), ew.floor(count / others), 1)
    valid = (given >= -1) & (rests <= 1) & ew.equal(others * rest, count)
    check = Checked(f"cannot reshape {show(old)} to the given shape")
    sizes = check(where(is_rest, cast(rest, i64), given), valid)
    return ops.reshape(x, _completed([None if n in (0, -1) else n for n in known], sizes))


def expanded(x: Expr, shape: Expr, known: Sequence[Dim | None]) -> Expr:
    """Expand, where `known` is what `known_sizes` says of `shape`."""
    old = ((1,) * len(known) + x.shape)[x.rank :]
    own, given = sizes_tensor(old), _vector(shape)
    sizes = where(ew.equal(given, 1), own, given)
    valid = ew.equal(sizes, own) | ew.equal(own, 1)
    x = Checked(f"cannot broadcast {show(x.shape)} to the given shape")(x, valid)

    def settled(size: Dim, wanted: Dim | None) -> Dim | None:
        if wanted == 1 or (isinstance(size, int) and size != 1):
            return size
        return wanted if size == 1 or isinstance(wanted, int) else None

    new = _completed(list(map(settled, old, known)), sizes)
    return ops.broadcast_to(x, (*x.shape[: -len(new)], *new))


def sliced(x: Expr, axis: int, start: Expr, end: Expr, step: Expr) -> Expr:
    """One axis of Slice, from tensors of one `i64`."""
    size, known = number(x.shape[axis]), known_data(step)
    step = clamp(Checked("a step is 0")(step, ew.not_equal(step, 0)), -LARGEST_SIZE, LARGEST_SIZE)
    back = cast(step < 0, i64)
    first = clamp(where(start < 0, start + size, start), 0, size - back)
    stop = clamp(where(end < 0, end + size, end), -back, size - back)
    count = count_in(ew.maximum(-((first - stop) // step), 0), "length")
    if known is None or abs(known.item()) > LARGEST_SIZE:
        return ops.gather(x, scalar(first) + positions(count) * scalar(step), axis)
    offset = count_in(ew.maximum(first, 0), "start")
    return ops.slice_axis(x, axis, offset, count, known.item())


def steps_between(start: Expr, limit: Expr, delta: Expr) -> Expr:
    """How many elements Range has. Integers may be further apart than their dtype can say."""
    delta = Checked("its delta is 0")(delta, ew.not_equal(delta, 0))
    if start.dtype.is_float:
        steps = ew.ceil((cast(limit, f64) - cast(start, f64)) / cast(delta, f64))
        return cast(ew.maximum(steps, 0), i64)
    low, high = where(delta > 0, start, limit), where(delta > 0, limit, start)
    stride = where(delta > 0, cast(delta, u64), 0 - cast(delta, u64))
    count = (cast(high, u64) - cast(low, u64) - 1) // stride + 1
    return cast(where(low < high, ew.minimum(count, i64.highest), 0), i64)
