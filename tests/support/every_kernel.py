"""One model with a layer of each kind whose weights or instructions depend on the CPU."""

import functools

import numpy as np

from support.graphs import assert_close, draw
from support.onnx_models import Graph, by_reference


@functools.cache
def every_kernel(*, integers=True):
    """The model, its inputs in order, and the right outputs.

    ONNX Runtime is no oracle here, since its byte products saturate on a CPU without VNNI.
    """
    g, random = Graph(opset=19), np.random.default_rng(0)
    g.case("Conv", g.input(draw((1, 32, 16, 16))), draw((72, 32, 3, 3)) / 8, pads=[1] * 4)
    rows = g.input(draw((9, 300)))
    g.case("MatMul", rows, draw((300, 200), seed=1))
    g.case("MatMul", rows, draw((300, 85), seed=2).astype(np.float16).astype(np.float32))
    g.case("Softmax", rows)
    if integers:
        a = g.input(random.integers(0, 256, (9, 270), np.uint8))
        w = random.integers(0, 256, (270, 137), np.uint8)
        g.case("MatMulInteger", a, w, np.uint8(3), np.uint8(130))
        # Few of these can saturate a sum of 16 bits, which some targets then cut back.
        g.case("MatMulInteger", a, (draw((270, 137), seed=3) * 30).clip(-128, 127).astype(np.int8))
        g.case("DequantizeLinear", a, np.float32(0.5), np.uint8(3))
        g.case("QuantizeLinear", rows, np.float32(0.03125), np.uint8(128))
    model = g.model()
    feed = {info.name: g.feeds[info.name] for info in model.graph.input}
    return model, feed, by_reference(model, feed)


def assert_all_close(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted, 1e-4)
