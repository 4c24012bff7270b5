"""Narrow weights: constants that the graph widens, such as the levels under a `dequantize`.

Folding such a call would multiply the weight's size, so it waits until kernels have been selected.
"""

from __future__ import annotations

from ferrule.arith import size_of
from ferrule.ir import Array, Call, Expr, Op, Shape, post_order
from ferrule.ops.machinery import narrow
from ferrule.ops.machinery.attributes import VIEW
from ferrule.ops.machinery.folding import value_of, widens
from ferrule.ops.quantization import Dequantize
from ferrule.ops.views import Reshape, Transpose, reshape, static

_MOST_STEPS = 24
"""Bounds the search from a value back to its constants, which is made for every call."""


def _picks_elements(call: Call) -> bool:
    """Whether `call` is a view of fixed size that repeats nothing."""
    if not isinstance(call.op, Op) or not call.op[VIEW]:
        return False
    size, source = size_of(call.shape), size_of(call.args[0].shape)
    return isinstance(size, int) and isinstance(source, int) and size <= source


def is_narrow_weight(value: Expr) -> bool:
    """Whether `value` is made of constants by views and by at least one call that `widens`."""
    pending, found = [value], False
    for _ in range(_MOST_STEPS):
        if not pending:
            return found
        node = pending.pop()
        if value_of(node) is not None:
            continue
        if not isinstance(node, Call) or not (widens(node) or _picks_elements(node)):
            return False
        found |= widens(node)
        pending += node.args
    return False


def weight_array(value: Expr) -> Array:
    """The data of a constant, of a narrow weight, or of any part of one."""
    arrays: dict[Expr, Array] = {}
    for node in post_order(value, within=Expr):
        array: Array | tuple[Array, ...] | None = value_of(node)
        if isinstance(node, Call):
            array = narrow.evaluate(node, [arrays[arg] for arg in node.args])
        assert array is not None
        assert not isinstance(array, tuple)
        arrays[node] = array
    return arrays[value]


def as_dequantize(value: Expr) -> Call | None:
    """`value` as a call of `dequantize`, if it is one under some transposes and reshapes."""
    views: list[Call] = []
    while isinstance(value, Call) and value.op in (Transpose.op, Reshape.op):
        views.append(value)
        value = value.args[0]
    call = value if isinstance(value, Call) and value.op is Dequantize.op else None
    while views and call is not None:
        view, attrs = views.pop(), call.attrs
        assert isinstance(attrs, Dequantize)
        if isinstance(view.attrs, Transpose):
            call = attrs.transposed(view.attrs.perm, *call.args)
        else:
            call = _reshaped(attrs, view.shape, *call.args)
    return call


def _reshaped(attrs: Dequantize, shape: Shape, levels: Expr, *parameters: Expr) -> Call | None:
    """Moves a reshape under a `dequantize`, if each run that shares a scale stays within a row."""
    if all(size_of(p.shape) == 1 for p in parameters):
        singles = (reshape(p, ()) for p in parameters)
        return attrs.replace(axis=0, block=1)(reshape(levels, shape), *singles)
    if not shape or not all(isinstance(size, int) and size for size in (*levels.shape, *shape)):
        return None
    (*rows, length), (*new_rows, new_length) = static(levels.shape), static(shape)
    run = attrs.block if attrs.axis == len(rows) and attrs.block > 1 else length
    by_run = (*rows, length // run)
    if length % run or new_length % run or any(p.shape not in ((), by_run) for p in parameters):
        return None
    moved = (reshape(p, (*new_rows, new_length // run)) if p.rank else p for p in parameters)
    return attrs.replace(axis=len(new_rows), block=run)(reshape(levels, shape), *moved)
