"""Times `torch.compile(backend="ferrule")` beside eager PyTorch and Inductor, on the same module.

Run as `python -m benchmarks.pytorch`. Each engine has a process, frozen while another is timed.
"""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks.child import Child, Remote
from benchmarks.contest import taking_turns
from benchmarks.inputs import Array

EAGER, CHANNELS_LAST, INDUCTOR, FERRULE = "eager", "channels last", "inductor", "ferrule"
CALLS_A_ROUND = 3
TOLERANCE = 1e-4

Case = tuple[torch.nn.Module, dict[str, torch.Tensor]]


def resnet50() -> Case:
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return module, {"pixel_values": torch.randn(1, 3, 224, 224)}


def bert() -> Case:
    module = transformers.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    ids = torch.randint(1000, 20000, (1, 128))
    return module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


CASES: dict[str, tuple[Callable[[], Case], tuple[str, ...]]] = {
    "resnet50": (resnet50, (EAGER, CHANNELS_LAST, INDUCTOR, FERRULE)),
    "bert": (bert, (EAGER, INDUCTOR, FERRULE)),
}


class Runner:
    """A module as one engine runs it, inside that engine's process."""

    def __init__(self, case: str, engine: str, threads: int) -> None:
        torch.manual_seed(0)
        torch.set_num_threads(threads)
        torch.set_grad_enabled(False)
        module, inputs = CASES[case][0]()
        if engine == CHANNELS_LAST:
            module = module.to(memory_format=torch.channels_last)
            inputs = {n: x.contiguous(memory_format=torch.channels_last) for n, x in inputs.items()}
        elif engine != EAGER:
            module = torch.compile(module, backend=engine)
        self._call = partial(module, **inputs)

    def output(self) -> Array:
        return self._call()[0].numpy()

    def time_round(self, clock: Callable[[], float]) -> float:
        self._call()
        start = clock()
        for _ in range(CALLS_A_ROUND):
            self._call()
        return (clock() - start) / CALLS_A_ROUND


def compare(case: str, threads: int, rounds: int, clock: Callable[[], float]) -> None:
    with ExitStack() as children:
        runners, outputs = {}, {}
        for engine in CASES[case][1]:
            # Freezing lets Inductor treat weights as constants, which is its fastest mode.
            child = children.enter_context(Child({"TORCHINDUCTOR_FREEZING": "1"}))
            runners[engine] = Remote(child, partial(Runner, case, engine, threads))
            outputs[engine] = runners[engine].call(Runner.output)
        error = np.abs(outputs[FERRULE] - outputs[EAGER]).max() / np.abs(outputs[EAGER]).max()
        if not error <= TOLERANCE:
            raise SystemExit(f"{case}: Ferrule's error is {error:.1e} of the largest output")
        times: dict[str, list[float]] = {engine: [] for engine in runners}
        for engine in taking_turns(list(runners), rounds):
            times[engine].append(runners[engine].call(Runner.time_round, clock))
    medians = {engine: 1e3 * statistics.median(own) for engine, own in times.items()}
    cells = ", ".join(f"{engine} {ms:.1f} ms" for engine, ms in medians.items())
    ratio = medians.pop(FERRULE) / min(medians.values())
    print(f"{case}, threads={threads}: {cells}; ratio {ratio:.2f}; error {error:.1e}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument(
        "--cpu-time", action="store_true", help="for one thread on a machine that is not idle"
    )
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    for case in options.models:
        for threads in options.threads:
            compare(case, threads, options.rounds, clock)


if __name__ == "__main__":
    # A child finds `Runner` by its module's name, which must therefore not be `__main__`.
    importlib.import_module("benchmarks.pytorch").main()
