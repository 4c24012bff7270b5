"""Digests of everything besides the model that decides what a build produces."""

import functools
import importlib.resources
import sys
from collections.abc import Iterator
from importlib.resources.abc import Traversable
from pathlib import Path

import numpy as np

from ferrule.target import Target
from ferrule.target.features import exact_flags
from ferrule.toolchain.cache import cache_key
from ferrule.toolchain.compiler import Compiler

__all__ = ["compiler_digest", "csrc_folder", "fingerprint", "lowering_digest"]

_PACKAGE = importlib.resources.files("ferrule")


def csrc_folder() -> Path:
    """Found through a file, since an editable install gives only files a real path."""
    return Path(str(_PACKAGE / "csrc" / "ferrule.h")).parent


@functools.cache
def compiler_digest(target: Target, compiler: Compiler) -> str:
    """All that an object file depends on, apart from its source and optimisation flags.

    The macros stand for what `-mtune=native` means here, so machines can share a cache.
    """
    program, flags = Path(compiler.command[0]).stat(), exact_flags(target)
    return cache_key(
        repr((compiler.command, program.st_size, program.st_mtime_ns, flags)),
        compiler.version,
        repr(compiler.macros(flags)),
        *_contents(_PACKAGE / "csrc"),
    )


def fingerprint(target: Target, compiler: Compiler) -> str:
    """Changes whenever the same model and options might compile to another library."""
    compiler.check_builds_for(target)
    return cache_key(lowering_digest(target), compiler_digest(target, compiler))


def lowering_digest(target: Target) -> str:
    """Changes whenever the same IR might lower to other loops."""
    description = {**vars(target), "features": sorted(target.features), "leader": None}
    return cache_key(repr(description), _package_digest(), np.__version__, sys.version)


@functools.cache
def _package_digest() -> str:
    return cache_key(*_contents(_PACKAGE))


def _contents(folder: Traversable) -> Iterator[str | bytes]:
    """The name and bytes of each source file, the Cython that extensions come from included."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_dir():
            yield from _contents(entry)
        elif entry.name.endswith((".py", ".pyx", ".pxi", ".c", ".h")):
            yield entry.name
            yield entry.read_bytes()
