"""What is gathered, besides values, while the model or a branch or a loop's body is converted."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TypeAlias

from ferrule.core import StructuralKey
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.ir import Call, Check, Expr, Symbol, post_order
from ferrule.ir.sizes import DerivedSize
from ferrule.ops.control import with_sizes
from ferrule.passes.analysis.dataflow import defined_sizes

SizeKey: TypeAlias = Symbol | str


def key_of(size: Symbol | DerivedSize) -> SizeKey:
    """The key under which facts about a size are kept.

    For a derived size that is its name, which it keeps when its symbols are replaced.
    """
    return size.name if isinstance(size, DerivedSize) else size


@dataclass
class Frame:
    """The sizes and conditions of one function. It starts with what is known around it.

    Attributes:
        definitions: The calls that give values to the sizes that depend on data.
        checks: Conditions that a run must meet.
        read: The symbols that have been read from each vector, within some bounds.
        least: The lower bounds that the checks give to sizes.
        tied: For each size that is taken to equal an earlier one of its name, that one.
        tie_checks: Those of the ties that this function made itself.
        presumed: The derived sizes that are taken to have their usual value.
        waiting: By the name of a derived size that may yet be presumed, the requirements that have
            it, each with the names of the other sizes that may be tied to prove it.
    """

    definitions: list[Call] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    read: dict[tuple[StructuralKey, int, int], list[Symbol]] = field(default_factory=dict)
    least: dict[SizeKey, int] = field(default_factory=dict)
    tied: dict[Symbol, Symbol] = field(default_factory=dict)
    tie_checks: dict[tuple[Symbol, Symbol], Check] = field(default_factory=dict)
    presumed: set[str] = field(default_factory=set)
    waiting: dict[str, list[tuple[Expr, Collection[str]]]] = field(default_factory=dict)

    def inner(self) -> Frame:
        """The frame of a function that this one calls."""
        return Frame(
            read=dict(self.read),
            least=dict(self.least),
            tied=dict(self.tied),
            presumed=set(self.presumed),
        )

    def raise_least(self, key: SizeKey, low: int) -> None:
        """Records a lower bound, unless a higher one is known."""
        self.least[key] = max(low, self.least.get(key, low))

    def body(self, result: Expr) -> Expr:
        """`result`, after those of the definitions that it or a check needs."""
        if not self.definitions:
            return result
        needed = set(post_order((result, *self.checks)))
        kept = []
        for call in reversed(self.definitions):
            if call in needed or not needed.isdisjoint(defined_sizes(call)):
                kept.append(call)
                needed.update(() if call in needed else post_order(call))
        return with_sizes(kept[::-1], result)


frame = Ambient[Frame]("frame")
"""The frame of the innermost function that is being converted."""
