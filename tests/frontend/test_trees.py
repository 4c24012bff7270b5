"""The three tree ensembles of ai.onnx.ml."""

import operator

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import ModelError
from support.forests import EDGES, MODES, ladder, listed, rows
from support.onnx_models import Graph, by_reference, check

REGRESSOR, CLASSIFIER = "ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsembleClassifier"
TESTS = [operator.le, operator.lt, operator.ge, operator.gt, operator.eq, operator.ne]


def with_batch(opset=3):
    g = Graph(ml_opset=opset)
    return g, g.input(rows(150), ["batch", 4])


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
def test_every_comparison_is_exact_at_ties_zeros_infinities_and_nan(dtype):
    g, edges = Graph(ml_opset=5), EDGES.astype(dtype)
    near = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    column = np.concatenate([edges, *near, np.array([np.nan, -np.nan], dtype)])[:, None]
    x, expected = g.input(column), []
    thresholds, sets = np.append(edges, dtype(np.nan)), [edges[:1], edges[4:5], edges[::2], edges]
    for missing_is_true in (0, 1):
        for mode, test in enumerate(TESTS):
            g.case("ai.onnx.ml.TreeEnsemble", x, **ladder(mode, thresholds, missing_is_true))
            expected.append(np.where(np.isnan(column), missing_is_true, test(column, thresholds)))
        g.case("ai.onnx.ml.TreeEnsemble", x, **ladder(6, sets, missing_is_true))
        is_member = np.hstack([np.isin(column, members) for members in sets])
        expected.append(np.where(np.isnan(column), missing_is_true, is_member))
    g.check(oracle=lambda *_: [y.astype(dtype) for y in expected], tolerance=0)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_regressors(function):
    g, x = with_batch()
    options = {"aggregate_function": function, "n_targets": 3, "base_values": [0.5, 0.0, -1.0]}
    g.case(REGRESSOR, x, **listed("target", [0, 2]), **options)
    g.case(REGRESSOR, x, **listed("target", [0, 1, 2], single=True, trees=27), **options)
    g.check({x: rows(1)}, {x: rows(64)})


def test_deep_trees_and_wide_leaves_on_several_threads():
    g, x = with_batch()
    trees = listed("target", range(19), depth=30, modes=["BRANCH_LEQ", "BRANCH_GT"])
    g.case(REGRESSOR, x, **trees, n_targets=19)
    model = g.check({x: rows(1000)}, threads=2)
    assert model(rows(0)).shape == (0, 19)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_classifiers(transform):
    g, x = with_batch()
    common = {"outputs": 2, "post_transform": transform}
    names = {"classlabels_strings": ["b", "a", "ç"], "base_values": [0.1, 0.0, -0.1]}
    g.case(CLASSIFIER, x, **listed("class", [0, 1, 2]), **names, **common)
    if transform != "SOFTMAX":
        # A forest lists the second class's probability, and a booster its margin.
        trees = listed("class", [0], low=0 if transform == "NONE" else -1)
        g.case(CLASSIFIER, x, **trees, classlabels_int64s=[0, 1], **common)
    g.check({x: rows(1)})


def test_where_onnx_runtime_departs_from_the_reference():
    g, x = with_batch()
    both, some = listed("class", [0, 1], low=0), listed("class", [0, 2], single=True)
    g.case(CLASSIFIER, x, **both, classlabels_int64s=[0, 1], outputs=2)
    g.case(CLASSIFIER, x, **some, classlabels_int64s=[0, 1, 2], outputs=2)
    margin = {"classlabels_int64s": [0, 1], "post_transform": "LOGISTIC", "outputs": 2}
    g.case(CLASSIFIER, x, **listed("class", [0], low=0), **margin, base_values=[-0.4])
    g.check(oracle=by_reference)


def test_a_double_threshold_is_not_rounded_to_meet_a_float():
    g, tenth = Graph(ml_opset=5), np.float32([[0.1]])
    g.case("ai.onnx.ml.TreeEnsemble", g.input(tenth), **ladder(0, np.array([0.1, 0.2]), 0))
    g.check(oracle=lambda *_: [np.float32([[0, 1]])])


def test_constant_rows_fold():
    g = Graph(constant=True)
    trees = listed("target", [0, 1], depth=14, modes=MODES[:5])
    g.case(REGRESSOR, g.input(rows(40)), **trees, n_targets=2)
    check(g.model(), {})


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("nodes_featureids", 4, "uses feature 4, but there are only 4"),
        ("nodes_truenodeids", 999, "tree 0 has no node 999"),
        ("nodes_truenodeids", 0, "form a cycle"),
        ("nodes_nodeids", 1, "each with its own id"),
        ("nodes_modes", "BRANCH_NEAR", "BRANCH_NEAR"),
        ("target_ids", -1, "uses target -1"),
    ],
)
def test_a_damaged_tree_is_named(name, value, message):
    (g, x), trees = with_batch(), listed("target", [0], trees=1)
    trees[name][0] = value
    g.case(REGRESSOR, x, **trees, n_targets=1)
    with pytest.raises(ModelError, match=message):
        fr.from_onnx(g.model())
