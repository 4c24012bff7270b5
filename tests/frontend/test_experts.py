import numpy as np
import pytest

from support.graphs import draw
from support.onnx_models import Graph

EXPERTS, WIDTH, INNER = 4, 64, 32
SWIGLU = {
    "activation_type": "swiglu",
    "swiglu_fusion": 1,
    "activation_alpha": 1.7,
    "activation_beta": 1.0,
    "swiglu_limit": 2.0,
}


def tokens(count):
    return {"x0": draw((count, WIDTH)), "x1": draw((count, EXPERTS))}


def routed():
    g = Graph()
    return g, list(map(g.input, tokens(9).values(), (["n", WIDTH], ["n", EXPERTS])))


def layer(columns, depth):
    return draw((EXPERTS, columns, depth)) / 8, draw((EXPERTS, columns))


def quantized(columns, depth, bits, blocks=()):
    rng = np.random.default_rng(columns)
    packed = rng.integers(0, 256, (EXPERTS, columns, depth * bits // 8), np.uint8)
    return packed, draw((EXPERTS, columns, *blocks)) / 2 ** (bits + 1), draw((EXPERTS, columns))


def test_each_token_gets_its_experts_even_if_some_have_none():
    g, inputs = routed()
    weights = *layer(2 * INNER, WIDTH), *layer(WIDTH, INNER)
    g.case("com.microsoft.MoE", *inputs, *weights, k=2, normalize_routing_weights=1, **SWIGLU)
    g.check(tokens(1), tokens(40))


@pytest.mark.slow
def test_other_activations_and_quantised_experts():
    g, inputs = routed()
    weights = *layer(INNER, WIDTH), *layer(WIDTH, INNER)
    for kind in ("gelu", "silu"):
        g.case("com.microsoft.MoE", *inputs, *weights, k=3, activation_type=kind)
    by_column = *quantized(2 * INNER, WIDTH, 8), *quantized(WIDTH, INNER, 8)
    g.case("com.microsoft.QMoE", *inputs, *by_column, k=2, expert_weight_bits=8, **SWIGLU)
    by_block = *quantized(2 * INNER, WIDTH, 4, [4]), *quantized(WIDTH, INNER, 4, [2])
    zeros = quantized(2 * INNER, 4, 4)[0], quantized(WIDTH, 2, 4)[0]
    more = None, None, None, *zeros, None, g.node("Sigmoid", inputs[1])
    g.case("com.microsoft.QMoE", *inputs, *by_block, *more, k=2, block_size=16, **SWIGLU)
    g.check(tokens(1))
