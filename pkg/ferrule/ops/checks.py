"""Checks of data that only a run can make."""

from __future__ import annotations

from ferrule.arith import estimate
from ferrule.errors import RunError
from ferrule.ir import Array, Expr, TensorType, boolean, i64
from ferrule.kernels.instructions import any_lane
from ferrule.kernels.loops import axis_names, nest
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.elementwise import copy
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator

_SHORTEST_IN_VECTORS = 64


@operator("checked", epilogue=False)
class Checked(Operator):
    """Gives its first argument, or ends the run with `message` if the second is false anywhere."""

    message: str

    def infer(self, x: Expr, valid: Expr) -> TensorType:
        expect(valid.dtype is boolean, f"expected a bool condition, got {valid.dtype}")
        return TensorType(x.dtype, x.shape)

    def evaluate(self, x: Array, valid: Array) -> Array:
        if not valid.all():
            raise RunError(self.message)
        return x

    def adjoint(self, gradient: Expr, result: Expr, x: Expr, valid: Expr) -> tuple[Expr, None]:
        return gradient, None

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand, valid: Operand) -> None:
        if valid.shape and estimate(valid.shape[-1]) >= _SHORTEST_IN_VECTORS:
            self._check_by_vectors(b, valid)
        else:
            with nest(b, axis_names(len(valid.shape)), valid.shape) as at:
                b.check(valid[at], self.message)
        copy(b, result, x)

    def _check_by_vectors(self, b: KernelBuilder, valid: Operand) -> None:
        # The condition may compare values of any width.
        (*outer, length), lanes = valid.shape, b.vector(i64).lanes
        with nest(b, axis_names(len(outer)), tuple(outer)) as row:
            with b.loop("v", length // lanes) as v:
                failures = ~valid.vector((*row, v * lanes), lanes)
                b.check(~(any_lane(failures) if lanes > 1 else failures), self.message)
            with b.loop("rest", length, start=length // lanes * lanes) as i:
                b.check(valid[(*row, i)], self.message)
