"""Random tree ensembles, in the attributes of ONNX's operators."""

import collections

import numpy as np
from onnx import numpy_helper

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")]
_TINY = np.finfo(np.float32).smallest_subnormal
_ABOVE_ONE = np.nextafter(np.float32(1), np.float32(2))
EDGES = np.array([-np.inf, -2, -1, -_TINY, -0.0, 0, _TINY, 1, _ABOVE_ONE, 3, np.inf], np.float32)
"""Thresholds and features both come from these, so that ties and near ties are common."""


def rows(count, features=4, dtype=np.float32):
    return np.random.default_rng(count).choice([*EDGES, np.nan], (count, features)).astype(dtype)


def listed(prefix, targets, *, trees=11, depth=4, modes=MODES[:5], single=False, low=-1, seed=0):
    """For TreeEnsembleRegressor or TreeEnsembleClassifier, whose votes start with `prefix`.

    With `single`, each tree votes for one of `targets`. One path of a tree reaches `depth`.
    """
    rng, lists = np.random.default_rng(seed), collections.defaultdict(list)

    def add(group, **values):
        for name, value in values.items():
            lists[f"{group}_{name}"].append(value)

    for tree in range(trees):
        levels = [0 if tree == 1 else depth]
        for node, left in enumerate(levels):
            false, true = rng.permutation([len(levels), len(levels) + 1]) if left else (0, 0)
            if left:
                levels += [left - 1, int(rng.integers(min(left, 4)))]
            add("nodes", treeids=tree, nodeids=node, featureids=int(rng.integers(4)))
            add("nodes", modes=str(rng.choice(modes)) if left else "LEAF")
            add("nodes", values=float(rng.choice(EDGES)), falsenodeids=int(false))
            add("nodes", truenodeids=int(true), missing_value_tracks_true=int(rng.integers(2)))
            for target in [] if left else [targets[tree % len(targets)]] if single else targets:
                weight = rng.uniform(low, 1) / trees
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=weight)
    return dict(lists)


def ladder(mode, thresholds, missing_is_true):
    """For TreeEnsemble: a stump for each threshold or set, whose target is 1 if its test holds."""
    count, is_member = len(thresholds), MODES[mode] == "BRANCH_MEMBER"
    members = [x for members in thresholds for x in (*members, np.nan)] if is_member else []
    dtype = np.asarray(thresholds[-1]).dtype
    return {
        "n_targets": count,
        "tree_roots": list(range(count)),
        "nodes_featureids": [0] * count,
        "nodes_modes": numpy_helper.from_array(np.full(count, mode, np.uint8)),
        "nodes_splits": numpy_helper.from_array(np.zeros(count, dtype) if members else thresholds),
        "nodes_missing_value_tracks_true": [missing_is_true] * count,
        "nodes_falseleafs": [1] * count,
        "nodes_trueleafs": [1] * count,
        "nodes_falsenodeids": list(range(0, 2 * count, 2)),
        "nodes_truenodeids": list(range(1, 2 * count, 2)),
        "leaf_targetids": np.repeat(range(count), 2).tolist(),
        "leaf_weights": numpy_helper.from_array(np.tile([0, 1], count).astype(dtype)),
        "membership_values": numpy_helper.from_array(np.array(members, dtype)) if members else None,
    }
