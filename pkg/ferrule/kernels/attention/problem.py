"""What an attention kernel is to compute, whichever algorithm it uses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.arith import larger, smaller
from ferrule.ir import INDEX, Dim, Expr, Shape, as_expr, cast, index, literal
from ferrule.ir.machine import keep_first, splat
from ferrule.kernels.operands import KernelBuilder, Operand, Result

Adjust = Callable[[Shape, Expr, int, Dim | None], Expr]
"""Takes the position of a vector of raw scores, them, their lanes and count, and finishes them."""


@dataclass(frozen=True)
class Problem:
    """`softmax(adjust(q @ k)) @ v`, where a group of heads shares its keys and values.

    Attributes:
        result: `[*batch, group, queries, width]`.
        q: `[*batch, group, queries, depth]`.
        k: `[*batch, depth, keys]`.
        v: `[*batch, keys, width]`.
        band: For each query, the first key that it sees and the one after its last.
        sinks: For each query, one more score, whose value is zero.
        zero_nan_rows: Whether a row whose softmax is NaN, as a wholly masked one is, gives 0.
    """

    result: Result
    q: Operand
    k: Operand
    v: Operand
    adjust: Adjust
    band: Operand | None = None
    sinks: Operand | None = None
    zero_nan_rows: bool = False

    @property
    def batch(self) -> Shape:
        return self.q.shape[:-3]

    @property
    def group(self) -> Dim:
        return self.q.shape[-3]

    @property
    def queries(self) -> Dim:
        return self.q.shape[-2]

    @property
    def depth(self) -> Dim:
        return self.q.shape[-1]

    @property
    def keys(self) -> Dim:
        return self.v.shape[-2]

    @property
    def width(self) -> Dim:
        return self.v.shape[-1]

    def visible(self, b: KernelBuilder, query: Shape) -> KeyRange:
        """The keys that one query sees, all of which exist."""
        if self.band is None:
            return KeyRange(0, self.keys)
        first, stop = (cast(self.band.stretched((*query, end)), index) for end in (0, 1))
        stop = b.let("stop", larger(smaller(stop, self.keys), 0))
        return KeyRange(b.let("first", larger(smaller(first, stop), 0)), stop)

    def visible_to(
        self, b: KernelBuilder, count: Dim, query: Callable[[Dim], Shape]
    ) -> tuple[KeyRange, KeyRange]:
        """The keys that any of `count` queries may see, and those that all of them do."""
        if self.band is None:
            return KeyRange(0, self.keys), KeyRange(0, self.keys)
        starts, stops = b.local("starts", INDEX, 2), b.local("stops", INDEX, 2)
        for bounds in (starts, stops):
            b.store(bounds, 0, self.keys)
            b.store(bounds, 1, 0)
        with b.loop("m", count) as m:
            own = self.visible(b, query(m))
            for bounds, key in ((starts, own.first), (stops, own.stop)):
                b.store(bounds, 0, smaller(bounds[0], key))
                b.store(bounds, 1, larger(bounds[1], key))
        return (
            KeyRange(b.let("any_first", starts[0]), b.let("any_stop", stops[1])),
            KeyRange(b.let("all_first", starts[1]), b.let("all_stop", stops[0])),
        )

    def edge_scores(self, at: Shape, raw: Expr, visible: KeyRange) -> Expr:
        """A vector of finished scores, with -inf for the keys that are not `visible`."""
        key, hidden = at[-1], literal(raw.dtype.lowest, raw.dtype)
        count = visible.stop - key
        scores = keep_first(self.adjust(at, raw, raw.lanes, count), count, hidden)
        if self.band is None:
            return scores
        return keep_first(splat(hidden, raw.lanes), visible.first - key, scores)


@dataclass(frozen=True)
class KeyRange:
    """The keys from `first` up to `stop`."""

    first: Dim
    stop: Dim

    def covers(self, first: Dim, count: int) -> Expr:
        """Whether `count` keys from `first` on are all in the range."""
        return (as_expr(first) >= self.first) & (as_expr(first) + count <= self.stop)
