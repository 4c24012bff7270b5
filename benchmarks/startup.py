"""Compile time, time to the first result, and the memory that each takes."""

import contextlib
import pickle
import statistics
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks import probes
from benchmarks.child import Child
from benchmarks.engines import Setup
from benchmarks.inputs import Feed
from benchmarks.probes import Cost

FIRST_RESULT_REPEATS = 3
MEMORY_SAMPLE_SECONDS = 0.05


@dataclass(frozen=True)
class CompileCosts:
    empty_cache: Cost
    warm_cache: Cost


def build(
    source: Path, library: Path, target: str, dims: dict[str, int], **options: object
) -> None:
    """Compiles `source` to `library` through the user's own cache."""
    with Child() as child:
        child.call(probes.compile_model, source, library, target, dims, **options)


def measure_build(source: Path, library: Path, target: str, dims: dict[str, int]) -> CompileCosts:
    """Compiles `source` to `library` twice, in two processes that share a new cache."""
    with TemporaryDirectory() as cache:
        compile_once = partial(measure_compile, cache, source, library, target, dims)
        return CompileCosts(empty_cache=compile_once(), warm_cache=compile_once())


def measure_compile(
    cache: str, source: Path, library: Path, target: str, dims: dict[str, int], **options: object
) -> Cost:
    """Compiles `source` to `library` in a new process, whose cache is the folder `cache`."""
    finished = threading.Event()
    with Child({"FERRULE_CACHE_DIR": cache}) as child, ThreadPoolExecutor(1) as pool:
        family_peak = pool.submit(_peak_with_compilers, psutil.Process(child.pid), finished)
        try:
            cost = child.call(probes.compile_model, source, library, target, dims, **options)
        finally:
            finished.set()
        return Cost(cost.seconds, max(cost.peak_bytes, family_peak.result()))


def measure_first_result(setup: Setup, feed: Feed) -> Cost:
    costs = []
    for _ in range(FIRST_RESULT_REPEATS):
        with Child() as child:
            costs.append(child.call(probes.first_result, setup, pickle.dumps(feed)))
    return Cost(
        statistics.median(cost.seconds for cost in costs),
        statistics.median_high(cost.peak_bytes for cost in costs),
    )


def _peak_with_compilers(python: psutil.Process, finished: threading.Event) -> int:
    """The most memory that `python` and the programs it started were seen to hold at once."""
    peak = 0
    while not finished.wait(MEMORY_SAMPLE_SECONDS):
        total = python.memory_info().rss
        for process in python.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                # Until its exec, a new process reports its parent's memory as its own.
                if process.exe() != python.exe():
                    total += process.memory_info().rss
        peak = max(peak, total)
    return peak
