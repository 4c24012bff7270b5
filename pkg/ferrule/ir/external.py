"""Calls of C that Ferrule did not write."""

from __future__ import annotations

from ferrule.core import Node
from ferrule.errors import IRError
from ferrule.ir.attributes import EFFECT, TYPE_RULE, Effect
from ferrule.ir.dtypes import DType, u8
from ferrule.ir.expr import Attrs, Call, ExprLike, as_expr
from ferrule.ir.registry import Op
from ferrule.ir.types import VOID, BufferType, ScalarType, Type


def _check_name(name: str | None) -> None:
    if name is not None and not (name.isidentifier() and name.isascii()):
        raise IRError(f"{name!r} is not the name of a C function")


class CUnit(Node):
    """A C file that is built into the model if any call names it.

    Attributes:
        source: Its text.
        flags: What the compiler needs for it, such as `-I` and `-D`.
        link_flags: What the linker needs for it, such as `-L` and `-l`.
        setup: Its function `int (void **state)`, which gives 0 unless it fails. Runs that overlap
            in time each have a state of their own, so a state needs no lock.
        teardown: Its function `void (void *state)`, called for each setup that succeeded.
    """

    source: str
    flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    setup: str | None = None
    teardown: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.setup)
        _check_name(self.teardown)


class Extern(Attrs):
    """A C function: its name, its result, the header that declares it and the library it is in."""

    name: str
    returns: Type
    header: str | None = None
    library: str | None = None
    unit: CUnit | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)


def _extern_type(call: Call) -> Type:
    if not isinstance(call.attrs, Extern):
        raise IRError("expected the function to call")
    return call.attrs.returns


CALL_EXTERN = Op("call_extern")
CALL_EXTERN.set(TYPE_RULE, _extern_type)
CALL_EXTERN.set(EFFECT, Effect.OPAQUE)
CALL_PURE_EXTERN = Op("call_pure_extern")
CALL_PURE_EXTERN.set(TYPE_RULE, _extern_type)


def call_extern(
    name: str,
    *args: ExprLike,
    returns: DType | None = None,
    header: str | None = None,
    library: str | None = None,
    unit: CUnit | None = None,
    pure: bool = False,
) -> Call:
    """Calls any C function, with no check of its arguments.

    Args:
        name: The function.
        *args: Scalars and buffers.
        returns: The dtype of its result, if it has one.
        header: What to `#include`, without brackets.
        library: What to link, as for `-l`.
        unit: The file that defines it, with parameters of the very types of `args`.
        pure: Whether it only computes a result from scalars.
    """
    extern = Extern(name, VOID if returns is None else ScalarType(returns), header, library, unit)
    return Call(CALL_PURE_EXTERN if pure else CALL_EXTERN, tuple(map(as_expr, args)), extern)


class StateOf(Attrs):
    """The attributes of `unit_state`: the C file whose state the call gives."""

    unit: CUnit


STATE = Op("unit_state")
STATE.set(TYPE_RULE, lambda _: BufferType(ScalarType(u8)))
STATE.set(EFFECT, Effect.READS_STATE)


def unit_state(unit: CUnit) -> Call:
    """What the unit's `setup` stored. As an argument of `call_extern`, it is a `void *`."""
    return Call(STATE, (), StateOf(unit))
