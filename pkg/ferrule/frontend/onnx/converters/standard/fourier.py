"""The discrete Fourier transform: as one product with its matrix, or by mixed-radix stages."""

from __future__ import annotations

import math

from ferrule import ops
from ferrule.arith import larger, simplify, size_of, smaller
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.tensors import item, number, positions, stack, total
from ferrule.ir import Dim, Expr, cast, f64, show, where
from ferrule.ir import elementwise as ew

_RADICES = (2, 3, 5, 7)
_LONGEST_BY_MATRIX = 1024
"""For a real signal, whose matrix is a quarter the size and runs on the tuned matmul."""

_Complex = tuple[Expr, Expr]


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
    if isinstance(length, int) and not to_real and (parts == 2 or length > _LONGEST_BY_MATRIX):
        radices = _radices(length)
        if math.prod(radices) == length:
            return ops.slice_axis(_by_stages(x, radices, inverse=inverse), -2, 0, outputs)
    return _by_matrix(x, length, outputs, inverse=inverse, to_real=to_real)


def _radices(length: int) -> list[int]:
    return [p for p in _RADICES for n in range(1, length.bit_length()) if length % p**n == 0]


def _roots(rows: Dim, columns: Dim, length: Dim, *, inverse: bool) -> _Complex:
    """A root of unity, to the power of each row times each column."""
    period = number(larger(length, 1))
    turns = cast(positions(rows, 0, 2) * positions(columns) % period, f64) / cast(period, f64)
    angles = turns * (2 * math.pi if inverse else -2 * math.pi)
    return ew.cos(angles), ew.sin(angles)


def _by_matrix(x: Expr, length: Dim, outputs: Dim, *, inverse: bool, to_real: bool) -> Expr:
    *batch, inputs, parts = x.shape
    cos, sin = _roots(inputs, outputs, length, inverse=inverse)
    from_parts = [[cos], [-sin]] if to_real else [[cos, sin], [-sin, cos]]
    matrix = stack([stack(each, -1) for each in from_parts[: 1 if parts == 1 else 2]], 1)
    if to_real:
        rows = positions(inputs, 0, 4)
        matrix = where((rows > 0) & (2 * rows < number(length)), 2 * matrix, matrix)
    matrix = cast(matrix / number(length, f64) if inverse else matrix, x.dtype)
    width = matrix.shape[-1]
    values = ops.reshape(x, (*batch, inputs * parts))
    y = ops.matmul(values, ops.reshape(matrix, (inputs * parts, outputs * width)))
    return ops.reshape(y, (*batch, outputs, width))


def _by_stages(x: Expr, radices: list[int], *, inverse: bool) -> Expr:
    """Stockham's algorithm. Each stage moves one digit from the rows to the columns."""
    (*batch, inputs, parts), length = x.shape, math.prod(radices)
    signals = ops.transpose(ops.reshape(x, (size_of(tuple(batch)), inputs, parts)), (2, 1, 0))
    y, rows = ops.pad(signals, (0, 0, 0), (2 - parts, length - inputs, 0)), length
    for radix in radices:
        rows, columns = rows // radix, y.shape[2]
        blocks = ops.reshape(y, (2, radix, rows, columns))
        terms = [
            (item(item(blocks, 0, 0), 0, j), item(item(blocks, 0, 1), 0, j)) for j in range(radix)
        ]
        real, imaginary = (stack(part, 1) for part in zip(*_butterfly(terms, inverse), strict=True))
        cos, sin = (
            ops.reshape(cast(part, x.dtype), (rows, radix, 1))
            for part in _roots(rows, radix, rows * radix, inverse=inverse)
        )
        turned = [real * cos - imaginary * sin, real * sin + imaginary * cos]
        y = ops.reshape(stack(turned, 0), (2, rows, radix * columns))
    y = ops.transpose(ops.reshape(y, (2, length, signals.shape[2])), (2, 1, 0))
    return ops.reshape(y / length if inverse else y, (*batch, length, 2))


def _butterfly(terms: list[_Complex], inverse: bool) -> list[_Complex]:
    """The transform of a prime number of terms. Opposite ones share their products."""
    radix = len(terms)
    real, imaginary = zip(*terms, strict=True)
    if radix == 2:
        return [(total(real), total(imaginary)), (real[0] - real[1], imaginary[0] - imaginary[1])]
    results = {0: (total(real), total(imaginary))}
    half, turn = range(1, radix // 2 + 1), (2 if inverse else -2) * math.pi / radix
    for k in half:
        even, odd = [], []
        for x in (real, imaginary):
            even.append(total([x[0], *((x[j] + x[-j]) * math.cos(turn * j * k) for j in half)]))
            odd.append(total((x[j] - x[-j]) * math.sin(turn * j * k) for j in half))
        results[k] = even[0] - odd[1], even[1] + odd[0]
        results[radix - k] = even[0] + odd[1], even[1] - odd[0]
    return [results[k] for k in range(radix)]
