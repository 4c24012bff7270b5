"""Converters of pooling, and of the operators that undo a window."""

from __future__ import annotations

import itertools

from ferrule import ops
from ferrule.arith import ceil_div, larger, size_of, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.run_time import counts_in
from ferrule.frontend.onnx.building.tensors import Ints, item, number, positions, stack
from ferrule.frontend.onnx.converters.standard.layers import window_of
from ferrule.ir import Dim, Expr, Shape, cast, constant, i64, show
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer, Window
from ferrule.ops.ordering import arg_extreme
from ferrule.ops.patches import overlap
from ferrule.ops.scatter import scatter
from ferrule.ops.views import static


def _rounded_up(window: Window, spatial: Shape) -> Window:
    """Pads for one more place where there are cells left over, unless it would start past them."""
    after: list[Dim] = []
    for axis, size in enumerate(spatial):
        step, start = window.strides[axis], size + window.before[axis]
        last = ceil_div(start + window.after[axis] - window.reach(axis), step)
        last = larger(smaller(last, (start - 1) // step), last - 1)
        after.append(larger(last * step + window.reach(axis) - start, 0))
    return window.replace(after=tuple(after))


def _under_taps(x: Expr, window: Window, fill: float) -> Expr:
    """What lies under each tap at every place, with the taps on a new first axis."""
    places = window.output_shape(x.shape[2:])
    padded = ops.pad(x, (0, 0, *window.before), (0, 0, *window.after), fill)
    parts = []
    for tap in itertools.product(*map(range, window.sizes)):
        part = padded
        for a, count in enumerate(places):
            part = ops.slice_axis(
                part, 2 + a, tap[a] * window.dilations[a], count, window.strides[a]
            )
        parts.append(part)
    return stack(parts, 0)


def _indices_of(largest: Expr, x: Expr, window: Window, *, column_major: bool) -> Expr:
    """The flat index in `x` of the first cell under each place that holds its `largest`."""
    flat = ops.iota(size_of(x.shape))
    if column_major:
        perm = (0, 1, *range(x.rank - 1, 1, -1))
        flat = ops.transpose(ops.reshape(flat, [x.shape[axis] for axis in perm]), perm)
    indices, cells = _under_taps(ops.reshape(flat, x.shape), window, -1), _under_taps(x, window, 0)
    holds = (indices >= 0) & (ew.equal(cells, largest) | ew.not_equal(cells, cells))
    return item(ops.gather_elements(indices, arg_extreme(cast(holds, indices.dtype), 0)), 0, 0)


@converter("MaxPool")
def max_pool(
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,
    strides: Ints = (),
    outputs: int,
) -> list[Expr]:
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(window, x.shape[2:]) if ceil_mode else window
    y = ops.max_pool(x, window)
    return [y] if outputs < 2 else [y, _indices_of(y, x, window, column_major=bool(storage_order))]


@converter("AveragePool", widened=True)
def average_pool(
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    """The standard doesn't say if the cells that `ceil_mode` adds count as padding.

    PyTorch leaves them out, but has no dilated windows. For those, ONNX's test suite counts them.
    """
    given = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(given, x.shape[2:]) if ceil_mode else given
    clipped = given.replace(after=tuple(map(smaller, given.after, window.after)))
    counted = window if max(window.dilations) > 1 else clipped
    return ops.average_pool(x, window, counted=counted if count_include_pad else None)


def lp_powers(x: Expr, p: int) -> Expr:
    """The terms whose sum is the `p`th power of a norm."""
    if p < 1:
        raise ModelError(f"p must be positive, got {p}")
    return x * x if p == 2 else ew.absolute(x) if p == 1 else ew.power(ew.absolute(x), p)


def lp_root(x: Expr, p: int) -> Expr:
    """The norm, from the sum of `lp_powers`."""
    return ew.sqrt(x) if p == 2 else x if p == 1 else ew.power(x, 1 / p)


@converter("LpPool", widened=True)
def lp_pool(
    x: Expr,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    window = window_of(x, kernel_shape, strides, dilations, pads, auto_pad)
    window = _rounded_up(window, x.shape[2:]) if ceil_mode else window
    return lp_root(ops.Pool(window, Reducer.SUM)(lp_powers(x, p)), p)


@converter("GlobalAveragePool", widened=True)
def global_average_pool(x: Expr) -> Expr:
    return ops.mean(x, range(2, x.rank), keep=True)


@converter("GlobalMaxPool")
def global_max_pool(x: Expr) -> Expr:
    return ops.reduce(x, Reducer.MAX, range(2, x.rank), keep=True)


@converter("GlobalLpPool", widened=True)
def global_lp_pool(x: Expr, *, p: int = 2) -> Expr:
    return lp_root(ops.reduce(lp_powers(x, p), Reducer.SUM, range(2, x.rank), keep=True), p)


@converter("MaxUnpool")
def max_unpool(
    x: Expr,
    indices: Expr,
    output_shape: Expr | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    window = window_of(x, kernel_shape, strides, (), pads, "NOTSET")
    spatial = (
        (n - 1) * window.strides[a] + window.sizes[a] - window.before[a] - window.after[a]
        for a, n in enumerate(x.shape[2:])
    )
    shape = (*x.shape[:2], *spatial) if output_shape is None else counts_in(output_shape, "shape")
    return ops.reshape(scatter(ops.full([size_of(tuple(shape))], 0, x.dtype), indices, x), shape)


@converter("Col2Im", widened=True)
def col2im(
    columns: Expr,
    image_shape: Expr,
    block_shape: Expr,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    """Adds each cell to an image with its padding, which is then cut off."""
    image, block = (
        counts_in(image_shape, "image shape"),
        counts_in(block_shape, "block shape", low=1),
    )
    rank = len(image)
    pads = pads or (0,) * 2 * rank
    strides, dilations = strides or (1,) * rank, dilations or (1,) * rank
    if columns.rank != 3 or {len(block), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ModelError(f"cannot fold {show(columns.shape)} into images of {show(tuple(image))}")
    if min((*strides, *dilations), default=1) < 1:
        raise ModelError("its strides and dilations must be positive")
    n, channels = columns.shape[0], columns.shape[1] // size_of(tuple(block))
    if rank and all(isinstance(size, int) for size in block):
        window = Window(static(tuple(block)), strides, dilations, pads[:rank], pads[rank:])
        shape = (n, channels, *block, *window.output_shape(tuple(image)))
        return overlap(ops.reshape(columns, shape), window, tuple(image))
    padded = tuple(size + pads[a] + pads[rank + a] for a, size in enumerate(image))
    cells: Expr = constant(0, i64)
    for a, size in enumerate(padded):
        places = larger((size - (block[a] - 1) * dilations[a] - 1) // strides[a] + 1, 0)
        taps = positions(block[a], a, 2 * rank) * dilations[a]
        cells = cells * number(size) + taps + positions(places, rank + a, 2 * rank) * strides[a]
    updates = ops.transpose(ops.reshape(columns, (n * channels, size_of(cells.shape))), (1, 0))
    sums = scatter(
        ops.full((size_of(padded), n * channels), 0, columns.dtype), cells, updates, Reducer.SUM
    )
    result = ops.reshape(ops.transpose(sums, (1, 0)), (n, channels, *padded))
    for a, size in enumerate(image):
        result = ops.slice_axis(result, 2 + a, pads[a], size)
    return result
