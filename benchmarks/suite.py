"""Takes every measurement of one case, and judges Ferrule's answers."""

import subprocess
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import accuracy, startup
from benchmarks.cases import Case
from benchmarks.child import ChildError
from benchmarks.contest import hold_contest, recording_failure
from benchmarks.engines import FERRULE, ONEDNN, ONNXRUNTIME, Setup
from benchmarks.inputs import describe
from benchmarks.reference import Reference
from benchmarks.results import CaseResult, Row, fill_ratios


@dataclass(frozen=True)
class Options:
    engines: tuple[str, ...]
    threads: tuple[int, ...]
    rounds: int
    target: str
    measure_startup: bool


def run_case(case: Case, options: Options, progress: Callable[[str], None]) -> CaseResult:
    """Failures are recorded in the rows that they spoil, and never raised."""
    result = CaseResult(case.name, quantised=case.float_model is not None)
    try:
        with TemporaryDirectory() as folder:
            _measure(case, options, Path(folder, f"{case.name}.so"), result, progress)
    except (OSError, subprocess.CalledProcessError, accuracy.MismatchError) as error:
        result.rows = [row for name in options.engines for row in _failed(name, options, error)]
    result.rows.sort(key=lambda row: (row.threads, options.engines.index(row.engine)))
    return result


def _measure(
    case: Case, options: Options, library: Path, result: CaseResult, progress: Callable[[str], None]
) -> None:
    progress("fetching the model and running the reference")
    source = case.model.fetch()
    reference = Reference(source)
    check = accuracy.main_check(case, reference)
    other_sizes = {
        describe(inputs): accuracy.float_check(case, reference, [inputs.draw(0)])
        for inputs in case.other_sizes
    }
    feed = check.feeds[0]
    dims = reference.open_dims(feed)
    result.flops = reference.flops(feed)

    setups = []
    for engine in options.engines:
        if engine == FERRULE:
            progress("compiling")
            fixed = dims if case.fix_dims else {}
            build = startup.measure_build if options.measure_startup else startup.build
            try:
                result.compile = build(source, library, options.target, fixed)
                setups.append(Setup(engine, library, threads=1, dims=fixed))
            except ChildError as error:
                result.rows += _failed(engine, options, error)
        elif engine == ONEDNN:
            offloaded = library.with_stem(engine)
            try:
                startup.build(source, offloaded, options.target, {}, backends=[engine])
                setups.append(Setup(engine, offloaded, threads=1))
            except ChildError as error:
                result.rows += _failed(engine, options, error)
        else:
            setups.append(Setup(engine, source, threads=1))
            if dims:
                # Fixed shapes help a peer on some models and hurt it on others, so it tries both.
                shapes = {name: array.shape for name, array in feed.items()}
                setups.append(Setup(engine, source, threads=1, dims=dims, shapes=shapes))

    first_digest = None
    for threads in options.threads:
        progress(f"timing with threads={threads}")
        threaded = [replace(setup, threads=threads) for setup in setups]
        entrants = hold_contest(threaded, check, other_sizes, options.rounds)
        rows = [entrant.row for entrant in entrants]
        result.rows += rows
        fill_ratios(rows)

        for entrant in entrants:
            if options.measure_startup and threads == max(options.threads) and entrant.row.timing:
                with recording_failure(entrant.row):
                    entrant.row.first_result = startup.measure_first_result(entrant.setup, feed)
            if entrant.row.engine in (FERRULE, ONEDNN):
                _judge(entrant.row, _tolerance(case, rows, check, reference))
            if entrant.row.engine == FERRULE and entrant.digest:
                first_digest = first_digest or entrant.digest
                if entrant.digest != first_digest:
                    entrant.row.failures.append("the output's bits depend on the thread count")


def _tolerance(case: Case, rows: list[Row], check: accuracy.Check, reference: Reference) -> float:
    """A quantised model is held to ONNX Runtime as timed, or else with its optimiser off."""
    if case.float_model is None:
        return case.measure.tolerance
    timed = next((row.error for row in rows if row.engine == ONNXRUNTIME), None)
    return accuracy.QUANTISED_TOLERANCE * (timed or check.error(reference.run))


def _judge(row: Row, tolerance: float) -> None:
    for size, error in {"the timed size": row.error, **row.errors_at_other_sizes}.items():
        if error is not None and error > tolerance:
            row.failures.append(f"wrong at {size}: the error is {error:.2e}, over {tolerance:.2e}")


def _failed(engine: str, options: Options, error: Exception) -> list[Row]:
    return [Row(engine, threads, failures=[str(error)]) for threads in options.threads]
