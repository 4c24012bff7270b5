"""Operators that pick out some of their input, however much the data makes that."""

from __future__ import annotations

import numpy as np

from ferrule.arith import estimate, larger, smaller
from ferrule.core import structural_equal
from ferrule.ir import (
    Array,
    Dim,
    Expr,
    TensorType,
    TupleType,
    as_expr,
    boolean,
    cast,
    i64,
    index,
)
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.loops import axis_names, nest, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.selection.search import append_positions
from ferrule.kernels.selection.suppression import Survivors, select_boxes
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.ordering import Ranking
from ferrule.ops.views import static


@operator("true_positions", epilogue=False)
class TruePositions(Operator):
    """Where the first `count` true elements of a vector are. Zeros make up for any too few."""

    count: Dim

    def infer(self, flags: Expr) -> TensorType:
        expect(flags.dtype is boolean and flags.rank == 1, "expected a vector of bool")
        return TensorType(i64, (self.count,))

    def evaluate(self, flags: Array) -> Array:
        (count,) = static((self.count,))
        found = np.flatnonzero(flags)[:count].astype(np.int64)
        return np.pad(found, (0, count - len(found)))

    def emit(self, b: KernelBuilder, result: Result, flags: Operand) -> None:
        found = b.variable("found", as_expr(0))
        append_positions(b, result, found, flags.__getitem__, flags.shape[0], boolean)
        with b.loop("i", self.count, start=b.let("first", found[()])) as i:
            result[i] = as_expr(0, i64)


@operator("suppress", epilogue=False)
class Suppress(Operator):
    """Which boxes of each row survive, when each is dropped that overlaps an earlier survivor.

    It takes `[rows, n, 4]` boxes as their low and high corners, `[rows, n]` flags for those that
    take part, the intersection over union that is too much, and the most survivors of a row.
    """

    def infer(self, boxes: Expr, eligible: Expr, overlap: Expr, most: Expr) -> TensorType:
        fits = eligible.rank == 2 and structural_equal(boxes.shape, (*eligible.shape, 4))
        expect(fits and overlap.rank == most.rank == 0, "expected rows of boxes, and two limits")
        dtypes = (eligible.dtype, overlap.dtype, most.dtype)
        expect(dtypes == (boolean, boxes.dtype, i64), "expected flags, a ratio and a count")
        return TensorType(boolean, eligible.shape)

    def evaluate(self, boxes: Array, eligible: Array, overlap: Array, most: Array) -> Array:
        survives = np.zeros_like(eligible)
        for row, i in zip(*np.nonzero(eligible), strict=True):
            box, others = boxes[row, i], boxes[row, survives[row]]
            sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
            shared = np.maximum(sides, 0).prod(-1)
            union = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(-1) - shared
            is_hidden = ((shared > 0) & (shared / union > overlap)).any()
            survives[row, i] = len(others) < most and not is_hidden
        return survives

    def emit(
        self,
        b: KernelBuilder,
        result: Result,
        boxes: Operand,
        eligible: Operand,
        overlap: Operand,
        most: Operand,
    ) -> None:
        rows, length = eligible.shape
        with tasks(b, (rows,), 100 * estimate(length)) as (row,):
            survivors = Survivors(b, overlap[()], length)
            with b.loop("i", length) as i:
                before = b.let("earlier", survivors.count[()])
                takes_part = eligible[row, i] & (cast(before, i64) < most[()])
                with b.when(takes_part):
                    survivors.offer(boxes.part((row, i)))
                result[row, i] = survivors.count[()] > before


@operator("select_boxes", epilogue=False)
class SelectBoxes(Operator):
    """`Suppress` for each class, on the boxes in descending order of that class's scores.

    It takes `[batch, n, 4]` boxes, `[batch, classes, n]` scores, the intersection over union that
    is too much, the most survivors of a class, and optionally a score that boxes must exceed. It
    gives the survivors' positions as `[batch, classes, room]`, and how many each class has, which
    is at most `room`. What follows them in a row is undefined, for `RowPrefixes` to leave out.
    """

    room: Dim

    def infer(
        self, boxes: Expr, scores: Expr, overlap: Expr, most: Expr, *least: Expr
    ) -> TupleType:
        fits = scores.rank == 3 and structural_equal(boxes.shape, (*scores.shape[::2], 4))
        expect(fits, "expected boxes, and a score of each for each class")
        single = len(least) <= 1 and not any(x.rank for x in (overlap, most, *least))
        expect(single and most.dtype is i64, "expected a ratio, a count and perhaps a score")
        common_dtype((boxes, scores, overlap, *least))
        rows = scores.shape[:2]
        return TupleType((TensorType(i64, (*rows, self.room)), TensorType(i64, rows)))

    def evaluate(
        self, boxes: Array, scores: Array, overlap: Array, most: Array, *least: Array
    ) -> tuple[Array, Array]:
        (room,), rows = static((self.room,)), scores.shape[:2]
        chosen, counts = np.zeros((*rows, room), np.int64), np.zeros(rows, np.int64)
        orders = Ranking(scores.shape[2], descending=True).evaluate(scores)
        for row in np.ndindex(*rows):
            order = orders[row][None]
            eligible = scores[row][order] > least[0] if least else np.ones(order.shape, bool)
            survives = Suppress().evaluate(boxes[row[0]][order], eligible, overlap, most)
            survivors = order[survives][:room]
            chosen[row][: len(survivors)], counts[row] = survivors, len(survivors)
        return chosen, counts

    def emit(
        self,
        b: KernelBuilder,
        chosen: Result,
        counts: Result,
        boxes: Operand,
        scores: Operand,
        overlap: Operand,
        most: Operand,
        *least: Operand,
    ) -> None:
        with tasks(b, counts.shape, 10 * estimate(scores.shape[2])) as row:
            limit = b.let("limit", smaller(larger(cast(most[()], index), 0), self.room))
            count = select_boxes(
                b,
                chosen.part(row),
                boxes.part(row[:1]),
                scores.part(row),
                overlap[()],
                limit,
                least[0][()] if least else None,
            )
            counts[row] = cast(count, i64)


@operator("row_prefixes", epilogue=False)
class RowPrefixes(Operator):
    """Lists the first `counts[i, j]` elements of each row `x[i, j]`, each as `[i, j, element]`.

    The list is cut to `total` entries, or filled up with zeros.
    """

    total: Dim

    def infer(self, x: Expr, counts: Expr) -> TensorType:
        fits = x.rank > 0 and structural_equal(x.shape[:-1], counts.shape)
        expect(fits and x.dtype is counts.dtype is i64, "expected rows of i64, and their lengths")
        return TensorType(i64, (self.total, x.rank))

    def evaluate(self, x: Array, counts: Array) -> Array:
        (total,), listed = static((self.total,)), np.arange(x.shape[-1]) < counts[..., None]
        entries = np.stack([*np.nonzero(listed)[:-1], x[listed]], 1)[:total].astype(np.int64)
        return np.pad(entries, [(0, total - len(entries)), (0, 0)])

    def emit(self, b: KernelBuilder, result: Result, x: Operand, counts: Operand) -> None:
        listed = b.variable("listed", as_expr(0))
        with nest(b, axis_names(len(counts.shape)), counts.shape) as row:
            first = b.let("first", listed[()])
            length = larger(smaller(cast(counts[row], index), x.shape[-1]), 0)
            count = b.let("count", smaller(length, self.total - first))
            with b.loop("entry", count) as entry:
                for column, value in enumerate((*row, x[(*row, entry)])):
                    result[first + entry, column] = cast(value, i64)
            b.store(listed, (), first + count)
        rest = b.let("rest", listed[()])
        with b.loop("entry", self.total, start=rest) as entry, b.loop("j", len(x.shape)) as j:
            result[entry, j] = as_expr(0, i64)
