import numpy as np
import pytest

from ferrule import ir
from ferrule.ops.selection import Suppress
from support.graphs import check, draw, module_of
from support.onnx_models import Graph, floats, ints
from support.targets import NATIVE, PORTABLE, on

pytestmark = pytest.mark.slow


def boxes_of(batch, count, side):
    corners = np.random.default_rng(count).random((2, batch, count, 2), np.float32)
    return np.concatenate([corners[0], corners[0] + side * (0.5 + corners[1])], -1)


@on(NATIVE, PORTABLE)
def test_sparse_and_crowded_boxes_with_tied_scores(target):
    g = Graph()
    boxes = g.input(boxes_of(2, 9, 1), ["batch", "n", 4])
    scores, most = g.input(draw((2, 3, 9)), ["batch", 3, "n"]), g.input(ints(3))
    g.case("NonMaxSuppression", boxes, scores, most, floats(0.3))
    g.case("NonMaxSuppression", boxes, scores, ints(20), floats(0), floats(0.5))
    feeds = [
        {boxes: boxes_of(2, n, side), scores: draw((2, 3, n)).round(1), most: ints(limit)}
        for n in (1, 40, 700)
        for side in (0.05, 2)
        for limit in (0, 4, 50, 2**62)
    ]
    g.check(*feeds, target=target)


def test_thousands_of_survivors():
    g, boxes = Graph(), boxes_of(1, 6001, 0.02)
    apart = boxes_of(1, 6001, 0.1) + 2 * (np.arange(6001, dtype=np.float32) % 30)[:, None]
    boxes[0, 17] = 0, 0.5, 1, 0.51
    scores = g.input(draw((3, 1, 6001)))
    corners = g.input(np.concatenate([boxes, apart, boxes_of(1, 6001, 0.04)]))
    g.case("NonMaxSuppression", corners, scores, ints(2**62), floats(0.3), floats(-1))
    g.check()


def test_a_nan_score_is_the_best_but_exceeds_no_threshold():
    g = Graph()
    boxes = floats(0, 0, 1, 1, 0, 0, 1, 1, np.nan, 0, 1, 1).reshape(1, 3, 4)
    inputs = g.input(boxes), g.input(floats(2, np.nan, 1).reshape(1, 1, 3)), ints(9), floats(0.5)
    g.case("NonMaxSuppression", *inputs)
    g.case("NonMaxSuppression", *inputs, floats(0))
    g.check(oracle=lambda *_: [np.array([[0, 0, first], [0, 0, 2]]) for first in (1, 0)])


def test_boxes_that_are_ranked_already():
    boxes, eligible = ir.tensor("boxes", ir.f32, (2, 90, 4)), ir.tensor("ok", ir.boolean, (2, 90))
    survives = Suppress()(boxes, eligible, ir.constant(0.1, ir.f32), ir.constant(20, ir.i64))
    check(module_of([boxes, eligible], survives), [boxes_of(2, 90, 0.1), draw((2, 90), bool)])
