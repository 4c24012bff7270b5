"""Keeping indices in 32 bits on a target whose registers are no wider."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from ferrule.arith import is_index
from ferrule.core import children, free_variables
from ferrule.ir import (
    Call,
    Conditional,
    Expr,
    For,
    Let,
    Literal,
    LoopFunction,
    Module,
    Stmt,
    Symbol,
    Var,
    post_order,
    substitute,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import ShortIndex
from ferrule.rewrite import PassContext
from ferrule.target.embedded import is_32_bit

_LIMIT = 2**31 - 1
_ANY = -math.inf, math.inf
_MONOTONIC: dict[object, Callable[[float, float], float]] = {
    ew.add: operator.add,
    ew.subtract: operator.sub,
    ew.multiply: operator.mul,
    ew.minimum: min,
    ew.maximum: max,
}


def shorten_indices(module: Module) -> Module:
    """Marks the index variables that fit in 32 bits, as does all that is computed from them."""
    if not is_32_bit(PassContext.current().target):
        return module
    return module.map(LoopFunction, _shorten)


def _shorten(function: LoopFunction) -> LoopFunction:
    ranges = _Ranges()
    ranges.visit(function.body)
    short = {var: ShortIndex(var.name, var.type) for var, fits in ranges.fits.items() if fits}
    return function.replace(body=substitute(function.body, short))


class _Ranges:
    def __init__(self) -> None:
        self._intervals: dict[Expr, tuple[float, float]] = {}
        self.fits: dict[Var, bool] = {}

    def visit(self, statement: Stmt) -> None:
        for node in post_order(tuple(children(statement, Expr)), within=Expr):
            if is_index(node) and not isinstance(node, Var):
                self._intervals[node] = self._interval(node)
                if not _is_short(self._intervals[node]) and self._may_be_short(node):
                    self.fits.update(dict.fromkeys(free_variables(node), False))
        match statement:
            case For(var, start, stop):
                self._define(var, self._of(start)[0], self._of(stop)[1])
            case Let(var, value) if is_index(value):
                self._define(var, *self._of(value))
        for inner in children(statement, Stmt):
            self.visit(inner)

    def _may_be_short(self, value: Expr) -> bool:
        """Whether C would compute an operation in 32 bits. One long operand prevents that."""
        operands = [x for x in children(value, Expr) if is_index(x)]
        is_arithmetic = isinstance(value, Call) and bool(operands)
        return is_arithmetic and all(_is_short(self._of(x)) for x in operands)

    def _define(self, var: Var, low: float, high: float) -> None:
        self._intervals[var] = low, high
        self.fits[var] = self.fits.get(var, type(var) is Var) and _is_short((low, high))

    def _of(self, value: Expr) -> tuple[float, float]:
        if isinstance(value, Symbol) and value.high is not None:
            return value.low, value.high
        return self._intervals.get(value, _ANY)

    def _interval(self, value: Expr) -> tuple[float, float]:
        """By plain interval arithmetic, since each operation that C performs must fit."""
        match value:
            case Literal(number):
                return number, number
            case Conditional(_, a, b) | Call(ew.select, (_, a, b)):
                return _hull(*self._of(a), *self._of(b))
            case Call(ew.negate, (a,)):
                return _hull(*(-end for end in self._of(a)))
            case Call(op, (a, b)) if _ANY not in (self._of(a), self._of(b)):
                if op in _MONOTONIC:
                    return _hull(*(_MONOTONIC[op](x, y) for x in self._of(a) for y in self._of(b)))
                if op in (ew.divide, ew.floor_divide, ew.remainder, ew.modulo):
                    most = max(map(abs, self._of(a if op in (ew.divide, ew.floor_divide) else b)))
                    return -most, most
        return _ANY


def _hull(*ends: float) -> tuple[float, float]:
    return (min(ends), max(ends)) if all(map(math.isfinite, ends)) else _ANY


def _is_short(interval: tuple[float, float]) -> bool:
    return interval[0] >= -_LIMIT and interval[1] <= _LIMIT
