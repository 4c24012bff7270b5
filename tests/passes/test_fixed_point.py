import re

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import InputError
from ferrule.passes.grouping.row_chains import Step, passed_by_row
from ferrule.passes.quantization.float_layers import float_layers
from ferrule.tools.interpreter import interpret
from support.onnx_models import by_runtime, parse
from support.quantized_layers import Layers, arithmetic, exact_levels, in_integers, products


@pytest.mark.parametrize("build", [products, arithmetic])
def test_each_layer_is_integer_and_within_a_step(build):
    g = Layers()
    build(g)
    model, x = g.model(), g.sample()
    module = in_integers(model)
    assert float_layers(module, only_products=False) == []
    error = np.abs(interpret(module, [x])[0].astype(int) - by_runtime(model, {"x": x})[0])
    assert error.max() <= 1
    assert error.mean() < 0.005


@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m3", "cortex-m4", "cortex-m55"])
def test_packing_for_a_core_changes_no_level(core):
    g = Layers()
    products(g)
    model, x = g.model(), g.sample()
    (packed,) = interpret(in_integers(model, "select_kernels", core), [x])
    np.testing.assert_array_equal(packed, exact_levels(model, x))


@pytest.mark.parametrize("scale", [1e-9, 1e-5, 3e-3, 1, 1e6])
def test_extreme_scales_stay_within_a_step(scale):
    g = Layers()
    g.keep("conv", g.conv(g.x, 4, 8, 3, 3), scale)
    g.keep("add", g.node("Add", g.x, g.requantized(g.x)), scale)
    g.keep("softmax", g.node("Softmax", g.x), scale)
    model, x = g.model(), g.sample()
    (expected,) = by_runtime(model, {"x": x})
    assert np.abs(exact_levels(model, x).astype(int) - expected).max() <= 1


def test_scales_that_are_powers_of_two_give_the_very_same_levels():
    g = Layers()
    x = g.node("DequantizeLinear", "x", np.float32(2**-4))
    levels = g.random.integers(-9, 9, (4, 8, 1, 1), np.int8)
    g.keep("conv", g.node("Conv", x, g.node("DequantizeLinear", levels, np.float32(2**-3))), 2**-3)
    g.keep("mean", g.node("AveragePool", x, kernel_shape=[2, 2]), 2**-4)
    g.keep("halved", x, 2**-3)
    model, x = g.model(), g.sample()
    np.testing.assert_array_equal(exact_levels(model, x), *by_runtime(model, {"x": x}))


def test_the_report_names_what_stayed_in_float():
    g = Layers()
    x = g.requantized(g.node("Conv", g.x, np.ones((2, 8, 1, 1), np.float32)))
    x = g.requantized(g.node("LogSoftmax", x))
    layers = float_layers(in_integers(g.model(g.node("Exp", x))), only_products=False)
    assert [(layer.nodes, re.split(" with| for ", layer.reason)[0]) for layer in layers] == [
        (("Conv conv1",), "its weights are not 8-bit integers"),
        (
            ("LogSoftmax logsoftmax4",),
            "there is no integer form of softmax",
        ),
        (("Exp exp7",), "its result is not quantised"),
    ]


def test_an_image_with_two_readers_is_stored_as_bytes(tmp_path):
    g = Layers()
    x = g.requantized(g.conv(g.x, 32, 8, 1, 1))
    gate = g.requantized(g.conv(g.requantized(g.node("GlobalAveragePool", x)), 32, 32, 1, 1))
    g.keep("excited", g.node("Mul", x, g.requantized(g.node("Sigmoid", gate))))
    image = 32 * 7 * 9
    assert fr.export_c(g.model(), tmp_path, target="cortex-m4").arena_bytes < 2 * image


EDGES = """
net (float[1, 4] x, float[1, 4] raw) => (float[4] y, float[1, 4] z)
<float a = {0.5}, float b = {0.25}, int8 p = {-3}, uint8 q = {7}, int64[1] flat = {4}> {
    moved = Reshape(x, flat)
    levels = QuantizeLinear(moved, a, p)
    values = DequantizeLinear(levels, a, p)
    finer = QuantizeLinear(values, b, q)
    y = DequantizeLinear(finer, b, q)
    z = Relu(raw)
}"""


def test_quantized_io_puts_the_scales_in_the_header(tmp_path):
    options = {"params": {"raw": np.ones((1, 4), np.float32)}, "outputs": ["y"]}
    export = fr.export_c(parse(EDGES), tmp_path, target="cortex-m0", quantized_io=True, **options)
    header = (tmp_path / "net.h").read_text()
    assert "int net_run(void *arena, const int8_t *x, uint8_t *y);" in header
    assert "#define NET_X_SCALE 0.5f\n#define NET_X_ZERO_POINT (-3)\n" in header
    assert "#define NET_Y_SCALE 0.25f\n#define NET_Y_ZERO_POINT (7)\n" in header
    assert export.float_layers == ()
    plain = fr.export_c(parse(EDGES), tmp_path, target="cortex-m0", **options)
    assert ["`quantized_io`" in layer.reason for layer in plain.float_layers] == [True, True]


def test_quantized_io_names_all_that_is_not_quantised(tmp_path):
    with pytest.raises(InputError, match=r"not so for input 'raw', output 'z'\."):
        fr.export_c(parse(EDGES), tmp_path / "c", quantized_io=True)
    assert not (tmp_path / "c").exists()


def test_only_the_layers_that_set_the_peak_are_chained():
    sizes = [(10, 2), (100, 5), (10, 2), (10, 2), (30, None), (10, None)]
    steps = [Step(size, min(position + 1, 5), ring) for position, (size, ring) in enumerate(sizes)]
    assert passed_by_row(steps) == [1]
