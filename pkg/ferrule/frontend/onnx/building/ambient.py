"""State of the current import, which converters reach without being handed it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")


class Ambient(Generic[T]):
    """A value that a block sets for its own thread. Calling this gives the value."""

    def __init__(self, name: str) -> None:
        self._variable = ContextVar[T](name)

    def __call__(self) -> T:
        """The value of the innermost block."""
        return self._variable.get()

    @contextmanager
    def being(self, value: T) -> Iterator[T]:
        """A block in which it is `value`."""
        token = self._variable.set(value)
        try:
            yield value
        finally:
            self._variable.reset(token)
