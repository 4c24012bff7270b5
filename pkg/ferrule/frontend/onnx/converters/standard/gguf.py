"""The converter of DequantizePacked, whose formats are those of GGUF files.

Each format is taken apart into levels and their parameters. For a constant that folds, and leaves
a `dequantize` like any other.
"""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove, size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Dim, DType, Expr, cast, constant, f32, i32, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import f16, i8, u2, u4, u8, u16
from ferrule.ops.indexing import Gather
from ferrule.ops.quantization import Dequantize

_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FP4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Parts:
    """The arguments of `dequantize`, with one row for each of the format's blocks."""

    levels: Expr
    scales: Expr
    zero: int = 0
    offsets: Expr | None = None
    codebook: Sequence[float] = ()


_Decoder = Callable[[Expr], _Parts]
_FORMATS: dict[str, tuple[int, int, _Decoder]] = {}


def _format(name: str, elements: int, size: int) -> Callable[[_Decoder], _Decoder]:
    """Registers the decoder of blocks of `size` bytes, which it gets as the rows of a matrix."""

    def register(decode: _Decoder) -> _Decoder:
        _FORMATS[f"gguf:{name}"] = elements, size, decode
        return decode

    return register


@converter("DequantizePacked")
def dequantize_packed(
    x: Expr, *, format: str, shape: tuple[int, ...], output_dtype: int = 1
) -> Expr:
    elements, size, decode = _FORMATS[one_of("format", format, *_FORMATS)]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ModelError(f"expected a shape that ends in a multiple of {elements}, got {shape}")
    count, dtype = math.prod(shape) // elements, dtype_of(output_dtype)
    if x.dtype is not u8 or x.rank != 1 or can_prove(ew.not_equal(x.shape[0], count * size)):
        raise ModelError(f"expected u8[{count * size}] for this shape, got {show(x.type)}")
    if not dtype.is_float:
        raise ModelError(f"expected a float output_dtype, got {dtype}")
    parts = decode(ops.reshape(x, (count, size)))
    block = elements // _width(parts.scales)
    scales, *offsets = (
        ops.reshape(parameter, (*shape[:-1], shape[-1] // block))
        for parameter in (parts.scales, parts.offsets)
        if parameter is not None
    )
    levels, zero = ops.reshape(parts.levels, shape), constant(parts.zero, parts.levels.dtype)
    dequantize = Dequantize(len(shape) - 1, block, tuple(map(float, parts.codebook)))
    return cast(dequantize(levels, scales, zero, *offsets), dtype)


def _width(x: Expr) -> int:
    (_, width) = x.shape
    assert isinstance(width, int)
    return width


def _flat(x: Expr) -> Expr:
    return ops.reshape(x, (x.shape[0], size_of(x.shape[1:])))


def _cut(x: Expr, start: int, count: int, step: int = 1) -> Expr:
    return ops.slice_axis(x, 1, start, count, step)


def _grouped(x: Expr, *sizes: Dim) -> Expr:
    return ops.reshape(x, (x.shape[0], _width(x) // size_of(sizes), *sizes))


def _integers(x: Expr, start: int, count: int, size: int) -> Expr:
    """`count` little-endian integers of `size` bytes, as `i32`."""
    value = cast(_cut(x, start, count, size), i32)
    for byte in range(1, size):
        value |= cast(_cut(x, start + byte, count, size), i32) << 8 * byte
    return value


def _as_half(bits: Expr) -> Expr:
    return cast(ew.bitcast(cast(bits, u16), f16), f32)


def _half(x: Expr, start: int) -> Expr:
    return _as_half(_integers(x, start, 1, 2))


def _fields(x: Expr, bits: int, group: int = 1, count: int | None = None) -> Expr:
    """For each `group` of integers, all their lowest fields, then all their next, and so on."""
    shifts = constant(np.arange(count or 8 // bits)[:, None] * bits, x.dtype)
    return _flat(_grouped(x, 1, group) >> shifts) & ((1 << bits) - 1)


def _nibbles(x: Expr, start: int, count: int = 16, group: int = 16) -> Expr:
    return _fields(_cut(x, start, count), 4, group)


def _look_up(table: Sequence[float] | np.ndarray, positions: Expr, dtype: DType) -> Expr:
    return _flat(Gather(0)(constant(table, dtype), cast(positions, i64)))


def _five_bits(x: Expr, start: int) -> Expr:
    return _nibbles(x, start + 4) | _fields(_cut(x, start, 4), 1) << 4


def _signed(x: Expr, start: int, count: int) -> Expr:
    return ew.bitcast(_cut(x, start, count), i8)


# fmt: off
_format("q1_0", 128, 18)(lambda x: _Parts(cast(_fields(_cut(x, 2, 16), 1) * 2, u2), _half(x, 0), 1))
_format("q2_0", 64, 18)(lambda x: _Parts(cast(_fields(_cut(x, 2, 16), 2), u2), _half(x, 0), 1))
_format("q4_0", 32, 18)(lambda x: _Parts(cast(_nibbles(x, 2), u4), _half(x, 0), 8))
_format("q4_1", 32, 20)(lambda x: _Parts(cast(_nibbles(x, 4), u4), _half(x, 0), 0, _half(x, 2)))
_format("q5_0", 32, 22)(lambda x: _Parts(_five_bits(x, 2), _half(x, 0), 16))
_format("q5_1", 32, 24)(lambda x: _Parts(_five_bits(x, 4), _half(x, 0), 0, _half(x, 2)))
_format("q8_0", 32, 34)(lambda x: _Parts(_signed(x, 2, 32), _half(x, 0)))
_format("q8_1", 32, 36)(lambda x: _Parts(_signed(x, 4, 32), _half(x, 0)))
_format("q8_k", 256, 292)(
    lambda x: _Parts(_signed(x, 4, 256), ew.bitcast(_integers(x, 0, 1, 4), f32)))
_format("iq4_nl", 32, 18)(lambda x: _Parts(cast(_nibbles(x, 2), u4), _half(x, 0), codebook=_IQ4))
_format("tq2_0", 256, 66)(
    lambda x: _Parts(cast(_fields(_cut(x, 0, 64), 2, 32), u2), _half(x, 64), 1))
# fmt: on


@_format("q2_k", 256, 84)
def _q2_k(x: Expr) -> _Parts:
    levels, pairs = cast(_fields(_cut(x, 16, 64), 2, 32), u2), _cut(x, 0, 16)
    scales, minima = _half(x, 80) * cast(pairs & 15, f32), _half(x, 82) * cast(pairs >> 4, f32)
    return _Parts(levels, scales, 0, -minima)


@_format("q3_k", 256, 110)
def _q3_k(x: Expr) -> _Parts:
    levels = _fields(_cut(x, 32, 64), 2, 32) | _fields(_cut(x, 0, 32), 1, 32) << 2
    factors = _nibbles(x, 96, 8, 8) | _fields(_cut(x, 104, 4), 2, 4) << 4
    return _Parts(cast(levels, u4), _half(x, 108) * (cast(factors, f32) - 32), 4)


def _with_minima(x: Expr, levels: Expr) -> _Parts:
    """Twelve bytes hold eight factors of six bits for the scales, and eight for the minima."""
    first, second, rest = (_cut(x, start, 4) for start in (4, 8, 12))
    scales, minima = (
        cast(ops.concat([own & 63, low | own >> 6 << 4], 1), f32)
        for own, low in ((first, rest & 15), (second, rest >> 4))
    )
    return _Parts(levels, _half(x, 0) * scales, 0, -(_half(x, 2) * minima))


@_format("q4_k", 256, 144)
def _q4_k(x: Expr) -> _Parts:
    return _with_minima(x, cast(_nibbles(x, 16, 128, 32), u4))


@_format("q5_k", 256, 176)
def _q5_k(x: Expr) -> _Parts:
    return _with_minima(x, _nibbles(x, 48, 128, 32) | _fields(_cut(x, 16, 32), 1, 32) << 4)


@_format("q6_k", 256, 210)
def _q6_k(x: Expr) -> _Parts:
    levels = _nibbles(x, 0, 128, 64) | _fields(_cut(x, 128, 64), 2, 32) << 4
    return _Parts(levels, _half(x, 208) * cast(_signed(x, 192, 16), f32), 32)


@_format("iq4_xs", 256, 136)
def _iq4_xs(x: Expr) -> _Parts:
    factors = _nibbles(x, 4, 4, 1) | _fields(_cut(x, 2, 2), 2) << 4
    scales = _half(x, 0) * (cast(factors, f32) - 32)
    return _Parts(cast(_nibbles(x, 8, 128), u4), scales, codebook=_IQ4)


@_format("tq1_0", 256, 54)
def _tq1_0(x: Expr) -> _Parts:
    """A byte is a fraction in base three, and multiplying brings each digit to the top in turn."""
    groups = []
    for start, count, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4)):
        powers = constant(3 ** np.arange(digits)[:, None], u8)
        groups.append(_flat(_grouped(_cut(x, start, count), 1, count) * powers))
    levels = cast(ops.concat(groups, 1), u16) * 3 >> 8
    return _Parts(cast(levels, u2), _half(x, 52), 1)


@_format("mxfp4", 32, 17)
def _mxfp4(x: Expr) -> _Parts:
    scales = _look_up(np.ldexp(1.0, np.arange(256) - 128), _cut(x, 0, 1), f32)
    return _Parts(cast(_nibbles(x, 1), u4), scales, codebook=_DOUBLED_FP4)


@_format("nvfp4", 64, 36)
def _nvfp4(x: Expr) -> _Parts:
    """A scale is half of an E4M3 that has no sign, and whose NaN counts as zero."""
    codes = np.arange(256)
    exponent, mantissa = codes >> 3 & 15, codes & 7
    halves = np.ldexp(mantissa + 8.0 * (exponent > 0), np.maximum(exponent, 1) - 11)
    scales = _look_up(np.where(codes == 127, 0, halves), _cut(x, 0, 4), f32)
    return _Parts(cast(_nibbles(x, 4, 32, 8), u4), scales, codebook=_DOUBLED_FP4)


def _lattice(name: str, points: Expr) -> Expr:
    """The coordinates of points of a lattice. The tables are large, and come with onnx."""
    tables = importlib.import_module("onnx.reference.ops._gguf_codebooks").CODEBOOKS
    width, values, bits, digits = tables[f"{name}_grid"]
    fields = np.frombuffer(bytes.fromhex(digits), np.uint8)[:, None] >> np.arange(0, 8, bits)
    return _look_up(np.array(values)[fields & (2**bits - 1)].reshape(-1, width), points, i8)


def _with_signs(magnitudes: Expr, signs: Expr) -> Expr:
    """Each bit of `signs`, which are bytes, negates one element."""
    return where(ew.equal(_fields(cast(signs, u8), 1), 0), magnitudes, -magnitudes)


def _with_parity(signs: Expr) -> Expr:
    """Seven signs imply the eighth, which makes the number of negative ones even."""
    return _look_up([code | code.bit_count() % 2 << 7 for code in range(128)], signs & 127, u8)


def _odd_scales(x: Expr, factors: Expr, unit: float) -> Expr:
    return _half(x, 0) * cast(factors * 2 + 1, f32) * unit


def _with_packed_signs(x: Expr, magnitudes: Expr, words: Expr, unit: float) -> _Parts:
    """Each word has four groups of seven signs, and then the factor of their scale."""
    levels = _with_signs(magnitudes, _with_parity(_fields(words, 7, count=4)))
    return _Parts(levels, _odd_scales(x, words >> 28 & 15, unit))


@_format("iq2_xxs", 256, 66)
def _iq2_xxs(x: Expr) -> _Parts:
    words = _integers(x, 2, 16, 4)
    points = _fields(_cut(words, 0, 8, 2), 8, count=4)
    return _with_packed_signs(x, _lattice("iq2xxs", points), _cut(words, 1, 8, 2), 1 / 8)


@_format("iq3_xxs", 256, 98)
def _iq3_xxs(x: Expr) -> _Parts:
    return _with_packed_signs(x, _lattice("iq3xxs", _cut(x, 2, 64)), _integers(x, 66, 8, 4), 1 / 4)


@_format("iq2_xs", 256, 74)
def _iq2_xs(x: Expr) -> _Parts:
    words = _integers(x, 2, 32, 2)
    levels = _with_signs(_lattice("iq2xs", words & 511), _with_parity(words >> 9))
    return _Parts(levels, _odd_scales(x, _nibbles(x, 66, 8, 1), 1 / 8))


def _points(low: Expr, high: Expr) -> Expr:
    return cast(low, i32) | cast(high, i32) << 8


@_format("iq2_s", 256, 82)
def _iq2_s(x: Expr) -> _Parts:
    magnitudes = _lattice("iq2s", _points(_cut(x, 2, 32), _fields(_cut(x, 66, 8), 2)))
    levels = _with_signs(magnitudes, _cut(x, 34, 32))
    return _Parts(levels, _odd_scales(x, _nibbles(x, 74, 8, 1), 1 / 8))


@_format("iq3_s", 256, 110)
def _iq3_s(x: Expr) -> _Parts:
    magnitudes = _lattice("iq3s", _points(_cut(x, 2, 64), _fields(_cut(x, 66, 8), 1)))
    levels = _with_signs(magnitudes, _cut(x, 74, 32))
    return _Parts(levels, _odd_scales(x, _nibbles(x, 106, 4, 1), 1))


def _in_eighths(points: Expr, lowers: Expr) -> Expr:
    """Ternary coordinates that move up by an eighth or, in the groups that `lowers` marks, down."""
    coordinates = _lattice("iq1s", points)
    groups = _grouped(coordinates, _width(coordinates) // _width(lowers)) * 8
    return _flat(where(ew.equal(_grouped(lowers, 1), 0), groups + 1, groups - 1))


@_format("iq1_s", 256, 50)
def _iq1_s(x: Expr) -> _Parts:
    words = _integers(x, 34, 8, 2)
    levels = _in_eighths(_points(_cut(x, 2, 32), _fields(words, 3, count=4)), words >> 15)
    return _Parts(levels, _odd_scales(x, words >> 12 & 7, 1 / 8))


@_format("iq1_m", 256, 56)
def _iq1_m(x: Expr) -> _Parts:
    """The block's own scale is spread over the top four bits of its last four words."""
    high, words = _nibbles(x, 32, 16, 1), _integers(x, 48, 4, 2)
    spread = words >> 12 << constant([0, 4, 8, 12], i32)
    scale = _as_half(ops.reduce(spread, ops.Reducer.SUM, [1], keep=True))
    factors = cast(_fields(words, 3, count=4) * 2 + 1, f32)
    return _Parts(_in_eighths(_points(_cut(x, 0, 32), high & 7), high >> 3), scale * factors / 8)
