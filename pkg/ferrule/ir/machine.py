"""Operators that exist only in loop functions: lanes, threads, prefetching, seeds and the heap."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.errors import IRError
from ferrule.ir.attributes import EFFECT, TYPE_RULE, Effect
from ferrule.ir.dtypes import boolean, u8, u64
from ferrule.ir.elementwise import To, where
from ferrule.ir.expr import Attrs, Call, Expr, ExprLike, Var, as_expr
from ferrule.ir.intrinsic import check_arity
from ferrule.ir.loop import Address, Buffer, VectorOf, flat_index
from ferrule.ir.registry import Op
from ferrule.ir.types import BOOL, INDEX, VOID, BufferType, Dim, ScalarType, Shape, Type

ROUNDER = 1.5 * 2**23
"""Adding this rounds a small `f32` to an integer, which is then the lowest of the sum's bits."""


def _define(name: str, arity: int, rule: Callable[[Call], Type]) -> Op:
    def checked(call: Call) -> Type:
        check_arity(call.args, arity)
        return rule(call)

    op = Op(name)
    op.set(TYPE_RULE, checked)
    return op


def _element_type(call: Call) -> Type:
    if call.args[0].lanes == 1:
        raise IRError("expected a vector")
    return ScalarType(call.args[0].dtype)


class ShortIndex(Var):
    """An index variable that is known to fit in 32 bits, as is all arithmetic on such alone."""


class Lanes(Attrs):
    """The width of a vector."""

    lanes: int


def _splat_type(call: Call) -> Type:
    (value,) = call.args
    if (
        not isinstance(call.attrs, Lanes)
        or not isinstance(value.type, ScalarType)
        or value.lanes > 1
    ):
        raise IRError("expected a scalar and a number of lanes")
    return ScalarType(value.dtype, call.attrs.lanes)


def _mask_type(call: Call) -> Type:
    if not isinstance(call.attrs, Lanes):
        raise IRError("expected a number of lanes")
    return ScalarType(boolean, call.attrs.lanes)


def _truncation_type(call: Call) -> Type:
    if not isinstance(call.attrs, To):
        raise IRError("expected the dtype to convert to")
    return ScalarType(call.attrs.dtype, call.args[0].lanes)


SPLAT = _define("splat", 1, _splat_type)
LANE = _define("lane", 2, _element_type)
LANE_SUM = _define("lane_sum", 1, _element_type)
LANE_MAX = _define("lane_max", 1, _element_type)
FIRST_LANES = _define("first_lanes", 1, _mask_type)
TRUNCATE = _define("truncate", 1, _truncation_type)
"""Converts a float to an integer that is known to hold it."""
WORKER = _define("worker", 0, lambda _: INDEX)
"""Which thread runs this iteration of the enclosing parallel loop, counting from 0."""
WORKERS = _define("workers", 0, lambda _: INDEX)
"""How many threads may take part in a parallel loop."""
SEED = _define("generator_seed", 0, lambda _: ScalarType(u64))
"""The seed of the run's random numbers."""
RUN = _define("generator_run", 0, lambda _: ScalarType(u64))
"""The number of the run, among those with its seed."""
PREFETCH = _define("prefetch", 1, lambda _: VOID)
"""Asks for an address to be brought into cache. The address need not be valid."""
PREFETCH.set(EFFECT, Effect.WRITES_STATE)


class Named(Attrs):
    """The attributes of a call that carries a name for the user, such as a kernel's."""

    name: str


UNKNOWN = _define("unknown_size", 0, lambda _: INDEX)
"""In a type, a `Named` size that only the run will tell. It is never computed."""

TRACE = _define("trace", 2, lambda _: VOID)
"""Tells a profiler that the `Named` kernel has just done so much arithmetic on so many bytes."""
TRACE.set(EFFECT, Effect.WRITES_STATE)

GROW = _define("grow", 2, lambda _: BOOL)
"""Makes a heap buffer hold so many bytes, keeping its contents, and says whether it could.

Addresses that were taken of the buffer before are no longer valid.
"""
GROW.set(EFFECT, Effect.WRITES_STATE)

HEAP_BLOCK = _define("heap_block", 1, lambda _: BufferType(ScalarType(u8)))
"""The heap buffer that has a number, where it now lies."""
HEAP_BLOCK.set(EFFECT, Effect.READS_STATE)


def splat(value: Expr, lanes: int) -> Expr:
    """`value` in each of `lanes` lanes, unless it has them already."""
    return value if value.lanes == lanes else Call(SPLAT, (value,), Lanes(lanes))


def lane(vector: Expr, position: Dim) -> Expr:
    """One lane. A scalar stands for the vector that has it in every lane."""
    return vector if vector.lanes == 1 else Call(LANE, (vector, as_expr(position)))


def lane_sum(vector: Expr) -> Expr:
    """The sum of the lanes, added pairwise."""
    return vector if vector.lanes == 1 else Call(LANE_SUM, (vector,))


def lane_max(vector: Expr) -> Expr:
    """The largest lane."""
    return vector if vector.lanes == 1 else Call(LANE_MAX, (vector,))


def keep_first(vector: Expr, count: Dim | None, fill: ExprLike) -> Expr:
    """`vector` with `fill` in the lanes from `count` on."""
    if count is None:
        return vector
    if vector.lanes == 1:
        return where(as_expr(count) > 0, vector, fill)
    return where(Call(FIRST_LANES, (as_expr(count),), Lanes(vector.lanes)), vector, fill)


def vector_of(value: Callable[[Expr], Expr], lanes: int, count: Dim | None = None) -> Expr:
    """The vector whose lane `i` is `value(i)`, for the lanes below `count`."""
    position = Var("lane", INDEX)
    return VectorOf(position, value(position), lanes, None if count is None else as_expr(count))


def address(of: Buffer, position: Dim | Shape, shape: Shape = ()) -> Address:
    """The address of an element, as a buffer of `shape`."""
    type_ = BufferType(of.type.element, shape, of.type.writable)
    return Address(of, flat_index(of.shape, position), type_)
