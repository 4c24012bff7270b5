"""`ferrule run`."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ferrule.cli.arrays import Arrays, GivenInputs, write_arrays
from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.terminal import json_option, print_json, print_rows, spec_json
from ferrule.runtime import Model, TensorSpec
from ferrule.runtime.containers import flattened

__all__ = ["run_command"]


@click.command("run")
@model_options
@click.argument("inputs", nargs=-1)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the outputs to an .npz file, or the only output to an .npy file.",
)
@json_option
def run_command(
    source: ModelSource, inputs: tuple[str, ...], output: Path | None, as_json: bool
) -> None:
    """Run MODEL once, and print or write its outputs.

    Each of INPUTS is FILE.npy (by position), NAME=FILE.npy, or FILE.npz (by name).

    A model with state takes one step. State that is not given starts afresh, and the next state is
    written under the names of its inputs, so that the next step can be given it.
    """
    if output and output.suffix not in (".npy", ".npz"):
        raise click.UsageError(f"the output must end in .npy or .npz, got {str(output)!r}")
    given = GivenInputs.read(inputs)
    model = source.open()
    count = len({spec.name for spec in model.outputs})
    if output and output.suffix == ".npy" and count != 1:
        raise click.UsageError(f"the model has {count} outputs, so they need an .npz file")
    lists = [spec for spec in model.outputs if spec.is_container or spec.keys]
    if output and output.suffix == ".npy" and lists:
        raise click.UsageError(f"the output {lists[0]} needs an .npz file")

    has_state = bool(model.manifest.state.tensors)
    feed = given.feed(model, for_step=has_state)
    results = _step(model, feed) if has_state else flattened(model.run(feed))
    if output:
        write_arrays(output, results)

    described = [
        (TensorSpec(name, array.dtype, array.shape), array) for name, array in results.items()
    ]
    if as_json:
        outputs = [
            spec_json(spec) | ({} if output else {"values": _json_values(array)})
            for spec, array in described
        ]
        print_json({"path": str(output) if output else None, "outputs": outputs})
        return
    for spec, array in described:
        print_rows([("output", spec)])
        if not output:
            click.echo(str(array))


def _step(model: Model, feed: Arrays) -> Arrays:
    stream = model.stream()
    if state := {name: feed[name] for name in stream.state if name in feed}:
        stream.state = state
    outputs = stream.run({name: array for name, array in feed.items() if name not in state})
    return outputs | stream.state


def _json_values(array: NDArray[Any]) -> object:
    """Nested lists. JSON has no infinity or NaN, so those become strings."""
    if array.dtype == object:
        return array.tolist()
    values = array.astype(object)
    special = ~np.isfinite(array)
    values[special] = [str(float(value)) for value in array[special]]
    return values.tolist()
