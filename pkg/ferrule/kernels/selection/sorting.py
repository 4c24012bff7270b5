"""A stable sort of numbers, by integer keys and with no branch that depends on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from ferrule.arith import can_prove, ceil_div, simplify
from ferrule.ir import Buffer, Dim, DType, Expr, as_expr, cast, i32, i64, index, literal, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import lane, splat, vector_of
from ferrule.kernels.operands import KernelBuilder, Operand, Result

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
_COMPARISONS_A_RADIX_SORT = 4096
"""The instructions that a short radix sort takes. Below that, comparing all pairs is quicker."""


@dataclass(frozen=True)
class Order:
    """Ascending or descending. NaN is larger than any number, and -0.0 equals 0.0."""

    descending: bool

    def key(self, value: Expr) -> Expr:
        """A signed integer whose ascending order is this order of the values."""
        dtype = key_dtype(value.dtype)
        if value.dtype.is_float:
            bits = ew.bitcast(value, dtype)
            magnitude, sign = bits & dtype.highest, bits >> (dtype.bits - 1)
            key: Expr = where(ew.isnan(value), dtype.highest, (magnitude ^ sign) - sign)
        elif value.dtype.highest > dtype.highest:
            key = ew.bitcast(value, dtype) ^ dtype.lowest
        else:
            key = cast(value, dtype)
        return ~key if self.descending else key


def key_dtype(dtype: DType) -> DType:
    """The dtype of the keys of values of `dtype`."""
    return i64 if dtype.bits > i32.bits else i32


class Sorter:
    """Memory in which to sort up to `room` positions by their values of `dtype`.

    Keys and positions each have two rows, between which a sort moves them.
    """

    def __init__(self, b: KernelBuilder, order: Order, dtype: DType, room: Dim) -> None:
        self._b, self._order, self._room = b, order, room
        self._vector = b.vector(key_dtype(dtype))
        padded = simplify(ceil_div(room, self._vector.lanes) * self._vector.lanes)
        self._keys = b.scratch("keys", self._vector.dtype, 2, padded)
        self._positions = b.scratch("positions", i64, 2, room)

    def unsorted(self, length: Dim) -> Result:
        """Where to put up to `length` positions that are to be sorted."""
        return Result.of(self._b, self._positions).viewed((length,), lambda at: (0, *at))

    def put_all(self, length: Dim) -> None:
        """Makes every position below `length` one that is to be sorted."""
        with self._b.loop("i", length) as i:
            self.unsorted(length)[i] = cast(i, i64)

    def sort(self, value: Callable[[Dim], Expr], length: Dim) -> Operand:
        """The first `length` of `unsorted`, in the order of the `value` at each."""
        b, longest = self._b, math.isqrt(_COMPARISONS_A_RADIX_SORT * self._vector.lanes)
        with b.loop("i", length) as i:
            element = b.let("element", value(cast(self._positions[0, i], index)))
            b.store(self._keys, (0, i), self._order.key(element))
        side = b.variable("side", as_expr(0))
        with b.when(can_prove(self._room <= longest) or length <= longest):
            self._by_comparing(length)
            b.store(side, (), 1)
        with b.otherwise():
            self._by_digits(length, side)
        return Operand.of(self._positions).part((b.let("sorted", side[()]),))

    def _by_comparing(self, length: Dim) -> None:
        """Sorts by counting, for each element, those that go before it.

        Each lane counts for one.
        """
        b, keys, dtype, lanes = self._b, self._keys, self._vector.dtype, self._vector.lanes
        with b.loop("group", ceil_div(length, lanes)) as group:
            first, stop = group * lanes, ew.minimum(group * lanes + lanes, length)
            own = b.let("own", Operand.of(keys).vector((0, first), lanes))
            offsets = vector_of(lambda i: cast(i, dtype), lanes)
            places = b.variable("places", splat(literal(0, dtype), lanes))

            def count(goes_before: Expr) -> None:
                b.store(places, (), places[()] - where(goes_before, literal(-1, dtype), 0))

            with b.loop("j", first) as j:
                count(keys[0, j] <= own)
            with b.loop("j", stop, start=first) as j:
                is_earlier = cast(j - first, dtype) < offsets
                count((keys[0, j] < own) | (is_earlier & ew.equal(keys[0, j], own)))
            with b.loop("j", length, start=stop) as j:
                count(keys[0, j] < own)
            found = b.let("found", places[()])
            with b.loop("i", stop - first) as i:
                place = cast(lane(found, i), index)
                b.store(self._positions, (1, place), self._positions[0, first + i])

    def _by_digits(self, length: Dim, side: Buffer) -> None:
        """A radix sort from the lowest digit up, which skips those that all keys share."""
        b, keys, positions, dtype = self._b, self._keys, self._positions, self._vector.dtype
        digits = dtype.bits // _DIGIT_BITS
        starts = b.scratch("starts", index, digits, _DIGITS)

        def slot(key: Expr, digit: Expr) -> tuple[Dim, Dim]:
            shifted = (key ^ dtype.lowest) >> cast(digit * _DIGIT_BITS, dtype)
            return digit, b.let("slot", cast(shifted & (_DIGITS - 1), index))

        with b.loop("i", digits * _DIGITS) as i:
            b.store(starts, i, 0)
        with b.loop("i", length) as i:
            key = b.let("key", keys[0, i])
            with b.unrolled("digit", digits) as digit:
                at = slot(key, digit)
                b.store(starts, at, starts[at] + 1)
        with b.loop("digit", digits) as digit:
            source = b.let("source", side[()])
            with b.when(starts[slot(keys[source, 0], digit)] < length):
                total = b.variable("total", as_expr(0))
                with b.loop("i", _DIGITS) as i:
                    size = b.let("size", starts[digit, i])
                    b.store(starts, (digit, i), total[()])
                    b.store(total, (), total[()] + size)
                with b.loop("i", length) as i:
                    key = b.let("key", keys[source, i])
                    at = slot(key, digit)
                    place = b.let("place", starts[at])
                    b.store(starts, at, place + 1)
                    b.store(keys, (1 - source, place), key)
                    b.store(positions, (1 - source, place), positions[source, i])
                b.store(side, (), 1 - source)
