"""Reductions over axes."""

from __future__ import annotations

import enum
from collections.abc import Iterable

import numpy as np

from ferrule.arith import size_of
from ferrule.ir import Array, Dim, DType, Expr, Kind, TensorType, as_expr, cast
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i64, u64
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps import reduction
from ferrule.kernels.sweeps.reduction import Monoid
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, normal_axis, operator
from ferrule.ops.machinery.narrow import demote
from ferrule.ops.views import broadcast_to, reshape, transpose


class Reducer(enum.Enum):
    """How elements are combined."""

    SUM = "add"
    PRODUCT = "multiply"
    MAX = "maximum"
    MIN = "minimum"

    @property
    def ufunc(self) -> np.ufunc:
        """The function in NumPy."""
        function: np.ufunc = getattr(np, self.value)
        return function

    def monoid(self, dtype: DType) -> Monoid:
        """The function in IR, with its identity."""
        identity = {"add": 0, "multiply": 1, "maximum": dtype.lowest, "minimum": dtype.highest}
        return Monoid(getattr(ew, self.value), identity[self.value])


@operator("reduce")
class Reduce(Operator):
    """Combines the elements along some axes, which stay with size 1.

    Attributes:
        reducer: How they are combined.
        axes: The axes, from 0 and in rising order.
    """

    reducer: Reducer
    axes: tuple[int, ...]

    def infer(self, x: Expr) -> TensorType:
        expect(x.dtype.kind in Kind.NUMBER, f"expected numbers, got {x.dtype}")
        valid = self.axes and list(self.axes) == sorted(set(self.axes) & set(range(x.rank)))
        expect(valid, f"{list(self.axes)} are not rising axes of a tensor of rank {x.rank}")
        return TensorType(x.dtype, tuple(1 if a in self.axes else n for a, n in enumerate(x.shape)))

    def flops(self, y: Expr, x: Expr) -> Dim:
        return size_of(x.shape)

    def evaluate(self, x: Array) -> Array:
        identity = self.reducer.monoid(DType.of(x.dtype)).identity
        return np.asarray(
            self.reducer.ufunc.reduce(x, self.axes, x.dtype, keepdims=True, initial=identity)
        )

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        if self.reducer is Reducer.SUM:
            return (broadcast_to(gradient, x.shape),)

        def count(condition: Expr) -> Expr:
            return Reduce(Reducer.SUM, self.axes)(cast(condition, x.dtype.compute))

        if self.reducer is Reducer.PRODUCT:
            # The product of the others is a quotient, once zeros are left out of it.
            is_zero = ew.equal(x, 0)
            factors = ew.where(is_zero, 1, x)
            no_other_zero = ew.equal(count(is_zero), cast(is_zero, x.dtype.compute))
            return (ew.where(no_other_zero, gradient * (self(factors) / factors), 0),)
        wins = ew.equal(x, result)
        share = cast(cast(gradient, x.dtype.compute) / ew.maximum(count(wins), 1), x.dtype)
        return (ew.where(wins, share, 0),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        reduction.reduce(b, result, x, self.axes, self.reducer.monoid(x.dtype))

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        return reduce(transpose(x, perm), self.reducer, map(perm.index, self.axes), keep=True)


def _axes_of(x: Expr, axes: Iterable[int] | None) -> tuple[int, ...]:
    given = range(x.rank) if axes is None else axes
    return tuple(sorted({normal_axis(axis, x.rank) for axis in given}))


def reduce(
    x: Expr, reducer: Reducer, axes: Iterable[int] | None = None, *, keep: bool = False
) -> Expr:
    """`x` combined over `axes`, or over all. With `keep`, they stay with size 1."""
    chosen = _axes_of(x, axes)
    result = Reduce(reducer, chosen)(x) if chosen else x
    return (
        result if keep else reshape(result, [n for a, n in enumerate(x.shape) if a not in chosen])
    )


def mean(x: Expr, axes: Iterable[int] | None = None, *, keep: bool = False) -> Expr:
    """The mean of `x` over `axes`, or over all. That of integers is exact, cut toward zero."""
    chosen = _axes_of(x, axes)
    count = size_of(tuple(x.shape[axis] for axis in chosen))
    wide = cast(x, (u64 if x.dtype is u64 else i64) if x.dtype.is_integer else x.dtype.compute)
    divisor = count if isinstance(count, int) else cast(as_expr(count), wide.dtype)

    def total(terms: Expr) -> Expr:
        return reduce(terms, Reducer.SUM, chosen, keep=True)

    if not x.dtype.is_integer:
        result = demote(total(wide) / divisor, x.dtype)
    elif x.dtype.bits < wide.dtype.bits:
        result = cast(total(wide) / divisor, x.dtype)
    else:
        # No wider dtype holds the sum, so quotients and remainders are summed apart.
        rests = total(ew.remainder(wide, divisor))
        whole, rest = total(wide / divisor) + rests / divisor, ew.remainder(rests, divisor)
        result = ew.where((whole > 0) & (rest < 0), whole - 1, whole)
        result = ew.where((whole < 0) & (rest > 0), whole + 1, result)
    return (
        result if keep else reshape(result, [n for a, n in enumerate(x.shape) if a not in chosen])
    )
