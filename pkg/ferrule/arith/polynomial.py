"""Polynomials with integer coefficients: the normal form of index expressions."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ferrule.ir import Expr, Var, show


class Form(enum.Enum):
    """What a factor is."""

    OPAQUE = "opaque"
    QUOTIENT = "quotient"
    MODULO = "modulo"
    MINIMUM = "minimum"
    MAXIMUM = "maximum"


@dataclass(eq=False, slots=True)
class Factor:
    """What a polynomial cannot look into. Factors are interned, so they compare by identity.

    Attributes:
        form: Which function of `operands` it is.
        operands: Two polynomials, or none for an opaque factor.
        expr: The variable, load or call that an opaque factor stands for.
        age: Counts up as factors are made, so a factor's bounds mention only older ones.
    """

    form: Form
    operands: tuple[Polynomial, ...]
    expr: Expr | None
    age: int
    _label: str | None = None

    @property
    def label(self) -> str:
        """Orders factors in a way that doesn't depend on how an expression was written."""
        if self._label is None:
            if self.expr is None:
                self._label = f"~{self.form.value}({self.operands[0]},{self.operands[1]})"
            else:
                self._label = self.expr.name if isinstance(self.expr, Var) else show(self.expr)
        return self._label


Monomial: TypeAlias = tuple[Factor, ...]
"""A product of factors, oldest first. The empty one is 1."""

_age = operator.attrgetter("age")


class Polynomial:
    """A sum of monomials, each with a coefficient that is not zero."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None

    @staticmethod
    def of(value: int | Factor) -> Polynomial:
        """A constant or a single factor."""
        if isinstance(value, Factor):
            return Polynomial({(value,): 1})
        return Polynomial({(): value} if value else {})

    @staticmethod
    def collect(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        """The sum of `terms`."""
        total: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            total[monomial] = total.get(monomial, 0) + coefficient
        return Polynomial({monomial: c for monomial, c in total.items() if c})

    @property
    def constant(self) -> int | None:
        """The value, if there are no factors."""
        if len(self.terms) > 1:
            return None
        return self.terms.get(()) if self.terms else 0

    @property
    def factor(self) -> Factor | None:
        """The factor that this is, if it is no more than one."""
        match list(self.terms.items()):
            case [((only,), 1)]:
                return only
        return None

    def factors(self) -> Iterator[Factor]:
        """The factors of every term, with repeats."""
        for monomial in self.terms:
            yield from monomial

    def __iter__(self) -> Iterator[tuple[Monomial, int]]:
        return iter(self.terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self._plus_multiple(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self._plus_multiple(other, -1)

    def _plus_multiple(self, other: Polynomial | int, scale: int) -> Polynomial:
        total = self.terms.copy()
        for monomial, c in (((), other),) if isinstance(other, int) else other.terms.items():
            if coefficient := total.get(monomial, 0) + c * scale:
                total[monomial] = coefficient
            else:
                total.pop(monomial, None)
        return Polynomial(total)

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if not isinstance(other, int):
            if (scale := other.constant) is None:
                return self._times(other)
            other = scale
        return Polynomial({m: c * other for m, c in self.terms.items()} if other else {})

    def _times(self, other: Polynomial) -> Polynomial:
        if (scale := self.constant) is not None:
            return other * scale
        return Polynomial.collect(
            (tuple(sorted(a + b, key=_age)), c * d) for a, c in self for b, d in other
        )

    def linear_in(self, factor: Factor) -> tuple[Polynomial, Polynomial] | None:
        """`(a, b)` such that this is `a * factor + b`, unless the factor is raised to a power."""
        slope, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if factor not in monomial:
                rest[monomial] = coefficient
                continue
            at = monomial.index(factor)
            if factor in (others := monomial[:at] + monomial[at + 1 :]):
                return None
            slope[others] = coefficient
        return Polynomial(slope), Polynomial(rest)

    def divide_terms(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """`(q, r)` such that this is `q * divisor + r`, where `q` takes only whole terms."""
        if number := divisor.constant:
            whole = {m: c // number for m, c in self.terms.items() if c % number == 0}
            others = {m: c for m, c in self.terms.items() if m not in whole}
            return Polynomial(whole), Polynomial(others)
        lead, scale = max(divisor, key=lambda term: (len(term[0]), [f.age for f in term[0]]))
        quotient, rest = Polynomial({}), self
        for monomial, coefficient in self:
            if coefficient % scale == 0 and (cofactor := _without(monomial, lead)) is not None:
                part = Polynomial({cofactor: coefficient // scale})
                left = rest - part * divisor
                if len(left.terms) <= len(rest.terms) - 1:
                    quotient, rest = quotient + part, left
        return quotient, rest

    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms as they are best read: large strides first, subtractions and constant last."""
        ranks = {m: (c < 0, not m, -len(m), -abs(c)) for m, c in self.terms.items()}
        if len(set(ranks.values())) == len(ranks):  # Labels are dear, and only break ties.
            order = sorted(ranks, key=ranks.__getitem__)
        else:
            order = sorted(ranks, key=lambda m: (ranks[m], sorted([f.label for f in m])))
        return [(monomial, self.terms[monomial]) for monomial in order]

    def __repr__(self) -> str:
        terms = ("*".join([str(c), *sorted(f.label for f in m)]) for m, c in self.ordered())
        return "+".join(terms) or "0"


def _without(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for factor in divisor:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)
