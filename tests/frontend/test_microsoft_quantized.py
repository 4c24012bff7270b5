"""The quantised and fused layers of `com.microsoft`, with the options that its tools seldom use."""

import numpy as np
import pytest

import ferrule as fr
from support.graphs import draw
from support.onnx_models import Graph, by_runtime, floats

MS = "com.microsoft."
f32 = np.float32


def levels(shape, dtype=np.uint8, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def weights(shape, seed=0):
    """They have 7 bits, with which ONNX Runtime's products saturate on no CPU."""
    return levels(shape, np.int8, seed) // 2


@pytest.mark.parametrize("dtype", [np.uint8, pytest.param(np.int8, marks=pytest.mark.slow)])
def test_operators_on_levels_are_within_one_step(dtype):
    g = Graph()
    x, row = g.input(levels((2, 4, 5, 6), dtype)), g.input(levels((6,), dtype, 1))
    a, b, y = (x, f32(0.031), dtype(9)), (row, f32(0.017), dtype(70)), (f32(0.043), dtype(50))
    g.case(MS + "QLinearAdd", *a, *b, *y)
    g.case(MS + "QLinearMul", row, f32(0.01), dtype(0), *a, f32(0.07), dtype(0))
    g.case(MS + "QLinearSigmoid", *a, f32(1 / 256), dtype(np.iinfo(dtype).min))
    g.case(MS + "QLinearLeakyRelu", *a, *y, alpha=0.3)
    g.case(MS + "QLinearWhere", g.input(draw((5, 1)) > 0), *a, *b, *y)
    g.case(MS + "QLinearConcat", *y, *a, x, *y, axis=1)
    for opset in (11, 13):
        g.case(MS + "QLinearSoftmax", *a, f32(1 / 256), dtype(0), axis=2, opset=opset)
    window = {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}
    for last in (0, 1):
        g.case(MS + "QLinearGlobalAveragePool", *a, *y, channels_last=last)
        g.case(
            MS + "QLinearAveragePool", *a, *y, channels_last=last, count_include_pad=last, **window
        )
    g.case(MS + "NhwcMaxPool", x, **window)
    filters = weights((3, 6, 2, 3)), f32(0.001), np.int8(0)
    g.case(MS + "QLinearConv", *a, *filters, *y, channels_last=1, **window)
    matrix, scales = g.input(levels((7, 3), dtype)), floats(1, 2, 3, 4, 5) / 1000
    product = (matrix, *a[1:], weights((5, 7)), scales, np.zeros(5, np.int8))
    g.case(
        MS + "QGemm", *product, np.int32([900, -800, 0, 5, 70]), *y, transA=1, transB=1, alpha=0.5
    )
    model = g.model()
    actual = fr.compile(model).run(g.feeds)
    for (name, ours), theirs in zip(actual.items(), by_runtime(model, g.feeds), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
        assert np.abs(ours.astype(int) - theirs).max() <= 1, name
        assert len(np.unique(theirs)) > 2, name


def test_sums_and_means_of_levels_round_to_even_and_saturate():
    g, half = Graph(), (f32(0.5), np.uint8(10))
    a, b = g.input(np.uint8([[0, 11, 13, 255]])), g.input(np.uint8([[1, 10, 10, 255]]))
    g.case(MS + "QLinearAdd", a, *half, b, *half, f32(1), np.uint8(8))
    g.case(MS + "QLinearReduceMean", a, *half, f32(0.25), axes=[1], keepdims=0)
    sums, means = fr.compile(g.model()).run(g.feeds).values()
    assert (sums.tolist(), means.tolist()) == ([[0, 8, 10, 253]], [120])


def test_operators_with_float_results():
    g = Graph()
    x, a = g.input(draw((2, 3, 8))), g.input(levels((2, 3, 8)))
    matrix, scales, bias = weights((8, 12)), np.linspace(0.01, 0.02, 12, dtype=f32), draw((12,))
    zeros = np.arange(12, dtype=np.int8)
    g.case(MS + "DynamicQuantizeMatMul", x, matrix, scales, zeros, bias)
    g.case(MS + "MatMulIntegerToFloat", a, matrix, f32(0.1), f32(0.02), np.uint8(3))
    projection = (
        a,
        matrix,
        bias,
        f32(0.01),
        scales,
        g.input(np.int32([6, 4])),
        np.uint8(99),
        zeros,
    )
    past = g.input(draw((2, 2, 2, 3, 2)))
    g.case(MS + "QAttention", *projection, past, num_heads=2, unidirectional=1, outputs=2)
    g.case(MS + "QGemm", g.input(levels((3, 8))), f32(0.1), np.uint8(7), matrix, scales, zeros)
    for zero in (np.uint16(40000), np.int16(-7), np.uint8(3)):
        steps = g.case(MS + "QuantizeLinear", x, f32(1e-4), zero)
        g.case(MS + "DequantizeLinear", steps, f32(1e-4), zero)
    g.check()


def test_layers_with_activations():
    g = Graph()
    x, matrix = g.input(draw((1, 2, 4, 4))), g.input(draw((3, 5)))
    layer = (x, draw((2, 2, 1, 1)), draw((2,)))
    g.case(MS + "FusedConv", *layer, x, activation="Relu")
    g.case(MS + "FusedConv", *layer, activation="Clip", activation_params=[-0.5, 0.25])
    g.case(MS + "FusedConv", *layer, activation="HardSigmoid", activation_params=[0.3, 0.4])
    g.case(MS + "FusedGemm", matrix, draw((5, 4)), activation="LeakyRelu", activation_alpha=0.2)
    g.case(MS + "FusedGemm", matrix, draw((4, 5)), draw((4,)), activation="Tanh", transB=1)
    g.check()


@pytest.mark.slow
def test_a_quantised_lstm_with_all_its_inputs():
    g = Graph()
    states = [g.input(draw((1, 3, 4))) for _ in "hc"]
    inputs = (g.input(draw((5, 3, 6))), weights((1, 6, 16)), weights((1, 4, 16), 1), draw((1, 32)))
    parameters = (floats(0.01), np.int8([0]), floats(0.02), np.int8([0]))
    options = {"hidden_size": 4, "direction": "reverse", "outputs": 3}
    lengths = g.input(np.int32([5, 5, 5]))
    g.case(
        MS + "DynamicQuantizeLSTM", *inputs, lengths, *states, draw((1, 12)), *parameters, **options
    )
    g.check(tolerance=1e-3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "complaint"),
    [
        ("QLinearAdd", [f32(1), np.uint8(0)], {}, "second operand"),
        ("QLinearSigmoid", [f32(1), np.uint8(0)], {}, "scale of its output"),
        ("QLinearConcat", [np.uint8(0), np.uint8([1])], {"axis": 0}, "after each of its parts"),
        ("FusedGemm", [np.ones((2, 2), np.uint8)], {"activation": "Exp"}, "activation 'Exp'"),
    ],
)
def test_a_faulty_node_is_named(op, inputs, attributes, complaint):
    g = Graph()
    g.case(MS + op, g.input(levels((2, 2))), *inputs, **attributes)
    with pytest.raises(fr.FerruleError, match=complaint):
        fr.from_onnx(g.model())
