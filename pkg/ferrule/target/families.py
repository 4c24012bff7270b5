"""Several targets in one library, which picks among them when it is loaded."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ferrule.target.description import Target
from ferrule.target.features import BASELINE_FLAGS
from ferrule.target.named import NAMED_TARGETS

__all__ = [
    "BFLOAT16_FEATURES",
    "BYTE_FEATURES",
    "FAMILIES",
    "baseline",
    "best_first",
    "without_unused",
]

FAMILIES: Mapping[str, tuple[str, ...]] = {
    "x86-64": (
        "x86-64-v2",
        "x86-64-v3",
        "x86-64-v3-vnni",
        "x86-64-v4",
        "x86-64-v4-vnni",
        "x86-64-v4-bf16",
    ),
    "aarch64": ("aarch64", "aarch64-dotprod", "aarch64-bf16"),
}
"""The named targets that each name stands for in a library, the oldest first."""

BYTE_FEATURES = frozenset({"avxvnni", "avx512vnni", "dotprod", "crc", "lse", "rdm"})
"""The features that serve only products of bytes, with those that come along with Arm's."""
BFLOAT16_FEATURES = frozenset({"avx512bf16", "bf16"})


def baseline(arch: str) -> Target:
    """Scalar code for every CPU of an architecture, whatever the compiler's default is."""
    return replace(NAMED_TARGETS["portable"], name="baseline", flags=BASELINE_FLAGS[arch])


def best_first(targets: Collection[Target]) -> list[Target]:
    """The distinct targets, in the order in which a library tries them: widest and newest first."""
    return sorted(dict.fromkeys(targets), key=lambda t: (-t.vector_bytes, -len(t.features)))


def without_unused(targets: Sequence[Target], unused: Collection[str]) -> list[Target]:
    """`targets`, less any that differs from a lesser one only by features that are `unused`."""

    def adds_nothing(target: Target, lesser: Target) -> bool:
        is_alike = (target.vector_bytes, target.l2_bytes) == (lesser.vector_bytes, lesser.l2_bytes)
        added = target.features - lesser.features
        return is_alike and lesser.features < target.features and added.issubset(unused)

    return [t for t in targets if not any(adds_nothing(t, other) for other in targets)]
