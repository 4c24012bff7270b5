"""Choosing the layers that a microcontroller runs together by rows, to lower its peak of memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_LONGEST_CHAIN = 6
"""The most layers in a chain. It is one kernel, which like layers elsewhere cannot share."""


@dataclass(frozen=True)
class Step:
    """A kernel, in the order of the run.

    Attributes:
        size: The bytes of its result.
        last: The last step that reads that.
        ring: The bytes that would do instead, if the next step alone reads it and can go by rows.
    """

    size: int
    last: int
    ring: int | None


def passed_by_row(steps: Sequence[Step]) -> list[int]:
    """The fewest steps whose results must go through rings, for the least peak."""
    changes = [0] * (len(steps) + 1)
    for position, step in enumerate(steps):
        changes[position + 1] += step.size
        changes[max(step.last, position) + 1] -= step.size
    earlier = list(itertools.accumulate(changes))

    def chains(stop: int) -> Iterator[tuple[int, int]]:
        """Each first step of a chain that ends before `stop`, with the memory that is then live."""
        own = steps[stop - 1].size
        yield stop - 1, earlier[stop - 1] + own
        for start in reversed(range(max(stop - _LONGEST_CHAIN, 0), stop - 1)):
            if (ring := steps[start].ring) is None:
                return
            own += ring
            yield start, earlier[start] + own

    peaks = [0]
    for stop in range(1, len(steps) + 1):
        peaks.append(min(max(peaks[start], live) for start, live in chains(stop)))
    best: dict[int, tuple[int, ...]] = {0: ()}
    for stop in range(1, len(steps) + 1):
        fitting = [start for start, live in chains(stop) if live <= peaks[-1] and start in best]
        if fitting:
            best[stop] = min(((*best[s], *range(s, stop - 1)) for s in fitting), key=len)
    return list(best[len(steps)])
