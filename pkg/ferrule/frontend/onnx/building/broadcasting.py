"""ONNX's broadcasting, under which an open size may turn out to be 1."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ferrule.arith import can_prove, larger, same, simplify, smaller, substitute_sizes
from ferrule.core import StructuralKey, children
from ferrule.errors import ModelError
from ferrule.ir import Call, Dim, Expr, Shape, Symbol, as_expr, post_order, show
from ferrule.ir import elementwise as ew
from ferrule.ops import broadcast_to


def common_shape(*shapes: Shape) -> Shape:
    """The shape that all of `shapes` stretch to."""
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            known = result[axis]
            if size == 1 or same(size, known):
                continue
            if known == 1 or (isinstance(size, int) and not isinstance(known, int)):
                result[axis] = size
            elif isinstance(size, int):
                raise ModelError(f"cannot broadcast {' with '.join(map(show, shapes))}")
            elif not isinstance(known, int):
                result[axis] = _stretched([*_sources(known), *_sources(size)])
    return tuple(result)


def _stretched(sizes: Sequence[Dim]) -> Dim:
    """What open sizes broadcast to: the largest, unless one is 0."""
    ordered = sorted({StructuralKey(size): size for size in sizes}.values(), key=show)
    # A slice clamps its size at 0, which changes nothing if another tensor has the unclamped one.
    clamped = {StructuralKey(larger(size, 0)) for size in ordered if not can_prove(size >= 0)}
    ordered = [size for size in ordered if StructuralKey(size) not in clamped]
    largest = functools.reduce(larger, ordered)
    if len(ordered) == 1 or all(_is_empty_only_with(size, largest) for size in ordered):
        return largest
    return smaller(largest, largest * functools.reduce(smaller, ordered))


def _is_empty_only_with(size: Dim, other: Dim) -> bool:
    """Whether `size` is 0 only when `other` is, as a slice of the first positions is."""
    symbols = [node for node in post_order(size) if isinstance(node, Symbol) and node.low == 0]
    positive = substitute_sizes(as_expr(size), {s: s.replace(low=1) for s in symbols})
    emptied = (simplify(substitute_sizes(as_expr(other), {symbol: 0})) for symbol in symbols)
    return can_prove(positive > 0) and all(rest == 0 for rest in emptied)


def _sources(size: Dim) -> list[Dim]:
    """The sizes that `size` was stretched from, so that stretching it again adds no terms."""

    def largest_of(value: Expr) -> list[Dim]:
        is_maximum = isinstance(value, Call) and value.op is ew.maximum
        return [s for x in children(value, Expr) for s in largest_of(x)] if is_maximum else [value]

    if isinstance(size, Call) and size.op in (ew.minimum, ew.maximum):
        for part in (size, *size.args):
            if len(found := largest_of(part)) > 1 and same(_stretched(found), size):
                return found
    return [size]


def aligned(*values: Expr, but_last: int = 0) -> list[Expr]:
    """`values`, stretched only where an open size keeps them from broadcasting by themselves."""
    common = common_shape(*(value.shape[: max(value.rank - but_last, 0)] for value in values))

    def align(value: Expr) -> Expr:
        rank = max(value.rank - but_last, 0)
        sizes = zip(value.shape[:rank], common[len(common) - rank :], strict=True)
        return broadcast_to(
            value, (*(1 if own == 1 else n for own, n in sizes), *value.shape[rank:])
        )

    return list(map(align, values))
