"""Instructions that no portable operator stands for. Each is a helper of a header in `csrc`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ferrule.ir import (
    Array,
    Buffer,
    Builder,
    Call,
    Dim,
    DType,
    Expr,
    Intrinsic,
    Kind,
    ScalarType,
    cast,
    i32,
    where,
)
from ferrule.ir.dtypes import i8, u8
from ferrule.ir.elementwise import bitcast, fma
from ferrule.ir.external import CALL_PURE_EXTERN, Extern
from ferrule.ir.machine import splat
from ferrule.target import Target


def _helper(name: str, *args: Expr, dtype: DType | None = None) -> Expr:
    type_ = ScalarType(dtype or args[0].dtype, args[0].lanes)
    prefix = type_.dtype.name + f"x{type_.lanes}" * (type_.lanes > 1)
    return Call(CALL_PURE_EXTERN, args, Extern(f"{prefix}_{name}", type_))


def lower_above(call: Call, _: Target) -> Expr:
    """The lowering of `above`."""
    a, b = (splat(arg, call.lanes) for arg in call.args)
    return where(a > b, a, b) if call.lanes == 1 else _helper("above", a, b)


def _evaluate_above(a: Array, b: Array) -> Array:
    return np.where(a > b, a, b)


above = Intrinsic("above", 2, Kind.FLOAT, _evaluate_above, vectorizable=Kind.FLOAT)
"""`a if a > b else b`: a maximum that drops a NaN `a`, and is one instruction where that isn't."""


def any_lane(mask: Expr) -> Expr:
    """Whether any lane of a vector of bool is true."""
    name = f"{mask.dtype.name}x{mask.lanes}_any"
    return Call(CALL_PURE_EXTERN, (mask,), Extern(name, ScalarType(mask.dtype)))


def accumulate(target: Target, a: Expr, b: Expr, total: Expr) -> Expr:
    """`fma`, for a sum that stays in its register."""
    is_native = target.has_fma and total.lanes > 1
    return _helper("accumulate", a, b, total) if is_native else fma(a, b, total)


def convert_bytes(target: Target, x: Expr, to: DType) -> Expr | None:
    """A conversion of a vector between bytes and `i32`, if there is a quicker one than C's."""
    if "avx2" not in target.features or x.lanes not in (8, target.lanes(i32.bits)):
        return None
    if x.dtype in (i8, u8) and to.bits >= i32.bits:
        return cast(_helper(f"from_{x.dtype}", x, dtype=i32), to)
    return (
        bitcast(_helper("from_i32", x, dtype=u8), to) if x.dtype is i32 and to in (i8, u8) else None
    )


def activation_bytes(target: Target) -> DType:
    """What `dot_bytes` reads its left operand as: x86 multiplies unsigned bytes by signed ones."""
    return u8 if target.arch == "x86_64" else i8


def multiplies_halves(target: Target) -> bool:
    """Whether exact products of bytes are quickest as `dot_halves`, on widened operands."""
    wide = {32: ("avx2", "avxvnni"), 64: ("avx512bw", "avx512vnni")}.get(target.vector_bytes)
    return wide is not None and wide[0] in target.features and wide[1] not in target.features


def dot_bytes(target: Target, left: Expr, right: Expr, total: Expr) -> Expr:
    """Adds to each lane of `total` the four products of the bytes in that lane, exactly."""
    return _helper(f"dot_{activation_bytes(target)}", total, left, right)


def load_pairs(address: Expr, lanes: int) -> Expr:
    """Pairs of signed bytes as words of two halves. Widening is quickest as part of the load."""
    extern = Extern(f"i32x{lanes}_load_pairs", ScalarType(i32, lanes))
    return Call(CALL_PURE_EXTERN, (address,), extern)


def dot_halves(left: Expr, right: Expr, total: Expr) -> Expr:
    """Adds to each lane of `total` the two products of the signed halves in that lane."""
    return _helper("dot_i16", total, left, right)


def transpose_square(b: Builder, vector: ScalarType, row: Callable[[Dim], Expr]) -> Buffer:
    """The columns of the square matrix whose rows are vectors, by rounds of perfect shuffles."""
    lanes, half = vector.lanes, vector.lanes // 2
    rows = b.local("rows", vector, lanes)
    with b.unrolled("i", lanes) as i:
        b.store(rows, i, row(i))
    for _ in range(lanes.bit_length() - 1):
        rows, before = b.local("shuffled", vector, lanes), rows
        with b.unrolled("i", half) as i:
            b.store(rows, 2 * i, _helper("zip_low", before[i], before[i + half]))
            b.store(rows, 2 * i + 1, _helper("zip_high", before[i], before[i + half]))
    return rows


def fold_lanes(b: Builder, vectors: Sequence[Expr]) -> Expr:
    """One vector from `n`, a power of two, in which lanes `i`, `i + n`... sum to `vectors[i]`'s."""
    while half := len(vectors) // 2:
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [b.let("pairs", _helper("zip_low", *p) + _helper("zip_high", *p)) for p in pairs]
    return vectors[0]
