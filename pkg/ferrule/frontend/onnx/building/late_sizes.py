"""Sizes that depend on data, and the calls that define them in the function being imported."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from ferrule.arith import Analyzer
from ferrule.frontend.onnx.building.inputs import Dims, bounds_of
from ferrule.ir import Call, Check, Dim, Expr, NodeSpan, Symbol, post_order
from ferrule.ir.names import Namer, identifier
from ferrule.ir.spans import current_span
from ferrule.ops.control import LARGEST_SIZE, Sizes, read_sizes, with_sizes
from ferrule.ops.views import static
from ferrule.passes.graph.dataflow import defined_sizes


@dataclass
class Frame:
    """What one function has gathered besides its values."""

    definitions: list[Call] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    read: dict[tuple[Expr, int, int], list[Symbol]] = field(default_factory=dict)

    def body(self, result: Expr) -> Expr:
        """`result`, after those of the definitions that it or a check needs."""
        if not self.definitions:
            return result
        needed = set(post_order((result, *self.checks)))
        kept = []
        for call in reversed(self.definitions):
            if call in needed or not needed.isdisjoint(defined_sizes(call)):
                kept.append(call)
                needed.update(() if call in needed else post_order(call))
        return with_sizes(kept[::-1], result)


class LateSizes:
    """Names each size after its node, so that `dims` can bound it.

    Attributes:
        names: Those that have been given.
    """

    def __init__(self, dims: Dims, taken: Sequence[str]) -> None:
        self._dims, self._namer = dims, Namer(taken)
        self._frames: list[Frame] = []
        self.names: list[str] = []

    @contextmanager
    def function(self) -> Iterator[Frame]:
        """A block that converts the nodes of one function."""
        token = _active.set(self)
        self._frames.append(Frame())
        try:
            yield self._frames[-1]
        finally:
            self._frames.pop()
            _active.reset(token)

    @property
    def frame(self) -> Frame:
        """That of the innermost function."""
        return self._frames[-1]

    def symbol(self, role: str, low: int = 0, high: Dim | None = None) -> Symbol:
        """A new size, for the node that is being converted."""
        span = current_span()
        node = (span.name or span.op_type) if isinstance(span, NodeSpan) else ""
        self.names.append(name := self._namer.fresh(identifier(f"{node} {role}")))
        most = math.inf if high is None else Analyzer().interval(high)[1]
        if name in self._dims:
            least, given = bounds_of(name, self._dims[name])
            low, most = max(low, least), min(most, given)
        return Symbol(name, low, max(low, int(most)) if most < LARGEST_SIZE else None)

    def read(self, vector: Expr, source: Expr, role: str, low: int, high: Dim | None) -> list[Dim]:
        """Symbols for the elements of `vector`, which is `source` as `i64`."""
        key = source, low, high if isinstance(high, int) else LARGEST_SIZE
        for frame in self._frames:
            if key in frame.read:
                return list(frame.read[key])
        (length,) = static(vector.shape)
        symbols = self.frame.read[key] = [self.symbol(role, low, high) for _ in range(length)]
        self.frame.definitions.append(Call(read_sizes, (vector,), Sizes(tuple(symbols))))
        return list(symbols)


_active: ContextVar[LateSizes] = ContextVar("late sizes")


def late_sizes() -> LateSizes:
    """Those of the model that is being imported."""
    return _active.get()
