"""The one simplifier and prover, for shapes and indices alike."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from ferrule.arith.algebra import Algebra, is_pure
from ferrule.arith.bounds import Interval
from ferrule.arith.polynomial import Factor, Form, Monomial, Polynomial
from ferrule.core import StructuralKey, map_children, structural_equal
from ferrule.ir import (
    EVALUATE,
    INDEX,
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
from ferrule.ir.sizes import DerivedSize
from ferrule.ir.types import BOOL

_OPS = {
    Form.QUOTIENT: ew.floor_divide,
    Form.MODULO: ew.modulo,
    Form.MINIMUM: ew.minimum,
    Form.MAXIMUM: ew.maximum,
}
_ARITHMETIC: dict[object, Callable[..., Polynomial]] = {
    ew.add: lambda algebra, a, b: algebra.recombine(a + b),
    ew.subtract: lambda _, a, b: a - b,
    ew.multiply: lambda _, a, b: a * b,
    ew.negate: lambda _, a: a * -1,
    ew.floor_divide: Algebra.quotient,
    ew.modulo: Algebra.modulo,
    ew.minimum: Algebra.minimum,
    ew.maximum: Algebra.maximum,
}
_COMPARISONS = frozenset({ew.less, ew.less_equal, ew.equal, ew.not_equal})
_MOST_REMEMBERED = 4096


def is_index(value: Expr) -> bool:
    """Whether `value` is a scalar of dtype `index`."""
    type_ = value.type
    return type_ is INDEX or (
        isinstance(type_, ScalarType) and type_.dtype is index and type_.lanes == 1
    )


class Analyzer:
    """Simplifies scalar expressions, given the ranges of their variables.

    Index arithmetic is put in a normal form, and comparisons of indices are decided where they can
    be. Other arithmetic is only folded, since algebra doesn't hold for floats or wrapping integers.
    A variable is bound once, before it is used, so results are remembered without scopes.
    """

    def __init__(self) -> None:
        self._algebra = Algebra()
        self._bounds = self._algebra.bounds
        self._normal: dict[Expr, Polynomial] = {}
        self._simple: dict[Expr, Expr] = {}
        self._spelled: dict[Polynomial, Expr] = {}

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
        if (simple := self._simple.get(value)) is not None:
            return simple
        if value not in self._normal:
            self._visit(value)
        if (simple := self._simple.get(value)) is None:
            simple = self._simple[value] = self._spell(self._normal[value])
        return simple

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
        nodes = post_order(root, Expr, skip=self._normal)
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
        if isinstance(node, Call) and (apply := _ARITHMETIC.get(node.op)):
            return apply(self._algebra, *map(self._normal.__getitem__, node.args))
        folded = self._fold(node)
        if type(folded) is not type(node) or getattr(folded, "op", None) in _ARITHMETIC:
            return self._polynomial(folded)
        return Polynomial.of(self._algebra.opaque(folded))

    def _fold(self, node: Expr) -> Expr:
        if isinstance(node, (Var, Literal)):
            return node
        if isinstance(node, Call) and node.op in _COMPARISONS and all(map(is_index, node.args)):
            # Decided from the polynomials, so that most conditions are never spelled out.
            if (known := self._compare(node.op, *node.args)) is not None:
                return known
            return map_children(node, self.simplify, within=Expr)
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
            case Call(ew.select, (Literal(holds), then, otherwise)):
                decided = then if holds else otherwise
            case Call(ew.bitwise_and | ew.bitwise_or, (a, b)) if literals and a.dtype is boolean:
                known, other = literals[0], b if a is literals[0] else a
                decided = other if known.value == (op is ew.bitwise_and) else known
            case Call(ew.convert, (Call(ew.convert, (inner,)) as middle,)) if is_index(inner):
                decided = ew.cast(inner, call.dtype) if _holds_any_index(middle) else None
        return decided if decided is not None and decided.lanes == call.lanes else call

    def _compare(self, op: object, a: Expr, b: Expr) -> Literal | None:
        gap, proved = self._polynomial(b) - self._polynomial(a), self._bounds.never_negative
        if op in (ew.less, ew.less_equal):
            gap -= int(op is ew.less)
            holds = proved(gap) or (False if proved(gap * -1 - 1) else None)
        elif gap.constant == 0 or proved(gap - 1) or proved(gap * -1 - 1):
            holds = (gap.constant == 0) == (op is ew.equal)
        else:
            holds = None
        return None if holds is None else Literal(holds, BOOL)

    def _spell(self, value: Polynomial) -> Expr:
        if (total := self._spelled.get(value)) is None:
            for monomial, coefficient in value.ordered():
                if total is None:
                    total = self._spell_term(monomial, coefficient)
                else:
                    term = self._spell_term(monomial, abs(coefficient))
                    total = Call(ew.add if coefficient > 0 else ew.subtract, (total, term))
            total = self._spelled[value] = as_expr(0) if total is None else total
            self._normal[total], self._simple[total] = value, total
        return total

    def _spell_term(self, monomial: Monomial, scale: int) -> Expr:
        factors = sorted(monomial, key=lambda f: f.label) if len(monomial) > 1 else monomial
        parts = list(map(self._spell_factor, factors))
        if scale != 1 or not parts:
            parts.append(Literal(scale, INDEX))
        term = parts[0]
        for part in parts[1:]:
            term = Call(ew.multiply, (term, part))
        return term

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
    return value if isinstance(value, (int, Var)) else as_dim(_simplified_alone(value))


def can_prove(condition: Expr | bool) -> bool:
    """Whether `condition` holds for all values of its symbols."""
    if isinstance(condition, bool):
        return condition
    result = _simplified_alone(as_expr(condition))
    return isinstance(result, Literal) and bool(result.value)


def _simplified_alone(value: Expr) -> Expr:
    """Every layer of a model asks the same questions about sizes, so answers are remembered."""
    # A derived size's name is no part of its structure, but it decides the order of terms.
    names = [n for n in post_order(value, Expr) if isinstance(n, DerivedSize)]
    known = _remembered(StructuralKey(value), *names)
    return Analyzer().simplify(value) if known is None else known


@functools.lru_cache(_MOST_REMEMBERED)
def _remembered(key: StructuralKey, *_names: DerivedSize) -> Expr | None:
    return Analyzer().simplify(key.value) if is_pure(key.value) else None


def same(a: Dim, b: Dim) -> bool:
    """Whether two sizes are known to be equal."""
    return structural_equal(a, b) or simplify(a - b) == 0
