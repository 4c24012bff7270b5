"""Converters of linear models."""

from __future__ import annotations

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import Ints
from ferrule.frontend.onnx.converters.ml.scores import (
    ML,
    Floats,
    Strings,
    best_label,
    class_labels,
    decided,
    feature_rows,
    matrix,
    per_column,
    transformed,
)
from ferrule.ir import Expr, cast, constant, f32


@converter("LinearRegressor", domain=ML)
def linear_regressor(
    x: Expr,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    targets: int = 1,
    post_transform: str = "NONE",
) -> Expr:
    scores = _scores(feature_rows(x), coefficients, intercepts, targets)
    return cast(transformed(scores, post_transform), f32)


@converter("LinearClassifier", domain=ML)
def linear_classifier(
    x: Expr,
    *,
    coefficients: Floats,
    intercepts: Floats = (),
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    post_transform: str = "NONE",
    multi_class: int = 0,
) -> list[Expr]:
    """`multi_class` tells how the model was trained, and has no bearing on its results."""
    labels = class_labels(classlabels_ints, classlabels_strings)
    x, classes = feature_rows(x), len(classlabels_ints or classlabels_strings)
    count = len(intercepts) or (1 if x.shape[1] == len(coefficients) else classes)
    scores = _scores(x, coefficients, intercepts, count)
    if (count, classes) == (1, 2):
        return decided(labels, scores, post_transform, is_probability=False)
    if count != classes:
        raise ModelError(f"it has {classes} class labels, but coefficients for {count}")
    return [best_label(labels, scores), cast(transformed(scores, post_transform), f32)]


def _scores(x: Expr, coefficients: Floats, intercepts: Floats, count: int) -> Expr:
    y = ops.matmul(x, constant(matrix("coefficients", coefficients, count, x.dtype).T))
    return y + per_column("intercepts", intercepts, y) if intercepts else y
