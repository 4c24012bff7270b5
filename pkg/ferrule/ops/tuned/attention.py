"""Attention that reads repeated keys once, and skips those that its masks hide."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ferrule.arith import estimate, simplify
from ferrule.ir import (
    Array,
    Call,
    Conditional,
    Dim,
    Expr,
    Op,
    TensorType,
    as_expr,
    boolean,
    buffer,
    cast,
    f32,
    i64,
    literal,
    where,
)
from ferrule.ir.intrinsic import broadcast_shapes
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.attention import Attention, GroupedAttention, apply_masks, evaluate_masks
from ferrule.ops.machinery.attributes import ELEMENT, IMPLEMENT, VIEW, Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import Broadcast, broadcast_to, reshape, slice_axis, with_rank
from ferrule.target import Target

_HIDDEN = -1e30
"""The score below which a mask counts as hiding a key, whose weight is then zero."""


@operator("mask_band", epilogue=False)
class MaskBand(Operator):
    """For each row of attention's masks, the band of keys outside which they leave no weight.

    The masks have one rank, and their last axes are the keys. A row in which all keys are hidden
    keeps them all, since it weighs them alike.
    """

    masked: float = -np.inf

    def infer(self, first: Expr, *rest: Expr) -> TensorType:
        shape = broadcast_shapes(*(mask.shape for mask in (first, *rest)))
        expect(shape, "expected masks with an axis of keys")
        return TensorType(i64, (*shape[:-1], 2))

    def evaluate(self, *masks: Array) -> Array:
        scores: Array = np.zeros(np.broadcast_shapes(*(mask.shape for mask in masks)))
        seen, count = ~(evaluate_masks(scores, masks, self.masked) < _HIDDEN), scores.shape[-1]
        seen |= ~seen.any(-1, keepdims=True)
        keys = np.arange(count)
        first = np.where(seen, keys, count).min(-1, initial=count)
        return np.stack([first, np.where(seen, keys + 1, 0).max(-1, initial=0)], -1)

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(self, b: KernelBuilder, result: Result, *masks: Operand) -> None:
        count = broadcast_shapes(*(mask.shape for mask in masks))[-1]
        dtype = next((mask.dtype for mask in masks if mask.dtype is not boolean), f32)
        with tasks(b, result.shape[:-1], estimate(count)) as row:

            def is_hidden(key: Dim, exists: Expr) -> Expr:
                values = (mask.stretched((*row, key)) for mask in masks)
                score = apply_masks(literal(0, dtype), values, self.masked)
                return Conditional(exists, score < _HIDDEN, as_expr(False))

            first, stop = b.variable("first", as_expr(0)), b.variable("stop", as_expr(count))
            with b.repeat_while(is_hidden(stop[()] - 1, stop[()] > 0)):
                b.store(stop, (), stop[()] - 1)
            with b.repeat_while(is_hidden(first[()], first[()] < stop[()])):
                b.store(first, (), first[()] + 1)
            result[(*row, 0)] = cast(first[()], i64)
            result[(*row, 1)] = cast(where(stop[()] > 0, stop[()], as_expr(count)), i64)


def _views(value: Expr) -> Iterator[Call]:
    """The chain of views that ends in `value`, last first."""
    while isinstance(value, Call) and isinstance(value.op, Op) and value.op[VIEW]:
        yield value
        value = value.args[0]


def _in_groups(x: Expr, group: int) -> Expr:
    """`[*batch, heads, m, n]` as `[*batch, heads / group, group, m, n]`. A lone head stays so."""
    *batch, heads, m, n = x.shape
    return reshape(x, (*batch, *((1, 1) if heads == 1 else (heads // group, group)), m, n))


def _through(view: Call, source: Operand) -> Operand:
    assert isinstance(view.op, Op)
    element = view.op[ELEMENT]
    assert element is not None
    return Operand(TensorType(view.dtype, view.shape), lambda at: element(view, at, [source]))


def _is_repeated(x: Expr, group: int) -> bool:
    """Whether the heads of each group are views of the same elements."""
    if simplify(x.shape[-3] % group) != 0:
        return False
    views = list(_views(_in_groups(x, group)))
    source = views[-1].args[0]
    operand = Operand.of(buffer("source", source.dtype, source.shape))
    for view in reversed(views):
        operand = _through(view, operand)
    return operand.strides is not None and operand.stride(-3) == 0


def _group_size(k: Expr, v: Expr) -> int:
    """How many neighbouring heads have the same keys and values."""
    stretched = (
        new
        for view in _views(k)
        if view.op is Broadcast.op
        for old, new in zip(view.args[0].shape, view.shape, strict=True)
        if old == 1 and isinstance(new, int) and new > 1
    )
    return next((n for n in stretched if _is_repeated(k, n) and _is_repeated(v, n)), 1)


def _unstretched(mask: Expr) -> Expr:
    """A mask with 1 on the axes along which it was broadcast."""
    match mask:
        case Call(Broadcast.op, (x,)):
            sizes = zip(x.shape, mask.shape, strict=True)
            return broadcast_to(_unstretched(x), [1 if old == 1 else new for old, new in sizes])
    return mask


def _implement(call: Call, _: Target) -> Expr:
    attrs = call.attrs
    assert isinstance(attrs, Attention)
    q, k, v, *given = (with_rank(x, max(call.rank, 3)) for x in call.args)
    group = _group_size(k, v)

    def shared(x: Expr) -> Expr:
        first = slice_axis(_in_groups(x, group), -3, 0, 1)
        return reshape(first, first.shape[:-3] + first.shape[-2:])

    masks = [_in_groups(_unstretched(mask), group) for mask in given]
    over_keys = any(mask.shape[-1] != 1 for mask in masks)
    band = [MaskBand(attrs.masked)(*masks)] if over_keys else []
    grouped = GroupedAttention(attrs.scale, attrs.masked, attrs.zero_nan_rows, banded=over_keys)
    return reshape(grouped(_in_groups(q, group), shared(k), shared(v), *band, *masks), call.shape)


Attention.op.set(IMPLEMENT, _implement)
