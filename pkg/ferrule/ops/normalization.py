"""Softmax and the normalisations."""

from __future__ import annotations

import numpy as np

from ferrule.arith import same, size_of
from ferrule.ir import Array, Expr, Shape, TensorType, Tuple, TupleType, cast, show, unpack
from ferrule.ir import elementwise as ew
from ferrule.ir.intrinsic import common_dtype
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps import normalization
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, normal_axis, operator
from ferrule.ops.reductions import Reducer, mean, reduce
from ferrule.ops.views import reshape, transpose


def _float_rows(x: Expr) -> TensorType:
    expect(x.dtype.is_float and x.rank > 0, f"expected floats with an axis, got {show(x.type)}")
    return TensorType(x.dtype, x.shape)


@operator("softmax")
class Softmax(Operator):
    """Softmax along an axis or, with `log`, its logarithm.

    The logarithm sums the weights apart from the largest, which is 1 and would swamp them. That
    keeps the digits of a result near 0.

    Attributes:
        axis: The axis along which the weights sum to 1, from 0.
        log: Whether the result is the logarithm.
    """

    axis: int
    log: bool = False

    def infer(self, x: Expr) -> TensorType:
        expect(0 <= self.axis < x.rank, f"axis {self.axis} is out of range for rank {x.rank}")
        return _float_rows(x)

    def evaluate(self, x: Array) -> Array:
        shifted = x - x.max(self.axis, keepdims=True, initial=-np.inf)
        weights = np.exp(shifted)
        if not self.log:
            return np.asarray(weights / weights.sum(self.axis, keepdims=True))
        peaks = (shifted == 0).astype(x.dtype)
        rest, ties = (part.sum(self.axis, keepdims=True) for part in (weights - peaks, peaks))
        return np.asarray(shifted - np.log1p(rest + (ties - 1)))

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        return self.replace(axis=perm.index(self.axis))(transpose(x, perm))

    def adjoint(self, gradient: Expr, y: Expr, x: Expr) -> tuple[Expr]:
        total = reduce(gradient if self.log else gradient * y, Reducer.SUM, [self.axis], keep=True)
        return (gradient - ew.exp(y) * total if self.log else y * (gradient - total),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def implement(self, target: object, x: Expr) -> Expr | None:
        """Along an outer axis, reductions vectorise across rows that the kernel would gather."""
        if self.axis == x.rank - 1:
            return None
        shifted = x - reduce(x, Reducer.MAX, [self.axis], keep=True)
        weights = ew.exp(shifted)
        if not self.log:
            return weights / reduce(weights, Reducer.SUM, [self.axis], keep=True)
        peaks = cast(ew.equal(shifted, 0), x.dtype)
        rest, ties = (
            reduce(part, Reducer.SUM, [self.axis], keep=True) for part in (weights - peaks, peaks)
        )
        return shifted - ew.log1p(rest + (ties - 1))

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        def unmoved(at: Shape) -> Shape:
            return (*at[: self.axis], at[-1], *at[self.axis : -1])

        shape = (*x.shape[: self.axis], *x.shape[self.axis + 1 :], x.shape[self.axis])
        normalization.softmax(
            b, result.viewed(shape, unmoved), x.viewed(shape, unmoved), log=self.log
        )


def softmax(x: Expr, axis: int = -1, *, log: bool = False) -> Expr:
    """Softmax along `axis` or, with `log`, its logarithm."""
    return Softmax(normal_axis(axis, x.rank), log)(x)


@operator("normalize")
class Normalize(Operator):
    """Layer norm over the last axis or, if not `centered`, RMS norm, with no scale or bias.

    Attributes:
        epsilon: What is added to the variance before its root is taken.
        centered: Whether the mean is subtracted first.
    """

    epsilon: float
    centered: bool = True

    def infer(self, x: Expr) -> TensorType:
        return _float_rows(x)

    def evaluate(self, x: Array) -> Array:
        length = x.shape[-1]
        shifted = x - x[..., :1]
        deviation = shifted - shifted.sum(-1, keepdims=True) / length if self.centered else x
        variance = np.square(deviation).sum(-1, keepdims=True) / length
        return np.asarray(deviation / np.sqrt(variance + self.epsilon))

    def adjoint(self, gradient: Expr, y: Expr, x: Expr) -> tuple[Expr]:
        def row_mean(value: Expr) -> Expr:
            return mean(value, [-1], keep=True)

        def center(value: Expr) -> Expr:
            return value - row_mean(value) if self.centered else value

        narrow = x.dtype
        gradient, y, x = (cast(value, narrow.compute) for value in (gradient, y, x))
        deviation = center(x)
        spread = ew.sqrt(row_mean(deviation * deviation) + self.epsilon)
        return (cast((center(gradient) - y * row_mean(gradient * y)) / spread, narrow),)

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        normalization.normalize(b, result, x, epsilon=self.epsilon, centered=self.centered)


def normalize(x: Expr, axis: int = -1, *, epsilon: float = 1e-5, centered: bool = True) -> Expr:
    """`x` with mean 0 and variance 1 over `axis` and all the axes after it."""
    axis = normal_axis(axis, x.rank)
    rows = reshape(x, (*x.shape[:axis], size_of(x.shape[axis:])))
    return reshape(Normalize(float(epsilon), centered)(rows), x.shape)


@operator("batch_norm")
class BatchNorm(Operator):
    """Normalises axis 1 by stored statistics. Gives the result, the mean and the variance.

    Attributes:
        epsilon: What is added to the variance before its root is taken.
    """

    epsilon: float = 1e-5

    def infer(self, x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr) -> TupleType:
        common_dtype((x, scale, bias, mean, variance))
        expect(x.rank >= 2, f"expected a batch of channels, got {show(x.shape)}")
        for vector in (scale, bias, mean, variance):
            fits = vector.rank == 1 and same(vector.shape[0], x.shape[1])
            expect(fits, f"expected {show(x.shape[1])} values, got {show(vector.shape)}")
        return TupleType((_float_rows(x), mean.type, variance.type))

    def decompose(self, x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr) -> Expr:
        factor = scale / ew.sqrt(variance + self.epsilon)
        result = (x - _per_channel(mean, x)) * _per_channel(factor, x) + _per_channel(bias, x)
        return Tuple((result, mean, variance))

    def adjoint(
        self, gradients: Expr, _: Expr, x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr
    ) -> tuple[Expr, ...]:
        gradient, for_mean, for_variance = unpack(gradients)
        axes, squared = [0, *range(2, x.rank)], variance + self.epsilon
        factor = scale / ew.sqrt(squared)
        total = reduce(gradient, Reducer.SUM, axes)
        moment = reduce(gradient * (x - _per_channel(mean, x)), Reducer.SUM, axes)
        return (
            gradient * _per_channel(factor, x),
            moment / ew.sqrt(squared),
            total,
            for_mean - total * factor,
            for_variance - 0.5 * moment * factor / squared,
        )


def _per_channel(vector: Expr, x: Expr) -> Expr:
    return reshape(vector, vector.shape + (1,) * (x.rank - 2))
