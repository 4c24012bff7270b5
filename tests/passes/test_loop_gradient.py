"""Gradients through loops, against differences of the forward model in f64."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, passes
from ferrule.errors import UnsupportedError
from support.graphs import draw
from support.onnx_models import parse

GRU = """g (double[t, 2, 3] x, double[2, 6, 3] w, double[2, 6, 2] r, double[2, 12] b,
            double[2, 2, 2] h, int32[2] lengths) => (double loss) {
    all, last = GRU<hidden_size = 2, direction = "bidirectional">(x, w, r, b, lengths, h)
    both = Add(all, last)
    bent = Sin(both)
    loss = ReduceSum<keepdims = 0>(bent)
}"""
NESTED = """g (double[3, 2] rows, double[2] x, double[2] a) => (double loss) {
    y, trail = Scan(x, rows) <num_scan_inputs = 1,
        body = outer (double[2] s, double[2] row) => (double[2] t, double[2] shown) {
            two = Constant<value_int = 2>()
            t = Loop(two, "", s) <body = b (int64 i, bool c, double[2] u) => (bool c, double[2] v) {
                first = Gather(rows, i)
                scaled = Mul(u, a)
                moved = Sum(scaled, row, first)
                v = Tanh(moved)
            }>
            shown = Mul(s, t)
        }>
    both = Mul(trail, y)
    loss = ReduceSum<keepdims = 0>(both)
}"""


def assert_matches_differences(model, arrays):
    _, *gradients = model(*arrays)
    for array, gradient in zip(arrays, gradients, strict=False):
        direction, middle, ends = draw(array.shape).astype(np.float64), array.copy(), []
        for step in (1e-6, -1e-6):
            array[...] = middle + step * direction
            ends.append(model(*arrays)[0])
        array[...] = middle
        np.testing.assert_allclose((gradient * direction).sum(), (ends[0] - ends[1]) / 2e-6, 1e-5)


def random(*shapes):
    return [np.random.default_rng(i).normal(size=shape) / 2 for i, shape in enumerate(shapes)]


@pytest.mark.slow
def test_a_gru_of_open_length():
    module = passes.verify(fr.grad(fr.from_onnx(parse(GRU))))
    model = fr.compile(module)
    for steps in (1, 5):
        arrays = random((steps, 2, 3), (2, 6, 3), (2, 6, 2), (2, 12), (2, 2, 2))
        assert_matches_differences(model, [*arrays, np.int32([steps, steps // 2])])


def test_nested_loops_with_shared_tensors():
    module = passes.verify(fr.grad(fr.from_onnx(parse(NESTED))))
    assert_matches_differences(fr.compile(module), random((3, 2), (2,), (2,)))
    main = passes.eliminate_common_subexpressions(module)["main"]
    loops = [x for x in ir.post_order(main) if isinstance(x, ir.Call) and x.op.name == "repeat"]
    assert len(loops) == 2


def test_a_loop_of_unknown_length_is_refused():
    graph = """g (float x) => (float y) {
        going = Less(x, x)
        y = Loop("", going, x) <body = b (int64 i, bool c, float s) => (bool d, float t) {
            t = Add(s, s)
            d = Less(t, x)
        }>
    }"""
    with pytest.raises(UnsupportedError, match=r"ends on a condition has no adjoint \(at Loop"):
        fr.grad(fr.from_onnx(parse(graph)))
