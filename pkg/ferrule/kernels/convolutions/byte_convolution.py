"""Convolutions of bytes on a microcontroller, whose sums are in core registers.

There is no cache to block for, and little memory. The windows of a tile's one or two places are
copied into patches, with the zero point where they hang over an edge, and then meet every filter.
A pointwise layer's input is its patches already.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ferrule.arith import simplify
from ferrule.ir import Buffer, Dim, Expr, ScalarType, as_expr, call_extern, cast, i32
from ferrule.ir.dtypes import i8, u8
from ferrule.ir.machine import address
from ferrule.kernels.instructions import helper
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import CoreTile
from ferrule.kernels.window import Window

_MOST_UNROLLED_PRODUCTS = 32
"""The most products in an unrolled loop, since a Cortex-M0's load offsets reach 32 bytes."""
_MOST_UNROLLED_COPIES = 48
WEIGHT_OFFSET = 128
"""What is added to each weight, for an instruction that loads unsigned bytes sooner."""


def copies_words(channels: int) -> bool:
    """Whether a cell's channels are read a word at a time, and so must lie together."""
    return channels % i32.bytes == 0


@dataclass(frozen=True)
class ByteConvolution:
    """Emits `[n, height, width, filters]` one row at a time.

    Attributes:
        zero: The byte that the padding holds.
        packed: `[groups, panels, steps, tile.filters, tile.product.group]`.
    """

    b: KernelBuilder
    result: Result
    x: Operand
    zero: Operand
    packed: Operand
    window: Window
    tile: CoreTile

    @property
    def _channels(self) -> int:
        """The number of input channels in one group."""
        return _fixed(self.x.shape[-1]) // _fixed(self.packed.shape[0])

    @property
    def _depth(self) -> int:
        """The length of a patch, which is a whole number of steps."""
        return _fixed(self.packed.shape[2]) * self.tile.product.group

    def emit(self, n: Dim, y: Dim) -> None:
        """Emits one row."""
        b, width, most = self.b, self.result.shape[2], self.tile.places
        with b.loop("group", self.packed.shape[0]) as group:
            with b.loop("tile", width // most) as t:
                self._places((n, y, t * most), most, group)
            with b.loop("ox", width, start=simplify(width // most * most)) as ox:
                self._places((n, y, ox), 1, group)

    def _places(self, first: tuple[Dim, Dim, Dim], count: int, group: Dim) -> None:
        b, (n, y, ox), tile = self.b, first, self.tile
        patches = self._patches(first, count, group)
        filters = _fixed(self.result.shape[-1]) // _fixed(self.packed.shape[0])
        starts = [self._start(patch) for patch in patches]
        with b.loop("panel", self.packed.shape[1]) as panel:
            sums = self._sums(patches, starts, self.packed.part((group, panel)))
            column = panel * tile.filters
            left = None if filters % tile.filters == 0 else filters - column
            for m in range(count):
                self._write((n, y, ox + m, group * filters + column), sums, m, left)

    def _start(self, patch: Operand) -> Expr:
        """The first value of a place's sums, which takes back any offset of the weights."""
        b = self.b
        if self.tile.product.right is not u8:
            return as_expr(0, i32)
        total = b.variable("total", as_expr(0, i32))
        for k in self._steps("k", self._depth, 2):
            b.store(total, (), total[()] + cast(patch[k], i32))
        return b.let("start", total[()] * -WEIGHT_OFFSET)

    def _sums(self, patches: list[Operand], starts: list[Expr], panel: Operand) -> Buffer:
        b, tile, product = self.b, self.tile, self.tile.product
        sums = b.local("acc", ScalarType(i32), len(patches), tile.filters)
        for m, start in enumerate(starts):
            with b.unrolled("f", tile.filters) as f:
                b.store(sums, (m, f), start)
        for k in self._steps("k", _fixed(panel.shape[0]), len(patches) * tile.filters):
            inputs = [b.let("a", product.load(patch, k * product.group, 1)) for patch in patches]
            with b.unrolled("f", tile.filters) as f:
                w = b.let("w", product.load(panel.part((k, f)), 0, 1))
                for m, a in enumerate(inputs):
                    b.store(sums, (m, f), product.step(b.target, a, w, sums[m, f]))
        return sums

    def _steps(self, name: str, count: int, cost: int) -> Iterator[Dim]:
        """Gives the index inside loops over `count` steps, each of `cost` products."""
        b, most = self.b, max(_MOST_UNROLLED_PRODUCTS // cost, 1)
        turn = max(n for n in range(1, most + 1) if count % n == 0)
        with b.loop(name, count // turn) as outer, b.unrolled("step", turn) as step:
            yield outer * turn + step
            # Otherwise a compiler loads many steps' operands first, and has no registers for them.
            b.evaluate(call_extern("ferrule_keep_order"))

    def _write(self, at: tuple[Dim, ...], sums: Buffer, m: int, count: Dim | None) -> None:
        b, filters, lanes = self.b, self.tile.filters, self.b.target.lanes(i32.bits)
        if lanes == filters:
            vector = helper("of", *(sums[m, f] for f in range(filters)), lanes=lanes)
            self.result.write_vector(b, at, b.let("sums", vector), count)
            return
        with b.unrolled("f", filters) as f, b.when(count is None or f < count):
            self.result[(*at[:-1], at[-1] + f)] = sums[m, f]

    def _patches(self, first: tuple[Dim, Dim, Dim], count: int, group: Dim) -> list[Operand]:
        b, (n, y, ox), window, channels = self.b, first, self.window, self._channels
        image = self.x.viewed(
            (*self.x.shape[1:-1], channels), lambda at: (n, *at[:-1], group * channels + at[-1])
        )
        if self._depth == channels and copies_words(channels) and not window.is_padded:
            cells = ((window.source(0, y, 0), window.source(1, ox + m, 0)) for m in range(count))
            return [image.part(cell) for cell in cells]
        # What follows a window's last byte is multiplied by weights of zero.
        patches = b.scratch("patch", i8, count, self._depth)
        with b.loop("m", count) as m:
            self._gather(patches, m, image, y, ox + m)
        return [Operand.of(patches).part((m,)) for m in range(count)]

    def _gather(self, patches: Buffer, m: Dim, image: Operand, y: Dim, ox: Dim) -> None:
        b, window, channels = self.b, self.window, self._channels
        (height, width, _), (rows, columns) = image.shape, window.sizes
        top, left = b.let("top", window.source(0, y, 0)), b.let("left", window.source(1, ox, 0))
        copies = math.ceil(channels / 16) * 2 if copies_words(channels) else channels
        loop = b.unrolled if copies * window.taps <= _MOST_UNROLLED_COPIES else b.loop

        def cell(ky: Dim, kx: Dim) -> tuple[Dim, Dim]:
            return top + ky * window.dilations[0], left + kx * window.dilations[1]

        def is_inside(first: tuple[Dim, Dim], last: tuple[Dim, Dim]) -> Expr:
            starts = (as_expr(first[0]) >= 0) & (first[1] >= 0)
            return starts & (last[0] < height) & (last[1] < width)

        whole = not window.is_padded or is_inside(cell(0, 0), cell(rows - 1, columns - 1))
        with b.when(whole), loop("ky", rows) as ky, loop("kx", columns) as kx:
            self._copy(patches, m, (ky * columns + kx) * channels, image.part(cell(ky, kx)))
        with b.otherwise(), b.loop("ky", rows) as ky, b.loop("kx", columns) as kx:
            start = (ky * columns + kx) * channels
            with b.when(is_inside(cell(ky, kx), cell(ky, kx))):
                self._copy(patches, m, start, image.part(cell(ky, kx)))
            with b.otherwise():
                self._copy(patches, m, start, None)

    def _copy(self, patches: Buffer, m: Dim, start: Dim, cell: Operand | None) -> None:
        """Copies one cell's channels into a patch or, with no cell, the zero point."""
        b, channels = self.b, self._channels
        if copies_words(channels):
            into = address(patches, (m, start))
            if cell is None:
                b.evaluate(call_extern("ferrule_fill_words", into, self.zero[()], channels))
            else:
                b.evaluate(call_extern("ferrule_copy_words", into, cell.address((0,)), channels))
            return
        with (b.unrolled if channels < _MOST_UNROLLED_COPIES // 4 else b.loop)("c", channels) as c:
            b.store(patches, (m, start + c), self.zero[()] if cell is None else cell[c])


def _fixed(size: Dim) -> int:
    assert isinstance(size, int)
    return size
