"""The operators whose kernels can be chained row by row."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.ir import Attribute, Call, Dim
from ferrule.kernels.convolutions import sliding
from ferrule.kernels.convolutions.rows import RowKernel
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.ops.pooling import Pool
from ferrule.ops.tuned.byte_convolution import ByteConv
from ferrule.ops.tuned.convolution import ByteDepthwise, Depthwise, PackedConv
from ferrule.rewrite import PassContext
from ferrule.target.embedded import is_microcontroller

ROW_KERNEL: Attribute[Callable[[Call], RowKernel | None]] = Attribute("row kernel", lambda _: None)
"""How to compute a call on `[n, height, width, channels]` one row at a time."""


def _sliding(call: Call) -> RowKernel | None:
    attrs = call.attrs
    assert isinstance(attrs, Depthwise | Pool)

    def emit(b: KernelBuilder, result: Result, operands: list[Operand], n: Dim, y: Dim) -> None:
        if isinstance(attrs, Pool):
            monoid = attrs.reducer.monoid(call.dtype)
            sliding.pooling(b, result, operands[0], attrs.window, monoid).emit((n, y))
        else:
            sliding.depthwise(b, result, operands[0], operands[1], attrs.window).emit((n, y))

    return RowKernel(attrs.window, True, emit) if attrs.channels_last and call.rank == 4 else None


def _contraction(call: Call) -> RowKernel | None:
    """The row kernel of a packed convolution: its usual kernel, on the strip under one row."""
    conv = call.attrs
    assert isinstance(conv, PackedConv)
    window = conv.window

    def emit(b: KernelBuilder, result: Result, operands: list[Operand], n: Dim, y: Dim) -> None:
        (x, *weights), top = operands, window.source(0, y, 0)
        strip = x.viewed((1, window.reach(0), *x.shape[2:]), lambda at: (n, top + at[1], *at[2:]))
        row = result.viewed((1, 1, *result.shape[2:]), lambda at: (n, y, *at[2:]))
        conv.emit(b, row, strip, *weights)

    return RowKernel(window, False, emit) if call.rank == 4 and not window.is_padded else None


def _on_bytes(call: Call) -> RowKernel | None:
    attrs = call.attrs
    assert isinstance(attrs, ByteConv | ByteDepthwise)
    if isinstance(attrs, ByteConv):
        return RowKernel(attrs.window, True, attrs.emit_row)

    def emit(b: KernelBuilder, result: Result, operands: list[Operand], n: Dim, y: Dim) -> None:
        attrs.by_rows(b, result, *operands).emit((n, y))

    is_chained = call.rank == 4 and is_microcontroller(PassContext.current().target)
    return RowKernel(attrs.window, True, emit) if is_chained else None


ByteConv.op.set(ROW_KERNEL, _on_bytes)
ByteDepthwise.op.set(ROW_KERNEL, _on_bytes)
Depthwise.op.set(ROW_KERNEL, _sliding)
Pool.op.set(ROW_KERNEL, _sliding)
PackedConv.op.set(ROW_KERNEL, _contraction)
