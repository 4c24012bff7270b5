"""`ferrule profile`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.samples import input_options, open_with_inputs
from ferrule.cli.terminal import duration, json_option, print_json, print_rows, printable, progress
from ferrule.errors import FerruleError
from ferrule.runtime import KernelProfile
from ferrule.runtime.inputs import solve_symbols

if TYPE_CHECKING:
    from ferrule.tools.limits import Limits

__all__ = ["profile_command"]

_NODES_SHOWN = 3


@click.command("profile")
@model_options
@input_options
@click.option(
    "--runs", type=click.IntRange(min=1), default=15, show_default=True, help="Runs to time."
)
@click.option(
    "--html",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write a page that shows where time and memory go, and what became of each node.",
)
@json_option
def profile_command(
    source: ModelSource,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    runs: int,
    html: Path | None,
    as_json: bool,
) -> None:
    """Time each of MODEL's kernels, against what this machine can do.

    INPUTS are as for `ferrule run`. Without any, they are made up.
    """
    # The other commands must not pay for importing onnx and the passes.
    from ferrule.tools.explorer.facts import Measurement  # noqa: PLC0415
    from ferrule.tools.explorer.page import Explorer  # noqa: PLC0415
    from ferrule.tools.limits import measure_limits  # noqa: PLC0415

    if html:
        source.expect_onnx()
        if html.exists() and html.samefile(source.path):
            raise click.UsageError(f"the page would overwrite the model {str(source.path)!r}")
    explorer = Explorer(source.path, source.backends) if html else None
    with explorer.watching() if explorer else contextlib.nullcontext():
        model, feed = open_with_inputs(source, inputs, sizes)
    with progress("measuring", animate=False):
        kernels, limits = model.profile(feed, runs=runs), measure_limits(model.threads)

    if html and explorer:
        values = solve_symbols(model.manifest, [array.shape for array in feed.values()])
        solved = {s.name: value for s, value in zip(model.manifest.symbols, values, strict=True)}
        try:
            page = explorer.page(Measurement(model, kernels, limits, solved))
            html.write_text(page, "utf-8", errors="replace")
        except OSError as error:
            raise FerruleError(f"cannot write {str(html)!r}: {error.strerror}") from error
    if as_json:
        slow = limits.stragglers(kernels)
        rows = [
            asdict(kernel) | {"share_of_limit": limits.share(kernel), "slow": kernel in slow}
            for kernel in kernels
        ]
        print_json({"threads": model.threads, "limits": asdict(limits), "kernels": rows})
    else:
        _print_table(kernels, limits, model.threads)


def _print_table(kernels: Sequence[KernelProfile], limits: Limits, threads: int) -> None:
    total = sum(kernel.seconds for kernel in kernels)
    click.echo(
        f"{'time':>9} {'share':>6} {'GFLOP/s':>8} {'GB/s':>7} {'of limit':>8}  kernel (nodes)"
    )
    for kernel in sorted((k for k in kernels if k.seconds), key=lambda k: -k.seconds):
        more = len(kernel.nodes) - _NODES_SHOWN
        nodes = ", ".join(kernel.nodes[:_NODES_SHOWN])
        if more > 0:
            nodes += f" and {more} more"
        rate = f"{kernel.flops / kernel.seconds / 1e9:.1f}" if kernel.flops else "-"
        trips = f" x {kernel.calls}" if kernel.calls > 1 else ""
        click.echo(
            f"{duration(kernel.seconds):>9} {kernel.seconds / total:6.1%} {rate:>8} "
            f"{kernel.bytes / kernel.seconds / 1e9:7.1f} "
            f"{limits.share(kernel):8.0%}  {printable(f'{kernel.kernel}{trips} ({nodes})')}"
        )
    most = f"{limits.flops / 1e9:.0f} GFLOP/s, and {limits.bytes / 1e9:.0f} GB/s from memory"
    summary = [("total", duration(total)), ("threads", str(threads)), ("limits", most)]
    for kernel in limits.stragglers(kernels):
        cost = f"takes {kernel.seconds / total:.0%} of the time, far from both limits"
        summary.append(("slow", f"{kernel.kernel} {cost}"))
    if any(limits.share(kernel) > 1 for kernel in kernels):
        summary.append(("note", "data in cache, int8 and Winograd can each pass 100% of a limit"))
    print_rows(summary)
