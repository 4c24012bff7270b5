"""The reasons why a valid model cannot be compiled, gathered to be reported at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ferrule.errors import UnsupportedError

_MOST_REASONS_SHOWN = 50


class RankInputError(UnsupportedError):
    """A rank or a choice of axes depends on `inputs` of the model, which hold nothing else."""

    def __init__(self, message: str, inputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.inputs = tuple(inputs)


class RefusedModelError(UnsupportedError):
    """All that stops a model.

    Attributes:
        reasons: For each reason, the nodes, inputs or initializers that it applies to.
        rank_inputs: The inputs that must be constants because they decide a rank or axes.
    """

    reasons: dict[str, list[str]]
    rank_inputs: tuple[str, ...]


class Interruption(Exception):  # noqa: N818
    """Ends a node's conversion early, through no fault of the node or of its converter."""


class BlockedError(Interruption):
    """A value is missing because of a refusal that is already recorded."""


class Refusals:
    """Records refusals, so that the import can go on and find the others."""

    def __init__(self) -> None:
        self._reasons: dict[str, list[str]] = {}
        self._rank_inputs: dict[str, None] = {}
        self._is_raising = False

    @contextmanager
    def raising(self) -> Iterator[None]:
        """A block that only tries something, so that a refusal ends all of it and is not kept."""
        before, self._is_raising = self._is_raising, True
        try:
            yield
        finally:
            self._is_raising = before

    @contextmanager
    def at(self, place: object) -> Iterator[None]:
        """A block that a refusal ends early."""
        try:
            yield
        except BlockedError:
            if self._is_raising:
                raise
        except UnsupportedError as error:
            if self._is_raising:
                raise
            self._reasons.setdefault(str(error), []).append(str(place))
            if isinstance(error, RankInputError):
                self._rank_inputs.update(dict.fromkeys(error.inputs))

    def raise_any(self) -> None:
        """Raises `RefusedModelError` if anything was refused."""
        if not self._reasons:
            return
        lines = [f"  {describe(reason, places)}" for reason, places in self._reasons.items()]
        if len(lines) > _MOST_REASONS_SHOWN:
            lines[_MOST_REASONS_SHOWN:] = ["  and more, which `ferrule check` lists"]
        error = RefusedModelError("\n".join(["the model cannot be compiled:", *lines]))
        error.reasons, error.rank_inputs = self._reasons, tuple(self._rank_inputs)
        raise error


def describe(reason: str, places: Sequence[str]) -> str:
    """One line for a reason and all that it applies to."""
    others = f" and {len(places) - 1} more" if len(places) > 1 else ""
    return f"{places[0]}{others}: {reason}"
