"""Graphs as exporters write them."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper

import ferrule as fr
from support.graphs import draw
from support.onnx_models import by_reference, check, floats, ints, parse

NAMES = [
    *("a.b", "a_b", "a:b", "a/b", "a b", "A_B", "0", "_", "输入", "вход", "é", "e\u0301"),
    *("int", "restrict", "main", "NULL", "errno", "expf", "arena", "int64_t", "linux", "y1"),
    *("*/ x /*", 'say "so"', "end\\", "two\nlines", "%s%n", "??/", "x" * 300),
]


def test_any_names_for_tensors_sizes_nodes_and_the_graph():
    nodes = [
        helper.make_node("Gather", [name, f"{name}.at"], [f"{name}:0"], name=name * (i % 2))
        for i, name in enumerate(NAMES)
    ]
    inputs = [helper.make_tensor_value_info(name, 1, [name]) for name in NAMES]
    outputs = [helper.make_empty_tensor_value_info(f"{name}:0") for name in NAMES]
    picks = [numpy_helper.from_array(ints(i, 0), f"{name}.at") for i, name in enumerate(NAMES)]
    graph = helper.make_graph(nodes, "9 */ é", inputs, outputs, picks)
    feeds = {name: draw((i + 1,)) for i, name in enumerate(NAMES)}
    model = check(helper.make_model(graph), feeds, oracle=by_reference)
    assert [(spec.name, *spec.shape) for spec in model.inputs] == [(name, name) for name in NAMES]
    with pytest.raises(fr.FerruleError, match="Gather #26: an index is out of range"):
        model.run({**feeds, "%s%n": draw((1,))})


@pytest.mark.parametrize("spelling", [None, -1, "?", "", "-1", "None"])
def test_an_open_size_without_a_real_name_is_tied_to_no_other(spelling):
    model = parse("g (float[1] a, float[1] b) => (y) { y = Add(a, b) }")
    for info in model.graph.input:
        info.CopyFrom(helper.make_tensor_value_info(info.name, 1, [spelling]))
    assert_array_equal(fr.compile(model)(floats(1, 2), floats(3)), [4, 5])


def test_an_initializer_that_is_also_an_input_is_a_constant():
    source = parse("g (float[2] x, float[2] w = {2, -4}) => (y) { y = Div(x, w) }")
    model = check(source, {"x": floats(1, 2)}, oracle=by_reference)
    assert [spec.name for spec in model.inputs] == ["x"]
    with pytest.raises(fr.FerruleError, match=r"'w'.*constant"):
        model.run({"x": floats(1, 2), "w": floats(1, 1)})
    assert_array_equal(fr.compile(source, params={"w": floats(1, 8)})(floats(1, 2)), [1, 0.25])


def test_weights_in_constant_nodes():
    model = parse("""g (float[1, 2] x) => (y, picked) {
        w = Constant<value = float[2, 3] {1, 2, 3, 4, 5, 6}>()
        bias = Constant<value_floats = [0.5, 0.25, -1.0]>()
        scale = Constant<value_float = 3.0>()
        at = Constant<value_ints = [2, 0]>()
        product = Gemm(x, w, bias)
        y = Mul(product, scale)
        picked = Gather<axis = 1>(w, at)
    }""")
    check(model, {"x": draw((1, 2))}, oracle=by_reference)


def test_a_sparse_initializer():
    model = parse("g (float[2, 2] x) => (y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(floats(5, 7), "w"), numpy_helper.from_array(ints(1, 2))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert_array_equal(fr.compile(model)(np.ones((2, 2), np.float32)), [[1, 6], [8, 1]])


def test_what_is_unused_or_stale_is_ignored():
    model = parse("""g (float[n, 2] x, int64[m] unused) => (float[7, 7, 7] y)
        <float[9] middle, float[1] spare = {1}> {
        middle = Neg(x)
        nobody = Exp(x)
        y = Relu(middle)
    }""")
    model.opset_import.extend(
        [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("x.y", 99)]
    )
    assert_array_equal(fr.compile(model)(floats(-1, 2)[None], ints()), [[1, 0]])


def test_outputs_that_are_inputs_constants_or_listed_twice():
    source = parse("""g (float[n] x) => (x, w, y, y, same, size) <float[2] w = {3, 4}> {
        y = Neg(x)
        same = Identity(y)
        size = Size(x)
    }""")
    model, x = fr.compile(source), floats(1, 2, 5)
    for _ in range(2):
        results = model(x)
        for actual, expected in zip(results, [x, [3, 4], -x, -x, -x, 3], strict=True):
            assert_array_equal(actual, expected)
        for result in results:
            result[...] = 0
    assert_array_equal(x, [1, 2, 5])
    assert list(model.run({"x": x})) == ["x", "w", "y", "same", "size"]


def test_scalars_and_empty_tensors():
    model = parse("""g (float s, float[n, 0] hollow, float[n, 3] x) => (a, b, c, d) {
        a = Mul(s, s)
        b = Add(hollow, s)
        c = Concat<axis = 1>(hollow, x)
        d = ReduceSum<keepdims = 0>(x)
    }""")
    feeds = ({"s": draw(()), "hollow": draw((n, 0)), "x": draw((n, 3))} for n in (0, 2))
    check(model, *feeds, oracle=by_reference)


def test_local_functions_nest_and_pass_attributes_on():
    model = parse("""g (float[4] x) => (a, b) {
        a = local.twice<slope = 0.5>(x)
        b = local.twice(x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    twice <slope: float = 3.0> (x) => (a) {
        b = local.once<alpha: float = @slope>(x)
        a = local.once<alpha: float = @slope>(b)
    }
    <domain: "local", opset_import: ["": 18]>
    once <alpha> (b) => (x) { x = LeakyRelu<alpha: float = @alpha>(b) }""")
    results = fr.compile(model)(floats(-4, -1, 0, 2))
    assert_array_equal(results, [[-1, -0.25, 0, 2], [-36, -9, 0, 2]])


def test_all_that_is_unsupported_is_named_at_once():
    model = parse("""g (float[2] x, complex64[1] waves) => (y) {
        [first] a = local.Mystery(x)
        b = Unheard(a)
        c = local.Mystery(b)
        y = Relu<leak = 0.5>(c)
    }""")
    with pytest.raises(fr.FerruleError) as raised:
        fr.compile(model)
    assert str(raised.value).splitlines()[1:] == [
        "  input waves: tensors of complex64 are not supported",
        "  Mystery first and 1 more: the operator local.Mystery is not supported",
        "  Unheard #1: the operator Unheard is not supported",
        "  Relu #3: the attribute 'leak' of Relu is not supported",
    ]


@pytest.mark.parametrize("opset", [6, onnx.defs.onnx_opset_version() + 1])
def test_an_opset_out_of_range_is_refused(opset):
    with pytest.raises(fr.FerruleError, match=f"opset {opset} is outside 7 to"):
        fr.compile(parse("g (float[2] x) => (y) { y = Add(x, x) }", opset))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, missing)", "'missing' is used, but nothing defines it"),
        ("Concat<axis = 0>(x, whole)", "rank"),
        ("MatMul(x, x)", r"\[2, 3\]"),
        ("Add(x)", "missing"),
        ("Concat(x, x)", "axis"),
        ("Softmax<axis = 2>(x)", "axis 2 is out of range"),
        ('Softmax<axis = "last">(x)', "'axis' must be int"),
        ("Split<axis = 1, num_outputs = 2>(x, whole)", "split"),
    ],
)
def test_an_invalid_node_is_named(node, message):
    model = parse(f"g (float[2, 3] x) => (y) <int64[2] whole = {{4, -1}}> {{ [bad] y = {node} }}")
    with pytest.raises(fr.FerruleError, match=f"bad: .*{message}"):
        fr.compile(model)
