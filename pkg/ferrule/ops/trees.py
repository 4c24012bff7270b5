"""Walking decision trees that have been laid out as tables.

A row's path through a tree cannot be predicted, so a step has no branch: it adds the result of one
comparison to the position of a node's first child. Several trees are walked side by side, which
hides the time that each step waits for its loads.

Nodes are stored in pairs of siblings, as `[column, column, limit, limit, child, child]`, and a
node's position is that of its column. A step goes to `child + (keys[column] > limit)`. A leaf is
its own child, and reads a column that is always 0. Its limit is the number of its row of votes.
"""

from __future__ import annotations

import functools
from typing import TypeVar

import numpy as np

from ferrule.arith import ceil_div, estimate, smaller
from ferrule.ir import (
    Array,
    Buffer,
    Dim,
    DType,
    Expr,
    ScalarType,
    Schedule,
    TensorType,
    cast,
    i32,
    index,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u32, u64
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.reductions import Reducer

COLUMN, LIMIT, CHILD = 0, 2, 4
"""Where a node's fields are, from its position."""
PAIR = 6
"""The length of a pair of nodes."""

_BLOCK_ROWS = 64
"""How many rows go through a group of trees while its nodes are in cache."""
_UNCHECKED_STEPS = 12
"""The steps of a walk that are taken without testing whether every tree is at a leaf.

A step costs less than a mispredicted branch.
"""
_CYCLES_PER_STEP = 2
_MOST_SCALAR_VOTES = 4

N = TypeVar("N", Array, int)


def position_of(number: N) -> N:
    """The position of the node that is stored after `number` others."""
    position: N = number // 2 * PAIR + number % 2
    return position


@operator("walk_trees", epilogue=False)
class WalkTrees(Operator):
    """For each row of keys, the votes of the leaves that it reaches, combined in the trees' order.

    It takes `[rows, columns]` unsigned keys, the nodes, `[leaves, width]` votes, and `[groups, 2]`
    integers: the steps that take each group of trees to its leaves, and the first of the `width`
    targets that it votes for. The roots are the first nodes. As with `Gather`, every position in
    these tables must be in range.

    Attributes:
        targets: The length of a row of the result.
        group: How many trees are in a group, which is even.
        depth: The most steps of any group.
        reducer: How votes are combined.
    """

    targets: int
    group: int
    depth: int
    reducer: Reducer

    def infer(self, keys: Expr, nodes: Expr, votes: Expr, groups: Expr) -> TensorType:
        ranks = (keys.rank, nodes.rank, votes.rank, groups.rank)
        expect(ranks == (2, 1, 2, 2), "expected rows of keys, and nodes, votes and groups")
        expect(keys.dtype is nodes.dtype in (u32, u64), "expected keys and nodes of u32 or u64")
        expect(votes.dtype.is_float and groups.dtype is i32, "expected float votes and i32 groups")
        expect(self.group > 0 and self.group % 2 == 0, "a group is an even number of trees")
        return TensorType(votes.dtype, (keys.shape[0], self.targets))

    def flops(self, result: Expr, keys: Expr, nodes: Expr, votes: Expr, groups: Expr) -> Dim:
        return keys.shape[0] * groups.shape[0] * self.group * (self.depth + votes.shape[1])

    def evaluate(self, keys: Array, nodes: Array, votes: Array, groups: Array) -> Array:
        start = self.reducer.monoid(DType.of(votes.dtype)).identity
        totals = np.full((len(keys), self.targets), start, votes.dtype)
        for number, (steps, target) in enumerate(groups):
            roots = position_of(number * self.group + np.arange(self.group))
            at = np.tile(roots, (len(keys), 1))
            for _ in range(steps):
                key = np.take_along_axis(keys, nodes[at + COLUMN].astype(np.intp), 1)
                at = (nodes[at + CHILD] + (key > nodes[at + LIMIT])).astype(np.intp)
            own = totals[:, target : target + votes.shape[1]]
            for leaves in nodes[at + LIMIT].T:
                self.reducer.ufunc(own, votes[leaves], out=own)
        return totals

    def emit(
        self,
        b: KernelBuilder,
        result: Result,
        keys: Operand,
        nodes: Operand,
        votes: Operand,
        groups: Operand,
    ) -> None:
        rows, block_rows = keys.shape[0], smaller(keys.shape[0], _BLOCK_ROWS)
        steps_each = estimate(groups.shape[0]) * self.group * self.depth
        cycles = estimate(block_rows) * steps_each * _CYCLES_PER_STEP
        with tasks(b, (ceil_div(rows, _BLOCK_ROWS),), cycles) as (block,):
            first = b.let("first", block * _BLOCK_ROWS)
            count = b.let("count", smaller(rows - first, _BLOCK_ROWS))
            totals = b.scratch("totals", votes.dtype, block_rows, self.targets)
            with b.loop("i", count * self.targets) as i:
                b.store(totals, i, self.reducer.monoid(votes.dtype).identity)
            with b.loop("group", groups.shape[0]) as group:
                steps = b.let("steps", cast(groups[group, 0], index))
                target = b.let("target", cast(groups[group, 1], index))
                with b.loop("row", count) as row:
                    own_keys = b.pointer("row_keys", keys.address((first + row, 0)))
                    at = self._walk(b, own_keys, nodes, group, steps)
                    self._vote(b, totals, (row, target), at, nodes, votes)
            with b.loop("row", count) as row, b.loop("target", self.targets) as target:
                result[first + row, target] = totals[row, target]

    def _walk(
        self, b: KernelBuilder, keys: Buffer, nodes: Operand, group: Expr, steps: Expr
    ) -> Buffer:
        """The positions of the leaves that one row reaches in a group of trees."""
        at = b.local("at", ScalarType(nodes.dtype), self.group)
        with b.unrolled("tree", self.group) as tree:
            root = group * position_of(self.group) + tree // 2 * PAIR + tree % 2
            b.store(at, tree, cast(root, nodes.dtype))

        def step() -> None:
            with b.unrolled("tree", self.group) as tree:
                node = b.let("node", cast(at[tree], index))
                is_above = keys[cast(nodes[node + COLUMN], index)] > nodes[node + LIMIT]
                b.store(at, tree, nodes[node + CHILD] + cast(is_above, nodes.dtype))

        is_deep = self.depth > _UNCHECKED_STEPS
        with b.loop("step", smaller(steps, _UNCHECKED_STEPS) if is_deep else steps):
            step()
        if is_deep:
            moves = (nodes[cast(at[i], index) + CHILD] ^ at[i] for i in range(self.group))
            is_unfinished = ew.not_equal(functools.reduce(ew.bitwise_or, moves), 0)
            with b.when(steps > _UNCHECKED_STEPS), b.repeat_while(is_unfinished):
                step()
        return at

    def _vote(
        self,
        b: KernelBuilder,
        totals: Buffer,
        start: tuple[Expr, Expr],
        at: Buffer,
        nodes: Operand,
        votes: Operand,
    ) -> None:
        (row, target), width = start, votes.shape[1]
        leaves = [
            b.let("leaf", cast(nodes[cast(at[tree], index) + LIMIT], index))
            for tree in range(self.group)
        ]
        is_wide = estimate(width) > _MOST_SCALAR_VOTES
        with b.loop("i", width, schedule=Schedule.VECTORIZED if is_wide else Schedule.SERIAL) as i:
            total: Expr = totals[row, target + i]
            for leaf in leaves:
                total = self.reducer.monoid(votes.dtype).combine(total, votes[leaf, i])
            b.store(totals, (row, target + i), total)
