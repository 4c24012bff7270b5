"""Division, modulo, minimum and maximum of polynomials, in their simplest form."""

from __future__ import annotations

import math
from collections.abc import Hashable

from ferrule.arith.bounds import Bounds
from ferrule.arith.polynomial import Factor, Form, Polynomial
from ferrule.core import StructuralKey
from ferrule.ir import Call, Effect, Expr, Var, post_order

_ZERO = Polynomial.of(0)


def is_pure(value: Expr) -> bool:
    """Whether an equal expression is sure to have an equal value."""
    nodes = post_order(value, within=Expr)
    return all(node.effect is Effect.PURE for node in nodes if isinstance(node, Call))


class Algebra:
    """Makes factors, each once, and only where no rule removes them."""

    def __init__(self) -> None:
        self.bounds = Bounds()
        self._factors: dict[Hashable, Factor] = {}

    def opaque(self, expr: Expr) -> Factor:
        """The factor that stands for `expr`."""
        key = expr if isinstance(expr, Var) or not is_pure(expr) else StructuralKey(expr)
        if (factor := self._factors.get(key)) is None:
            factor = self._factors[key] = Factor(Form.OPAQUE, (), expr, len(self._factors))
        return factor

    def _compound(self, form: Form, a: Polynomial, b: Polynomial) -> Polynomial:
        if (factor := self._factors.get((form, a, b))) is None:
            factor = self._factors[form, a, b] = Factor(form, (a, b), None, len(self._factors))
        return Polynomial.of(factor)

    def minimum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """The smaller of `a` and `b`."""
        return self._extreme(Form.MINIMUM, a, b, b - a)

    def maximum(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """The larger of `a` and `b`."""
        return self._extreme(Form.MAXIMUM, a, b, a - b)

    def _extreme(self, form: Form, a: Polynomial, b: Polynomial, lead: Polynomial) -> Polynomial:
        if self.bounds.never_negative(lead):
            return a
        if self.bounds.never_negative(lead * -1):
            return b
        if (a.constant is None) != (b.constant is None):
            return self._compound(form, a, b) if a.constant is None else self._compound(form, b, a)
        return self._compound(form, *sorted((a, b), key=str))

    def quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """`a // b`, rounded down. As at run time, it is 0 when `b` is."""
        if b.constant == 0:
            return _ZERO
        if b.constant is not None and b.constant < 0:
            return self.quotient(a * -1, b * -1)
        if a.constant is not None and b.constant is not None:
            return Polynomial.of(a.constant // b.constant)
        whole, a = a.divide_terms(b)
        if (shift := self._known_quotient(a, b)) is not None:
            return whole + shift
        if split := self._split_low_digits(a, b):
            high, _, divisor, _ = split
            return whole + self.quotient(high, divisor)
        extra = a.terms.get((), 0)
        inner = (a - extra).factor
        if inner and inner.form is Form.QUOTIENT:
            x, first = inner.operands
            # A divisor of 0 gives 0, which would lose the extra.
            if self._natural(b, first - bool(extra)):
                return whole + self.quotient(x + first * extra, first * b)
        return whole + self._compound(Form.QUOTIENT, a, b)

    def modulo(self, a: Polynomial, b: Polynomial) -> Polynomial:
        """`a % b`, with the sign of `b`. As at run time, it is 0 when `b` is."""
        if b.constant == 0:
            return _ZERO
        if a.constant is not None and b.constant is not None:
            return Polynomial.of(a.constant % b.constant)
        _, a = a.divide_terms(b)
        if (shift := self._known_quotient(a, b)) is not None:
            return a - b * shift
        if split := self._split_low_digits(a, b):
            high, low, divisor, radix = split
            return self.modulo(high, divisor) * radix + low
        inner = a.factor
        if inner and inner.form is Form.MODULO and inner.operands[1].divide_terms(b)[1] == _ZERO:
            return self.modulo(inner.operands[0], b)
        return self._compound(Form.MODULO, a, b)

    def _natural(self, *values: Polynomial) -> bool:
        return all(map(self.bounds.never_negative, values))

    def _known_quotient(self, a: Polynomial, b: Polynomial) -> int | None:
        low = self.bounds.interval(a)[0]
        guess = int(low // b.constant) if b.constant and math.isfinite(low) else 0
        rest = a - b * guess
        return guess if a == _ZERO or self._natural(rest, b - rest - 1) else None

    def _split_low_digits(
        self, a: Polynomial, b: Polynomial
    ) -> tuple[Polynomial, Polynomial, Polynomial, int] | None:
        """Finds `a = high * radix + low` and `b = divisor * radix` with `0 <= low < radix`."""
        if not self._natural(b):
            return None
        content = math.gcd(*b.terms.values())
        for radix in sorted({math.gcd(content, c) for m, c in a if m} - {1}, reverse=True):
            high, low = a.divide_terms(Polynomial.of(radix))
            carry = self._known_quotient(low, Polynomial.of(radix))
            if carry is not None:
                divisor, _ = b.divide_terms(Polynomial.of(radix))
                return high + carry, low - carry * radix, divisor, radix
        return None

    def recombine(self, value: Polynomial) -> Polynomial:
        """Puts digits back together, as in `x // n * n + x % n`."""
        for factor in [f for monomial in value.terms for f in monomial if f.form is Form.MODULO]:
            if split := value.linear_in(factor):
                a, b = factor.operands
                expanded = split[0] * (a - b * self.quotient(a, b)) + split[1]
                if _divisions(expanded) < _divisions(value):
                    return self.recombine(expanded)
        return value


def _divisions(value: Polynomial) -> int:
    return sum(
        1 + _divisions(factor.operands[0])
        for factor in value.factors()
        if factor.form in (Form.QUOTIENT, Form.MODULO)
    )
