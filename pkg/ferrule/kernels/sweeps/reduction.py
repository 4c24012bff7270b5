"""Reductions over axes, and of one row.

A long sum is cut into pieces of a fixed length, whose totals are added in `f64`. Its error then
doesn't grow with its length, and threads can share the pieces without changing any bit.
"""

from __future__ import annotations

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from ferrule.arith import (
    can_prove,
    ceil_div,
    estimate,
    larger,
    simplify,
    size_of,
    smaller,
    unflatten,
)
from ferrule.ir import (
    Buffer,
    Dim,
    DType,
    Expr,
    ScalarType,
    Shape,
    Var,
    as_expr,
    cast,
    f64,
    literal,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import keep_first, lane, lane_max, lane_sum
from ferrule.kernels.instructions import swap_lanes
from ferrule.kernels.loops import axis_names, chunk_length, chunks, nest, tasks, vectors
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.elementwise import inner_axes
from ferrule.target.embedded import is_microcontroller

_Tensor = TypeVar("_Tensor", Operand, Result)

_CHAINS = 4
"""Independent accumulators, which hide the latency of an addition and slow the growth of error."""
_WIDEST_STRIP = 4096
"""The bytes of a row that are read together, where narrower strips would defeat prefetching."""
_MOST_STREAMS = 16
"""How many rows a CPU can follow at once."""
_LONGEST_CHAIN = 128
"""The steps of one accumulator in a piece. A sum of so many equal floats can be 4e-6 off."""


@dataclass(frozen=True)
class Monoid:
    """An associative function and the value that it leaves others unchanged with."""

    combine: Callable[[Expr, Expr], Expr]
    identity: float

    def drifts(self, dtype: DType) -> bool:
        """Whether the error of a long chain is worth keeping down."""
        return self.combine is ew.add and dtype.is_float

    def across_lanes(self, vector: Expr) -> Expr:
        """The lanes of `vector`, combined."""
        if vector.dtype.is_float and self.combine in (ew.add, ew.maximum):
            return lane_sum(vector) if self.combine is ew.add else lane_max(vector)
        for level in reversed(range(vector.lanes.bit_length() - 1)):
            codes = swap_lanes(ew.bitcast(vector, vector.dtype.storage), 1 << level)
            vector = self.combine(vector, ew.bitcast(codes, vector.dtype))
        return lane(vector, 0)


SUM = Monoid(ew.add, 0)

Reader = Callable[[Dim, Dim | None], Expr]
"""Gives the vector at a position in a row, of which only `count` lanes may exist."""
_Strip = Callable[[Dim], Expr]
"""Gives each of the few vectors that are reduced side by side."""


def reduce(
    b: KernelBuilder, result: Result, x: Operand, axes: tuple[int, ...], monoid: Monoid
) -> None:
    """Combines `x` over `axes`, which stay in the result with size 1."""
    rank, is_along_rows = len(x.shape), len(x.shape) - 1 in axes
    # The last axes are one if all are reduced or all kept, which makes for longer rows.
    others = [axis for axis in range(rank) if (axis in axes) != is_along_rows]
    merged, contiguous = inner_axes(x, rank - 1 - max(others, default=-1))
    if contiguous and merged > 1 and 0 not in x.shape:
        x, result = _with_one_last_axis(x, merged), _with_one_last_axis(result, merged)
        axes = tuple(axis for axis in axes if axis <= rank - merged)
    if is_along_rows and has_short_rows(b, x) and len(x.shape) - 2 not in axes:
        x, result = swapped(x), swapped(result)
        axes, is_along_rows = (*axes[:-1], axes[-1] - 1), False
    kind = _AlongRows if is_along_rows else _DownColumns
    kind(b, result, x, axes, monoid).emit()


def has_short_rows(b: KernelBuilder, x: Operand) -> bool:
    """Whether a vector is better filled with one element of each of several rows."""
    (*outer, length), lanes = x.shape, b.vector(x.dtype).lanes
    is_short = isinstance(length, int) and 0 < length < lanes
    return is_short and bool(outer) and estimate(outer[-1]) >= lanes


def swapped(tensor: _Tensor) -> _Tensor:
    """The view whose last two axes have changed places."""

    def swap(items: Shape) -> Shape:
        return (*items[:-2], items[-1], items[-2])

    return tensor.viewed(swap(tensor.shape), swap)


def _with_one_last_axis(tensor: _Tensor, merged: int) -> _Tensor:
    inner: Shape = tensor.shape[-merged:]
    shape: Shape = (*tensor.shape[:-merged], size_of(inner))
    return tensor.viewed(shape, lambda at: (*at[:-1], *unflatten(at[-1], inner)))


class _Reduction(ABC):
    """Sees its input as rows, each at a position on the kept axes and a step on the others."""

    def __init__(
        self, b: KernelBuilder, result: Result, x: Operand, axes: tuple[int, ...], monoid: Monoid
    ) -> None:
        self.b, self.result, self.x, self.monoid = b, result, x, monoid
        outer = range(len(x.shape) - 1)
        kept, summed = [a for a in outer if a not in axes], [a for a in outer if a in axes]
        self._order = kept + summed
        self._kept, self.summed = (tuple(x.shape[a] for a in part) for part in (kept, summed))
        self.vector, self.length = b.vector(x.dtype), x.shape[-1]
        self.width = _CHAINS * self.vector.lanes

    @abstractmethod
    def strips(self) -> tuple[Dim, int, int]:
        """Into how many strips a row of the result is cut, of how many vectors and lanes."""

    @abstractmethod
    def pieces(self) -> tuple[Dim, Shape]:
        """How many steps an accumulator would take over a strip, and the pieces that limit it."""

    @abstractmethod
    def fold(self, row: Shape, strip: Dim, piece: Shape) -> _Strip:
        """Combines one piece, or everything if the piece is `()`."""

    @abstractmethod
    def write(self, row: Shape, strip: Dim, values: _Strip) -> None:
        """Writes a strip of the result."""

    def emit(self) -> None:
        b, dtype, (chain, grid) = self.b, self.x.dtype, self.pieces()
        strips, count, lanes = self.strips()
        cycles = estimate(chain) * max(count, _CHAINS)
        read: Callable[[Shape, Dim, Shape], _Strip] = self.fold
        if estimate(chain) > _LONGEST_CHAIN and b.target.vector_bytes:
            # Pieces are tasks, in the order of memory.
            totals = b.scratch("totals", dtype, *self._kept, *grid, strips, count * lanes)
            with tasks(b, totals.shape[:-1], _LONGEST_CHAIN * max(count, _CHAINS)) as at:
                values = self.fold(at[: len(self._kept)], at[-1], at[len(self._kept) : -1])
                with _each(b, count) as v:
                    b.store(totals, (*at, v * lanes), values(v))

            def stored(row: Shape, strip: Dim, piece: Shape) -> _Strip:
                return lambda v: Operand.of(totals).vector((*row, *piece, strip, v * lanes), lanes)

            read, cycles = stored, estimate(size_of(grid)) * count * 4
        elif not self.monoid.drifts(dtype) or can_prove(as_expr(chain) <= _LONGEST_CHAIN):
            grid = ()
        with tasks(b, (*self._kept, strips), cycles) as at:
            row, strip = at[:-1], at[-1]
            self.write(row, strip, self._total(grid, functools.partial(read, row, strip)))

    def _total(self, grid: Shape, read: Callable[[Shape], _Strip]) -> _Strip:
        """The pieces, combined in order."""
        if not grid:
            return read(())
        b, monoid, dtype, (_, count, lanes) = self.b, self.monoid, self.x.dtype, self.strips()
        wide = f64 if monoid.drifts(dtype) else dtype
        totals = b.local("total", ScalarType(wide, lanes), count)
        with _each(b, count) as v:
            b.store(totals, v, literal(monoid.identity, wide))
        with nest(b, ("band", "part")[: len(grid)], grid) as piece:
            values = read(piece)
            with _each(b, count) as v:
                b.store(totals, v, monoid.combine(totals[v], cast(values(v), wide)))
        return lambda v: b.let("value", cast(totals[v], dtype))

    def position(self, row: Shape, step: Shape = ()) -> Shape:
        """Where a row is on all axes but the last. With no step, where it is in the result."""
        by_axis = dict(itertools.zip_longest(self._order, (*row, *step), fillvalue=0))
        return tuple(by_axis[axis] for axis in sorted(by_axis))

    @contextmanager
    def steps(self, piece: Shape, height: Dim) -> Iterator[Shape]:
        """Loops over the steps of a piece, which are a band of `height`."""
        if not piece:
            with nest(self.b, axis_names(len(self.summed)), self.summed) as step:
                yield step
            return
        stop = smaller((piece[0] + 1) * height, size_of(self.summed))
        with self.b.loop("step", stop, start=piece[0] * height) as flat:
            yield unflatten(flat, self.summed)


class _AlongRows(_Reduction):
    """The last axis is reduced. A piece is some whole rows, or a part of one."""

    def strips(self) -> tuple[Dim, int, int]:
        return 1, 1, 1

    def _steps_a_row(self) -> Dim:
        """Those of the first accumulator, which takes all that is short of a whole step."""
        return self.length // self.width + ceil_div(self.length % self.width, self.vector.lanes)

    def _height(self) -> Dim:
        return larger(_LONGEST_CHAIN // larger(self._steps_a_row(), 1), 1) if self.summed else 1

    def pieces(self) -> tuple[Dim, Shape]:
        rows, parts = size_of(self.summed), ceil_div(self.length, _LONGEST_CHAIN * self.width)
        return rows * self._steps_a_row(), (ceil_div(rows, self._height()), parts)

    def fold(self, row: Shape, strip: Dim, piece: Shape) -> _Strip:
        b, lanes, longest = self.b, self.vector.lanes, _LONGEST_CHAIN * self.width
        first = piece[1] * longest if piece else 0
        length = (
            b.let("count", chunk_length(self.length, piece[1], longest)) if piece else self.length
        )
        chains = _start(b, "partial", self.vector, self.monoid)
        with self.steps(piece, self._height()) as step:
            elements = self.x.part(self.position(row, step))
            _accumulate(
                b,
                chains,
                self.monoid,
                length,
                lambda i, count: elements.vector((first + i,), lanes, count),
            )
        total = _finish(b, chains, self.monoid)
        return lambda _: total

    def write(self, row: Shape, strip: Dim, values: _Strip) -> None:
        self.result[(*self.position(row), 0)] = values(0)


class _DownColumns(_Reduction):
    """The last axis is kept. A piece is a band of rows."""

    def strips(self) -> tuple[Dim, int, int]:
        lanes, most, size = self.vector.lanes, _CHAINS, self.x.dtype.bytes
        is_long = isinstance(self.length, int) and 2 * self.length * size >= _WIDEST_STRIP
        is_far = estimate(size_of(self.x.shape)) * size > self.b.target.l2_bytes // 2
        has_room = lanes > 1 and not is_microcontroller(self.b.target)
        if has_room and is_long and is_far and estimate(size_of(self.summed)) > _MOST_STREAMS:
            most = _WIDEST_STRIP // (lanes * size)
        strips, count = chunks(ceil_div(self.length, lanes), most)
        return strips, count, lanes

    def pieces(self) -> tuple[Dim, Shape]:
        rows = size_of(self.summed)
        return rows, (ceil_div(rows, _LONGEST_CHAIN),)

    def _vectors(self, strip: Dim) -> Iterator[tuple[Dim, Dim, Dim | None]]:
        """Gives each vector of a strip with its first column and, if that may be few, its lanes."""
        _, count, lanes = self.strips()
        ragged = simplify(self.length % (count * lanes)) != 0
        with _each(self.b, count) as v:
            first = (strip * count + v) * lanes
            yield v, first, self.length - first if ragged else None

    def fold(self, row: Shape, strip: Dim, piece: Shape) -> _Strip:
        chains = _start(self.b, "partial", self.vector, self.monoid, self.strips()[1])
        with self.steps(piece, _LONGEST_CHAIN) as step:
            for v, first, count in self._vectors(strip):
                value = self.x.vector((*self.position(row, step), first), self.vector.lanes, count)
                self.b.store(chains, v, self.monoid.combine(chains[v], value))
        return chains.__getitem__

    def write(self, row: Shape, strip: Dim, values: _Strip) -> None:
        for v, first, count in self._vectors(strip):
            self.result.write_vector(self.b, (*self.position(row), first), values(v), count)


def fold_row(
    b: KernelBuilder, name: str, vector: ScalarType, monoid: Monoid, length: Dim, read: Reader
) -> Expr:
    """Combines a row of `length` elements, within one task."""

    def piece(first: Dim, count: Dim) -> Expr:
        chains = _start(b, name, vector, monoid)
        _accumulate(b, chains, monoid, count, lambda i, lanes: read(first + i, lanes))
        return _finish(b, chains, monoid)

    longest = _LONGEST_CHAIN * _CHAINS * vector.lanes
    if not monoid.drifts(vector.dtype) or can_prove(as_expr(length) <= longest):
        return piece(0, length)
    total = b.variable("total", literal(0, f64))
    with b.loop("piece", ceil_div(length, longest)) as at:
        count = b.let("count", chunk_length(length, at, longest))
        b.store(total, (), total[()] + cast(piece(at * longest, count), f64))
    return cast(total[()], vector.dtype)


def _each(b: KernelBuilder, vectors: int) -> AbstractContextManager[Var]:
    """A loop over accumulators. Unrolling it keeps a few of them in registers."""
    return b.unrolled("v", vectors) if vectors <= _CHAINS else b.loop("v", vectors)


def _start(
    b: KernelBuilder, name: str, vector: ScalarType, monoid: Monoid, count: int = _CHAINS
) -> Buffer:
    chains = b.local(name, vector, count)
    with _each(b, count) as v:
        b.store(chains, v, literal(monoid.identity, vector.dtype))
    return chains


def _accumulate(
    b: KernelBuilder, chains: Buffer, monoid: Monoid, length: Dim, read: Reader
) -> None:
    lanes = chains[0].lanes
    width = _CHAINS * lanes
    blocks = simplify(length // width)
    if blocks != 0:
        with b.loop("block", blocks) as block, b.unrolled("v", _CHAINS) as v:
            b.store(chains, v, monoid.combine(chains[v], read(block * width + v * lanes, None)))
    for i, count in vectors(b, "i", length % width, lanes):
        value = keep_first(read(blocks * width + i, count), count, monoid.identity)
        b.store(chains, 0, monoid.combine(chains[0], value))


def _finish(b: KernelBuilder, chains: Buffer, monoid: Monoid) -> Expr:
    pairs = (monoid.combine(chains[v], chains[v + 1]) for v in range(0, _CHAINS, 2))
    return monoid.across_lanes(b.let("combined", functools.reduce(monoid.combine, pairs)))
