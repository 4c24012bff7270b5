"""Arithmetic on sizes, which may be numbers or expressions."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TypeVar, cast

from ferrule.arith.analyzer import Analyzer, is_index, simplify
from ferrule.arith.terms import is_plain
from ferrule.core import StructuralKey, map_children, structural_equal
from ferrule.errors import IRError
from ferrule.ir import Attrs, Call, Dim, Expr, Node, Shape, Symbol, Type, as_expr, show, transform
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import Derivation, DerivedSize
from ferrule.ir.types import product

T = TypeVar("T", bound="Node | tuple[object, ...]")
E = TypeVar("E", bound=Expr)
N = TypeVar("N", bound=Node)

_TYPICAL_SIZE = 128


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for a positive `b`."""
    return simplify((a + (b - 1)) // b)


def smaller(a: Dim, b: Dim) -> Dim:
    """The minimum."""
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else simplify(ew.minimum(a, b))


def larger(a: Dim, b: Dim) -> Dim:
    """The maximum."""
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else simplify(ew.maximum(a, b))


def size_of(shape: Shape) -> Dim:
    """The number of elements."""
    return simplify(product(shape))


def unflatten(offset: Dim, shape: Shape) -> Shape:
    """The position whose row-major offset in `shape` is `offset`."""
    position: list[Dim] = []
    for size in reversed(shape[1:]):
        position.append(as_expr(offset) % size)
        offset = as_expr(offset) // size
    return (offset, *reversed(position)) if shape else ()


def derived_size(name: str, value: Expr) -> DerivedSize:
    """`value` under a name, with the bounds that it has."""
    if not is_index(value):
        raise IRError(f"a size is an index expression, not {show(value.type)}")
    analyzer = Analyzer()
    arms = value.args[1:] if isinstance(value, Call) and value.op is ew.select else (value,)
    lows, highs = zip(*map(analyzer.interval, arms), strict=True)
    low, high = (int(end) if math.isfinite(end) else None for end in (min(lows), max(highs)))
    return DerivedSize(name, Derivation(value), low, high, estimate(value))


def substitute_sizes(root: T, sizes: Mapping[E, Dim]) -> T:
    """`root` with variables replaced, and every size and index simplified again."""
    analyzer, derived = Analyzer(), dict[StructuralKey, DerivedSize]()

    def rederived(size: DerivedSize) -> Expr:
        value = analyzer.simplify(size.definition)
        match value:
            case Call(ew.select, (_, then, otherwise)) if structural_equal(then, otherwise):
                value = then
        if is_plain(value):
            return value
        # Sizes that have become equal take one name, as sums are ordered by name.
        if (key := StructuralKey(value)) not in derived:
            derived[key] = derived_size(size.name, value)
        return derived[key]

    def visit(old: Node, new: Node) -> Node:
        if isinstance(old, Expr) and old in sizes:
            return as_expr(sizes[cast("E", old)])
        if new is not old and isinstance(new, DerivedSize):
            return rederived(new)
        if new is not old and isinstance(new, Type | Attrs):
            return with_simple_sizes(new, analyzer)
        return new

    result: T = transform(root, visit)
    return result


def with_simple_sizes(node: N, analyzer: Analyzer) -> N:
    """A type or attributes, with each size in normal form."""
    return map_children(node, lambda e: analyzer.dim(e) if is_index(e) else e, within=Expr)


def estimate(size: Dim) -> int:
    """A likely value of `size`, for cost models. Nothing may depend on it for being right."""
    if isinstance(size, int):
        return size

    def typical(_: Expr, node: Expr) -> Expr:
        if isinstance(node, Symbol):
            return as_expr(max(node.low, min(node.typical, node.high or node.typical)))
        return as_expr(node.typical) if isinstance(node, DerivedSize) else node

    value = Analyzer().dim(transform(size, typical, within=Expr))
    return value if isinstance(value, int) else _TYPICAL_SIZE
