"""Proving inequalities between polynomials.

Division by a symbolic size is taken to be by one that isn't zero: a loop over an empty axis never
runs, and an empty tensor has no element to find.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from ferrule.arith.polynomial import Factor, Form, Monomial, Polynomial
from ferrule.ir import Symbol
from ferrule.ir.sizes import DerivedSize

Interval = tuple[float, float]

_EVERYTHING: Interval = (-math.inf, math.inf)
_DEEPEST_PROOF = 6


class Bounds:
    """What is known about the values of factors, and what follows from it."""

    def __init__(self) -> None:
        self._ranges: dict[Factor, tuple[Polynomial, Polynomial | None]] = {}
        self._intervals: dict[Monomial, Interval] = {(): (1, 1)}
        self._proofs: dict[Polynomial, bool] = {}

    def restrict(self, factor: Factor, low: Polynomial, high: Polynomial | None) -> None:
        """Records that a factor not yet asked about lies between `low` and `high` inclusive."""
        self._ranges[factor] = (low, high)

    def interval(self, value: Polynomial) -> Interval:
        """Numbers that `value` lies between."""
        low: float = 0
        high: float = 0
        for monomial, coefficient in value.terms.items():
            least, most = self._intervals.get(monomial) or self._monomial_interval(monomial)
            if coefficient < 0:
                least, most = most, least
            low, high = low + coefficient * least, high + coefficient * most
        return low, high

    def _monomial_interval(self, monomial: Monomial) -> Interval:
        if monomial not in self._intervals:
            self._intervals[monomial] = (
                self._derive_interval(monomial[0])
                if len(monomial) == 1
                else _multiply(*map(self._monomial_interval, (monomial[:-1], monomial[-1:])))
            )
        return self._intervals[monomial]

    def _derive_interval(self, factor: Factor) -> Interval:
        if factor in self._ranges:
            low, high = self._ranges[factor]
            return self.interval(low)[0], math.inf if high is None else self.interval(high)[1]
        if isinstance(size := factor.expr, (Symbol, DerivedSize)):
            least = -math.inf if size.low is None else size.low
            return least, math.inf if size.high is None else size.high
        if factor.form is Form.OPAQUE:
            return _EVERYTHING
        (a_low, a_high), (b_low, b_high) = map(self._tight_interval, factor.operands)
        if factor.form is Form.MINIMUM:
            return min(a_low, b_low), min(a_high, b_high)
        if factor.form is Form.MAXIMUM:
            return max(a_low, b_low), max(a_high, b_high)
        if b_low < 0:
            return _EVERYTHING
        if factor.form is Form.MODULO:
            return 0, max(b_high - 1, 0)
        divisors = (max(b_low, 1), max(b_high, 1))
        corners = [_floor_divide(a, b) for a in (a_low, a_high) for b in divisors]
        return min(corners), max(corners)

    def _tight_interval(self, value: Polynomial) -> Interval:
        low, high = self.interval(value)
        return (0 if low < 0 and self.never_negative(value) else low), high

    def never_negative(self, value: Polynomial) -> bool:
        """Whether `value >= 0` can be proved."""
        low, high = self.interval(value)
        if low >= 0 or high < 0:
            return low >= 0
        if (proved := self._proofs.get(value)) is None:
            proved = self._proofs[value] = self._prove(value, _DEEPEST_PROOF)
        return proved

    def _prove(self, value: Polynomial, depth: int) -> bool:
        """Tries intervals, then replaces the youngest factor by the bound that is worst for it."""
        low, high = self.interval(value)
        if low >= 0 or high < 0 or depth == 0:
            return low >= 0
        if (divisor := math.gcd(*[c for monomial, c in value.terms.items() if monomial])) > 1:
            value = Polynomial.collect((monomial, c // divisor) for monomial, c in value)
        factor = max([monomial[-1] for monomial in value.terms if monomial], key=lambda f: f.age)
        split = value.linear_in(factor)
        if split is None:
            return False
        slope, rest = split
        slope_low, slope_high = self.interval(slope)
        if slope_low < 0 < slope_high:
            return False
        return any(
            all(self._prove(case, depth - 1) for case in cases)
            for cases in self._worst_cases(factor, slope, rest, below=slope_low >= 0)
        )

    def _worst_cases(
        self, factor: Factor, slope: Polynomial, rest: Polynomial, *, below: bool
    ) -> Iterator[list[Polynomial]]:
        """Lists of claims, any one of which implies `slope * factor + rest >= 0`."""
        if factor in self._ranges:
            if (limit := self._ranges[factor][not below]) is not None:
                yield [slope * limit + rest]
        elif factor.form in (Form.MINIMUM, Form.MAXIMUM):
            cases = [slope * operand + rest for operand in factor.operands]
            yield from [cases] if below == (factor.form is Form.MINIMUM) else ([c] for c in cases)
        elif factor.form is not Form.OPAQUE and self.interval(factor.operands[1])[0] >= 0:
            a, b = factor.operands
            if factor.form is Form.MODULO and not below:
                yield [slope * (b - 1) + rest]
            elif factor.form is Form.QUOTIENT and b.constant:
                # Scaled by b. An integer above -1 is not negative, which gives the slack.
                yield [slope * (a - b + 1 if below else a) + rest * b + b - 1]
        bound = self._monomial_interval((factor,))[not below]
        if math.isfinite(bound):
            yield [slope * int(bound) + rest]


def _multiply(a: Interval, b: Interval) -> Interval:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _floor_divide(a: float, b: float) -> float:
    return a if math.isinf(a) else -(a < 0) if math.isinf(b) else a // b
