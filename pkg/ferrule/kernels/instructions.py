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
    as_expr,
    cast,
    i32,
    where,
)
from ferrule.ir.dtypes import i8, u8, u16
from ferrule.ir.elementwise import bitcast, fma
from ferrule.ir.external import CALL_PURE_EXTERN, Extern
from ferrule.ir.machine import splat
from ferrule.target import Target

_HALVED_BYTES = 32
"""A register of this size is two halves, and a shuffle is cheap only if it stays within them."""


def helper(name: str, *args: Expr, dtype: DType | None = None, lanes: int | None = None) -> Expr:
    """Calls the helper `<type>_<name>`, whose result is by default like its first argument."""
    type_ = ScalarType(dtype or args[0].dtype, lanes or args[0].lanes)
    prefix = type_.dtype.name + (f"x{type_.lanes}" if type_.lanes > 1 else "")
    return Call(CALL_PURE_EXTERN, args, Extern(f"{prefix}_{name}", type_))


def lower_above(call: Call, _: Target) -> Expr:
    """The lowering of `above`."""
    a, b = (splat(arg, call.lanes) for arg in call.args)
    return where(a > b, a, b) if call.lanes == 1 else helper("above", a, b)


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
    return helper("accumulate", a, b, total) if is_native else fma(a, b, total)


def convert_bytes(target: Target, x: Expr, to: DType) -> Expr | None:
    """A conversion between vectors of `i32` and narrower integers, if C's own is slow."""
    if {8: "avx2", 16: "avx512f"}.get(x.lanes) not in target.features:
        return None
    if x.dtype in (i8, u8, u16) and to.bits >= i32.bits:
        return cast(helper(f"from_{x.dtype}", x, dtype=i32), to)
    return (
        bitcast(helper("from_i32", x, dtype=u8), to) if x.dtype is i32 and to in (i8, u8) else None
    )


def constant_lanes(values: Sequence[int]) -> Expr:
    """The vector of `i32` that holds `values`."""
    extern = Extern(f"ferrule_lanes_{len(values)}", ScalarType(i32, len(values)))
    return Call(CALL_PURE_EXTERN, tuple(map(as_expr, values)), extern)


def swap_lanes(vector: Expr, gap: int) -> Expr:
    """Lane `i` of the result is lane `i ^ gap`."""
    return helper("swap", vector, as_expr(gap))


def shuffle(first: Expr, second: Expr, positions: Expr) -> Expr:
    """The lanes at `positions` among those of two vectors."""
    return helper("shuffle", first, second, positions)


def transpose_square(b: Builder, vector: ScalarType, row: Callable[[Dim], Expr]) -> Buffer:
    """The columns of the square matrix whose rows are vectors, by rounds of perfect shuffles."""
    lanes, half = vector.lanes, vector.lanes // 2
    rows = b.local("rows", vector, lanes)
    with b.unrolled("i", lanes) as i:
        b.store(rows, i, row(i))
    size, suffix = lanes, ""
    if lanes * vector.dtype.bytes == _HALVED_BYTES:
        rows, before = b.local("halves", vector, lanes), rows
        with b.unrolled("i", half) as i:
            b.store(rows, i, helper("low_halves", before[i], before[i + half]))
            b.store(rows, i + half, helper("high_halves", before[i], before[i + half]))
        size, suffix = half, "_by_halves"
    for _ in range(size.bit_length() - 1):
        rows, before = b.local("shuffled", vector, lanes), rows
        with b.unrolled("square", lanes // size) as square, b.unrolled("i", size // 2) as i:
            top = square * size
            pair = before[top + i], before[top + i + size // 2]
            b.store(rows, top + 2 * i, helper(f"zip_low{suffix}", *pair))
            b.store(rows, top + 2 * i + 1, helper(f"zip_high{suffix}", *pair))
    return rows


def fold_lanes(b: Builder, vectors: Sequence[Expr]) -> Expr:
    """One vector from `n`, a power of two, in which lanes `i`, `i + n`... sum to `vectors[i]`'s."""
    while half := len(vectors) // 2:
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [b.let("pairs", helper("zip_low", *p) + helper("zip_high", *p)) for p in pairs]
    return vectors[0]
