"""A classifier on the columns of a data frame, in the form that skl2onnx gives one."""

import numpy as np

from support.onnx_models import parse

FEED = {
    "town": np.array([["Oslo"], ["Köln"], ['"??/ */'], ["Lima"]], object),
    "age": np.float32([[20], [np.nan], [50], [70]]),
}
"""The model does not know the last town."""


def pipeline():
    model = parse(
        r"""g (string[rows, 1] town, float[rows, 1] age)
            => (string[rows] label, seq(map(string, float[])) odds) {
        hot = ai.onnx.ml.OneHotEncoder<cats_strings = ["Oslo", "Köln", "\"??/ */"]>(town)
        flat = Flatten(hot)
        filled = ai.onnx.ml.Imputer<imputed_value_floats = [40.0], replaced_value_float = nan>(age)
        x = Concat<axis = 1>(flat, filled)
        label, scores = ai.onnx.ml.TreeEnsembleClassifier<
            classlabels_strings = ["low", "high", "mid"], post_transform = "SOFTMAX",
            nodes_treeids = [0, 0, 0, 0, 0], nodes_nodeids = [0, 1, 2, 3, 4],
            nodes_modes = ["BRANCH_LEQ", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
            nodes_featureids = [3, 0, 2, 0, 0], nodes_values = [30.0, 0.0, 0.5, 0.0, 0.0],
            nodes_truenodeids = [1, 0, 3, 0, 0], nodes_falsenodeids = [2, 0, 4, 0, 0],
            class_treeids = [0, 0, 0], class_nodeids = [1, 3, 4], class_ids = [0, 1, 2],
            class_weights = [1.0, 2.0, 3.0]>(x)
        odds = ai.onnx.ml.ZipMap<classlabels_strings = ["low", "high", "mid"]>(scores)
    }"""
    )
    model.opset_import.add(domain="ai.onnx.ml", version=3)
    return model
