"""Rewrite rules, and the driver that applies them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

from ferrule.core import children, map_children, structural_equal
from ferrule.errors import IRError
from ferrule.ir import (
    Attrs,
    Call,
    Expr,
    Function,
    LoopFunction,
    Module,
    Node,
    Op,
    Stmt,
    located_at,
    post_order,
    show,
    transform,
)
from ferrule.ir.registry import not_an_operator, op_of
from ferrule.rewrite.context import PassContext
from ferrule.rewrite.source_info import CODE, SIBuilder, subgraph

Root: TypeAlias = Op | type[Node]
T = TypeVar("T", bound=Node)

_MOST_SWEEPS = 20
_LONGEST_CHAIN = 100


@dataclass(frozen=True)
class Rule:
    """A rewrite of one node. The decorator `rule` makes one from a function.

    Attributes:
        roots: The operators and node classes to try it on.
        apply: Takes a node, and gives its replacement or None.
    """

    roots: tuple[Root, ...]
    apply: Callable[[Any], Node | None]

    def __post_init__(self) -> None:
        if not self.roots:
            raise IRError("a rule needs an operator or a class of node, as in `@rule(ew.add)`")
        object.__setattr__(self, "roots", tuple(map(_root, self.roots)))


def _root(given: object) -> Root:
    if (op := op_of(given)) is not None:
        return op
    if isinstance(given, type) and issubclass(given, Node) and not issubclass(given, Attrs):
        return given
    raise IRError(f"a rule is for operators or for classes of node, {not_an_operator(given)}")


def rule(*roots: Root) -> Callable[[Callable[[Any], Node | None]], Rule]:
    """Declares a rule for calls of some operators, or for some classes of node.

    An operator is an `Op`, such as `ew.add`, or an operator's class, such as `ops.Matmul`.
    """
    checked = tuple(map(_root, roots))
    return lambda apply: Rule(checked, apply)


def used_once(*values: Expr) -> bool:
    """Inside a rule: whether each value has a single use, so that absorbing it repeats no work."""
    uses = _uses.get()
    return all(uses[value] <= 1 for value in values)


def rewrite(root: T, rules: Iterable[Rule]) -> T:
    """Applies `rules` to a module, function or node, children first, until none applies.

    Earlier rules win. New nodes get the spans of those that they made unnecessary.
    """
    rules = tuple(rules) if isinstance(rules, Iterable) else (rules,)
    if not all(isinstance(given, Rule) for given in rules):
        raise IRError("`rewrite` takes rules, which `@rule(...)` makes of functions")
    if isinstance(root, Module):
        changed = {name: rewrite(function, rules) for name, function in root.definitions}
        return cast("T", root.with_functions(changed))
    if isinstance(root, Function | LoopFunction):
        body = rewrite(root.body, rules)
        return root if body is root.body else cast("T", root.replace(body=body))
    for _ in range(_MOST_SWEEPS):
        swept: T = _Sweep(rules).run(root)
        if swept is root:
            return root
        root = swept
    raise IRError("the rewrite rules do not reach a fixed point")


_uses: ContextVar[Counter[Node]] = ContextVar("uses")


class _Sweep:
    """One bottom-up pass, which keeps a count of each live node's uses as the graph changes."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules = tuple(rules)
        self._by_root: dict[tuple[object, type], list[Rule]] = {}
        self._uses: Counter[Node] = Counter()
        self._spans = PassContext.current().spans

    def run(self, root: Node) -> Any:
        self._uses.update(
            child for node in post_order(root, CODE) for child in children(node, CODE)
        )
        self._uses[root] += 1
        token = _uses.set(self._uses)
        try:
            return transform(root, lambda old, new: self._settle(old, new, 0), CODE)
        finally:
            _uses.reset(token)

    def _settle(self, old: Node, node: Node, depth: int) -> Node:
        """The final form of `old`, which has been rebuilt over its children's as `node`."""
        if node is not old:
            self._uses[node] = self._uses.pop(old)
        span = node.span if isinstance(node, Call | Stmt) and self._spans else None
        for candidate in self._rules_for(node):
            with located_at(span):
                replacement = candidate.apply(node)
            if replacement is not None and replacement is not node:
                _check(candidate, node, replacement, depth)
                return self._adopt(node, replacement, depth)
        return node

    def _rules_for(self, node: Node) -> list[Rule]:
        op = node.op if isinstance(node, Call) and isinstance(node.op, Op) else None
        key = (op, type(node))
        if key not in self._by_root:
            roots = (op, *type(node).__mro__)
            self._by_root[key] = [r for r in self._rules if any(x in roots for x in r.roots)]
        return self._by_root[key]

    def _adopt(self, node: Node, replacement: Node, depth: int) -> Node:
        uses = self._uses
        count = uses.pop(node)
        fresh = subgraph([replacement], uses.__contains__)
        made = set(fresh)
        kept = [
            c
            for c in (replacement, *(c for n in fresh for c in children(n, CODE)))
            if c not in made
        ]
        uses.update(kept)
        kept += self._release(node) if node not in made else []
        if self._spans and fresh:
            replacement = SIBuilder(node, [n for n in kept if n in uses]).fill(replacement)
            fresh = subgraph([replacement], uses.__contains__)
            made = set(fresh)
        uses.update(child for new in fresh for child in children(new, CODE) if child in made)
        uses[replacement] += count - (not fresh)
        settled: dict[Node, Node] = {}
        for new in fresh:
            rebuilt = map_children(new, lambda child: settled.get(child, child), CODE)
            settled[new] = self._settle(new, rebuilt, depth + 1)
        return settled.get(replacement, replacement)

    def _release(self, node: Node) -> list[Node]:
        """Forgets all that only `node` used, and gives the nodes that were met and live on."""
        met, pending = [], [node]
        while pending:
            for child in children(pending.pop(), CODE):
                self._uses[child] -= 1
                if self._uses[child] > 0:
                    met.append(child)
                else:
                    del self._uses[child]
                    pending.append(child)
        return met


def _check(applied: Rule, node: Node, replacement: Node, depth: int) -> None:
    name = applied.apply.__name__
    if depth > _LONGEST_CHAIN:
        raise IRError(f"the rule {name} keeps applying to its own result")
    if not isinstance(replacement, Expr if isinstance(node, Expr) else Node):
        raise IRError(f"the rule {name} gave a {type(replacement).__name__}, not a node or None")
    if isinstance(node, Expr):
        assert isinstance(replacement, Expr)
        if not structural_equal(node.type, replacement.type):
            was, now = show(node.type), show(replacement.type)
            raise IRError(f"the rule {name} replaced a value of type {was} by one of {now}")
