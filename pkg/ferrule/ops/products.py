"""Matrix products."""

from __future__ import annotations

import numpy as np

from ferrule.arith import can_prove, ceil_div, estimate, size_of
from ferrule.ir import Array, Dim, Expr, Kind, TensorType, literal, show
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import broadcast_shapes, common_dtype
from ferrule.kernels.loops import chunk_length, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import READS_NARROW, Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import Requirements, move_axis, reshape

_STRIP = 32
"""The columns that the plain kernel sums at once. Floats and bytes have tuned kernels instead."""


@operator("matmul")
class Matmul(Operator):
    """`[*batch, m, k]` times `[*batch, k, n]`, where the batches broadcast.

    Attributes:
        int8_activations: Whether a left operand that meets quantised weights may be quantised too,
            to 8 bits in blocks along `k`.
    """

    int8_activations: bool = False

    def infer(self, a: Expr, b: Expr) -> TensorType:
        dtype = common_dtype((a, b))
        expect(dtype.kind in Kind.NUMBER, f"expected numbers, got {dtype}")
        expect(min(a.rank, b.rank) >= 2, lambda: _mismatch(a, b))
        expect(not can_prove(ew.not_equal(a.shape[-1], b.shape[-2])), lambda: _mismatch(a, b))
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return TensorType(dtype, (*batch, a.shape[-2], b.shape[-1]))

    def requires(self, a: Expr, b: Expr) -> Requirements:
        yield ew.equal(a.shape[-1], b.shape[-2]), _mismatch(a, b)

    def flops(self, y: Expr, a: Expr, b: Expr) -> Dim:
        return size_of((2, *y.shape, a.shape[-1]))

    def evaluate(self, a: Array, b: Array) -> Array:
        return np.asarray(a @ b)

    def adjoint(self, gradient: Expr, result: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        exact = Matmul()
        for_a = exact(gradient, move_axis(b, -1, -2))
        if b.rank > 2:
            return for_a, exact(move_axis(a, -1, -2), gradient)
        # One product over all the rows also sums over the batch.
        rows, row_gradients = (
            reshape(x, (size_of(a.shape[:-1]), x.shape[-1])) for x in (a, gradient)
        )
        return for_a, exact(move_axis(rows, -1, -2), row_gradients)

    def access(self, position: int) -> Access:
        return Access.STRIDED

    def emit(self, b: KernelBuilder, result: Result, left: Operand, right: Operand) -> None:
        depth, columns = right.shape[-2:]
        strips = (*result.shape[:-1], ceil_div(columns, _STRIP))
        cost = estimate(depth) * min(estimate(columns), _STRIP)
        with tasks(b, strips, cost) as (*batch, m, strip):
            first, width = strip * _STRIP, chunk_length(columns, strip, _STRIP)
            sums = b.local("sums", result.dtype, _STRIP)
            with b.vectorized("n", _STRIP) as n:
                b.store(sums, n, literal(0, result.dtype))
            with b.loop("k", depth) as k:
                factor = b.let("factor", left.stretched((*batch, m, k)))
                with b.vectorized("n", width) as n:
                    b.store(sums, n, sums[n] + factor * right.stretched((*batch, k, first + n)))
            with b.loop("n", width) as n:
                result[(*batch, m, first + n)] = sums[n]


Matmul.op.set(READS_NARROW, 1)


def _mismatch(a: Expr, b: Expr) -> str:
    return f"cannot multiply matrices of {show(a.shape)} and {show(b.shape)}"


def matmul(a: Expr, b: Expr, *, int8_activations: bool = False) -> Expr:
    """The product as `numpy.matmul` defines it, for vectors too."""
    expect(min(a.rank, b.rank) >= 1, lambda: _mismatch(a, b))
    rows = reshape(a, (1, *a.shape)) if a.rank == 1 else a
    product = Matmul(int8_activations)(rows, reshape(b, (*b.shape, 1)) if b.rank == 1 else b)
    *shape, m, n = product.shape
    if a.rank > 1:
        shape.append(m)
    if b.rank > 1:
        shape.append(n)
    return reshape(product, shape)
