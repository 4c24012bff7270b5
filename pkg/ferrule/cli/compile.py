"""`ferrule compile`."""

import time
from pathlib import Path

import click

from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.terminal import json_option, print_json, print_rows, spec_json
from ferrule.runtime.artifact import Artifact

__all__ = ["compile_command"]


@click.command("compile")
@model_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where to save it. The default is MODEL's name with .so, in the current folder.",
)
@click.option(
    "--header",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Also write the header for C and C++. The default is the output's name with .h.",
)
@click.option("--name", help="The prefix of the header's names. The default is its file's name.")
@json_option
def compile_command(
    source: ModelSource, output: Path | None, header: str | None, name: str | None, as_json: bool
) -> None:
    """Compile MODEL and save it as a library.

    With --backend, it lists what was offloaded, and why each other node was not.

    A model that is already compiled is described, and copied if --output is given.
    """
    if output is None:
        output = source.path if source.is_saved else Path(source.path.with_suffix(".so").name)
    in_place = output.exists() and output.samefile(source.path)
    if in_place and not source.is_saved:
        raise click.UsageError(f"the output would overwrite the model {str(source.path)!r}")
    if not output.parent.is_dir():
        raise click.UsageError(f"the output's folder {str(output.parent)!r} does not exist")
    if name is not None and header is None:
        raise click.UsageError("--name is for --header")
    header_file = None
    if header is not None:
        # Describing a saved model must not pay for importing the generator of C.
        from ferrule.cli.header import Header  # noqa: PLC0415

        header_file = Header(Path(header) if header else output.with_suffix(".h"), name, source)
        if header_file.path.resolve() == output.resolve():
            raise click.UsageError("the header and the library need different names")

    start = time.perf_counter()
    offload = None
    if source.backends:
        # Describing a saved model must not pay for importing the passes.
        from ferrule.cli.offload import Offload  # noqa: PLC0415

        offload = Offload(source.backends)
    model = offload.open(source) if offload else source.open()
    if not in_place:
        model.save(output)
    if header_file:
        header_file.write(output)
    seconds = time.perf_counter() - start

    size = output.stat().st_size
    targets = [variant.target for variant in Artifact.open(output).description.variants]
    if as_json:
        print_json(
            {
                "path": str(output),
                "bytes": size,
                "seconds": seconds,
                "inputs": [spec_json(spec) for spec in model.inputs],
                "outputs": [spec_json(spec) for spec in model.outputs],
                "targets": [target for target in targets if target],
                **({"header": str(header_file.path)} if header_file else {}),
                **(offload.as_json() if offload else {}),
            }
        )
        return
    print_rows(("input", spec) for spec in model.inputs)
    print_rows(("output", spec) for spec in model.outputs)
    print_rows(offload.rows() if offload else ())
    print_rows([("targets", ", ".join(targets))] if len(targets) > 1 else ())
    print_rows([("header", header_file.path)] if header_file else ())
    print_rows([("library", f"{output} ({size:,} bytes, {seconds:.1f} s)")])
