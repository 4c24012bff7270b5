"""Arithmetic on open sizes: it stays small at any depth, and is right at every size."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule import ir
from ferrule.errors import InputError
from support.exports import STRICT, Exported
from support.graphs import draw
from support.onnx_models import Graph, check, parse
from support.random_sizes import LAYERS, Chain, append_last, difference, signal

NAME = r"[A-Za-z]\w{0,40}"


def count_nodes(model):
    return len(ir.post_order(fr.from_onnx(model)["main"]))


@pytest.mark.parametrize("layer", LAYERS)
def test_layers_share_their_kernels_and_are_right_at_any_length(layer):
    feeds = [{"x0": signal(length)} for length in (40, 301, 100_000)]
    model = check(Chain().model([layer] * 12), *feeds, tolerance=0)
    assert len({step.kernel for step in model.manifest.steps}) <= 6
    assert re.fullmatch(rf"{NAME}( [-+] \w+){{0,3}}", model.outputs[0].shape[2])


@pytest.mark.slow
@pytest.mark.parametrize("layer", LAYERS)
def test_the_graph_grows_linearly_with_its_layers(layer):
    short, long = (count_nodes(Chain().model([layer] * depth)) for depth in (30, 90))
    assert long < 3.5 * short


def test_the_graph_grows_linearly_with_its_dimensions():
    def total(count):
        g = Graph()
        g.case("Sum", *(g.input(draw((1,)), [f"n{i}"]) for i in range(count)))
        return g.model()

    assert count_nodes(total(60)) < 3.5 * count_nodes(total(20))
    model = fr.compile(total(5))
    for lengths in ((1, 1, 4, 1, 4), (1, 0, 1, 1, 0), (1,) * 5):
        arrays = [np.arange(n, dtype=np.float32) + i for i, n in enumerate(lengths)]
        assert_array_equal(model(*arrays), sum(arrays), strict=True)
    with pytest.raises(InputError, match=rf"Sum #0: cannot broadcast \[{NAME}\] to \[{NAME}\]$"):
        model(*(draw((n,)) for n in (1, 2, 1, 3, 1)))


def test_what_a_convolution_requires_narrows_the_sizes_after_it():
    text = """
    g (float[1,1,n] x) => (y)
    <float[1,1,5] w = {1, 2, 3, 4, 5}, int64[1] a = {2}, int64[1] b = {-2}> {
        c = Conv(x, w)
        cropped = Slice(x, a, b, a)
        y = Concat<axis = 2>(cropped, c)
    }"""
    model = check(parse(text), {"x": draw((1, 1, 9))})
    assert model.outputs[0].shape == (1, 1, "n * 2 - 8")
    with pytest.raises(InputError, match=r"Conv #0: a window of 5 does not fit \[1, 1, n\]"):
        model(draw((1, 1, 3)))


def test_derived_sizes_survive_text_files_and_binding(tmp_path):
    onnx_model = Chain().model([difference, append_last] * 3)
    module = fr.from_onnx(onnx_model)
    module.save(tmp_path / "module")
    for copy in (fr.parse(str(module)), fr.load_module(tmp_path / "module")):
        fr.assert_structural_equal(copy, module)
    assert fr.bind_params(module, {"length": 9})["main"].body.shape == (1, 2, 9)
    assert fr.bind_params(module, {"length": 1})["main"].body.shape == (1, 2, 0)


def test_a_derived_size_of_any_depth_prints_and_parses():
    module = fr.from_onnx(Chain().model([lambda c, x: c.cut(x, 0, -1)] * 400))
    fr.assert_structural_equal(fr.parse(str(module)), module)


def test_exported_c_computes_derived_sizes(tmp_path):
    model = Chain().model([difference] * 3)
    export = fr.export_c(model, tmp_path, name="net", dims={"length": (0, 50)})
    net, x = Exported(tmp_path, "net", *STRICT), signal(20)
    y = np.empty((1, 2, 17), np.float32)
    assert not net.run(export.arena_bytes, 20, x, y)
    assert_array_equal(y, fr.compile(model)(x))


RESHAPE = """
g (float[2,n] x, float[k] z) => (by_other, swapped, same)
<int64[1] rest = {-1}, int64[1] two = {2}> {
    k = Shape(z)
    n = Shape<start = 1>(x)
    k_first = Concat<axis = 0>(k, rest)
    n_first = Concat<axis = 0>(n, rest)
    n_last = Concat<axis = 0>(two, n)
    by_other = Reshape(x, k_first)
    swapped = Reshape(x, n_first)
    same = Reshape(x, n_last)
}"""


@pytest.mark.parametrize(
    "steps",
    [
        "b = Cast<to = 9>(s)",
        "a = Cast<to = 1>(s) b = Cast<to = 9>(a)",
        "b = Cast<to = 10>(s)",
        "b = Cast<to = 16>(s)",
        "a = Cast<to = 1>(s) b = Relu(a)",
    ],
    ids=["bool", "float to bool", "float16", "bfloat16", "activation"],
)
def test_a_size_may_pass_through_any_dtype_or_function(steps):
    text = f"""
    g (float[n] x) => (y) <int64[1] zero = {{0}}> {{
        s = Shape(x)
        {steps}
        end = Cast<to = 7>(b)
        y = Slice(x, zero, end)
    }}"""
    check(parse(text), *({"x": draw((n,))} for n in (0, 3, 256, 4097)), tolerance=0)


def test_a_computed_zero_in_a_shape_copies_the_axis():
    sizes = ((6, 0), (6, 3), (6, 12), (0, 0), (0, 5))
    check(parse(RESHAPE), *({"x": draw((2, n)), "z": draw((k,))} for n, k in sizes))


def test_a_computed_zero_copies_the_axis_beside_a_size_that_is_fed():
    text = """
    g (float[a,b] x, float[n] v, int64[1] k) => (y) {
        s = Shape(v)
        shape = Concat<axis = 0>(s, k)
        y = Reshape(x, shape)
    }"""
    cases = ((0, 6), (0, -1), (3, 8))
    feeds = ({"x": draw((4, 6)), "v": draw((n,)), "k": np.array([k])} for n, k in cases)
    check(parse(text), *feeds)


@pytest.mark.parametrize(
    ("special", "node"), [(-1, "Reshape(x, chosen)"), (2**63 - 1, "Slice(x, one, chosen)")]
)
def test_a_choice_of_sizes_may_give_a_number_with_a_special_meaning(special, node):
    text = f"""
    g (float[n] x) => (y)
    <int64[1] one = {{1}}, int64[1] four = {{4}}, int64[1] special = {{{special}}}> {{
        s = Shape(x)
        is_short = Less(s, four)
        chosen = Where(is_short, special, s)
        y = {node}
    }}"""
    check(parse(text), *({"x": draw((n,))} for n in (1, 3, 6)))


def test_a_computed_size_is_itself_for_the_nodes_that_need_it():
    text = """
    g (float[b,t,3] x) => (y) <int64[1] rest = {-1}, float[3,1] w = {1, 2, 3}> {
        t = Shape<start = 1, end = 2>(x)
        b = Shape<end = 1>(x)
        rows = Mul(b, t)
        shape = Concat<axis = 0>(rows, rest)
        flat = Reshape(x, shape)
        y = MatMul(flat, w)
    }"""
    model = check(parse(text), *({"x": draw((b, 4, 3))} for b in (2, 1)))
    assert model.outputs[0].shape == ("b * t", 1)
    with pytest.raises(InputError, match="MatMul #5: Reshape #4 is given a size of 0"):
        model(draw((2, 0, 3)))


def test_squeeze_without_axes_takes_open_sizes_not_to_be_one():
    model = check(parse("g (float[n,1,2] x) => (y) { y = Squeeze(x) }"), {"x": draw((3, 1, 2))})
    with pytest.raises(InputError, match=r"Squeeze #0: .* n not being 1; fix 'n' in `dims`"):
        model(draw((1, 1, 2)))


def test_before_opset_13_an_empty_list_of_axes_squeezes_all():
    text = "g (float[1,3,1] x) => (y) { y = Squeeze<axes: ints = []>(x) }"
    assert fr.from_onnx(parse(text, 11))["main"].body.shape == (3,)


def test_dims_bound_a_size_that_depends_on_data_in_a_module_too():
    onnx_model = parse("g (float[8] x) => (y) { y = NonZero(x) }")
    for source in (onnx_model, fr.from_onnx(onnx_model)):
        model = fr.compile(source, dims={"NonZero_count": (0, 2)})
        assert model(np.eye(8, dtype=np.float32)[3]).tolist() == [[3]]
        with pytest.raises(fr.FerruleError, match="'NonZero_count' must be from 0 to 2"):
            model(np.ones(8, np.float32))
