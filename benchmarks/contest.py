"""Checks and times the engines side by side, on one case at one thread count."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from benchmarks.accuracy import Check, MismatchError
from benchmarks.child import Child, ChildError, Remote
from benchmarks.engines import FERRULE, Setup
from benchmarks.results import Row
from benchmarks.timing import Runner, Timing

T = TypeVar("T")


class Fallible(Protocol):
    failures: list[str]


@dataclass
class Entrant:
    setup: Setup
    row: Row
    digest: str | None = None
    """Of the outputs on the timed feed."""
    rounds: list[float] = field(default_factory=list)


@contextmanager
def recording_failure(row: Fallible) -> Iterator[None]:
    try:
        yield
    except (ChildError, MismatchError) as error:
        row.failures.append(str(error))


def taking_turns(entrants: list[T], rounds: int) -> Iterator[T]:
    """Each entrant once a round. Who goes first rotates, to spread any drift of the machine."""
    for index in range(rounds):
        first = index % max(len(entrants), 1)
        yield from entrants[first:] + entrants[:first]


def hold_contest(
    setups: Sequence[Setup], check: Check, other_sizes: Mapping[str, Check], rounds: int
) -> list[Entrant]:
    """Returns each engine's quickest setup. Only one process is ever awake."""
    entrants = [Entrant(s, Row(s.engine, s.threads, fixed_dims=bool(s.dims))) for s in setups]
    feed = check.feeds[0]
    with ExitStack() as children:
        running = []
        for entrant in entrants:
            with recording_failure(entrant.row):
                child = children.enter_context(Child())
                runner = Remote(child, partial(Runner, entrant.setup, feed))
                entrant.row.error = _error(runner, check)
                outputs = runner.call(Runner.run, feed)
                entrant.digest = hashlib.sha256(b"".join(a.tobytes() for a in outputs)).hexdigest()
                running.append((entrant, runner))

        for entrant, runner in taking_turns(running, rounds):
            if not entrant.row.failures:
                with recording_failure(entrant.row):
                    entrant.rounds.append(runner.call(Runner.time_round))

        for entrant, runner in running:
            if not entrant.row.failures:
                entrant.row.timing = Timing.of(entrant.rounds)
                if entrant.setup.engine == FERRULE:
                    _check_other_sizes(entrant.row, runner, other_sizes)

    return [
        min((entrant for entrant in entrants if entrant.setup.engine == engine), key=_seconds)
        for engine in dict.fromkeys(setup.engine for setup in setups)
    ]


def _error(runner: Remote[Runner], check: Check) -> float:
    return check.error(lambda feed: runner.call(Runner.run, feed))


def _check_other_sizes(row: Row, runner: Remote[Runner], checks: Mapping[str, Check]) -> None:
    for size, check in checks.items():
        try:
            row.errors_at_other_sizes[size] = _error(runner, check)
        except (ChildError, MismatchError) as error:
            row.failures.append(f"at {size}: {error}")


def _seconds(entrant: Entrant) -> float:
    return entrant.row.timing.median if entrant.row.timing else math.inf
