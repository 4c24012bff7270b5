"""The table of element types."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ferrule.core import Atom
from ferrule.errors import IRError

Array = npt.NDArray[Any]
"""A NumPy array of any dtype."""


class Kind(enum.Flag):
    """Families of dtypes. An operator states what it accepts as a union of these."""

    BOOL = enum.auto()
    SIGNED = enum.auto()
    UNSIGNED = enum.auto()
    FLOAT = enum.auto()
    INTEGER = SIGNED | UNSIGNED
    NUMBER = INTEGER | FLOAT
    ANY = NUMBER | BOOL


class Specials(enum.Enum):
    """Which codes of a float format are not finite numbers."""

    IEEE = enum.auto()
    """The top exponent is for the infinities and NaN."""
    TOP_NAN = enum.auto()
    """The top code of either sign is NaN, and there is no infinity."""
    NEGATIVE_ZERO_NAN = enum.auto()
    """The code that would be -0.0 is NaN, and there is no infinity."""
    NONE = enum.auto()


@dataclass(frozen=True)
class FloatFormat:
    """The fields of a float. One with no mantissa is a power of two, with no sign and no zero."""

    exponent: int
    mantissa: int
    bias: int
    specials: Specials

    @property
    def magnitude_bits(self) -> int:
        """The number of bits below the sign."""
        return self.exponent + self.mantissa

    @property
    def is_short_f32(self) -> bool:
        """Whether a code is the leading bits of the `f32` that has its value."""
        return self.specials is Specials.IEEE and self.exponent == f32.format.exponent


class DType(Atom):
    """An element type. There is one object for each, so dtypes compare with `is`.

    Attributes:
        bits: The width of a value. One of under 8 bits lies in the low bits of a byte of its own.
        bytes: What an element takes in memory.
        is_narrow: Whether C has no such type, as for `f16`, `bf16` and `i4`.
        storage: What C sees: for a narrow dtype, the unsigned integer that holds its bits.
        compute: What arithmetic is done in. It holds every value exactly.
        name: How it prints, such as `f32`.
        key: The same as `name`.
        kind: Its family.
        numpy: The dtype of its arrays in NumPy.
        is_float: Whether it is a floating-point type, of any width.
        is_integer: Whether it is a signed or an unsigned integer.
        c_type: The type of an element in C.
    """

    _table: ClassVar[dict[str, DType]] = {}

    def __init__(
        self,
        name: str,
        kind: Kind,
        numpy: npt.DTypeLike,
        stored_as: str | DType,
        float_format: FloatFormat | None = None,
    ) -> None:
        """`stored_as` is a type of C, or the storage of a narrow dtype."""
        super().__init__(name)
        self.name = name
        self.kind = kind
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.is_float = kind is Kind.FLOAT
        self.is_integer = kind in Kind.INTEGER
        self.is_narrow = isinstance(stored_as, DType)
        self.storage: DType = stored_as if isinstance(stored_as, DType) else self
        self.compute: DType = (f32 if self.is_float else i32) if self.is_narrow else self
        self.c_type: str = stored_as if isinstance(stored_as, str) else stored_as.c_type
        self.bytes = self.numpy.itemsize
        self.bits: int = self._limits().bits if self.is_narrow else 8 * self.bytes
        self._format = float_format
        self._table[name] = self

    def _limits(self) -> Any:
        limits: Callable[[np.dtype[Any]], Any] = (
            ml_dtypes.finfo if self.is_float else ml_dtypes.iinfo
        )
        return limits(self.numpy)

    @classmethod
    def named(cls, name: str) -> DType:
        """The dtype that prints as `name`."""
        if name not in cls._table:
            raise IRError(f"unknown dtype {name!r}; the dtypes are {', '.join(cls._table)}")
        return cls._table[name]

    @classmethod
    def of(cls, numpy: npt.DTypeLike) -> DType:
        """The dtype whose arrays have this NumPy dtype, in either byte order."""
        wanted = np.dtype(numpy).newbyteorder("=")
        for dtype in cls._table.values():
            if dtype.numpy == wanted:
                return dtype
        raise IRError(f"tensors of {wanted} are not supported")

    @property
    def format(self) -> FloatFormat:
        """The widths of a float's exponent and mantissa, and its bias."""
        if self._format is None:
            raise IRError(f"expected a float dtype, got {self}")
        return self._format

    @functools.cached_property
    def finite_range(self) -> tuple[float, float]:
        """The least and the greatest finite value."""
        if self.kind is Kind.BOOL:
            return False, True
        limits, number = self._limits(), float if self.is_float else int
        return number(limits.min), number(limits.max)

    @property
    def has_infinity(self) -> bool:
        """Whether it holds both infinities."""
        return self.is_float and self.format.specials is Specials.IEEE

    @property
    def lowest(self) -> float:
        """The value that no other is below: the identity of `maximum`."""
        return -np.inf if self.has_infinity else self.finite_range[0]

    @property
    def highest(self) -> float:
        """The value that no other is above: the identity of `minimum`."""
        return np.inf if self.has_infinity else self.finite_range[1]

    def convert(self, x: Array) -> Array:
        """`x` in this dtype, with the very bits that generated code gives for `cast`."""
        source = DType.of(x.dtype)
        if source is self:
            return x
        with np.errstate(all="ignore"):
            if source.is_narrow:
                x = _widen(x, source)
            if self.is_narrow and self.is_float:
                return _round(_as_double(x), self)
            if source.is_float and self.is_integer:
                x = _truncate(x, self)
            return x.astype(self.numpy, copy=False)

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return DType.named, (self.name,)

    def __repr__(self) -> str:
        return self.name


def _widen(x: Array, source: DType) -> Array:
    wide = x.astype(source.compute.numpy)
    if not source.is_float or source.format.is_short_f32:
        return wide
    nan, fields = np.copysign(np.float32("nan"), wide), source.format
    if fields.specials is Specials.IEEE:
        payload = x.view(source.storage.numpy).astype(np.uint32) & (2**fields.mantissa - 1)
        shift = f32.format.mantissa - fields.mantissa
        nan = np.asarray(nan.view(np.uint32) | payload << shift).view(np.float32)
    return np.where(np.isnan(wide), nan, wide)


def _truncate(x: Array, to: DType) -> Array:
    wide, whole = x.astype(np.float64), to.compute.numpy
    above, below = wide >= float(to.highest), wide <= float(to.lowest)
    result = np.where(above | below | np.isnan(wide), 0, wide).astype(whole)
    result[above], result[below] = to.highest, to.lowest
    return result


SURPLUS_BITS = 11
"""How many more bits a 64-bit integer has than the significand of a double."""


def _as_double(x: Array) -> Array:
    """Exact, or else rounded to odd, which a second rounding to far fewer bits can't tell apart."""
    if x.dtype in (np.int64, np.uint64):
        dropped = x & (2**SURPLUS_BITS - 1)
        inexact = (np.abs(x.astype(np.float64)) >= 2.0**53) & (dropped != 0)
        x = np.where(inexact, (x - dropped) | 2**SURPLUS_BITS, x)
    return x.astype(np.float64)


def _round(x: Array, to: DType) -> Array:
    """Rounds here, since NumPy and ml_dtypes may round twice on the way from a double."""
    fields = to.format
    least_normal = 1 - fields.bias if fields.mantissa else -fields.bias
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, least_normal) - fields.mantissa)
    rounded = np.rint(x / step) * step
    if not fields.mantissa:
        rounded = np.where(x > 0, np.maximum(rounded, to.lowest), np.nan)
    invalid = np.copysign(0.0 if fields.specials is Specials.NONE else np.nan, x)
    return np.where(np.isnan(x), invalid, rounded).astype(np.float32).astype(to.numpy)


boolean = DType("bool", Kind.BOOL, np.bool_, "uint8_t")
"""The dtype of truth values, each of which takes a byte."""
i8 = DType("i8", Kind.SIGNED, np.int8, "int8_t")
i16 = DType("i16", Kind.SIGNED, np.int16, "int16_t")
i32 = DType("i32", Kind.SIGNED, np.int32, "int32_t")
"""The dtype of signed 32-bit integers, which wrap around."""
i64 = DType("i64", Kind.SIGNED, np.int64, "int64_t")
"""The dtype of signed 64-bit integers, which wrap around."""
u8 = DType("u8", Kind.UNSIGNED, np.uint8, "uint8_t")
u16 = DType("u16", Kind.UNSIGNED, np.uint16, "uint16_t")
u32 = DType("u32", Kind.UNSIGNED, np.uint32, "uint32_t")
u64 = DType("u64", Kind.UNSIGNED, np.uint64, "uint64_t")
f32 = DType("f32", Kind.FLOAT, np.float32, "float", FloatFormat(8, 23, 127, Specials.IEEE))
"""The dtype of single-precision floats."""
f64 = DType("f64", Kind.FLOAT, np.float64, "double", FloatFormat(11, 52, 1023, Specials.IEEE))
"""The dtype of double-precision floats."""

index = DType("index", Kind.SIGNED, np.int64, "int64_t")
"""The dtype of sizes and positions. No tensor holds it.

The other integers wrap around. This one is taken never to overflow, which lets the simplifier treat
it as a mathematical integer.
"""


def _narrow_float(name: str, numpy: npt.DTypeLike, fields: FloatFormat) -> DType:
    return DType(name, Kind.FLOAT, numpy, u8 if fields.magnitude_bits <= 8 else u16, fields)


_IEEE, _FN, _FNUZ = Specials.IEEE, Specials.TOP_NAN, Specials.NEGATIVE_ZERO_NAN
f16 = _narrow_float("f16", np.float16, FloatFormat(5, 10, 15, _IEEE))
bf16 = _narrow_float("bf16", ml_dtypes.bfloat16, FloatFormat(8, 7, 127, _IEEE))
f8e4m3fn = _narrow_float("f8e4m3fn", ml_dtypes.float8_e4m3fn, FloatFormat(4, 3, 7, _FN))
f8e4m3fnuz = _narrow_float("f8e4m3fnuz", ml_dtypes.float8_e4m3fnuz, FloatFormat(4, 3, 8, _FNUZ))
f8e5m2 = _narrow_float("f8e5m2", ml_dtypes.float8_e5m2, FloatFormat(5, 2, 15, _IEEE))
f8e5m2fnuz = _narrow_float("f8e5m2fnuz", ml_dtypes.float8_e5m2fnuz, FloatFormat(5, 2, 16, _FNUZ))
f8e8m0 = _narrow_float("f8e8m0", ml_dtypes.float8_e8m0fnu, FloatFormat(8, 0, 127, _FN))
f6e2m3 = _narrow_float("f6e2m3", ml_dtypes.float6_e2m3fn, FloatFormat(2, 3, 1, Specials.NONE))
f6e3m2 = _narrow_float("f6e3m2", ml_dtypes.float6_e3m2fn, FloatFormat(3, 2, 3, Specials.NONE))
f4e2m1 = _narrow_float("f4e2m1", ml_dtypes.float4_e2m1fn, FloatFormat(2, 1, 1, Specials.NONE))
i4 = DType("i4", Kind.SIGNED, ml_dtypes.int4, u8)
i2 = DType("i2", Kind.SIGNED, ml_dtypes.int2, u8)
u4 = DType("u4", Kind.UNSIGNED, ml_dtypes.uint4, u8)
u2 = DType("u2", Kind.UNSIGNED, ml_dtypes.uint2, u8)
