"""Takes every measurement of one case, and judges Ferrule's answers."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import probes, startup, tools
from benchmarks.accuracy import QUANTISED_TOLERANCE
from benchmarks.child import Child, Remote
from benchmarks.contest import recording_failure, taking_turns
from benchmarks.engines import FERRULE, ONNXRUNTIME
from benchmarks.inputs import Array
from benchmarks.language import gguf
from benchmarks.language.cases import Case, Entry
from benchmarks.language.engines import GENAI, LLAMA_CPP, Setup
from benchmarks.language.oracle import expected_logits
from benchmarks.language.results import Build, CaseResult, Row
from benchmarks.language.runner import Runner
from benchmarks.language.texts import NEW_TOKENS, Texts
from benchmarks.measures import largest_error, rms_error

TOLERANCE = 5e-4
"""For float32 logits, as a fraction of the largest."""
SHORT_PROMPT = 128
"""A longer prompt is timed in proportionally fewer rounds."""
ENVIRONMENTS = {GENAI: tools.GENAI.environment, LLAMA_CPP: gguf.environment}


@dataclass(frozen=True)
class Options:
    engines: Sequence[str]
    threads: Sequence[int]
    contexts: Sequence[int]
    rounds: int
    measures_compiles: bool
    """If not, libraries are built through the user's own cache."""


@dataclass
class Entrant:
    entry: Entry
    row: Row
    runner: Remote[Runner]
    child: Child
    prompt_rounds: list[float] = field(default_factory=list)
    token_rounds: list[float] = field(default_factory=list)


def run_case(case: Case, options: Options, progress: Callable[[str], None]) -> CaseResult:
    result, paths = CaseResult(case.name, case.quantised), {}
    with TemporaryDirectory() as folder:
        for index, entry in enumerate(e for e in case.entries if e.engine in options.engines):
            progress(f"preparing {entry.model.name} for {entry.engine}")
            path = entry.model.fetch()
            if entry.engine == FERRULE:
                library = Path(folder, f"{index}.so")
                result.builds.append(build := _build(entry, path, library, options))
                if not build.failures:
                    paths[entry] = library
            else:
                paths[entry] = path

        for context in (n for n in options.contexts if n + NEW_TOKENS <= case.positions):
            progress(f"running the reference at a context of {context}")
            texts = [Texts.timed(context)]
            if case.quantised:
                texts.append(Texts.short())
            oracles = dict.fromkeys(entry.oracle for entry in paths)
            expected = {
                oracle: np.concatenate([expected_logits(oracle.fetch(), each) for each in texts])
                for oracle in oracles
            }
            digests: dict[Entry, str] = {}
            for threads in options.threads:
                progress(f"timing with threads={threads}")
                rows = {
                    e: Row(e.engine, e.model.name, e.all_logits, threads, context) for e in paths
                }
                result.rows += rows.values()
                for entry, logits in _hold_contest(paths, rows, texts, options.rounds).items():
                    distance = rms_error if case.quantised else largest_error
                    rows[entry].error = distance([logits], [expected[entry.oracle]])
                    digest = hashlib.sha256(logits).hexdigest()
                    if entry.engine == FERRULE and digests.setdefault(entry, digest) != digest:
                        rows[entry].failures.append("the logits' bits depend on the thread count")
                _judge(case, list(rows.values()))
    return result


def _build(entry: Entry, source: Path, library: Path, options: Options) -> Build:
    files = source.parent.glob(f"{source.name}*")
    build = Build(entry.model.name, entry.all_logits, sum(file.stat().st_size for file in files))
    outputs = None if entry.all_logits else {"logits": np.s_[:, -1:]}
    with recording_failure(build), TemporaryDirectory() as cache:
        arguments = source, library, "native", dict[str, int]()
        if options.measures_compiles:
            build.cost = startup.measure_compile(cache, *arguments, state="auto", outputs=outputs)
        else:
            startup.build(*arguments, state="auto", outputs=outputs)
        build.library_bytes = library.stat().st_size
    return build


def _hold_contest(
    paths: dict[Entry, Path], rows: dict[Entry, Row], texts: list[Texts], rounds: int
) -> dict[Entry, Array]:
    """Fills in the rows' times and memory, and returns the logits of each entry that finished.

    Only the first of `texts` is timed.
    """
    logits, text = {}, texts[0].tokens[0].tolist()
    with ExitStack() as children:
        entrants = []
        for entry, row in rows.items():
            with recording_failure(row):
                child = children.enter_context(Child(ENVIRONMENTS.get(entry.engine, dict)()))
                setup = Setup(entry.engine, paths[entry], row.threads, capacity=len(text))
                entrants.append(
                    Entrant(entry, row, Remote(child, partial(Runner, setup, text)), child)
                )

        for each in taking_turns(
            entrants, max(1, rounds * SHORT_PROMPT // (len(text) - NEW_TOKENS))
        ):
            with recording_failure(each.row):
                each.prompt_rounds.append(each.runner.call(Runner.time_prompt))
        for each in taking_turns(entrants, rounds):
            with recording_failure(each.row):
                each.token_rounds.append(each.runner.call(Runner.time_tokens))

        for each in (each for each in entrants if not each.row.failures):
            with recording_failure(each.row):
                each.row.prompt, each.row.token = (
                    median(each.prompt_rounds),
                    median(each.token_rounds),
                )
                each.row.peak_bytes = probes.peak_bytes(each.child.pid)
                logits[each.entry] = np.concatenate(
                    [each.runner.call(Runner.logits, some) for some in texts]
                )
    return logits


def _judge(case: Case, rows: list[Row]) -> None:
    """A quantised model is held to the error of ONNX Runtime on the same file, if that ran."""
    theirs = {row.file: row.error for row in rows if row.engine == ONNXRUNTIME and row.error}
    for row in rows:
        if row.engine == FERRULE and row.error is not None:
            limit = (
                QUANTISED_TOLERANCE * theirs.get(row.file, np.inf) if case.quantised else TOLERANCE
            )
            if not row.error <= limit:
                row.failures.append(f"wrong: the error is {row.error:.2e}, over {limit:.2e}")
