"""Converters of Resize and Upsample, as weighted gathers along one axis after another.

Indices and weights are computed by ordinary operators, so they fold wherever sizes are fixed.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ferrule import ops
from ferrule.arith import estimate, same, simplify
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.run_time import count_in, counts_in
from ferrule.frontend.onnx.building.symbolic import known_data
from ferrule.frontend.onnx.building.tensors import (
    Ints,
    along,
    clamp,
    item,
    number,
    positions,
    scalar,
    total,
)
from ferrule.ir import Dim, Expr, cast, constant, f32, f64, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.borders import Repeat
from ferrule.ops.checks import Checked
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import normal_axis

_ROUNDINGS = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_TIE_TOLERANCE = 2.0**-48
"""Above the relative error of a position in f64, and below the distance of a near tie."""
_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
    "tf_half_pixel_for_nn", _CROP,
)  # fmt: skip
_SIMPLEST_DENOMINATOR = 256
"""A scale that is a whole number of such parts gives sizes that the simplifier can reason about."""


@dataclass(frozen=True)
class _Axis:
    """How one axis changes. The scale need not be the ratio of the sizes, which are rounded."""

    axis: int
    old: Dim
    new: Dim
    scale: Expr
    region: tuple[Expr, Expr] | None = None

    def sources(self, transform: str) -> Expr:
        """Where each output lies among the inputs, in the precision of the scale."""
        dtype = self.scale.dtype
        at, old, new = (
            positions(self.new, dtype=dtype),
            number(self.old, dtype),
            number(self.new, dtype),
        )
        centers, steps = (at + 0.5) / self.scale, ew.maximum(new - 1, 1)
        if self.region is not None:
            start, end = (cast(bound, dtype) for bound in self.region)
            spread = start * (old - 1) + at * (end - start) * (old - 1) / steps
            return where(new > 1, spread, 0.5 * (start + end) * (old - 1))
        moved = {
            "half_pixel": centers - 0.5,
            "half_pixel_symmetric": old / 2 * (1 - new / (self.scale * old)) + centers - 0.5,
            "pytorch_half_pixel": where(new > 1, centers - 0.5, 0),
            "align_corners": at * (old - 1) / steps,
            "asymmetric": at / self.scale,
            "tf_half_pixel_for_nn": centers,
        }[transform]
        return where(ew.equal(self.scale, 1), at, moved)

    def copies(self, transform: str, rounding: str) -> int | None:
        """How many times the nearest mode repeats each input, if that is all that it does."""
        count = estimate(self.new) // max(estimate(self.old), 1)
        if count < 2 or not same(self.new, self.old * count) or self.region is not None:
            return None
        if transform in ("asymmetric", "tf_half_pixel_for_nn"):
            repeats = rounding == "floor"
        else:
            repeats = "half_pixel" in transform and rounding.startswith("round")
        return count if repeats and known_data(self.scale) in (None, count) else None

    def read(self, x: Expr, cells: Expr) -> Expr:
        """The inputs at whole positions, with the edges repeated beyond them."""
        return ops.gather(x, clamp(cast(cells, i64), 0, number(self.old - 1)), self.axis)


def _nearest(at: Expr, rounding: str) -> Expr:
    if rounding in ("floor", "ceil"):
        return ew.floor(at) if rounding == "floor" else ew.ceil(at)
    half = 0.5 + (ew.absolute(at) + 1) * _TIE_TOLERANCE if at.dtype is f64 else 0.5
    return ew.ceil(at - half) if rounding == "round_prefer_floor" else ew.floor(at + half)


def cubic_weight(distance: Expr, a: float) -> Expr:
    """The kernel of cubic convolution, at a distance from 0 up."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return where(distance <= 1, near, where(distance < 2, far, 0))


def _interpolated(
    x: Expr, change: _Axis, at: Expr, cubic: float | None, *, antialias: bool, exclude: bool
) -> Expr:
    """Weighs the inputs around each position. `cells` and `weights` have a row for each tap."""
    support = 1 if cubic is None else 2
    radius: Dim = support
    squeeze: Expr = constant(1, f64)
    if antialias:
        # The kernel is stretched to the spacing of the outputs, at most twice the axis.
        squeeze = clamp(change.scale, 1 / _real(2 * change.old + 1), 1)
        radius = count_in(cast(ew.ceil(support / squeeze), i64), "scales", low=1)
    cells = ew.floor(at) + positions(2 * radius, 0, 2, f64) - number(radius - 1, f64)
    distance = ew.absolute(cells - at) * squeeze
    weights = ew.maximum(1 - distance, 0) if cubic is None else cubic_weight(distance, cubic)
    if exclude:
        weights = where((cells >= 0) & (cells < number(change.old, f64)), weights, 0)
    if antialias or exclude:
        whole = ops.reduce(weights, Reducer.SUM, [0])
        weights = weights / where(ew.equal(whole, 0), 1, whole)
    if known_data(change.scale) is None and change.region is None:
        # An axis that turns out not to change must not take a neighbour's NaN, even times 0.
        cells = where(ew.equal(change.scale, 1), at, cells)
    dtype = x.dtype if x.dtype.is_float else f64
    weights = ops.reshape(cast(weights, dtype), weights.shape + (1,) * (x.rank - 1 - change.axis))
    if antialias:
        return ops.reduce(cast(change.read(x, cells), dtype) * weights, Reducer.SUM, [change.axis])
    return total(
        cast(change.read(x, item(cells, 0, tap)), dtype) * item(weights, 0, tap)
        for tap in range(2 * support)
    )


def _real(size: Dim) -> Expr:
    return cast(scalar(sizes_tensor([size])), f64)


def _scaled(size: Dim, scale: Expr) -> Dim:
    if (known := known_data(scale)) is not None:
        if not 0 < known < math.inf:
            raise ModelError(f"a scale must be positive, got {known}")
        parts, whole = float(known).as_integer_ratio()
        if whole <= _SIMPLEST_DENOMINATOR:
            return simplify(size * parts // whole)
    else:
        scale = Checked("a scale is not positive")(scale, scale > 0)
    return count_in(cast(cast(_real(size), f32) * scale, i64), "scales")


def _changes(
    old: Sequence[Dim], scales: Expr | None, sizes: Expr | None, policy: str
) -> list[tuple[Dim, Expr]]:
    """The new size and the scale of each axis."""
    given = [value for value in (scales, sizes) if value is not None and 0 not in value.shape]
    if len(given) != 1 or given[0].shape != (len(old),):
        raise ModelError(f"expected either {len(old)} scales or {len(old)} sizes")
    if given[0] is scales:
        each = [item(given[0], 0, position) for position in range(len(old))]
        return [(_scaled(size, scale), scale) for size, scale in zip(old, each, strict=True)]
    new = counts_in(given[0], "sizes")
    ratios = [
        constant(1, f64) if same(a, b) else _real(a) / _real(b)
        for a, b in zip(new, old, strict=True)
    ]
    if (
        one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
        == "stretch"
    ):
        return list(zip(new, ratios, strict=True))
    scale = functools.reduce(ew.minimum if policy == "not_larger" else ew.maximum, ratios)
    return [(count_in(cast(scale * _real(size) + 0.5, i64), "sizes"), scale) for size in old]


def _cheapest_order(x: Expr, axes: Sequence[int], sizes: Sequence[Dim]) -> list[int]:
    """The order in which to resize the axes: those that shrink, and then those that grow.

    The last axis is the slowest to gather along, so it comes when the tensor is smallest.
    """

    def rank(position: int) -> tuple[bool, int]:
        axis, new = axes[position], sizes[position]
        shrinks = estimate(new) < estimate(x.shape[axis])
        is_fitted = isinstance(new, int) and not isinstance(x.shape[axis], int)
        return (False, axis) if shrinks or is_fitted else (True, -axis)

    return sorted(range(len(axes)), key=rank)


@converter("Resize", since=11, widened=True)
def resize(
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Expr:
    transform = one_of(
        "coordinate_transformation_mode", coordinate_transformation_mode, *_TRANSFORMS
    )
    is_nearest = one_of("mode", mode, "nearest", "linear", "cubic") == "nearest"
    rounding = one_of("nearest_mode", nearest_mode, *_ROUNDINGS)
    chosen = [normal_axis(axis, x.rank) for axis in axes or range(x.rank)]
    if transform == _CROP and (roi is None or roi.shape != (2 * len(chosen),)):
        raise ModelError(f"expected a region of {2 * len(chosen)} values")
    changes = _changes([x.shape[axis] for axis in chosen], scales, sizes, keep_aspect_ratio_policy)
    y = x
    for position in _cheapest_order(x, chosen, [new for new, _ in changes]):
        (new, scale), axis, region = changes[position], chosen[position], None
        if roi is not None and transform == _CROP:
            region = item(roi, 0, position), item(roi, 0, len(chosen) + position)
        is_whole = region is None or (known_data(region[0]) == 0 and known_data(region[1]) == 1)
        if known_data(scale) == 1 and is_whole:
            continue
        # Which neighbour is nearest hangs on the last bit, and exporters compute it in f32. But a
        # ratio of sizes stays in f64 where ties have a rule, so that they are found exactly.
        precision = f64 if not is_nearest else scale.dtype if rounding.startswith("round") else f32
        change = _Axis(axis, x.shape[axis], new, cast(scale, precision), region)
        at = change.sources(transform)
        if is_nearest and (count := change.copies(transform, rounding)):
            y = Repeat(axis, count)(y)
        elif is_nearest:
            y = change.read(y, _nearest(at, rounding))
        else:
            cubic = cubic_coeff_a if mode == "cubic" else None
            y = _interpolated(
                y, change, at, cubic, antialias=bool(antialias), exclude=bool(exclude_outside)
            )
        if region is not None:
            outside = (at < 0) | (at > number(change.old - 1, at.dtype))
            y = where(along(outside, axis, x.rank), cast(constant(extrapolation_value), y.dtype), y)
    return y if y.dtype is x.dtype else cast(ew.rint(y), x.dtype)


@converter("Resize", since=10, widened=True)
@converter("Upsample", since=9, widened=True)
def resize_10(x: Expr, scales: Expr, *, mode: str = "nearest") -> Expr:
    """The nearest input is the one before when an axis grows, and the one after when it shrinks."""
    if one_of("mode", mode, "nearest", "linear") == "linear":
        return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric")
    for axis, (new, scale) in enumerate(_changes(x.shape, scales, None, "stretch")):
        if known_data(scale) != 1:
            change = _Axis(axis, x.shape[axis], new, scale)
            at = change.sources("asymmetric")
            if count := change.copies("asymmetric", "floor"):
                x = Repeat(axis, count)(x)
            else:
                x = change.read(x, where(scale < 1, ew.ceil(at), ew.floor(at)))
    return x


@converter("Upsample", since=7, widened=True)
def upsample_7(x: Expr, *, scales: tuple[float, ...], mode: str = "nearest") -> Expr:
    return resize_10(x, constant(scales, f32), mode=mode)
