"""Input axes that share a name must be equal only where the code that runs relies on it."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule as fr
from ferrule.errors import InputError
from support.graphs import draw
from support.onnx_models import check, floats, parse

YES, NO = np.array(True), np.array(False)
JOIN = "g (float[b,n] past, float[b,n] fresh) => (y) { y = Concat<axis = 1>(past, fresh) }"
ADD = "g (float[n] a, float[n] b) => (y) { y = Add(a, b) }"


def test_only_the_axes_that_a_node_compares_are_tied():
    model = check(parse(JOIN), {"past": draw((2, 3)), "fresh": draw((2, 1))})
    assert [spec.shape for spec in model.inputs] == [("b", "n")] * 2
    assert pickle.loads(pickle.dumps(model))(draw((1, 0)), draw((1, 4))).shape == (1, 4)
    with pytest.raises(InputError, match=r"'b' is 2 on axis 0 of input 'past', but 1 .*`shapes`"):
        model(draw((2, 3)), draw((1, 3)))


def test_a_conflict_says_how_to_untie_the_axes():
    with pytest.raises(InputError, match=r"'n' is 2 .* but 1 .* compile with `shapes`"):
        fr.compile(parse(ADD))(floats(1, 2), floats(3))
    assert_array_equal(fr.compile(parse(ADD), shapes={"b": ["m"]})(floats(1, 2), floats(3)), [4, 5])


def test_a_branch_enforces_a_name_only_when_it_is_taken():
    text = """
    g (float[n] cache, float[n] x, bool cached) => (y) {
        y = If(cached) <then_branch = again () => (a) { a = Add(cache, x) },
                        else_branch = first () => (b) { b = Neg(x) }>
    }"""
    x = floats(1, 2, 3)
    feeds = {"cache": x, "x": x, "cached": YES}, {"cache": floats(), "x": x, "cached": NO}
    model = check(parse(text), *feeds)
    with pytest.raises(InputError, match=r"'n' must be the same on axis 0 of input 'cache'"):
        model(floats(1), x, YES)
    assert_array_equal(model(x, x, YES), 2 * x)


def test_a_converter_that_needs_equal_sizes_gets_them():
    text = """
    g (float[t,b,1] x, float[1,b,1] h) => (y) <float[1,1,1] w = {2}> {
        y = RNN<hidden_size = 1>(x, w, w, "", "", h)
    }"""
    model = check(parse(text), {"x": draw((3, 2, 1)), "h": draw((1, 2, 1))})
    assert [symbol.name for symbol in model.manifest.symbols] == ["t", "b"]


def test_options_apply_to_every_axis_of_a_name():
    bounded = fr.compile(parse(JOIN), dims={"b": 1, "n": (0, 3)})
    assert bounded(draw((1, 3)), draw((1, 0))).shape == (1, 3)
    with pytest.raises(InputError, match="at most 3, but is 4 on axis 1 of input 'fresh'"):
        bounded(draw((1, 3)), draw((1, 4)))
    chosen = fr.compile(parse(JOIN), shapes={"past": (1, "k"), "fresh": (1, "k")})
    with pytest.raises(InputError, match="'k' is 3"):
        chosen(draw((1, 3)), draw((1, 4)))


def test_a_module_and_exported_c_have_one_size_for_each_name(tmp_path):
    assert [symbol.name for symbol in fr.from_onnx(parse(JOIN))["main"].symbols] == ["b", "n"]
    fr.export_c(parse(JOIN), tmp_path, name="net")
    assert "net_arena_bytes(int64_t b, int64_t n)" in (tmp_path / "net.h").read_text()
