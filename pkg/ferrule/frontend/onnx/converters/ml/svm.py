"""Converters of support vector machines, which are laid out as LIBSVM has them."""

from __future__ import annotations

import itertools

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import Ints, clamp, unsqueezed
from ferrule.frontend.onnx.converters.ml.scores import (
    ML,
    Floats,
    Strings,
    best_label,
    class_labels,
    feature_rows,
    matrix,
    per_column,
    transformed,
    with_columns,
)
from ferrule.ir import Array, Expr, cast, constant, f32, where
from ferrule.ir import elementwise as ew
from ferrule.ops.coupling import CouplePairs

_LEAST_PROBABILITY = 1e-7


@converter("SVMRegressor", domain=ML)
def svm_regressor(
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    n_supports: int = 0,
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    one_class: int = 0,
    post_transform: str = "NONE",
) -> Expr:
    """With no support vectors, it is a linear model."""
    x = feature_rows(x)
    if n_supports:
        vectors = matrix("support_vectors", support_vectors, n_supports, x.dtype)
        x = _kernel(x, vectors, kernel_type, kernel_params)
    y = ops.matmul(x, constant(matrix("coefficients", coefficients, 1, x.dtype).T))
    y += per_column("rho", rho, y)
    return cast(transformed(where(y > 0, 1.0, -1.0) if one_class else y, post_transform), f32)


@converter("SVMClassifier", domain=ML)
def svm_classifier(
    x: Expr,
    *,
    coefficients: Floats,
    rho: Floats,
    classlabels_ints: Ints = (),
    classlabels_strings: Strings = (),
    vectors_per_class: Ints = (),
    support_vectors: Floats = (),
    kernel_type: str = "LINEAR",
    kernel_params: Floats = (),
    prob_a: Floats = (),
    prob_b: Floats = (),
    post_transform: str = "NONE",
) -> list[Expr]:
    """Each pair of classes has a score and casts a vote. With no support vectors, it is linear.

    Given `prob_a` and `prob_b`, it gives each class's probability in place of the pairs' scores.
    """
    labels = class_labels(classlabels_ints, classlabels_strings)
    x, classes = feature_rows(x), len(classlabels_ints or classlabels_strings)
    if not any(vectors_per_class):
        scores = ops.matmul(x, constant(matrix("coefficients", coefficients, classes, x.dtype).T))
        scores += per_column("rho", rho[:1], scores)
        return [best_label(labels, scores), cast(transformed(scores, post_transform), f32)]

    if len(vectors_per_class) != classes or min(vectors_per_class) < 0:
        raise ModelError(f"vectors_per_class must have a count for each of the {classes} classes")
    vectors = matrix("support_vectors", support_vectors, sum(vectors_per_class), x.dtype)
    duals = matrix("coefficients", coefficients, classes - 1, x.dtype)
    if duals.shape[1] != len(vectors):
        raise ModelError(f"expected {(classes - 1) * len(vectors)} coefficients, got {duals.size}")
    pairs = np.array(list(itertools.combinations(range(classes), 2)))
    weights = _pair_weights(duals, np.repeat(np.arange(classes), vectors_per_class), pairs)
    scores = ops.matmul(_kernel(x, vectors, kernel_type, kernel_params), constant(weights))
    scores += per_column("rho", rho, scores)

    # A pair's vote is its second class's, until a positive score moves it to the first.
    first, second = np.eye(classes, dtype=np.float32)[pairs.T]
    votes = ops.matmul(cast(scores > 0, f32), constant(first - second)) + constant(second.sum(0))
    if prob_a or prob_b:
        scores = _probabilities(scores, prob_a, prob_b, classes)
    elif classes == 2:
        scores = ops.concat([-scores, scores], 1)
    return [best_label(labels, votes), cast(transformed(scores, post_transform), f32)]


def _kernel(x: Expr, vectors: Array, kind: str, params: Floats) -> Expr:
    """The kernel function of each row and each support vector."""
    if len(params) not in (0, 3):
        raise ModelError(f"kernel_params must be gamma, coef0 and degree, got {list(params)}")
    x = with_columns(x, vectors.shape[1])
    gamma, coef0, degree = params or (0.0, 0.0, 0.0)
    if one_of("kernel_type", kind, "LINEAR", "POLY", "RBF", "SIGMOID") == "RBF":
        # As products, the distance between near points would be lost in their large squares.
        gaps = unsqueezed(x, 2) - constant(vectors.T)
        return ew.exp(-gamma * ops.reduce(gaps * gaps, ops.Reducer.SUM, [1]))
    products = ops.matmul(x, constant(vectors.T))
    if kind == "LINEAR":
        return products
    affine = gamma * products + coef0
    return ew.tanh(affine) if kind == "SIGMOID" else ew.power(affine, degree)


def _pair_weights(duals: Array, owners: Array, pairs: Array) -> Array:
    """Each vector's weight in each pair's score. `duals` has a row for each class but its own."""
    weights = np.zeros((len(owners), len(pairs)), duals.dtype)
    for pair, (first, second) in enumerate(pairs):
        weights[owners == first, pair] = duals[second - 1, owners == first]
        weights[owners == second, pair] = duals[first, owners == second]
    return weights


def _probabilities(scores: Expr, slopes: Floats, offsets: Floats, classes: int) -> Expr:
    """Platt's scaling of each pair's score, and then the classes' probabilities that fit those."""
    logits = scores * per_column("prob_a", slopes, scores) + per_column("prob_b", offsets, scores)
    return CouplePairs(classes)(
        clamp(ops.sigmoid(-logits), _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    )
