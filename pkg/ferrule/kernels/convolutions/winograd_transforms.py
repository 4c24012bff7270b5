"""Winograd's one-dimensional transforms F(m, r), which give m outputs of a filter of r taps.

They interpolate at m + r - 1 points: 0, infinity, and pairs of opposite numbers, whose sums share
their even and odd terms. The pairs are exact in binary, as are the coefficients made of them, and
were chosen for the least rounding error. That of F(4, 3) is a third of the textbook's.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ferrule.ir import Array, Builder, Expr
from ferrule.ir.elementwise import fma

Pairs = Mapping[int, Sequence[float]]
"""For each number of points, the positive one of each pair."""

_PAIRS: Pairs = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0), 10: (0.375, 0.875, 1.25, 2.0)}

POINTS = tuple(_PAIRS)
"""The numbers of points that there are transforms for. Each step up more than doubles the error."""


def weight_transform(points: int, taps: int, table: Pairs = _PAIRS) -> Array:
    """The `[points, taps]` matrix that evaluates a filter at each point, and scales it."""
    finite = [0.0, *(sign * size for size in table[points] for sign in (1, -1))]
    rows = [p ** np.arange(taps) / np.prod([p - q for q in finite if q != p]) for p in finite]
    return np.array([*rows, np.eye(taps)[-1]])


def transform_input(b: Builder, d: Sequence[Expr], table: Pairs = _PAIRS) -> list[Expr]:
    """Neighbouring inputs, one for each point, transformed."""
    pairs = table[len(d)]

    def vanishing_at(roots: Iterable[float], terms: Sequence[Expr]) -> Expr:
        """`terms` weighted by the polynomial that has these roots and their opposites."""
        weights = np.atleast_1d(np.poly([root * root for root in roots]))
        return _weighted(zip(terms[::-1], weights, strict=True))

    values = [vanishing_at(pairs, d[::2])]
    for size in pairs:
        others = [other for other in pairs if other != size]
        even = b.let("even", vanishing_at(others, d[2::2]))
        odd = b.let("odd", vanishing_at(others, d[1:-1:2]))
        values += [_weighted([(even, 1), (odd, sign * size)]) for sign in (1, -1)]
    return [*values, vanishing_at(pairs, d[1::2])]


def transform_output(
    b: Builder, products: Sequence[Expr], outputs: int, table: Pairs = _PAIRS
) -> list[Expr]:
    """The outputs that the products at each point stand for."""
    at_zero, *paired, at_infinity = products
    opposites = list(zip(paired[::2], paired[1::2], strict=True))
    sums = [b.let("sum", plus + minus) for plus, minus in opposites]
    gaps = [b.let("gap", plus - minus) for plus, minus in opposites]
    values = []
    for power in range(outputs):
        terms = [(at_zero, 1.0)] if power == 0 else []
        if power == outputs - 1:
            terms.append((at_infinity, 1.0))
        weights = (size**power for size in table[len(products)])
        values.append(_weighted([*terms, *zip(gaps if power % 2 else sums, weights, strict=True)]))
    return values


def _weighted(terms: Iterable[tuple[Expr, float]]) -> Expr:
    """The sum of values times weights, in the fewest operations."""

    def times(value: Expr, weight: float) -> Expr:
        return value * (float(weight) if value.dtype.is_float else int(weight))

    def add(total: Expr, term: tuple[Expr, float]) -> Expr:
        value, weight = term
        if abs(weight) == 1:
            return total + value if weight > 0 else total - value
        if value.dtype.is_float:
            return fma(value, float(weight), total)
        return total + times(value, weight) if weight > 0 else total - times(value, -weight)

    (first, weight), *rest = sorted(terms, key=lambda term: term[1] != 1)
    return functools.reduce(add, rest, first if weight == 1 else times(first, weight))
