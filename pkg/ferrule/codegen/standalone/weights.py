"""Linked weights: as arrays, which any compiler takes, or by `.incbin`, which is far quicker."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from ferrule.codegen.linkage import Linkage, Weights, needs_bits
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.storage import WEIGHT_ALIGNMENT
from ferrule.codegen.syntax import c_literal
from ferrule.ir import Array, DType, Module, PoolEntry, literal, show
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller

_MOST_BYTES_AS_ARRAYS = 1 << 18
_BYTES_IN_A_FILE = 1 << 22
"""A compiler takes about 80 times as much memory as the arrays that it reads."""


def has_caches(target: Target) -> bool:
    """Whether a target is large, and reads vectors that had better not cross a cache line."""
    return bool(target.vector_bytes) and not is_microcontroller(target)


def placement(module: Module, settings: Settings) -> Weights:
    """How the exported code reaches its constants."""
    if settings.weight_file:
        return Weights.MAPPED
    size = sum(array.nbytes for array in module.constants.values())
    large = has_caches(settings.target) and size > _MOST_BYTES_AS_ARRAYS
    return Weights.LINKED if large else Weights.ARRAYS


def declarations(linkage: Linkage) -> Iterator[str]:
    """What a file that uses the weights must know of them."""
    if linkage.weights is Weights.LINKED:
        yield f"extern const unsigned char {linkage.prefix}weights[];"
    for data in linkage.offsets if linkage.weights is Weights.ARRAYS else ():
        if needs_bits(data):
            dtype, length = data.type.dtype, data.array.size
            members = f"uint{dtype.bits}_t bits[{length}]; {dtype.c_type} values[{length}];"
            yield f"union {linkage.array_name(data)}_nan {{ {members} }};"
        yield f"extern {_declarator(linkage, data)}; /* {show(data.type)} */"


def array_files(linkage: Linkage, settings: Settings) -> dict[str, Iterable[str]]:
    """The lines of each file that defines arrays, which are made only as they are read."""
    files = itertools.groupby(linkage.offsets, lambda d: linkage.offsets[d] // _BYTES_IN_A_FILE)
    return {
        f"{linkage.prefix}weights{f'_{number + 1}' if number else ''}.c": _definitions(
            linkage, settings, list(members)
        )
        for number, (_, members) in enumerate(files)
    }


def _declarator(linkage: Linkage, data: PoolEntry) -> str:
    name = linkage.array_name(data)
    if needs_bits(data):
        return f"const union {name}_nan {name}"
    return f"const {data.type.dtype.c_type} {name}[{max(data.array.size, 1)}]"


def _definitions(linkage: Linkage, settings: Settings, members: list[PoolEntry]) -> Iterator[str]:
    # A kernel may read bytes four at a time.
    alignment = WEIGHT_ALIGNMENT if has_caches(settings.target) or linkage.units else 8
    attributes = [] if settings.target.is_portable else [f"aligned({alignment})"]
    attributes += [f'section("{settings.section}")'] if settings.section else []
    placed = f" __attribute__(({', '.join(attributes)}))" if attributes else ""
    yield from (f'#include "{linkage.prefix}weights.h"', "", "#include <math.h>")
    for data in members:
        braces = 2 if needs_bits(data) else 1
        yield from ("", f"{_declarator(linkage, data)}{placed} = {'{' * braces}")
        elements, each = _elements(data), 6 if data.type.dtype.bytes >= 4 else 12
        for start in range(0, len(elements), each):
            yield f"    {', '.join(elements[start : start + each])},"
        yield f"{'}' * braces};"


def _elements(data: PoolEntry) -> list[str]:
    dtype, flat = data.type.dtype, data.array.ravel()
    if needs_bits(data) or dtype.is_narrow:
        return [f"{bits:#x}u" for bits in flat.view(f"u{dtype.bytes}").tolist()] or ["0"]
    return _numbers(flat, dtype) or ["0"]


def _numbers(flat: Array, dtype: DType) -> list[str]:
    if dtype.is_float and np.isfinite(flat).all():
        suffix = "f" if dtype.bits == 32 else ""
        return [text + suffix for text in flat.astype(str).tolist()]
    spelled = {value: c_literal(literal(value, dtype)) for value in np.unique(flat).tolist()}
    # 0.0 and -0.0 are one key.
    return [repr(v) if v == 0 and dtype.is_float else spelled[v] for v in flat.tolist()]
