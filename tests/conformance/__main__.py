"""Runs ONNX's node cases through `ferrule.onnx_backend`, with the suite's own comparison.

A case is passed, refused with an `UnsupportedError`, wrong, or crashed by any other exception. The
run fails unless the cases in `refused.txt` are refused and all the others pass. A case that expects
NumPy's random numbers can be held only to its shapes and dtypes, and is counted apart, as "random".
Two cases expect float32 rounding noise, over their own tolerance, where the exact result is 0.
Their results are worked out again in float64.
"""

import argparse
import collections
import contextlib
import os
import re
import sys
import tempfile
import traceback
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from ferrule import compiler, from_onnx, onnx_backend
from ferrule.errors import UnsupportedError
from ferrule.runtime.platform.cpus import available_cpus

FAILURES = ("wrong", "crashed", "newly refused", "no longer refused")
NUMPYS_STREAM = re.compile(r"test_(bernoulli|random|training_dropout(?!_zero_ratio))")
NOISY = ("test_dft_inverse", "test_dft_inverse_opset19")
REFUSED = Path(__file__).with_name("refused.txt")


@dataclass(frozen=True)
class Outcome:
    name: str
    verdict: str
    detail: str = ""
    bound: tuple = ()


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def types(values):
    return [(value.dtype, value.shape) for value in values]


def compare(expected, actual, case):
    """The suite's own comparison would pass a list that is too short, and fail on a scalar item."""
    assert len(actual) == len(expected), f"got {len(actual)} values for {len(expected)}"
    for wanted, given in zip(expected, actual, strict=True):
        assert isinstance(given, list) == isinstance(wanted, list), f"got a {type(given)}"
        if isinstance(wanted, list):
            compare(wanted, given, case)
        else:
            Runner.assert_similar_outputs([wanted], [given], case.rtol, case.atol)


def inverse_dft(x):
    y = np.fft.ifft(x.astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([y.real, y.imag], -1).astype(x.dtype)


def judge(case):
    try:
        prepared = onnx_backend.prepare(case.model, threads=1)
        results = [prepared.run(arrays(inputs)) for inputs, _ in case.data_sets]
    except UnsupportedError as error:
        return Outcome(case.name, "refused", str(error))
    except Exception:  # noqa: BLE001 - any other exception is the fault being looked for
        return Outcome(case.name, "crashed", traceback.format_exc(limit=-3))
    is_random = NUMPYS_STREAM.match(case.name)
    try:
        for actual, (inputs, expected) in zip(results, case.data_sets, strict=True):
            if is_random:
                assert types(actual) == types(arrays(expected)), f"got {types(actual)}"
            elif case.name in NOISY:
                compare([inverse_dft(arrays(inputs)[0])], actual, case)
            else:
                compare(arrays(expected), actual, case)
    except AssertionError as error:
        return Outcome(case.name, "wrong", str(error).strip())
    return Outcome(case.name, "random" if is_random else "passed", bound=prepared.bound)


def against_pins(outcome, pinned):
    """`outcome`, or a failure if it is not what the list of refused cases says."""
    if outcome.verdict == "refused" and outcome.name not in pinned:
        return Outcome(outcome.name, "newly refused", outcome.detail)
    if outcome.verdict in ("passed", "random") and outcome.name in pinned:
        return Outcome(outcome.name, "no longer refused", "--pin takes it off the list")
    return outcome


class ImportedError(Exception):
    """Ends a case once the importer has accepted it."""


def is_refused(case):
    """Whether the importer refuses a case, with the inputs bound that the backend would bind."""

    def only_import(model, **options):
        from_onnx(model, **options)
        raise ImportedError

    with mock.patch.object(compiler, "compile", only_import), contextlib.suppress(ImportedError):
        try:
            onnx_backend.prepare(case.model).run(arrays(case.data_sets[0][0]))
        except UnsupportedError:
            return True
    return False


def pin(cases, pinned):
    """Rewrites the list of refused cases, as far as it concerns `cases`."""
    refused = {case.name for case in cases if is_refused(case)}
    names = pinned.difference(case.name for case in cases) | refused
    REFUSED.write_text("".join(f"{name}\n" for name in sorted(names)))
    for name in sorted(names ^ pinned):
        print("+" if name in names else "-", name)


def outcomes(cases, workers):
    """Each case's outcome. When a worker dies, the first unfinished case is tried alone."""
    pending = collections.deque(cases)
    while pending:
        try:
            with ProcessPoolExecutor(workers) as pool:
                for outcome in pool.map(judge, list(pending)):
                    pending.popleft()
                    yield outcome
        except BrokenProcessPool:
            suspect = pending.popleft()
            with ProcessPoolExecutor(1) as pool:
                alone = pool.submit(judge, suspect)
                died = alone.exception() is not None
            yield Outcome(suspect.name, "crashed", "the process died") if died else alone.result()


def report(results, verbose):
    refusals = collections.defaultdict(list)
    for outcome in results:
        if outcome.verdict == "refused":
            refusals[outcome.detail.splitlines()[-1].split(": ", 1)[-1]].append(outcome.name)
    for reason, names in sorted(refusals.items(), key=lambda item: -len(item[1])):
        print(f"{len(names):5} refused: {reason} ({', '.join(names if verbose else names[:1])})")
    bound = [outcome for outcome in results if outcome.bound]
    for outcome in bound if verbose else ():
        print(f"bound: {outcome.name} ({', '.join(outcome.bound)})")
    counts = collections.Counter(outcome.verdict for outcome in results)
    print(
        f"{len(results)} cases: {counts['passed']} passed ({len(bound)} with a rank or axes input"
        " bound), " + ", ".join(f"{counts[v]} {v}" for v in ("random", "refused", *FAILURES))
    )


def main():
    parser = argparse.ArgumentParser(prog="nox -s conformance --", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--fifth", action="store_true", help="only a fixed fifth of the cases")
    parser.add_argument("-v", "--verbose", action="store_true", help="name each refused or bound")
    parser.add_argument("--pin", action="store_true", help="rewrite refused.txt, building nothing")
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"):
        cases = [c for c in load_model_tests(kind="node") if re.search(options.pattern, c.name)]
    if options.fifth:
        cases = [case for case in cases if zlib.crc32(case.name.encode()) % 5 == 0]
    if not cases:
        parser.error(f"no case matches {options.pattern!r}")
    pinned, results = set(REFUSED.read_text().split()), []
    if options.pin:
        pin(cases, pinned)
        return False
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("FERRULE_CACHE_DIR", cache)
        for found in outcomes(cases, available_cpus()):
            outcome = against_pins(found, pinned)
            results.append(outcome)
            if outcome.verdict in FAILURES:
                print(f"{outcome.verdict}: {outcome.name}\n{outcome.detail}\n", flush=True)
            if len(results) % 100 == 0:
                print(f"{len(results)} of {len(cases)}", file=sys.stderr)
    report(results, options.verbose)
    return any(outcome.verdict in FAILURES for outcome in results)


if __name__ == "__main__":
    sys.exit(main())
