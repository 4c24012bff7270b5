"""Non-maximum suppression: boxes are taken best first, unless they overlap one already taken."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ferrule.arith import ceil_div, simplify, smaller
from ferrule.ir import Dim, Expr, TensorType, as_expr, cast, i64, index, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.ranking import first_in_order
from ferrule.kernels.search import BLOCK, any_in_block, append_positions
from ferrule.kernels.sorting import Order

_CORNERS = 4
_AREA = _CORNERS
"""The row, after those of the corners, in which the survivors' areas are kept."""
_GROWTH = 4
"""How many times as many candidates are ranked when those that were have run out."""


class Survivors:
    """Up to `room` boxes, none of whose intersection over union with another exceeds `overlap`.

    They are stored by coordinate, so that a new box is tested against a vector of them at once.
    """

    def __init__(self, b: KernelBuilder, overlap: Expr, room: Dim) -> None:
        # Boxes that share nothing never hide each other.
        self._b, self._overlap = b, b.let("overlap", ew.maximum(overlap, 0))
        padded = simplify(ceil_div(room, BLOCK) * BLOCK)
        self._kept = b.scratch("kept", overlap.dtype, _CORNERS + 1, padded)
        self.count = b.variable("count", as_expr(0))

    @contextmanager
    def admitting(self, box: Operand) -> Iterator[Expr]:
        """A block that runs if `box` survives. It is given the number of those before it."""
        b, kept = self._b, self._kept
        own: list[Expr] = [b.let("corner", box[i]) for i in range(_CORNERS)]
        own.append(b.let("area", (own[2] - own[0]) * (own[3] - own[1])))
        count = b.let("before", self.count[()])
        first, hidden = b.variable("first", as_expr(0)), b.variable("hidden", as_expr(False))
        with b.repeat_while(~hidden[()] & (first[()] < count)):
            start = b.let("start", first[()])
            b.store(hidden, (), any_in_block(b, lambda i: self._hides(i, own), start, box.dtype))
            b.store(first, (), start + BLOCK)
        with b.when(~hidden[()]):
            # Empty boxes, which hide nothing, fill up the last block.
            with b.when(count % BLOCK < 1), b.loop("part", len(own)) as part:
                with b.vectorized("i", BLOCK) as i:
                    b.store(kept, (part, count + i), 0)
            for position, value in enumerate(own):
                b.store(kept, (position, count), value)
            b.store(self.count, (), count + 1)
            yield count

    def _hides(self, i: Dim, own: list[Expr]) -> Expr:
        """A NaN corner may be passed over here, since it makes the box's area NaN."""

        def side(axis: int) -> Expr:
            low, high = self._kept[axis, i], self._kept[axis + 2, i]
            start = where(low > own[axis], low, own[axis])
            stop = where(high < own[axis + 2], high, own[axis + 2])
            return where(stop > start, stop, start) - start

        shared = side(0) * side(1)
        return shared / (own[_AREA] + self._kept[_AREA, i] - shared) > self._overlap


def select_boxes(
    b: KernelBuilder,
    chosen: Result,
    boxes: Operand,
    scores: Operand,
    overlap: Expr,
    most: Expr,
    least_score: Expr | None,
) -> Expr:
    """Writes the positions of up to `most` survivors among one row of boxes, and gives how many.

    Few candidates are usually looked at before enough survive, so they are ranked only as needed.
    """
    (length,), (room,) = scores.shape, chosen.shape
    places, candidates, available = _eligible(b, scores, least_score)
    survivors = Survivors(b, overlap, room)
    seen, wanted = b.variable("seen", as_expr(0)), b.variable("wanted", 2 * most)
    with b.repeat_while((survivors.count[()] < most) & (seen[()] < available)):
        ranked = b.let("ranked", smaller(wanted[()], available))
        order = first_in_order(b, candidates, Order(descending=True), ranked, available)
        with b.repeat_while((survivors.count[()] < most) & (seen[()] < ranked)):
            at = b.let("at", cast(places[cast(order[seen[()]], index)], index))
            with survivors.admitting(boxes.part((at,))) as place:
                chosen[place] = cast(at, chosen.dtype)
            b.store(seen, (), seen[()] + 1)
        b.store(wanted, (), smaller(_GROWTH * ranked, length))
    return survivors.count[()]


def _eligible(
    b: KernelBuilder, scores: Operand, least: Expr | None
) -> tuple[Operand, Operand, Dim]:
    """The positions of the scores above `least`, those scores, and their number."""
    (length,) = scores.shape
    if least is None:
        return Operand(TensorType(i64, (length,)), lambda at: cast(at[0], i64)), scores, length
    places, passed = b.scratch("places", i64, length), b.scratch("passed", scores.dtype, length)
    bound, found = b.let("least", least), b.variable("eligible", as_expr(0))
    append_positions(
        b, Result.of(b, places), found, lambda i: scores[i] > bound, length, scores.dtype
    )
    available = b.let("available", found[()])
    with b.loop("i", available) as i:
        b.store(passed, i, scores[cast(places[i], index)])
    return Operand.of(places), Operand.of(passed), available
