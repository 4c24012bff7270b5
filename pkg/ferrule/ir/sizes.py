"""Open sizes that are more than a plain symbol."""

from __future__ import annotations

from collections.abc import Container
from typing import TypeVar

from ferrule.core import Node, StructuralKey, field, post_order, substitute
from ferrule.ir.expr import Expr, Symbol
from ferrule.ir.loop import Let, Stmt
from ferrule.ir.types import INDEX, Type

T = TypeVar("T")


class Namesake(Symbol):
    """An input's size that has the name of an earlier one, but need not be equal to it."""


class Derivation(Node):
    """Holds a derived size's expression where a walk over expressions does not enter it."""

    value: Expr


class DerivedSize(Expr):
    """A name for a size that follows from others. `arith.sizes.derived_size` makes one.

    The simplifier and messages see only its name and bounds, so a size that builds on it stays
    small. It carries its definition, so it needs no scope, and substitution reaches its symbols.

    Attributes:
        low: The least that it can be for any values of its symbols, if that is known.
        high: The most.
        typical: What cost models take it to be.
    """

    name: str = field(compare=False)
    derivation: Derivation
    low: int | None
    high: int | None
    typical: int = field(compare=False)
    type: Type = field(default=INDEX, kw_only=True)

    @property
    def definition(self) -> Expr:
        """The expression that it names."""
        return self.derivation.value


def derived_sizes(root: object, known: Container[DerivedSize] = ()) -> list[DerivedSize]:
    """The derived sizes that the code of `root` needs, each after those that it is built on."""

    def mentioned(node: object) -> list[tuple[DerivedSize, bool]]:
        nodes = post_order(node, within=(Expr, Stmt))
        return [(size, False) for size in reversed(nodes) if isinstance(size, DerivedSize)]

    order: dict[DerivedSize, None] = {}
    pending = mentioned(root)
    while pending:
        size, is_ready = pending.pop()
        if is_ready:
            order[size] = None
        elif size not in order and size not in known:
            pending += [(size, True), *mentioned(size.definition)]
    return list(order)


class SizeVariables:
    """Gives derived sizes a variable each, as C needs. Equal ones share theirs.

    Attributes:
        variables: The variable of each size that has been defined.
    """

    def __init__(self) -> None:
        self.variables: dict[DerivedSize, Expr] = {}
        self._by_value: dict[StructuralKey, Symbol] = {}

    def define(self, size: DerivedSize) -> list[Let]:
        """The statement that computes `size`, unless an equal one has been defined."""
        value = self.replaced(size.definition)
        if is_new := (key := StructuralKey(value)) not in self._by_value:
            self._by_value[key] = Symbol(size.name)
        self.variables[size] = self._by_value[key]
        return [Let(self._by_value[key], value, span=None)] if is_new else []

    def replaced(self, code: T) -> T:
        """`code` with variables in place of the sizes that it computes with. Types keep theirs."""
        return substitute(code, self.variables, within=(Expr, Stmt))
