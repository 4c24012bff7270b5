"""The description of a CPU that kernels are generated for."""

from __future__ import annotations

from dataclasses import dataclass, field

from ferrule.errors import UnsupportedError

__all__ = ["Target"]


@dataclass(frozen=True)
class Target:
    """A CPU, as far as the cost models and the C compiler need to know it."""

    name: str
    """What messages and a saved model call it."""
    arch: str
    """`x86_64`, `aarch64`, `arm`, or `generic` for code that assumes no architecture."""
    vector_bytes: int
    """The width of a vector register, or 0 for scalar code."""
    vector_registers: int
    """How many registers a tile may fill. For scalar code, the floating-point registers."""
    features: frozenset[str]
    """Every extension that code built with `flags` may use. Loading checks the CPU for each."""
    flags: tuple[str, ...]
    """The C compiler's options that turn on `features`."""
    l1_bytes: int
    """The size of one core's first-level data cache. Kernels are blocked to fit it."""
    l2_bytes: int
    """The size of one core's second-level cache."""
    leader: Target | None = field(default=None, repr=False)
    """Private: in a library with several variants, the target whose weights this one shares."""

    def __post_init__(self) -> None:
        if self.vector_bytes not in (0, 16, 32, 64):
            raise UnsupportedError(
                f"target {self.name!r}: vector_bytes must be 0, 16, 32 or 64, "
                f"got {self.vector_bytes}"
            )

    def lanes(self, bits: int) -> int:
        """How many elements of this width fill a register; 1 for scalar code."""
        return max(1, self.vector_bytes * 8 // bits)

    @property
    def for_weights(self) -> Target:
        """Private: the target that decides the weights' values, as opposed to their order."""
        return self.leader or self

    @property
    def is_portable(self) -> bool:
        """Whether code is standard C, which a compiler may vectorise for any CPU."""
        return self.arch == "generic" and not self.vector_bytes

    @property
    def has_fma(self) -> bool:
        """Whether a fused multiply-add is one instruction, rather than a slow library call."""
        return "fma" in self.features
