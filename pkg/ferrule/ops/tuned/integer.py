"""Exact integer products of 8-bit operands, as contractions over words of four bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from ferrule.arith import size_of
from ferrule.core import structural_equal
from ferrule.ir import Array, Call, Constant, DType, Expr, Literal, as_expr, cast, constant, i32
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.quantization import center
from ferrule.ops.views import Reshape, Transpose, broadcast_to, reshape

_SIGN = 128


@dataclass(frozen=True)
class Centered:
    """The `i32` tensor `data - zero`, where `data` is of bytes and `zero` is in their range."""

    data: Expr
    zero: Expr

    @staticmethod
    def match(value: Expr) -> Centered | None:
        """The parts of `value`, if it has this form with a single zero point."""
        match value:
            case Call(ew.convert, (data,)) if data.dtype in (i8, u8) and value.dtype is i32:
                return Centered(data, as_expr(0, i32))
            case Call(op, (data, zero)) if op is center and data.dtype in (i8, u8):
                if size_of(zero.shape) == 1 and data.rank == value.rank:
                    return Centered(data, _as_word(zero))
            case Call(Reshape.op | Transpose.op, (x,)) if inner := Centered.match(x):
                return Centered(value.replace(args=(inner.data,)), inner.zero)
        return None

    @staticmethod
    def match_over(value: Expr, depth_axes: Iterable[int]) -> Centered | None:
        """Like `match`, but the zero point need only be the same along the axes that are summed."""
        if single := Centered.match(value):
            return single
        match value:
            case Constant(array=array) if value.dtype is i32 and array.size:
                low, high = min(int(array.min()), 0), max(int(array.max()), 0)
                if high - low < 2 * _SIGN:
                    return Centered(constant((array - low).astype(np.uint8)), as_expr(-low, i32))
            case Call(op, (data, zero)) if op is center and data.dtype in (i8, u8):
                if structural_equal(data.shape, value.shape) and zero.rank == data.rank:
                    is_shared = all(zero.shape[axis] == 1 for axis in depth_axes)
                    return Centered(data, cast(zero, i32)) if is_shared else None
        return None

    def stored_as(self, dtype: DType) -> Centered:
        """The same tensor, with bytes of either signedness."""
        if self.data.dtype is dtype:
            return self
        shift = as_expr(_SIGN if dtype is u8 else -_SIGN, i32)
        return Centered(flip_sign(self.data), _sum(self.zero, shift))


def _as_word(byte: Expr) -> Expr:
    known = value_of(byte)
    return cast(reshape(byte, ()), i32) if known is None else as_expr(int(known.item()), i32)


def _sum(a: Expr, b: Expr) -> Expr:
    if isinstance(a, Literal) and isinstance(b, Literal):
        return as_expr(a.value + b.value, i32)
    return b if isinstance(a, Literal) and a.value == 0 else a + b


def flip_sign(data: Expr) -> Expr:
    """Signed bytes plus 128 as unsigned ones, or the reverse."""
    return ew.bitcast(
        data ^ (-_SIGN if data.dtype is i8 else _SIGN), u8 if data.dtype is i8 else i8
    )


def unflipped(value: Expr) -> Expr | None:
    """The bytes that `value` is the `flip_sign` of."""
    match value:
        case Call(ew.reinterpret, (Call(ew.bitwise_xor, (data, Literal(sign))),)):
            if abs(sign) == _SIGN and {data.dtype, value.dtype} == {i8, u8}:
                return data
    return None


def less_product(total: Expr, sums: Callable[[], Expr], zero: Expr) -> Expr:
    """`total - sums() * zero`: the correction for a zero point, which needs the other's sums."""
    return total if isinstance(zero, Literal) and zero.value == 0 else total - sums() * zero


def for_each_filter(by_group: Expr, filters: int) -> Expr:
    """`[..., groups]` as it broadcasts over the filters of those groups."""
    *places, groups = by_group.shape
    if groups == 1:
        return by_group
    copies = broadcast_to(
        reshape(by_group, (*places, groups, 1)), (*by_group.shape, filters // groups)
    )
    return reshape(copies, (*places, filters))


def integer_layer(
    x: Centered, weights: Array, filter_axis: int, layer: Callable[[Array], Expr], groups: int = 1
) -> Expr | None:
    """The exact product of `x` and integer weights, if each filter's span no more than a byte.

    `layer` multiplies the bytes of `x` by weights that fit `i8`, with filters on the last axis.
    """
    others = tuple(axis for axis in range(weights.ndim) if axis != filter_axis)
    low, high = (f(weights, others, keepdims=True).astype(np.int64) for f in (np.min, np.max))
    if (high - low >= 2 * _SIGN).any():
        return None
    shift = (np.maximum(high - (_SIGN - 1), 0) + np.minimum(low + _SIGN, 0)).astype(np.int32)

    def exact(signed: Array) -> Expr:
        return less_product(layer(signed), lambda: constant(signed.sum(others), i32), x.zero)

    if not shift.any():
        return exact(weights)
    ones = np.ones_like(weights.take(range(groups), filter_axis))
    return exact(weights - shift) + for_each_filter(exact(ones), shift.size) * constant(
        shift.ravel()
    )


def padding_byte(x: Centered) -> Expr:
    """The byte that stands for zero, as a tensor with no axes."""
    zero = constant(x.zero.value, i32) if isinstance(x.zero, Literal) else x.zero
    return cast(zero, x.data.dtype)
