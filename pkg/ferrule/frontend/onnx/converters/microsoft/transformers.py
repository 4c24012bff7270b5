"""Converters of the fused operators that ONNX Runtime's optimisers write."""

from __future__ import annotations

import functools

import numpy as np

from ferrule import ops
from ferrule.arith import same
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import (
    Ints,
    along,
    item,
    number,
    positions,
    stack,
    swapped,
    total,
    unsqueezed,
)
from ferrule.frontend.onnx.converters.standard.attention import (
    fitted,
    like_query,
    merge_heads,
    penalty,
    scaled_scores,
    split_heads,
)
from ferrule.frontend.onnx.converters.standard.layers import matmul
from ferrule.frontend.onnx.converters.standard.normalization import (
    layer_normalization,
    simplified_layer_normalization,
)
from ferrule.ir import Dim, Expr, Shape, cast, i32, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.creation import sizes_tensor

fused = functools.partial(converter, domain="com.microsoft", widened=True)

_LOWEST = float(np.finfo(np.float32).min)


def _sum(first: Expr, *rest: Expr | None) -> Expr:
    return total(aligned(first, *(term for term in rest if term is not None)))


@fused("Gelu")
@fused("BiasGelu")
def bias_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return ops.gelu(_sum(x, bias))


@fused("FastGelu")
def fast_gelu(x: Expr, bias: Expr | None = None) -> Expr:
    return ops.gelu_tanh(_sum(x, bias))


@fused("QuickGelu")
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return x * ops.sigmoid(x * alpha)


@fused("FusedMatMul")
def fused_matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, batch_second: int, transposed: int) -> Expr:
        x = ops.move_axis(x, 0, -2) if batch_second and x.rank > 2 else x
        return swapped(x) if transposed and x.rank > 1 else x

    product = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return product if alpha == 1 else product * alpha


def _wide_sum(x: Expr, *rest: Expr | None) -> Expr:
    return _sum(*(cast(term, term.dtype.compute) for term in (x, *rest) if term is not None))


@fused("SkipLayerNormalization", widened=False)
def skip_layer_normalization(
    x: Expr,
    skip: Expr,
    gamma: Expr,
    beta: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Expr]:
    """The statistics are `f32`, whatever the input is."""
    summed = _wide_sum(x, bias, skip)
    y, mean, inverse = layer_normalization(summed, gamma, beta, epsilon=epsilon)
    return [cast(y, x.dtype), mean, inverse, cast(summed, x.dtype)]


@fused("SkipSimplifiedLayerNormalization", widened=False)
def skip_rms_normalization(
    x: Expr, skip: Expr, gamma: Expr, bias: Expr | None = None, *, epsilon: float = 1e-12
) -> list[Expr]:
    summed = _wide_sum(x, bias, skip)
    y, inverse = simplified_layer_normalization(summed, cast(gamma, summed.dtype), epsilon=epsilon)
    mean = ops.full(inverse.shape, 0, inverse.dtype)
    return [cast(y, x.dtype), mean, inverse, cast(summed, x.dtype)]


@fused("EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Expr,
    segment_ids: Expr | None = None,
    words: Expr | None = None,
    places: Expr | None = None,
    segments: Expr | None = None,
    gamma: Expr | None = None,
    beta: Expr | None = None,
    mask: Expr | None = None,
    place_ids: Expr | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Expr]:
    """The type of the mask index only says whether anything reads it."""
    if words is None or places is None or gamma is None or ids.rank != 2:
        raise ModelError("expected a matrix of ids, word and position embeddings, and a scale")
    summed = _sum(
        ops.gather(words, ids),
        ops.gather(places, positions(ids.shape[1]) if place_ids is None else place_ids),
        None if segments is None or segment_ids is None else ops.gather(segments, segment_ids),
    )
    kept = ops.full(ids.shape, 0, i32) if mask is None else cast(ew.equal(mask, 1), i32)
    y = layer_normalization(summed, gamma, beta, epsilon=epsilon)[0]
    return [y, ops.reduce(kept, Reducer.SUM, [1]), summed]


def _visible(mask: Expr, scores: Expr) -> Expr:
    """Which keys a mask allows. A vector holds each sample's end, and then perhaps its start.

    One of `3 * batch + 2` values has offsets after the ends, which only a GPU needs.
    """
    batch, _, _, keys = scores.shape
    if mask.rank in (2, 3):
        return fitted(
            unsqueezed(mask if mask.rank == 3 else unsqueezed(mask, 1), 1) > 0, scores.shape
        )
    if mask.rank != 1:
        raise UnsupportedError(f"a mask of {show(mask.shape)} is not supported")
    at, bounds = positions(keys, 3, 4), cast(mask, i64)
    if same(mask.shape[0], batch):
        return at < along(bounds, 0, 4)
    length = sizes_tensor(mask.shape)
    has_starts = ew.equal(length, number(2 * batch))
    fits = ew.equal(length, number(batch)) | has_starts | ew.equal(length, number(3 * batch + 2))
    bounds = Checked("its mask needs 1 or 2 values for each sample, or 3 and 2 more")(bounds, fits)
    bounds = ops.concat([bounds, ops.full((batch,), 0, i64)], 0)
    ends, starts = (ops.gather(bounds, positions(batch, 0, 4) + number(n)) for n in (0, batch))
    return ((at >= starts) | ~has_starts) & (at < ends)


def _attend(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    bias: Expr | None,
    *,
    scale: float,
    masked: float,
    causal_from: Dim | None,
) -> Expr:
    """Attention on heads, with ONNX Runtime's mask and bias.

    `causal_from` is the position of the first query, if none may see the keys after its own.
    """
    key, value = like_query(key, query), like_query(value, query)
    scores = scaled_scores(query, key, scale or None)
    terms = [] if bias is None else [fitted(bias, scores.shape)]
    masks = (
        []
        if mask is None
        else [penalty(_visible(mask, scores), scores.dtype, max(masked, _LOWEST))]
    )
    if causal_from is not None:
        own = positions(query.shape[2], 2, 4)
        allowed = positions(key.shape[2], 3, 4) <= own + number(causal_from)
        if not same(causal_from + query.shape[2], key.shape[2]):
            # ONNX Runtime hides nothing from the last query, however many keys there are.
            allowed = allowed | ew.equal(own, number(query.shape[2] - 1))
        if masks and masked <= _LOWEST:
            # ONNX Runtime gives later keys the lowest float, so a query that sees only padding
            # weighs them like the padding, or above it if that is minus infinity.
            masks = [where(allowed, masks[0], _LOWEST if masked == _LOWEST else _LOWEST / 2)]
        else:
            masks.append(penalty(allowed, scores.dtype))
    terms += masks
    return merge_heads(ops.matmul(ops.softmax(scores + total(terms) if terms else scores), value))


@fused("Attention")
def attention(
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    attention_bias: Expr | None = None,
    past_length: Expr | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Ints = (),
    rotary_embedding_dim: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
    outputs: int,
) -> list[Expr]:
    is_unusual = do_rotary or past_present_share_buffer or past_length is not None
    check_attention(weights, qkv_hidden_sizes, is_unusual)
    return attend_to_projection(
        _sum(matmul(x, weights), bias),
        mask,
        past,
        attention_bias,
        sizes=qkv_hidden_sizes,
        num_heads=num_heads,
        masked=mask_filter_value,
        scale=scale,
        unidirectional=unidirectional,
        outputs=outputs,
    )


def check_attention(weights: Expr, sizes: Ints, rotates_or_shares_past: int) -> None:
    """Refuses what neither Attention nor its quantised form can do."""
    if rotates_or_shares_past:
        raise UnsupportedError("rotary embedding and a shared past buffer are not supported")
    if weights.rank != 2 or len(sizes) not in (0, 3):
        raise ModelError("expected a matrix of weights for queries, keys and values")


def attend_to_projection(
    projected: Expr,
    mask: Expr | None,
    past: Expr | None,
    attention_bias: Expr | None = None,
    *,
    sizes: Shape = (),
    num_heads: int,
    masked: float,
    scale: float,
    unidirectional: int,
    outputs: int,
) -> list[Expr]:
    """Attention on queries, keys and values that lie side by side, in thirds or in `sizes`."""
    sizes = sizes or (projected.shape[-1] // 3,) * 3
    query, key, value = (
        split_heads(ops.slice_axis(projected, -1, sum(sizes[:part]), size), num_heads)
        for part, size in enumerate(sizes)
    )
    if past is not None:
        key, value = (
            ops.concat([item(past, 0, 0), key], 2),
            ops.concat([item(past, 0, 1), value], 2),
        )
    first = key.shape[2] - query.shape[2] if unidirectional else None
    y = _attend(
        query,
        key,
        value,
        mask,
        attention_bias,
        scale=scale,
        masked=masked,
        causal_from=first,
    )
    return [y] if outputs < 2 else [y, stack([key, value], 0)]


@fused("MultiHeadAttention")
def multi_head_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    attention_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *shared_buffer: Expr,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Expr]:
    """Keys and values that come split into heads have had their bias added."""
    if key is None or value is None or shared_buffer:
        raise UnsupportedError("packed inputs and a shared past buffer are not supported")

    def heads(x: Expr, start: Dim) -> Expr:
        if x.rank != 3:
            return x
        own = None if bias is None else ops.slice_axis(bias, 0, start, x.shape[2])
        return split_heads(_sum(x, own), num_heads)

    if query.rank != 3 or {key.rank, value.rank} - {3, 4}:
        raise ModelError(f"cannot attend from {show(query.shape)} to {show(key.shape)}")
    width = query.shape[2]
    query, key, value = heads(query, 0), heads(key, width), heads(value, 2 * width)
    first: Dim = 0
    if past_key is not None and past_value is not None:
        first = past_key.shape[2]
        key, value = ops.concat([past_key, key], 2), ops.concat([past_value, value], 2)
    causal_from = first if unidirectional else None
    y = _attend(
        query,
        key,
        value,
        mask,
        attention_bias,
        scale=scale,
        masked=mask_filter_value,
        causal_from=causal_from,
    )
    return [y, key, value]
