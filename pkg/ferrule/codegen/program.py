"""What code generation hands to the toolchain."""

import re
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from ferrule.runtime.manifest import Manifest
from ferrule.target import Target

__all__ = ["Program", "SourceFile"]


@dataclass(frozen=True)
class SourceFile:
    """A translation unit or, if its name ends in `.h`, a header for the others to include."""

    name: str
    text: str
    hot: bool
    """Whether a run spends its time here. Cold files are optimised less, to build sooner."""
    flags: tuple[str, ...] = ()
    """For the compiler, beyond the target's. Paths in these must be absolute."""
    outside: bool = False
    """Whether a backend or a user wrote it."""
    target: Target | None = None
    """The CPU that it is compiled for, if that is not the whole build's."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name, re.ASCII):
            raise ValueError(f"{self.name!r} is not a plain file name")

    @property
    def is_header(self) -> bool:
        return self.name.endswith(".h")


@dataclass(frozen=True, eq=False)
class Program:
    """All that it takes to build a model's library."""

    sources: tuple[SourceFile, ...]
    constants: tuple[tuple[int, NDArray[Any]], ...]
    """Each array with its byte offset in the weight blob. They do not overlap; gaps are zero."""
    manifest: Manifest
    link_flags: tuple[str, ...] = ()
    """Paths in these must be absolute, as the linker runs in a folder of its own."""
    fallbacks: tuple[Manifest, ...] = ()
    """The manifests of the variants that are tried next, on a CPU that lacks a feature."""
    aliases: tuple[str, ...] = ()
    """More names for `ferrule_functions`."""

    def __post_init__(self) -> None:
        if len({source.name for source in self.sources}) != len(self.sources):
            raise ValueError("two source files have the same name")

    @property
    def is_all_generated(self) -> bool:
        """Whether it has no outside code, so that only Ferrule is to blame if it is not valid C."""
        return not (self.link_flags or any(source.outside for source in self.sources))
