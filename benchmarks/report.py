"""Prints a run as tables."""

from collections.abc import Iterator

from rich.table import Table

from benchmarks.engines import FERRULE
from benchmarks.results import CaseResult, Row, Run
from benchmarks.tables import cell, console, cost_cells, duration, new_table

LEGEND = """\
time: the median round. spread: the interquartile range over the median.
/ORT, /peer: time over that of ONNX Runtime, and of the faster peer.
GFLOP/s counts direct float32 arithmetic, so Winograd and int8 can pass the limit.
error: the largest, over the largest output. With ~, RMS error against the float model.
*: with the model's open dimensions fixed."""


def print_run(run: Run) -> None:
    console.print(", ".join(f"{name}: {value}" for name, value in run.machine.items()))
    for target, limits in run.fma_limits.items():
        figures = (f"{limit / 1e9:.0f} GFLOP/s on {threads}" for threads, limit in limits.items())
        console.print(f"FMA limit for {target}, by threads: {', '.join(figures)}")

    console.print(_speed_table(run))
    console.print(LEGEND)
    for table in (_other_sizes_table(run), _compile_table(run), _first_result_table(run)):
        if table.row_count:
            console.print(table)
    for case, row in _rows(run):
        for failure in row.failures:
            console.print(f"FAILED {case.name}, {row.engine}, threads={row.threads}: {failure}")


def _speed_table(run: Run) -> Table:
    figures = ["threads", "time", "spread", "/ORT", "/peer", "GFLOP/s", "of limit", "error", ""]
    table = new_table(f"Speed, over {run.rounds} rounds", ["model", "engine"], figures)
    for case in run.cases:
        for row in case.rows:
            table.add_row(
                case.name,
                row.engine + "*" * row.fixed_dims,
                str(row.threads),
                *_speed_cells(run, case, row),
                cell(row.error, "~{:.2e}" if case.quantised else "{:.1e}"),
                "FAILED" if row.failures else "",
                style="bold" if row.engine == FERRULE else None,
            )
        table.add_section()
    return table


def _speed_cells(run: Run, case: CaseResult, row: Row) -> list[str]:
    if row.timing is None:
        return [""] * 6
    rate = case.flops / row.timing.median
    limit = run.fma_limits[run.target if row.engine == FERRULE else "native"][row.threads]
    return [
        duration(row.timing.median),
        f"{row.timing.spread:.1%}",
        cell(row.ratio_to_onnxruntime, "{:.2f}"),
        cell(row.ratio_to_faster_peer, "{:.2f}"),
        f"{rate / 1e9:.1f}" if rate else "",
        f"{rate / limit:.0%}" if rate else "",
    ]


def _other_sizes_table(run: Run) -> Table:
    table = new_table("The same build at other sizes", ["model", "size"], ["threads", "error"])
    for case, row in _rows(run):
        for size, error in row.errors_at_other_sizes.items():
            table.add_row(case.name, size, str(row.threads), f"{error:.1e}")
    return table


def _compile_table(run: Run) -> Table:
    table = new_table("Compiling", ["model"], ["empty cache", "memory", "warm cache", "memory"])
    for case in run.cases:
        if costs := case.compile:
            table.add_row(case.name, *cost_cells(costs.empty_cache), *cost_cells(costs.warm_cache))
    return table


def _first_result_table(run: Run) -> Table:
    table = new_table("Import, load and first result", ["model", "engine"], ["time", "memory"])
    for case, row in _rows(run):
        if row.first_result:
            table.add_row(case.name, row.engine, *cost_cells(row.first_result))
    return table


def _rows(run: Run) -> Iterator[tuple[CaseResult, Row]]:
    return ((case, row) for case in run.cases for row in case.rows)
