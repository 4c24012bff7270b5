"""Results go to stdout, and all else to stderr. Users' text is never taken as markup."""

import contextlib
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ferrule.runtime import TensorSpec

__all__ = [
    "duration",
    "json_option",
    "note",
    "print_json",
    "print_rows",
    "printable",
    "progress",
    "spec_json",
]

_Report = Callable[[str, int, int], None]
_SECONDS_BETWEEN_LINES = 5.0

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal obeys none."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def note(message: str) -> None:
    click.echo(printable(message), err=True)


def print_rows(rows: Iterable[tuple[str, object]]) -> None:
    """One line a row, never wrapped, so that it can be searched."""
    for label, value in rows:
        click.echo(f"{label:<8} {printable(str(value))}")


def print_json(result: object) -> None:
    click.echo(json.dumps(result, allow_nan=False))


def spec_json(spec: TensorSpec) -> dict[str, object]:
    return {"name": spec.name, "dtype": spec.dtype.name, "shape": spec.shape}


@contextlib.contextmanager
def progress(first_stage: str, *, animate: bool = True) -> Iterator[_Report]:
    """A callback that shows a stage and its steps on a terminal, and leaves nothing behind.

    Where stderr is no terminal, a line says where the work is every few seconds. Either takes a
    thread, which a measurement can do without.
    """
    console = Console(stderr=True)
    shown = (
        _bar(console, first_stage, animate) if console.is_terminal else _log(first_stage, animate)
    )
    with shown as report:
        yield report


@contextlib.contextmanager
def _log(first_stage: str, animate: bool) -> Iterator[_Report]:
    where, started, finished = first_stage, time.monotonic(), threading.Event()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal where
        where = f"{stage} {done}/{total}"

    def keep_saying() -> None:
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            note(f"{time.monotonic() - started:.0f} s: {where}")

    thread = threading.Thread(target=keep_saying, daemon=True)
    with contextlib.ExitStack() as stack:
        if animate:
            thread.start()
            stack.callback(thread.join)
            stack.callback(finished.set)
        yield report


@contextlib.contextmanager
def _bar(console: Console, first_stage: str, animate: bool) -> Iterator[_Report]:
    with Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        console=console,
        auto_refresh=animate,
        transient=True,
        redirect_stdout=False,
    ) as display:
        task = display.add_task(first_stage, total=None)

        def report(stage: str, done: int, total: int) -> None:
            # A task that reached its total would stop its clock, though other stages follow.
            display.update(task, description=stage, completed=done, total=total + 0.01)
            display.refresh()

        yield report


def duration(seconds: float) -> str:
    """A time as text, in the unit that suits it."""
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"
