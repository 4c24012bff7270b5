"""Composite patterns: chains of calls that a backend computes as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from ferrule.errors import InputError
from ferrule.ir import Attrs, Call, Expr, Op
from ferrule.ir.registry import not_an_operator, op_of

Operator: TypeAlias = Op | type[Attrs]
"""An `Op`, such as `ops.relu`, or an operator's class, such as `ops.Conv`."""


@dataclass(frozen=True)
class Link:
    """A call in a chain, which takes the result of the call before it as any of its operands.

    Attributes:
        op: What it calls, or several operators of which it calls any.
        optional: Whether the chain matches without it.
        where: Tests the call, given also its operands apart from that result.
    """

    op: Operator | tuple[Operator, ...]
    _: KW_ONLY
    optional: bool = False
    where: Callable[..., bool] | None = None

    def __post_init__(self) -> None:
        op = tuple(map(_op, self.op)) if isinstance(self.op, tuple | list) else _op(self.op)
        if op == ():
            raise InputError("a pattern's link needs at least one operator")
        object.__setattr__(self, "op", op)

    def fits(self, call: Call, previous: Expr | None) -> bool:
        """Whether `call`, which takes `previous` unless it starts the chain, is such a call."""
        if call.op not in (self.op if isinstance(self.op, tuple) else (self.op,)):
            return False
        others = list(call.args)
        if previous is not None:
            others.remove(previous)
        return self.where is None or self.where(call, *others)


def _op(given: object) -> Op:
    if (op := op_of(given)) is None:
        raise InputError(f"a pattern's links are operators, {not_an_operator(given)}")
    return op


class Pattern:
    """A chain of calls, of which only the last may have a result that is used outside the chain.

    Args:
        name: What `Step.pattern` is for a match.
        *links: The calls in order. A bare operator is a link that is always there.
        declines: Given the calls of a match, why the backend cannot compute them, or None. A match
            that is declined is tried again without optional links.

    Attributes:
        name: What `Step.pattern` is for a match.
        links: The calls in order, each as a `Link`.
        declines: The test of a whole match.
    """

    def __init__(
        self,
        name: str,
        *links: Operator | Link,
        declines: Callable[[Sequence[Call]], str | None] = lambda _: None,
    ) -> None:
        if not isinstance(name, str):
            raise InputError('a pattern starts with its name, as in `Pattern("conv", ops.Conv)`')
        self.name = name
        self.links = tuple(link if isinstance(link, Link) else Link(link) for link in links)
        self.declines = declines
        if not self.links or self.links[0].optional:
            raise InputError(f"the pattern {name!r} must start with a link that is not optional")
