"""Attention as one kernel, whose scores never leave the first cache."""

from __future__ import annotations

from ferrule.arith import can_prove, estimate, smaller
from ferrule.ir import as_expr
from ferrule.kernels.attention.problem import Problem
from ferrule.kernels.attention.streamed import Streamed
from ferrule.kernels.attention.tiled import Tiled
from ferrule.kernels.operands import KernelBuilder

__all__ = ["Problem", "attend"]

_MOST_STREAMED_ROWS = 8
"""With more queries than this for one head of keys, packing the keys pays for itself."""


def attend(b: KernelBuilder, problem: Problem) -> None:
    """Emits the whole result. With an open number of queries, the run picks the algorithm."""
    most = max(_MOST_STREAMED_ROWS // max(estimate(problem.group), 1), 1)
    is_few = as_expr(problem.queries) <= most
    if b.target.is_portable or can_prove(~is_few):
        Tiled(b, problem).emit()
        return
    with b.when(is_few):
        Streamed(b, problem, smaller(problem.queries, most)).emit()
    if not can_prove(is_few):
        with b.otherwise():
            Tiled(b, problem).emit()
