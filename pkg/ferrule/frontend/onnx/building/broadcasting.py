"""ONNX's broadcasting, under which an open size may turn out to be 1."""

from __future__ import annotations

from ferrule.arith import Analyzer, same, simplify
from ferrule.core import StructuralKey, structural_equal
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.facts import are_equal, at_least, holds
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.ties import resolved, ties
from ferrule.ir import Call, Check, Dim, Expr, Literal, Shape, post_order, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize
from ferrule.ops import broadcast_to, slice_axis
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.views import restate, with_rank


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
                result[axis] = _common_size(known, size)
    return resolved(tuple(result))


def _common_size(a: Expr, b: Expr) -> Dim:
    """What two open sizes broadcast to."""
    if ties().equate(a, b):
        return simplify(min(resolved((a, b)), key=_intricacy))
    ties().rely_on(resolved((a, b)), lambda pair: _outlasting(*pair) is not None)
    a, b = sorted(resolved((a, b)), key=_intricacy)
    size = _outlasting(a, b)
    return named(where(ew.equal(a, 1), b, a)) if size is None else size


def _intricacy(size: Expr) -> tuple[int, int, str]:
    nodes = post_order(size, within=Expr)
    return sum(isinstance(node, DerivedSize) for node in nodes), len(nodes), show(size)


def _outlasting(a: Expr, b: Expr) -> Expr | None:
    """The one of two sizes that they are sure to broadcast to, as it is 1 only if the other is."""
    for size, other in ((a, b), (b, a)):
        if _sources(other) <= _sources(size) or Analyzer().common_factor(size) > 1:
            return size
        if holds(size > 1) or holds((other >= 1) & (other <= size), at_least(size, 1)):
            return size
    return None


def _sources(size: Dim) -> set[StructuralKey]:
    """The sizes that `size` is the broadcast of."""
    found, pending = set(), [size]
    while pending:
        part = pending.pop()
        match part.definition if isinstance(part, DerivedSize) else None:
            case Call(ew.select, (Call(ew.equal, (tested, Literal(1))), b, a)) if same(tested, a):
                pending += [a, b]
            case _:
                found.add(StructuralKey(part))
    return found


def stretched(x: Expr, shape: Shape) -> Expr:
    """`x` broadcast to `shape`. An open axis that cannot be stretched keeps its plain stride."""
    x = with_rank(x, len(shape)) if x.rank < len(shape) else x
    message = f"cannot broadcast {show(x.shape)} to {show(shape)}"
    for axis, (own, size) in enumerate(zip(resolved(x.shape), shape, strict=False)):
        if x.shape[axis] is size or (isinstance(own, int) and own is x.shape[axis]):
            continue
        if _are_alike(own, size):
            x = restate(x, with_item(x.shape, axis, size))
        elif holds(own > 1, at_least(size, 2)):
            frame().checks.append(Check(ew.equal(own, size) | ew.equal(own, 1), message))
            x = slice_axis(x, axis, 0, size)
    return broadcast_to(x, shape)


def _are_alike(a: Dim, b: Dim) -> bool:
    return _sources(a) == _sources(b) or are_equal(a, b)


def aligned(*values: Expr, but_last: int = 0) -> list[Expr]:
    """`values`, stretched only where an open size keeps them from broadcasting by themselves."""
    common = common_shape(*(value.shape[: max(value.rank - but_last, 0)] for value in values))

    def align(value: Expr) -> Expr:
        rank = max(value.rank - but_last, 0)
        sizes = zip(value.shape[:rank], common[len(common) - rank :], strict=True)
        shape = (*(1 if own == 1 else n for own, n in sizes), *value.shape[rank:])
        return value if structural_equal(shape, value.shape) else stretched(value, shape)

    return list(map(align, values))
