"""Normalising groups of channels, of which instance norm is the case of one channel a group."""

from __future__ import annotations

import numpy as np

from ferrule.arith import size_of, unflatten
from ferrule.ir import Array, Call, Dim, Expr, Shape, TensorType, show
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps import moments, normalization
from ferrule.ops.machinery.attributes import TRANSPOSED
from ferrule.ops.machinery.declaration import Operator, expect, operator
from ferrule.ops.machinery.windows import channels_last
from ferrule.ops.normalization import Normalize
from ferrule.ops.views import move_axis, reshape, slice_axis, static, transpose


@operator("standardizers", epilogue=False)
class Standardizers(Operator):
    """For each channel of `[n, places, c]`: its group's mean, and then 1 over its deviation."""

    groups: int
    epsilon: float

    def infer(self, x: Expr) -> TensorType:
        expect(x.rank == 3, f"expected a batch of places and channels, got {show(x.shape)}")
        GroupNorm(self.groups, self.epsilon, channels_last=True).infer(x)
        return TensorType(x.dtype, (2, x.shape[0], x.shape[2]))

    def flops(self, y: Expr, x: Expr) -> Dim:
        return size_of((4, *x.shape))

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        moments.standardizers(b, result, x, self.groups, self.epsilon)


@operator("group_norm")
class GroupNorm(Operator):
    """Gives each group of `[n, c, *spatial]` mean 0 and variance 1, with no scale or bias.

    Attributes:
        groups: The number of equal parts that the channels are cut into.
        epsilon: What is added to the variance before its root is taken.
        channels_last: Whether the input and the result are `[n, *spatial, c]` instead.
    """

    groups: int
    epsilon: float
    channels_last: bool = False

    def infer(self, x: Expr) -> TensorType:
        expect(x.dtype.is_float and x.rank > 2, f"expected floats with places, got {show(x.type)}")
        channels = x.shape[self._axis]
        divides = isinstance(channels, int) and self.groups > 0 and channels % self.groups == 0
        expect(divides, f"cannot cut {show(x.shape)} into {self.groups} groups of channels")
        return TensorType(x.dtype, x.shape)

    @property
    def _axis(self) -> int:
        return -1 if self.channels_last else 1

    def _rows(self, shape: Shape) -> Shape:
        return shape[0], self.groups, size_of(shape[1:]) // self.groups

    def evaluate(self, x: Array) -> Array:
        first = np.moveaxis(x, self._axis, 1)
        y = Normalize(self.epsilon).evaluate(first.reshape(static(self._rows(x.shape))))
        return np.moveaxis(y.reshape(first.shape), 1, self._axis)

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr | None:
        if self.channels_last or perm != channels_last(x.rank):
            return None
        return self.replace(channels_last=True)(transpose(x, perm))

    def adjoint(self, gradient: Expr, y: Expr, x: Expr) -> tuple[Expr]:
        firsts = [move_axis(value, self._axis, 1) for value in (gradient, y, x)]
        (rows,) = Normalize(self.epsilon).adjoint(
            *(reshape(v, self._rows(x.shape)) for v in firsts)
        )
        return (move_axis(reshape(rows, firsts[0].shape), 1, self._axis),)

    def implement(self, target: object, x: Expr) -> Expr:
        """With channels last, one pass measures all channels, and the next layer applies that."""
        if not self.channels_last:
            return reshape(Normalize(self.epsilon)(reshape(x, self._rows(x.shape))), x.shape)
        n, *spatial, channels = x.shape
        both = Standardizers(self.groups, self.epsilon)(
            reshape(x, (n, size_of(tuple(spatial)), channels))
        )
        shape = (n, *[1] * len(spatial), channels)
        mean, scale = (reshape(slice_axis(both, 0, part, 1), shape) for part in range(2))
        return (x - mean) * scale

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        width = x.shape[self._axis] // self.groups
        spatial = x.shape[1:-1] if self.channels_last else x.shape[2:]

        def source(at: Shape) -> Shape:
            within, *place = unflatten(at[2], (width, *spatial))
            channel = at[1] * width + within
            return (at[0], *place, channel) if self.channels_last else (at[0], channel, *place)

        rows = (x.shape[0], self.groups, size_of((width, *spatial)))
        normalization.normalize(
            b,
            result.viewed(rows, source),
            x.viewed(rows, source),
            epsilon=self.epsilon,
            centered=True,
        )


def _rows_as_channels(call: Call, perm: tuple[int, ...]) -> Expr | None:
    """Rewrites a norm of the rows of `[n, c, length]` as instance norm with channels last."""
    (x,), rows = call.args, call.attrs
    assert isinstance(rows, Normalize)
    if perm != channels_last(3) or not rows.centered:
        return None
    channels = x.shape[1]
    if not isinstance(channels, int) or channels == 0:
        return None
    return GroupNorm(channels, rows.epsilon, channels_last=True)(transpose(x, perm))


Normalize.op.set(TRANSPOSED, _rows_as_channels)
