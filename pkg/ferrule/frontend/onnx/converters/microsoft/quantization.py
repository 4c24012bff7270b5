"""Converters of the operators that ONNX Runtime's quantisers write."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove, ceil_div, simplify, size_of
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.tensors import number
from ferrule.ir import Dim, Expr, cast, constant, f32, i64, show, where
from ferrule.ir.dtypes import u2, u4, u8
from ferrule.ops.machinery.declaration import normal_axis
from ferrule.ops.quantization import Dequantize, UnpackBits, dequantize, no_zero

_LEVELS = {2: u2, 4: u4, 8: u8}
_INT8_ACCURACY = 4

_FP4 = np.array([0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4], np.float32)
# fmt: off
_NF4 = np.array([
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
    -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
    0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
    0.7229568362236023, 1.0,
], np.float32)
# fmt: on
_BNB4_CODEBOOKS = (np.concatenate([_FP4, -_FP4]), _NF4)
"""What the levels of bitsandbytes' two formats stand for, by `quant_type`."""


def _rows(x: Expr, count: int) -> Expr:
    return ops.reshape(x, (count, simplify(size_of(x.shape) // count)))


def bit_fields(packed: Expr, bits: int, count: Dim) -> Expr:
    """The first `count` fields of each row of bytes, each byte's lowest first."""
    if packed.dtype is not u8 or can_prove(packed.shape[-1] * 8 < count * bits):
        raise ModelError(
            f"expected rows of {show(count)} {bits}-bit values in u8, got {show(packed.type)}"
        )
    return ops.slice_axis(packed if bits == 8 else UnpackBits(_LEVELS[bits])(packed), -1, 0, count)


def middle_level(bits: int) -> Expr:
    return constant(2 ** (bits - 1), _LEVELS[bits])


def check_bits(bits: int) -> None:
    if bits not in _LEVELS:
        raise UnsupportedError(f"weights may have 2, 4 or 8 bits, not {bits}")


def _check_sizes(depth: int, columns: int, block_size: int) -> None:
    if min(depth, columns, block_size) < 1:
        raise ModelError(
            f"expected a positive K, N and block_size, got {depth}, {columns} and {block_size}"
        )


@converter("MatMulNBits", domain="com.microsoft", widened=True)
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
    weight_prepacked: int = 0,
) -> Expr:
    """`accuracy_level` is the least precision that is allowed, and f32 meets every level."""
    check_bits(bits)
    _check_sizes(K, N, block_size)
    if weight_prepacked:
        raise UnsupportedError("weights that were prepacked for a GPU are not supported")
    if 0 in packed.shape:
        y = ops.full((*a.shape[:-1], N), 0, a.dtype)
        return y if bias is None else y + bias
    if zeros is None:
        zeros = middle_level(bits)
    elif zeros.dtype.is_float:
        zeros = _rows(zeros, N)
    else:
        zeros = bit_fields(_rows(zeros, N), bits, -(-K // block_size))
    parameters = [_rows(scales, N), zeros]
    if groups is not None:
        block_size, chosen = 1, ops.slice_axis(groups, 0, 0, K)
        parameters = [ops.gather(p, chosen, 1) if p.rank else p for p in parameters]
    weight = dequantize(
        bit_fields(_rows(packed, N), bits, K), *parameters, axis=1, block=block_size
    )
    rounds = accuracy_level == _INT8_ACCURACY
    y = ops.matmul(a, ops.transpose(weight, (1, 0)), int8_activations=rounds)
    return y if bias is None else y + bias


@converter("GatherBlockQuantized", domain="com.microsoft")
def gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zeros: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    """Unlike in Gather, an index that is out of range gives zeros."""
    axis, gathered = normal_axis(quantize_axis, data.rank), normal_axis(gather_axis, data.rank)
    if block_size < 0:
        raise ModelError(f"expected a positive block_size, got {block_size}")
    if data.dtype is u8:
        check_bits(bits)
        data = bit_fields(data, bits, simplify(data.shape[-1] * (8 // bits)))
        zeros = middle_level(bits) if zeros is None else bit_fields(zeros, bits, scales.shape[-1])
    table = dequantize(data, cast(scales, f32), zeros, axis=axis, block=block_size or 1)
    size, indices = number(data.shape[gathered]), cast(indices, i64)
    valid = (indices >= -size) & (indices < size)
    rows = ops.gather(table, where(valid, indices, 0), gathered)
    valid = ops.reshape(valid, (*indices.shape, *[1] * (data.rank - 1 - gathered)))
    return cast(where(valid, rows, 0), scales.dtype)


@converter("MatMulBnb4", domain="com.microsoft", widened=True)
def matmul_bnb4(
    a: Expr,
    packed: Expr,
    scales: Expr,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Expr:
    """The blocks run on from row to row. `training_mode` only chooses a kernel on a GPU."""
    _check_sizes(K, N, block_size)
    codebook = tuple(_BNB4_CODEBOOKS[one_of("quant_type", quant_type, 0, 1)].tolist())
    # Here a byte's first value is in its high bits.
    low_first = _rows(packed << 4 | packed >> 4, 1) if packed.dtype is u8 else packed
    scales = ops.reshape(scales, (1, ceil_div(N * K, block_size)))
    flat = Dequantize(1, block_size, codebook)(bit_fields(low_first, 4, N * K), scales, no_zero(u4))
    weight = ops.reshape(flat, (N, K))
    return ops.matmul(a, ops.transpose(weight, (1, 0)) if transB else weight)
