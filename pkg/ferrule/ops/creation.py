"""Operators that make tensors out of sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.ir import (
    Array,
    Dim,
    DType,
    Expr,
    Literal,
    Shape,
    TensorType,
    as_expr,
    cast,
    constant,
    i64,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.loop import flat_index
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import broadcast_to, canonical, static


@operator("iota")
class Iota(Operator):
    """The integers from 0 up to `length`."""

    length: Dim

    def infer(self) -> TensorType:
        return TensorType(i64, (self.length,))

    def evaluate(self) -> Array:
        return np.arange(*static((self.length,)), dtype=np.int64)

    def element(self, at: Shape) -> Expr:
        return cast(as_expr(at[0]), i64)


def iota(length: Dim) -> Expr:
    """0, 1, 2 and so on, as `length` elements of `i64`."""
    return Iota(*canonical([length]))()


@operator("scalars")
class Scalars(Operator):
    """A small tensor, such as a shape, whose elements are expressions of symbols."""

    values: tuple[Dim, ...]
    dtype: DType
    shape: tuple[int, ...]

    def infer(self) -> TensorType:
        expect(len(self.values) == math.prod(self.shape), "expected one value for each element")
        return TensorType(self.dtype, self.shape)

    def evaluate(self) -> Array:
        values = [value.value if isinstance(value, Literal) else value for value in self.values]
        return np.array(values).astype(self.dtype.numpy).reshape(self.shape)

    def element(self, at: Shape) -> Expr:
        *earlier, result = (cast(as_expr(value), self.dtype) for value in self.values or (0,))
        offset = flat_index(self.shape, at)
        for position, value in reversed(list(enumerate(earlier))):
            result = where(ew.equal(offset, position), value, result)
        return result


def sizes_tensor(sizes: Sequence[Dim]) -> Expr:
    """`sizes` as a vector of `i64`."""
    values = canonical(sizes)
    if all(isinstance(value, int) for value in values):
        return constant(static(values), i64)
    return Scalars(values, i64, (len(values),))()


def full(shape: Sequence[Dim], value: float, dtype: DType) -> Expr:
    """A tensor with `value` everywhere."""
    return broadcast_to(constant(value, dtype), shape)
