"""Cutting the right operand of a product into panels as wide as its tile."""

from __future__ import annotations

import numpy as np

from ferrule.arith import ceil_div, estimate
from ferrule.ir import Array, Expr, TensorType, show
from ferrule.kernels.contractions.packing import pack_panel
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.machinery.attributes import Access
from ferrule.ops.machinery.declaration import Operator, expect, operator


@operator("panels", epilogue=False)
class Panels(Operator):
    """Packs `[*batch, k, n]` as `[*batch, panels, k, width]`. The last may hang over."""

    width: int

    def infer(self, x: Expr) -> TensorType:
        expect(x.rank >= 2 and self.width > 0, f"cannot cut {show(x.shape)} into panels")
        *batch, depth, columns = x.shape
        return TensorType(x.dtype, (*batch, ceil_div(columns, self.width), depth, self.width))

    def evaluate(self, x: Array) -> Array:
        *batch, depth, columns = x.shape
        whole, rest = divmod(columns, self.width)
        packed = np.zeros((*batch, whole + bool(rest), depth, self.width), x.dtype)
        # As integers, which NumPy copies faster than the dtypes that it does not know.
        source, into = (array.view(f"u{x.itemsize}") for array in (x, packed))
        cut = source[..., : columns - rest].reshape(*batch, depth, whole, self.width)
        into[..., :whole, :, :] = cut.swapaxes(-2, -3)
        if rest:
            into[..., whole, :, :rest] = source[..., columns - rest :]
        return packed

    def access(self, position: int) -> Access:
        return Access.ONCE

    def emit(self, b: KernelBuilder, result: Result, x: Operand) -> None:
        with tasks(b, result.shape[:-2], estimate(x.shape[-2]) * self.width / 4) as (*batch, panel):
            pack_panel(b, result.part((*batch, panel)), x.part(tuple(batch)), panel * self.width)


def joined_panels(packed: Array, columns: int) -> Array:
    """The matrices that `Panels` packed."""
    *batch, panels, depth, width = packed.shape
    return packed.swapaxes(-2, -3).reshape(*batch, depth, panels * width)[..., :columns]
