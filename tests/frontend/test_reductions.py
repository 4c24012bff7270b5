import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import ferrule as fr
from support.graphs import draw
from support.onnx_models import by_reference, floats, ints

pytestmark = pytest.mark.slow

REDUCTIONS = ("Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp")


@pytest.mark.parametrize("opset", [11, 18])
def test_reductions_over_each_choice_of_axes(graph, opset):
    g = graph(opset)
    x = g.input(np.abs(draw((2, 3, 5))) + 0.5)
    for name, (axes, keep) in itertools.product(REDUCTIONS, [(None, 0), ([-1, 0], 1), ([1], 0)]):
        if opset < 18:
            g.case(f"Reduce{name}", x, axes=axes, keepdims=keep)
        else:
            g.case(f"Reduce{name}", x, axes and ints(*axes), keepdims=keep)
    g.check()


def test_reductions_of_nothing_and_over_no_axes(graph):
    g = graph()
    empty, x = g.input(draw((2, 0))), g.input(floats(0.5, 2, 3))
    for name in REDUCTIONS:
        if name != "Mean":
            g.case(f"Reduce{name}", empty, ints(1))
        g.case(f"Reduce{name}", x, ints(), noop_with_empty_axes=1)
        if name != "LogSumExp":
            g.case(f"Reduce{name}", g.input(np.float32(1.5)))
    g.check(oracle=by_reference)


def test_reductions_of_integers_and_special_values(graph):
    g = graph(20)
    whole, special = g.input(draw((3, 4), np.int32)), draw((4, 19))
    for name in ("Sum", "Prod", "Max", "Min", "Mean", "L1"):
        g.case(f"Reduce{name}", whole, ints(1))
    special[0, 0], special[1, 18], special[2], special[3, 4] = np.nan, np.nan, -np.inf, np.inf
    for name, axis in itertools.product(("Max", "Min"), (0, 1)):
        g.case(f"Reduce{name}", g.input(special), ints(axis))
        g.case(f"Reduce{name}", g.input(draw((3, 2), bool)), ints(axis))
    g.case("ReduceSum", g.input(ints(2**60, 1, 2)))
    g.case("ReduceLogSumExp", g.input(1000 * draw((3, 4))), ints(1))
    g.check(oracle=by_reference)


@pytest.mark.parametrize("opset", [7, 11, 13])
def test_softmax_flattens_only_before_opset_13(graph, opset):
    g = graph(opset)
    x = g.input(draw((2, 3, 4)))
    for op, axis in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (None, 0, 2)):
        g.case(op, x, axis=axis)
    g.check()


def test_softmax_of_large_and_masked_rows(graph):
    g = graph()
    rows = draw((4, 19)) + floats(0, 1e4, -1e4, 0)[:, None]
    rows[0, ::2], rows[3, 1:] = -np.inf, -3e38
    for op, axis in itertools.product(("Softmax", "Hardmax"), (0, 1)):
        g.case(op, g.input(rows), axis=axis)
    g.case("LogSoftmax", g.input(200 * draw((3, 19))))
    g.case("Softmax", g.input(draw((0, 3))))
    g.check()


@pytest.mark.parametrize(("dtype", "gap"), [(np.float16, 9), (np.float32, 21), (np.float64, 45)])
def test_log_softmax_keeps_the_digits_of_a_near_certainty(graph, dtype, gap):
    g = graph()
    data = np.where(np.eye(19), 3, 3 - gap).astype(dtype)
    x = g.input(data)
    for axis in (0, 1):
        g.case("LogSoftmax", x, axis=axis)
    if not g.constant:
        shifted = g.node("Sub", x, g.node("ReduceMax", x, ints(1)))
        g.case("Sub", shifted, g.node("Log", g.node("ReduceSum", g.node("Exp", shifted), ints(1))))
    exact = data.astype(np.float64) - 3 - np.log1p(18 * np.exp(-gap))
    for actual in fr.compile(g.model()).run(g.feeds).values():
        np.testing.assert_allclose(actual, exact, rtol=4 * np.finfo(dtype).eps)


def test_rankings_break_ties_by_position(graph):
    g = graph()
    x = g.input((draw((4, 9), np.int32) % 3).astype(np.float32))
    for op, axis, last in itertools.product(("ArgMax", "ArgMin"), (0, -1), (0, 1)):
        g.case(op, x, axis=axis, select_last_index=last, keepdims=last)
    for (axis, k), largest in itertools.product([(0, 4), (-1, 1), (1, 5), (1, 0)], (0, 1)):
        g.case("TopK", x, ints(k), axis=axis, largest=largest, outputs=2)
    g.check()


def test_running_sums(graph):
    g = graph()
    x = g.input(draw((3, 5), np.int64))
    for axis, exclusive, reverse in itertools.product((0, -1), (0, 1), (0, 1)):
        g.case("CumSum", x, np.int32(axis), exclusive=exclusive, reverse=reverse)
    g.case("CumSum", g.input(draw((2, 7, 3, 531))), np.int32(1))
    g.check()


def test_integer_means_whose_sums_would_overflow(graph):
    g, expected = graph(), []
    for dtype in (np.int32, np.uint32, np.int64, np.uint64):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        rows = [[high, high, high - 1], [low, low + 1, low], [high, low, 0], [high, high, low + 7]]
        rows += [[6, -1, -1], [-6, 1, 1]] if low else []
        g.case("ReduceMean", g.input(np.array(rows, dtype)), ints(1), keepdims=0)
        expected.append(np.array([math.trunc(Fraction(sum(row), 3)) for row in rows], dtype))
    g.check(oracle=lambda *_: expected)
