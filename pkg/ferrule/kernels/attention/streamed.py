"""Attention for a few queries, as in decoding, which is bound by memory.

Keys and values are read once, where they lie, for all the heads that share them. A task takes a
chunk of keys and leaves a softmax over that chunk alone, and a last step merges the chunks. Their
length follows from the number of keys, so the result doesn't depend on that of threads.
"""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.arith import ceil_div, estimate, larger, simplify, smaller
from ferrule.ir import Buffer, Dim, Expr, ScalarType, Shape, as_expr, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import lane_max, lane_sum, splat
from ferrule.kernels.attention.problem import KeyRange, Problem
from ferrule.kernels.attention.thin import ThinProduct
from ferrule.kernels.functions.polynomials import exp_of_negative
from ferrule.kernels.instructions import above
from ferrule.kernels.loops import tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand
from ferrule.kernels.tiling import MEMORY_BYTES_PER_CYCLE

_CHUNK = 64
"""The most keys in a task: enough to hide the merging, and few enough to share out one head."""
_LEAD = 32
"""How many keys ahead of a product its matrix is fetched."""


@dataclass(frozen=True)
class _Parts:
    """For each query and chunk: the top score, the sum of the weights, and the weighted values."""

    tops: Buffer
    totals: Buffer
    values: Buffer


@dataclass(frozen=True)
class Streamed:
    """Emits attention for at most `most_queries` queries a head."""

    b: KernelBuilder
    problem: Problem
    most_queries: Dim

    @property
    def _vector(self) -> ScalarType:
        return self.b.vector(self.problem.q.dtype)

    def emit(self) -> None:
        """Emits the whole result."""
        b, p, dtype = self.b, self.problem, self.problem.q.dtype
        count, lanes = ceil_div(p.keys, _CHUNK), self._vector.lanes
        grid = (*p.batch, p.group, self.most_queries, count)
        parts = _Parts(
            b.scratch("tops", dtype, *grid),
            b.scratch("totals", dtype, *grid),
            b.scratch("parts", dtype, *grid, simplify(ceil_div(p.width, lanes) * lanes)),
        )
        read = min(estimate(p.keys), _CHUNK) * estimate(p.depth + p.width) * dtype.bytes
        with tasks(b, (*p.batch, count, p.queries), read / MEMORY_BYTES_PER_CYCLE) as at:
            *head, chunk, query = map(b.let, [*["head"] * len(p.batch), "chunk", "query"], at)
            self._chunk(tuple(head), query, chunk, parts)
        with tasks(b, (*p.batch, p.group, p.queries), 0) as at:
            self._merge(tuple(b.let("head", i) for i in at), parts)

    def _chunk(self, head: Shape, query: Dim, chunk: Dim, parts: _Parts) -> None:
        b, p, lanes, count = self.b, self.problem, self._vector.lanes, parts.tops.shape[-1]
        each = b.let("each", ceil_div(p.keys, larger(count, 1) * lanes) * lanes)
        seen, _ = p.visible_to(b, p.group, lambda member: (*head, member, query))
        first = b.let("first", larger(chunk * each, seen.first))
        length = b.let("length", larger(smaller((chunk + 1) * each, seen.stop) - first, 0))

        keys, values = self._part(head, first, length)
        # A matrix that is stored with its keys along the rows has too few lines in a short lead.
        next_keys, _ = self._ahead(head, first + (_CHUNK if p.k.stride(-1) == 1 else _LEAD))
        _, next_values = self._ahead(head, first + _LEAD)
        queries = p.q.viewed((p.group, p.depth), lambda at: (*head, at[0], query, at[1]))
        scores = b.scratch("scores", p.q.dtype, p.group, _CHUNK)
        for member, key, raw in ThinProduct(b, queries, keys, next_keys).vectors():
            b.store(scores, (member, key), raw)
        with b.loop("member", p.group) as member:
            top, total = self._softmax((*head, member, query), scores, first, length)
            b.store(parts.tops, (*head, member, query, chunk), top)
            b.store(parts.totals, (*head, member, query, chunk), total)
        weights = Operand.of(scores)
        for member, column, mixed in ThinProduct(b, weights, values, next_values).vectors():
            b.store(parts.values, (*head, member, query, chunk, column), mixed)

    def _part(self, head: Shape, first: Dim, length: Dim) -> tuple[Operand, Operand]:
        """Some of one head's keys, and their values."""
        p = self.problem
        return (
            p.k.viewed((p.depth, length), lambda at: (*head, at[0], first + at[1])),
            p.v.viewed((length, p.width), lambda at: (*head, first + at[0], at[1])),
        )

    def _ahead(self, head: Shape, first: Dim) -> tuple[Operand, Operand]:
        """A chunk of keys and values to fetch. After a head's last come the next head's first."""
        p = self.problem

        def place(key: Dim) -> Shape:
            key = as_expr(first + key)
            is_past = key >= p.keys
            own = (where(is_past, as_expr(i + 1), as_expr(i)) for i in head[-1:])
            return (*head[:-1], *own, where(is_past, key - p.keys, key))

        def in_keys(at: Shape) -> Shape:
            *outer, key = place(at[1])
            return (*outer, at[0], key)

        return (
            p.k.by_strides().viewed((p.depth, _CHUNK), in_keys),
            p.v.by_strides().viewed((_CHUNK, p.width), lambda at: (*place(at[0]), at[1])),
        )

    def _softmax(self, query: Shape, scores: Buffer, first: Dim, length: Dim) -> tuple[Expr, Expr]:
        """Turns a row of raw scores into weights, and gives its top score and their sum."""
        b, p, dtype, lanes = self.b, self.problem, scores.dtype, self._vector.lanes
        member, visible = query[-2], p.visible(b, query)
        own = KeyRange(visible.first, smaller(visible.stop, first + length))
        # Starting from a finite peak gives a wholly masked chunk weights of 0, and not NaN.
        peak = b.variable("peak", splat(literal(dtype.finite_range[0], dtype), lanes))
        with b.loop("i", ceil_div(length, lanes)) as i:
            raw = Operand.of(scores).vector((member, i * lanes), lanes)
            score = b.let("score", p.edge_scores((*query, first + i * lanes), raw, own))
            b.store(scores, (member, i * lanes), score)
            # A NaN that this drops is still in the scores, and so in the sum.
            b.store(peak, (), above(score, peak[()]))
        top = b.let("top", lane_max(peak[()]))
        total = b.variable("total", splat(literal(0, dtype), lanes))
        with b.loop("i", ceil_div(length, lanes)) as i:
            stored = Operand.of(scores).vector((member, i * lanes), lanes)
            weight = b.let("weight", exp_of_negative(stored - top))
            b.store(scores, (member, i * lanes), weight)
            b.store(total, (), total[()] + weight)
        return top, lane_sum(total[()])

    def _merge(self, query: Shape, parts: _Parts) -> None:
        """Rescales each chunk's sums to the top score of all, and adds them up."""
        b, p, dtype, lanes = self.b, self.problem, self.problem.q.dtype, self._vector.lanes
        count, zero = parts.tops.shape[-1], splat(literal(0, dtype), lanes)
        sink = None if p.sinks is None else p.sinks.stretched(query)
        top = b.variable("top", literal(dtype.lowest, dtype) if sink is None else sink)
        with b.loop("chunk", count) as chunk:
            b.store(top, (), above(parts.tops[(*query, chunk)], top[()]))
        total = b.variable(
            "total", literal(0, dtype) if sink is None else exp_of_negative(sink - top[()])
        )
        with b.loop("chunk", count) as chunk:
            at = (*query, chunk)
            scale = b.let("scale", exp_of_negative(parts.tops[at] - top[()]))
            b.store(parts.tops, at, scale)
            b.store(total, (), total[()] + scale * parts.totals[at])
        norm = b.let("norm", 1 / total[()])
        is_defined = total[()] > 0 if p.zero_nan_rows else as_expr(p.keys) > 0
        for column, rest in vectors(b, "v", p.width, lanes):
            mixed = b.variable("mixed", zero)
            with b.loop("chunk", count) as chunk:
                part = Operand.of(parts.values).vector((*query, chunk, column), lanes)
                b.store(mixed, (), ew.fma(part, parts.tops[(*query, chunk)], mixed[()]))
            value = where(is_defined, mixed[()] * norm, zero)
            p.result.write_vector(b, (*query, column), value, rest)
