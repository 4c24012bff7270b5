"""Operators that index one tensor by another.

Indices are checked by `wrap_indices`. The others take indices that have been through it, which
leaves them as plain index expressions, free to fuse. One kernel does both, for speed.
"""

from __future__ import annotations

import numpy as np

from ferrule.arith import can_prove, ceil_div, estimate, same, size_of
from ferrule.errors import RunError
from ferrule.ir import (
    Array,
    Call,
    Dim,
    Expr,
    Shape,
    TensorType,
    as_expr,
    boolean,
    cast,
    i64,
    index,
    literal,
    show,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.loops import axis_names, chunk_length, nest, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.elementwise import copy
from ferrule.ops.creation import full, iota
from ferrule.ops.machinery.attributes import READS_NARROW, REPEATS_ROWS, Access
from ferrule.ops.machinery.declaration import Operator, expect, normal_axis, operator, with_item
from ferrule.ops.machinery.narrow import KEEPS_NARROW
from ferrule.ops.reductions import Reducer
from ferrule.ops.views import Broadcast, Requirements, move_axis, reshape, static, transpose
from ferrule.target import Target

_MANY_INDICES = 4096
_CHUNK = 2048
"""The most indices that one task looks up."""


def _out_of_range(size: Dim) -> str:
    return f"an index is out of range for an axis of size {show(size)}"


@operator("wrap_indices", epilogue=False)
class WrapIndices(Operator):
    """Counts negative indices back from `size`. One that is still out of range ends the run."""

    size: Dim

    def infer(self, indices: Expr) -> TensorType:
        expect(indices.dtype.is_integer, f"expected integer indices, got {indices.dtype}")
        return TensorType(i64, indices.shape)

    def evaluate(self, indices: Array) -> Array:
        (size,), wide = static((self.size,)), indices.astype(np.int64)
        if ((wide < -size) | (wide >= size)).any():
            raise RunError(_out_of_range(self.size))
        return np.where(wide < 0, wide + size, wide)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def implement(self, target: Target, indices: Expr) -> Expr | None:
        """Indices that are broadcast are checked once, and then pick whole rows."""
        match indices:
            case Call(args=(few,), attrs=Broadcast(shape) as broadcast):
                stretched = (new for old, new in zip(few.shape, shape, strict=True) if old != new)
                if all(can_prove(size > 0) for size in stretched):
                    return broadcast(self(few))
        return None

    def emit(self, b: KernelBuilder, result: Result, indices: Operand) -> None:
        size = cast(as_expr(self.size), i64)
        with nest(b, axis_names(len(indices.shape)), indices.shape) as at:
            given = b.let("given", cast(indices[at], i64))
            b.check((given >= -size) & (given < size), _out_of_range(self.size))
            result[at] = where(given < 0, given + size, given)


def _check_indexing(x: Expr, indices: Expr, axis: int) -> None:
    expect(0 <= axis < x.rank, f"axis {axis} is out of range for rank {x.rank}")
    expect(indices.dtype is i64, f"expected indices of i64, got {indices.dtype}")


@operator("gather")
class Gather(Operator):
    """Replaces one axis by those of the indices, as `numpy.take` does."""

    axis: int

    def infer(self, x: Expr, indices: Expr) -> TensorType:
        _check_indexing(x, indices, self.axis)
        return TensorType(x.dtype, x.shape[: self.axis] + indices.shape + x.shape[self.axis + 1 :])

    def evaluate(self, x: Array, indices: Array) -> Array:
        return np.take(x, indices, self.axis)

    def element(self, at: Shape, x: Operand, indices: Operand) -> Expr:
        stop = self.axis + len(indices.shape)
        return x[(*at[: self.axis], cast(indices[at[self.axis : stop]], index), *at[stop:])]

    def transposed(self, perm: tuple[int, ...], x: Expr, indices: Expr) -> Expr | None:
        if indices.rank != 1:
            return None
        return Gather(perm.index(self.axis))(transpose(x, perm), indices)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr, indices: Expr) -> tuple[Expr, None]:
        before, size, after = x.shape[: self.axis], x.shape[self.axis], x.shape[self.axis + 1 :]
        taken = reshape(gradient, (*before, size_of(indices.shape), *after))
        sums = _sums_by_row(size, size_of(before + after), indices, move_axis(taken, self.axis, 0))
        return move_axis(reshape(sums, (size, *before, *after)), 0, self.axis), None


def _repeats_rows(call: Call) -> bool:
    assert isinstance(call.attrs, Gather)
    (x, indices), axis = call.args, call.attrs.axis
    is_longer = indices.rank == 1 and estimate(indices.shape[0]) > estimate(x.shape[axis])
    return is_longer and axis < x.rank - 1


Gather.op.set(READS_NARROW, 0)
Gather.op.set(REPEATS_ROWS, _repeats_rows)


def gather(x: Expr, indices: Expr, axis: int = 0) -> Expr:
    """The slices of `x` at `indices` along `axis`. Negative ones count from the end."""
    axis = normal_axis(axis, x.rank)
    return Gather(axis)(x, WrapIndices(x.shape[axis])(indices))


@operator("gather_elements")
class GatherElements(Operator):
    """Has the indices' shape, and takes each element's position on one axis from them."""

    axis: int

    def infer(self, x: Expr, indices: Expr) -> TensorType:
        _check_indexing(x, indices, self.axis)
        expect(indices.rank == x.rank, f"expected indices of rank {x.rank}, got {indices.rank}")
        for condition, message in self.requires(x, indices):
            expect(not can_prove(~as_expr(condition)), message)
        return TensorType(x.dtype, indices.shape)

    def requires(self, x: Expr, indices: Expr) -> Requirements:
        for axis, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
            if axis != self.axis:
                yield count <= size, f"indices of {show(indices.shape)} exceed {show(x.shape)}"

    def evaluate(self, x: Array, indices: Array) -> Array:
        grid = np.indices(indices.shape, sparse=True)
        return np.asarray(x[with_item(grid, self.axis, indices)])

    def element(self, at: Shape, x: Operand, indices: Operand) -> Expr:
        return x[with_item(at, self.axis, cast(indices[at], index))]

    def implement(self, target: Target, x: Expr, indices: Expr) -> Expr | None:
        """There is an index for each element, so storing them would be most of the work."""
        match indices:
            case Call(args=(given,), attrs=WrapIndices(size)) if same(size, x.shape[self.axis]):
                if estimate(size_of(given.shape)) >= _MANY_INDICES:
                    return CheckedGatherElements(self.axis)(x, cast(given, i64))
        return None

    def adjoint(self, gradient: Expr, result: Expr, x: Expr, indices: Expr) -> tuple[Expr, None]:
        offsets: Expr = literal(0, i64)
        for axis, (size, count) in enumerate(zip(x.shape, indices.shape, strict=True)):
            own = reshape(iota(count), with_item((1,) * x.rank, axis, count))
            offsets = offsets * cast(as_expr(size), i64) + (indices if axis == self.axis else own)
        return reshape(_sums_by_row(size_of(x.shape), 1, offsets, gradient), x.shape), None


@operator("checked_gather_elements", epilogue=False)
class CheckedGatherElements(Operator):
    """`GatherElements` of `WrapIndices`, in one pass over the indices."""

    axis: int

    def infer(self, x: Expr, indices: Expr) -> TensorType:
        return GatherElements(self.axis).infer(x, indices)

    def evaluate(self, x: Array, indices: Array) -> Array:
        wrapped = WrapIndices(x.shape[self.axis]).evaluate(indices)
        return GatherElements(self.axis).evaluate(x, wrapped)

    def label(self) -> str:
        return "gather_elements"

    def access(self, position: int) -> Access:
        return Access.ONCE if position else Access.STRIDED

    def emit(self, b: KernelBuilder, result: Result, x: Operand, indices: Operand) -> None:
        (*outer, length), size = indices.shape, cast(as_expr(x.shape[self.axis]), i64)

        def is_inside(position: Expr) -> Expr:
            return cast(position, u64) < cast(size, u64)

        def take(at: Shape, position: Expr) -> None:
            result[at] = x[with_item(at, self.axis, cast(position, index))]

        # A task cannot end the run, so each leaves a flag.
        passed = b.scratch("passed", boolean, *outer, ceil_div(length, _CHUNK))
        with tasks(b, passed.shape, 2 * min(estimate(length), _CHUNK)) as task:
            *row, chunk = task
            valid = b.variable("valid", as_expr(True))
            with b.loop("i", chunk_length(length, chunk, _CHUNK)) as i:
                at = (*row, chunk * _CHUNK + i)
                given = b.let("given", indices[at])
                with b.when(is_inside(given)):
                    take(at, given)
                with b.otherwise():
                    with b.when(is_inside(given + size)):
                        take(at, given + size)
                    with b.otherwise():
                        b.store(valid, (), as_expr(False))
            b.store(passed, task, valid[()])
        with b.loop("task", size_of(passed.shape)) as each:
            b.check(passed[each], _out_of_range(x.shape[self.axis]))


def gather_elements(x: Expr, indices: Expr, axis: int = 0) -> Expr:
    """The elements of `x` at `indices` along `axis`. Negative ones count from the end."""
    axis = normal_axis(axis, x.rank)
    return GatherElements(axis)(x, WrapIndices(x.shape[axis])(indices))


@operator("scatter", epilogue=False)
class Scatter(Operator):
    """A matrix whose row `rows[i]` is replaced by, or combined with, row `i` of the updates.

    The updates apply in order. Like a gather's, the indices must be in range.
    """

    reducer: Reducer | None = None

    def infer(self, x: Expr, rows: Expr, updates: Expr) -> TensorType:
        expect((x.rank, rows.rank, updates.rank) == (2, 1, 2), "expected rows of matrices")
        expect(rows.dtype is i64, f"expected indices of i64, got {rows.dtype}")
        for condition, message in self.requires(x, rows, updates):
            expect(not can_prove(~as_expr(condition)), message)
        expect(self.reducer is None or not x.dtype.is_narrow, f"cannot combine {x.dtype} in place")
        return TensorType(common_dtype((x, updates)), x.shape)

    def requires(self, x: Expr, rows: Expr, updates: Expr) -> Requirements:
        needed = (rows.shape[0], x.shape[1])
        for size, actual in zip(needed, updates.shape, strict=True):
            yield ew.equal(size, actual), f"expected updates of {show(needed)}"

    def evaluate(self, x: Array, rows: Array, updates: Array) -> Array:
        result = x.copy()
        if self.reducer is None:
            result[rows] = updates
        else:
            self.reducer.ufunc.at(result, rows, updates)
        return result

    def adjoint(
        self, gradient: Expr, result: Expr, x: Expr, rows: Expr, updates: Expr
    ) -> tuple[Expr | None, ...]:
        taken = Gather(0)(gradient, rows)
        if self.reducer is Reducer.SUM:
            return gradient, None, taken
        expect(self.reducer is None, "only a scatter that replaces or adds has a gradient")
        order = reshape(iota(rows.shape[0]), (rows.shape[0], 1))
        last_writer = self(full((x.shape[0], 1), -1, i64), rows, order)
        survives = ew.equal(Gather(0)(last_writer, rows), order)
        return where(last_writer < 0, gradient, 0), None, where(survives, taken, 0)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(
        self, b: KernelBuilder, result: Result, x: Operand, rows: Operand, updates: Operand
    ) -> None:
        # A result cannot be read back, so combining needs memory of its own.
        totals = None if self.reducer is None else b.scratch("totals", x.dtype, *x.shape)
        into = result if totals is None else Result.of(b, totals)
        copy(b, into, x)
        with b.loop("i", rows.shape[0]) as i:
            row = b.let("row", cast(rows[i], index))
            with b.loop("j", 1) if x.shape[1] == 1 else b.vectorized("j", x.shape[1]) as j:
                value = updates[i, j]
                if self.reducer is not None and totals is not None:
                    value = self.reducer.monoid(x.dtype).combine(totals[row, j], value)
                into[row, j] = value
        if totals is not None:
            copy(b, result, Operand.of(totals))


Scatter.op.set(KEEPS_NARROW, True)
CheckedGatherElements.op.set(KEEPS_NARROW, True)


def _sums_by_row(count: Dim, width: Dim, rows: Expr, values: Expr) -> Expr:
    """The matrix whose each row is the sum of those of `values` that `rows` sends there."""
    wide, sent = values.dtype.compute, size_of(rows.shape)
    updates = reshape(cast(values, wide), (sent, width))
    sums = Scatter(Reducer.SUM)(full((count, width), 0, wide), reshape(rows, (sent,)), updates)
    return cast(sums, values.dtype)
