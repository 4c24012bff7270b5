"""Winograd convolution of bytes, which is exact.

The transforms interpolate at 0, 1, 2, their opposites and infinity, so their coefficients are whole
numbers once the weights are scaled by a common denominator. Transformed inputs and weights fit 16
bits. The sums wrap around at 32 bits, and give the result times the denominator.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ferrule.arith import estimate
from ferrule.ir import Array, Expr, Shape, i32
from ferrule.ir.dtypes import u8
from ferrule.kernels.convolutions.winograd import Choice, Winograd, quickest_patch, with_tile
from ferrule.kernels.convolutions.winograd_products import product_cycles
from ferrule.kernels.convolutions.winograd_transforms import (
    transform_input,
    transform_output,
    weight_transform,
)
from ferrule.kernels.products import BOUNDED_PRODUCTS, HALF_PRODUCTS, Product, byte_product
from ferrule.kernels.tiling import choose_tile
from ferrule.target import Target

_PAIRS = {4: (1,), 6: (1, 2)}
_DENOMINATORS = {2: 2, 4: 24}
"""For each side of a patch, the factor that makes its weight transform whole numbers."""
_AT_INFINITY = 2
"""The weights of that point are divided by this to fit 16 bits, and its products multiplied."""
_LOW_SIGN = 1 << 15
_WORTH_THE_ROOM = 0.9
"""A further margin by which it must beat the direct kernel, for weights up to 8 times as large."""


def _denominator(patch: Sequence[int]) -> tuple[int, int]:
    """The odd part of what the sums are too large by, and the exponent of two in the rest."""
    whole = math.prod(_DENOMINATORS[side] for side in patch)
    twos = whole & -whole
    return whole // twos, twos.bit_length() - 1


def choose_integer_patch(target: Target, output: Shape, weight: Array) -> Choice | None:
    """`choose_patch` for `[filters, channels, 3, 3]` of `i8`, if its results are sure to fit."""
    halves = _half_product(target)
    patch = _quickest_patch(target.for_weights, output, weight.shape[1])
    if halves is None or patch is None:
        return None
    rows = weight.reshape(len(weight), -1)
    largest = max(rows.clip(min=0).sum(1).max(), -rows.clip(max=0).sum(1).min()) * u8.highest
    fits = largest < 1 << 31 - _denominator(patch)[1]
    return with_tile(target, i32, output, patch, halves) if fits else None


def _half_product(target: Target) -> Product | None:
    return next((product for product in HALF_PRODUCTS if product.is_offered(target)), None)


def _quickest_patch(target: Target, output: Shape, channels: int) -> tuple[int, int] | None:
    if (halves := _half_product(target)) is None:
        return None
    *places, filters = map(estimate, output)
    product = next((p for p in BOUNDED_PRODUCTS if p.is_offered(target)), byte_product(target))
    tile = choose_tile(target, i32, math.prod(places), filters, product=product)
    direct = product_cycles(i32, tile, math.prod(places), 9 * channels // product.group, filters)
    words = channels // halves.group
    return quickest_patch(target, i32, output, words, halves, direct * _WORTH_THE_ROOM)


def integer_weight_transform(side: int) -> Array:
    """`weight_transform` for patches of this side, in whole numbers."""
    matrix = weight_transform(side + 2, 3, _PAIRS) * _DENOMINATORS[side]
    matrix[-1] /= _AT_INFINITY
    return np.asarray(np.rint(matrix))


class IntegerWinograd(Winograd):
    """`Winograd` in exact integers.

    Each input word holds two channels of 16 bits, from 0 to 255.

    The transform is linear, so it is done on both channels of a word at once.
    """

    def _to_points(self, inputs: Sequence[Expr]) -> list[Expr]:
        return transform_input(self._b, inputs, _PAIRS)

    def _as_operand(self, value: Expr) -> Expr:
        """Separates a word's two halves, by returning what a negative low one borrowed."""
        return (value + _LOW_SIGN) ^ _LOW_SIGN

    def _from_points(self, products: Sequence[Expr]) -> list[Expr]:
        *finite, last = products
        return transform_output(self._b, [*finite, last * _AT_INFINITY], len(products) - 2, _PAIRS)

    def _as_result(self, value: Expr) -> Expr:
        odd, twos = _denominator(self._patch)
        inverse = int(np.uint32(pow(odd, -1, 1 << 32)).astype(np.int32))
        return value * inverse >> twos
