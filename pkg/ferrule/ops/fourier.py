"""The discrete Fourier transform."""

from __future__ import annotations

import numpy as np

from ferrule.arith import can_prove
from ferrule.ir import Array, Dim, Expr, TensorType, as_expr, show
from ferrule.ir import elementwise as ew
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.fourier import fourier
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.views import Requirements, slice_axis, static


@operator("fourier")
class Fourier(Operator):
    """The first `outputs` values of the unscaled transform of `length` along the last axis but one.

    The last axis holds a real and any imaginary part. A short signal is filled up with zeros.
    """

    length: Dim
    outputs: Dim
    inverse: bool

    def infer(self, x: Expr) -> TensorType:
        fits = x.rank >= 2 and x.shape[-1] in (1, 2) and x.dtype.is_float
        expect(fits, f"expected real or complex signals, got {show(x.type)}")
        for condition, message in self.requires(x):
            expect(not can_prove(~as_expr(condition)), message)
        return TensorType(x.dtype, (*x.shape[:-2], self.outputs, 2))

    def requires(self, x: Expr) -> Requirements:
        for size in (x.shape[-2], self.outputs):
            message = f"a transform of length {show(self.length)} has no {show(size)} values"
            yield ew.less_equal(0, size) & ew.less_equal(size, self.length), message

    def evaluate(self, x: Array) -> Array:
        length, outputs = static((self.length, self.outputs))
        signal = x.astype(np.float64) @ np.array([1, 1j])[: x.shape[-1]]
        if self.inverse:
            y = np.fft.ifft(signal, max(length, 1), norm="forward")
        else:
            y = np.fft.fft(signal, max(length, 1))
        return np.stack([y.real, y.imag], -1)[..., :outputs, :].astype(x.dtype)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        back = Fourier(self.length, x.shape[-2], not self.inverse)(gradient)
        return (slice_axis(back, -1, 0, x.shape[-1]),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        fourier(b, result, x, self.length, inverse=self.inverse)
