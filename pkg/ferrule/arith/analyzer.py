"""The one simplifier and prover, for shapes and indices alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ferrule.arith.algebra import Algebra
from ferrule.arith.bounds import Interval
from ferrule.arith.polynomial import Factor, Form, Polynomial
from ferrule.core import map_children, structural_equal
from ferrule.ir import (
    EVALUATE,
    Call,
    Conditional,
    Dim,
    Effect,
    Expr,
    Literal,
    Load,
    Op,
    ScalarType,
    Var,
    VectorOf,
    as_dim,
    as_expr,
    boolean,
    index,
    literal,
    post_order,
)
from ferrule.ir import elementwise as ew

_OPS = {
    Form.QUOTIENT: ew.floor_divide,
    Form.MODULO: ew.modulo,
    Form.MINIMUM: ew.minimum,
    Form.MAXIMUM: ew.maximum,
}


def is_index(value: Expr) -> bool:
    """Whether `value` is a scalar of dtype `index`."""
    type_ = value.type
    return isinstance(type_, ScalarType) and type_.dtype is index and type_.lanes == 1


class Analyzer:
    """Simplifies scalar expressions, given the ranges of their variables.

    Index arithmetic is put in a normal form, and comparisons of indices are decided where they can
    be. Other arithmetic is only folded, since algebra doesn't hold for floats or wrapping integers.
    A variable is bound once, before it is used, so results are remembered without scopes.
    """

    def __init__(self) -> None:
        algebra = self._algebra = Algebra()
        self._bounds = algebra.bounds
        self._normal: dict[Expr, Polynomial] = {}
        self._simple: dict[Expr, Expr] = {}
        self._spelled: dict[Polynomial, Expr] = {}
        self._arithmetic: dict[object, Callable[..., Polynomial]] = {
            ew.add: lambda a, b: algebra.recombine(a + b),
            ew.subtract: lambda a, b: a - b,
            ew.multiply: lambda a, b: a * b,
            ew.negate: lambda a: a * -1,
            ew.floor_divide: algebra.quotient,
            ew.modulo: algebra.modulo,
            ew.minimum: algebra.minimum,
            ew.maximum: algebra.maximum,
        }

    def bind(self, var: Expr, low: Dim, high: Dim | None) -> None:
        """Records that `low <= var <= high`."""
        bounds = self._polynomial(low), None if high is None else self._polynomial(high)
        self._bounds.restrict(self._algebra.opaque(var), *bounds)

    def replace(self, var: Var, value: Expr) -> None:
        """Makes every later result use `value`, simplified, in place of `var`."""
        self._simple[var] = self.simplify(value)
        if is_index(var):
            self._normal[var] = self._polynomial(value)

    def simplify(self, value: Expr) -> Expr:
        """The simplest form of `value`."""
        if value not in self._simple:
            self._visit(value)
        if value not in self._simple:
            self._simple[value] = self._spell(self._normal[value])
        return self._simple[value]

    def dim(self, value: Dim) -> Dim:
        """The simplest form of an index, as an `int` if it is constant."""
        return value if isinstance(value, int) else as_dim(self.simplify(value))

    def can_prove(self, condition: Expr | bool) -> bool:
        """Whether `condition` is known always to hold."""
        result = self.simplify(as_expr(condition))
        return isinstance(result, Literal) and bool(result.value)

    def interval(self, value: Dim) -> Interval:
        """Numbers, which may be infinite, that an index lies between."""
        return self._bounds.interval(self._polynomial(value))

    def common_factor(self, value: Dim) -> int:
        """The largest number that divides every term of an index."""
        return math.gcd(*self._polynomial(value).terms.values())

    def stride(self, value: Dim, var: Var) -> Dim | None:
        """How much an index grows when `var` grows by one, if that doesn't depend on `var`."""
        split = self._polynomial(value).linear_in(self._algebra.opaque(var))
        if split is None:
            return None
        slope, rest = map(self._spell, split)
        return None if var in post_order((slope, rest), within=Expr) else as_dim(slope)

    def _polynomial(self, value: Dim) -> Polynomial:
        if isinstance(value, int):
            return Polynomial.of(value)
        if value not in self._normal:
            self._visit(value)
        return self._normal[value]

    def _visit(self, root: Expr) -> None:
        nodes = post_order(root, within=Expr)
        for node in nodes:
            if isinstance(node, VectorOf) and node.lane not in self._normal:
                self.bind(node.lane, 0, node.width - 1)
        for node in nodes:
            if is_index(node):
                if node not in self._normal:
                    self._normal[node] = self._normalize(node)
            elif node not in self._simple:
                self._simple[node] = self._fold(node)

    def _normalize(self, node: Expr) -> Polynomial:
        if isinstance(node, Literal):
            return Polynomial.of(int(node.value))
        if isinstance(node, Call) and node.op in self._arithmetic:
            return self._arithmetic[node.op](*(self._normal[arg] for arg in node.args))
        folded = self._fold(node)
        if type(folded) is not type(node) or getattr(folded, "op", None) in self._arithmetic:
            return self._polynomial(folded)
        return Polynomial.of(self._algebra.opaque(folded))

    def _fold(self, node: Expr) -> Expr:
        if isinstance(node, Var | Literal):
            return node
        node = map_children(node, self.simplify, within=Expr)
        match node:
            case Conditional(Literal(holds), then, otherwise):
                return then if holds else otherwise
            case Load(count=Expr() as count) | VectorOf(count=Expr() as count):
                return node.replace(count=None) if self.can_prove(count >= node.width) else node
            case Call(Op() as op) if node.effect is Effect.PURE:
                return self._fold_call(node, op) if isinstance(node.type, ScalarType) else node
        return node

    def _fold_call(self, call: Call, op: Op) -> Expr:
        literals = [arg for arg in call.args if isinstance(arg, Literal)]
        if literals and len(literals) == len(call.args) and (evaluate := op[EVALUATE]):
            with np.errstate(all="ignore"):
                value = evaluate(call, [np.array(arg.value, arg.dtype.numpy) for arg in literals])
            return literal(np.asarray(value).item(), call.dtype)
        decided: Expr | None = None
        match call:
            case Call(ew.less | ew.less_equal | ew.equal | ew.not_equal, (a, b)):
                decided = self._compare(op, a, b) if is_index(a) and is_index(b) else None
            case Call(ew.select, (Literal(holds), then, otherwise)):
                decided = then if holds else otherwise
            case Call(ew.bitwise_and | ew.bitwise_or, (a, b)) if literals and a.dtype is boolean:
                known, other = literals[0], b if a is literals[0] else a
                decided = other if known.value == (op is ew.bitwise_and) else known
            case Call(ew.convert, (Call(ew.convert, (inner,)) as middle,)) if is_index(inner):
                decided = ew.cast(inner, call.dtype) if _holds_any_index(middle) else None
        return decided if decided is not None and decided.lanes == call.lanes else call

    def _compare(self, op: Op, a: Expr, b: Expr) -> Literal | None:
        gap, proved = self._polynomial(b) - self._polynomial(a), self._bounds.never_negative
        if op in (ew.less, ew.less_equal):
            gap -= int(op is ew.less)
            holds = proved(gap) or (False if proved(gap * -1 - 1) else None)
        elif gap.constant == 0 or proved(gap - 1) or proved(gap * -1 - 1):
            holds = (gap.constant == 0) == (op is ew.equal)
        else:
            holds = None
        return None if holds is None else literal(holds, boolean)

    def _spell(self, value: Polynomial) -> Expr:
        if value not in self._spelled:
            total: Expr | None = None
            for monomial, coefficient in value.ordered():
                parts = [self._spell_factor(f) for f in sorted(monomial, key=lambda f: f.label)]
                scale = coefficient if total is None else abs(coefficient)
                if scale != 1 or not parts:
                    parts.append(as_expr(scale))
                term = functools.reduce(ew.multiply, parts)
                total = term if total is None else total + term if coefficient > 0 else total - term
            result = self._spelled[value] = as_expr(0) if total is None else total
            self._normal[result], self._simple[result] = value, result
        return self._spelled[value]

    def _spell_factor(self, factor: Factor) -> Expr:
        if factor.expr is not None:
            return factor.expr
        alone = Polynomial.of(factor)
        if alone not in self._spelled:
            result = self._spelled[alone] = _OPS[factor.form](*map(self._spell, factor.operands))
            self._normal[result], self._simple[result] = alone, result
        return self._spelled[alone]


def _holds_any_index(value: Expr) -> bool:
    return value.dtype.kind is index.kind and value.dtype.bits == index.bits


def simplify(value: Dim) -> Dim:
    """The normal form of a size, given only the bounds of its symbols."""
    return value if isinstance(value, int | Var) else Analyzer().dim(value)


def can_prove(condition: Expr | bool) -> bool:
    """Whether `condition` holds for all values of its symbols."""
    return condition if isinstance(condition, bool) else Analyzer().can_prove(condition)


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be equal."""
    return structural_equal(a, b) or simplify(a - b) == 0
