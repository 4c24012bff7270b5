"""What the user chose for an export."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ferrule.errors import InputError
from ferrule.target import Target

MOST_THREADS = 256
# Prefixes that would give a file the name of a standard header, or a kernel that of a helper.
_TAKEN = re.compile(
    r"(ferrule.*|(bool|byte|[fiu]\d+)(x\d+)?(_.*)?|assert|complex|ctype|errno|features|fenv|float"
    r"|inttypes|limits|locale|math|pthread|sched|semaphore|setjmp|signal|std(arg|atomic|bool|def"
    r"|int|io|lib)|strings?|threads|time|unistd|wchar)",
    re.IGNORECASE,
)


def is_prefix(name: object) -> bool:
    """Whether `name` can start every file and symbol of a model."""
    is_word = isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name)
    return bool(is_word) and not _TAKEN.fullmatch(str(name))


@dataclass(frozen=True)
class Settings:
    """The options of `ferrule.export_c` that shape the C."""

    name: str
    target: Target
    threads: int
    weight_file: bool
    allocator: bool
    section: str | None
    quantized: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    """The scale and the zero point of each input and output that `quantized_io` made bytes."""

    def __post_init__(self) -> None:
        if not is_prefix(self.name):
            raise InputError(
                f"name must be a C identifier that neither C nor Ferrule uses, got {self.name!r}"
            )
        if not (isinstance(self.threads, int) and 1 <= self.threads <= MOST_THREADS):
            raise InputError(f"threads must be from 1 to {MOST_THREADS}, got {self.threads!r}")
        if self.section is not None and not re.fullmatch(r"[\w.]+", self.section, re.ASCII):
            raise InputError(f"section takes letters, digits, '_' and '.', got {self.section!r}")
        if self.section is not None and self.weight_file:
            raise InputError("weights in a file have no section: use weights='linked'")
