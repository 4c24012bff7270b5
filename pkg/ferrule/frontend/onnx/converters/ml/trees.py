"""Converters of the three tree ensembles."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import Ints
from ferrule.frontend.onnx.converters.ml.forest import Forest, Mode, Splits, Votes, check_range
from ferrule.frontend.onnx.converters.ml.scores import (
    ML,
    TRANSFORMS,
    Floats,
    Strings,
    best_label,
    class_labels,
    decided,
    feature_rows,
    per_column,
    transformed,
)
from ferrule.ir import Array, Expr, cast, f32, where
from ferrule.ir import elementwise as ew

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
"""The values of `aggregate_function`, in the order that `TreeEnsemble` numbers them."""
_LEAF = -1
_MODES = {"LEAF": _LEAF, **{mode.name: mode for mode in Mode if mode is not Mode.BRANCH_MEMBER}}


@converter("TreeEnsemble", domain=ML)
def tree_ensemble(
    x: Expr,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Array,
    n_targets: int = 1,
    nodes_missing_value_tracks_true: Ints = (),
    membership_values: Array | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
    nodes_hitrates: Array | None = None,
) -> Expr:
    """The hit rates are a hint for code that branches, which this does not."""
    features, modes, missing, *ends = _columns(
        "nodes",
        nodes_featureids,
        nodes_modes,
        nodes_missing_value_tracks_true or (0,) * len(nodes_featureids),
        nodes_falsenodeids,
        nodes_truenodeids,
        nodes_falseleafs,
        nodes_trueleafs,
        like=nodes_splits,
    )
    (targets,) = _columns("leaf", leaf_targetids, like=leaf_weights)
    roots, numbers, is_leaf = (
        np.array(tree_roots, int),
        np.stack(ends[:2], 1),
        np.stack(ends[2:], 1),
    )
    check_range("mode", modes, len(Mode))
    check_range("node", np.append(roots, numbers[is_leaf == 0]), len(modes))
    check_range("leaf", numbers[is_leaf != 0], len(targets))
    branches, members = np.where(is_leaf, ~numbers, numbers), _sets(modes, membership_values)
    splits = Splits(features, modes, nodes_splits.astype(float), branches, missing != 0, members)
    forest = Forest(roots, splits, Votes(np.arange(len(targets)), targets, leaf_weights), n_targets)
    aggregate = _AGGREGATES[one_of("aggregate_function", aggregate_function, 0, 1, 2, 3)]
    transform = TRANSFORMS[one_of("post_transform", post_transform, 0, 1, 2, 3, 4)]
    return cast(transformed(_aggregated(forest, x, aggregate), transform), x.dtype)


@converter("TreeEnsembleRegressor", domain=ML)
def tree_ensemble_regressor(
    x: Expr,
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Strings,
    nodes_falsenodeids: Ints,
    nodes_truenodeids: Ints,
    target_treeids: Ints,
    target_nodeids: Ints,
    target_ids: Ints,
    n_targets: int = 1,
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Array | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
) -> Expr:
    nodes = _Nodes(nodes_treeids, nodes_nodeids, nodes_modes)
    thresholds = _either(nodes_values, nodes_values_as_tensor)
    branches = nodes_falsenodeids, nodes_truenodeids
    splits = nodes.splits(nodes_featureids, thresholds, branches, nodes_missing_value_tracks_true)
    weights = _either(target_weights, target_weights_as_tensor)
    votes = nodes.votes("target", target_treeids, target_nodeids, target_ids, weights)
    forest = Forest(nodes.roots(splits), splits, votes, n_targets)
    scores = _aggregated(forest, x, one_of("aggregate_function", aggregate_function, *_AGGREGATES))
    scores = _with_base(scores, _either(base_values, base_values_as_tensor))
    return cast(transformed(scores, post_transform), f32)


@converter("TreeEnsembleClassifier", domain=ML)
def tree_ensemble_classifier(
    x: Expr,
    *,
    nodes_treeids: Ints,
    nodes_nodeids: Ints,
    nodes_featureids: Ints,
    nodes_modes: Strings,
    nodes_falsenodeids: Ints,
    nodes_truenodeids: Ints,
    class_treeids: Ints,
    class_nodeids: Ints,
    class_ids: Ints,
    classlabels_int64s: Ints = (),
    classlabels_strings: Strings = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Array | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Array | None = None,
) -> list[Expr]:
    """With two classes and votes for only one, the votes are the second class's score.

    That is a probability if no vote is negative, as in a random forest, and else a margin.
    """
    labels = class_labels(classlabels_int64s, classlabels_strings)
    classes = len(classlabels_int64s or classlabels_strings)
    nodes = _Nodes(nodes_treeids, nodes_nodeids, nodes_modes)
    thresholds = _either(nodes_values, nodes_values_as_tensor)
    branches = nodes_falsenodeids, nodes_truenodeids
    splits = nodes.splits(nodes_featureids, thresholds, branches, nodes_missing_value_tracks_true)
    weights = _either(class_weights, class_weights_as_tensor)
    base = _either(base_values, base_values_as_tensor)
    is_binary = classes == 2 and len(set(class_ids)) == 1
    targets = (0,) * len(class_ids) if is_binary else class_ids
    votes = nodes.votes("class", class_treeids, class_nodeids, targets, weights)
    scores = Forest(nodes.roots(splits), splits, votes, 1 if is_binary else classes)(
        feature_rows(x)
    )
    if is_binary:
        is_probability = post_transform in ("NONE", "PROBIT") and bool((weights >= 0).all())
        score = _with_base(scores, base[:1])
        return decided(labels, score, post_transform, is_probability=is_probability)
    scores = _with_base(scores, base)
    return [best_label(labels, scores), cast(transformed(scores, post_transform), f32)]


class _Nodes:
    """The nodes of the two older operators, which list leaves among splits, by tree and id."""

    def __init__(self, trees: Ints, ids: Ints, modes: Strings) -> None:
        for mode in sorted(set(modes)):
            one_of("nodes_modes", mode, *_MODES)
        self._trees, self._ids, self._modes = _columns(
            "nodes", trees, ids, list(map(_MODES.__getitem__, modes))
        )
        self._is_split = self._modes != _LEAF
        splits, leaves = np.cumsum(self._is_split) - 1, np.cumsum(~self._is_split) - 1
        self._branches = np.where(self._is_split, splits, ~leaves)
        names = _names(self._trees, self._ids)
        self._sorted_names, self._order = np.unique(names, return_index=True)
        if len(self._order) != len(names) or not len(names):
            raise ModelError("expected one or more nodes, each with its own id in its tree")

    def splits(
        self, features: Ints, thresholds: Array, branches: tuple[Ints, Ints], missing: Ints
    ) -> Splits:
        """The nodes that are not leaves."""
        given = (self._trees, features, missing or (0,) * len(features), *branches)
        kept = self._is_split
        trees, used, flags, *ends = (c[kept] for c in _columns("nodes", *given, like=thresholds))
        found = np.stack([self._found(trees, ids) for ids in ends], 1)
        return Splits(used, self._modes[kept], thresholds[kept], found, flags != 0)

    def votes(self, prefix: str, trees: Ints, ids: Ints, targets: Ints, weights: Array) -> Votes:
        """The votes of leaves. Some exporters list votes for splits too, which never count."""
        own_trees, own_ids, own_targets = _columns(prefix, trees, ids, targets, like=weights)
        voters = self._found(own_trees, own_ids)
        return Votes(~voters[voters < 0], own_targets[voters < 0], weights[voters < 0])

    def roots(self, splits: Splits) -> Array:
        """The first node of each tree that no branch leads to."""
        free = np.flatnonzero(~np.isin(self._branches, splits.branches))
        trees, firsts = np.unique(self._trees[free], return_index=True)
        if len(trees) != len(np.unique(self._trees)):
            raise ModelError("the branches of a tree form a cycle")
        return np.asarray(self._branches[free[np.sort(firsts)]])

    def _found(self, trees: Array, ids: Array) -> Array:
        names = _names(trees, ids)
        places = np.searchsorted(self._sorted_names, names).clip(max=len(self._order) - 1)
        for wrong in np.flatnonzero(self._sorted_names[places] != names)[:1]:
            raise ModelError(f"tree {trees[wrong]} has no node {ids[wrong]}")
        return np.asarray(self._branches[self._order[places]])


def _names(trees: Array, ids: Array) -> Array:
    """One sortable value for each pair of a tree and a node's id."""
    return np.asarray(trees + 1j * ids)


def _columns(prefix: str, *lists: Sequence[int] | Array, like: Array | None = None) -> list[Array]:
    """Lists of integers that describe the same things, as does the vector `like`."""
    columns = [np.array(values, np.int64) for values in lists]
    shapes = {array.shape for array in (*columns, like) if array is not None}
    if shapes != {(columns[0].size,)}:
        raise ModelError(f"the attributes {prefix}_* must be lists of one length")
    return columns


def _either(floats: Floats, tensor: Array | None) -> Array:
    """The values of an attribute, or of its `_as_tensor` twin, which can hold doubles."""
    if floats and tensor is not None:
        raise ModelError("an attribute is given both as a list and as a tensor")
    return np.array(floats if tensor is None else tensor, np.float64).reshape(-1)


def _sets(modes: Array, values: Array | None) -> dict[int, Array]:
    """The members of each set, by the node that tests it. NaN ends a set."""
    nodes = np.flatnonzero(modes == Mode.BRANCH_MEMBER).tolist()
    flat = _either((), values)
    sets = np.split(flat, np.flatnonzero(np.isnan(flat)) + 1) if len(flat) else []
    if len(sets := [members for members in sets if len(members)]) != len(nodes):
        raise ModelError(f"{len(nodes)} nodes test membership, but there are {len(sets)} sets")
    return dict(zip(nodes, sets, strict=True))


def _aggregated(forest: Forest, x: Expr, function: str) -> Expr:
    rows = feature_rows(x)
    if function in ("SUM", "AVERAGE"):
        return forest(rows) if function == "SUM" else forest(rows) / len(forest.roots)
    reducer = ops.Reducer[function]
    extreme = forest(rows, reducer)
    # A target that no leaf voted for is 0.
    return where(ew.equal(extreme, reducer.monoid(rows.dtype).identity), 0, extreme)


def _with_base(scores: Expr, base: Array) -> Expr:
    return scores + per_column("base_values", base, scores) if len(base) else scores
