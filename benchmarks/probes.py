"""Start-up costs, taken inside a fresh process. The clock starts before any heavy import."""

import importlib
import os
import pickle
import re
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.engines import Setup


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int


def first_result(setup: Setup, pickled_feed: bytes) -> Cost:
    """Imports, loads and runs once. The feed stays pickled so that NumPy's import is counted."""
    start = time.perf_counter()
    setup.open().bind(pickle.loads(pickled_feed))()
    return _cost_since(start)


def compile_model(
    source: Path, library: Path, target: str, dims: dict[str, int], **options: object
) -> Cost:
    """Imports Ferrule and compiles. Saving the library is not counted."""
    start = time.perf_counter()
    model = importlib.import_module("ferrule").compile(source, dims=dims, target=target, **options)
    cost = _cost_since(start)
    model.save(library)
    return cost


def _cost_since(start: float) -> Cost:
    return Cost(time.perf_counter() - start, peak_bytes(os.getpid()))


def peak_bytes(pid: int) -> int:
    """The most memory that the process has had resident."""
    # getrusage won't do: its peak starts from that of the parent process.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes) * 1024
