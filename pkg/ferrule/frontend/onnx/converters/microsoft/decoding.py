"""Converters of the attention that ONNX Runtime GenAI's decoders use."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.arith import larger, same, simplify, size_of
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.symbolic import size_in
from ferrule.frontend.onnx.building.tensors import (
    fixed,
    number,
    positions,
    stack,
    swapped,
    unsqueezed,
)
from ferrule.frontend.onnx.converters.microsoft.transformers import fused
from ferrule.frontend.onnx.converters.standard.attention import fitted, merge_heads, split_heads
from ferrule.frontend.onnx.converters.standard.normalization import rms_normalization
from ferrule.ir import Dim, Expr, cast, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops.attention import GroupedAttention
from ferrule.ops.caches import Extend
from ferrule.ops.checks import Checked
from ferrule.ops.indexing import Gather
from ferrule.ops.rotary import Rotate


def _angles(cos: Expr, sin: Expr, places: Expr, pairs: int) -> list[Expr]:
    """The cosines and sines at `[batch, length]` places, as `[batch, 1, length, pairs]`."""
    if cos.rank != 2 or sin.rank != 2 or fixed(cos.shape[1], "the width of its tables") < pairs:
        raise ModelError(f"expected tables of {pairs} cosines and sines, got {show(cos.shape)}")
    sin, count = ops.broadcast_to(sin, cos.shape), cos.shape[0]
    check = Checked(f"a position is outside its tables of {show(count)} cosines and sines")
    places = check(places, (places >= 0) & (places < number(count)))
    return [unsqueezed(Gather(0)(ops.slice_axis(x, 1, 0, pairs), places), 1) for x in (cos, sin)]


@fused("RotaryEmbedding")
def rotary_embedding(
    x: Expr,
    places: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    """As in ONNX Runtime, `scale` has no effect, and one position is that of the first token."""
    if is_packed_batching:
        raise UnsupportedError("packed batching is not supported")
    if x.rank not in (3, 4) or cos.rank != 2 or places.rank > 2:
        raise ModelError(f"cannot rotate {show(x.shape)} at positions of {show(places.shape)}")
    pairs = rotary_embedding_dim // 2 or fixed(cos.shape[1], "the width of its tables")
    heads = x
    if x.rank == 3:
        heads = split_heads(x, num_heads or fixed(x.shape[2], "its width") // max(2 * pairs, 1))
    (batch, _, length, _), places = heads.shape, cast(places, i64)
    if places.rank < 2:
        places = ops.reshape(places, (1, 1)) + positions(length, 1, 2)
    y = Rotate(bool(interleaved))(heads, *_angles(cos, sin, fitted(places, (batch, length)), pairs))
    return merge_heads(y) if x.rank == 3 else y


def _split_into_heads(
    query: Expr, key: Expr | None, value: Expr | None, heads: int, shared: int
) -> tuple[Expr, Expr, Expr]:
    """Queries, keys and values as `[batch, heads, length, size]`, which may have come as one."""
    if (key is None) != (value is None) or shared < 1 or heads % shared:
        raise ModelError("expected both keys and values, whose heads divide those of the queries")
    if key is None or value is None:
        packed = split_heads(query, heads + 2 * shared)
        parts = ((0, heads), (heads, shared), (heads + shared, shared))
        query, key, value = (ops.slice_axis(packed, 1, *part) for part in parts)
        return query, key, value
    query, key, value = split_heads(query, heads), *(split_heads(x, shared) for x in (key, value))
    like = (query.shape[0], shared, key.shape[2], query.shape[3])
    return query, ops.reshape(key, like), ops.reshape(value, like)


def _per_sample(counts: Expr, batch: Dim) -> Expr:
    return ops.reshape(cast(counts, i64), (batch,))


def _band(places: Expr, totals: Expr, *, causal: bool, window: int) -> Expr:
    """The keys that each query sees, as `[batch, 1, 1, length, 2]`."""
    stops = ew.minimum(places + 1, totals) if causal else ops.broadcast_to(totals, places.shape)
    firsts = ew.maximum(stops - window, 0) if window > 0 else ops.full(stops.shape, 0, i64)
    return ops.reshape(stack([firsts, stops], 2), (places.shape[0], 1, 1, places.shape[1], 2))


def _evicted(totals: Expr, capacity: Dim, window: int) -> Expr:
    """How many of each sample's tokens have left a cache that evicts all its slack when full."""
    if window < 1:
        raise ModelError("a cache that evicts needs a local window")
    check = Checked(f"a cache that evicts must have room for its window of {window}")
    fits = ops.full(totals.shape, window, i64) <= number(capacity)
    excess = check(ew.maximum(totals - number(capacity), 0), fits)
    at_once = number(larger(simplify(capacity - window + 1), 1))
    return (excess + at_once - 1) // at_once * at_once


def _rows_from(cache: Expr, firsts: Expr, count: Dim) -> Expr:
    """`count` rows of each sample of a cache, from its own first on. The last may be repeated."""
    batch, heads, length, size = cache.shape
    own = ops.reshape(firsts, (batch, 1, 1)) + positions(count, 2, 3)
    head = positions(batch, 0, 3) * number(heads) + positions(heads, 1, 3)
    rows = head * number(length) + ew.minimum(ew.maximum(own, 0), number(length) - 1)
    return Gather(0)(ops.reshape(cache, (size_of((batch, heads, length)), size)), rows)


def _in_groups(x: Expr, shared: int) -> Expr:
    """`[batch, heads, ...]` with its heads grouped by the keys that they share."""
    batch, heads, *rest = x.shape
    return ops.reshape(x, (batch, *((1, 1) if heads == 1 else (shared, heads // shared)), *rest))


@fused("GroupQueryAttention")
def group_query_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    last_keys: Expr | None = None,
    total_length: Expr | None = None,
    cos: Expr | None = None,
    sin: Expr | None = None,
    position_ids: Expr | None = None,
    bias: Expr | None = None,
    sinks: Expr | None = None,
    key_scale: Expr | None = None,
    value_scale: Expr | None = None,
    query_norm: Expr | None = None,
    key_norm: Expr | None = None,
    query_counts: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> list[Expr]:
    """Each sample's new keys end at its `last_keys`, so a batch is padded on the right.

    The present is as long as the past if that is longer than the total, as a shared buffer is. A
    cache that evicts keeps its length, and the new keys first join a copy of it.
    """
    if {k_quant_type, v_quant_type} != {"NONE"}:
        raise UnsupportedError("a quantised cache is not supported")
    if sliding_window_cache and bias is not None:
        raise UnsupportedError("a cache that evicts is not supported together with a bias")
    if last_keys is None or total_length is None or (past_key is None) != (past_value is None):
        raise ModelError("expected the sequence lengths, and a past for both keys and values")
    query, key, value = _split_into_heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, length, size), added = query.shape, key.shape[2]
    size, total = fixed(size, "the size of a head"), size_in(total_length, "total length", low=0)
    if past_key is None or past_value is None:
        past_key = past_value = ops.slice_axis(key, 2, 0, 0)
    if past_key.rank != 4:
        raise ModelError(f"expected a past of rank 4, got {show(past_key.shape)}")

    totals = _per_sample(last_keys, batch) + 1
    counts = number(length) if query_counts is None else _per_sample(query_counts, batch)
    starts = ew.maximum(totals - counts, 0)
    writes: Expr = starts if same(added, length) else ew.maximum(totals - number(added), 0)
    capacity, evicted = past_key.shape[2], None
    if sliding_window_cache:
        evicted = _evicted(writes, capacity, local_window_size)
        writes -= evicted
    fits = (totals >= 1) & (totals <= number(total)) & (writes <= number(capacity))
    writes = Checked("its sequence lengths do not fit the past and the total length")(writes, fits)
    places = unsqueezed(starts, 1) + positions(length, 1, 2)

    if query_norm is not None and key_norm is not None:
        query = rms_normalization(query, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)
        key = rms_normalization(key, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)
    if do_rotary:
        if cos is None or sin is None or cos.rank != 2:
            raise ModelError("rotary embedding needs tables of cosines and sines")
        given = places if position_ids is None else _given_places(position_ids, places, total)
        angles = _angles(cos, sin, given, fixed(cos.shape[1], "the width of its tables"))
        rotate = Rotate(bool(rotary_interleaved))
        query, key = rotate(query, *angles), key if added == 0 else rotate(key, *angles)
    extend = Extend(2, larger(total, capacity) if evicted is None else simplify(capacity + added))
    present: list[Expr] = [extend(past_key, key, writes), extend(past_value, value, writes)]
    if evicted is None:
        keys, values = (ops.slice_axis(x, 2, 0, total) for x in present)
    else:
        (keys, values), leaving = present, _evicted(totals, capacity, local_window_size) - evicted
        present = [_rows_from(x, leaving, capacity) for x in present]
        places, totals = places - unsqueezed(evicted, 1), totals - evicted

    more = [_band(places, unsqueezed(totals, 1), causal=bool(causal), window=local_window_size)]
    if sinks is None and smooth_softmax == 1:
        sinks = ops.full((num_heads,), 0, query.dtype)
    if sinks is not None:
        more.append(_in_groups(ops.reshape(sinks, (1, num_heads, 1)), kv_num_heads))
    if bias is not None:
        bias = fitted(ops.slice_axis(bias, -1, 0, total), (batch, num_heads, length, total))
        more.append(_in_groups(bias, kv_num_heads))
    attend = GroupedAttention(
        scale or 1 / math.sqrt(size or 1), softcap=softcap, banded=True, sinks=sinks is not None
    )
    y = attend(_in_groups(query, kv_num_heads), swapped(keys), values, *more)
    return [merge_heads(ops.reshape(y, query.shape)), *present]


def _given_places(position_ids: Expr, places: Expr, total: Dim) -> Expr:
    """The position of each new token, from `position_ids`.

    In a first prompt, only the very first of the ids counts, as the position to start from.
    """
    ids, length = ops.reshape(position_ids, places.shape), places.shape[1]
    first = ops.slice_axis(ops.reshape(ids, (size_of(ids.shape),)), 0, 0, 1)
    return where(ew.equal(length, total), first + positions(length, 1, 2), ids)
