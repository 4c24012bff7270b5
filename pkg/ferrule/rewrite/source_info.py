"""Carrying spans from a subgraph to what replaces it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ferrule.core import children, map_children
from ferrule.errors import IRError
from ferrule.ir import Call, Expr, Node, Span, Stmt
from ferrule.ir.spans import merge_spans

N = TypeVar("N", bound=Node)

CODE = (Expr, Stmt)
"""The nodes that compute. Types, attributes and the sizes inside them are not entered."""


def _operands(node: Node) -> Sequence[Any]:
    return children(node, CODE)


def subgraph(
    roots: Iterable[N],
    is_outside: Callable[[N], bool],
    operands: Callable[[N], Sequence[N]] = _operands,
) -> list[N]:
    """The nodes reached from `roots` without touching the outside, each after its children."""
    order: list[N] = []
    seen: set[N] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen and not is_outside(node):
            seen.add(node)
            pending.append((node, True))
            pending += [(child, False) for child in reversed(operands(node))]
    return order


class SIBuilder:
    """The source information builder: collects a subgraph's spans, and fills them into another.

    Args:
        root: The node that is to be replaced, or several. Spans may be given in place of nodes.
        inputs: Where the subgraph ends. These and all that they use keep their own spans.
    """

    def __init__(
        self, root: Node | Span | Iterable[Node | Span | None] | None, inputs: Iterable[Node] = ()
    ) -> None:
        self._inputs = frozenset(inputs)
        parts = [root] if isinstance(root, Node | Span | None) else list(root)
        if wrong := [part for part in parts if not isinstance(part, Node | Span | None)]:
            raise IRError(f"an SIBuilder is made from nodes or spans, not {wrong[0]!r}")
        given = [part for part in parts if isinstance(part, Span)]
        inside = subgraph([n for n in parts if isinstance(n, Node)], self._inputs.__contains__)
        found = [node.span for node in inside if isinstance(node, Call | Stmt)]
        self.span: Span | None = merge_spans((*given, *found))
        """The given spans, then those of the subgraph's calls and statements, producers first."""

    def fill(self, replacement: N) -> N:
        """`replacement` with the span on each call and statement between it and the inputs."""
        filled: dict[Node, Node] = {}
        for node in subgraph([replacement], self._inputs.__contains__):
            new = map_children(node, lambda child: filled.get(child, child), CODE)
            stale = isinstance(new, Call | Stmt) and new.span is not self.span
            filled[node] = new.replace(span=self.span) if stale else new
        result = filled.get(replacement, replacement)
        assert isinstance(result, type(replacement))
        return result
