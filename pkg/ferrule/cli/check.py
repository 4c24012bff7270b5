"""`ferrule check`."""

from dataclasses import asdict

import click

from ferrule.cli.arrays import read_archive
from ferrule.cli.models import ModelSource, shape_options
from ferrule.cli.terminal import json_option, print_json, print_rows

__all__ = ["check_command"]


@click.command("check")
@shape_options
@json_option
def check_command(source: ModelSource, as_json: bool) -> None:
    """List MODEL's inputs, outputs and open dimensions, and all that is unsupported in it.

    Nothing is built. The exit status is 1 if the model would be refused.
    """
    source.expect_onnx()
    # Running a saved model must not pay for importing onnx and the passes.
    from ferrule.frontend.onnx import survey  # noqa: PLC0415
    from ferrule.frontend.onnx.building import refusals  # noqa: PLC0415

    params = read_archive(source.params) if source.params else {}
    found = survey.survey(source.path, source.dims, source.shapes, params)
    if as_json:
        print_json(
            {
                "inputs": list(map(asdict, found.inputs)),
                "outputs": list(map(asdict, found.outputs)),
                "symbols": [{"name": s.name, "low": s.low, "high": s.high} for s in found.symbols],
                "unsupported": [
                    {"reason": reason, "at": places} for reason, places in found.unsupported.items()
                ],
            }
        )
    else:
        print_rows(("input", value) for value in found.inputs)
        print_rows(("output", value) for value in found.outputs)
        print_rows(
            ("symbol", s.name if s.high is None else f"{s.name}: {s.low} to {s.high}")
            for s in found.symbols
        )
        lines = [refusals.describe(*item) for item in found.unsupported.items()]
        print_rows([("refused", line) for line in lines] or [("ok", "every node is supported")])
    if found.unsupported:
        raise click.exceptions.Exit(1)
