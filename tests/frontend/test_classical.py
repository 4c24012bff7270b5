"""The linear models, SVMs, encoders and feature operators of ai.onnx.ml."""

import numpy as np
import pytest
from onnx import numpy_helper

import ferrule as fr
from ferrule.errors import RunError
from support.forests import listed
from support.graphs import draw
from support.onnx_models import Graph, floats, ints

X = draw((9, 4))


def numbers(count, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, count).tolist()


def test_linear_models():
    g = Graph()
    x = g.input(X, ["batch", 4])
    three = {"coefficients": numbers(12), "intercepts": numbers(3)}
    g.case("ai.onnx.ml.LinearRegressor", x, **three, targets=3)
    for transform in ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"):
        options = {"classlabels_strings": ["u", "v", "w"], "post_transform": transform}
        g.case("ai.onnx.ml.LinearClassifier", x, **three, **options, outputs=2)
    one = {"coefficients": numbers(4), "intercepts": [0.1], "post_transform": "LOGISTIC"}
    g.case("ai.onnx.ml.LinearClassifier", x, **one, classlabels_strings=["no", "yes"], outputs=2)
    g.check({x: X[:1]})


@pytest.mark.parametrize("kernel", ["RBF", "POLY", "SIGMOID", "LINEAR"])
def test_support_vector_machines(kernel):
    g = Graph()
    x = g.input(X)
    shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
    shared["support_vectors"] = numbers(24)
    g.case("ai.onnx.ml.SVMRegressor", x, coefficients=numbers(6), rho=[0.2], n_supports=6, **shared)
    two = {"coefficients": numbers(6), "rho": [0.1], "vectors_per_class": [2, 4]}
    three = {"coefficients": numbers(12), "rho": numbers(3), "vectors_per_class": [2, 1, 3]}
    platt = {"prob_a": [-1.0, -2.0, -1.5], "prob_b": numbers(3)}
    for own in (two, three, three | platt):
        labels = ["u", "v", "w"][: len(own["vectors_per_class"])]
        g.case(
            "ai.onnx.ml.SVMClassifier", x, **own, **shared, classlabels_strings=labels, outputs=2
        )
    g.check()


def test_features(graph):
    g = graph()
    x = g.input(np.vstack([X, np.zeros(4, np.float32)]))
    gaps = g.input(np.where(X > 0.5, np.nan, X))
    g.case("ai.onnx.ml.Scaler", x, offset=numbers(4), scale=numbers(4, 2))
    for norm in ("MAX", "L1", "L2"):
        g.case("ai.onnx.ml.Normalizer", x, norm=norm)
    g.case("ai.onnx.ml.Binarizer", x, threshold=float(X[0, 0]))
    g.case("ai.onnx.ml.Imputer", gaps, imputed_value_floats=numbers(4), replaced_value_float=np.nan)
    counts = g.input(ints(1, -1, 5)[None])
    g.case("ai.onnx.ml.Imputer", counts, imputed_value_int64s=[7], replaced_value_int64=-1)
    g.case("ai.onnx.ml.ArrayFeatureExtractor", x, ints(3, 0, 3))
    g.check()


RBF = {"kernel_type": "RBF", "kernel_params": [0.3, 0.0, 0.0], "support_vectors": numbers(8)}
FOR_FOUR_FEATURES = {
    "Scaler": {"offset": numbers(4), "scale": numbers(4)},
    "LinearRegressor": {"coefficients": numbers(4), "intercepts": [1.0]},
    "SVMRegressor": {"coefficients": numbers(2), "rho": [0.2], "n_supports": 2, **RBF},
    "TreeEnsembleRegressor": {**listed("target", [0]), "n_targets": 1},
}


@pytest.mark.parametrize("op", FOR_FOUR_FEATURES)
def test_an_open_number_of_features_is_checked_at_each_run(op):
    g = Graph()
    g.case(f"ai.onnx.ml.{op}", g.input(X, ["batch", "features"]), **FOR_FOUR_FEATURES[op])
    model = g.check()
    with pytest.raises(fr.FerruleError, match=op):
        model(X[:, :1])


def test_encoders():
    g = Graph(ml_opset=4)
    words = g.input(np.array(["b", "new", "", "é", "a"], object))
    codes, reals = g.input(ints(5, -3, 0, 2**40)), g.input(floats(np.nan, 1.5, -0.0, 9))
    known, mapper = ["a", "b", "é"], "ai.onnx.ml.LabelEncoder"
    g.case(mapper, words, keys_strings=known, values_int64s=[3, 2, 1], default_int64=-7)
    g.case(mapper, words, keys_strings=known, values_strings=["b", "z", "a"], default_string="?")
    g.case(mapper, codes, keys_int64s=[2**40, 5], values_strings=["big", "five"])
    values = {"values_tensor": numpy_helper.from_array(ints(1, 2, 3))}
    default = {"default_tensor": numpy_helper.from_array(ints(-1))}
    g.case(mapper, reals, keys_floats=[1.5, np.nan, 0.0], **values, **default)
    for x in (words, codes):
        g.case("ai.onnx.ml.CategoryMapper", x, cats_strings=known, cats_int64s=[5, 0, 1])
    g.case("ai.onnx.ml.OneHotEncoder", words, cats_strings=known)
    g.case("ai.onnx.ml.OneHotEncoder", codes, cats_int64s=[0, 5])
    g.check()


def test_a_missing_value_is_in_no_category(graph):
    g = graph()
    g.case("ai.onnx.ml.OneHotEncoder", g.input(floats(np.nan, 1.5, 0)), cats_int64s=[0, 1])
    g.check(oracle=lambda *_: [np.float32([[0, 0], [0, 1], [1, 0]])])


def test_an_unknown_category_can_be_an_error():
    g = Graph()
    g.case("ai.onnx.ml.OneHotEncoder", g.input(ints(0)), cats_int64s=[0, 5], zeros=0)
    with pytest.raises(RunError, match="not one of the categories"):
        fr.compile(g.model())([4])
