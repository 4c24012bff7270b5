"""The left operand of a contraction whose rows lie in several matrices, side by side."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from ferrule.arith import estimate, same
from ferrule.errors import InternalError
from ferrule.ir import INDEX, Buffer, Dim, Expr, Load, Shape, as_expr
from ferrule.ir.machine import address
from ferrule.kernels.contractions.depth import DepthLoop
from ferrule.kernels.contractions.loaders import Steps
from ferrule.kernels.operands import KernelBuilder, Operand


@dataclass(frozen=True)
class JoinedRows:
    """The rows of strided `[rows, depth]` parts, as if joined along their fixed depths.

    One loop runs over a table of the parts, so the code is as long for many as for one.
    """

    b: KernelBuilder
    parts: Sequence[Operand]

    @property
    def _depths(self) -> list[int]:
        return [estimate(part.shape[1]) for part in self.parts]

    def stages(self, limit: int) -> tuple[Dim, int]:
        """See `Rows`."""
        return 1, sum(self._depths)

    def footprint(self) -> int:
        """See `Rows`."""
        return sum(self._depths)

    def steps(
        self, loop: DepthLoop, batch: Shape, row: Callable[[Dim], Dim], stage: Dim, limit: int
    ) -> Steps:
        """See `Rows`."""
        b, parts, depths = self.b, self.parts, self._depths
        origins = [part.address((0, 0)) for part in parts]
        starts = b.local("starts", origins[0].type, len(parts))
        for position, origin in enumerate(origins):
            b.store(starts, position, origin)
        # Depths count in their common divisor, which shows how far the loop can be unrolled.
        unit = math.gcd(*depths)
        units = [depth // unit for depth in depths]
        lengths = self._table("length", units)
        offsets = self._table("offset", list(itertools.accumulate(units[:-1], initial=0)))
        pitches = self._table("pitch", [part.stride(0) for part in parts])
        gaps = self._table("gap", [part.stride(1) for part in parts])
        with b.loop("part", len(parts)) as p:
            start, pitch, gap, done = b.pointer("start", starts[p]), pitches(p), gaps(p), offsets(p)
            rows = b.local("row", origins[0].type, loop.tile.rows)
            with b.unrolled("m", loop.tile.rows) as m:
                b.store(rows, m, address(start, row(m) * pitch))
            for c in loop.steps("c", lengths(p) * unit, done=done * unit):
                yield done * unit + c, functools.partial(_element, rows, c * gap)

    def anywhere(self, batch: Shape, row: Callable[[Dim], Dim], height: int) -> NoReturn:
        """See `Rows`. Only products of bytes call this, and the parts hold floats."""
        raise InternalError("joined rows cannot be read at an arbitrary depth")

    def _table(self, name: str, values: Sequence[Dim]) -> Callable[[Dim], Dim]:
        """Looks up a part's value, unless all have the same."""
        if all(same(value, values[0]) for value in values):
            return lambda _: values[0]
        table = self.b.local(f"{name}_of", INDEX, len(values))
        for position, value in enumerate(values):
            self.b.store(table, position, value)
        return lambda part: self.b.let(name, table[part])


def _element(rows: Buffer, offset: Dim, m: Dim) -> Expr:
    return Load(rows[m], as_expr(offset))
