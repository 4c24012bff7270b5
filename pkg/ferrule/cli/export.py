"""`ferrule export`."""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path

import click

from ferrule.cli.models import ModelSource, model_options
from ferrule.cli.terminal import json_option, print_json, print_rows, progress

__all__ = ["export_command"]


@click.command("export")
@model_options
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder. The default is MODEL's name with _c, in the current folder.",
)
@click.option("--name", help="The prefix of every file and symbol. The default is MODEL's name.")
@click.option("--section", help="The linker section of the weights.")
@click.option(
    "--allocator",
    is_flag=True,
    help="Get the memory for sizes that depend on data from the caller.",
)
@click.option(
    "--quantized-io",
    is_flag=True,
    help="Take and give a quantised model's bytes, in place of floats.",
)
@json_option
def export_command(
    source: ModelSource,
    output: Path | None,
    name: str | None,
    section: str | None,
    allocator: bool,
    quantized_io: bool,
    as_json: bool,
) -> None:
    """Write MODEL as a folder of C that needs nothing but a compiler.

    The target is portable, and there is one thread, unless options say otherwise.
    """
    source.expect_onnx()
    folder = output or Path(f"{source.path.stem}_c")
    with progress("reading") as report:
        # Running a saved model must not pay for importing onnx and the passes.
        from ferrule.export import export_c  # noqa: PLC0415

        export = export_c(
            source.path,
            folder,
            name=name,
            section=section,
            allocator=allocator,
            quantized_io=quantized_io,
            progress=report,
            **source.options(),
        )
    if as_json:
        print_json({"path": str(folder), **asdict(export)})
        return
    arena = export.arena_bytes
    print_rows(
        [
            ("folder", f"{folder} ({len(export.files)} files)"),
            ("build", export.command),
            ("flash", f"{export.flash_bytes:,} bytes of weights, and the code"),
            ("arena", "depends on the open dimensions" if arena is None else f"{arena:,} bytes"),
            ("stack", f"at most {export.stack_bytes:,} bytes"),
        ]
    )
    print_rows(
        ("peak", f"{tensor.bytes:,} bytes, {tensor.name} ({', '.join(tensor.nodes)})")
        for tensor in export.peak
    )
    print_rows(
        ("float", f"{', '.join(layer.nodes)}: {layer.reason}") for layer in export.float_layers
    )
