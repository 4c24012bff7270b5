"""Converters of operators that read images at positions that are data."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import (
    Ints,
    along,
    clamp,
    flipped,
    item,
    number,
    positions,
    unsqueezed,
)
from ferrule.frontend.onnx.converters.standard.layers import window_of, window_sizes
from ferrule.frontend.onnx.converters.standard.resize import cubic_weight
from ferrule.ir import Dim, Expr, Shape, as_expr, cast, constant, f64, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.indexing import WrapIndices
from ferrule.ops.machinery.declaration import normal_axis, with_item
from ferrule.ops.regions import SampleRegions
from ferrule.ops.views import Copy

_MOST_SAMPLES = 1 << 16
"""Across one bin. No real region needs more, and an infinite one would never finish."""

_Taps = tuple[Expr, Expr]
"""Whole positions on one axis, as floats, and their weights. Both are `[taps, n, samples]`."""


def _taps(at: Expr, mode: str) -> _Taps:
    at = unsqueezed(at, 0)
    if mode == "nearest":
        return ew.rint(at), ops.full(at.shape, 1, at.dtype)
    steps = range(2) if mode == "linear" else range(-1, 3)
    cells = ew.floor(at) + along(constant(list(steps), at.dtype), 0, at.rank)
    distance = ew.absolute(cells - at)
    return cells, 1 - distance if mode == "linear" else cubic_weight(distance, -0.75)


def _sampled(x: Expr, taps: Sequence[_Taps], places: Shape) -> Expr:
    """`[n, c, *places]`, from the taps of each spatial axis. Outside, `x` is 0.

    It works with channels last, where a tap reads one row.
    """
    (n, channels, *spatial), rank = x.shape, len(taps)
    row, weight, inside = positions(n, 0, 2), number(1, x.dtype), as_expr(True)
    for axis, (size, (cell, part)) in enumerate(zip(spatial, taps, strict=True)):
        shape = (*with_item([1] * rank, axis, cell.shape[0]), *cell.shape[1:])
        cell, part = ops.reshape(cell, shape), ops.reshape(part, shape)
        row, weight = row * number(size) + cast(cell, i64), weight * part
        inside = inside & (cell >= 0) & (cell < number(size, cell.dtype))
    *corners, _, samples = row.shape
    shape = (size_of(tuple(corners)), n, samples)
    # As a copy, the transposed image is stored if it is read more than once, and else is not.
    pixels = ops.reshape(Copy()(ops.move_axis(x, 1, -1)), (size_of((n, *spatial)), channels))
    values = ops.gather(pixels, ops.reshape(where(inside, row, 0), shape))
    terms = where(ops.reshape(inside, (*shape, 1)), values, 0) * ops.reshape(weight, (*shape, 1))
    sums = ops.reshape(ops.reduce(terms, Reducer.SUM, [0]), (n, *places, channels))
    return ops.move_axis(sums, -1, 1)


def _reflected(at: Expr, size: Dim, *, align_corners: bool) -> Expr:
    margin = 0 if align_corners else 0.5
    extent = number(size - 1, at.dtype) + 2 * margin
    folded = extent - ew.absolute(ew.remainder(ew.absolute(at + margin), 2 * extent) - extent)
    return where(extent > 0, folded - margin, 0)


@converter("GridSample", widened=True)
def grid_sample(
    x: Expr,
    grid: Expr,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Expr:
    mode = one_of("mode", mode.removeprefix("bi"), "nearest", "linear", "cubic")
    one_of("padding_mode", padding_mode, "zeros", "border", "reflection")
    if x.rank < 3 or grid.rank != x.rank or grid.shape[-1] != x.rank - 2:
        raise ModelError(f"cannot sample {show(x.shape)} on a grid of {show(grid.shape)}")
    dtype = x.dtype if x.dtype.is_float else f64

    def confined(at: Expr, size: Dim) -> Expr:
        if padding_mode == "reflection":
            at = _reflected(at, size, align_corners=bool(align_corners))
        return at if padding_mode == "zeros" else clamp(at, 0, number(size - 1, dtype))

    points = ops.reshape(cast(grid, dtype), (x.shape[0], size_of(grid.shape[1:-1]), x.rank - 2))
    taps = []
    for axis, size in enumerate(x.shape[2:]):
        unit, length = item(points, -1, x.rank - 3 - axis) + 1, number(size, dtype)
        at = unit / 2 * (length - 1) if align_corners else (unit * length - 1) / 2
        if mode == "cubic":
            cells, weights = _taps(at, mode)
            taps.append((confined(cells, size), weights))
        else:
            taps.append(_taps(confined(at, size), mode))
    return cast(_sampled(cast(x, dtype), taps, grid.shape[1:-1]), x.dtype)


@converter("DeformConv", widened=True)
def deform_conv(
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    offset_group: int = 1,
    pads: Ints = (),
    strides: Ints = (),
) -> Expr:
    """Samples what lies under each moved tap, and multiplies that by the weights."""
    window = window_of(x, kernel_shape or window_sizes(weight), strides, dilations, pads, "NOTSET")
    if min(group, offset_group) < 1:
        raise ModelError("the numbers of groups must be positive")
    (n, channels, *spatial), rank = x.shape, window.rank
    places = window.output_shape(tuple(spatial))
    images, samples = n * offset_group, window.taps * size_of(places)
    moves = ops.reshape(offset, (images, *window.sizes, rank, *places))
    taps = []
    for a in range(rank):
        tap = positions(window.sizes[a], a, 2 * rank) * window.dilations[a]
        cell = (
            tap
            + positions(places[a], rank + a, 2 * rank) * window.strides[a]
            - number(window.before[a])
        )
        at = item(moves, 1 + rank, a) + cast(cell, x.dtype)
        taps.append(_taps(ops.reshape(at, (images, samples)), "linear"))
    under = _sampled(ops.reshape(x, (images, channels // offset_group, *spatial)), taps, (samples,))
    under = under if mask is None else under * ops.reshape(mask, (images, 1, samples))
    filters, depth = weight.shape[0], channels // group * window.taps
    columns = ops.reshape(under, (n, group, depth, size_of(places)))
    y = ops.matmul(ops.reshape(weight, (group, filters // group, depth)), columns)
    y = ops.reshape(y, (n, filters, *places))
    return y if bias is None else y + along(bias, 1, y.rank)


def _corners(regions: Expr, first: int) -> list[Expr]:
    """The two corners of each region as (y, x), from columns of x1, y1, x2, y2."""
    if regions.shape[1:] != (first + 4,):
        raise ModelError(f"expected regions of {first + 4} values, got {show(regions.shape)}")
    return [flipped(ops.slice_axis(regions, 1, start, 2), 1) for start in (first, first + 2)]


@converter("RoiAlign", since=16, widened=True)
def roi_align(
    x: Expr,
    regions: Expr,
    images: Expr,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    transform, bins = coordinate_transformation_mode, (output_height, output_width)
    is_centered = (
        one_of("coordinate_transformation_mode", transform, "half_pixel", "output_half_pixel")
        == "half_pixel"
    )
    shift = 0.5 if is_centered else 0.0
    start, end = (corner * spatial_scale - shift for corner in _corners(regions, 0))
    extent = (end - start if is_centered else ew.maximum(end - start, 1)) / constant(bins, x.dtype)
    counts = (
        ops.full(extent.shape, sampling_ratio, i64)
        if sampling_ratio > 0
        else cast(ew.ceil(extent), i64)
    )
    counts = Checked("a region is too large to sample")(counts, counts <= _MOST_SAMPLES)
    sample = SampleRegions(bins, largest=one_of("mode", mode, "avg", "max") == "max")
    return sample(x, WrapIndices(x.shape[normal_axis(0, x.rank)])(images), start, extent, counts)


@converter("RoiAlign", since=10, widened=True)
def roi_align_10(
    x: Expr,
    regions: Expr,
    images: Expr,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    return roi_align(
        x,
        regions,
        images,
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


@converter("MaxRoiPool", widened=True)
def max_roi_pool(x: Expr, regions: Expr, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Expr:
    """Takes the largest row of each bin, and then the largest column. An empty bin is 0."""
    if x.rank != 4 or len(pooled_shape) != 2:
        raise ModelError(f"cannot pool {show(x.shape)} to {list(pooled_shape)}")
    scaled = (corner * spatial_scale for corner in _corners(regions, 1))
    start, end = (ew.trunc(at + where(at < 0, -0.5, constant(0.5, x.dtype))) for at in scaled)
    extent = ew.maximum(end - start + 1, 1) / constant(pooled_shape, x.dtype)
    y, filled = ops.gather(x, cast(item(regions, 1, 0), i64)), as_expr(True)
    for axis, count in enumerate(pooled_shape, 2):
        first, step = (along(item(pair, 1, axis - 2), 0, 5) for pair in (start, extent))
        bins, cells = (
            positions(count, axis, 5, x.dtype),
            positions(x.shape[axis], axis + 1, 5, x.dtype),
        )
        inside = (cells >= ew.floor(bins * step) + first) & (
            cells < ew.ceil((bins + 1) * step) + first
        )
        y = ops.reduce(where(inside, unsqueezed(y, axis), x.dtype.lowest), Reducer.MAX, [axis + 1])
        filled = filled & (ops.reduce(cast(inside, i64), Reducer.MAX, [axis + 1]) > 0)
    return where(filled, y, 0)
