"""The command."""

import argparse
import logging
import re
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import ferrule as fr
from benchmarks.engines import FERRULE, ONNXRUNTIME, Setup
from benchmarks.rewritten.networks import Network, cnn, lstm, transformer
from benchmarks.rewritten.tools import rewritten
from benchmarks.tables import console, duration
from benchmarks.timing import Runner

NETWORKS: dict[str, Callable[[], Network]] = {
    "cnn": partial(cnn, size=56, width=64),
    "transformer": partial(transformer, length=128, width=384, heads=12),
    "lstm": partial(lstm, length=64, width=256),
}
ROWS = [
    *(
        (name, tools)
        for name in NETWORKS
        for tools in ("dynamic", "qdq", "qoperator", "qdq_16", "float16", "extended")
    ),
    ("transformer", "fused dynamic"),
]
ROUNDS = 5


def measure(name: str, tools: str, folder: Path) -> tuple[float, float]:
    """The seconds a call of Ferrule and of ONNX Runtime."""
    model, draw = NETWORKS[name]()
    fr.compile(rewritten(model, draw, tools, folder)).save(folder / "model.so")
    setups = Setup(FERRULE, folder / "model.so", 1), Setup(ONNXRUNTIME, folder / "model.onnx", 1)
    runners = [Runner(setup, draw(np.random.default_rng(0))) for setup in setups]
    rounds = [[runner.time_round() for runner in runners] for _ in range(ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.rewritten")
    parser.add_argument("pattern", nargs="?", default="", help="searched for in each row's name")
    pattern = parser.parse_args().pattern
    logging.disable(logging.WARNING)  # The tools give advice on every model.
    console.print(f"{'':28}{'Ferrule':>10}{'ORT':>10}{'ratio':>7}")
    for name, tools in ROWS:
        if re.search(pattern, label := f"{name} {tools}"):
            with TemporaryDirectory() as folder:
                ours, theirs = measure(name, tools, Path(folder))
            times = f"{duration(ours):>10}{duration(theirs):>10}"
            console.print(f"{label:28}{times}{ours / theirs:7.2f}")


if __name__ == "__main__":
    main()
