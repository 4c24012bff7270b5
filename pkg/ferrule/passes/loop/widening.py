"""Helium's loads and stores that change the width of bytes on the way, which GCC does not find."""

from __future__ import annotations

from ferrule.ir import (
    Address,
    BufferType,
    Call,
    Evaluate,
    Expr,
    Load,
    LoopFunction,
    Module,
    ScalarType,
    Stmt,
    Store,
    as_expr,
    call_extern,
    cast,
    i32,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ir.external import CALL_EXTERN, Extern
from ferrule.ops.fixed_point import saturate
from ferrule.rewrite import PassContext, rewrite, rule

_WORDS = ScalarType(i32, 4)


def widen_in_memory(module: Module) -> Module:
    """Keeps vectors of bytes out of registers, where each lane would be moved by itself."""
    if "mve" not in PassContext.current().target.features:
        return module
    return module.map(LoopFunction, lambda function: rewrite(function, (_widen, _narrow)))


def _is_bytes(value: Expr) -> bool:
    return value.lanes == 4 and value.dtype in (i8, u8)


def _operands(access: Load | Store) -> tuple[Expr, Expr]:
    """The address, and the number of lanes."""
    assert isinstance(access.buffer.type, BufferType)
    type_ = BufferType(access.buffer.type.element, writable=access.buffer.type.writable)
    count = as_expr(4) if access.count is None else access.count
    return Address(access.buffer, access.index, type_), count


@rule(ew.convert)
def _widen(call: Call) -> Expr | None:
    (x,) = call.args
    if not _is_bytes(x) or call.dtype.bits < i32.bits:
        return None
    match x:
        case Load() if _is_scalars(x.buffer):
            words = Call(CALL_EXTERN, _operands(x), Extern(f"i32x4_load_{x.dtype}", _WORDS))
            return cast(words, call.dtype)
        case Call(ew.convert, (Call(op) as wide,)) if op is saturate and x.dtype is i8:
            return cast(wide, call.dtype)
        case Call(ew.convert, (wide,)) if wide.dtype is i32:
            return cast(wide << 24 >> 24 if x.dtype is i8 else wide & 255, call.dtype)
    return None


@rule(Store)
def _narrow(store: Store) -> Stmt | None:
    match store.value:
        case Call(ew.convert, (wide,)) if _is_bytes(store.value) and wide.dtype is i32:
            if _is_scalars(store.buffer):
                return Evaluate(call_extern("i32x4_store_bytes", *_operands(store), wide))
    return None


def _is_scalars(buffer: Expr) -> bool:
    assert isinstance(buffer.type, BufferType)
    return isinstance(buffer.type.element, ScalarType) and buffer.type.element.lanes == 1
