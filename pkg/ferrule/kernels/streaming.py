"""Products that widen narrow weights in registers, on their one way from memory to the sums.

Quantised weights are multiplied a run at a time as their levels. With `p` the sum of a run's
products and `s` that of its activations, the run adds `(p - zero * s) * scale + offset * s`.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div, estimate, simplify, smaller
from ferrule.ir import (
    Address,
    Buffer,
    Call,
    Dim,
    Expr,
    ScalarType,
    as_expr,
    cast,
    f32,
    i32,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8
from ferrule.ir.machine import PREFETCH, TRUNCATE, keep_first, lane_max, lane_sum, splat, vector_of
from ferrule.kernels.encoding import PARAMETER_NAMES, EncodedPanels, across, as_word, codebook_of
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA
from ferrule.kernels.tiling import CACHE_LINE, Tile

_SUMS_IN_FLIGHT = 8
"""Independent vectors of float sums that keep the multipliers busy."""
_PREFETCH_BYTES = 4096
"""How far ahead of the arithmetic weights are fetched."""
_LARGEST_CODE = 127
_SMALLEST_PEAK = 1e-35
"""A run of activations that are all below this counts as zeros, as its scale has no inverse."""


def _prefetch(b: KernelBuilder, start: Address, elements: int, distance: int) -> None:
    """Fetches as many elements as are about to be read from `start`, `distance` bytes further."""
    size = start.dtype.bytes
    if not b.target.vector_bytes:
        return
    with b.unrolled("line", -(-elements * size // CACHE_LINE)) as line:
        ahead = (distance + line * CACHE_LINE) // size
        b.evaluate(Call(PREFETCH, (start.replace(index=start.index + ahead),)))


def _write(b: KernelBuilder, result: Result, sums: Buffer, row: Dim, column: Dim) -> None:
    """Writes `[rows, vectors]` of sums, of which the last columns may not exist."""
    (rows, vectors), lanes, columns = sums.shape, sums[0].lanes, result.shape[-1]
    with b.loop("m", rows) as m, b.loop("v", vectors) as v:
        first = column + v * lanes
        whole = simplify(columns % (vectors * lanes)) == 0
        result.write_vector(b, (row + m, first), sums[m, v], None if whole else columns - first)


def stream_floats(b: KernelBuilder, result: Result, x: Operand, codes: Operand, tile: Tile) -> None:
    """A few rows times panels of floats. Each sum is taken in order of depth, as in a tile.

    One row of one panel has too few sums to hide their latency, so a task takes several panels.
    """
    (rows, depth), panels, lanes = x.shape, codes.shape[0], tile.lanes
    groups, count = chunks(panels, max(_SUMS_IN_FLIGHT // tile.vectors, 1))
    step_bytes = tile.columns * codes.dtype.bytes
    turn = max(CACHE_LINE // step_bytes, 1)
    turn = turn if simplify(depth % turn) == 0 else 1
    cycles = estimate(depth) * count * step_bytes / 8
    with tasks(b, (groups,), cycles) as (group,), b.loop("row", rows) as row:
        sums = b.local("acc", ScalarType(f32, lanes), 1, count * tile.vectors)
        with across(b, "v", count * tile.vectors, lanes) as v:
            b.store(sums, v, 0)

        def panel(p: Dim) -> Dim:
            return smaller(group * count + p, panels - 1)

        with b.loop("k", depth // turn) as outer:
            with b.unrolled("p", count) as p:
                # What is fetched is the same place in the next task's panels.
                start = codes.address((panel(p), outer * turn, 0))
                _prefetch(b, start, turn * tile.columns, count * estimate(depth) * step_bytes)
            with b.unrolled("step", turn) as step:
                k = outer * turn + step
                a = b.let("a", splat(x[row, k], lanes))
                with b.unrolled("p", count) as p, across(b, "v", tile.vectors, lanes) as v:
                    w = vector_of(lambda i: cast(codes[panel(p), k, v * lanes + i], f32), lanes)
                    at = p * tile.vectors + v
                    b.store(sums, at, FMA.step(b.target, a, w, sums[at]))
        _write(b, result, _saved(b, sums), row, group * count * tile.columns)


def _saved(b: KernelBuilder, sums: Buffer) -> Buffer:
    """A copy that a rolled loop may index, so that `sums` itself can stay in registers."""
    (rows, vectors), element = sums.shape, sums.type.element
    assert isinstance(rows, int)
    assert isinstance(vectors, int)
    copy = b.local("sums", element, rows, vectors)
    with across(b, "i", rows * vectors, sums[0].lanes) as i:
        b.store(copy, i, sums[i])
    return copy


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
    """Rows of activations times quantised panels, in tiles of `tile.rows` and then row by row.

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

    def emit(self) -> None:
        b, height, (rows, runs) = self.b, self.tile.rows, self.sums.shape
        row_bytes = estimate(self.activations.shape[-1]) * self.activations.dtype.bytes
        # A block of rows stays in the second cache while every panel passes over it.
        most = max(b.target.l2_bytes // 2 // (row_bytes * height), 1)
        blocks, tiles = chunks(ceil_div(rows, height), most)
        steps = estimate(runs) * self.weights.encoding.run / 4
        cycles = min(estimate(rows), tiles * height) * steps * self.tile.vectors
        with tasks(b, (blocks, self.weights.codes.shape[0]), cycles) as (block, panel):
            panel, first = b.let("panel", panel), b.let("first", block * (tiles * height))
            count = b.let("count", smaller(rows - first, tiles * height))
            with b.loop("tile", count // height) as t:
                self._one_tile(panel, first + t * height, height)
            if height > 1 and simplify(rows % height) != 0:
                with b.loop("row", count, start=count // height * height) as row:
                    self._one_tile(panel, first + row, 1)

    def _one_tile(self, panel: Dim, first: Dim, height: int) -> None:
        b, tile, weights = self.b, self.tile, self.weights
        encoding, lanes = weights.encoding, tile.lanes
        totals = b.local("totals", ScalarType(f32, lanes), height, tile.vectors)
        with across(b, "i", height * tile.vectors, lanes) as i:
            b.store(totals, i, 0)
        words = encoding.run // encoding.fields
        with codebook_of(b, encoding) as codebook, b.loop("run", self.sums.shape[1]) as run:
            k = run * encoding.run
            start = weights.codes.address((panel, run * words, 0))
            _prefetch(b, start, words * tile.columns, _PREFETCH_BYTES)
            for parameter in (p for p in weights.parameters if p.shape):
                start = parameter.address((panel, k // encoding.block, 0))
                _prefetch(b, start, tile.columns, _PREFETCH_BYTES // 4)
            if tile.product is FMA:
                product, bias = self._float_products(panel, first, run, codebook), 0
            else:
                product, bias = self._byte_products(panel, first, run, height)
            with across(b, "v", tile.vectors, lanes) as v:
                found = weights.parameters_at(panel, k, v * lanes, lanes)
                scale, zero, *offset = map(b.let, PARAMETER_NAMES, found)
                with b.unrolled("m", height) as m:
                    total, at = totals[m, v], (first + m, run)
                    unit = as_expr(1.0) if self.scales is None else self.scales[at]
                    for term in offset:
                        total = ew.fma(term, self.sums[at] * unit, total)
                    steps = ew.fma(bias - zero, self.sums[at], product(m, v))
                    b.store(totals, (m, v), ew.fma(steps, scale * unit, total))
        _write(b, self.result, _saved(b, totals), first, panel * tile.columns)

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
    b: KernelBuilder, result: Result, x: Operand, weights: EncodedPanels, tile: Tile, most: int
) -> None:
    """At `most` a few rows of floats times quantised panels."""
    (rows, depth), encoding = x.shape, weights.encoding
    run, runs = encoding.run, ceil_div(depth, encoding.run)
    # The activations are divided by what `_level_in_place` leaves each level multiplied by.
    shifts = encoding.shift(np.arange(run) % encoding.fields) % 16  # type: ignore[arg-type]
    factors = np.ldexp(np.float32(1), -shifts * encoding.is_linear)
    activations = b.scratch("activations", f32, most, simplify(runs * run))
    sums = b.scratch("run_sums", f32, most, runs)
    with b.constant("factors", factors) as table, b.loop("row", rows) as row:
        with b.loop("run", runs) as index:
            values, lanes = _each_run(b, x, row, run, index)
            for position, value in enumerate(values):
                factor = Operand.of(table).vector((position * lanes,), lanes)
                b.store(activations, (row, index * run + position * lanes), value * factor)
            b.store(sums, (row, index), lane_sum(_total(values)))
    by_run = Operand.of(sums).viewed((rows, runs), lambda at: at)
    _Runs(b, result, weights, tile.replace(rows=1), Operand.of(activations), by_run).emit()


def stream_bytes(
    b: KernelBuilder,
    result: Result,
    rows: tuple[Operand, Operand, Operand],
    weights: EncodedPanels,
    tile: Tile,
) -> None:
    """Any number of rows, as `quantize_rows` gives them, times quantised panels."""
    codes, scales, sums = rows
    _Runs(b, result, weights, tile, codes.words(), sums, scales).emit()
