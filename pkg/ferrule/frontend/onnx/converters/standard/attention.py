"""The converter of Attention, spelled as the products and softmax that passes recognise."""

from __future__ import annotations

import functools
import math

from ferrule import ops
from ferrule.arith import larger, same
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import (
    along,
    number,
    positions,
    swapped,
    total,
    unsqueezed,
)
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Dim, DType, Expr, boolean, cast, f64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.views import with_rank


def split_heads(x: Expr, heads: int) -> Expr:
    """`[batch, length, heads * size]` as `[batch, heads, length, size]`."""
    if x.rank != 3 or heads < 1:
        raise ModelError(f"cannot split {show(x.shape)} into {heads} heads")
    return ops.transpose(ops.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), (0, 2, 1, 3))


def merge_heads(x: Expr) -> Expr:
    """The inverse of `split_heads`."""
    batch, heads, length, size = x.shape
    return ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (batch, length, heads * size))


def scaled_scores(query: Expr, key: Expr, scale: float | None) -> Expr:
    """The product of each query with each key. The default scale is that of the head size."""
    size = query.shape[-1]
    if scale is None and isinstance(size, int):
        scale = 1 / math.sqrt(size or 1)
    factor = 1 / ew.sqrt(number(size, query.dtype)) if scale is None else scale
    return ops.matmul(query, swapped(key)) * factor


def penalty(allowed: Expr, dtype: DType, value: float = -math.inf) -> Expr:
    """What to add to scores: 0 where `allowed`, and `value` elsewhere."""
    return where(allowed, number(0, dtype), value)


def fitted(mask: Expr, shape: tuple[Dim, ...]) -> Expr:
    """A mask that broadcasts to `shape` by itself, even if its open sizes turn out to be 1."""
    mask = with_rank(mask, max(len(shape), mask.rank))
    return ops.broadcast_to(
        mask, [1 if own == 1 else n for own, n in zip(mask.shape, shape, strict=False)]
    )


def like_query(x: Expr, query: Expr) -> Expr:
    """Keys or values with the queries' own batch and heads, which inputs may name differently."""
    return ops.broadcast_to(x, (*query.shape[:2], *x.shape[2:]))


def _repeated(x: Expr, query: Expr) -> Expr:
    """Keys or values with each head repeated for the queries that share it."""
    (batch, own, *rest), heads = x.shape, query.shape[1]
    if not same(own, heads):
        copies = ops.broadcast_to(unsqueezed(x, 2), (batch, own, heads // own, *rest))
        x = ops.reshape(copies, (batch, heads, *rest))
    return like_query(x, query)


def _given_bias(mask: Expr, scores: Expr) -> Expr:
    bias = penalty(mask, scores.dtype) if mask.dtype is boolean else cast(mask, scores.dtype)
    bias = with_rank(bias, max(bias.rank, 4))
    missing = with_item([0] * bias.rank, bias.rank - 1, larger(scores.shape[3] - bias.shape[-1], 0))
    return fitted(ops.pad(bias, [0] * bias.rank, missing, -math.inf), scores.shape)


@converter("Attention", widened=True)
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int | None = None,
) -> list[Expr]:
    """A softmax precision that is below that of the scores is met by theirs."""
    is_flat = query.rank == 3
    if is_flat:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    if {query.rank, key.rank, value.rank} != {4} or (past_key is None) != (past_value is None):
        raise ModelError("expected inputs all of rank 3 or 4, and a past for both keys and values")
    queries = query.shape[2]
    first = number(0) if lengths is None else along(lengths, 0, 4) - number(queries)
    if past_key is not None and past_value is not None:
        first = number(past_key.shape[2])
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    raw = scaled_scores(query, _repeated(key, query), scale)
    capped = softcap * ew.tanh(raw / softcap) if softcap > 0 else raw

    keys = positions(key.shape[2], 3, 4)
    ahead = keys - (positions(queries, 2, 4) + first)
    limits = [ahead <= 0] if is_causal else []
    limits += [ahead <= right_window_size] if right_window_size >= 0 else []
    limits += [ahead >= -left_window_size] if left_window_size >= 0 else []
    limits += [] if lengths is None else [keys < along(lengths, 0, 4)]
    biases = [] if mask is None else [_given_bias(mask, raw)]
    biases += [penalty(functools.reduce(ew.bitwise_and, limits), raw.dtype)] if limits else []
    bias = total(biases) if biases else None
    biased = capped if bias is None else capped + bias

    is_double = softmax_precision is not None and dtype_of(softmax_precision) is f64
    weights = cast(ops.softmax(cast(biased, f64) if is_double else biased), raw.dtype)
    y = ops.matmul(weights, _repeated(cast(value, raw.dtype), query))
    if bias is not None and (mask is not None or lengths is not None or left_window_size >= 0):
        # A query that may see no key gives zeros. That is mended last, so the pattern stays whole.
        is_blind = ew.equal(ops.reduce(bias, Reducer.MAX, [3], keep=True), -math.inf)
        y, weights = where(is_blind, 0, y), where(is_blind, 0, weights)
    shown = (raw, capped, biased, weights)[
        one_of("qk_matmul_output_mode", qk_matmul_output_mode, 0, 1, 2, 3)
    ]
    return [merge_heads(y) if is_flat else y, key, value, shown]
