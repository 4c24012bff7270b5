"""The target for this machine, read from the compiler's predefined macros.

The macros say what the compiler will really emit, even for a CPU newer than it knows by name.
"""

from collections.abc import Collection

from ferrule.runtime.platform.cpus import cache_sizes
from ferrule.target.description import Target
from ferrule.target.features import features_in
from ferrule.target.named import FULL_WIDTH, NAMED_TARGETS

__all__ = ["architecture", "native_flags", "native_target"]

_NATIVE_FLAGS = {"x86_64": ("-march=native",), "aarch64": ("-mcpu=native",), "generic": ()}
_NEEDED_FOR_VECTORS = {
    "x86-64-v4": {"avx2", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "x86-64-v3": {"avx2"},
    "x86-64-v2": set(),
    "aarch64": {"neon"},
    "portable": set(),
}
"""Widest first, what the helpers in `csrc` need for the vector registers of each named target."""


def architecture(macros: Collection[str]) -> str:
    """The architecture that a compiler with these predefined macros builds for."""
    return next((arch for arch in ("x86_64", "aarch64") if f"__{arch}__" in macros), "generic")


def native_flags(arch: str) -> tuple[str, ...]:
    """The flags that make a compiler use all that this machine offers."""
    return _NATIVE_FLAGS[arch]


def native_target(macros: Collection[str]) -> Target:
    """This machine, given the macros that its compiler predefines under `native_flags`."""
    arch = architecture(macros)
    features, flags = features_in(macros, arch), native_flags(arch)
    like = next(
        NAMED_TARGETS[name]
        for name, needed in _NEEDED_FOR_VECTORS.items()
        if NAMED_TARGETS[name].arch in (arch, "generic") and needed <= features
    )
    if FULL_WIDTH in like.flags:
        flags += (FULL_WIDTH,)
    elif "avx512f" in features:
        # A part of AVX-512 would offer inline assembly registers that its instructions can't use.
        features = frozenset(name for name in features if not name.startswith("avx512"))
        flags += ("-mno-avx512f",)
    caches = cache_sizes()
    return Target(
        name="native",
        arch=arch,
        vector_bytes=like.vector_bytes,
        vector_registers=like.vector_registers,
        features=features,
        flags=flags,
        l1_bytes=caches.get(1) or like.l1_bytes,
        l2_bytes=caches.get(2) or like.l2_bytes,
    )
