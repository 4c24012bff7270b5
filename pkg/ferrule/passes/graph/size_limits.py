"""The checks that keep open sizes small enough for arithmetic on them not to overflow."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from ferrule.arith import Analyzer, is_index
from ferrule.core import StructuralKey
from ferrule.errors import UnsupportedError
from ferrule.ir import (
    Call,
    Check,
    Expr,
    Function,
    Literal,
    Span,
    Symbol,
    TensorType,
    cast,
    f64,
    literal,
    post_order,
    show,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize

T = TypeVar("T", float, Expr)

MOST_ELEMENTS = 2**48
"""The most elements in a tensor, counting an empty axis as 1. All offsets then fit `index`."""

_LARGEST_INDEX = 2.0**62
_LARGEST_DERIVED = 2.0**52
"""The limit on a derived size. It is low enough that sizes built on one need no check."""
_ARITHMETIC = (ew.add, ew.subtract, ew.multiply)


def size_limits(function: Function, calls: Sequence[Call]) -> Iterator[Check]:
    """The checks for a function and its tensor calls. Each makes those after it safe to compute."""
    ceilings: dict[Expr, float] = {}
    yield from _tensor_limits(function.params, ceilings)
    for size in post_order(function):
        if isinstance(size, DerivedSize):
            for step in _arithmetic_in(size.definition):
                if _ceiling(step, ceilings) >= _LARGEST_INDEX:
                    message = f"the size {show(size)} would be more than 2**48"
                    yield Check(_magnitude(step) < _LARGEST_DERIVED, message, span=None)
                    ceilings[step] = _LARGEST_DERIVED
            ceilings[size] = _ceiling(size.definition, ceilings)
    yield from _tensor_limits(calls, ceilings)


def _arithmetic_in(value: Expr) -> list[Expr]:
    """The largest parts of `value` that are sums or products of indices."""
    nodes = post_order(value, within=Expr)
    steps = [n for n in nodes if isinstance(n, Call) and n.op in _ARITHMETIC and is_index(n)]
    inner = {operand for step in steps for operand in step.args}
    return [step for step in steps if step not in inner]


def _tensor_limits(values: Iterable[Expr], ceilings: dict[Expr, float]) -> Iterator[Check]:
    """Of the tensors that have the same open sizes, only the largest needs a check."""
    largest: dict[StructuralKey, tuple[int, TensorType, Span | None]] = {}
    for value in values:
        span = value.span if isinstance(value, Call) else None
        for type_ in (y.type for y in unpack(value) if isinstance(y.type, TensorType)):
            fixed = math.prod(max(size, 1) for size in type_.shape if isinstance(size, int))
            if fixed > MOST_ELEMENTS:
                raise UnsupportedError(f"{span or show(value)}: {_too_large(type_)}")
            key = StructuralKey(tuple(size for size in type_.shape if isinstance(size, Expr)))
            if key.value and fixed > largest.get(key, (0,))[0]:
                largest[key] = fixed, type_, span
    analyzer = Analyzer()
    for key, (fixed, type_, span) in largest.items():
        for size in key.value:
            if _ceiling(size, ceilings) >= _LARGEST_INDEX:
                yield Check(_magnitude(size) < _LARGEST_INDEX, _too_large(type_), span=span)
        if fixed * math.prod(max(analyzer.interval(n)[1], 1) for n in key.value) > MOST_ELEMENTS:
            count = functools.reduce(ew.multiply, (cast(ew.maximum(n, 1), f64) for n in key.value))
            yield Check(count <= MOST_ELEMENTS // fixed, _too_large(type_), span=span)


def _too_large(type_: TensorType) -> str:
    return f"a tensor of {show(type_)} would have more than 2**48 elements"


def _ceiling(size: Expr, ceilings: dict[Expr, float]) -> float:
    """A bound on `_magnitude(size)`, given the bounds in `ceilings` that earlier checks ensure."""

    def known(node: Expr) -> float | None:
        match node:
            case Symbol(low=low, high=high):
                return float(max(min(high or MOST_ELEMENTS, MOST_ELEMENTS), -low))
            case Literal(value):
                return float(max(abs(value), 1))
        return ceilings.get(node, None if isinstance(node, Call) else _LARGEST_INDEX)

    return _largest_step(size, known, lambda a, b: max(a, b))


def _magnitude(size: Expr) -> Expr:
    """A float that no step of computing `size` exceeds."""

    def known(node: Expr) -> Expr | None:
        if isinstance(node, Literal):
            return literal(max(abs(node.value), 1), f64)
        return None if isinstance(node, Call) else ew.absolute(cast(node, f64)) + 1

    return _largest_step(size, known, ew.maximum)


def _largest_step(size: Expr, known: Callable[[Expr], T | None], larger: Callable[[T, T], T]) -> T:
    found: dict[Expr, T] = {}
    for node in post_order(size, within=Expr):
        value: T | None = known(node)
        if value is None:
            assert isinstance(node, Call)
            value = found[node.args[0]]
            for arg in node.args[1:]:
                other: T = found[arg]
                if node.op in _ARITHMETIC:
                    value = value * other if node.op is ew.multiply else value + other
                else:
                    value = larger(value, other)
        found[node] = value
    return found[size]
