"""Products that take weights straight from memory to the sums, widening them in registers.

With few rows the time is that of reading the weights, and the best way to read depends on the CPU.
Zen 3 is half as fast again on four distant streams as on one, if its own prefetcher is left to
follow them, so AVX2 gets those. Other targets get one stream, which is fetched at the pace of
the arithmetic: on Zen 4, four streams with bursts of prefetches ran at half that speed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ferrule.arith import can_prove, ceil_div, estimate, same, simplify, smaller
from ferrule.ir import Address, Buffer, Dim, ScalarType, as_expr, call_extern, cast, f32
from ferrule.ir.machine import splat, vector_of
from ferrule.kernels.contractions.encoding import across
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA
from ferrule.kernels.tiling import CACHE_LINE, MEMORY_BYTES_PER_CYCLE, Tile
from ferrule.target import Target

FEW_ROWS = 3
"""Up to here, reading weights again from the cache for each row costs less than a tile does."""

PREFETCH_BYTES = 2048
"""How far ahead of the arithmetic a stream is fetched."""

_MOST_STREAMS = 4
_AVX_BYTES = 32


def by_row_count(
    b: KernelBuilder, rows: Dim, few: Callable[[], None], many: Callable[[], None]
) -> None:
    """Emits the kernel for at most `FEW_ROWS` rows, that for more, or a choice between them."""
    is_few = as_expr(rows) <= FEW_ROWS
    if can_prove(is_few):
        few()
    elif can_prove(~is_few):
        many()
    else:
        with b.when(is_few):
            few()
        with b.otherwise():
            many()


def streaming_width(target: Target) -> int:
    """The most vectors in a row of a panel that leave registers to widen and to sum them in."""
    return max(target.vector_registers // 8, 1)


def fetch_ahead(
    b: KernelBuilder, start: Address, elements: int, distance: int = PREFETCH_BYTES
) -> None:
    """Fetches as many elements as are about to be read from `start`, `distance` bytes further."""
    size = start.dtype.bytes
    if not b.target.vector_bytes:
        return
    with b.unrolled("line", -(-elements * size // CACHE_LINE)) as line:
        ahead = start.replace(index=start.index + (distance + line * CACHE_LINE) // size)
        b.evaluate(call_extern("ferrule_prefetch_near", ahead))
    b.evaluate(call_extern("ferrule_keep_below"))


def zero_sums(b: KernelBuilder, name: str, vector: ScalarType, rows: int, vectors: int) -> Buffer:
    """`[rows, vectors]` of sums that start at zero."""
    sums = b.local(name, vector, rows, vectors)
    with across(b, "i", rows * vectors, vector.lanes) as i:
        b.store(sums, i, 0)
    return sums


def write_sums(
    b: KernelBuilder,
    result: Result,
    sums: Buffer,
    tile: Tile,
    place: Callable[[Dim], tuple[Dim, Dim]],
    reach: Dim,
) -> None:
    """Writes each row of a tile of sums to the row and the panel that are its `place`.

    A kernel's tiles `reach` over so many columns, of which the last may not exist.
    """
    columns = result.shape[-1]
    # Only a copy is indexed by rolled loops, so that the sums themselves can stay in registers.
    copy = b.local("sums", sums.type.element, tile.rows, tile.vectors)
    with across(b, "i", tile.rows * tile.vectors, tile.lanes) as i:
        b.store(copy, i, sums[i])
    with b.loop("m", tile.rows) as m, b.loop("v", tile.vectors) as v:
        row, panel = place(m)
        first = panel * tile.columns + v * tile.lanes
        count = None if same(reach, columns) else columns - first
        result.write_vector(b, (row, first), copy[m, v], count)


@dataclass(frozen=True)
class Streams:
    """Panels cut into `count` stretches. A task reads one panel of each, side by side."""

    panels: Dim
    count: int

    @staticmethod
    def of(target: Target, panels: Dim, tile: Tile) -> Streams:
        """As many as suit the target, and leave their sums in registers."""
        if target.arch != "x86_64" or target.vector_bytes != _AVX_BYTES:
            return Streams(panels, 1)
        most = min(max(target.vector_registers // 2 // tile.vectors, 1), _MOST_STREAMS)
        return Streams(panels, chunks(panels, most)[1])

    @property
    def tasks(self) -> Dim:
        """The length of a stretch. The last may reach past the panels."""
        return ceil_div(self.panels, self.count)

    @property
    def needs_fetching(self) -> bool:
        """Whether the kernel must fetch ahead, which would only hinder several streams."""
        return self.count == 1

    def panel(self, task: Dim, stream: Dim) -> Dim:
        """The panel that a task reads. Past the end, it reads the last again."""
        own = stream * self.tasks + task
        return own if same(self.tasks * self.count, self.panels) else smaller(own, self.panels - 1)

    def write(
        self, b: KernelBuilder, result: Result, sums: Buffer, tile: Tile, row: Dim, task: Dim
    ) -> None:
        """Writes `[count, vectors]` sums, which are a task's part of one row."""
        tile, reach = tile.replace(rows=self.count), self.tasks * self.count * tile.columns
        write_sums(b, result, sums, tile, lambda stream: (row, stream * self.tasks + task), reach)


def stream_floats(b: KernelBuilder, result: Result, x: Operand, codes: Operand, tile: Tile) -> None:
    """A few rows times panels of floats. Each sum is taken in order of depth, as in a tile."""
    (rows, depth), lanes = x.shape, tile.lanes
    streams = Streams.of(b.target, codes.shape[0], tile)
    step_bytes = tile.columns * codes.dtype.bytes
    turn = max(2 * CACHE_LINE // (step_bytes * streams.count), 1)
    turn = turn if simplify(depth % turn) == 0 else 1
    cycles = estimate(depth) * step_bytes * streams.count / MEMORY_BYTES_PER_CYCLE
    with tasks(b, (streams.tasks,), cycles) as (task,), b.loop("row", rows) as row:
        sums = zero_sums(b, "acc", ScalarType(f32, lanes), streams.count, tile.vectors)
        with b.loop("k", depth // turn) as outer:
            if streams.needs_fetching:
                fetch_ahead(b, codes.address((task, outer * turn, 0)), turn * tile.columns)
            with b.unrolled("step", turn) as step:
                k = outer * turn + step
                a = b.let("a", splat(x[row, k], lanes))
                with b.unrolled("s", streams.count) as s, across(b, "v", tile.vectors, lanes) as v:
                    at = (streams.panel(task, s), k)
                    w = vector_of(lambda i: cast(codes[(*at, v * lanes + i)], f32), lanes)
                    b.store(sums, (s, v), FMA.step(b.target, a, w, sums[s, v]))
        streams.write(b, result, sums, tile, row, task)
