"""Ways to measure how far outputs are from the oracle's, and how far they may be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.inputs import Array

TOLERANCE = 1e-4
"""For a float model, as a fraction of the largest output."""

Outputs = Sequence[Array]
Distance = Callable[[Outputs, Outputs], float]


def largest_error(actual: Outputs, expected: Outputs) -> float:
    """The largest error in any output, over that output's largest value."""
    pairs = ((got, want) for got, want in zip(actual, expected, strict=True) if want.size)
    return max(float(np.abs(got - want).max() / np.abs(want).max()) for got, want in pairs)


def rms_error(actual: Outputs, expected: Outputs) -> float:
    got, want = (np.concatenate(arrays, axis=None) for arrays in (actual, expected))
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))


def detection_error(actual: Outputs, expected: Outputs) -> float:
    """The same as `largest_error` for boxes, scores and labels, which are sorted by score.

    Rounding can swap two detections whose scores nearly tie, so each expected one is compared with
    the nearest that has its label.
    """
    (boxes, scores, labels), (wanted_boxes, wanted_scores, wanted_labels) = actual, expected
    apart = np.maximum(
        np.abs(boxes[:, None] - wanted_boxes).max(axis=2) / wanted_boxes.max(),
        np.abs(scores[:, None] - wanted_scores) / wanted_scores.max(),
    )
    nearest = apart.min(axis=0, where=labels[:, None] == wanted_labels, initial=1)
    return max(float(nearest.max()), largest_error([scores], [wanted_scores]))


@dataclass(frozen=True)
class Measure:
    distance: Distance = largest_error
    tolerance: float = TOLERANCE


FLOATS = Measure()
DETECTIONS = Measure(detection_error)
CHAOTIC = Measure(tolerance=math.inf)
"""For a model that amplifies rounding to the size of its output, which need only have the right
shape and be finite. A test compares its values on both sides of the steps that amplify."""
