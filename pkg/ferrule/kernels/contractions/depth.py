"""The innermost loop of a contraction, over depth, and the prefetching of weights in it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ferrule.arith import ceil_div, larger, simplify
from ferrule.ir import Address, Buffer, Builder, Call, Dim
from ferrule.ir.machine import PREFETCH, address
from ferrule.kernels.operands import KernelBuilder
from ferrule.kernels.tiling import CACHE_LINE, Tile
from ferrule.target.embedded import is_32_bit, loads_first

_MOST_PRODUCTS = {4: 32, 2: 50}
"""For each factor that the loop over depth may be unrolled by, the most products in its body."""


def prefetch_pace(b: Builder, tile: Tile, tiles: Dim, *, fields: int = 1) -> Dim:
    """The elements to fetch a step, for the next stretch of a panel to be there in `tiles`.

    An element of the panel holds `fields` steps of its column.
    """
    pace = ceil_div(-(-tile.columns // fields), larger(tiles, 1))
    return pace if isinstance(pace, int) else b.let("pace", pace)


@dataclass(frozen=True)
class DepthLoop:
    """The loop of one tile, which fetches weights from `ahead` on at `pace`, if it is given any.

    Without `unrolls` it takes one step a turn, which is as fast for a tile that waits on latency.
    """

    b: KernelBuilder
    tile: Tile
    ahead: Buffer | None = None
    pace: Dim = 0
    unrolls: bool = True

    def prefetching(self, upcoming: Address, pace: Dim, steps_done: Dim) -> DepthLoop:
        """This loop, taking its turn at fetching `upcoming` after earlier tiles' `steps_done`.

        Neither a microcontroller nor WebAssembly can prefetch.
        """
        if is_32_bit(self.b.target):
            return self
        start = upcoming.replace(index=upcoming.index + steps_done * pace)
        return replace(self, ahead=self.b.pointer("ahead", start), pace=pace)

    def steps(self, name: str, length: Dim, *, done: Dim = 0) -> Iterator[Dim]:
        """Gives the index inside loops over `length` steps, which follow `done` of this tile's.

        An instruction that takes two steps at once gets the index of the first.
        """
        words = self.tile.product.words
        b, products = self.b, self.tile.rows * self.tile.vectors
        unrolls = self.unrolls and not loads_first(b.target)
        sizes = (n for n, most in _MOST_PRODUCTS.items() if unrolls and n * products <= most)
        turn = next((n for n in sizes if self.tile.lanes > 1 and simplify(length % n) == 0), words)
        with b.loop(name, length // turn) as outer:
            self._prefetch(done + outer * turn, turn)
            with b.unrolled("step", turn // words) as step:
                yield outer * turn + step * words

    def _prefetch(self, first: Dim, steps: int) -> None:
        if self.ahead is None:
            return
        # An open number of tiles is taken to be two or more. One alone streams well by itself.
        fastest = self.pace if isinstance(self.pace, int) else -(-self.tile.columns // 2)
        lines = -(-steps * fastest * self.ahead.dtype.bytes // CACHE_LINE)
        for line in range(lines):
            at = address(self.ahead, first * self.pace + line * steps * self.pace // lines)
            self.b.evaluate(Call(PREFETCH, (at,)))
