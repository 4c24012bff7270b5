"""The small parts of C: names, types, literals and comments."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager

from ferrule.ir import BufferType, Literal, ScalarType, Type, boolean, f32, index
from ferrule.ir.names import identifier

_KEYWORDS = """
alignas alignof and asm auto bool break case catch char class const constexpr continue default
delete do double else enum explicit extern false float for friend goto if inline int linux long
namespace new not nullptr operator or private protected public register restrict return short
signed sizeof static struct switch template this throw true try typedef typeof union unix unsigned
using virtual void volatile while xor and_eq bitand bitor compl concept const_cast consteval
constinit co_await co_return co_yield decltype dynamic_cast export mutable noexcept not_eq or_eq
reinterpret_cast requires static_assert static_cast thread_local typeid typename xor_eq
"""
_LIBRARY = """
abs acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp10 exp2
expm1 fabs fdim finite floor fma fmax fmin fmod fpclassify frexp gamma hypot ilogb isfinite isinf
isnan isnormal j0 j1 jn ldexp lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan
nearbyint nextafter nexttoward pow remainder remquo rint round scalb scalbln scalbn signbit signgam
significand sin sincos sinh sqrt tan tanh tgamma trunc y0 y1 yn
"""
_OTHERS = """
args bcmp bcopy begin bzero closure context dims end ffs ffsl ffsll main rindex sizes states status
stpcpy stpncpy worker workers arena_bytes axis_number block_number element_count heap_blocks state
tensors
"""
_RESERVED = frozenset(
    (
        *f"{_KEYWORDS} {_OTHERS}".split(),
        *(name + suffix for name in _LIBRARY.split() for suffix in ("", "f", "l")),
    )
)
# Macros and typedefs of the standard headers, and the helpers of our own.
_MAY_CLASH = re.compile(
    r"[A-Z][A-Z0-9_]+$|.*_t$|(ferrule|bool|index|mem|str(?!id|ip)|M_|b?[fiu]\d+)"
)


class CNamer:
    """Makes distinct C identifiers out of any text. One can be used again once its scope ends."""

    def __init__(self, taken: Container[str] = ()) -> None:
        self._taken = taken
        self._own: dict[str, str] = {}
        self._repeats: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        """An unused identifier that resembles `hint`."""
        stem = identifier(hint)[:48]
        stem = f"the_{stem}_" if _MAY_CLASH.match(stem) else stem
        while True:
            self._repeats[stem] += 1
            name = stem if self._repeats[stem] == 1 else f"{stem}_{self._repeats[stem]}"
            if name not in self._own and name not in self._taken and name not in _RESERVED:
                self._own[name] = stem
                return name

    @contextmanager
    def scope(self) -> Iterator[None]:
        """A block whose names are free again after it."""
        outer = len(self._own)
        yield
        while len(self._own) > outer:
            self._repeats[self._own.popitem()[1]] -= 1


def helper_prefix(type_: ScalarType) -> str:
    """What the names of a type's helper functions start with, such as `f32x16`."""
    name = "i64" if type_.dtype is index else type_.dtype.name
    return f"{name}x{type_.lanes}" if type_.lanes > 1 else name


def c_type(type_: Type) -> str:
    """The C type of a value."""
    if isinstance(type_, ScalarType):
        return helper_prefix(type_) if type_.lanes > 1 else type_.dtype.c_type
    assert isinstance(type_, BufferType)
    pointee, const = c_type(type_.element), "" if type_.writable else "const "
    return f"{pointee}{const}*" if pointee.endswith("*") else f"{const}{pointee} *"


def declaration(type_: Type, name: str, *, const: bool = False, restrict: bool = False) -> str:
    """Declares `name`."""
    spelled = c_type(type_)
    if spelled.endswith("*"):
        return f"{spelled}restrict {name}" if restrict else f"{spelled}{name}"
    return f"const {spelled} {name}" if const else f"{spelled} {name}"


def c_literal(node: Literal) -> str:
    """A constant with the literal's exact value."""
    dtype, value = node.dtype, node.value
    if dtype.is_float:
        if not math.isfinite(value):
            sign = "-" if math.copysign(1, value) < 0 else ""
            text = sign + ("NAN" if math.isnan(value) else "INFINITY")
            return text if dtype is f32 else f"(double){text}"
        return f"{dtype.numpy.type(value)!s}{'f' if dtype is f32 else ''}"
    if dtype is boolean or abs(value) < 2**31:
        return str(int(value))
    if value == dtype.lowest:
        return f"INT{dtype.bits}_MIN"
    return f"{dtype.c_type[:-2].upper()}_C({value})"


def c_string(text: str) -> str:
    """A string literal that holds any text in UTF-8, with no trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    data = text.encode(errors="replace")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in data) + '"'


def comment(text: str, indent: str = "") -> list[str]:
    """A block comment that holds any text, as printable ASCII that can't end it or splice lines."""
    safe = ascii(text)[1:-1].replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")
    lines = textwrap.wrap(safe, 94 - len(indent)) or [""]
    lines = [line + "." * line.endswith("\\") for line in lines]
    lines[-1] += " */"
    return [f"{indent}{' * ' if n else '/* '}{line}" for n, line in enumerate(lines)]


def wrapped(head: str, items: list[str], tail: str, indent: str = "") -> list[str]:
    """`head(items)tail`, broken between items to fit the page."""
    lines, hanging = [f"{indent}{head}("], indent + " " * min(len(head) + 1, 28)
    for position, item in enumerate(items):
        text = item + ("," if position < len(items) - 1 else "")
        if position and len(lines[-1]) + len(text) + len(tail) + 2 > 100:
            lines.append(hanging + text)
        else:
            lines[-1] += f" {text}" if position else text
    lines[-1] += f"){tail}"
    return lines


def table(head: str, items: list[str]) -> list[str]:
    """The definition of an array, with as many items to a line as fit."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > 94:
            lines.append("")
        lines[-1] += f" {item},"
    return [f"{head} = {{", *(f"   {line}" for line in lines), "};"]


_PAGE = 100
_BREAK = re.compile(r"[(\[{]|[)\]}]|, | (?:&&|\|\||[?:=]|[-+]|[*/%]) ")
_RELUCTANCE = {" + ": 0.3, " - ": 0.3, " * ": 0.6, " / ": 0.6, " % ": 0.6, " = ": 0.9}


def fitted(lines: Iterable[str]) -> Iterator[str]:
    """`lines`, with code that is too long broken where it is least deeply nested."""
    for line in lines:
        hanging = " " * (len(line) - len(line.lstrip()) + 4)
        is_code = not line.lstrip().startswith(("/*", "* ", "#")) and '"' not in line
        while is_code and len(line) > _PAGE and (place := _best_break(line, len(hanging) + 16)):
            yield line[:place].rstrip()
            line = hanging + line[place:]
        yield line


def _best_break(line: str, earliest: int) -> int | None:
    depth, best = 0, (math.inf, 0)
    for found in _BREAK.finditer(line, 0, _PAGE + 1):
        if len(found[0]) == 1:
            depth += 1 if found[0] in "([{" else -1
        elif found.end() > earliest:
            best = min(best, (depth + _RELUCTANCE.get(found[0], 0), -found.end()))
    return -best[1] or None
