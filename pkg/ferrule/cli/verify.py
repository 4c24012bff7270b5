"""`ferrule verify`."""

from __future__ import annotations

import math
from dataclasses import asdict

import click

from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.samples import input_options, open_with_inputs
from ferrule.cli.terminal import json_option, print_json, print_rows, progress

__all__ = ["verify_command"]

_EXPLANATIONS = {
    "import": " (the graph is wrong before any pass, or else the oracle is)",
    "lowering": " (one of the passes that make loops and C)",
}


@click.command("verify")
@model_options
@input_options
@click.option(
    "--oracle",
    type=click.Choice(["reference", "onnxruntime"]),
    default="reference",
    show_default=True,
    help="ONNX's own evaluator, or ONNX Runtime with its optimiser off, which is much quicker.",
)
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=1e-4,
    show_default=True,
    help="The error allowed in floats, as a share of an output's largest value.",
)
@json_option
def verify_command(
    source: ModelSource,
    inputs: tuple[str, ...],
    sizes: dict[str, int],
    oracle: str,
    tolerance: float,
    as_json: bool,
) -> None:
    """Compare MODEL's build with an oracle.

    INPUTS are as for `ferrule run`. Without any, they are made up. On a mismatch, this names the
    first node that diverges and the pass that brought it in, and the exit status is 1.
    """
    source.expect_onnx()
    if source.outputs or source.state:
        raise click.UsageError("--keep and --state cannot apply: the whole model is compared")
    _, feed = open_with_inputs(source, inputs, sizes)
    with progress("comparing") as report:
        # Running a saved model must not pay for importing onnx and the passes.
        from ferrule.tools import verify  # noqa: PLC0415

        options = source.options()
        verdict = verify(
            source.path, feed, oracle=oracle, tolerance=tolerance, progress=report, **options
        )
    errors, mismatch = verdict.errors.items(), verdict.mismatch
    if as_json:
        outputs = [{"name": n, "error": e if math.isfinite(e) else "inf"} for n, e in errors]
        print_json({"outputs": outputs, "mismatch": mismatch and asdict(mismatch)})
    else:
        print_rows(("output", f"{name}: an error of {error:.2g}") for name, error in errors)
        if mismatch is None:
            print_rows([("ok", f"the build agrees with {oracle}")])
        else:
            culprit = mismatch.culprit + _EXPLANATIONS.get(mismatch.culprit, "")
            print_rows([("diverges", mismatch.node), ("pass", culprit)])
    if mismatch:
        raise click.exceptions.Exit(1)
