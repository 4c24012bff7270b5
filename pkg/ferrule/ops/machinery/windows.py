"""What convolution and pooling share: a window, and the two layouts that it slides over."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from ferrule.arith import can_prove, estimate
from ferrule.errors import RunError
from ferrule.ir import Array, Builder, Dim, Expr, Shape, as_expr, f32, field, show
from ferrule.kernels.window import Window, spatial_names
from ferrule.ops.machinery.declaration import Operator, expect
from ferrule.ops.views import Requirements, move_axis, static
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller

T = TypeVar("T")
_MOST_CELLS_EVALUATED = 1 << 16
_LONGEST_PLANAR_STEP = 4
_WIDEST_PLANAR_WINDOW = 128


def sized_label(name: str, window: Window) -> str:
    """A kernel's label with the size of its window, such as `conv3x3`."""
    return name + "x".join(map(str, window.sizes))


def channels_last(rank: int) -> tuple[int, ...]:
    """The permutation from `[n, c, *spatial]` to `[n, *spatial, c]`."""
    return (0, *range(2, rank), 1)


class Windowed(Operator):
    """An operator on `[n, c, *spatial]` or, with `channels_last`, on `[n, *spatial, c]`.

    Attributes:
        window: The sizes, strides, dilations and padding.
        channels_last: Whether the channels are the last axis of the input and of the result.
    """

    window: Window
    channels_last: bool = field(default=False, kw_only=True)

    def split(self, axes: Sequence[T]) -> tuple[T, T, tuple[T, ...]]:
        """The batch, channel and spatial parts of a shape or position."""
        if self.channels_last:
            return axes[0], axes[-1], tuple(axes[1:-1])
        return axes[0], axes[1], tuple(axes[2:])

    def join(self, n: T, c: T, spatial: Sequence[T]) -> tuple[T, ...]:
        """The inverse of `split`."""
        return (n, *spatial, c) if self.channels_last else (n, c, *spatial)

    def result_shape(self, x: Expr, channels: Dim | None = None) -> Shape:
        """Checks `x` against the window, and gives the shape of the result."""
        rank = self.window.rank + 2
        expect(x.rank == rank, f"expected an input of rank {rank}, got {show(x.shape)}")
        for condition, message in Windowed.requires(self, x):
            expect(not can_prove(~as_expr(condition)), message)
        n, c, spatial = self.split(x.shape)
        return self.join(n, c if channels is None else channels, self.window.output_shape(spatial))

    def requires(self, x: Expr, *weights: Expr) -> Requirements:
        window = self.window
        for axis, places in enumerate(window.output_shape(self.split(x.shape)[2])):
            yield places >= 0, f"a window of {window.reach(axis)} does not fit {show(x.shape)}"
        for amount in window.before + window.after:
            yield amount >= 0, f"the padding {show(amount)} is negative"

    def label(self) -> str:
        return sized_label(self.op.name, self.window)

    def prefers_layout(self, x: Expr, *weights: Expr) -> tuple[int, ...] | None:
        return None if self.channels_last else channels_last(x.rank)

    def to_channels_first(self, x: Expr) -> Expr:
        """A tensor in this operator's layout as `[n, c, *spatial]`."""
        return move_axis(x, -1, 1) if self.channels_last else x

    def from_channels_first(self, x: Expr) -> Expr:
        """The inverse of `to_channels_first`."""
        return move_axis(x, 1, -1) if self.channels_last else x

    def taps_of(self, x: Array, fill: float) -> Iterator[tuple[tuple[int, ...], Array]]:
        """Each tap, with what lies under it at every place, as `[n, *places, c]`."""
        window = self.window
        x = x if self.channels_last else np.moveaxis(x, 1, -1)
        places = static(window.output_shape(x.shape[1:-1]))
        widths = list(zip(static(window.before), static(window.after), strict=True))
        cells = math.prod(n + sum(pads) for n, pads in zip(x.shape[1:], widths, strict=False))
        if max(window.taps, cells - 8 * math.prod(x.shape[1:-1])) > _MOST_CELLS_EVALUATED:
            raise RunError("the window or its padding is too large to evaluate in NumPy")
        padded = np.pad(x, [(0, 0), *widths, (0, 0)], constant_values=fill)
        for tap in itertools.product(*map(range, window.sizes)):
            steps = zip(tap, window.dilations, window.strides, places, strict=True)
            cuts: list[Any] = [slice(t * d, t * d + n * s, s) for t, d, s, n in steps]
            yield tap, padded[(slice(None), *cuts)]

    def in_own_layout(self, result: Array) -> Array:
        """A `[n, *places, c]` in this operator's layout."""
        return result if self.channels_last else np.moveaxis(result, -1, 1)

    @contextmanager
    def taps_inside(
        self, b: Builder, place: Shape, spatial: Shape
    ) -> Iterator[tuple[Shape, Shape]]:
        """Loops over the taps that are not in the padding, giving each with the cell under it."""
        window = self.window
        with ExitStack() as loops:
            tap = []
            for axis, name in enumerate(spatial_names("k", window.rank)):
                start, stop = window.taps_inside(axis, place[axis], spatial[axis])
                tap.append(loops.enter_context(b.loop(name, stop, start=start)))
            yield tuple(tap), tuple(window.source(a, place[a], t) for a, t in enumerate(tap))


def fills_rows(op: Windowed, target: Target, shape: Shape) -> bool:
    """Whether, with channels first, vectors along the rows of an input would be well used."""
    window, lanes = op.window, target.lanes(f32.bits)
    if op.channels_last or lanes == 1 or is_microcontroller(target):
        return False
    if max(window.strides) > _LONGEST_PLANAR_STEP:
        return False
    extents = (*window.before, *window.after, *map(window.reach, range(window.rank)))
    is_compact = max(map(estimate, extents)) <= _WIDEST_PLANAR_WINDOW
    return is_compact and 4 * estimate(window.output_shape(shape[2:])[-1]) >= 3 * lanes
