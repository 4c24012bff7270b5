"""ONNX Runtime's fused operators, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from support.graphs import draw

pytestmark = pytest.mark.slow

BATCH, LENGTH, HEADS, WIDTH = 2, 5, 3, 12
HIDDEN = draw((BATCH, LENGTH, WIDTH))


def vector(seed, length=WIDTH):
    return draw((length,), seed=seed)


def tokens(g, array):
    """An input whose width is fixed, as the weights' is."""
    shape = ["batch", f"n{array.shape[1]}", array.shape[2]]
    return g.input(array, shape if g.open_sizes else None)


def keeping(*counts, length=LENGTH):
    return (np.arange(length) < np.array(counts)[:, None]).astype(np.int32)


def test_activations(graph):
    g = graph()
    x = g.input(HIDDEN)
    for op in ("Gelu", "FastGelu", "QuickGelu"):
        g.case(f"com.microsoft.{op}", x)
    for op in ("BiasGelu", "FastGelu"):
        g.case(f"com.microsoft.{op}", x, vector(1))
    g.check()


def test_fused_matmul(graph):
    g = graph()
    a, b = g.input(draw((3, 3, 3))), g.input(draw((3, 3, 3), seed=1))
    for flags in itertools.product((0, 1), repeat=2):
        both = dict(zip(("transA", "transB"), flags, strict=True))
        g.case("com.microsoft.FusedMatMul", a, b, alpha=0.5, **both)
        g.case("com.microsoft.FusedMatMul", a, b, transBatchA=flags[1], transBatchB=1, **both)
    g.case("com.microsoft.FusedMatMul", g.input(vector(0, 3)), b, transA=1)
    g.check()


def test_skip_layer_normalization(graph):
    g = graph()
    x, skip = g.input(HIDDEN), g.input(draw(HIDDEN.shape, seed=1))
    op = "com.microsoft.SkipLayerNormalization"
    g.case(op, x, skip, vector(2))
    g.case(op, x, draw((LENGTH, WIDTH)), vector(2), vector(3), epsilon=0.5)
    g.output(*g.node(op, x, skip, vector(2), vector(3), vector(4), outputs=4)[::3])
    op = "com.microsoft.SkipSimplifiedLayerNormalization"
    g.output(*g.node(op, x, skip, vector(2), vector(3), epsilon=0.5, outputs=4)[::3])
    g.check()


def test_the_statistics_of_half_precision_rows_are_single_precision(graph):
    g = graph()
    x, ones = g.input(np.float16([[[0, 6, 0, 6]]])), np.ones(4, np.float16)
    for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"):
        g.case(f"com.microsoft.{op}", x, ones[None, None], ones, epsilon=0.0, outputs=4)
    g.case("SimplifiedLayerNormalization", g.node("Add", x, ones), ones, epsilon=0.0, outputs=2)
    summed, statistic = np.float16([[[1, 7, 1, 7]]]), np.ones((1, 1, 1), np.float32)
    centred = [(summed - 4) / 3, statistic * 4, statistic / 3, summed]
    scaled = [summed / 5, statistic * 0, statistic / 5, summed]
    g.check(oracle=lambda *_: [*centred, *scaled, summed / 5, statistic / 5])


def test_a_sample_of_only_padding_stays_finite(graph):
    g = graph()
    x, mask = g.input(HIDDEN[:1]), g.input(keeping(0))
    options = {"num_heads": HEADS, "mask_filter_value": -np.inf}
    g.case("com.microsoft.MultiHeadAttention", x, x, x, None, mask, **options)
    g.check(oracle=lambda *_: [HIDDEN[:1].mean(1, keepdims=True).repeat(LENGTH, 1)])


def test_embed_layer_normalization(graph):
    g = graph()
    ids, segments, places = (g.input(draw((BATCH, LENGTH), np.int32, n) % n) for n in (9, 2, 7))
    words, positions, kinds = (draw((count, WIDTH)) for count in (9, 7, 2))
    op, affine = "com.microsoft.EmbedLayerNormalization", (vector(1), vector(2))
    g.case(op, ids, None, words, positions, None, *affine, outputs=2)
    mask = g.input(keeping(5, 2))
    g.case(op, ids, segments, words, positions, kinds, *affine, mask, places, outputs=3)
    g.check()


@pytest.mark.parametrize("unidirectional", [0, 1])
def test_attention(graph, unidirectional):
    g = graph()
    x, weights = tokens(g, HIDDEN), (draw((WIDTH, 3 * WIDTH)) / 3, vector(1, 3 * WIDTH))

    def case(*inputs, **attributes):
        options = {"num_heads": HEADS, "unidirectional": unidirectional, **attributes}
        g.case("com.microsoft.Attention", x, *inputs, **options)

    case(*weights)
    case(*weights, g.input(keeping(5, 3)), scale=0.3)
    case(*weights, g.input(1 - keeping(2, 5)))
    case(*weights, g.input(np.int32([4, 2])))
    case(*weights, g.input(np.int32([5, 4, 0, 2])))
    case(*weights, g.input(draw((BATCH, LENGTH, LENGTH), np.int32) % 2), mask_filter_value=-3.0)
    for fill in (-np.inf, float(np.finfo(np.float32).min)):
        case(*weights, g.input(1 - keeping(2, 4)), mask_filter_value=fill, rotary_embedding_dim=0)
    case(*weights, None, None, g.input(draw((1, HEADS, LENGTH, LENGTH))))
    past = g.input(draw((2, BATCH, HEADS, 6, WIDTH // HEADS)))
    case(*weights, g.input(keeping(11, 9, length=11)), past, outputs=2)
    case(draw((WIDTH, 21)) / 3, vector(1, 21), qkv_hidden_sizes=[6, 6, 9])
    g.check(tolerance=2e-4)


def test_multi_head_attention(graph):
    g = graph()
    query = tokens(g, HIDDEN)
    key, value, other = (
        tokens(g, draw((BATCH, n, WIDTH), seed=s)) for s, n in enumerate((7, 7, 5))
    )
    split = [g.input(draw((BATCH, HEADS, 7, WIDTH // HEADS), seed=seed)) for seed in (1, 2)]

    def case(*inputs, **attributes):
        g.case("com.microsoft.MultiHeadAttention", query, *inputs, num_heads=HEADS, **attributes)

    case(key, value)
    case(key, tokens(g, draw((BATCH, 7, 6))), vector(1, 2 * WIDTH + 6), scale=0.2)
    case(key, value, None, g.input(keeping(7, 3, length=7)))
    case(key, value, None, g.input(np.int32([6, 1])))
    case(key, value, None, g.input(np.int32([6, 3, 0, 5, 10, 0, 7, 14])))
    case(key, value, None, None, g.input(draw((BATCH, 1, LENGTH, 7))))
    case(*split, vector(1, 3 * WIDTH))
    case(other, other, unidirectional=1)
    case(key, value, unidirectional=1)
    case(other, other, vector(1, 3 * WIDTH), None, None, *split, unidirectional=1, outputs=3)
    g.check()
