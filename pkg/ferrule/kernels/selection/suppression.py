"""Non-maximum suppression: boxes are taken best first, unless they overlap one already taken."""

from __future__ import annotations

from ferrule.arith import can_prove, ceil_div, simplify, smaller
from ferrule.ir import (
    Buffer,
    Conditional,
    Dim,
    DType,
    Expr,
    TensorType,
    as_expr,
    cast,
    i64,
    index,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.selection.ranking import first_in_order
from ferrule.kernels.selection.search import BLOCK, any_in_block, append_positions
from ferrule.kernels.selection.sorting import Order, Sorter

_LOW, _HIGH, _AREA = 0, 2, 4
"""Where in a box its low corner, its high corner and its area are."""
_GROWTH = 4
"""How many times as many candidates are ranked when those that were have run out."""
_FEWEST_INDEXED = 512
_PAIRS_AN_INDEXED_BOX = 50
"""Testing this many pairs of boxes takes as long as giving one a place in an index."""

_Box = list[Expr]


def _read_box(b: KernelBuilder, corners: Operand) -> _Box:
    box: _Box = [b.let("corner", corners[i]) for i in range(_AREA)]
    return [*box, b.let("area", (box[2] - box[0]) * (box[3] - box[1]))]


class _Slots:
    """Boxes stored by coordinate, so that another is tested against a vector of them at once."""

    def __init__(self, b: KernelBuilder, name: str, dtype: DType, room: Dim) -> None:
        self._b = b
        self._boxes = b.scratch(name, dtype, _AREA + 1, simplify(ceil_div(room, BLOCK) * BLOCK))

    def clear(self, block: Dim) -> None:
        """Fills a block with empty boxes, which suppress nothing."""
        b = self._b
        with b.loop("part", _AREA + 1) as part, b.vectorized("i", BLOCK) as i:
            b.store(self._boxes, (part, block * BLOCK + i), 0)

    def put(self, slot: Dim, box: _Box) -> None:
        for part, value in enumerate(box):
            self._b.store(self._boxes, (part, slot), value)

    def suppresses(self, box: _Box, overlap: Expr, start: Dim, stop: Dim) -> Expr:
        """Whether any box in a range of blocks overlaps `box` too much."""
        b, boxes = self._b, self._boxes

        # A NaN corner may be passed over here, since it makes the box's area NaN.
        def side(i: Dim, axis: int) -> Expr:
            start, end = boxes[_LOW + axis, i], boxes[_HIGH + axis, i]
            low = where(start > box[_LOW + axis], start, box[_LOW + axis])
            high = where(end < box[_HIGH + axis], end, box[_HIGH + axis])
            return where(high > low, high, low) - low

        def hides(i: Dim) -> Expr:
            shared = side(i, 0) * side(i, 1)
            return shared / (box[_AREA] + boxes[_AREA, i] - shared) > overlap

        block, hidden = b.variable("block", as_expr(start)), b.variable("hidden", as_expr(False))
        with b.repeat_while(~hidden[()] & (block[()] < stop)):
            first = b.let("first", block[()] * BLOCK)
            b.store(hidden, (), any_in_block(b, hides, first, boxes.dtype))
            b.store(block, (), block[()] + 1)
        return hidden[()]


class Survivors:
    """Up to `room` boxes, none of whose intersection over union with another exceeds `overlap`."""

    def __init__(self, b: KernelBuilder, overlap: Expr, room: Dim) -> None:
        self._b, self._slots = b, _Slots(b, "kept", overlap.dtype, room)
        # Boxes that share nothing never hide each other.
        self.overlap = b.let("overlap", ew.maximum(overlap, 0))
        self.count = b.variable("count", as_expr(0))

    def offer(self, corners: Operand) -> None:
        """Keeps a box unless a survivor suppresses it."""
        box = _read_box(self._b, corners)
        with self._b.when(~self.suppresses(box)):
            self.keep(box)

    def suppresses(self, box: _Box) -> Expr:
        """Whether any survivor overlaps `box` too much."""
        blocks = self._b.let("blocks", ceil_div(self.count[()], BLOCK))
        return self._slots.suppresses(box, self.overlap, 0, blocks)

    def keep(self, box: _Box) -> None:
        """Adds a box that no survivor suppresses."""
        b = self._b
        slot = b.let("slot", self.count[()])
        with b.when(ew.equal(slot % BLOCK, 0)):
            self._slots.clear(slot // BLOCK)
        self._slots.put(slot, box)
        b.store(self.count, (), slot + 1)


class _Index:
    """The survivors again, each in the slot that its candidate has when all are sorted on one axis.

    Those that can touch a box are then in a range of blocks around its own. That range is short
    when thousands survive, as when boxes of many classes have been moved apart to share one row.
    """

    def __init__(self, b: KernelBuilder, candidates: Operand, count: Dim) -> None:
        (room, _), dtype = candidates.shape, candidates.dtype
        self._b, self._candidates, self._count = b, candidates, count
        self._slots = _Slots(b, "spread", dtype, room)
        self._slot_of = b.scratch("slot_of", i64, room)
        self._starts = b.scratch("starts", dtype, ceil_div(room, BLOCK))
        """For each block, the least low coordinate in it or after it."""
        self._reaches = b.scratch("reaches", dtype, ceil_div(room, BLOCK))
        """For each block, the greatest high coordinate in it or before it."""
        self.is_built = b.variable("is_indexed", as_expr(False))

    def build(self, survivors: Buffer, count: Dim) -> None:
        """Sorts the candidates, and enters the first `count` of `survivors`."""
        b, boxes, total = self._b, self._candidates, self._count
        sorter = Sorter(b, Order(descending=False), boxes.dtype, boxes.shape[0])
        sorter.put_all(total)
        order = sorter.sort(lambda candidate: boxes[candidate, _LOW], total)
        reach = b.variable("reach", as_expr(boxes.dtype.lowest, boxes.dtype))
        with b.loop("slot", total) as slot:
            candidate = b.let("candidate", cast(order[slot], index))
            with b.when(ew.equal(slot % BLOCK, 0)):
                self._slots.clear(slot // BLOCK)
                b.store(self._starts, slot // BLOCK, boxes[candidate, _LOW])
            high = b.let("high", boxes[candidate, _HIGH])
            b.store(reach, (), where(high > reach[()], high, reach[()]))
            b.store(self._reaches, slot // BLOCK, reach[()])
            b.store(self._slot_of, candidate, cast(slot, i64))
        with b.loop("i", count) as i:
            candidate = b.let("candidate", survivors[i])
            self.keep(candidate, _read_box(b, boxes.part((candidate,))))
        b.store(self.is_built, (), True)

    def keep(self, candidate: Expr, box: _Box) -> None:
        self._slots.put(self._b.let("slot", cast(self._slot_of[candidate], index)), box)

    def suppresses(self, candidate: Expr, box: _Box, survivors: Survivors) -> Expr:
        """`survivors.suppresses(box)`, by whichever of the two has fewer blocks to test."""
        b, last = self._b, ceil_div(self._count, BLOCK)
        start, stop = b.variable("start", as_expr(0)), b.variable("stop", as_expr(last))
        with b.when(self.is_built[()]):
            own = b.let("own", cast(self._slot_of[candidate], index) // BLOCK)
            b.store(start, (), own)
            b.store(stop, (), own + 1)
            before, after = self._reaches[start[()] - 1], self._starts[stop[()]]
            with b.repeat_while(Conditional(start[()] > 0, before > box[_LOW], as_expr(False))):
                b.store(start, (), start[()] - 1)
            with b.repeat_while(Conditional(stop[()] < last, after < box[_HIGH], as_expr(False))):
                b.store(stop, (), stop[()] + 1)
        hidden = b.variable("hidden", as_expr(False))
        with b.when((stop[()] - start[()]) * BLOCK < survivors.count[()]):
            b.store(hidden, (), self._slots.suppresses(box, survivors.overlap, start[()], stop[()]))
        with b.otherwise():
            b.store(hidden, (), survivors.suppresses(box))
        return hidden[()]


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
    places, scores, available = _eligible(b, scores, least_score)
    boxes = boxes.viewed(boxes.shape, lambda at: (cast(places[at[0]], index), at[1]))
    survivors, taken = Survivors(b, overlap, room), b.scratch("taken", index, room)
    spread = None if can_prove(room <= _FEWEST_INDEXED) else _Index(b, boxes, available)

    def consider(candidate: Expr) -> None:
        box, count = _read_box(b, boxes.part((candidate,))), b.let("before", survivors.count[()])
        if spread:
            pairs = count * count // 2
            pays = (count >= _FEWEST_INDEXED) & (pairs >= _PAIRS_AN_INDEXED_BOX * available)
            with b.when(pays & ~spread.is_built[()]):
                spread.build(taken, count)
        with b.when(
            ~(spread.suppresses(candidate, box, survivors) if spread else survivors.suppresses(box))
        ):
            survivors.keep(box)
            b.store(taken, count, candidate)
            chosen[count] = places[candidate]
            if spread:
                with b.when(spread.is_built[()]):
                    spread.keep(candidate, box)

    seen, wanted = b.variable("seen", as_expr(0)), b.variable("wanted", 2 * most)
    with b.repeat_while((survivors.count[()] < most) & (seen[()] < available)):
        ranked = b.let("ranked", smaller(wanted[()], available))
        order = first_in_order(b, scores, Order(descending=True), ranked, available)
        with b.repeat_while((survivors.count[()] < most) & (seen[()] < ranked)):
            consider(b.let("candidate", cast(order[seen[()]], index)))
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
