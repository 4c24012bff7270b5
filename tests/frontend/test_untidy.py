"""Files that ONNX's checker rejects or that exporters rarely write, but that ONNX Runtime runs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.errors import ModelError
from support.graphs import draw
from support.onnx_models import check, floats, parse

BACKWARD = """
g (bool p, float[4] x) => (y, z) {
    y = If(p) <
        then_branch = a () => (float[] u) { u = Add(t, late)  t = local.Twice(x) },
        else_branch = b () => (float[] late_too) { late_too = Identity(late) }>
    z = Neg(y)
    late = Tanh(early)
    early = Abs(x)
}
<domain: "local", opset_import: ["": 18]>
Twice (a) => (c) { c = Add(b, b)  b = Relu(a) }
"""


def test_nodes_out_of_order_in_graphs_branches_and_functions():
    x, model = draw((4,)), fr.compile(parse(BACKWARD))
    for p in (False, True):
        y, z = model(np.array(p), x)
        np.testing.assert_allclose(y, np.tanh(abs(x)) + p * 2 * np.maximum(x, 0), rtol=1e-6)
        assert_array_equal(z, -y)


def test_a_name_inside_a_branch_is_no_use_of_a_later_one_outside():
    text = """g (bool p, float[4] x) => (t) {
        y = If(p) <then_branch = a () => (float[] u) { t = Neg(x)  u = Neg(t) },
                   else_branch = b () => (float[] v) { v = Abs(x) }>
        t = Relu(y)
    }"""
    assert fr.from_onnx(parse(text))["main"].result_names == ("t",)


def test_a_cycle_is_named():
    with pytest.raises(ModelError, match="'y' is computed from itself"):
        fr.from_onnx(parse("g (float x) => (y) { y = Add(x, t)  t = Neg(y) }"))


def test_domains_that_are_not_imported():
    model = parse("""g (float[1, 4] x) => (y) {
        t = com.microsoft.QuickGelu(x)
        y = ai.onnx.ml.Binarizer<threshold = 0.1>(t)
    }""")
    del model.opset_import[1:]
    check(model, {"x": floats(-1, 0.1, 0.2, 2)[None]})


def test_odd_declarations_of_loops_and_outputs():
    model = parse(
        """g (float[6] x) => (a, b, c, last, steps) <int64 n = {3}, bool go = {1}> {
        a, "", b = Split(x)
        c, "" = Split(x)
        last, steps = Loop(n, go, a) <body = step (int64[1] i, bool[1] more, float[2] s,
                float[2] w = {3, -1}) => (bool[1] still, float[2] t, int64[2] pair) {
            still = Identity(more)
            t = Mul(s, w)
            pair = Concat<axis = 0>(i, i)
        }>
    }""",
        opset=13,
    )
    expected = [floats(1, 2), floats(5, 6), floats(1, 2, 3), floats(27, -2)]
    expected.append(np.arange(3).repeat(2).reshape(3, 2))
    check(model, {"x": floats(1, 2, 3, 4, 5, 6)}, oracle=lambda *_: expected)


@pytest.mark.parametrize("node", ["Reshape(x, s)", "Expand(x, s)", "ConstantOfShape(s)"])
@pytest.mark.parametrize("last", [0, 1])
def test_sizes_whose_product_overflows_are_named(node, last):
    text = f"g (float[1] x) => (y) <int64[3] s = {{{2**62}, 4, {last}}}> {{ y = {node} }}"
    with pytest.raises(fr.FerruleError, match=node.partition("(")[0]):
        fr.from_onnx(parse(text))
