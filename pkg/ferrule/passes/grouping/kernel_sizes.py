"""Giving a kernel symbols of its own, so that layers which differ only in open sizes share it.

A layer on `[n - 2, (h + 31) // 32]` and one on `[n - 4, h]` both call a kernel on `[a, b]`.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator

from ferrule.arith import Analyzer, estimate, is_index, simplify, substitute_sizes
from ferrule.arith.sizes import with_simple_sizes
from ferrule.arith.terms import factors_of, terms_of
from ferrule.core import StructuralKey, children, free_variables, structural_equal
from ferrule.errors import IRError
from ferrule.ir import (
    Attrs,
    Expr,
    Function,
    Node,
    Symbol,
    Type,
    as_expr,
    substitute,
    transform,
)
from ferrule.ops.machinery.attributes import MOVES_TO
from ferrule.passes.analysis.dataflow import attribute, tensor_calls

_VISIBLE = (Expr, Type, Attrs)
"""The classes to traverse so as not to enter the definitions of derived sizes."""
_LARGEST_USEFUL_BOUND = 64
"""The highest bound that a kernel's symbol keeps. A higher one would only keep kernels apart."""


def over_own_sizes(group: Function) -> tuple[Function, list[Expr]]:
    """The kernel for a function that has its caller's symbols free, and the sizes to pass it."""
    free = tuple(var for var in free_variables(group) if isinstance(var, Symbol))
    if not free:
        return group, []
    own = _OwnSizes(group)
    try:
        kernel = own.applied(group)
        symbols = tuple(free_variables(kernel))
        passed = {symbol: own.values[symbol] for symbol in symbols}
        is_same = structural_equal(substitute_sizes(kernel.body.type, passed), group.body.type)
        if is_same and _row_views(kernel) == _row_views(group):
            return kernel.replace(symbols=symbols), list(passed.values())
    except IRError:
        pass
    # A type rule has merged factors, as a stride does, or a view relies on two sizes being equal.
    # So they cannot be taken as unrelated.
    return group.replace(symbols=free), list(free)


def _row_views(function: Function) -> int:
    """The number of views that provably keep their rows, as those in an epilogue must."""
    return sum(attribute(call, MOVES_TO)(call) is not None for call in tensor_calls(function.body))


class _OwnSizes:
    """Each factor of the caller's sizes, in terms of new symbols.

    Attributes:
        values: What the caller passes for each of those.
    """

    def __init__(self, group: Function) -> None:
        self.values: dict[Symbol, Expr] = {}
        self._analyzer = Analyzer()
        self._replacements: dict[StructuralKey, Expr] = {}
        axes = (size for value in (*group.params, group.body) for size in _axes(value))
        for size in sorted(axes, key=lambda size: len(terms_of(size))):
            self._take_whole(size)
        self._factors = {factor: self._replacement(factor) for factor in _factors(group)}

    def applied(self, group: Function) -> Function:
        analyzer = Analyzer()

        def visit(old: Node, new: Node) -> Node:
            if isinstance(old, Expr) and old in self._factors:
                return self._factors[old]
            is_changed = new is not old and isinstance(new, Type | Attrs)
            return with_simple_sizes(new, analyzer) if is_changed else new

        params, body = transform((group.params, group.body), visit, _VISIBLE)
        return group.replace(params=params, body=body)

    def _take_whole(self, size: Expr) -> None:
        """Solves an axis for one of its factors, so that it becomes a symbol or a multiple of one.

        `n - 2` becomes `a`, with `a + 2` for `n`, and `4 * n + 9` becomes `4 * a + 1`.
        """
        terms = terms_of(size)
        uses = Counter(factor for term in terms for factor in term.factors)
        for scale, (factor, *more) in (term for term in terms if term.factors):
            is_solvable = not more and uses[factor] == 1 and (scale == 1 or len(uses) == 1)
            if is_solvable and scale > 0 and StructuralKey(factor) not in self._replacements:
                rest = simplify(size - factor * scale)
                shift = as_expr(rest if scale == 1 else rest // scale)
                whole = self._symbol(self._analyzer.simplify(factor + shift), is_natural=True)
                others = {other: self._replacement(other) for other in factors_of(shift)}
                solved = whole - substitute(shift, others, Expr)
                self._replacements[StructuralKey(factor)] = as_expr(simplify(solved))
                return

    def _replacement(self, factor: Expr) -> Expr:
        if (key := StructuralKey(factor)) not in self._replacements:
            self._replacements[key] = self._symbol(factor, is_natural=False)
        return self._replacements[key]

    def _symbol(self, value: Expr, *, is_natural: bool) -> Symbol:
        low, high = self._analyzer.interval(value)
        least = min(max(low, 0) if is_natural else low, 1)
        sources = free_variables(value)
        symbol = Symbol(
            sources[0].name if len(sources) == 1 else "size",
            int(least) if math.isfinite(least) else -(2**63),
            int(max(high, least)) if high <= _LARGEST_USEFUL_BOUND else None,
            typical=max(estimate(value), 1),
        )
        self.values[symbol] = value
        return symbol


def _axes(value: Expr) -> list[Expr]:
    types = children(value.type, Type) or [value.type]
    return [size for type_ in types for size in children(type_, Expr)]


def _factors(group: Function) -> Iterator[Expr]:
    """The factors of every index that a type, an attribute or a scalar operand of `group` holds."""
    seen, pending = set[Node](), list[Node]((group.body, *reversed(group.params)))
    while pending:
        if (node := pending.pop()) in seen:
            continue
        seen.add(node)
        if isinstance(node, Expr) and is_index(node):
            yield from factors_of(node)
        else:
            pending += reversed(children(node, _VISIBLE))
