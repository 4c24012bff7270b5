"""Floats that are weighted sums of integers, and how to round one with integer arithmetic alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ferrule.arith import size_of
from ferrule.ir import Array, Call, Expr, cast, constant, i32
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ops import Conv, Dequantize, Matmul, Pool, Reduce, Reducer, Reshape, Transpose
from ferrule.ops.fixed_point import multiply_high
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import is_narrow_weight, weight_array
from ferrule.ops.quantization import center
from ferrule.ops.tuned.integer import Centered, unflipped

BYTE_SPAN = 255
_WORD = 2**31
_DEEPEST_FORM = 8
_MOST_FRACTION_BITS = 24
_LARGEST_ERROR = 0.25
"""The error allowed before rounding, in steps. Below a half, a level is within one of exact."""
_NEGLIGIBLE = 2**-10


@dataclass(frozen=True)
class Term:
    """`integers * weight`, where no integer's magnitude is above `bound`."""

    integers: Expr
    bound: float
    weight: Array


@dataclass(frozen=True)
class Linear:
    """The sum of some terms and an offset. Weights and offsets broadcast, and are in float64."""

    terms: tuple[Term, ...]
    offset: Array

    def __add__(self, other: Linear) -> Linear:
        return Linear(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: Array | float) -> Linear:
        terms = (Term(term.integers, term.bound, term.weight * factor) for term in self.terms)
        return Linear(tuple(terms), self.offset * factor)

    @property
    def only_term(self) -> Term | None:
        """The one term, if there is nothing else."""
        return self.terms[0] if len(self.terms) == 1 and not self.offset.any() else None


def known(value: Expr) -> Array | None:
    """The numbers of a constant, even of one that is still to be dequantised."""
    array = weight_array(value) if is_narrow_weight(value) else value_of(value)
    return None if array is None else array.astype(np.float64)


def number(value: float) -> Linear:
    """The form of a number."""
    return Linear((), np.array(value, np.float64))


def _of_term(integers: Expr, bound: float, weight: Array) -> Linear | None:
    return Linear((Term(integers, bound, weight),), np.zeros(())) if bound < _WORD else None


def linear_form(value: Expr, depth: int = 0) -> Linear | None:
    """`value`, if it is made of dequantised tensors by sums, products and pooling."""
    if (array := known(value)) is not None:
        return Linear((), array)
    if not isinstance(value, Call) or depth == _DEEPEST_FORM:
        return None
    if isinstance(value.attrs, Dequantize):
        return _dequantized(value, value.attrs)
    combine = _COMBINATIONS.get(value.op)
    parts = [linear_form(arg, depth + 1) for arg in value.args] if combine else [None]
    return combine(value, *parts) if combine and all(parts) else None


def _dequantized(call: Call, attrs: Dequantize) -> Linear | None:
    if attrs.block > 1 or attrs.codebook or len(call.args) > 3:
        return None
    levels, scale, zero = call.args[0], known(call.args[1]), known(call.args[2])
    if scale is None or zero is None:
        return None
    if levels.dtype is i32:
        return None if zero.any() else _of_term(levels, _magnitude(levels), scale)
    if levels.dtype not in (i8, u8) or call.args[2].dtype is not levels.dtype:
        return None
    if (stored := unflipped(levels)) is not None:
        levels, zero = stored, zero + (stored.dtype.lowest - levels.dtype.lowest)
    return _of_term(center(levels, constant(zero, levels.dtype)), BYTE_SPAN, scale)


def _magnitude(sums: Expr) -> float:
    """A bound on an integer product of bytes, with any bias."""
    match sums:
        case Call(Reshape.op | Transpose.op, (x,)):
            return _magnitude(x)
        case Call(ew.add, (x, bias)) if (array := known(bias)) is not None:
            return _magnitude(x) + float(np.abs(array).max(initial=0))
        case Call(Conv.op | Matmul.op, (x, weight)) if _is_bytes(x):
            is_conv = sums.op is Conv.op
            if (array := known(weight)) is not None and array.ndim > 1:
                axes = tuple(range(1, array.ndim)) if is_conv else -2
                return BYTE_SPAN * float(np.abs(array).sum(axes).max(initial=0))
            depth = size_of(weight.shape[1:]) if is_conv else x.shape[-1]
            if _is_bytes(weight) and isinstance(depth, int):
                return depth * BYTE_SPAN**2
    return math.inf


def _is_bytes(value: Expr) -> bool:
    return Centered.match(value) is not None


def _product(_: Call, a: Linear, b: Linear) -> Linear | None:
    if not (a.terms and b.terms):
        return a * b.offset if a.terms else b * a.offset
    x, y = a.only_term, b.only_term
    if x is None or y is None:
        return None
    return _of_term(x.integers * y.integers, x.bound * y.bound, x.weight * y.weight)


def _quotient(_: Call, a: Linear, b: Linear) -> Linear | None:
    return None if b.terms or not b.offset.all() else a * (1 / b.offset)


def _uniform(form: Linear, value: Expr) -> Term | None:
    """The only term of `value`, if it has the whole shape and one weight."""
    term = form.only_term
    if term is None or term.weight.size != 1 or term.integers.shape != value.shape:
        return None
    return Term(term.integers, term.bound, term.weight.reshape(()))


def _moved(call: Call, form: Linear) -> Linear | None:
    term = _uniform(form, call.args[0])
    if term is None:
        return None
    return _of_term(call.replace(args=(term.integers,)), term.bound, term.weight)


def _summed(call: Call, form: Linear) -> Linear | None:
    (x,), attrs = call.args, call.attrs
    assert isinstance(attrs, Pool | Reduce)
    term = _uniform(form, x)
    if term is None or attrs.reducer is not Reducer.SUM:
        return None
    sums = attrs(term.integers)
    if isinstance(attrs, Reduce):
        count = size_of(tuple(x.shape[axis] for axis in attrs.axes))
        return _of_term(sums, term.bound * count, term.weight) if isinstance(count, int) else None
    window, channels = attrs.window, attrs.split(x.shape)[1]
    if attrs.implement(None, term.integers) is None and isinstance(channels, int):
        # A convolution widens bytes as it reads them, where pooling would need them stored wide.
        ones = constant(np.ones((channels, 1, *window.sizes)), i32)
        sums = Conv(window, channels, channels_last=attrs.channels_last)(term.integers, ones)
    return _of_term(sums, term.bound * window.taps, term.weight)


def _matrix_product(call: Call, a: Linear, b: Linear) -> Linear | None:
    x, y = _uniform(a, call.args[0]), _uniform(b, call.args[1])
    if x is None or y is None:
        return None
    sums = call.replace(args=(x.integers, y.integers))
    return _of_term(sums, _magnitude(sums), x.weight * y.weight)


_COMBINATIONS: dict[object, Callable[..., Linear | None]] = {
    ew.add: lambda _, a, b: a + b,
    ew.subtract: lambda _, a, b: a + b * -1,
    ew.negate: lambda _, a: a * -1,
    ew.multiply: _product,
    ew.divide: _quotient,
    Reshape.op: _moved,
    Transpose.op: _moved,
    Pool.op: _summed,
    Reduce.op: _summed,
    Matmul.op: _matrix_product,
}


def rounded(form: Linear, zero: int) -> Expr | None:
    """The integer nearest to `form + zero` in `i32`, unless 32 bits are too few to find it."""
    arrays = (form.offset, *(term.weight for term in form.terms))
    if not form.terms or not all(array.size and np.isfinite(array).all() for array in arrays):
        return None
    if (whole := _exactly(form)) is None:
        whole = _by_one_product(form)
    return _by_fractions(form + number(zero)) if whole is None else whole + zero


def _words(numbers: Array) -> Expr:
    return constant(np.rint(numbers), i32)


def _fraction_bits(form: Linear) -> int:
    """As many as leave two bits of an `i32` spare, for `_scaled` to shift into."""
    largest = np.abs(form.offset).max() + sum(t.bound * np.abs(t.weight).max() for t in form.terms)
    return min(_MOST_FRACTION_BITS, 29 - math.ceil(math.log2(largest + 1)))


def _exactly(form: Linear) -> Expr | None:
    """Rounds `form` exactly, with ties to even, if all its weights are short binary fractions.

    Ties are then common, as in the mean of four cells, or where scales are powers of two.
    """
    arrays = (form.offset, *(term.weight for term in form.terms))
    for bits in range(_fraction_bits(form) + 1):
        scaled = [array * 2.0**bits for array in arrays]
        if all(np.allclose(array, np.rint(array), rtol=1e-12, atol=0) for array in scaled):
            parts = (t.integers * _words(w) for t, w in zip(form.terms, scaled[1:], strict=True))
            total = functools.reduce(ew.add, parts) + _words(scaled[0])
            return (total + (total >> bits & 1) + (2 ** (bits - 1) - 1)) >> bits if bits else total
    return None


def _by_one_product(form: Linear) -> Expr | None:
    """Rounds `form` by one high multiplication, if it is a layer's usual scaled sum.

    The scale must be under a half, and the offset a whole multiple of it.
    """
    term, *others = form.terms
    if others or np.abs(term.weight).max() >= 0.49 or not term.weight.all():
        return None
    bias = np.rint(form.offset / term.weight)
    largest = term.bound + np.abs(bias).max()
    if largest >= _WORD or np.abs(bias * term.weight - form.offset).max() > _NEGLIGIBLE:
        return None
    biased = term.integers + _words(bias) if bias.any() else term.integers
    return multiply_high(biased, _words(term.weight * 2.0**32))


def _by_fractions(form: Linear) -> Expr | None:
    """Adds the terms up in fixed point, with as many bits of fraction as there is room for."""
    bits = _fraction_bits(form)
    parts = [_scaled(term, term.weight * 2.0**bits) for term in form.terms]
    if (0.5 + sum(error for _, error in parts)) * 2.0**-bits > _LARGEST_ERROR:
        return None
    total = functools.reduce(ew.add, (part for part, _ in parts))
    return (total + _words((form.offset + 0.5) * 2.0**bits)) >> bits


def _scaled(term: Term, weight: Array) -> tuple[Expr, float]:
    """A term's integers times `weight`, and the most that this can be off by."""
    if term.bound <= BYTE_SPAN:
        return term.integers * _words(weight), term.bound / 2
    shift = max(0, math.frexp(np.abs(weight).max() * 1.001)[1] + 1)
    shifted = cast(term.integers, i32) << shift if shift else term.integers
    return multiply_high(shifted, _words(weight * 2.0 ** (32 - shift))), 0.75
