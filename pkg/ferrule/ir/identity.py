"""The answer of `==` on expressions, which Python can use and the IR refuses."""

from __future__ import annotations

from typing import NoReturn

from ferrule.errors import IRError
from ferrule.ir.spans import caller_span


class Identity:
    """Whether two expressions are one object. It can be tested, compared, combined and counted.

    It is no `int`, or `1e-9 * (x == 0)` would be a plain float before anything could object.
    """

    __slots__ = ("_holds",)

    def __init__(self, holds: bool) -> None:
        self._holds = holds

    def __bool__(self) -> bool:
        return self._holds

    def __index__(self) -> int:
        return int(self._holds)

    def __repr__(self) -> str:
        return repr(self._holds)

    def __eq__(self, other: object) -> bool:
        return other == self._holds

    def __hash__(self) -> int:
        return hash(self._holds)

    def __add__(self, other: object) -> int:
        return int(self) + int(other) if isinstance(other, int | Identity) else self._refuse()

    def __and__(self, other: object) -> Identity:
        return Identity(self._holds & self._truth(other))

    def __or__(self, other: object) -> Identity:
        return Identity(self._holds | self._truth(other))

    def __xor__(self, other: object) -> Identity:
        return Identity(self._holds ^ self._truth(other))

    def _truth(self, other: object) -> bool:
        return bool(other) if isinstance(other, int | Identity) else self._refuse()

    def _refuse(self, *_: object) -> NoReturn:
        raise not_a_comparison()

    __radd__, __rand__, __ror__, __rxor__ = __add__, __and__, __or__, __xor__
    __mul__ = __rmul__ = __sub__ = __rsub__ = __truediv__ = __neg__ = __invert__ = _refuse
    __array_ufunc__ = None


def not_a_comparison() -> IRError:
    """The error for an `Identity` that is used as a value."""
    return IRError(
        "`==` and `!=` test whether two expressions are one object. To compare their values, "
        f"use `ew.equal` or `ew.not_equal`, of ferrule.ir.elementwise (at {caller_span()})"
    )
