"""Checks an engine's outputs against the oracle's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.cases import Case
from benchmarks.inputs import Feed
from benchmarks.measures import TOLERANCE, Distance, Outputs, largest_error, rms_error
from benchmarks.reference import Reference

QUANTISED_TOLERANCE = 1.1
"""For a quantised model, as a multiple of ONNX Runtime's RMS error against the float model."""
QUANTISED_SAMPLES = 20
LEAST_VARIATION = 100 * TOLERANCE


class MismatchError(Exception):
    """The outputs can't be compared with the oracle's, or comparing them would prove nothing."""


@dataclass(frozen=True)
class Check:
    """Feeds, the oracle's outputs for each, and the measure of distance that applies."""

    feeds: list[Feed]
    expected: list[Outputs]
    distance: Distance
    pooled: bool = False
    """Whether the distance is taken over all feeds together. Otherwise the worst feed counts."""

    def error(self, run: Callable[[Feed], Outputs]) -> float:
        actual = [run(feed) for feed in self.feeds]
        for got, want in zip(actual, self.expected, strict=True):
            _require_comparable(got, want)
        if self.pooled:
            return self.distance(_joined(actual), _joined(self.expected))
        return max(map(self.distance, actual, self.expected))


def float_check(case: Case, reference: Reference, feeds: list[Feed]) -> Check:
    return Check(feeds, [reference.run(feed) for feed in feeds], case.measure.distance)


def main_check(case: Case, reference: Reference) -> Check:
    """The check at the timed size. It takes several feeds, so a stale result can't pass."""
    feeds = [case.inputs.draw(seed) for seed in range(QUANTISED_SAMPLES if case.float_model else 2)]
    if case.float_model:
        oracle = Reference(case.float_model.fetch())
        check = Check(feeds, [oracle.run(feed) for feed in feeds], rms_error, pooled=True)
    else:
        check = float_check(case, reference, feeds)
    first, second = check.expected[:2]
    same_shapes = [array.shape for array in first] == [array.shape for array in second]
    if same_shapes and not (variation := largest_error(first, second)) >= LEAST_VARIATION:
        raise MismatchError(f"the outputs for two inputs differ by only {variation:.1e}")
    return check


def _require_comparable(actual: Outputs, expected: Outputs) -> None:
    if len(actual) != len(expected):
        raise MismatchError(f"expected {len(expected)} outputs, got {len(actual)}")
    for got, want in zip(actual, expected, strict=True):
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise MismatchError(
                f"expected {want.dtype}{list(want.shape)}, got {got.dtype}{list(got.shape)}"
            )
        if not np.isfinite(got).all():
            raise MismatchError("an output holds NaN or infinity")


def _joined(results: list[Outputs]) -> Outputs:
    return [array for outputs in results for array in outputs]
