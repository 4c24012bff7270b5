"""Which axes an operator treats each position of alike, so that a part can be computed alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule.arith import same, size_of
from ferrule.ir import ELEMENTWISE, Attribute, Call, Effect, Expr, Op, Shape
from ferrule.ops.normalization import Normalize, Softmax
from ferrule.ops.products import Matmul
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import Broadcast, Reshape, Restate, Transpose

Sources = Sequence[int | None]
"""For each argument, its axis that an axis of the result runs along, or None if it has none."""

AXIS_SOURCES: Attribute[Callable[[Call, int], Sources | None]] = Attribute(
    "axis sources", lambda *_: None
)
"""Where an axis comes from, if a position on it needs only that position of the arguments."""


def axis_sources(call: Call, axis: int) -> Sources | None:
    """`AXIS_SOURCES`, which every pure elementwise operator has."""
    if not isinstance(call.op, Op) or call.effect is not Effect.PURE:
        return None
    return (_broadcasting if call.op[ELEMENTWISE] else call.op[AXIS_SOURCES])(call, axis)


def on_parts(call: Call, args: Sequence[Expr], shape: Shape) -> Call:
    """`call` on parts of its arguments, which give the part of `shape`."""
    attrs = call.attrs
    if isinstance(attrs, Reshape | Restate | Broadcast):
        attrs = attrs.replace(shape=shape)
    return call.replace(args=tuple(args), attrs=attrs)


def _broadcasting(call: Call, axis: int) -> Sources | None:
    owns = [(arg, axis - call.rank + arg.rank) for arg in call.args]
    sources = [own if own >= 0 and arg.shape[own] != 1 else None for arg, own in owns]
    sizes = (x.shape[own] for x, own in zip(call.args, sources, strict=True) if own is not None)
    return sources if all(same(size, call.shape[axis]) for size in sizes) else None


def _reshaping(call: Call, axis: int) -> Sources | None:
    (x,), before = call.args, size_of(call.shape[:axis])
    for own, size in enumerate(x.shape):
        if same(size, call.shape[axis]) and same(size_of(x.shape[:own]), before):
            return [own]
    return None


def _by_attributes(call: Call, axis: int) -> Sources | None:
    match call.attrs:
        case Transpose(perm):
            return [perm[axis]]
        case Matmul() if axis == call.rank - 2:
            return [call.args[0].rank - 2, None]
        case Matmul() if axis < call.rank - 2:
            return _broadcasting(call, axis)
        case Normalize() if axis < call.rank - 1:
            return [axis]
        case Softmax(along) if axis != along:
            return [axis]
        case Reduce(_, axes) if axis not in axes:
            return [axis]
    return None


Reshape.op.set(AXIS_SOURCES, _reshaping)
Broadcast.op.set(AXIS_SOURCES, _broadcasting)
Restate.op.set(AXIS_SOURCES, _broadcasting)
for _operator in (Transpose, Matmul, Normalize, Softmax, Reduce):
    _operator.op.set(AXIS_SOURCES, _by_attributes)
