"""The table of multiply instructions that a register tile can be made of.

A step of a tile multiplies one word of each row by one word of each column. A word is a float or,
for narrower operands, the four bytes that hold a `group` of them along the depth. Each instruction
but the float one is a helper of `csrc/ferrule_products.h`, or of the scalar headers.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from ferrule.ir import Array, Dim, DType, Expr, cast, f32, i32
from ferrule.ir.dtypes import bf16, i8, i16, u4, u8
from ferrule.ir.machine import lane
from ferrule.kernels.instructions import accumulate, helper
from ferrule.kernels.operands import Operand
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller


def _load_words(row: Operand, first: Dim, lanes: int) -> Expr:
    return row.vector((first,), lanes)


def _load_pairs(row: Operand, first: Dim, lanes: int) -> Expr:
    """Pairs of signed bytes as words of two halves. Widening is quickest as part of the load."""
    return helper("load_pairs", row.address((first,)), dtype=i32, lanes=lanes)


Step = Callable[[Target, Expr, Expr, Expr], Expr]
"""Takes the target, the left words, the right words and the sums, and gives the new sums."""


def _dot(name: str, *, swapped: bool = False) -> Step:
    def step(_: Target, left: Expr, right: Expr, sums: Expr) -> Expr:
        operands = (right, left) if swapped else (left, right)
        return helper(name, sums, *operands)

    return step


@dataclass(frozen=True)
class Product:
    """One multiply instruction.

    Attributes:
        name: How a tile refers to it. Saved modules hold this.
        left: The dtype of the left operand's elements.
        right: The dtype whose values the right operand's elements may have.
        sums: The dtype that products are summed in.
        group: How many elements of depth one step takes.
        is_offered: Whether a target has it, and nothing better for the same operands.
        step: Adds one step's products to a vector of sums.
        load: A vector of words from a row of a panel, given the first column and the lanes.
        load_slots: How many of the multiplier's issue slots such a load takes.
        finish: The totals, where a lane of sums holds them in parts.
        slots: How many of the multiplier's issue slots it takes for a word.
        double_step: Takes the sums, two left words and two right ones, if that is quicker.
    """

    name: str
    left: DType
    right: DType
    sums: DType
    group: int
    is_offered: Callable[[Target], bool]
    step: Step
    load: Callable[[Operand, Dim, int], Expr] = _load_words
    load_slots: float = 0
    finish: Callable[[Expr], Expr] = lambda sums: sums
    slots: float = 1
    double_step: Callable[..., Expr] | None = None

    @property
    def words(self) -> int:
        """How many steps it takes at once."""
        return 1 if self.double_step is None else 2

    def pack(self, weights: Array) -> Array:
        """`[..., depth, columns]` as `[..., steps, columns]`, with a group as one integer."""
        *batch, depth, columns = weights.shape
        padded = np.zeros((*batch, columns, depth + -depth % self.group), self.right.numpy)
        padded[..., :depth] = weights.swapaxes(-1, -2)
        return padded.view(f"<i{self.group * self.right.bytes}").swapaxes(-1, -2)

    def unpack(self, steps: Array) -> Array:
        """The weights that `pack` took, with its padding, in the dtype of the sums."""
        if self.group == 1:
            return steps
        columns = steps.swapaxes(-1, -2).astype(steps.dtype.newbyteorder("<"), order="C")
        return columns.view(self.right.numpy).swapaxes(-1, -2).astype(self.sums.numpy)


def _is_x86(target: Target) -> bool:
    return target.arch == "x86_64"


def _lacks_vnni(target: Target) -> bool:
    """Whether it has AVX2 or AVX-512, whose only product of bytes saturates at 16 bits."""
    wide = {32: ("avx2", "avxvnni"), 64: ("avx512bw", "avx512vnni")}.get(target.vector_bytes)
    return wide is not None and wide[0] in target.features and wide[1] not in target.features


def _sums_halves(target: Target) -> bool:
    return _lacks_vnni(target) or "simd128" in target.features


def _has_vnni(target: Target) -> bool:
    return {32: "avxvnni", 64: "avx512vnni"}.get(target.vector_bytes) in target.features


def _has_bfloat16(target: Target) -> bool:
    return {16: "bf16", 64: "avx512bf16"}.get(target.vector_bytes) in target.features


def _fma(target: Target, left: Expr, right: Expr, sums: Expr) -> Expr:
    """A left word is the same in all lanes, and Helium takes it from a core register."""
    if "mve" in target.features and sums.dtype is f32 and sums.lanes > 1:
        return helper("accumulate_by", sums, right, lane(left, 0))
    return accumulate(target, left, right, sums)


def _add_halves(sums: Expr) -> Expr:
    return helper("add_halves", sums)


# fmt: off
FMA = Product("fma", f32, f32, f32, 1, lambda _: True, _fma)
"""It multiplies `f64` in the same way."""
DOT_BF16 = Product("dot_bf16", bf16, bf16, f32, 2, _has_bfloat16, _dot("dot_bf16"))
DOT_I16 = Product("dot_i16", i16, i8, i32, 2, _sums_halves, _dot("dot_i16"), _load_pairs, 0.5)
DOT_U8 = Product("dot_u8", u8, i8, i32, 4, _is_x86, _dot("dot_u8"))
DOT_NIBBLES = Product("dot_nibbles", i8, u4, i32, 4, _lacks_vnni, _dot("dot_nibbles"),
                      finish=_add_halves)
"""It sums in 16 bits, which hold no more than eight steps."""
DOT_I8_U8 = Product("dot_i8_u8", i8, u8, i32, 4, _is_x86, _dot("dot_u8", swapped=True))
DOT_I8 = Product("dot_i8", i8, i8, i32, 4, lambda t: not _is_x86(t), _dot("dot_i8"))
DOT_HALVES = Product("dot_halves", i16, i16, i32, 2, _has_vnni, _dot("dot_halves"))
MADD_HALVES = Product("madd_halves", i16, i16, i32, 2, _lacks_vnni, _dot("dot_i16"), slots=1.4)
DOT_BOUNDED = Product("dot_bounded", u8, i8, i32, 4, _lacks_vnni, _dot("dot_bounded"), slots=2)
# fmt: on
DOT_BOUNDED_TWICE = replace(
    DOT_BOUNDED,
    name="dot_bounded_twice",
    slots=1.7,
    double_step=functools.partial(helper, "dot_bounded_twice"),
)

_GENERAL_PRODUCTS = (FMA, DOT_BF16, DOT_I16, DOT_U8, DOT_NIBBLES, DOT_I8_U8, DOT_I8)
"""Of two that could multiply the same operands, the quicker comes first."""
HALF_PRODUCTS = (DOT_HALVES, MADD_HALVES)
"""Both operands have 16 bits."""
BOUNDED_PRODUCTS = (DOT_BOUNDED, DOT_BOUNDED_TWICE)
"""These are exact only for weights that `contractions.saturation` has cut back."""
PRODUCTS = {
    product.name: product for product in (*_GENERAL_PRODUCTS, *HALF_PRODUCTS, *BOUNDED_PRODUCTS)
}


def choose_product(target: Target, left: Collection[DType], right: Collection[DType]) -> Product:
    """The target's quickest instruction for operands that could each be of some dtypes."""
    fitting = (p for p in _GENERAL_PRODUCTS if p.left in left and p.right in right)
    return next(product for product in fitting if product.is_offered(target))


def byte_product(target: Target) -> Product:
    """The instruction for exact products of bytes, whose weights are signed."""
    return choose_product(target, (i16, u8, i8), (i8,))


def activation_bytes(target: Target) -> DType:
    """The kind of bytes that a product takes on its left without a change of sign."""
    return choose_product(target, (u8, i8), (i8,)).left


@dataclass(frozen=True)
class CoreTile:
    """A microcontroller's product of bytes, and the sums that its dozen core registers can hold."""

    product: Product
    places: int
    filters: int


def _load_byte(row: Operand, first: Dim, _: int) -> Expr:
    return cast(row[first], i32)


def _load_word(row: Operand, first: Dim, _: int) -> Expr:
    return helper("load_word", row.address((first,)), dtype=i32, lanes=1)


def _load_block(row: Operand, first: Dim, _: int) -> Expr:
    return helper("load_block", row.address((first,)), dtype=i32, lanes=4)


def _has(feature: str) -> Callable[[Target], bool]:
    return lambda target: feature in target.features


# fmt: off
VMLAVA = Product("vmlava", i8, i8, i32, 16, _has("mve"), _dot("dot_across"), _load_block)
SMLAD = Product("smlad", i8, i8, i32, 4, _has("dsp"), _dot("dot_i8"), _load_word)
MULS = Product("muls", i8, u8, i32, 1, _has("thumb1"), _dot("multiply_add"), _load_byte)
"""Only an unsigned byte can be loaded from a constant offset."""
MLA = Product("mla", i8, i8, i32, 1, is_microcontroller, _dot("multiply_add"), _load_byte)
# fmt: on

CORE_TILES = {
    tile.product.name: tile
    for tile in (
        CoreTile(VMLAVA, 1, 4),
        CoreTile(SMLAD, 2, 2),
        CoreTile(MULS, 1, 4),
        CoreTile(MLA, 2, 3),
    )
}
"""The quickest comes first."""


def core_tile(target: Target) -> CoreTile:
    """How a microcontroller multiplies bytes."""
    return next(tile for tile in CORE_TILES.values() if tile.product.is_offered(target))
