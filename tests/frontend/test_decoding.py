import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import RunError
from support.graphs import assert_close, draw
from support.onnx_models import Graph, by_runtime, ints

GQA = "com.microsoft.GroupQueryAttention"
HEADS, SHARED, SIZE = 8, 2, 32
ANGLES = draw((200, SIZE // 2))
TABLES = np.cos(ANGLES), np.sin(ANGLES)


def step(length, past, totals=None):
    """The inputs of a decoder's attention, for samples that have `totals` keys afterwards."""
    totals, total = totals or [past + length], max([past + length, *(totals or ())])
    batch = len(totals)
    arrays = [
        draw((batch, length, HEADS * SIZE)),
        *(draw((batch, length, SHARED * SIZE), seed=seed) for seed in (1, 2)),
        *(draw((batch, SHARED, past, SIZE), seed=seed) for seed in (3, 4)),
        np.int32(totals) - 1,
        np.ones((batch, total), np.int64),
        draw((batch, HEADS, length, total)),
        np.tile(3 + past + 2 * np.arange(length), (batch, 1)),
    ]
    return {f"x{i}": array for i, array in enumerate(arrays)}


def decoder_inputs(g):
    shapes = [
        ["batch", "length", HEADS * SIZE],
        *[["batch", "length", SHARED * SIZE]] * 2,
        *[["batch", SHARED, "past", SIZE]] * 2,
        ["batch"],
        ["batch", "total"],
        ["batch", HEADS, "length", "total"],
        ["batch", "length"],
    ]
    *tensors, mask, bias, ids = map(g.input, step(5, 0).values(), shapes)
    total = g.node("Cast", g.node("Gather", g.node("Shape", mask), np.int64(1)), to=6)
    return [*tensors, total], bias, ids


def grouped(g, *inputs, **attributes):
    return g.case(GQA, *inputs, outputs=3, num_heads=HEADS, kv_num_heads=SHARED, **attributes)


STEPS = step(1, 0), step(40, 0), step(1, 150), step(9, 70), step(1, 20, [21, 7])


def test_group_query_attention_as_decoders_use_it():
    g = Graph()
    (q, k, v, *rest), _, _ = decoder_inputs(g)
    grouped(g, g.node("Concat", q, k, v, axis=2), None, None, *rest, *TABLES, do_rotary=1)
    model = g.check(*STEPS)
    with pytest.raises(RunError, match="lengths do not fit"):
        model.run({**step(1, 20), "x5": np.int32([21])})
    with pytest.raises(RunError, match="outside its tables of 200"):
        model.run(step(1, 200))


@pytest.mark.slow
def test_group_query_attention_with_every_option():
    g = Graph()
    inputs, bias, ids = decoder_inputs(g)
    half = [table[:, :8].copy() for table in TABLES]
    grouped(g, *inputs, *half, ids, do_rotary=1, rotary_interleaved=1, local_window_size=17)
    grouped(g, *inputs, None, None, None, bias, draw((HEADS,)), softcap=2.5, scale=0.4)
    grouped(g, *inputs, smooth_softmax=1, causal=0)
    g.check(*STEPS)


@pytest.mark.slow
def test_norms_of_queries_and_keys_come_before_the_rotation():
    norms, fused, spelled = (draw((SIZE,)), draw((SIZE,), seed=1)), Graph(), Graph()
    inputs, _, _ = decoder_inputs(fused)
    grouped(fused, *inputs, *TABLES, *[None] * 5, *norms, do_rotary=1, qk_norm_epsilon=0.5)
    (q, k, *rest), _, _ = decoder_inputs(spelled)

    def normalized(x, weight):
        rows = spelled.node("Reshape", x, ints(0, 0, -1, SIZE))
        rows = spelled.node("SimplifiedLayerNormalization", rows, weight, epsilon=0.5)
        return spelled.node("Reshape", rows, ints(0, 0, -1))

    grouped(spelled, *map(normalized, (q, k), norms), *rest, *TABLES, do_rotary=1)
    feed = step(9, 70)
    results = fr.compile(fused.model()).run(feed).values()
    for actual, expected in zip(results, by_runtime(spelled.model(), feed), strict=True):
        assert_close(actual, expected)


def test_group_query_attention_with_no_past_and_with_a_buffer_that_has_room():
    g = Graph()
    q, k, v, past_key, past_value, *_ = step(3, 12).values()
    new = [g.input(x) for x in (q, k, v)]
    grouped(g, *new, None, None, np.int32([2]), np.array(3, np.int32))
    grouped(g, *new, g.input(past_key), g.input(past_value), np.int32([7]), np.array(8, np.int32))
    g.check()


def test_rotary_embedding():
    g, rotary = Graph(), "com.microsoft.RotaryEmbedding"
    flat, split = g.input(draw((2, 5, 3 * SIZE))), g.input(draw((2, 3, 5, SIZE)))
    ids, half = g.input(np.arange(10).reshape(2, 5) * 7), [x[:, :6].copy() for x in TABLES]
    g.case(rotary, flat, ids, *TABLES)
    g.case(rotary, split, g.input(ints(11)), *TABLES, interleaved=1)
    g.case(rotary, flat, ids, *half, num_heads=3, rotary_embedding_dim=12)
    g.check()
