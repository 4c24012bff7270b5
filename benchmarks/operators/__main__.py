"""The command."""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnxruntime as ort

import ferrule as fr
from benchmarks.inputs import Array
from benchmarks.operators import arithmetic, layers, movement
from benchmarks.operators.graphs import Row
from benchmarks.tables import console, duration

FAMILIES = (
    arithmetic.elementwise,
    arithmetic.conversions,
    arithmetic.reductions,
    arithmetic.normalizations,
    movement.copies,
    movement.indexing,
    movement.resampling,
    layers.products,
    layers.attention,
    layers.convolutions,
    layers.pools,
    layers.recurrent,
)
ROUNDS = 7
ROUND_SECONDS = 0.002
SLOW = 1.1
"""A row that takes more than this of ONNX Runtime's time is marked."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.operators")
    parser.add_argument("pattern", nargs="?", default="", help="searched for in `family/row`")
    parser.add_argument("--target", default="native", help="the CPU that Ferrule builds for")
    parser.add_argument("--compile-only", action="store_true", help="fill the cache, and stop")
    args = parser.parse_args()
    rows = [
        variant
        for family in FAMILIES
        for row in family()
        for variant in row.variants()
        if re.search(args.pattern, f"{family.__name__}/{variant.name}")
    ]
    if not rows:
        parser.error(f"no row matches {args.pattern!r}")
    if args.compile_only:
        for row in rows:
            fr.compile(row.build()[0], target=args.target)
        return 0

    console.print(f"{'':44}{'Ferrule':>10}{'ORT':>10}{'ratio':>7}")
    ratios, any_wrong = [], False
    for row in rows:
        ours, theirs, is_right = measure(row, args.target)
        ratios.append(ours / theirs)
        any_wrong |= not is_right
        mark = "WRONG" if not is_right else "slow" if ratios[-1] > SLOW else ""
        times = f"{duration(ours):>10}{duration(theirs):>10}"
        console.print(f"{row.name:44}{times}{ratios[-1]:7.2f} {mark}")
    mean, slow = statistics.geometric_mean(ratios), sum(ratio > SLOW for ratio in ratios)
    console.print(f"{len(rows)} rows, geometric mean {mean:.2f}, {slow} over {SLOW}")
    return int(any_wrong)


def measure(row: Row, target: str) -> tuple[float, float, bool]:
    """The seconds a call of Ferrule and of ONNX Runtime, and whether their results agree."""
    source, feed = row.build()
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    ours = partial(fr.compile(source, target=target, threads=1).run, feed)
    theirs = partial(session.run, [output.name for output in session.get_outputs()], feed)
    is_right = _agree(list(ours().values()), theirs(), row.tolerance)
    rounds = [(_fastest_call(ours), _fastest_call(theirs)) for _ in range(ROUNDS)]
    own, peer = map(statistics.median, zip(*rounds, strict=True))
    return own, peer, is_right


def _agree(results: Sequence[Array], expected: Sequence[Array], tolerance: float) -> bool:
    return all(
        (a.shape, a.dtype) == (b.shape, b.dtype)
        and np.allclose(a, b, rtol=0, atol=tolerance * np.abs(b[np.isfinite(b)]).max())
        for a, b in zip(results, expected, strict=True)
    )


def _fastest_call(call: Callable[[], object]) -> float:
    """The least time in a round. Its first call refills the caches, so there are two at least."""
    times: list[float] = []
    while len(times) < 2 or sum(times) < ROUND_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    sys.exit(main())
