"""The contraction generator: rows of a left operand times panels of a packed right one.

The right operand is `[*batch, panels, depth, tile.columns]`, so a tile reads it front to back. The
left one is read where it lies, a scalar at a time, through a `Rows` loader. Every sum is taken in
order of depth by one thread, so its bits depend on neither the blocking nor the thread count.

Panels of narrow weights are widened into scratch memory, a stage at a time, for a block's tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Protocol

from ferrule.arith import ceil_div, estimate, larger, simplify, size_of, smaller
from ferrule.ir import Buffer, Call, Conditional, Dim, Expr, Shape, as_expr, literal
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import PREFETCH, splat
from ferrule.kernels.contractions.depth import DepthLoop, prefetch_pace
from ferrule.kernels.contractions.encoding import EncodedPanels
from ferrule.kernels.contractions.saturation import Excess
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.tile import Accumulators
from ferrule.kernels.tiling import CACHE_LINE, Blocking, Left, Tile, choose_blocking, depth_limit
from ferrule.target.embedded import is_32_bit

OPEN_TAIL_ROWS = 2
"""An open number of rows ends with tiles this short, the least that keeps the FMA units busy."""
_MOST_REPEATED_ROWS = 0.015
"""The share of rows that may be computed twice, to spare the code of a shorter last tile."""
_SHALLOWEST_ROLLED = 512
"""The depth from which an epilogue's loop over rows, which is far less code, costs under 0.5%."""


class Rows(Protocol):
    """Reads the left operand, whose depth it may cut into stages to fit a limit."""

    def stages(self, limit: int) -> tuple[Dim, int]:
        """How many stages there are, and the depth of each but perhaps the last."""

    def footprint(self) -> int:
        """About how many elements each further row brings into cache."""

    def steps(
        self, loop: DepthLoop, batch: Shape, row: Callable[[Dim], Dim], stage: Dim, limit: int
    ) -> Iterator[tuple[Dim, Callable[[Dim], Expr]]]:
        """Opens loops over one stage, for the tile whose `m`th row is `row(m)`.

        Inside them it gives the depth within the stage, and the element there for each `m`.
        """

    def anywhere(
        self, batch: Shape, row: Callable[[Dim], Dim], height: int
    ) -> Callable[[Dim, Dim], Expr]:
        """The element at any depth `k` of a tile's `m`th row, given `k` and `m`."""


@dataclass(frozen=True)
class _Task:
    batch: Shape
    panel: Dim
    stage: Dim
    block_start: Dim
    """The first tile of the block."""
    pace: Dim
    partial: Buffer | None
    """The sums of the block's rows between stages."""
    weights: Operand
    """The stage's `[depth, tile.columns]` of the panel."""


class Contraction:
    """Emits `result[*batch, m, n] = sum(left[*batch, m, k] * right[*batch, k, n])`."""

    def __init__(
        self,
        b: KernelBuilder,
        result: Result,
        left: Rows,
        right: Operand | EncodedPanels,
        tile: Tile,
        excess: Excess[Operand] | None = None,
    ) -> None:
        self._b, self._result, self._left, self._excess = b, result, left, excess
        self._encoded = right if isinstance(right, EncodedPanels) else None
        packed = self._packed = right.codes if isinstance(right, EncodedPanels) else right
        self._fields = self._encoded.encoding.fields if self._encoded else 1
        self._dtype = result.dtype if self._encoded else packed.dtype
        """That of the panel which a tile reads."""
        *batch, self._rows, self._columns = result.shape
        tile = self._tile = tile.replace(rows=chunks(self._rows, tile.rows)[1])
        self._batch = tuple(batch)
        self._panels, steps, _ = packed.shape[-3:]
        self._depth = simplify(steps * self._fields)
        self._tiles = ceil_div(self._rows, tile.rows)
        self._limit = depth_limit(b.target, self._dtype, tile)
        self._stages, self._stage_depth = left.stages(self._limit)
        self._blocking: Blocking = choose_blocking(
            b.target,
            tile,
            self._tiles,
            batch=estimate(size_of(self._batch)),
            panels=estimate(self._panels),
            row_bytes=left.footprint() * self._dtype.bytes,
            panel_bytes=estimate(steps) * tile.columns * packed.dtype.bytes,
            whole_blocks=estimate(self._stages) > 1,
            left=Left.READ_BY_WIDENED if self._encoded else Left.READ,
        )

    def emit(self) -> None:
        """Emits the whole result."""
        b, tile, plan = self._b, self._tile, self._blocking
        step = tile.cycles(self._dtype)
        cycles = estimate(plan.tiles) * step * (estimate(self._depth) + self._result.cost)
        grid = (*self._batch, plan.blocks, self._panels, plan.parts)
        with tasks(b, grid, cycles) as (*batch, block, panel, part):
            batch = [b.let("batch", at) for at in batch]
            each = plan.tiles if isinstance(plan.tiles, int) else b.let("tiles", plan.tiles)
            block_start = b.let("block", block) * (plan.parts * each)
            panel = b.let("panel", panel)
            start = b.let("start", block_start + part * each)
            stop = b.let("stop", smaller(start + each, self._tiles))
            sharing = smaller(plan.parts * each, self._tiles)
            pace = prefetch_pace(b, tile, sharing, fields=self._fields)
            partial = None
            if self._stages != 1:
                height = plan.most_tiles * tile.rows + OPEN_TAIL_ROWS
                partial = b.scratch("partial", self._result.dtype, height, tile.columns)
            with b.loop("stage", self._stages) as stage:
                weights = self._stage_of_panel((*batch, panel), stage)
                task = _Task(tuple(batch), panel, stage, block_start, pace, partial, weights)
                self._tiles_between(task, start, stop)

    def _stage_of_panel(self, panel: Shape, stage: Dim) -> Operand:
        b, tile, depth = self._b, self._tile, self._stage_depth
        if self._encoded is None:
            return self._packed.viewed(
                (depth, tile.columns), lambda at: (*panel, stage * depth + at[0], at[1])
            )
        widened = b.scratch("widened", self._dtype, depth, tile.columns)
        count = smaller(depth, self._depth - stage * depth)
        self._encoded.widen(b, widened, panel[-1], stage * depth, count, tile.lanes)
        return Operand.of(widened)

    @property
    def _is_ragged(self) -> bool:
        """Whether the last panel may have fewer columns than the tile."""
        return simplify(self._columns % self._tile.columns) != 0

    def _tiles_between(self, task: _Task, start: Dim, stop: Dim) -> None:
        b, rows, height = self._b, self._rows, self._tile.rows
        if (
            isinstance(rows, int)
            and 0 < -rows % height <= rows * _MOST_REPEATED_ROWS
            and not self._is_ragged
        ):
            # The last tile moves back over the one before it, and writes only its own rows. With
            # a test for the last panel too, GCC would copy every sum in each step of the depth.
            with b.loop("tile", stop, start=start) as t:
                first = b.let("first", smaller(t * height, rows - height))
                self._one_tile(task, t, first, height, repeats=-rows % height)
            return
        if not isinstance(rows, int) and height == OPEN_TAIL_ROWS:
            with b.loop("tile", stop, start=start) as t:
                self._one_tile(task, t, t * height, height, overhangs=True)
            return
        # With a known number of rows, the last tiles each give up one, so that none is very short.
        tall = simplify(
            rows - self._tiles * (height - 1) if isinstance(rows, int) else rows // height
        )
        with b.loop("tile", smaller(stop, tall), start=start) as t:
            self._one_tile(task, t, t * height, height)
        if isinstance(rows, int):
            if tall != self._tiles:
                with b.loop("tile", stop, start=larger(start, tall)) as t:
                    self._one_tile(task, t, t * (height - 1) + tall, height - 1)
        elif simplify(rows % height) != 0:
            tails = ceil_div(rows % height, OPEN_TAIL_ROWS)
            with b.when((start <= tall) & (stop > tall)), b.loop("tail", tails) as i:
                top = tall * height + i * OPEN_TAIL_ROWS
                self._one_tile(task, tall, top, OPEN_TAIL_ROWS, overhangs=True)

    def _one_tile(
        self,
        task: _Task,
        t: Dim,
        first: Dim,
        height: int,
        *,
        overhangs: bool = False,
        repeats: int = 0,
    ) -> None:
        """Emits one tile of `height` rows, from row `first` on.

        `repeats` is how many of the last tile's rows belong to the tile before it.
        """
        b, tile, partial = self._b, self._tile, task.partial
        dtype = self._result.dtype

        def row(m: Dim) -> Dim:
            return smaller(first + m, self._rows - 1) if overhangs else first + m

        slot = (first if overhangs else t * tile.rows) - task.block_start * tile.rows
        acc = Accumulators(b, tile.replace(rows=height), dtype)
        zero = splat(literal(0, dtype), tile.lanes)
        if partial is None:
            acc.fill(lambda m, n: zero)
        else:
            saved = Operand.of(partial)
            fresh = ew.equal(task.stage, 0)
            acc.fill(lambda m, n: Conditional(fresh, zero, saved.vector((slot + m, n), tile.lanes)))
        if not overhangs:
            self._prefetch_results(task, row, height)
        loop = self._with_prefetch(DepthLoop(b, acc.tile, unrolls=not overhangs), task, t)
        self._multiply(acc, loop, task, row)
        if partial is not None:
            with b.when(task.stage < self._stages - 1):
                for m, n, value in acc.drain():
                    b.store(partial, (slot + m, n), value)

        ragged = self._is_ragged

        def write(sums: Iterator[tuple[Dim, Dim, Expr]], *, partly: bool) -> None:
            for m, n, value in sums:
                column = task.panel * tile.columns + n
                count = self._columns - column if partly and ragged else None
                is_own = not (partly and repeats) or (as_expr(m) >= repeats) | (t < self._tiles - 1)
                with b.when(first + m < self._rows if overhangs else is_own):
                    self._result.write_vector(b, (*task.batch, first + m, column), value, count)

        with b.when(as_expr(task.stage) >= self._stages - 1):
            if overhangs or estimate(self._depth) >= _SHALLOWEST_ROLLED:
                write(acc.drain_by_row(), partly=True)
                return
            # Masks would slow every panel. They, or a test for each row, also make GCC spill sums.
            is_wide = not ragged or as_expr(task.panel) < self._columns // tile.columns
            is_tall = not repeats or as_expr(t) < self._tiles - 1
            with b.when(is_wide & is_tall):
                write(acc.drain(self._result.cost), partly=False)
            if ragged or repeats:
                with b.otherwise():
                    write(acc.drain_by_row(), partly=True)

    def _multiply(
        self, acc: Accumulators, loop: DepthLoop, task: _Task, row: Callable[[Dim], Dim]
    ) -> None:
        """Adds the products of one stage, and with the last, those of any excess."""
        for k, left in self._left.steps(loop, task.batch, row, task.stage, self._limit):
            if acc.tile.product.words == 1:
                acc.multiply_add(left, task.weights.part((k,)))
            else:
                acc.multiply_add_two(left, [task.weights.part((k + i,)) for i in range(2)])
        if self._excess is not None:
            own = replace(self._excess, starts=self._excess.starts.part(task.batch))
            with self._b.when(as_expr(task.stage) >= self._stages - 1):
                elements = self._left.anywhere(task.batch, row, acc.tile.rows)
                acc.add_excess(elements, own, task.panel * acc.tile.vectors)

    def _prefetch_results(self, task: _Task, row: Callable[[Dim], Dim], height: int) -> None:
        """Fetches the lines that a tile will write, which the CPU does not see coming."""
        b, width = self._b, self._tile.columns
        if self._tile.lanes == 1 or is_32_bit(b.target):
            return
        line = CACHE_LINE // self._result.dtype.bytes
        with b.loop("m", height) as m, b.unrolled("line", -(-width // line)) as i:
            column = smaller(task.panel * width + i * line, self._columns - 1)
            for address in self._result.touches((*task.batch, row(m), column)):
                b.evaluate(Call(PREFETCH, (address,)))

    def _with_prefetch(self, loop: DepthLoop, task: _Task, t: Dim) -> DepthLoop:
        """`loop`, fetching the next stage's weights at a pace that spreads them over the block."""
        if not self._blocking.prefetch:
            return loop
        depth = smaller(self._stage_depth, self._depth)
        stage_end = (task.stage * self._stage_depth + depth) // self._fields
        upcoming = self._packed.address((*task.batch, task.panel, stage_end, 0))
        return loop.prefetching(upcoming, task.pace, (t - task.block_start) * depth)
