"""Vectorized loops that only handle flags, bytes and halves, and so can fill a register with them.

Elsewhere a vector has as many lanes as a register has floats, and a vector of bool is a mask of
32-bit lanes. Here a bool stays a byte that holds 0 or 1, and comparisons become arithmetic.
"""

from __future__ import annotations

from ferrule.arith import estimate, is_index
from ferrule.ir import (
    Address,
    BufferType,
    Call,
    Effect,
    Expr,
    For,
    Let,
    Load,
    ScalarType,
    Store,
    as_expr,
    boolean,
    post_order,
    substitute,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u8
from ferrule.passes.loop.simplify import effect_of
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller

_MOST_LANES = 32
"""Shuffling more bytes than these takes instructions that only some CPUs with AVX-512 have."""
_UNCHANGED = (
    ew.add,
    ew.subtract,
    ew.multiply,
    ew.negate,
    ew.absolute,
    ew.minimum,
    ew.maximum,
    ew.bitwise_and,
    ew.bitwise_or,
    ew.bitwise_xor,
    ew.bitwise_not,
    ew.reinterpret,
)


class _UnsuitableError(Exception):
    """A value is too wide, or needs a mask."""


def with_full_registers(loop: For, target: Target) -> For | None:
    """`loop` with its lanes chosen, if it is long and stores one value made of short integers."""
    if not loop.body.body or loop.lanes or not target.vector_bytes or is_microcontroller(target):
        return None
    *lets, store = loop.body.body
    if not isinstance(store, Store) or store.value.dtype.bytes > 2:
        return None
    lanes = min(target.vector_bytes // store.value.dtype.bytes, _MOST_LANES)
    if estimate(loop.stop - loop.start) < 2 * lanes:
        return None
    for let in reversed(lets):
        if not isinstance(let, Let) or effect_of(let.value) is Effect.WRITES_STATE:
            return None
        store = substitute(store, {let.var: let.value})
    try:
        value = _Lowering(loop.var, store.value.dtype.bytes).value(store.value)
    except _UnsuitableError:
        return None
    store = store.replace(buffer=_as_bytes(store.buffer), value=value)
    return loop.replace(body=loop.body.replace(body=(store,)), lanes=lanes)


def _as_bytes(buffer: Expr) -> Expr:
    assert isinstance(buffer.type, BufferType)
    if buffer.dtype is not boolean:
        return buffer
    return Address(buffer, as_expr(0), BufferType(ScalarType(u8), writable=buffer.type.writable))


class _Lowering:
    """Rewrites values of one width so that none that varies in a loop is a bool."""

    def __init__(self, var: Expr, width: int) -> None:
        self._var, self._width = var, width
        self._done: dict[Expr, Expr] = {}

    def value(self, value: Expr) -> Expr:
        if value not in self._done:
            self._done[value] = self._lower(value)
        return self._done[value]

    def _lower(self, value: Expr) -> Expr:
        if is_index(value) or value.dtype.is_float or value.dtype.bytes != self._width:
            raise _UnsuitableError
        is_flag = value.dtype is boolean
        if self._var not in post_order(value, within=Expr):
            return ew.cast(value, u8) if is_flag else value
        match value:
            case Load(buffer, at, 1, None) if value.lanes == 1:
                return _flag(Load(_as_bytes(buffer), at)) if is_flag else value
            case Call():
                return self._call(value, [self.value(arg) for arg in value.args])
        raise _UnsuitableError

    @staticmethod
    def _call(call: Call, args: list[Expr]) -> Expr:
        is_flag = call.dtype is boolean
        match call.op, args:
            case ew.bitwise_not, [x] if is_flag:
                return x ^ 1
            case ew.convert, [x]:
                return _flag(x) if is_flag else ew.cast(x, call.dtype)
            case ew.select, [flag, a, b]:
                return b ^ ((a ^ b) & -ew.bitcast(flag, a.dtype))
            case ew.not_equal, [a, b]:
                return _flag(a ^ b)
            case ew.equal, [a, b]:
                return _flag(a ^ b) ^ 1
            case ew.less, [a, b]:
                return _flag(ew.maximum(a, b) ^ a)
            case ew.less_equal, [a, b]:
                return _flag(ew.maximum(a, b) ^ b) ^ 1
        if call.op not in _UNCHANGED:
            raise _UnsuitableError
        return call.replace(args=tuple(args))


def _flag(byte: Expr) -> Expr:
    """1 for any byte but 0."""
    return ew.minimum(ew.bitcast(byte, u8), 1)
