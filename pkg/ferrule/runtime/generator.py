"""The state from which runs draw random numbers."""

import os
import weakref
from numbers import Integral
from typing import Any

from ferrule.errors import InputError
from ferrule.runtime._native import ffi

__all__ = ["Generator"]

_SEED_BYTES = 8


class Generator:
    """A seed, and a count of the runs since it was set. Threads may share it.

    Until a seed is chosen it has one from the system, and each copy, pickle and forked process gets
    another. After that they all go on with the same sequence.

    Attributes:
        native: The `ferrule_generator *` for a workspace, which each run advances.
    """

    def __init__(self, seed: int | None = None, runs: int = 0) -> None:
        self.native = ffi.new("ferrule_generator *")
        self.seed(seed)
        self.native.runs = runs

    def seed(self, seed: int | None) -> None:
        """Starts a sequence, which for None cannot be foreseen."""
        if seed is None:
            _unseeded.add(self)
            self._seed, self.native.seed = None, _entropy()
        elif isinstance(seed, Integral) and 0 <= int(seed) < 256**_SEED_BYTES:
            _unseeded.discard(self)
            self._seed = self.native.seed = int(seed)
        else:
            raise InputError(f"a seed is an integer from 0 to 2**64 - 1, or None, got {seed!r}")
        self.native.runs = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return Generator, (self._seed, self.native.runs)


def _entropy() -> int:
    return int.from_bytes(os.urandom(_SEED_BYTES))


def _part_from_parent() -> None:
    for generator in _unseeded:
        generator.native.seed = _entropy()


_unseeded: weakref.WeakSet[Generator] = weakref.WeakSet()
os.register_at_fork(after_in_child=_part_from_parent)
