"""What the nodes so far require of open sizes, and what follows from it.

A convolution's result has no negative size, so its input is at least as long as its window. A run
checks that, and so a later slice need not clamp its bounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from ferrule.arith import Analyzer, is_index, simplify
from ferrule.arith.terms import terms_of
from ferrule.frontend.onnx.building.frames import SizeKey, frame, key_of
from ferrule.ir import (
    Call,
    Check,
    Dim,
    Expr,
    Literal,
    Symbol,
    as_expr,
    post_order,
    show,
    substitute,
    transform,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize

_MOST_UNFOLDINGS = 3
_LARGEST_UNFOLDED = 80
"""The most nodes in a size once derived sizes are replaced by their definitions.

With these two limits, no proof takes longer for coming late in a model.
"""
_MOST_CONSEQUENCES = 12

Bounds = Mapping[SizeKey, int]


def assume_natural(size: Expr) -> None:
    """Takes note that `size` is the length of an axis, and has the run check what that implies."""
    if bounds := at_least(size, 0):
        frame().least.update(bounds)
        frame().checks.append(Check(size >= 0, f"the size {show(size)} is negative"))


def at_least(size: Dim, low: int) -> Bounds:
    """The new lower bounds that would follow from `size >= low`."""
    found: dict[SizeKey, int] = {}
    pending = [(as_expr(size), low)]
    for size, low in pending:
        for factor, least in _factor_bounds(size, low) if len(pending) < _MOST_CONSEQUENCES else ():
            known, most = _analyzer(factor, found).interval(factor)
            if known < least <= most:
                if isinstance(factor, Symbol | DerivedSize):
                    found[key_of(factor)] = least
                pending += _operand_bounds(factor, least)
    return found


def _factor_bounds(size: Expr, low: int) -> Iterator[tuple[Expr, int]]:
    """Lower bounds for the factors of a size that has only one open term."""
    terms = terms_of(size)
    offset = sum(term.coefficient for term in terms if not term.factors)
    match [term for term in terms if term.factors]:
        case [(scale, (factor,))] if scale > 0:
            yield factor, -((offset - low) // scale)
        case [(scale, factors)] if scale > 0 and low > offset:
            if all(_analyzer(factor).can_prove(factor >= 0) for factor in factors):
                yield from ((factor, 1) for factor in factors)


def _operand_bounds(factor: Expr, low: int) -> list[tuple[Expr, int]]:
    match factor:
        case DerivedSize():
            return [(factor.definition, low)]
        case Call(ew.floor_divide, (size, Literal(divisor))) if divisor > 0:
            return [(size, low * int(divisor))]
        case Call(ew.minimum, sizes):
            return [(size, low) for size in sizes]
        case Call(ew.maximum, (size, Literal(floor))) if floor < low:
            return [(size, low)]
    return []


def _analyzer(value: Expr, given: Bounds | None = None) -> Analyzer:
    """An analyzer that knows the lower bounds found so far for the sizes in `value`."""
    analyzer, least = Analyzer(), frame().least
    for size in post_order(value, within=Expr) if least or given else ():
        if isinstance(size, Symbol | DerivedSize):
            bounds = [b[key_of(size)] for b in (least, given or {}) if key_of(size) in b]
            if bounds and max(bounds) > (-math.inf if size.low is None else size.low):
                analyzer.bind(size, max(bounds), size.high)
    return analyzer


def narrowed(value: Expr, given: Bounds | None = None) -> Expr:
    """The shortest known form of a scalar expression of sizes."""
    analyzer = _analyzer(value, given)
    value = analyzer.simplify(value)

    def by_quotients(_: Expr, node: Expr) -> Expr:
        """`n + (8 - n % 8) % 8` and `-(-n // 8) * 8` both become `(n + 7) // 8 * 8`."""
        match node:
            case Call(ew.modulo | ew.floor_divide, (size, Literal(by) as divisor)) if (
                by > 0 and is_index(node)
            ):
                size, rest = analyzer.simplify(size), int(by) - 1
                falls = all(t.coefficient < 0 for t in terms_of(size) if t.factors)
                quotient = -((rest - size) // divisor) if falls else size // divisor
                return size - quotient * divisor if node.op is ew.modulo else quotient
        return node

    if not any(_is_division(node) for node in post_order(value, within=Expr)):
        return value
    other = analyzer.simplify(transform(value, by_quotients, within=Expr))
    return min(value, other, key=lambda form: len(post_order(form, within=Expr)))


def _is_division(node: Expr) -> bool:
    return isinstance(node, Call) and node.op in (ew.modulo, ew.floor_divide) and is_index(node)


def decided(condition: Expr, given: Bounds | None = None) -> Expr:
    """`condition` as a literal if it is known, looking into derived sizes if need be."""
    result = unfolded = narrowed(condition, given)
    for _ in range(_MOST_UNFOLDINGS):
        nodes = post_order(unfolded, within=Expr)
        sizes = {n: n.definition for n in nodes if isinstance(n, DerivedSize) and _is_legible(n)}
        if not sizes or len(nodes) > _LARGEST_UNFOLDED:
            break
        # A size that another is defined by stays, so that both sides meet at it.
        older = set(post_order(tuple(sizes.values()), within=Expr))
        newest = {size: value for size, value in sizes.items() if size not in older}
        unfolded = narrowed(substitute(unfolded, newest, Expr), given)
    return unfolded if isinstance(unfolded, Literal) else result


def _is_legible(size: DerivedSize) -> bool:
    """Whether the prover can use a definition, which it cannot if that is a choice or a cast."""
    return getattr(size.definition, "op", None) not in (ew.select, ew.convert)


def holds(condition: Expr | bool, given: Bounds | None = None) -> bool:
    """Whether `condition` is known to be true here, if the bounds that are `given` hold too."""
    if isinstance(condition, bool):
        return condition
    result = decided(condition, given)
    return isinstance(result, Literal) and bool(result.value)


def are_equal(a: Dim, b: Dim, given: Bounds | None = None) -> bool:
    """Whether two sizes are known to be equal here."""
    gap = simplify(a - b)
    return gap == 0 if isinstance(gap, int) else holds((gap >= 0) & (gap <= 0), given)
