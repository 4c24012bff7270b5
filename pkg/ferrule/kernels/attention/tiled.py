"""Attention for many queries, which is bound by arithmetic.

A task packs one head's keys and values, then takes its queries a tile of rows at a time: scores,
their exponentials, and the weighted sum of the values, which is normalised as it is written. Keys
that no query of a tile sees are skipped.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from ferrule.arith import ceil_div, estimate, larger, simplify, size_of, smaller
from ferrule.ir import Buffer, Call, Dim, Expr, ScalarType, Shape, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import PREFETCH, WORKERS, lane_max, lane_sum, splat
from ferrule.kernels.attention.problem import KeyRange, Problem
from ferrule.kernels.contractions.depth import DepthLoop
from ferrule.kernels.contractions.packing import pack_panel
from ferrule.kernels.functions.polynomials import exp_of_negative
from ferrule.kernels.instructions import above
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tile import Accumulators
from ferrule.kernels.tiling import CACHE_LINE, Tile, choose_tile

_TASKS_A_HELPER = 12
_FEWEST_TILES_IN_A_PART = 8
"""The fewest tiles of queries in a task, whose packing of keys and values costs about one."""
_LONGEST_TURN = 4
"""The most steps that a loop over depth takes at once, if it knows that they divide its length."""


@dataclass(frozen=True)
class _Rows:
    """A tile of queries. Unless the tiles are `exact`, the last one repeats the last query."""

    head: Shape
    first: Dim
    count: Dim
    exact: bool

    def at(self, m: Dim) -> Shape:
        return (
            *self.head,
            self.first + m if self.exact else smaller(self.first + m, self.count - 1),
        )


@dataclass(frozen=True)
class Tiled:
    """Emits attention as products of register tiles."""

    b: KernelBuilder
    problem: Problem

    def emit(self) -> None:
        """Emits the whole result."""
        b, p, dtype = self.b, self.problem, self.problem.q.dtype
        scoring = choose_tile(b.target, dtype, p.queries, p.keys, padded=True)
        mixing = choose_tile(b.target, dtype, p.queries, p.width, padded=True)
        height = min(scoring.rows, mixing.rows)
        scoring, mixing = scoring.replace(rows=height), mixing.replace(rows=height)
        tiles = simplify(ceil_div(p.queries, height) * p.group)
        parts = self._parts_of_a_head(tiles)
        grid = (*p.batch, parts)
        products = estimate(size_of((*p.batch, tiles, height, p.keys, p.depth + p.width)))
        with tasks(b, grid, products / 16 / max(estimate(size_of(grid)), 1)) as (*head, part):
            at = tuple(b.let("head", i) for i in head)
            keys = self._packed("keys", p.k.part(at), scoring)
            values = self._packed("values", p.v.part(at), mixing)
            scores = b.scratch("scores", dtype, height, simplify(keys.shape[0] * scoring.columns))
            start, stop = (b.let("edge", edge * tiles // parts) for edge in (part, part + 1))
            with b.loop("tile", stop, start=start) as t:
                member, top = b.let("member", t % p.group), b.let("row", t // p.group)
                exact = simplify(p.queries % height) == 0
                rows = _Rows((*at, member), top * height, p.queries, exact)
                self._prefetch(rows, height, t - start)
                seen, common = p.visible_to(b, height, rows.at)
                peaks = self._score(rows, keys, scores, scoring, seen, common)
                norms = self._exponentiate(rows, scores, peaks, seen)
                self._mix(rows, scores, norms, values, mixing, seen)

    def _parts_of_a_head(self, tiles: Dim) -> Dim:
        """How many tasks share one head: just enough for the threads, as each packs the keys."""
        workers, heads = Call(WORKERS, ()), larger(size_of(self.problem.batch), 1)
        wanted = ceil_div((workers - 1) * _TASKS_A_HELPER, heads)
        parts = simplify(larger(smaller(wanted, tiles // _FEWEST_TILES_IN_A_PART), 1))
        return parts if isinstance(parts, int) else self.b.let("parts", parts)

    def _prefetch(self, rows: _Rows, height: int, tiles_done: Dim) -> None:
        """Fetches the next tile's queries, and a tile's share of the next head's keys and values.

        A head's rows are too short and far apart for the CPU to see them coming.
        """
        b, p = self.b, self.problem
        if b.target.is_portable:
            return

        def fetch(matrix: Operand, first: Dim) -> None:
            (count, length), line = matrix.shape, CACHE_LINE // matrix.dtype.bytes
            if matrix.strides is not None and matrix.stride(1) == 1:
                with (
                    b.loop("row", smaller(first + height, count), start=first) as row,
                    b.loop("line", ceil_div(length, line)) as i,
                ):
                    b.evaluate(Call(PREFETCH, (matrix.address((row, i * line)),)))

        fetch(p.q.part(rows.head), rows.first + height)
        if p.batch:
            *outer, head, _ = rows.head
            following = (*outer, smaller(head + 1, p.batch[-1] - 1))
            keys = p.k.viewed((p.keys, p.depth), lambda at: (*following, *at[::-1]))
            for matrix in (keys, p.v.part(following)):
                fetch(matrix, tiles_done * height)

    def _packed(self, name: str, matrix: Operand, tile: Tile) -> Operand:
        b, (depth, columns) = self.b, matrix.shape
        panels = ceil_div(columns, tile.columns)
        packed = b.scratch(name, matrix.dtype, panels, depth, tile.columns)
        with b.loop("panel", panels) as panel:
            pack_panel(b, Result.of(b, packed).part((panel,)), matrix, panel * tile.columns)
        return Operand.of(packed)

    def _score(
        self,
        rows: _Rows,
        keys: Operand,
        scores: Buffer,
        tile: Tile,
        seen: KeyRange,
        common: KeyRange,
    ) -> Buffer:
        """Stores the scores of each panel that has a key of `seen`, and gives each row's peaks."""
        b, p, dtype = self.b, self.problem, scores.dtype
        queries = p.q.viewed((tile.rows, p.depth), lambda at: (*rows.at(at[0]), at[1]))
        peaks = b.local("peaks", ScalarType(dtype, tile.lanes), tile.rows)
        with b.unrolled("m", tile.rows) as m:
            b.store(peaks, m, dtype.lowest)

        def product(panel: Dim) -> Accumulators:
            acc = Accumulators.zeros(b, tile, dtype)
            acc.multiply(DepthLoop(b, tile), queries, keys.part((panel,)))
            return acc

        def keep(row: Dim, key: Dim, value: Expr) -> None:
            score = b.let("score", value)
            b.store(scores, (row, key), score)
            # A NaN that this drops is still in the scores, and so in the sum.
            b.store(peaks, row, above(score, peaks[row]))

        first, stop = seen.first // tile.columns, ceil_div(seen.stop, tile.columns)
        with b.loop("panel", stop, start=first) as panel:
            start = panel * tile.columns
            # One product before both branches would have the C compiler spill its sums.
            with b.when(common.covers(start, tile.columns)):
                for row, n, raw in product(panel).drain():
                    at = (*rows.at(row), start + n)
                    keep(row, start + n, p.adjust(at, raw, tile.lanes, None))
            with b.otherwise():
                for row, n, raw in product(panel).drain_by_row():
                    at = (*rows.at(row), start + n)
                    keep(row, start + n, p.edge_scores(at, raw, p.visible(b, at[:-1])))
        return peaks

    def _exponentiate(self, rows: _Rows, scores: Buffer, peaks: Buffer, seen: KeyRange) -> Buffer:
        """Replaces the scores by their weights, and gives what normalises each row."""
        b, sinks, dtype = self.b, self.problem.sinks, scores.dtype
        (height,), lanes = peaks.shape, peaks[0].lanes
        assert isinstance(height, int)
        tops = b.local("top", ScalarType(dtype), height)
        sums = b.local("sums", ScalarType(dtype, lanes), height)
        with b.unrolled("m", height) as m:
            top = lane_max(peaks[m])
            b.store(tops, m, top if sinks is None else ew.maximum(top, sinks.stretched(rows.at(m))))
            b.store(sums, m, 0)
        with (
            b.loop("i", ceil_div(seen.stop, lanes), start=seen.first // lanes) as i,
            b.unrolled("m", height) as m,
        ):
            score = Operand.of(scores).vector((m, i * lanes), lanes)
            weight = b.let("weight", exp_of_negative(score - tops[m]))
            b.store(scores, (m, i * lanes), weight)
            b.store(sums, m, sums[m] + weight)
        norms = b.local("norm", ScalarType(dtype), height)
        with b.unrolled("m", height) as m:
            total = lane_sum(sums[m])
            if sinks is not None:
                total += exp_of_negative(sinks.stretched(rows.at(m)) - tops[m])
            # The largest weight is 1, so only a row with no keys has a smaller sum.
            b.store(norms, m, 1 / ew.maximum(total, 1))
        return norms

    def _mix(
        self,
        rows: _Rows,
        weights: Buffer,
        norms: Buffer,
        values: Operand,
        tile: Tile,
        seen: KeyRange,
    ) -> None:
        b, p, dtype = self.b, self.problem, weights.dtype
        # The weights are there for whole vectors, so the range may be rounded out to whole turns.
        turn = math.gcd(tile.lanes, _LONGEST_TURN)
        turn = turn if simplify(p.keys % turn) == 0 else 1
        first = simplify(seen.first // turn * turn)
        length = simplify(ceil_div(seen.stop, turn) * turn - first)
        left = Operand.of(weights).viewed((tile.rows, length), lambda at: (at[0], first + at[1]))
        with b.loop("panel", values.shape[0]) as panel:
            right = values.viewed((length, tile.columns), lambda at: (panel, first + at[0], at[1]))
            acc = Accumulators.zeros(b, tile, dtype)
            acc.multiply(DepthLoop(b, tile), left, right)
            for m, e, total in acc.drain(p.result.cost):
                column = panel * tile.columns + e
                count = None if simplify(p.width % tile.columns) == 0 else p.width - column
                value: Expr = total * norms[m]
                if p.zero_nan_rows:
                    value = where(ew.isnan(norms[m]), splat(literal(0, dtype), tile.lanes), value)
                with b.when(rows.exact or rows.first + m < rows.count):
                    p.result.write_vector(b, (*rows.head, rows.first + m, column), value, count)
