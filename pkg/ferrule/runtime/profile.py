"""Where a run's time goes."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ferrule.runtime.manifest import Step

__all__ = ["KernelProfile"]


@dataclass(frozen=True)
class KernelProfile:
    """One place at which the model calls a kernel. The figures are totals over one run.

    Attributes:
        kernel: The kernel's name. Layers of one shape share a kernel.
        nodes: The ONNX nodes, or the lines of source, that this call computes.
        calls: How often it was called: never on a branch not taken, and often in a loop.
        seconds: The median over the runs.
        flops: The additions and multiplications that its operators are defined by. Winograd's
            algorithm does fewer, and so can seem to pass the machine's limit. It is 0 if they are
            not counted, as for a softmax or a backend's region.
        bytes: The size of its inputs, weights and outputs.
    """

    kernel: str
    nodes: tuple[str, ...]
    calls: int
    seconds: float
    flops: int
    bytes: int


def summarize(steps: Sequence[Step], runs: Sequence[Any]) -> tuple[KernelProfile, ...]:
    """The profile of `runs`, each of which has a `ferrule_tally` for each step."""
    return tuple(
        KernelProfile(
            step.kernel,
            step.nodes,
            tallies[0].calls,
            statistics.median(tally.nanoseconds for tally in tallies) / 1e9,
            tallies[0].flops,
            tallies[0].bytes,
        )
        for step, *tallies in zip(steps, *runs, strict=True)
    )
