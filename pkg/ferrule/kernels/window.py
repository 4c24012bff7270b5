"""The geometry of a window that slides over the spatial axes of a tensor."""

from __future__ import annotations

import math

from ferrule.arith import ceil_div, larger, simplify, smaller
from ferrule.errors import MisfitError
from ferrule.ir import Attrs, Dim, Shape


class Window(Attrs):
    """The geometry of a convolution or a pooling, with an entry for each spatial axis.

    A *tap* is one cell of the window, a *place* is one position of the window and so one element of
    the result, and a *cell* is one element of the input.

    Attributes:
        sizes: The number of taps.
        strides: The distance between neighbouring places.
        dilations: The distance between neighbouring taps.
        before: The padding before the input.
        after: The padding after it.
    """

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape

    def __post_init__(self) -> None:
        parts = (self.strides, self.dilations, self.before, self.after)
        if not self.sizes or any(len(part) != len(self.sizes) for part in parts):
            raise MisfitError("a window needs a size, stride, dilation and padding for each axis")
        if min(self.sizes + self.strides + self.dilations) < 1:
            raise MisfitError("a window's sizes, strides and dilations must be positive")

    @staticmethod
    def of(
        sizes: tuple[int, ...],
        *,
        strides: tuple[int, ...] | None = None,
        dilations: tuple[int, ...] | None = None,
        padding: int = 0,
    ) -> Window:
        """A window with the same padding on every side."""
        ones, pads = (1,) * len(sizes), (padding,) * len(sizes)
        return Window(sizes, strides or ones, dilations or ones, pads, pads)

    @property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.sizes)

    @property
    def taps(self) -> int:
        """The number of cells in the window."""
        return math.prod(self.sizes)

    @property
    def is_padded(self) -> bool:
        """Whether a window may hang over an edge."""
        return any(pad != 0 for pad in self.before + self.after)

    @property
    def is_pointwise(self) -> bool:
        """Whether each result comes from the one cell at its own place."""
        return self.taps == 1 and set(self.strides) == {1} and not self.is_padded

    def without_padding(self) -> Window:
        """This window, for an input that is padded already."""
        return self.replace(before=(0,) * self.rank, after=(0,) * self.rank)

    def reach(self, axis: int) -> int:
        """The number of cells from the first tap to the last."""
        return (self.sizes[axis] - 1) * self.dilations[axis] + 1

    def output_shape(self, spatial: Shape) -> Shape:
        """The number of places that the window takes on each axis."""
        return tuple(
            simplify((size + self.before[a] + self.after[a] - self.reach(a)) // self.strides[a] + 1)
            for a, size in enumerate(spatial)
        )

    def source(self, axis: int, place: Dim, tap: Dim) -> Dim:
        """The input index under a tap. It is out of range in the padding."""
        return place * self.strides[axis] + tap * self.dilations[axis] - self.before[axis]

    def taps_inside(self, axis: int, place: Dim, size: Dim) -> tuple[Dim, Dim]:
        """The start and stop of the taps that are not in the padding."""
        first, gap = self.source(axis, place, 0), self.dilations[axis]
        return larger(ceil_div(-first, gap), 0), smaller(
            ceil_div(size - first, gap), self.sizes[axis]
        )


def spatial_names(prefix: str, rank: int) -> list[str]:
    """Names for the indices of the spatial axes, such as `oy` and `ox`."""
    axes = "zyx"[3 - rank :] if rank <= 3 else map(str, range(rank))
    return [prefix + axis for axis in axes]
