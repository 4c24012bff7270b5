import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule as fr
from ferrule import onnx_backend
from support.graphs import draw
from support.onnx_models import floats, ints, parse

X = draw((2, 3))


def test_inputs_and_outputs_go_by_position_or_by_name():
    prepared = onnx_backend.prepare(parse("g (float[2, 3] x) => (y, x) { y = Neg(x) }"))
    for inputs in ([X], {"x": X}, X):
        outputs = prepared.run(inputs)
        assert_array_equal(outputs["y"], -X)
        assert_array_equal(outputs[1], X)
    for inputs in ([], {"other": X}):
        with pytest.raises(fr.FerruleError, match="input"):
            prepared.run(inputs)


def test_only_axes_are_bound_and_another_value_builds_again():
    model = parse("""g (float[2, 3] x, int64[1] axes, int64[1] shape) => (y) {
        sums = ReduceMax(x, axes)
        y = Reshape(sums, shape)
    }""")
    prepared = onnx_backend.prepare(model)
    for axis in (0, 1, 0):
        assert_array_equal(prepared.run([X, ints(axis), ints(-1)])[0], X.max(axis))
    assert prepared.bound == ("axes",)


def test_data_is_never_bound():
    model = parse("""g (float[2, 3] x) => (y) {
        found = ArgMax<keepdims = 0>(x)
        y = Unsqueeze(x, found)
    }""")
    with pytest.raises(fr.FerruleError, match="axes must be constant"):
        onnx_backend.run_model(model, [X])


def test_a_single_node_at_a_chosen_opset():
    node = helper.make_node("Clip", ["x"], ["y"], max=0.5)
    (y,) = onnx_backend.run_node(node, [floats(0, 1)], opset_version=9)
    assert_array_equal(y, np.float32([0, 0.5]), strict=True)


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_a_single_node_with_inputs_by_name(domain):
    node = helper.make_node("Sub", ["a", "b"], ["y"], domain=domain)
    assert_array_equal(onnx_backend.run_node(node, {"b": X, "a": 2 * X})["y"], X)


def test_the_only_device_is_the_cpu():
    assert onnx_backend.supports_device("CPU")
    with pytest.raises(fr.FerruleError, match="CUDA"):
        onnx_backend.prepare(parse("g (float x) => (x) {}"), "CUDA")
