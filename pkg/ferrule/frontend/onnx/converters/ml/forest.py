"""Decision trees as ONNX describes them, and their translation into the tables of `WalkTrees`.

Every test becomes `key > limit` on unsigned integers that are ordered as the floats are. A missing
value gets the lowest key or the highest, in a column of its own for each, so no step looks for one.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from ferrule import ops
from ferrule.errors import ModelError
from ferrule.ir import Array, DType, Expr, cast, constant, f32, f64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u32, u64
from ferrule.ops.trees import CHILD, COLUMN, LIMIT, PAIR, WalkTrees, position_of

_GROUP = 8
"""How many trees are walked side by side. Their positions fit in any CPU's registers."""

_Test: TypeAlias = tuple[int, int, list[int]]
"""A column, a limit and two children."""


class Mode(enum.IntEnum):
    """How a node compares a feature with its threshold, numbered as `TreeEnsemble` does."""

    BRANCH_LEQ = 0
    BRANCH_LT = 1
    BRANCH_GTE = 2
    BRANCH_GT = 3
    BRANCH_EQ = 4
    BRANCH_NEQ = 5
    BRANCH_MEMBER = 6


@dataclass(frozen=True)
class Splits:
    """The nodes that test a feature, with an element of each array for each.

    A branch or a root is the number of a split, or `~number` for a leaf.

    Attributes:
        branches: Where each goes if its test is false, and if it is true.
        missing_is_true: Whether NaN takes the true branch.
        members: The set of each split whose mode is `BRANCH_MEMBER`.
    """

    features: Array
    modes: Array
    thresholds: Array
    branches: Array
    missing_is_true: Array
    members: Mapping[int, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Votes:
    """What leaves add to targets. A leaf may have any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest:
    """Trees that vote for `targets` sums."""

    roots: Array
    splits: Splits
    votes: Votes
    targets: int

    def __call__(self, x: Expr, reducer: ops.Reducer = ops.Reducer.SUM) -> Expr:
        """The combined votes for each row of a matrix of f32 or f64."""
        if not len(self.roots) or self.targets < 1:
            raise ModelError("expected at least one tree and one target")
        width = x.shape[1]
        check_range("feature", self.splits.features, width if isinstance(width, int) else 1 << 31)
        check_range("target", self.votes.targets, self.targets)
        compared = cast(x, _exact_dtype(x.dtype, self.splits))
        tests = _Tests.of(self.splits, compared.dtype)
        levels = _levels(tests.children)
        last_leaf = np.concatenate([~self.roots, ~tests.children.ravel(), self.votes.leaves]).max()
        # One more leaf, with no votes, is the root of the trees that fill up a group.
        leaves = int(last_leaf) + 2
        roots, starts, votes = self._grouped(tests, levels, leaves, x.dtype, reducer)
        heights = _upwards(tests.children, levels, np.zeros(leaves, int), np.maximum, step=1)
        steps = heights[roots].reshape(-1, _GROUP).max(1)
        votes, vote_rows = _distinct_rows(votes)
        columns, nodes = _node_table(tests, levels, roots, vote_rows)
        groups = constant(np.stack([steps, starts], 1).astype(np.int32))
        walk = WalkTrees(self.targets, _GROUP, int(steps.max()), reducer)
        return walk(_keys(compared, columns), constant(nodes), constant(votes), groups)

    def _grouped(
        self, tests: _Tests, levels: list[Array], leaves: int, dtype: DType, reducer: ops.Reducer
    ) -> tuple[Array, Array, Array]:
        """The roots in whole groups, each group's first target, and each leaf's votes.

        Boosted trees vote for one target each. They are grouped by it, and a leaf is one number.
        """
        voters, targets = self.votes.leaves, self.votes.targets
        lowest, highest = np.full(leaves, self.targets - 1), np.zeros(leaves, int)
        np.minimum.at(lowest, voters, targets)
        np.maximum.at(highest, voters, targets)
        lowest = _upwards(tests.children, levels, lowest, np.minimum)[self.roots]
        highest = _upwards(tests.children, levels, highest, np.maximum)[self.roots]
        is_single = bool((highest <= lowest).all())
        starts = lowest if is_single else np.zeros_like(lowest)
        shape = (leaves, 1 if is_single else self.targets)
        votes = np.full(shape, reducer.monoid(dtype).identity, dtype.numpy)
        columns = np.zeros_like(targets) if is_single else targets
        reducer.ufunc.at(votes, (voters, columns), self.votes.weights)
        groups, group_starts = [], []
        for start in np.unique(starts):
            own = self.roots[starts == start]
            groups.append(np.pad(own, (0, -len(own) % _GROUP), constant_values=~(leaves - 1)))
            group_starts += [start] * (len(groups[-1]) // _GROUP)
        return np.concatenate(groups), np.array(group_starts), votes


@dataclass(frozen=True)
class _Tests:
    """Nodes that go to their second child if a key is above their limit, and else to the first.

    Attributes:
        columns: Twice the feature, plus 1 if a missing value is to have the highest key.
    """

    columns: Array
    limits: Array
    children: Array

    @staticmethod
    def of(splits: Splits, dtype: DType) -> _Tests:
        """A test in the place of each split, and after them the others that some splits need."""
        modes, thresholds = splits.modes, splits.thresholds.astype(dtype.numpy)
        is_true_above = np.isin(modes, (Mode.BRANCH_GTE, Mode.BRANCH_GT))
        columns = 2 * splits.features + (splits.missing_is_true == is_true_above)
        limits = _ordered(thresholds) - np.isin(modes, (Mode.BRANCH_LT, Mode.BRANCH_GTE))
        children = np.where(is_true_above[:, None], splits.branches, splits.branches[:, ::-1])
        added = list[_Test]()

        def search(column: int, cuts: list[int], ends: list[int]) -> _Test:
            """The first test of a binary search. `ends[i]` is for keys that are above `i` cuts."""
            middle, sides = len(cuts) // 2, []
            for own in (slice(0, middle), slice(middle + 1, len(cuts))):
                if cuts[own]:
                    added.append(search(column, cuts[own], ends[own.start : own.stop + 1]))
                sides.append(len(modes) + len(added) - 1 if cuts[own] else ends[own.start])
            return column, cuts[middle], sides

        # No number equals NaN or is on either side of it, so such a threshold is an empty set.
        for i in np.flatnonzero((modes >= Mode.BRANCH_EQ) | np.isnan(thresholds)).tolist():
            cuts, ends = _ranges(splits, i, dtype)
            columns[i], limits[i], children[i] = search(2 * splits.features[i] + 1, cuts, ends)
        arrays = [columns, limits, children]
        for i, more in enumerate(zip(*added, strict=True)):
            arrays[i] = np.concatenate([arrays[i], np.array(more, arrays[i].dtype)])
        return _Tests(*arrays)


def _ranges(splits: Splits, i: int, dtype: DType) -> tuple[list[int], list[int]]:
    """For a split that tests a set: the keys after which its branch changes, and each branch.

    A missing value has the highest key.
    """
    members = splits.members.get(i, splits.thresholds[i : i + 1]).astype(dtype.numpy)
    keys = sorted(set(_ordered(members[~np.isnan(members)]).tolist()))
    false, true = splits.branches[i].tolist()
    outside, inside = (true, false) if splits.modes[i] == Mode.BRANCH_NEQ else (false, true)
    missing = true if splits.missing_is_true[i] else false
    cuts = [cut for key in keys for cut in (key - 1, key)]
    ends = [*[outside, inside] * len(keys), outside]
    if keys and missing == outside:
        return cuts, ends
    return [*cuts, 2**dtype.bits - 2], [*ends, missing]


def check_range(what: str, numbers: Array, count: int) -> None:
    """Raises unless each of `numbers` is one of `count` things."""
    if wrong := numbers[(numbers < 0) | (numbers >= count)][:1].tolist():
        raise ModelError(f"a tree uses {what} {wrong[0]}, but there are only {count}")


def _exact_dtype(dtype: DType, splits: Splits) -> DType:
    """The dtype in which features of `dtype` can be compared with no threshold being rounded."""
    numbers = np.concatenate([splits.thresholds, *splits.members.values()])
    with np.errstate(over="ignore"):
        is_exact = np.array_equal(numbers.astype(dtype.numpy), numbers, equal_nan=True)
    return dtype if is_exact else f64


def _ordered(numbers: Array) -> Array:
    """The key of each float. Both zeros have one key, and no number has the lowest or highest."""
    bits = numbers.view(f"u{numbers.itemsize}")
    sign = 1 << (8 * numbers.itemsize - 1)
    return np.where(bits >= sign, -bits, bits + sign)


def _keys(x: Expr, columns: Array) -> Expr:
    """What `_ordered` gives for each of `columns`, after the column of zeros that leaves read."""
    unsigned = u32 if x.dtype is f32 else u64
    sign, highest = 1 << (unsigned.bits - 1), int(unsigned.highest)
    taken = ops.gather(x, constant(np.append(0, columns // 2).astype(np.int64)), 1)
    bits = ew.bitcast(taken, unsigned)
    missing = np.append(0, columns % 2).astype(unsigned.numpy) * highest
    kept = (np.arange(1 + len(columns)) > 0).astype(unsigned.numpy) * highest
    keys = where(ew.isnan(taken), constant(missing), where(bits >= sign, 0 - bits, bits + sign))
    return keys & constant(kept)


def _levels(children: Array) -> list[Array]:
    """The tests in layers, each after all that lead to it."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    levels, level = [], np.flatnonzero(parents == 0)
    while len(level):
        levels.append(level)
        below = children[level].reshape(-1)
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level = below[parents[below] == 0]
    if parents.any():
        raise ModelError("the branches of a tree form a cycle")
    return levels


def _upwards(
    children: Array, levels: list[Array], of_leaves: Array, combine: np.ufunc, step: int = 0
) -> Array:
    """A value for every branch, indexed as branches are. A test combines its children's."""
    values = np.concatenate([np.zeros(len(children), int), of_leaves[::-1]])
    for level in reversed(levels):
        values[level] = combine.reduce(values[children[level]], 1) + step
    return values


def _distinct_rows(matrix: Array) -> tuple[Array, Array]:
    """The rows without repeats, in order of first use, and where each row is among those."""
    as_bytes = matrix.view(f"V{matrix.shape[1] * matrix.itemsize}").reshape(-1)
    _, firsts, found = np.unique(as_bytes, return_index=True, return_inverse=True)
    kept = np.sort(firsts)
    return matrix[kept], np.searchsorted(kept, firsts[found])


def _node_table(
    tests: _Tests, levels: list[Array], roots: Array, vote_rows: Array
) -> tuple[Array, Array]:
    """The columns that are used, and the nodes. Those near the roots lie together."""
    columns, column_of = np.unique(tests.columns, return_inverse=True)
    order = np.concatenate([np.zeros(0, int), *levels])
    stored = np.concatenate([roots, tests.children[order].reshape(-1)])
    first_child = position_of(len(roots) + 2 * np.argsort(order))
    nodes = np.zeros(len(stored) // 2 * PAIR, tests.limits.dtype)
    at, is_test = position_of(np.arange(len(stored))), stored >= 0
    nodes[at[is_test] + COLUMN] = 1 + column_of[stored[is_test]]
    nodes[at[is_test] + LIMIT] = tests.limits[stored[is_test]]
    nodes[at[is_test] + CHILD] = first_child[stored[is_test]]
    nodes[at[~is_test] + LIMIT] = vote_rows[~stored[~is_test]]
    nodes[at[~is_test] + CHILD] = at[~is_test]
    return columns, nodes
