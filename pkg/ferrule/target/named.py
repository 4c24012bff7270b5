"""Targets that mean the same on every machine. Their caches are the family's smallest."""

from collections.abc import Mapping
from dataclasses import replace

from ferrule.target.description import Target
from ferrule.target.embedded import EMBEDDED_TARGETS

__all__ = ["FULL_WIDTH", "NAMED_TARGETS"]

FULL_WIDTH = "-mprefer-vector-width=512"
"""Without this, Clang splits 64-byte vectors in two, and a register tile spills."""

_KIB = 1024
_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2", "popcnt"})
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}

_X86_64_V2 = Target(
    name="x86-64-v2",
    arch="x86_64",
    vector_bytes=16,
    vector_registers=16,
    features=_V2,
    flags=("-march=x86-64-v2",),
    l1_bytes=32 * _KIB,
    l2_bytes=256 * _KIB,
)
_X86_64_V3 = replace(
    _X86_64_V2, name="x86-64-v3", vector_bytes=32, features=_V3, flags=("-march=x86-64-v3",)
)
_X86_64_V4 = Target(
    name="x86-64-v4",
    arch="x86_64",
    vector_bytes=64,
    vector_registers=32,
    features=_V4,
    flags=("-march=x86-64-v4", FULL_WIDTH),
    l1_bytes=32 * _KIB,
    l2_bytes=1024 * _KIB,
)
_AARCH64 = Target(
    name="aarch64",
    arch="aarch64",
    vector_bytes=16,
    vector_registers=32,
    features=frozenset({"neon", "fma"}),
    flags=("-march=armv8-a",),
    l1_bytes=32 * _KIB,
    l2_bytes=512 * _KIB,
)


def _x86_with(base: Target, suffix: str, *features: str) -> Target:
    flags = (*base.flags, *(f"-m{feature}" for feature in features))
    name = f"{base.name}-{suffix}"
    return replace(base, name=name, features=base.features.union(features), flags=flags)


def _armv8_2_with(*features: str) -> Target:
    return replace(
        _AARCH64,
        name=f"aarch64-{features[-1]}",
        features=_AARCH64.features.union({"crc", "lse", "rdm"}, features),
        flags=("+".join(["-march=armv8.2-a", *features]),),
    )


NAMED_TARGETS: Mapping[str, Target] = {
    target.name: target
    for target in (
        _X86_64_V2,
        _X86_64_V3,
        _x86_with(_X86_64_V3, "vnni", "avxvnni"),
        _X86_64_V4,
        _x86_with(_X86_64_V4, "vnni", "avx512vnni"),
        _x86_with(_X86_64_V4, "bf16", "avx512vnni", "avx512bf16"),
        _AARCH64,
        _armv8_2_with("dotprod"),
        _armv8_2_with("dotprod", "bf16"),
        *EMBEDDED_TARGETS,
        Target(
            name="portable",
            arch="generic",
            vector_bytes=0,
            vector_registers=16,
            features=frozenset(),
            flags=(),
            l1_bytes=32 * _KIB,
            l2_bytes=256 * _KIB,
        ),
    )
}
