"""Sizes that depend on data, and the calls that define them in the function being imported."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule.arith import Analyzer
from ferrule.arith.algebra import is_pure
from ferrule.core import StructuralKey
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.building.frames import frame
from ferrule.ir import Call, Dim, Expr, NodeSpan, Symbol
from ferrule.ir.names import Namer, identifier
from ferrule.ir.spans import current_span
from ferrule.ops.control import LARGEST_SIZE, Sizes, read_sizes
from ferrule.ops.views import static
from ferrule.passes.options.specialization import Dims, bounded


class LateSizes:
    """Names each size after its node, so that `dims` can bound it.

    Attributes:
        names: Those that have been given.
    """

    def __init__(self, dims: Dims, taken: Sequence[str]) -> None:
        self._dims, self._namer = dims, Namer(taken)
        self.names: list[str] = []

    def symbol(self, role: str, low: int = 0, high: Dim | None = None) -> Symbol:
        """A new size, for the node that is being converted."""
        span = current_span()
        node = (span.name or span.op_type) if isinstance(span, NodeSpan) else ""
        self.names.append(name := self._namer.fresh(identifier(f"{node} {role}")))
        most = math.inf if high is None else Analyzer().interval(high)[1]
        symbol = Symbol(name, low, max(low, int(most)) if most < LARGEST_SIZE else None)
        return bounded(symbol, self._dims[name]) if name in self._dims else symbol

    def read(self, vector: Expr, source: Expr, role: str, low: int, high: Dim | None) -> list[Dim]:
        """Symbols for the elements of `vector`, which is `source` as `i64`."""
        # Exporters repeat a computation, such as a mask's NonZero, for each use of it.
        key = StructuralKey(source), low, high if isinstance(high, int) else LARGEST_SIZE
        if key in frame().read and is_pure(source):
            return list(frame().read[key])
        (length,) = static(vector.shape)
        symbols = frame().read[key] = [self.symbol(role, low, high) for _ in range(length)]
        frame().definitions.append(Call(read_sizes, (vector,), Sizes(tuple(symbols))))
        return list(symbols)


late_sizes = Ambient[LateSizes]("late sizes")
