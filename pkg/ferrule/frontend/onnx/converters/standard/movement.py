"""Converters of operators that move elements about."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ferrule import ops
from ferrule.arith import can_prove, ceil_div, larger, same, simplify, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.derived_sizes import fixed_choices, named
from ferrule.frontend.onnx.building.facts import holds
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.run_time import counts_in, known_sizes, sliced
from ferrule.frontend.onnx.building.symbolic import axes_in, sizes_in
from ferrule.frontend.onnx.building.tensors import Ints, item, scalar
from ferrule.ir import Dim, Expr, Shape, cast, constant, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.borders import Border, PadBorder
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import normal_axis, with_item

_UNBOUNDED = 2**31 - 1
"""Exporters write this, or anything larger, for "to the end"."""


@converter("Transpose")
def transpose(x: Expr, *, perm: tuple[int, ...] | None = None) -> Expr:
    return ops.Transpose(tuple(reversed(range(x.rank))) if perm is None else perm)(x)


@converter("Concat")
def concat(*parts: Expr, axis: int) -> Expr:
    return ops.concat(parts, axis)


def _position(position: Dim, size: Dim) -> Dim:
    """A bound of a slice, counted from the front. It may lie outside the axis."""
    if isinstance(position, int) and abs(position) >= _UNBOUNDED and not isinstance(size, int):
        return size if position > 0 else -1
    if holds(position < 0):
        return position + size
    return (
        position if holds(position >= 0) else named(where(position < 0, position + size, position))
    )


def _slice_axis(x: Expr, axis: int, start: Dim, end: Dim, step: int) -> Expr:
    size = x.shape[axis]
    most = size + 1 if isinstance(size, int) else _UNBOUNDED
    step, first, stop = max(-most, min(step, most)), _position(start, size), _position(end, size)
    if step < 0:
        first, stop = smaller(larger(first, 0), size - 1), larger(stop, -1)
    else:
        # As `size - min(size, k)`, the start of the last k elements leaves a count with bounds.
        from_end = isinstance(start, int) and -_UNBOUNDED < start < 0
        first = size - smaller(size, -start) if from_end else larger(first, 0)
        stop = smaller(stop, size)
    count = named(larger(ceil_div(first - stop if step < 0 else stop - first, abs(step)), 0))
    return ops.slice_axis(x, axis, 0 if count == 0 else named(first), count, step)


def _slice(
    x: Expr, starts: Expr, ends: Expr, axes: Sequence[int] | None, steps: Expr | None
) -> Expr:
    known = [known_sizes(starts, "starts"), known_sizes(ends, "ends")]
    steps = constant([1] * len(known[0]), i64) if steps is None else steps
    known.append(known_sizes(steps, "steps"))
    axes = range(len(known[0])) if axes is None else axes
    if any(len(part) != len(axes) for part in known) or 0 in known[2]:
        raise ModelError("expected a start, an end and a step that is not 0 for each axis")
    for at, (axis, start, end, step) in enumerate(zip(axes, *known, strict=True)):
        # Arithmetic on sizes has no room for a bound that only some runs make "to the end".
        fits = all(abs(n) < _UNBOUNDED for n in (*fixed_choices(start), *fixed_choices(end)))
        if start is not None and end is not None and isinstance(step, int) and fits:
            x = _slice_axis(x, normal_axis(axis, x.rank), start, end, step)
        else:
            bounds = (
                cast(item(vector, 0, at), i64) if size is None else sizes_tensor([size])
                for vector, size in zip((starts, ends, steps), (start, end, step), strict=True)
            )
            x = sliced(x, normal_axis(axis, x.rank), *bounds)
    return x


@converter("Slice")
def slice_1(x: Expr, *, starts: Ints, ends: Ints, axes: Ints | None = None) -> Expr:
    return _slice(x, constant(starts, i64), constant(ends, i64), axes, None)


@converter("Slice", since=10)
def slice_(
    x: Expr, starts: Expr, ends: Expr, axes: Expr | None = None, steps: Expr | None = None
) -> Expr:
    return _slice(x, starts, ends, None if axes is None else axes_in(axes), steps)


def _split(x: Expr, axis: int, lengths: Sequence[Dim] | None, outputs: int) -> list[Expr]:
    size = x.shape[normal_axis(axis, x.rank)]
    if lengths is None:
        each = ceil_div(size, outputs)
        lengths = [*[each] * (outputs - 1), simplify(size - each * (outputs - 1))]
    total = simplify(sum(lengths))
    is_wrong = can_prove(ew.not_equal(total, size)) or any(can_prove(n < 0) for n in lengths)
    if len(lengths) != outputs or is_wrong:
        raise ModelError(
            f"cannot split {show(size)} into {outputs} parts of {show(tuple(lengths))}"
        )
    if not same(total, size):
        x = ops.reshape(x, with_item(x.shape, axis % x.rank, total))
    starts = itertools.accumulate(lengths, initial=0)
    return [ops.slice_axis(x, axis, *part) for part in zip(starts, lengths, strict=False)]


@converter("Split", since=2)
def split_2(
    x: Expr, *, axis: int = 0, split: tuple[int, ...] | None = None, outputs: int
) -> list[Expr]:
    return _split(x, axis, split, outputs)


@converter("Split", since=13)
def split(
    x: Expr,
    split: Expr | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Expr]:
    return _split(
        x, axis, None if split is None else counts_in(split, "split"), num_outputs or outputs
    )


def _pad(x: Expr, pads: Sequence[Dim], axes: Sequence[int], mode: str, fill: Expr | float) -> Expr:
    one_of("mode", mode, "constant", "edge", "reflect", "wrap")
    if len(pads) != 2 * len(axes):
        raise ModelError(f"expected {2 * len(axes)} pads, got {len(pads)}")
    before: list[Dim] = [0] * x.rank
    after = before.copy()
    for axis, first, last in zip(axes, pads, pads[len(axes) :], strict=False):
        axis = normal_axis(axis, x.rank)
        size = x.shape[axis]
        if holds(first >= 0) and holds(last >= 0):
            before[axis], after[axis] = first, last
            continue
        cut = smaller(larger(-first, 0), size)
        x = ops.slice_axis(x, axis, named(cut), named(larger(size - cut - larger(-last, 0), 0)))
        # Cutting more than there is takes from the padding at the other end.
        added = simplify(size + first + last - x.shape[axis])
        before[axis] = named(larger(first + smaller(size + smaller(last, 0), 0), 0))
        after[axis] = simplify(added - before[axis])
    if mode == "constant":
        return ops.pad(x, before, after, fill)
    for axis, amounts in enumerate(zip(before, after, strict=True)):
        x = x if amounts == (0, 0) else PadBorder(Border(mode), axis, *map(simplify, amounts))(x)
    return x


@converter("Pad", since=2)
def pad_2(x: Expr, *, pads: tuple[int, ...], mode: str = "constant", value: float = 0) -> Expr:
    return _pad(x, pads, range(x.rank), mode, value)


@converter("Pad", since=11)
def pad(
    x: Expr,
    pads: Expr,
    fill: Expr | None = None,
    axes: Expr | None = None,
    *,
    mode: str = "constant",
) -> Expr:
    chosen = range(x.rank) if axes is None else axes_in(axes)
    return _pad(
        x,
        sizes_in(pads, "pads"),
        chosen,
        mode,
        0 if fill is None or 0 in fill.shape else scalar(fill),
    )


@converter("Tile", since=6)
def tile(x: Expr, repeats: Expr) -> Expr:
    counts = counts_in(repeats, "repeats")
    if len(counts) != x.rank:
        raise ModelError(f"expected {x.rank} repeats, got {len(counts)}")
    pairs = list(zip(counts, x.shape, strict=True))
    spaced = ops.reshape(x, [size for _, n in pairs for size in (1, n)])
    repeated = ops.broadcast_to(spaced, [size for pair in pairs for size in pair])
    return ops.reshape(repeated, [count * n for count, n in pairs])


def _images(x: Expr, blocksize: int, mode: str) -> Shape:
    one_of("mode", mode, "DCR", "CRD")
    if x.rank != 4 or blocksize < 1:
        raise ModelError(f"cannot cut {show(x.shape)} into blocks of {blocksize}")
    return x.shape


@converter("DepthToSpace")
def depth_to_space(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    (n, depth, h, w), b = _images(x, blocksize, mode), blocksize
    c = depth // (b * b)
    if mode == "DCR":
        cells = ops.transpose(ops.reshape(x, (n, b, b, c, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        cells = ops.transpose(ops.reshape(x, (n, c, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return ops.reshape(cells, (n, c, h * b, w * b))


@converter("SpaceToDepth")
def space_to_depth(x: Expr, *, blocksize: int, mode: str = "DCR") -> Expr:
    (n, c, h, w), b = _images(x, blocksize, mode), blocksize
    cells = ops.reshape(x, (n, c, h // b, b, w // b, b))
    cells = ops.transpose(cells, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return ops.reshape(cells, (n, c * b * b, h // b, w // b))
