import numpy as np

import ferrule as fr
from ferrule import ir, ops
from support.graphs import draw
from support.onnx_models import Graph


class Onlooker(fr.Backend):
    name = "onlooker"

    def __init__(self):
        self.calls = {}

    def declines(self, call):
        self.calls[call.op] = call
        return "it only looks"

    def emit(self, region):
        raise AssertionError


def test_a_backend_sees_int8_weights_with_their_scales_and_zero_points():
    g, weights, scales = Graph(), draw((4, 3, 1, 1), np.int8), np.float32([1, 2, 3, 4]) / 64
    x = g.input(draw((1, 3, 5, 5), np.uint8))
    real = g.node("DequantizeLinear", x, np.float32(0.5), np.uint8(7))
    filters = g.node("DequantizeLinear", weights, scales, np.zeros(4, np.int8), axis=0)
    g.case("QuantizeLinear", g.node("Conv", real, filters), np.float32(0.25), np.uint8(99))
    backend = Onlooker()
    g.check(backends=[backend])
    quantize = backend.calls[ops.Quantize.op]
    conv, scale, zero = quantize.args
    assert (conv.op, scale.array, zero.array) == (ops.Conv.op, 0.25, 99)
    assert [arg.op for arg in conv.args] == [ops.Dequantize.op] * 2
    levels, scale, zero = conv.args[1].args
    assert isinstance(levels, ir.Constant)
    np.testing.assert_array_equal(levels.array, weights, strict=True)
    np.testing.assert_array_equal(scale.array.ravel(), scales)
    assert not zero.array.any()
