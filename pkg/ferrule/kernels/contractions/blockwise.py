"""Products that multiply quantised weights as their levels, a run of the depth at a time.

With `p` the sum of a run's products and `s` that of its activations, the run adds
`(p - zero * s) * scale + offset * s`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ferrule.arith import ceil_div, estimate, simplify, size_of, smaller
from ferrule.ir import Buffer, Call, Dim, Expr, ScalarType, cast, f32, i32, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8
from ferrule.ir.machine import TRUNCATE, keep_first, lane_max, lane_sum, splat
from ferrule.kernels.contractions.encoding import (
    PARAMETER_NAMES,
    EncodedPanels,
    across,
    as_word,
    codebook_of,
)
from ferrule.kernels.contractions.streaming import (
    FEW_ROWS,
    PREFETCH_BYTES,
    Streams,
    fetch_ahead,
    write_sums,
    zero_sums,
)
from ferrule.kernels.loops import chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.products import FMA
from ferrule.kernels.tiling import Left, Tile, choose_block

_SUMS_IN_FLIGHT = 8
"""Independent vectors of float sums that keep the multipliers busy."""
_LARGEST_CODE = 127
_SMALLEST_PEAK = 1e-35
"""A run of activations that are all below this counts as zeros, as its scale has no inverse."""


def _each_run(
    b: KernelBuilder, x: Operand, row: Dim, run: int, index: Dim
) -> tuple[list[Expr], int]:
    """The vectors of one run of a row, with zeros past its end, and their lanes."""
    depth, lanes = x.shape[-1], min(b.vector(f32).lanes, run)
    values: list[Expr] = []
    for first in range(0, run, lanes):
        k = index * run + first
        count = None if simplify(depth % run) == 0 else depth - k
        values.append(b.let("x", keep_first(x.vector((row, k), lanes, count), count, 0)))
    return values, lanes


def _total(values: Sequence[Expr], combine: Callable[[Expr, Expr], Expr] = ew.add) -> Expr:
    while len(values) > 1:
        values = [combine(*values[i : i + 2]) for i in range(0, len(values), 2)]
    return values[0]


def quantize_rows(
    b: KernelBuilder, codes: Result, scales: Result, sums: Result, x: Operand, run: int
) -> None:
    """Each run of each row as signed bytes, with their scale and the sum that they stand for."""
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
        scale = scales[row, index] = b.let("scale", peak * (1 / _LARGEST_CODE))
        sums[row, index] = lane_sum(_total(levels)) * scale


@dataclass(frozen=True)
class _Step:
    """One run of the depth of one panel, times `height` rows from `first` on.

    Attributes:
        fetches: Whether it fetches the weights that follow.
    """

    panel: Dim
    run: Dim
    first: Dim
    height: int
    codebook: Buffer | None
    fetches: bool = True


@dataclass(frozen=True)
class _Runs:
    """Rows of activations times quantised panels.

    Attributes:
        activations: `[rows, depth]` floats, or `[rows, depth / 4]` words of bytes.
        sums: `[rows, runs]`, the sum of the numbers that each run of them stands for.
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
        """In tiles of rows, and then the last few one at a time."""
        b, height, rows = self.b, self.tile.rows, self.sums.shape[0]
        tiled = simplify(rows // height * height)
        if tiled != 0:
            with b.when(tiled > 0):
                self._in_tiles(simplify(rows // height))
        if simplify(rows % height) != 0:
            with b.when(tiled < rows):
                self._in_streams(tiled)

    @property
    def _row_cycles(self) -> float:
        """What one row of one panel takes."""
        return estimate(self.sums.shape[1]) * self.weights.encoding.run * self.tile.vectors / 2

    def _in_tiles(self, count: Dim) -> None:
        b, tile, codes = self.b, self.tile, self.weights.codes
        row_bytes = estimate(self.activations.shape[-1]) * self.activations.dtype.bytes
        weight_bytes = estimate(size_of(codes.shape)) * codes.dtype.bytes
        most, _ = choose_block(b.target, Left.READ, row_bytes * tile.rows, weight_bytes)
        blocks, tiles = chunks(count, most)
        cycles = min(estimate(count), tiles) * tile.rows * self._row_cycles
        with tasks(b, (blocks, codes.shape[0]), cycles) as (block, panel):
            panel, start = b.let("panel", panel), b.let("start", block * tiles)
            with b.loop("tile", smaller(count, start + tiles), start=start) as t:
                first, reach = t * tile.rows, codes.shape[0] * tile.columns
                totals = self._zeros(tile.rows)
                with self._runs() as (run, codebook):
                    self._add_run(totals, 0, _Step(panel, run, first, tile.rows, codebook))
                write_sums(b, self.result, totals, tile, lambda m: (first + m, panel), reach)

    def _in_streams(self, first: Dim) -> None:
        """The rows from `first` on. A decoder's step has no others."""
        b, streams = self.b, Streams.of(self.b.target, self.weights.codes.shape[0], self.tile)
        with (
            tasks(b, (streams.tasks,), streams.count * self._row_cycles) as (task,),
            b.loop("row", self.sums.shape[0], start=first) as row,
        ):
            totals = self._zeros(streams.count)
            with self._runs() as (run, codebook), b.loop("s", streams.count) as s:
                panel = b.let("panel", streams.panel(task, s))
                step = _Step(panel, run, row, 1, codebook, fetches=streams.needs_fetching)
                self._add_run(totals, s, step)
            streams.write(b, self.result, totals, self.tile, row, task)

    def _zeros(self, rows: int) -> Buffer:
        vector = ScalarType(f32, self.tile.lanes)
        return zero_sums(self.b, "totals", vector, rows, self.tile.vectors)

    @contextmanager
    def _runs(self) -> Iterator[tuple[Dim, Buffer | None]]:
        """The loop over the depth, and the codebook."""
        with (
            codebook_of(self.b, self.weights.encoding) as codebook,
            self.b.loop("run", self.sums.shape[1]) as run,
        ):
            yield run, codebook

    def _add_run(self, totals: Buffer, top: Dim, step: _Step) -> None:
        """Adds a step's products to the rows of `totals` from `top` on."""
        b, tile, run = self.b, self.tile, step.run
        if step.fetches:
            self._fetch_parameters(step.panel, run)
        if tile.product is FMA:
            product, bias = self._float_products(step), 0
        else:
            product, bias = self._byte_products(step)
        with across(b, "v", tile.vectors, tile.lanes) as v:
            k = run * self.weights.encoding.run
            found = self.weights.parameters_at(step.panel, k, v * tile.lanes, tile.lanes)
            scale, zero, *offset = map(b.let, PARAMETER_NAMES, found)
            with b.unrolled("m", step.height) as m:
                total: Expr = totals[top + m, v]
                run_sum, shift = self.sums[step.first + m, run], bias - zero if bias else -zero
                for term in offset:
                    total = ew.fma(term, run_sum, total)
                if self.scales is None:
                    steps = ew.fma(shift, run_sum, product(m, v))
                else:
                    steps = ew.fma(product(m, v), self.scales[step.first + m, run], shift * run_sum)
                b.store(totals, (top + m, v), ew.fma(steps, scale, total))

    def _fetch_parameters(self, panel: Dim, run: Dim) -> None:
        encoding = self.weights.encoding
        for parameter in (p for p in self.weights.parameters if p.shape):
            start = parameter.address((panel, run * encoding.run // encoding.block, 0))
            fetch_ahead(self.b, start, self.tile.columns, PREFETCH_BYTES // 4)

    def _words(self, step: _Step, word: Dim) -> Buffer:
        """One row of a panel, which holds a word's fields of depth."""
        b, tile, encoding = self.b, self.tile, self.weights.encoding
        row = self.weights.codes.part(
            (step.panel, step.run * encoding.run // encoding.fields + word)
        )
        if step.fetches:
            fetch_ahead(b, row.address((0,)), tile.columns)
        words = b.local("codes", ScalarType(i32, tile.lanes), tile.vectors)
        with across(b, "v", tile.vectors, tile.lanes) as v:
            b.store(words, v, row.vector((v * tile.lanes,), tile.lanes))
        return words

    def _byte_products(self, step: _Step) -> tuple[Callable[[Dim, Dim], Expr], int]:
        """A run's sums by row and vector, and what was taken off each level to make it signed."""
        b, tile, encoding, lanes = self.b, self.tile, self.weights.encoding, self.tile.lanes
        product, vector = tile.product, ScalarType(i32, lanes)
        bias = 128 if encoding.bits == 8 and product.right is i8 else 0
        sums = zero_sums(b, "acc", vector, step.height, tile.vectors)
        with across(b, "word", encoding.run // encoding.fields, lanes) as word:
            words = self._words(step, word)
            with b.unrolled("plane", 8 // encoding.bits) as plane:
                levels = b.local("w", vector, tile.vectors)
                with across(b, "v", tile.vectors, lanes) as v:
                    fields = words[v] >> as_word(plane * encoding.bits)
                    fields &= _in_each_byte(2**encoding.bits - 1)
                    b.store(levels, v, fields ^ _in_each_byte(bias) if bias else fields)
                k = (step.run * encoding.run + word * encoding.fields) // 4 + plane
                with b.unrolled("m", step.height) as m:
                    a = b.let("a", splat(self.activations[step.first + m, k], lanes))
                    with across(b, "v", tile.vectors, lanes) as v:
                        b.store(sums, (m, v), product.step(b.target, a, levels[v], sums[m, v]))
        return lambda m, v: cast(product.finish(sums[m, v]), f32), bias

    def _float_products(self, step: _Step) -> Callable[[Dim, Dim], Expr]:
        """The sums of a run of one row by vector. Fields take turns at a few chains of them."""
        b, tile, encoding, lanes = self.b, self.tile, self.weights.encoding, self.tile.lanes
        chains = min(max(_SUMS_IN_FLIGHT // tile.vectors, 1), 4)
        chains = 1 << (chains.bit_length() - 1)
        sums = zero_sums(b, "acc", ScalarType(f32, lanes), chains, tile.vectors)
        with b.loop("word", encoding.run // encoding.fields) as word:
            words = self._words(step, word)
            with b.unrolled("field", encoding.fields) as field:
                k = step.run * encoding.run + word * encoding.fields + field
                a = b.let("a", splat(self.activations[step.first, k], lanes))
                with across(b, "v", tile.vectors, lanes) as v:
                    if encoding.is_linear:
                        level = _level_in_place(words[v], encoding.shift(field), encoding.bits)
                    else:
                        level = self.weights.level(words[v], field, step.codebook)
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
    shifts = np.array([encoding.shift(k % encoding.fields) % 16 for k in range(run)])
    factors = np.ldexp(np.float32(1), -shifts) if encoding.is_linear else np.ones(run, np.float32)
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
