"""The fast Fourier transform of any length, which need not be known before the run.

A power of two is transformed directly. Any other length becomes a circular convolution of a power
of two, by Bluestein's identity `2jk = j*j + k*k - (k - j)*(k - j)`. Real and imaginary parts lie in
separate rows, so that vectors need no shuffling.
"""

from __future__ import annotations

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass

from ferrule.arith import estimate, larger, simplify, smaller
from ferrule.ir import Buffer, Dim, DType, Expr, Shape, as_expr, cast, f64, literal, where
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result

_RADIX = 8
"""The length of the transforms in the first pass, and so the most lanes that later ones can use."""
_SHORTEST = _RADIX * _RADIX
"""The smallest power of two in which every pass is of whole vectors."""
_FINE_ROOTS = 64
"""A root of unity is the product of one of this many neighbours and one of a coarser table."""
BELOW_ROUNDING = 2.0**-54
"""How far the real bins of a real signal lean off the real axis, too little for a double to see.

A negative one lies where the phase jumps. Leaning gives it pi, as in NumPy and PyTorch, also under
the arctangent that exporters spell out, which takes an imaginary part of 0 to be negative.
"""


@dataclass(frozen=True)
class _Complex:
    real: Expr
    imaginary: Expr

    @staticmethod
    def at(memory: Buffer, *position: Dim) -> _Complex:
        """An element of a buffer whose first axis is the two parts."""
        return _Complex(memory[(0, *position)], memory[(1, *position)])

    def store(self, b: KernelBuilder, memory: Buffer, *position: Dim) -> None:
        value = self.named(b, "value")
        b.store(memory, (0, *position), cast(value.real, memory.dtype))
        b.store(memory, (1, *position), cast(value.imaginary, memory.dtype))

    def named(self, b: KernelBuilder, name: str) -> _Complex:
        return _Complex(b.let(f"{name}_re", self.real), b.let(f"{name}_im", self.imaginary))

    def conjugate(self) -> _Complex:
        return _Complex(self.real, -self.imaginary)

    def __add__(self, other: _Complex) -> _Complex:
        return _Complex(self.real + other.real, self.imaginary + other.imaginary)

    def __sub__(self, other: _Complex) -> _Complex:
        return _Complex(self.real - other.real, self.imaginary - other.imaginary)

    def __mul__(self, other: _Complex) -> _Complex:
        return _Complex(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )


def padded_length(length: int) -> int:
    """The power of two whose transforms make one of `length`."""
    size = _SHORTEST
    while size != length and size < 2 * length - 1:
        size *= 2
    return size


def fourier_cycles(length: int) -> int:
    """About how long one signal takes."""
    size = padded_length(length)
    return size * size.bit_length() * (1 if size == length else 2)


def fourier(b: KernelBuilder, result: Result, x: Operand, length: Dim, *, inverse: bool) -> None:
    """Transforms `[..., inputs, parts]` into `[..., outputs, 2]`, with no scaling.

    There are at most `length` inputs and outputs. Missing inputs and parts are zeros.
    """
    (*batch, inputs, parts), outputs, dtype = x.shape, result.shape[-2], x.dtype
    zero, fft = literal(0, dtype), _PowerOfTwo(b, dtype, length)
    is_direct = ew.equal(as_expr(fft.size), length)
    chirp, spectrum = (
        b.scratch("chirp", dtype, 2, length),
        b.scratch("spectrum", dtype, 2, fft.room),
    )
    with b.when(~is_direct):
        _prepare_convolution(b, fft, chirp, spectrum)

    # The inverse transform is the conjugate of the transform of the conjugate.
    def read(row: Shape, j: Dim) -> _Complex:
        value = _Complex(x[(*row, j, 0)], x[(*row, j, 1)] if parts == 2 else zero)
        return value.conjugate() if inverse else value

    def write(row: Shape, k: Dim, value: _Complex) -> None:
        if parts == 1:
            # The first and the middle bin of a real signal are real, whatever rounding has left.
            is_real = ew.equal(k, 0) | ew.equal(2 * k, length)
            real = b.let("real", value.real)
            value = _Complex(real, where(is_real, real * -BELOW_ROUNDING, value.imaginary))
        result[(*row, k, 0)] = value.real
        result[(*row, k, 1)] = -value.imaginary if inverse else value.imaginary

    with tasks(b, tuple(batch), fourier_cycles(estimate(length))) as row:
        work = fft.workspace()
        with b.loop("j", inputs) as j:
            read(row, j).store(b, work, 0, j)
        with b.loop("j", fft.size, start=inputs) as j:
            _Complex(zero, zero).store(b, work, 0, j)
        with b.when(~is_direct), b.vectorized("j", inputs) as j:
            (_Complex.at(work, 0, j) * _Complex.at(chirp, j)).store(b, work, 0, j)
        side = fft.transform(work)
        with b.when(is_direct), b.loop("k", outputs) as k:
            write(row, k, _Complex.at(work, side, k))
        with b.when(~is_direct):
            with b.vectorized("k", fft.size // _RADIX * _RADIX, fft.lanes) as k:
                product = _Complex.at(work, side, k) * _Complex.at(spectrum, k)
                product.conjugate().store(b, work, 0, k)
            side = fft.transform(work)
            with b.loop("k", outputs) as k:
                write(row, k, _Complex.at(work, side, k).conjugate() * _Complex.at(chirp, k))


def _prepare_convolution(
    b: KernelBuilder, fft: _PowerOfTwo, chirp: Buffer, spectrum: Buffer
) -> None:
    """Computes `exp(-i pi j*j / length)`, and the scaled transform of its mirrored conjugate."""
    length, work, zero = chirp.shape[1], fft.workspace(), literal(0, chirp.dtype)
    period = simplify(2 * length)
    root, square = _roots(b, period, period), b.variable("square", as_expr(0))
    with b.loop("j", fft.size) as j:
        _Complex(zero, zero).store(b, work, 0, j)
    with b.loop("j", length) as j:
        root(b.let("turn", square[()])).store(b, chirp, j)
        for place in (j, where(j > 0, fft.size - j, 0)):
            _Complex.at(chirp, j).conjugate().store(b, work, 0, place)
        following = b.let("following", square[()] + 2 * j + 1)
        b.store(square, (), where(following < period, following, following - period))
    side, scale = fft.transform(work), b.let("scale", 1 / cast(as_expr(fft.size), chirp.dtype))
    with b.loop("part", 2) as part, b.loop("k", fft.size) as k:
        b.store(spectrum, (part, k), work[part, side, k] * scale)


def _roots(b: KernelBuilder, period: Dim, room: Dim) -> Callable[[Dim], _Complex]:
    """Gives `exp(-2 pi i k / period)` in f64, for `k` below `period`, which is at most `room`."""
    step = b.let("step", -2 * math.pi / cast(as_expr(larger(period, 1)), f64))
    fine = b.scratch("fine", f64, 2, _FINE_ROOTS)
    coarse = b.scratch("coarse", f64, 2, simplify(room // _FINE_ROOTS + 1))
    for table, count, spacing in (
        (fine, smaller(period, _FINE_ROOTS), 1),
        (coarse, period // _FINE_ROOTS + 1, _FINE_ROOTS),
    ):
        with b.loop("k", count) as k:
            angle = b.let("angle", cast(k * spacing, f64) * step)
            _Complex(ew.cos(angle), ew.sin(angle)).store(b, table, k)
    return lambda k: _Complex.at(coarse, k // _FINE_ROOTS) * _Complex.at(fine, k % _FINE_ROOTS)


class _PowerOfTwo:
    """Transforms of the power of two that a transform of `length` needs, in Stockham's order.

    Attributes:
        size: That power of two.
        room: The most that it can be, as a size that memory can be planned with.
    """

    def __init__(self, b: KernelBuilder, dtype: DType, length: Dim) -> None:
        self._b, self._dtype = b, dtype
        self.lanes = min(b.vector(dtype).lanes, _RADIX)
        self.size: Dim
        self.room: Dim
        if isinstance(length, int):
            self.size = self.room = padded_length(length)
        else:
            size = b.variable("size", as_expr(_SHORTEST))
            with b.repeat_while(ew.not_equal(size[()], length) & (size[()] < 2 * length - 1)):
                b.store(size, (), 2 * size[()])
            self.size, self.room = b.let("size", size[()]), larger(4 * length, _SHORTEST)
        self._twiddles = self._make_twiddles()

    def workspace(self) -> Buffer:
        """The parts of two signals, between which the passes alternate."""
        return self._b.scratch("work", self._dtype, 2, 2, self.room)

    def _make_twiddles(self) -> Buffer:
        """Element `half + k` is `exp(-i pi k / half)`, for each power of two `half` above `k`."""
        b, half = self._b, self.size // 2
        twiddles, root = (
            b.scratch("twiddles", self._dtype, 2, self.room),
            _roots(b, self.size, self.room),
        )
        with b.loop("k", half) as k:
            root(k).store(b, twiddles, half + k)
        with b.loop("k", half, start=1) as k:
            _Complex.at(twiddles, 2 * (half - k)).store(b, twiddles, half - k)
        return twiddles

    def transform(self, work: Buffer) -> Expr:
        """Transforms the first signal of a workspace, and gives which of the two has the result.

        After each pass, run `j` of `count` holds the transform of every `count`th input from `j`.
        """
        b, vectors = self._b, self.size // _SHORTEST
        with b.vectorized("j", vectors * _RADIX, self.lanes) as j:
            terms = [_Complex.at(work, 0, j + i * vectors * _RADIX) for i in range(_RADIX)]
            for bin_, value in enumerate(_short_transform(b, terms)):
                value.store(b, work, 1, j * _RADIX + bin_)
        side, done = b.variable("side", as_expr(1)), b.variable("done", as_expr(1))
        with b.repeat_while(done[()] * _RADIX < self.size):
            source, half = b.let("source", side[()]), b.let("blocks", done[()]) * _RADIX
            with (
                b.loop("j", self.size // (2 * half)) as j,
                b.vectorized("k", half, self.lanes) as k,
            ):
                even = _Complex.at(work, source, j * half + k).named(b, "even")
                odd = _Complex.at(work, source, self.size // 2 + j * half + k)
                odd = (odd * _Complex.at(self._twiddles, half + k)).named(b, "odd")
                (even + odd).store(b, work, 1 - source, 2 * j * half + k)
                (even - odd).store(b, work, 1 - source, 2 * j * half + half + k)
            b.store(side, (), 1 - source)
            b.store(done, (), 2 * done[()])
        return b.let("side", side[()])


def _short_transform(b: KernelBuilder, terms: list[_Complex]) -> list[_Complex]:
    """The transform of a few terms, a power of two of them, as straight-line code."""
    if len(terms) == 1:
        return [terms[0].named(b, "term")]
    evens, odds = _short_transform(b, terms[::2]), _short_transform(b, terms[1::2])
    for k, odd in enumerate(odds[1:], 1):
        root = cmath.exp(-2j * math.pi * k / len(terms))
        factor = _Complex(literal(root.real, odd.real.dtype), literal(root.imag, odd.real.dtype))
        is_quarter_turn = 4 * k == len(terms)
        odds[k] = _Complex(odd.imaginary, -odd.real) if is_quarter_turn else odd * factor
    pairs = list(zip(evens, odds, strict=True))
    sums = [even + odd for even, odd in pairs] + [even - odd for even, odd in pairs]
    return [value.named(b, "sum") for value in sums]
