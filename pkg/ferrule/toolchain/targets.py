"""From what a user calls a target to the targets of a library."""

from collections.abc import Sequence
from typing import TypeAlias

from ferrule.errors import BuildError, InputError
from ferrule.target import NAMED_TARGETS, Target
from ferrule.target.families import FAMILIES, best_first
from ferrule.target.features import exact_flags
from ferrule.toolchain.compiler import Compiler, resolve_target

__all__ = ["Targets", "resolve_targets"]

Targets: TypeAlias = str | Target | Sequence[str | Target]


def resolve_targets(targets: Targets, compiler: Compiler) -> list[Target]:
    """The targets that a name, a family or a list stands for, in the order to try them in."""
    listed = list(targets) if isinstance(targets, list | tuple) else [targets]
    if not listed:
        raise InputError("the list of targets is empty")
    found = [target for item in listed for target in _members(item, compiler)]
    if len(architectures := sorted({target.arch for target in found} - {"generic"})) > 1:
        raise InputError(
            f"one library cannot be for {' and '.join(architectures)}: compile once for each"
        )
    return best_first(found)


def _members(name: object, compiler: Compiler) -> list[Target]:
    if not isinstance(name, str | Target):
        raise InputError(f"a target is a name or a Target, got {name!r}")
    if name not in FAMILIES:
        return [resolve_target(name, compiler)]
    oldest, *newer = (NAMED_TARGETS[member] for member in FAMILIES[str(name)])
    return [oldest, *(target for target in newer if _knows(compiler, target))]


def _knows(compiler: Compiler, target: Target) -> bool:
    """Whether the compiler takes a target's flags. It may be older than a family's newest CPUs."""
    try:
        compiler.macros(exact_flags(target))
    except BuildError:
        return False
    return True
