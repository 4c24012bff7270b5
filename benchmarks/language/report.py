"""Prints a run as tables."""

from itertools import groupby

from rich.table import Table

from benchmarks.engines import FERRULE
from benchmarks.language.results import CaseResult, Row
from benchmarks.tables import cell, console, cost_cells, new_table

LEGEND = """\
tokens/s: generated after the context. prompt/s: tokens read as one prompt of that length.
/peer: time or peak memory, over that of the best peer in the same section.
error: the largest, over the largest logit. With ~, RMS error against float activations.
*: with the logits of the whole prompt, and not only of its last token."""


def print_run(machine: dict[str, str], cases: list[CaseResult]) -> None:
    console.print(", ".join(f"{name}: {value}" for name, value in machine.items()))
    for case in cases:
        console.print(_speed_table(case))
    console.print(LEGEND)
    if (builds := _compile_table(cases)).row_count:
        console.print(builds)
    for case in cases:
        for failure in case.failures:
            console.print(f"FAILED {failure}")


def _speed_table(case: CaseResult) -> Table:
    figures = [
        "threads",
        "context",
        "tokens/s",
        "/peer",
        "prompt/s",
        "/peer",
        "MB",
        "/peer",
        "error",
    ]
    table = new_table(case.name, ["engine", "file"], figures)
    for _, group in groupby(case.rows, lambda row: (row.threads, row.context)):
        rows = list(group)
        for row in rows:
            table.add_row(
                row.engine + "*" * row.all_logits,
                row.file,
                str(row.threads),
                str(row.context),
                cell(row.token and 1 / row.token, "{:.1f}"),
                _over_best_peer(row, rows, "token"),
                cell(row.prompt and 1 / row.prompt, "{:.0f}"),
                _over_best_peer(row, rows, "prompt"),
                cell(row.peak_bytes and row.peak_bytes / 1e6, "{:.0f}"),
                _over_best_peer(row, rows, "peak_bytes"),
                cell(row.error, "~{:.2e}" if case.quantised else "{:.1e}"),
                style="bold" if row.engine == FERRULE else None,
            )
        table.add_section()
    return table


def _over_best_peer(row: Row, rows: list[Row], figure: str) -> str:
    """Empty unless every peer finished."""
    ours, peers = getattr(row, figure), [getattr(r, figure) for r in rows if r.engine != FERRULE]
    return f"{ours / min(peers):.2f}" if ours and peers and all(peers) else ""


def _compile_table(cases: list[CaseResult]) -> Table:
    table = new_table("Compiling", ["file"], ["empty cache", "memory", "files", "library/files"])
    for build in (build for case in cases for build in case.builds):
        if build.cost:
            table.add_row(
                build.file + "*" * build.all_logits,
                *cost_cells(build.cost),
                f"{build.file_bytes / 1e6:.0f} MB",
                f"{build.library_bytes / build.file_bytes:.2f}",
            )
    return table
