"""Comparing positions, as a triangular mask does, with no vector of 64-bit integers."""

from __future__ import annotations

from ferrule.arith import Analyzer, is_index
from ferrule.ir import Call, Expr, Literal, Load, Var, as_expr, i64, post_order, substitute
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import FIRST_LANES, Lanes

_LARGEST_OFFSET = 2**31
"""Sums of a few indices and such numbers cannot wrap around."""


def margin(comparison: Expr) -> Expr | None:
    """For an ordering of sums of positions, the index that is positive exactly where it holds."""
    match comparison:
        case Call(ew.less | ew.less_equal as op, (a, b)) if a.dtype is i64:
            low, high = _as_index(a), _as_index(b)
            if low is not None and high is not None:
                return high - low + int(op is ew.less_equal)
    return None


def _as_index(value: Expr) -> Expr | None:
    match value:
        case Literal(number) if abs(number) <= _LARGEST_OFFSET:
            return as_expr(int(number))
        case Call(ew.convert, (at,)) if is_index(at):
            return None if any(isinstance(n, Load) for n in post_order(at, within=Expr)) else at
        case Call(ew.add | ew.subtract as op, (a, b)):
            first, second = _as_index(a), _as_index(b)
            if first is not None and second is not None:
                return first + second if op is ew.add else first - second
    return None


def lanes_where_positive(analyzer: Analyzer, at: Expr, var: Var, lanes: int) -> Expr | None:
    """The mask of `at > 0` over the values of `var`, if `at` counts up or down with it."""
    stride, first = analyzer.stride(at, var), substitute(at, {var: as_expr(0)})
    if stride not in (1, -1):
        return None
    count = analyzer.simplify(first if stride == -1 else 1 - first)
    mask = Call(FIRST_LANES, (count,), Lanes(lanes))
    return mask if stride == -1 else ~mask
