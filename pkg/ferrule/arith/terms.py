"""Taking a size in normal form apart, and telling a plain one from one that needs a name."""

from __future__ import annotations

from typing import NamedTuple

from ferrule.ir import Call, Dim, Expr, Literal, Var, as_expr, post_order
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize

_MOST_TERMS, _MOST_DERIVED = 8, 3
_LARGEST_PLAIN_QUOTIENT = 12
"""In nodes. `(h + 1) // 2` has 5."""
_DIVISIONS = (ew.floor_divide, ew.modulo)
_RING = (ew.add, ew.subtract, ew.multiply)


class Term(NamedTuple):
    """A number times some factors. A factor is any part that is no number, sum or product."""

    coefficient: int
    factors: tuple[Expr, ...]


def terms_of(size: Dim) -> list[Term]:
    """What a simplified size is the sum of."""
    terms, pending = [], [(as_expr(size), 1)]
    while pending:
        part, sign = pending.pop()
        match part:
            case Call(ew.add | ew.subtract, (left, right)):
                pending += [(right, sign if part.op is ew.add else -sign), (left, sign)]
            case _:
                terms.append(_term(part, sign))
    return terms


def _term(product: Expr, coefficient: int) -> Term:
    factors, pending = [], [product]
    while pending:
        match pending.pop():
            case Call(ew.multiply, (left, right)):
                pending += [right, left]
            case Literal(value):
                coefficient *= int(value)
            case factor:
                factors.append(factor)
    return Term(coefficient, tuple(factors))


def factors_of(size: Dim) -> list[Expr]:
    """The distinct factors of a simplified size."""
    return list(dict.fromkeys(factor for term in terms_of(size) for factor in term.factors))


def is_plain(size: Dim) -> bool:
    """Whether a simplified size is a short sum of products of names and of small quotients."""
    factors = factors_of(size)
    derived = sum(isinstance(factor, DerivedSize) for factor in factors)
    count = len(terms_of(size))
    is_short = count == 1 or (count <= _MOST_TERMS and derived <= _MOST_DERIVED)
    return is_short and all(map(is_plain_factor, factors))


def is_plain_factor(factor: Expr) -> bool:
    """Whether a factor is a name, or a little arithmetic that divides only by numbers."""
    nodes = post_order(factor, within=Expr)
    return len(nodes) <= _LARGEST_PLAIN_QUOTIENT and all(map(_is_plain_node, nodes))


def _is_plain_node(node: Expr) -> bool:
    if isinstance(node, Call):
        return isinstance(node.args[1], Literal) if node.op in _DIVISIONS else node.op in _RING
    return isinstance(node, Var | Literal | DerivedSize)
