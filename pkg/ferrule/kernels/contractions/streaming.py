"""Products that take weights straight from memory to the sums, widening them in registers.

With few rows the time is that of reading the weights. They are read as one stream, which is fetched
at the pace of the arithmetic: on Zen 4, several streams or bursts of prefetches halve the speed.
"""

from __future__ import annotations

from collections.abc import Callable

from ferrule.arith import can_prove, estimate, simplify
from ferrule.ir import Address, Buffer, Dim, ScalarType, as_expr, call_extern, cast, f32
from ferrule.ir.machine import splat, vector_of
from ferrule.kernels.contractions.encoding import across
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA
from ferrule.kernels.tiling import CACHE_LINE, MEMORY_BYTES_PER_CYCLE, Tile
from ferrule.target import Target

FEW_ROWS = 3
"""Up to here, reading weights again from the cache for each row costs less than a tile does."""

PREFETCH_BYTES = 2048
"""How far ahead of the arithmetic a stream is fetched."""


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
    b: KernelBuilder, result: Result, sums: Buffer, tile: Tile, row: Dim, panel: Dim
) -> None:
    """Writes a tile of sums from `row` on. The last columns of a panel may not exist."""
    columns = result.shape[-1]
    # Only a copy is indexed by rolled loops, so that the sums themselves can stay in registers.
    copy = b.local("sums", sums.type.element, tile.rows, tile.vectors)
    with across(b, "i", tile.rows * tile.vectors, tile.lanes) as i:
        b.store(copy, i, sums[i])
    with b.loop("m", tile.rows) as m, b.loop("v", tile.vectors) as v:
        first = panel * tile.columns + v * tile.lanes
        count = None if simplify(columns % tile.columns) == 0 else columns - first
        result.write_vector(b, (row + m, first), copy[m, v], count)


def stream_floats(b: KernelBuilder, result: Result, x: Operand, codes: Operand, tile: Tile) -> None:
    """A few rows times panels of floats. Each sum is taken in order of depth, as in a tile."""
    (rows, depth), lanes = x.shape, tile.lanes
    step_bytes = tile.columns * codes.dtype.bytes
    turn = max(2 * CACHE_LINE // step_bytes, 1)
    turn = turn if simplify(depth % turn) == 0 else 1
    cycles = estimate(depth) * step_bytes / MEMORY_BYTES_PER_CYCLE
    with tasks(b, codes.shape[:1], cycles) as (panel,), b.loop("row", rows) as row:
        sums = zero_sums(b, "acc", ScalarType(f32, lanes), 1, tile.vectors)
        with b.loop("k", depth // turn) as outer:
            fetch_ahead(b, codes.address((panel, outer * turn, 0)), turn * tile.columns)
            with b.unrolled("step", turn) as step:
                k = outer * turn + step
                a = b.let("a", splat(x[row, k], lanes))
                with across(b, "v", tile.vectors, lanes) as v:
                    w = vector_of(lambda i: cast(codes[panel, k, v * lanes + i], f32), lanes)
                    b.store(sums, (0, v), FMA.step(b.target, a, w, sums[0, v]))
        write_sums(b, result, sums, tile.replace(rows=1), row, panel)
