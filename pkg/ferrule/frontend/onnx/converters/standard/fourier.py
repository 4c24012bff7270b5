"""The discrete Fourier transform: a product with its matrix if that is small, or else an FFT."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.arith import estimate, larger, simplify, size_of, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.tensors import number, positions, stack
from ferrule.ir import Dim, Expr, cast, f64, show, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.sweeps.fourier import BELOW_ROUNDING, fourier_cycles
from ferrule.ops.fourier import Fourier

_PRODUCTS_A_CYCLE = 14
"""What the tuned matrix product reaches."""


def transform(x: Expr, length: Dim | None, *, inverse: bool, onesided: bool) -> Expr:
    """Transforms the last axis but one. The last holds a real and any imaginary part."""
    *_, given, parts = x.shape
    if parts not in (1, 2):
        raise ModelError(f"expected real or complex values on the last axis of {show(x.shape)}")
    to_real = inverse and onesided
    if length is None:
        length = larger(2 * (given - 1), 0) if to_real else given
    half = simplify(length // 2 + 1)
    # Inputs past the length are dropped, and missing ones are zeros.
    x = ops.slice_axis(x, -2, 0, smaller(given, half if to_real else length))
    outputs = half if onesided and not inverse else length
    products = size_of((length, parts, outputs, 1 if to_real else 2))
    is_small = isinstance(length, int) and (
        estimate(products) <= _PRODUCTS_A_CYCLE * fourier_cycles(length)
    )
    method = _by_matrix if is_small else _by_kernel
    return method(x, length, outputs, inverse=inverse, to_real=to_real)


def _by_kernel(x: Expr, length: Dim, outputs: Dim, *, inverse: bool, to_real: bool) -> Expr:
    if to_real:
        x = _with_mirror_images(x, positions(x.shape[-2], 0, 2), length)
    # The one side of no samples still has a value, as that of a single zero does.
    y: Expr = Fourier(larger(length, outputs), outputs, inverse)(x)
    y = y / number(length, x.dtype) if inverse else y
    return ops.slice_axis(y, -1, 0, 1) if to_real else y


def _with_mirror_images(terms: Expr, bins: Expr, length: Dim) -> Expr:
    """Doubles the terms of the bins that also stand for their conjugates, on the missing side."""
    return where((bins > 0) & (2 * bins < number(length)), 2 * terms, terms)


def _roots(rows: Dim, columns: Dim, length: Dim, *, inverse: bool) -> tuple[Expr, Expr]:
    """A root of unity, to the power of each row times each column."""
    period = number(larger(length, 1))
    turns = cast(positions(rows, 0, 2) * positions(columns) % period, f64) / cast(period, f64)
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    return ew.cos(angles), ew.sin(angles)


def _by_matrix(x: Expr, length: Dim, outputs: Dim, *, inverse: bool, to_real: bool) -> Expr:
    *batch, inputs, parts = x.shape
    cos, sin = _roots(inputs, outputs, length, inverse=inverse)
    if parts == 1 and not inverse:
        is_real = ew.equal(2 * positions(outputs) % number(larger(length, 1)), 0)
        sin = where(is_real, cos * -BELOW_ROUNDING, sin)
    from_parts = [[cos], [-sin]] if to_real else [[cos, sin], [-sin, cos]]
    matrix = stack([stack(each, -1) for each in from_parts[: 1 if parts == 1 else 2]], 1)
    if to_real:
        matrix = _with_mirror_images(matrix, positions(inputs, 0, 4), length)
    matrix = cast(matrix / number(length, f64) if inverse else matrix, x.dtype)
    width = matrix.shape[-1]
    values = ops.reshape(x, (*batch, inputs * parts))
    y = ops.matmul(values, ops.reshape(matrix, (inputs * parts, outputs * width)))
    return ops.reshape(y, (*batch, outputs, width))
