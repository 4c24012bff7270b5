"""Converters of the operators that ONNX Runtime's quantisers write."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove, simplify, size_of
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.converters.standard.quantization import dequantize_linear
from ferrule.ir import Expr, cast, constant, f32, show
from ferrule.ir.dtypes import u8


def _rows(x: Expr, count: int) -> Expr:
    return ops.reshape(x, (count, simplify(size_of(x.shape) // count)))


def _unpacked(packed: Expr, bits: int, rows: int, columns: int) -> Expr:
    """A matrix of `bits`-wide fields, each byte's lowest first, whose rows may be padded."""
    matrix = _rows(packed, rows)
    if packed.dtype is not u8 or can_prove(matrix.shape[1] * 8 < columns * bits):
        raise ModelError(
            f"expected {rows} rows of {columns} {bits}-bit values in u8, got {show(packed.type)}"
        )
    fields = ops.reshape(matrix, (*matrix.shape, 1)) >> constant(range(0, 8, bits), u8)
    return ops.slice_axis(_rows(fields & (2**bits - 1), rows), 1, 0, columns)


@converter("MatMulNBits", domain="com.microsoft")
def matmul_n_bits(
    a: Expr,
    packed: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Expr:
    """`accuracy_level` is the least precision that is allowed, and f32 meets every level."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"MatMulNBits takes weights of 2, 4 or 8 bits, not {bits}")
    if min(K, N, block_size) < 1:
        raise ModelError(f"expected a positive K, N and block_size, got {K}, {N} and {block_size}")
    blocks = -(-K // block_size)
    if zeros is None:
        zeros = constant(np.full((N, blocks), 2 ** (bits - 1)), u8)
    else:
        zeros = _rows(zeros, N) if zeros.dtype.is_float else _unpacked(zeros, bits, N, blocks)
    scale, zero = cast(_rows(scales, N), f32), cast(zeros, f32)
    if groups is not None:
        scale, zero = (
            ops.gather(part, ops.slice_axis(groups, 0, 0, K), 1) for part in (scale, zero)
        )
    levels = cast(_unpacked(packed, bits, N, K), f32)
    weight = dequantize_linear(levels, scale, zero, block_size=block_size if groups is None else 1)
    y = ops.matmul(cast(a, f32), ops.transpose(weight, (1, 0)))
    return cast(y if bias is None else y + cast(bias, f32), a.dtype)
