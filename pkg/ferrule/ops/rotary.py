"""Rotary position embedding."""

from __future__ import annotations

import numpy as np

from ferrule.arith import estimate, size_of
from ferrule.core import structural_equal
from ferrule.ir import Array, Dim, Expr, TensorType, show
from ferrule.ir.intrinsic import broadcast_shapes, common_dtype
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator


@operator("rotate")
class Rotate(Operator):
    """Turns pairs of each row's first elements by angles, of which it takes the cosines and sines.

    Those are `[..., pairs]`, and broadcast over the rows. Pair `i` is elements `i` and `i + pairs`
    or, if `interleaved`, `2 * i` and `2 * i + 1`.
    """

    interleaved: bool = False

    def infer(self, x: Expr, cos: Expr, sin: Expr) -> TensorType:
        mismatch = f"cannot rotate {show(x.shape)} by angles of {show(cos.shape)}"
        expect(x.rank == cos.rank >= 1 and structural_equal(cos.shape, sin.shape), mismatch)
        size, pairs = x.shape[-1], cos.shape[-1]
        expect(isinstance(size, int) and isinstance(pairs, int) and 2 * pairs <= size, mismatch)
        rows = broadcast_shapes(x.shape[:-1], cos.shape[:-1])
        expect(structural_equal(rows, x.shape[:-1]), mismatch)
        return TensorType(common_dtype((x, cos, sin)), x.shape)

    def _pair(self, i: Dim, pairs: Dim) -> tuple[Dim, Dim]:
        return (2 * i, 2 * i + 1) if self.interleaved else (i, i + pairs)

    def flops(self, y: Expr, x: Expr, cos: Expr, sin: Expr) -> Dim:
        return size_of((6, *x.shape[:-1], cos.shape[-1]))

    def evaluate(self, x: Array, cos: Array, sin: Array) -> Array:
        pairs, y = cos.shape[-1], x.copy()
        first, second = np.array([self._pair(i, pairs) for i in range(pairs)], int).reshape(-1, 2).T
        y[..., first] = x[..., first] * cos - x[..., second] * sin
        y[..., second] = x[..., first] * sin + x[..., second] * cos
        return y

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(
        self, b: KernelBuilder, result: Result, x: Operand, cos: Operand, sin: Operand
    ) -> None:
        size, pairs = x.shape[-1], cos.shape[-1]
        with tasks(b, x.shape[:-1], estimate(size) / 2) as row:
            with b.vectorized("i", pairs) as i:
                first, second = ((*row, at) for at in self._pair(i, pairs))
                real, imaginary = b.let("real", x[first]), b.let("imaginary", x[second])
                c, s = b.let("c", cos.stretched((*row, i))), b.let("s", sin.stretched((*row, i)))
                result[first] = real * c - imaginary * s
                result[second] = real * s + imaginary * c
            with b.vectorized("i", size - 2 * pairs) as i:
                result[(*row, 2 * pairs + i)] = x[(*row, 2 * pairs + i)]
