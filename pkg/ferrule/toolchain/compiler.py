"""Finds the C compiler, and asks it what it can build."""

import difflib
import functools
import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ferrule.errors import BuildError, UnsupportedError
from ferrule.target import NAMED_TARGETS, Target, architecture, native_flags, native_target
from ferrule.target.embedded import is_32_bit
from ferrule.target.families import FAMILIES
from ferrule.target.features import exact_flags, possible_features

__all__ = ["Compiler", "resolve_target"]

_ADVICE = (
    "Install GCC or Clang (`apt install gcc` on Debian and Ubuntu, `dnf install gcc` on Fedora), "
    "or set CC to one that is installed."
)
_OLDEST_GCC = 9
"""The first with `__builtin_convertvector`, which all vector code uses."""


@dataclass(frozen=True)
class Compiler:
    """A GCC-compatible driver. It is asked each question once a process."""

    command: tuple[str, ...]

    @classmethod
    def find(cls) -> Self:
        """`CC`, split as a shell would split it, or else `cc`."""
        setting = os.environ.get("CC", "")
        try:
            program, *arguments = shlex.split(setting) or ["cc"]
        except ValueError as error:
            raise BuildError(f"CC={setting!r} is not a command: {error}") from error
        path = shutil.which(program)
        if path is None:
            origin = ", named by CC," if setting.strip() else ""
            raise BuildError(f"the C compiler {program!r}{origin} was not found. {_ADVICE}")
        # Links are not followed: ccache and Clang act on the name that they are called by.
        return cls((str(Path(path).absolute()), *arguments))

    @property
    def version(self) -> str:
        return _ask((*self.command, "--version"))

    @property
    def arch(self) -> str:
        return architecture(self.macros(()))

    def macros(self, flags: tuple[str, ...]) -> Mapping[str, str]:
        """The macros that it predefines under these flags."""
        return _macros((*self.command, *flags))

    def emitted_features(self, target: Target) -> frozenset[str]:
        """What a CPU needs for the target's code. Flags in `CC` may add to the target's own."""
        return target.features | possible_features(self.macros(exact_flags(target)), self.arch)

    def check_builds_for(self, target: Target) -> None:
        if is_32_bit(target):
            raise UnsupportedError(
                f"target {target.name!r} cannot load a library: export the model as C, with "
                "`ferrule export` or `ferrule.export_c`"
            )
        if target.arch not in ("generic", self.arch):
            raise BuildError(
                f"target {target.name!r} is for {target.arch}, but {shlex.join(self.command)} "
                f"builds for {self.arch}: set CC to a cross compiler, such as "
                f"{target.arch}-linux-gnu-gcc"
            )
        macros = self.macros(())
        release = int(macros.get("__GNUC__", _OLDEST_GCC))
        # Clang claims to be GCC 4.
        if target.vector_bytes and release < _OLDEST_GCC and "__clang__" not in macros:
            raise BuildError(
                f"target {target.name!r} needs GCC {_OLDEST_GCC} or later, or Clang, but "
                f"{shlex.join(self.command)} is GCC {release}: set CC to a newer compiler"
            )


def resolve_target(target: str | Target, compiler: Compiler | None = None) -> Target:
    """The target that a user named. Only `native` needs a compiler."""
    if isinstance(target, Target):
        return target
    if target == "native":
        return _native(compiler or Compiler.find())
    if isinstance(target, list | tuple) or target in FAMILIES.keys() - NAMED_TARGETS.keys():
        raise UnsupportedError(
            f"target {target!r} stands for several CPUs, which only a library can hold: use "
            "`ferrule compile` or `ferrule.compile`, or export each target under a name of its own"
        )
    if target in NAMED_TARGETS:
        return NAMED_TARGETS[target]
    names = list(dict.fromkeys(["native", *FAMILIES, *NAMED_TARGETS]))
    near = difflib.get_close_matches(str(target), names, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise UnsupportedError(f"unknown target {target!r}.{hint} The targets are {', '.join(names)}.")


@functools.cache
def _native(compiler: Compiler) -> Target:
    return native_target(compiler.macros(native_flags(compiler.arch)))


@functools.cache
def _macros(command: tuple[str, ...]) -> Mapping[str, str]:
    lines = _ask((*command, "-dM", "-E", "-x", "c", os.devnull)).splitlines()
    definitions = (line.removeprefix("#define ").partition(" ") for line in sorted(lines))
    return {name: value for name, _, value in definitions}


@functools.cache
def _ask(command: tuple[str, ...]) -> str:
    try:
        result = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", check=False
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]!r}: {error.strerror}. {_ADVICE}") from error
    if result.returncode != 0:
        raise BuildError(
            f"the C compiler failed with status {result.returncode}\n"
            f"command: {shlex.join(command)}\n{result.stderr}".rstrip()
        )
    return result.stdout
