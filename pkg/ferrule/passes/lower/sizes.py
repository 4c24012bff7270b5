"""Sizes that only a run can tell, and the memory that grows with them."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ferrule.arith import Analyzer, size_of
from ferrule.ir import (
    INDEX,
    Address,
    Allocate,
    Buffer,
    BufferType,
    Builder,
    Call,
    Dim,
    Expr,
    Load,
    ScalarType,
    Storage,
    Symbol,
    TensorType,
    as_expr,
    buffer,
    call_extern,
    cast,
    i64,
    index,
    post_order,
    show,
)
from ferrule.ir.dtypes import u8
from ferrule.ir.machine import GROW, UNKNOWN, Named
from ferrule.ops.control import LARGEST_SIZE


def mentions(node: object, symbols: Collection[Symbol]) -> bool:
    """Whether any of `symbols` occurs in `node`."""
    return bool(symbols) and any(found in symbols for found in post_order(node))


def bytes_of(type_: TensorType) -> Dim:
    """The memory that a tensor takes."""
    return size_of((*type_.shape, type_.dtype.bytes))


def upper_bound(size: Dim) -> Dim:
    """The most that `size` can be, or else an unknown size that names what leaves it open."""
    high = Analyzer().interval(size)[1]
    if math.isfinite(high) and high < LARGEST_SIZE:
        return max(int(high), 0)
    symbols = [node for node in post_order(size) if isinstance(node, Symbol)]
    unbounded = [s for s in symbols if s.high is None or s.high >= LARGEST_SIZE] or symbols
    return unknown(", ".join(symbol.name for symbol in unbounded) or show(size))


def unknown(name: str) -> Expr:
    """A size that stands in a type, but is never computed."""
    return Call(UNKNOWN, (), Named(name), span=None)


@dataclass(frozen=True)
class Stored:
    """A tensor in memory. If that is on the heap, it is grown to fit whatever is copied in."""

    data: Expr
    type: TensorType
    heap: Buffer | None = None

    def part(self, position: Dim, type_: TensorType) -> Stored:
        """One of the tensors of `type_` that lie here one after another."""
        pointer = BufferType(ScalarType(type_.dtype))
        return Stored(Address(self.data, as_expr(position * size_of(type_.shape)), pointer), type_)

    def fill(self, b: Builder, source: Stored, position: Dim = 0) -> None:
        """Copies `source` into a part."""
        self.fill_from(b, source, position * size_of(source.type.shape))

    def fill_from(self, b: Builder, source: Stored, start: Dim) -> None:
        """Copies `source` to the elements from `start` on."""
        size, dtype = bytes_of(source.type), source.type.dtype
        if self.heap is not None:
            reserve(b, self.heap, start * dtype.bytes + size, self.type)
        into = self.part(start, TensorType(dtype, ())).data
        b.evaluate(call_extern("memcpy", into, source.data, size, header="string.h"))


def reserve(b: Builder, heap: Expr, size: Dim, holds: TensorType | None = None) -> None:
    """Grows a heap buffer to `size` bytes, or ends the run."""
    what = f"a tensor of {show(holds)}" if holds else "a size that depends on data"
    b.check(Call(GROW, (heap, as_expr(size))), f"there is no room for {what}")


def define(b: Builder, symbol: Symbol, value: Expr) -> None:
    """Gives `symbol` its value, which must be within its bounds."""
    high = LARGEST_SIZE if symbol.high is None else symbol.high
    message = f"the size {symbol.name!r} must be from {symbol.low} to {high}"
    b.check((value >= symbol.low) & (value <= high), message)
    b.bind(symbol, value)


class DefinedSizes:
    """The data-dependent sizes that one call defines, held in variables while it runs."""

    def __init__(self, b: Builder, symbols: Sequence[Symbol]) -> None:
        self._b = b
        self.variables = {symbol: b.local(f"found_{symbol.name}", INDEX) for symbol in symbols}

    def growing(self, type_: TensorType) -> Stored:
        """Memory for a result that has some of these sizes. Until it is filled, it is empty."""
        heap = buffer("grown", u8, (upper_bound(bytes_of(type_)),), writable=True)
        self._b.emit(Allocate(heap, Storage.HEAP))
        reserve(self._b, heap, 0, type_)
        return Stored(Address(heap, as_expr(0), BufferType(ScalarType(type_.dtype))), type_, heap)

    def read(self, vector: Expr) -> None:
        """Sets each size to an element of a vector."""
        for position, variable in enumerate(self.variables.values()):
            self._b.store(variable, (), cast(Load(vector, as_expr(position)), index))

    def record(self, declared: Sequence[Dim], actual: Sequence[Dim]) -> None:
        """Where a `declared` size is one of these, sets it to the `actual` size on that axis."""
        for size, value in zip(declared, actual, strict=True):
            if isinstance(size, Symbol) and size in self.variables:
                self._b.store(self.variables[size], (), value)

    def current(self, type_: TensorType) -> TensorType:
        """`type_` with the sizes that have been found so far."""

        def now(size: Dim) -> Dim:
            if not isinstance(size, Symbol) or size not in self.variables:
                return size
            define(self._b, copy := size.replace(), self.variables[size][()])
            return copy

        return TensorType(type_.dtype, tuple(map(now, type_.shape)))


def hand_over(b: Builder, name: str, result: Stored, late: Collection[Symbol]) -> list[Buffer]:
    """The two parameters through which `main` says where a result is, and what its shape is."""
    dtype, sizes = result.type.dtype, result.type.shape
    shown = tuple(unknown(_spelled(size)) if mentions(size, late) else size for size in sizes)
    address = Buffer(name, BufferType(BufferType(ScalarType(dtype), shown, writable=False)))
    shape = buffer(f"{name}_shape", i64, (len(sizes),), writable=True)
    b.store(address, (), result.data)
    for axis, size in enumerate(sizes):
        b.store(shape, axis, cast(size, i64))
    return [address, shape]


def _spelled(size: Dim) -> str:
    return size.name if isinstance(size, Symbol) else show(size)
