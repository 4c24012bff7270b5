"""The cost model of contractions: the register tile, and how work is blocked for the caches."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ferrule.arith import ceil_div, estimate, larger
from ferrule.errors import IRError
from ferrule.ir import Attrs, Dim, DType, f32
from ferrule.kernels.loops import chunks
from ferrule.kernels.products import FMA, PRODUCTS, Product
from ferrule.target import Target
from ferrule.target.embedded import loads_first

CACHE_LINE = 64
MEMORY_BYTES_PER_CYCLE = 8

_FMA_LATENCY = 5
"""One more than it is, since a tile that only just hides it stalls at every hiccup."""
_FMAS_PER_CYCLE = 2
_LOADS_PER_CYCLE = 2
_L2_BYTES_PER_CYCLE = 28
_TALLEST_TILE = 8
"""More rows than this run out of address registers, or of ways in the first cache."""
_TALLEST_ON_HELIUM = 3
_PORTABLE_ROWS, _PORTABLE_COLUMNS = 3, 32
"""Fills the registers of AVX2 or NEON. GCC unrolls a narrower row, and fails to vectorise it."""
_ENOUGH_TASKS = 32
_INTEGER_REGISTERS = 8
"""What addresses, counters and one left operand leave of a scalar core's."""


class Tile(Attrs):
    """A block of results that is summed in registers: `rows` by `vectors` of `lanes`.

    `instruction` names the entry of `PRODUCTS` that multiplies.
    """

    rows: int
    vectors: int
    lanes: int
    instruction: str = FMA.name

    def __post_init__(self) -> None:
        if self.instruction not in PRODUCTS:
            known = ", ".join(PRODUCTS)
            raise IRError(f"unknown instruction {self.instruction!r}; a tile takes one of {known}")

    @property
    def product(self) -> Product:
        """The description of its instruction."""
        return PRODUCTS[self.instruction]

    @property
    def columns(self) -> int:
        """The width of the tile, and so of a panel of the packed right operand."""
        return self.vectors * self.lanes

    def cycles(self, dtype: DType) -> float:
        """The time for one step of depth, with a panel of `dtype` in the second cache."""
        if self.lanes == 1 and self.product.group > 1:
            # One instruction a cycle: two for a product, and three to load and widen a word.
            return 2 * self.rows * self.vectors + 3 * (self.rows + self.vectors)
        steps = self.vectors * (self.rows * self.product.slots + self.product.load_slots)
        return max(
            steps / _FMAS_PER_CYCLE,
            (self.rows + self.vectors) / _LOADS_PER_CYCLE * 1.25,
            self.columns * dtype.bytes / _L2_BYTES_PER_CYCLE,
            _FMA_LATENCY,
        )


def choose_tile(
    target: Target,
    dtype: DType,
    rows: Dim,
    columns: Dim,
    *,
    product: Product = FMA,
    padded: bool = False,
    reserved: int = 0,
    widest: int | None = None,
) -> Tile:
    """The tile that covers a result of this size soonest.

    Args:
        dtype: That of the panels.
        product: The instruction that multiplies.
        padded: Whether the rows are padded to whole tiles.
        reserved: How many vector registers the kernel needs for other things.
        widest: The most vectors in a row of the tile.
    """
    if target.is_portable:
        height, width = chunks(rows, _PORTABLE_ROWS)[1], chunks(columns, _PORTABLE_COLUMNS)[1]
        return Tile(height, width, 1, product.name)
    lanes, padded = target.lanes(max(dtype.bits, 32)), padded and isinstance(rows, int)

    # Besides the sums, each word of a step needs a row of the panel, a broadcast value, and one
    # more register lest the C compiler spill. Without vectors, bytes take two each once widened.
    copies, registers = product.words, target.vector_registers - 2 * product.words - reserved
    tallest = _TALLEST_TILE
    if lanes == 1 and product.group > 1:
        copies, registers = 2, _INTEGER_REGISTERS
    elif "mve" in target.features and product is FMA:
        # Helium multiplies by a core register, so that nothing is broadcast.
        registers, tallest = registers + 2, _TALLEST_ON_HELIUM

    def fitted(vectors: int) -> list[Tile]:
        most = min(registers // vectors - copies, tallest)
        if loads_first(target):
            most = min((registers + 1 - vectors) // (vectors + 1), most)
        heights = [most, most - 1] if padded else [most]
        return [Tile(chunks(rows, h)[1], vectors, lanes, product.name) for h in heights if h > 0]

    def time(tile: Tile) -> float:
        tiles = estimate(ceil_div(rows, tile.rows)) if padded else estimate(rows) / tile.rows
        loads = (tile.rows + tile.vectors) / 16
        return tiles * estimate(ceil_div(columns, tile.columns)) * (tile.cycles(dtype) + loads)

    # Narrower tiles fit five vectors badly, and any other number well enough.
    widest = widest or (8 if rows in (1, 2) else 5 if ceil_div(columns, lanes) == 5 else 4)
    return min((tile for vectors in range(widest, 0, -1) for tile in fitted(vectors)), key=time)


class Left(enum.Enum):
    """What a kernel does with its left operand, which decides how much of it a block should be."""

    READ = enum.auto()
    """It is read where it lies."""
    READ_BY_WIDENED = enum.auto()
    """Likewise, but narrow weights are widened anew for each block, so blocks should be few."""
    TRANSFORMED = enum.auto()
    """A block goes through scratch memory that is many times its size, as in Winograd's method."""


def choose_block(
    target: Target, left: Left, tile_bytes: int, weight_bytes: int
) -> tuple[int, bool]:
    """The most tiles of rows that weights should pass over at once, and whether those are cached.

    Weights that stay in the second cache cost nothing to pass again, so a block can be small and
    stay near. Any others need enough tiles to hide the time that they take to come from memory.
    """
    first, second = target.l1_bytes, target.l2_bytes
    if left is Left.TRANSFORMED:
        resident = weight_bytes < second * 0.6
        room, fewest = (second // 4, 1) if resident else (second * 2 // 3, 4)
    else:
        resident = left is Left.READ and weight_bytes <= second // 4
        room, fewest = (first // 2, 1) if resident else (second // 2, 8)
        # Narrow weights leave more of the cache, even with the part of them that is widened.
        room = second * 3 // 4 if left is Left.READ_BY_WIDENED else room
    return max(room // max(tile_bytes, 1), fewest), resident


def _tiles_in_a_task(tiles: int, other_tasks: int) -> int:
    """How many of `tiles` a task takes, when a kernel's other axes give `other_tasks` for each."""
    wanted = -(-_ENOUGH_TASKS // max(other_tasks, 1))
    return -(-tiles // wanted)


@dataclass(frozen=True)
class Blocking:
    """How the tiles of a contraction are shared out and ordered.

    Rows are cut into blocks that stay in the second cache while every panel passes over them.
    A task takes one panel over one part of a block.

    Attributes:
        blocks: The number of blocks.
        parts: The number of parts in a block.
        tiles: The number of tiles in a part.
        most_tiles: A bound on the number in a block.
        prefetch: Whether the right operand is likely to come from beyond the second cache.
    """

    blocks: Dim
    parts: int
    tiles: Dim
    most_tiles: int
    prefetch: bool


def depth_limit(target: Target, dtype: DType, tile: Tile) -> int:
    """How much of a panel's depth is used for a whole block before the next is started."""
    return target.l2_bytes // 4 // (tile.columns * dtype.bytes)


def choose_blocking(
    target: Target,
    tile: Tile,
    tiles: Dim,
    *,
    batch: int,
    panels: int,
    row_bytes: int,
    panel_bytes: int,
    whole_blocks: bool,
    left: Left = Left.READ,
) -> Blocking:
    """Blocks `tiles` tiles of rows, each row of the left operand taking `row_bytes` of cache."""
    most, resident = choose_block(target, left, row_bytes * tile.rows, panels * panel_bytes)
    if resident and tile.lanes > 1:
        # A shallow product's results outweigh its operands, and each panel visits all their rows.
        result_bytes = tile.rows * max(panels, 1) * tile.columns * f32.bytes
        most = max(min(most, target.l2_bytes // 2 // result_bytes), 1)
    prefetch, (blocks, per_block) = not resident and tile.lanes > 1, chunks(tiles, most)
    whole_blocks |= left is Left.READ_BY_WIDENED
    if not isinstance(tiles, int):
        # Blocks of equal size, each in two parts so that a short input still has tasks to share.
        parts = 1 if whole_blocks else 2
        even = ceil_div(tiles, larger(blocks, 1) * parts)
        return Blocking(blocks, parts, even, per_block + parts, prefetch)
    per_part = _tiles_in_a_task(per_block, batch * estimate(blocks) * panels)
    if whole_blocks or per_part == per_block:
        return Blocking(blocks, 1, per_block, per_block, prefetch)
    parts = -(-per_block // per_part)
    return Blocking(ceil_div(tiles, parts * per_part), parts, per_part, parts * per_part, prefetch)
