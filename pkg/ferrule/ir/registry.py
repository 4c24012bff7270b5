"""The one registry of operators, and of the attributes that passes ask them for."""

from __future__ import annotations

import difflib
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar, Generic, Self, TypeVar

from ferrule.core import Atom
from ferrule.errors import IRError

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Attribute(Generic[T]):
    """A property that operators can have, such as a type rule. It is read as `op[attribute]`.

    Attributes:
        name: What error messages call it.
        default: Its value for an operator that has not set it.
    """

    name: str
    default: T


@dataclass(frozen=True, eq=False)
class Registration:
    """One value of an attribute. Used in a `with` statement, it ends with the block."""

    op: Op
    attribute: Attribute[Any]
    priority: int

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.op._withdraw(self.attribute, self.priority)


class Op(Atom):
    """A registered operator. All that the compiler knows about it is in its attributes.

    Attributes:
        name: Its name in the registry and in IR text.
        key: The same as `name`.
    """

    _registry: ClassVar[dict[str, Op]] = {}
    _outside: ClassVar[set[tuple[str, Attribute[Any], int]]] = set()

    def __init__(self, name: str) -> None:
        if name in self._registry:
            raise IRError(f"an operator named {name!r} is already registered")
        if not all(part.isidentifier() and part.isascii() for part in name.split(".")):
            raise IRError(f"an operator's name is ASCII identifiers joined by dots, not {name!r}")
        super().__init__(name)
        self.name = name
        self._offers: dict[Attribute[Any], dict[int, Any]] = {}
        self._answers: dict[Attribute[Any], Any] = {}
        self._registry[name] = self

    @classmethod
    def named(cls, name: str) -> Op:
        """The operator registered as `name`."""
        if name not in cls._registry:
            near = difflib.get_close_matches(name, cls._registry)
            hint = f"; did you mean {' or '.join(near)}?" if near else ""
            raise IRError(f"unknown operator {name!r}{hint}")
        return cls._registry[name]

    @classmethod
    def all(cls) -> tuple[Op, ...]:
        """Every operator, in order of registration."""
        return tuple(cls._registry.values())

    @classmethod
    def extended(cls) -> bool:
        """Whether an attribute that was set by code outside Ferrule is in force."""
        return bool(cls._outside)

    def __getitem__(self, attribute: Attribute[T]) -> T:
        """This operator's value of `attribute`, or the attribute's default."""
        answer: T = self._answers.get(attribute, attribute.default)
        return answer

    def set(self, attribute: Attribute[T], value: T, *, priority: int = 0) -> Registration:
        """Gives `attribute` a value for this operator, throughout the process.

        The value of the highest priority wins, Ferrule's own is 0, and an equal one is an error. If
        the result is used in a `with` statement, the value is withdrawn at the end of the block.
        """
        offers = self._offers.setdefault(attribute, {})
        if priority in offers:
            raise IRError(f"{self.name} already has a {attribute.name} of priority {priority}")
        offers[priority] = value
        self._answers[attribute] = offers[max(offers)]
        if not _importing_ferrule():
            self._outside.add((self.name, attribute, priority))
        return Registration(self, attribute, priority)

    def _withdraw(self, attribute: Attribute[Any], priority: int) -> None:
        offers = self._offers[attribute]
        del offers[priority]
        self._answers[attribute] = offers[max(offers)] if offers else attribute.default
        self._outside.discard((self.name, attribute, priority))

    def __reduce__(self) -> tuple[Callable[[str], Op], tuple[str]]:
        return Op.named, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _importing_ferrule() -> bool:
    """Whether the innermost module whose top level is running is one of Ferrule's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return frame is not None and frame.f_globals.get("__name__", "").startswith("ferrule.")


def op_of(given: object) -> Op | None:
    """An `Op` itself, or that of an operator's class such as `ops.Conv`, or else None."""
    op = getattr(given, "op", None) if isinstance(given, type) else given
    return op if isinstance(op, Op) else None


def not_an_operator(given: object) -> str:
    """Why `op_of` gave None, to follow a description of what was expected."""
    if inspect.isfunction(given):
        return (
            f"not the function {given.__name__}. If that builds an operator's calls, name the "
            "operator's class, as in `ops.Matmul` for `ops.matmul`"
        )
    return f"not {given!r}"
