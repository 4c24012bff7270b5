"""The keys of a model's random nodes, which differ by node, by run and by step of a loop."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ferrule.ir import Expr, constant
from ferrule.ir.dtypes import u64
from ferrule.ops.random import RandomKey

_numbers: ContextVar[Iterator[int]] = ContextVar("numbers of random nodes")
_steps: ContextVar[tuple[Expr, ...]] = ContextVar("steps of the open loops", default=())


@contextmanager
def numbering_draws() -> Iterator[None]:
    """A block in which one model is imported."""
    token = _numbers.set(itertools.count())
    try:
        yield
    finally:
        _numbers.reset(token)


@contextmanager
def drawing_at(step: Expr) -> Iterator[None]:
    """A block in which a loop's body is converted, given the number of its step."""
    token = _steps.set((*_steps.get(), step))
    try:
        yield
    finally:
        _steps.reset(token)


def next_key(seed: float | None) -> Expr:
    """The random key of the node that is being converted.

    It is mixed from the run's seed and the node's number, or from the node's own `seed` instead.
    """
    identity = next(_numbers.get()) if seed is None else int.from_bytes(struct.pack(">d", seed))
    return RandomKey(uses_seed=seed is None)(constant(identity, u64), *_steps.get())
