"""`ferrule bench`."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import numpy as np

from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.samples import input_options, open_with_inputs
from ferrule.cli.terminal import (
    duration,
    json_option,
    print_json,
    print_rows,
    progress,
    spec_json,
)
from ferrule.runtime import TensorSpec

__all__ = ["bench_command"]

_MIN_RUNS = 5
_WARM_UP_SHARE = 0.1
_REPORT_SECONDS = 0.25


@click.command("bench")
@model_options
@input_options
@click.option(
    "--seconds",
    type=click.FloatRange(min=0, max=3600),
    default=2.0,
    show_default=True,
    help=f"How long to measure for. There are at least {_MIN_RUNS} runs.",
)
@json_option
def bench_command(
    source: ModelSource,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    seconds: float,
    as_json: bool,
) -> None:
    """Time calls of MODEL from Python.

    INPUTS are as for `ferrule run`. Without any, they are made up.
    """
    model, feed = open_with_inputs(source, inputs, sizes)
    # An optional input that was left out is passed as None.
    arguments: list[Any] = [feed.get(spec.name) for spec in model.inputs]
    call = partial(model, *arguments)
    with progress("warming up", animate=False) as report:
        _time_calls(call, seconds * _WARM_UP_SHARE, 1, partial(report, "warming up"))
        times = _time_calls(call, seconds, _MIN_RUNS, partial(report, "measuring"))
    fastest, low, median, high = map(float, np.percentile(times, [0, 10, 50, 90]))

    specs = [TensorSpec(name, array.dtype, array.shape) for name, array in feed.items()]
    if as_json:
        print_json(
            {
                "inputs": [spec_json(spec) for spec in specs],
                "threads": model.threads,
                "runs": len(times),
                "seconds": {"median": median, "min": fastest, "p10": low, "p90": high},
            }
        )
        return
    print_rows(("input", spec) for spec in specs)
    print_rows(
        [
            ("threads", model.threads),
            ("runs", f"{len(times):,}"),
            ("median", duration(median)),
            ("spread", f"{duration(low)} to {duration(high)} (10th to 90th percentile)"),
            ("fastest", duration(fastest)),
        ]
    )


def _time_calls(
    call: Callable[[], object], seconds: float, min_runs: int, report: Callable[[int, int], None]
) -> list[float]:
    times: list[float] = []
    first = reported = end = time.perf_counter()
    while len(times) < min_runs or end - first < seconds:
        start = time.perf_counter()
        call()
        end = time.perf_counter()
        times.append(end - start)
        if end - reported > _REPORT_SECONDS:
            reported = end
            report(round(1000 * (end - first)), round(1000 * seconds))
    return times
