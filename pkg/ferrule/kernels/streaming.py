"""Products that take weights straight from memory to the sums, widening them in registers.

With few rows the time is that of reading the weights. A core reads about 40% faster from several
long streams than from one, so the panels are cut into a few ranges, and a task takes one of each.

Quantised weights are multiplied a run at a time as their levels. With `p` the sum of a run's
products and `s` that of its activations, the run adds `(p - zero * s) * scale + offset * s`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule.arith import can_prove, ceil_div, estimate, simplify, size_of, smaller
from ferrule.ir import (
    Address,
    Buffer,
    Call,
    Dim,
    Expr,
    ScalarType,
    Shape,
    as_expr,
    call_extern,
    cast,
    f32,
    i32,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8
from ferrule.ir.machine import TRUNCATE, keep_first, lane_max, lane_sum, splat, vector_of
from ferrule.kernels.encoding import PARAMETER_NAMES, EncodedPanels, across, as_word, codebook_of
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA
from ferrule.kernels.tiling import CACHE_LINE, MEMORY_BYTES_PER_CYCLE, Left, Tile, choose_block
from ferrule.target import Target

FEW_ROWS = 3
"""Up to here, reading weights again from the cache for each row costs less than a tile does."""

_SUMS_IN_FLIGHT = 8
"""Independent vectors of float sums that keep the multipliers busy."""
_MOST_STREAMS = 4
_PREFETCH_BYTES = 1024
"""How far ahead of the arithmetic each stream is fetched."""
_LARGEST_CODE = 127
_SMALLEST_PEAK = 1e-35
"""A run of activations that are all below this counts as zeros, as its scale has no inverse."""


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
    """The most vectors in a row of a panel that leave registers for the streams' sums."""
    return max(target.vector_registers // (2 * _MOST_STREAMS), 1)


def _streams(target: Target, tile: Tile, panels: int) -> tuple[int, int]:
    """How many streams there are, and how many panels each has. Two threads can share them."""
    most = min(_MOST_STREAMS, target.vector_registers // 2 // tile.vectors)
    if tile.lanes == 1 or most <= 1:
        return 1, panels
    count = next((n for n in (most, most - 1) if panels % (2 * n) == 0), most)
    length = -(-panels // count)
    return -(-panels // length), length


def _prefetch(b: KernelBuilder, start: Address, elements: int, distance: int) -> None:
    """Fetches as many elements as are about to be read from `start`, `distance` bytes further."""
    size = start.dtype.bytes
    if not b.target.vector_bytes:
        return
    with b.unrolled("line", -(-elements * size // CACHE_LINE)) as line:
        ahead = start.replace(index=start.index + (distance + line * CACHE_LINE) // size)
        b.evaluate(call_extern("ferrule_prefetch_near", ahead))


def _write(
    b: KernelBuilder, result: Result, sums: Buffer, tile: Tile, row: Dim, panels: _Panels
) -> None:
    """Writes `[panels, rows, vectors]` of sums, of which the last columns may not exist."""
    columns, height = result.shape[-1], sums.shape[1]
    # Only a copy is indexed by rolled loops, so that the sums themselves can stay in registers.
    copy = b.local("sums", sums.type.element, *_static(sums.shape))
    with across(b, "i", math.prod(_static(sums.shape)), tile.lanes) as i:
        b.store(copy, i, sums[i])
    with b.loop("p", panels.count) as p, b.loop("m", height) as m, b.loop("v", tile.vectors) as v:
        first = panels[p] * tile.columns + v * tile.lanes
        count = None if simplify(columns % tile.columns) == 0 else columns - first
        result.write_vector(b, (row + m, first), copy[p, m, v], count)


def _static(shape: Shape) -> list[int]:
    return [estimate(size) for size in shape]


@dataclass(frozen=True)
class _Panels:
    """The panels of a task: from `first` on and `gap` apart, at `most`, among `total`."""

    first: Dim
    total: int
    gap: int = 1
    most: int = 1

    @property
    def count(self) -> Dim:
        is_whole = self.most == 1 or self.most * self.gap == self.total
        return self.most if is_whole else ceil_div(self.total - self.first, self.gap)

    def __getitem__(self, position: Dim) -> Dim:
        return self.first + position * self.gap


def stream_floats(b: KernelBuilder, result: Result, x: Operand, codes: Operand, tile: Tile) -> None:
    """A few rows times panels of floats. Each sum is taken in order of depth, as in a tile."""
    (rows, depth), total, lanes = x.shape, estimate(codes.shape[0]), tile.lanes
    streams, length = _streams(b.target, tile, total)
    step_bytes = tile.columns * codes.dtype.bytes
    turn = max(CACHE_LINE // step_bytes, 1)
    turn = turn if simplify(depth % turn) == 0 else 1
    cycles = estimate(depth) * streams * step_bytes / MEMORY_BYTES_PER_CYCLE
    with tasks(b, (length,), cycles) as (first,), b.loop("row", rows) as row:
        panels = _Panels(first, total, length, streams)
        sums = b.local("acc", ScalarType(f32, lanes), streams, 1, tile.vectors)
        with across(b, "i", streams * tile.vectors, lanes) as i:
            b.store(sums, i, 0)

        def panel(p: Dim) -> Dim:
            """A stream that has ended reads the last panel again."""
            return smaller(panels[p], total - 1)

        with b.loop("k", depth // turn) as outer:
            with b.unrolled("p", streams) as p:
                start = codes.address((panel(p), outer * turn, 0))
                _prefetch(b, start, turn * tile.columns, _PREFETCH_BYTES)
            with b.unrolled("step", turn) as step:
                k = outer * turn + step
                a = b.let("a", splat(x[row, k], lanes))
                with b.unrolled("p", streams) as p, across(b, "v", tile.vectors, lanes) as v:
                    w = vector_of(lambda i: cast(codes[panel(p), k, v * lanes + i], f32), lanes)
                    b.store(sums, (p, 0, v), FMA.step(b.target, a, w, sums[p, 0, v]))
        _write(b, result, sums, tile, row, panels)


def _each_run(
    b: KernelBuilder, x: Operand, row: Dim, run: int, index: Dim
) -> tuple[list[Expr], int]:
    """The vectors of one run of a row, with zeros past its end, and their lanes."""
    depth, lanes = x.shape[-1], min(b.vector(f32).lanes, run)
    values = []
    for first in range(0, run, lanes):
        k = index * run + first
        count = None if simplify(depth % run) == 0 else depth - k
        values.append(b.let("x", keep_first(x.vector((row, k), lanes, count), count, 0)))
    return values, lanes


def _total(values: list[Expr], combine: Callable[[Expr, Expr], Expr] = ew.add) -> Expr:
    while len(values) > 1:
        values = [combine(*values[i : i + 2]) for i in range(0, len(values), 2)]
    return values[0]


def quantize_rows(
    b: KernelBuilder, codes: Result, scales: Result, sums: Result, x: Operand, run: int
) -> None:
    """Each run of each row as signed bytes, with their scale and their sum."""
    rows, runs = scales.shape
    with tasks(b, (rows,), estimate(runs) * run) as (row,), b.loop("run", runs) as index:
        values, lanes = _each_run(b, x, row, run, index)
        peak = b.let("peak", lane_max(_total(list(map(ew.absolute, values)), ew.maximum)))
        # A run with a NaN or an infinity passes that on through its scale.
        is_usual = (peak > _SMALLEST_PEAK) & (peak < np.inf)
        inverse = b.let("inverse", _LARGEST_CODE / peak)
        levels = [b.let("level", where(is_usual, ew.rint(value * inverse), 0)) for value in values]
        for position, level in enumerate(levels):
            code = cast(Call(TRUNCATE, (level,), ew.To(i32)), i8)
            codes.write_vector(b, (row, index * run + position * lanes), code)
        scales[row, index] = peak * (1 / _LARGEST_CODE)
        sums[row, index] = lane_sum(_total(levels))


@dataclass(frozen=True)
class _Runs:
    """Rows of activations times quantised panels.

    Attributes:
        activations: `[rows, depth]` floats, or `[rows, depth / 4]` words of bytes.
        sums: `[rows, runs]`, the sum of each run of the activations.
        scales: `[rows, runs]`, what bytes are to be multiplied by.
    """

    b: KernelBuilder
    result: Result
    weights: EncodedPanels
    tile: Tile
    activations: Operand
    sums: Operand
    scales: Operand | None = None

    def emit_few(self) -> None:
        """One row at a time, over several streams."""
        b, total = self.b, estimate(self.weights.codes.shape[0])
        streams, length = _streams(b.target, self.tile, total)
        with tasks(b, (length,), streams * self._row_cycles) as (first,):
            with b.loop("row", self.sums.shape[0]) as row:
                self._one_tile(_Panels(first, total, length, streams), row, 1)

    def emit_many(self) -> None:
        """In tiles of rows, and then the last few one at a time."""
        b, height, rows = self.b, self.tile.rows, self.sums.shape[0]
        total = estimate(self.weights.codes.shape[0])
        row_bytes = estimate(self.activations.shape[-1]) * self.activations.dtype.bytes
        codes = self.weights.codes
        weight_bytes = estimate(size_of(codes.shape)) * codes.dtype.bytes
        most, _ = choose_block(b.target, Left.READ, row_bytes * height, weight_bytes)
        blocks, tiles = chunks(ceil_div(rows, height), most)
        cycles = min(estimate(rows), tiles * height) * self._row_cycles / 2
        with tasks(b, (blocks, total), cycles) as (block, panel):
            panels = _Panels(b.let("panel", panel), total)
            first = b.let("first", block * (tiles * height))
            count = b.let("count", smaller(rows - first, tiles * height))
            with b.loop("tile", count // height) as t:
                self._one_tile(panels, first + t * height, height)
            if height > 1 and simplify(rows % height) != 0:
                with b.loop("row", count, start=count // height * height) as row:
                    self._one_tile(panels, first + row, 1)

    @property
    def _row_cycles(self) -> float:
        return estimate(self.sums.shape[1]) * self.weights.encoding.run * self.tile.vectors / 2

    def _one_tile(self, panels: _Panels, first: Dim, height: int) -> None:
        b, tile = self.b, self.tile
        totals = b.local("totals", ScalarType(f32, tile.lanes), panels.most, height, tile.vectors)
        with across(b, "i", panels.most * height * tile.vectors, tile.lanes) as i:
            b.store(totals, i, 0)
        with (
            codebook_of(b, self.weights.encoding) as codebook,
            b.loop("run", self.sums.shape[1]) as run,
            b.loop("p", panels.count) as p,
        ):
            self._fetch_ahead(panels[p], run)
            if tile.product is FMA:
                product, bias = self._float_products(panels[p], first, run, codebook), 0
            else:
                product, bias = self._byte_products(panels[p], first, run, height)
            with across(b, "v", tile.vectors, tile.lanes) as v:
                k = run * self.weights.encoding.run
                found = self.weights.parameters_at(panels[p], k, v * tile.lanes, tile.lanes)
                scale, zero, *offset = map(b.let, PARAMETER_NAMES, found)
                with b.unrolled("m", height) as m:
                    total: Expr = totals[p, m, v]
                    run_sum, steps = self.sums[first + m, run], product(m, v)
                    unit = as_expr(1.0) if self.scales is None else self.scales[first + m, run]
                    for term in offset:
                        total = ew.fma(term, run_sum * unit, total)
                    steps = ew.fma(bias - zero if bias else -zero, run_sum, steps)
                    b.store(totals, (p, m, v), ew.fma(steps, scale * unit, total))
        _write(b, self.result, totals, tile, first, panels)

    def _fetch_ahead(self, panel: Dim, run: Dim) -> None:
        weights, encoding, width = self.weights, self.weights.encoding, self.tile.columns
        words = encoding.run // encoding.fields
        start = weights.codes.address((panel, run * words, 0))
        _prefetch(self.b, start, words * width, _PREFETCH_BYTES)
        for parameter in (p for p in weights.parameters if p.shape):
            start = parameter.address((panel, run * encoding.run // encoding.block, 0))
            _prefetch(self.b, start, width, _PREFETCH_BYTES // 4)

    def _words(self, panel: Dim, run: Dim, word: Dim) -> Buffer:
        """One row of a panel, which holds a word's fields of depth."""
        b, tile, encoding = self.b, self.tile, self.weights.encoding
        words = b.local("codes", ScalarType(i32, tile.lanes), tile.vectors)
        with across(b, "v", tile.vectors, tile.lanes) as v:
            at = (panel, run * (encoding.run // encoding.fields) + word, v * tile.lanes)
            b.store(words, v, self.weights.codes.vector(at, tile.lanes))
        return words

    def _byte_products(
        self, panel: Dim, first: Dim, run: Dim, height: int
    ) -> tuple[Callable[[Dim, Dim], Expr], int]:
        """A run's sums by row and vector, and what was taken off each level to make it signed."""
        b, tile, encoding, lanes = self.b, self.tile, self.weights.encoding, self.tile.lanes
        product, vector = tile.product, ScalarType(i32, lanes)
        bias = 128 if encoding.bits == 8 and product.right is i8 else 0
        sums = b.local("acc", vector, height, tile.vectors)
        with across(b, "i", height * tile.vectors, lanes) as i:
            b.store(sums, i, 0)
        with across(b, "word", encoding.run // encoding.fields, lanes) as word:
            words = self._words(panel, run, word)
            with b.unrolled("plane", 8 // encoding.bits) as plane:
                levels = b.local("w", vector, tile.vectors)
                with across(b, "v", tile.vectors, lanes) as v:
                    fields = words[v] >> as_word(plane * encoding.bits)
                    fields &= _in_each_byte(2**encoding.bits - 1)
                    b.store(levels, v, fields ^ _in_each_byte(bias) if bias else fields)
                step = (run * encoding.run + word * encoding.fields) // 4 + plane
                with b.unrolled("m", height) as m:
                    a = b.let("a", splat(self.activations[first + m, step], lanes))
                    with across(b, "v", tile.vectors, lanes) as v:
                        b.store(sums, (m, v), product.step(b.target, a, levels[v], sums[m, v]))
        return lambda m, v: cast(product.finish(sums[m, v]), f32), bias

    def _float_products(
        self, panel: Dim, row: Dim, run: Dim, codebook: Buffer | None
    ) -> Callable[[Dim, Dim], Expr]:
        """The sums of a run of one row by vector. Fields take turns at a few chains of them."""
        b, tile, encoding, lanes = self.b, self.tile, self.weights.encoding, self.tile.lanes
        chains = min(max(_SUMS_IN_FLIGHT // tile.vectors, 1), 4)
        chains = 1 << (chains.bit_length() - 1)
        sums = b.local("acc", ScalarType(f32, lanes), chains, tile.vectors)
        with across(b, "i", chains * tile.vectors, lanes) as i:
            b.store(sums, i, 0)
        with b.loop("word", encoding.run // encoding.fields) as word:
            words = self._words(panel, run, word)
            with b.unrolled("field", encoding.fields) as field:
                k = run * encoding.run + word * encoding.fields + field
                a = b.let("a", splat(self.activations[row, k], lanes))
                with across(b, "v", tile.vectors, lanes) as v:
                    if encoding.is_linear:
                        level = _level_in_place(words[v], encoding.shift(field), encoding.bits)
                    else:
                        level = self.weights.level(words[v], field, codebook)
                    at = (field % chains, v)
                    b.store(sums, at, FMA.step(b.target, a, level, sums[at]))
        return lambda _, v: _total([sums[chain, v] for chain in range(chains)])


def _in_each_byte(value: int) -> int:
    return int.from_bytes(bytes([value]) * i32.bytes, signed=True)


def _level_in_place(words: Expr, shift: Dim, bits: int) -> Expr:
    """A level times `2 ** (shift % 16)`. One shift of a word serves all its fields."""
    half = words >> as_word(shift // 16 * 16)
    return cast(half & (as_word(2**bits - 1) << as_word(shift % 16)), f32)


def stream_levels(
    b: KernelBuilder, result: Result, x: Operand, weights: EncodedPanels, tile: Tile
) -> None:
    """A few rows of floats times quantised panels."""
    (rows, depth), encoding = x.shape, weights.encoding
    run, runs = encoding.run, ceil_div(depth, encoding.run)
    # The activations are divided by what `_level_in_place` leaves each level multiplied by.
    shifts = encoding.shift(np.arange(run) % encoding.fields) % 16  # type: ignore[arg-type]
    factors = np.ldexp(np.float32(1), -shifts * encoding.is_linear)
    activations = b.scratch("activations", f32, FEW_ROWS, simplify(runs * run))
    sums = b.scratch("run_sums", f32, FEW_ROWS, runs)
    with b.constant("factors", factors) as table, b.loop("row", rows) as row:
        with b.loop("run", runs) as index:
            values, lanes = _each_run(b, x, row, run, index)
            for position, value in enumerate(values):
                factor = Operand.of(table).vector((position * lanes,), lanes)
                b.store(activations, (row, index * run + position * lanes), value * factor)
            b.store(sums, (row, index), lane_sum(_total(values)))
    by_run = Operand.of(sums).viewed((rows, runs), lambda at: at)
    _Runs(b, result, weights, tile, Operand.of(activations), by_run).emit_few()


def stream_bytes(
    b: KernelBuilder,
    result: Result,
    rows: tuple[Operand, Operand, Operand],
    weights: EncodedPanels,
    tile: Tile,
) -> None:
    """Any number of rows, as `quantize_rows` gives them, times quantised panels."""
    codes, scales, sums = rows
    runs = _Runs(b, result, weights, tile, codes.words(), sums, scales)
    by_row_count(b, codes.shape[0], runs.emit_few, runs.emit_many)
