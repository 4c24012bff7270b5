"""The probabilities of classes, from those of one class against another."""

from __future__ import annotations

import numpy as np

from ferrule.ir import Array, Buffer, Dim, Expr, TensorType, as_expr, literal, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.declaration import Operator, expect, operator

_MOST_SWEEPS = 100
_TOLERANCE = 0.005
"""Divided by the number of classes. Results match LIBSVM's only if they stop where it does."""


@operator("couple_pairs", epilogue=False)
class CouplePairs(Operator):
    """Pairwise coupling, by the second method of Wu, Lin and Weng (2004).

    A row has, for each `i < j` in order, the probability `r[i, j]` that class `i` beats class `j`.
    The result is the distribution `p` that minimises the squares of `r[j, i] p[i] - r[i, j] p[j]`,
    a quadratic form `p Q p`. It is found by sweeps of coordinate descent.
    """

    classes: int

    def infer(self, pairs: Expr) -> TensorType:
        count = self.classes * (self.classes - 1) // 2
        fits = pairs.rank == 2 and pairs.shape[1] == count and pairs.dtype.is_float
        expect(fits, f"expected rows of {count} probabilities")
        return TensorType(pairs.dtype, (pairs.shape[0], self.classes))

    def evaluate(self, pairs: Array) -> Array:
        result = np.full((len(pairs), self.classes), 1 / self.classes, pairs.dtype)
        first, second = np.triu_indices(self.classes, 1)
        for row, p in zip(pairs, result, strict=True):
            r = np.zeros((self.classes, self.classes), pairs.dtype)
            r[first, second], r[second, first] = row, 1 - row
            q = np.diag((r * r).sum(0)) - r * r.T
            for _ in range(_MOST_SWEEPS):
                if np.abs(q @ p - p @ q @ p).max() < _TOLERANCE / self.classes:
                    break
                for i in range(self.classes):
                    step = (p @ q @ p - q[i] @ p) / q[i, i]
                    p[i] += step
                    p /= 1 + step
        return result

    def emit(self, b: KernelBuilder, result: Result, pairs: Operand) -> None:
        n, dtype = self.classes, pairs.dtype
        with tasks(b, pairs.shape[:1], 20 * n * n) as row:
            q = self._form(b, pairs.part(row))
            p, qp = b.scratch("p", dtype, n), b.scratch("qp", dtype, n)
            with b.loop("i", n) as i:
                b.store(p, i, 1 / n)
            sweeps = b.variable("sweeps_left", as_expr(_MOST_SWEEPS))
            with b.repeat_while(sweeps[()] > 0):
                pqp, error = self._measure(b, q, p, qp)
                b.store(sweeps, (), where(error < _TOLERANCE / n, -1, sweeps[()] - 1))
                with b.when(sweeps[()] >= 0), b.loop("i", n) as i:
                    self._descend(b, i, q, p, qp, pqp)
            with b.loop("i", n) as i:
                result[(*row, i)] = p[i]

    def _form(self, b: KernelBuilder, pairs: Operand) -> Buffer:
        """The matrix `Q`."""
        n = self.classes
        q, pair = b.scratch("q", pairs.dtype, n, n), b.variable("pair", as_expr(0))
        with b.loop("i", n) as i:
            b.store(q, (i, i), 0)
        with b.loop("i", n) as i, b.loop("j", n, start=i + 1) as j:
            wins = b.let("wins", pairs[pair[()]])
            loses = b.let("loses", 1 - wins)
            b.store(q, (i, i), q[i, i] + loses * loses)
            b.store(q, (j, j), q[j, j] + wins * wins)
            b.store(q, (i, j), -wins * loses)
            b.store(q, (j, i), -wins * loses)
            b.store(pair, (), pair[()] + 1)
        return q

    def _measure(self, b: KernelBuilder, q: Buffer, p: Buffer, qp: Buffer) -> tuple[Buffer, Expr]:
        """Fills `qp`. Gives `p Q p`, and how far from that an element of `qp` is at most."""
        pqp, error = (b.variable(name, literal(0, p.dtype)) for name in ("pqp", "error"))
        with b.loop("i", self.classes) as i:
            b.store(qp, i, 0)
            with b.loop("j", self.classes) as j:
                b.store(qp, i, qp[i] + q[i, j] * p[j])
            b.store(pqp, (), pqp[()] + p[i] * qp[i])
        with b.loop("i", self.classes) as i:
            b.store(error, (), ew.maximum(error[()], ew.absolute(qp[i] - pqp[()])))
        return pqp, error[()]

    def _descend(
        self, b: KernelBuilder, i: Dim, q: Buffer, p: Buffer, qp: Buffer, pqp: Buffer
    ) -> None:
        """Moves `p[i]` to its best value, and rescales `p` to a sum of 1."""
        step = b.let("step", (pqp[()] - qp[i]) / q[i, i])
        total = b.let("total", 1 + step)
        b.store(p, i, p[i] + step)
        b.store(pqp, (), (pqp[()] + step * (step * q[i, i] + 2 * qp[i])) / total / total)
        with b.loop("j", self.classes) as j:
            b.store(qp, j, (qp[j] + step * q[i, j]) / total)
            b.store(p, j, p[j] / total)
