"""Operators that add rows to a cache, such as a decoder's keys and values."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule.arith import can_prove, estimate, larger, size_of, smaller, unflatten
from ferrule.ir import Array, Dim, Expr, Shape, TensorType, as_expr, cast, i64, index, literal, show
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator, with_item
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.views import Requirements, static


class _RowWriter(Operator):
    """Takes old rows, new rows, and a vector with the row at which each sample's new ones start.

    Rows lie along `axis`, and samples along the first. One start may stand for all. After the new
    rows come zeros, up to `length`, and whatever would lie beyond that is dropped.
    """

    axis: int
    length: Dim

    def requires(self, old: Expr, new: Expr, starts: Expr) -> Requirements:
        mismatch = f"cannot add rows of {show(new.shape)} to a cache of {show(old.shape)}"
        for axis, (own, given) in enumerate(zip(old.shape, new.shape, strict=True)):
            if axis != self.axis:
                yield ew.equal(own, given), mismatch
        if starts.shape != (1,):
            yield ew.equal(starts.shape[0], new.shape[0]), "expected a start for each sample"

    def _check(self, old: Expr, new: Expr, starts: Expr) -> None:
        expect(0 <= self.axis < old.rank == new.rank, f"expected tensors with an axis {self.axis}")
        fits = starts.rank == 1 and (self.axis > 0 or starts.shape == (1,))
        expect(fits and starts.dtype is i64, "expected a start for each sample")
        for condition, message in self.requires(old, new, starts):
            expect(not can_prove(~as_expr(condition)), message)

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def _evaluate_into(self, result: Array, old: Array, new: Array, starts: Array) -> Array:
        (length,) = static((self.length,))
        for sample, given in enumerate(starts.tolist()):
            part = slice(None) if len(starts) == 1 else slice(sample, sample + 1)
            rows, past, added = (np.moveaxis(x[part], self.axis, 0) for x in (result, old, new))
            start = min(max(given, 0), len(past), length)
            rows[:start], rows[start:length] = past[:start], 0
            rows[start : min(start + len(added), length)] = added[: length - start]
        return result

    @contextmanager
    def _writing_new(
        self,
        b: KernelBuilder,
        result: Result,
        old: Operand,
        new: Operand,
        starts: Operand,
        rows: Dim,
    ) -> Iterator[tuple[Shape, Dim]]:
        """Writes the new rows, in a task for each position on the outer axes.

        Inside the task, it yields that position and the first new row. `rows` estimates the work.
        """
        outer, inner = new.shape[: self.axis], new.shape[self.axis + 1 :]
        with tasks(b, outer, estimate(rows * size_of(inner)) / 4) as at:
            given = cast(starts.stretched(at[:1] or (0,)), index)
            most = smaller(old.shape[self.axis], self.length)
            start = b.let("start", smaller(larger(given, 0), most))
            stop = b.let("stop", smaller(start + new.shape[self.axis], self.length))
            yield at, start
            _copy_rows(b, result.part(at), new.part(at), start, stop)
            zeros = Operand(new.type, lambda _: literal(0, new.dtype))
            _copy_rows(b, result.part(at), zeros.part(at), stop, self.length)


def _copy_rows(b: KernelBuilder, result: Result, source: Operand, start: Dim, stop: Dim) -> None:
    """Writes the first rows of `source` to the rows from `start` up to `stop`."""
    inner = source.shape[1:]
    with b.loop("row", stop - start) as row, b.vectorized("i", size_of(inner)) as i:
        result[(start + row, *unflatten(i, inner))] = source[(row, *unflatten(i, inner))]


@operator("extend", epilogue=False)
class Extend(_RowWriter):
    """A tensor of `length` rows, which has the old ones up to the start."""

    def infer(self, old: Expr, new: Expr, starts: Expr) -> TensorType:
        self._check(old, new, starts)
        return TensorType(common_dtype((old, new)), with_item(new.shape, self.axis, self.length))

    def evaluate(self, old: Array, new: Array, starts: Array) -> Array:
        shape = static(with_item(new.shape, self.axis, self.length))
        return self._evaluate_into(np.empty(shape, new.dtype), old, new, starts)

    def emit(
        self, b: KernelBuilder, result: Result, old: Operand, new: Operand, starts: Operand
    ) -> None:
        with self._writing_new(b, result, old, new, starts, self.length) as (at, start):
            _copy_rows(b, result.part(at), old.part(at), 0, start)


@operator("append", epilogue=False)
class Append(_RowWriter):
    """The cache, with the new rows in it. Those from `length` on are its spare room.

    Its kernel copies nothing, so the call must be a result of `main` whose memory is the cache's.
    Whoever makes the cache gives it room for `length` rows.
    """

    def infer(self, cache: Expr, new: Expr, starts: Expr) -> TensorType:
        self._check(cache, new, starts)
        return TensorType(common_dtype((cache, new)), cache.shape)

    def evaluate(self, cache: Array, new: Array, starts: Array) -> Array:
        return self._evaluate_into(cache.copy(), cache, new, starts)

    def emit(
        self, b: KernelBuilder, result: Result, cache: Operand, new: Operand, starts: Operand
    ) -> None:
        with self._writing_new(b, result, cache, new, starts, new.shape[self.axis]):
            pass


@operator("first_rows", view=True)
class FirstRows(Operator):
    """The rows of a cache that are in use. Unlike a slice, no pass moves work to before it."""

    axis: int
    count: Dim

    def infer(self, cache: Expr) -> TensorType:
        expect(0 <= self.axis < cache.rank, f"expected a tensor with an axis {self.axis}")
        return TensorType(cache.dtype, with_item(cache.shape, self.axis, self.count))

    def evaluate(self, cache: Array) -> Array:
        return cache.take(range(*static((self.count,))), self.axis)

    def element(self, at: Shape, cache: Operand) -> Expr:
        return cache[at]


for _op in (Extend.op, Append.op):
    _op.set(KEEPS_NARROW, True)
