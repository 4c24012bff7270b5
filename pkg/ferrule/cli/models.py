"""The MODEL argument and its options, which every command shares."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from ferrule.cli.arrays import read_archive
from ferrule.cli.terminal import progress
from ferrule.runtime import Model
from ferrule.runtime.artifact import Artifact
from ferrule.runtime.platform import elf

__all__ = ["ModelSource", "assignment_option", "model_options", "parse_size", "shape_options"]


_Command = Callable[..., None]


def assignment_option(
    flag: str, name: str, *, form: str, parse: Callable[[str], object], help: str
) -> Callable[[_Command], _Command]:
    """A repeatable NAME=VALUE option, gathered in a dictionary. A name may itself hold `=`."""

    def gather(_context: click.Context, _option: click.Parameter, items: tuple[str, ...]) -> object:
        values: dict[str, object] = {}
        for item in items:
            try:
                key, text = item.rsplit("=", 1)
                value = parse(text)
            except ValueError as error:
                raise click.BadParameter(f"expected {form}, got {item!r}") from error
            if key in values:
                raise click.BadParameter(f"{key!r} is given twice")
            values[key] = value
        return values

    return click.option(flag, name, metavar=form, multiple=True, callback=gather, help=help)


def parse_size(text: str) -> int:
    if (size := int(text)) < 0:
        raise ValueError(text)
    return size


def _parse_dim(text: str) -> int | tuple[int, int]:
    low, colon, high = text.partition(":")
    return (parse_size(low), parse_size(high)) if colon else parse_size(low)


def _parse_shape(text: str) -> tuple[int | str, ...]:
    sizes = [size.strip() for size in text.split(",")] if text else []
    return tuple(size if size.isidentifier() else parse_size(size) for size in sizes)


def _parse_state(
    _context: click.Context, _option: click.Parameter, items: tuple[str, ...]
) -> object:
    if items == ("auto",):
        return "auto"
    if wrong := [item for item in items if "=" not in item]:
        raise click.BadParameter(f"expected auto alone, or INPUT=OUTPUT, got {wrong[0]!r}")
    return dict(item.rsplit("=", 1) for item in items)


def _parse_targets(
    _context: click.Context, _option: click.Parameter, items: tuple[str, ...]
) -> object:
    names = [name.strip() for item in items for name in item.split(",")]
    return names[0] if len(names) == 1 else names


def _parse_outputs(
    _context: click.Context, _option: click.Parameter, items: tuple[str, ...]
) -> object:
    def parse_item(text: str) -> object:
        if text == "...":
            return ...
        return (
            slice(*(int(n) if n else None for n in text.split(":"))) if ":" in text else int(text)
        )

    indices: dict[str, object] = {}
    for item in items:
        indexed = re.fullmatch(r"(.+)\[([-\d:.,\s]+)\]", item)
        try:
            parts = indexed[2].replace(" ", "").split(",") if indexed else ()
            indices[indexed[1] if indexed else item] = tuple(map(parse_item, parts))
        except (TypeError, ValueError) as error:
            raise click.BadParameter(f"expected NAME or NAME[INDEX], got {item!r}") from error
    return indices


def _load_plugins(
    _context: click.Context, _option: click.Parameter, names: tuple[str, ...]
) -> None:
    for name in names:
        # Running a saved model must not pay for importing onnx and the passes.
        from ferrule.cli.plugins import load_plugin  # noqa: PLC0415

        load_plugin(name)


@dataclass(frozen=True)
class ModelSource:
    """An ONNX file and how to compile it, or a saved model."""

    path: Path
    dims: dict[str, int | tuple[int, int]]
    shapes: dict[str, tuple[int | str, ...]]
    params: Path | None
    outputs: dict[str, object] | None = None
    state: dict[str, str] | str | None = None
    target: str | list[str] | None = None
    precision: str | None = None
    weights: str | None = None
    backends: tuple[str, ...] = ()
    threads: int | None = None

    @property
    def is_saved(self) -> bool:
        """Whether the file is a saved model, judged by its content.

        A damaged `.so` counts too, so that the loader says what is wrong.
        """
        if self.path.suffix == ".so":
            return True
        if not self.path.is_file():
            return False
        with self.path.open("rb") as stream:
            return stream.read(len(elf.MAGIC)) == elf.MAGIC

    def open(self) -> Model:
        return self._load() if self.is_saved else self._compile()

    def _load(self) -> Model:
        options = {
            "--dim": self.dims,
            "--shape": self.shapes,
            "--params": self.params,
            "--keep": self.outputs,
            "--state": self.state,
            "--target": self.target,
            "--precision": self.precision,
            "--weights": self.weights,
            "--backend": self.backends,
        }
        if given := [flag for flag, value in options.items() if value]:
            raise click.UsageError(
                f"{', '.join(given)} cannot apply: {str(self.path)!r} is already compiled"
            )
        return Model(Artifact.open(self.path), self.threads)

    def _compile(self) -> Model:
        with progress("reading") as report:
            # Running a saved model must not pay for importing onnx and the passes.
            from ferrule import compiler  # noqa: PLC0415

            return compiler.compile(self.path, progress=report, **self.options())

    def expect_onnx(self) -> None:
        """Refuses a saved model, for a command that needs the ONNX file."""
        if self.is_saved:
            raise click.UsageError(f"{str(self.path)!r} is already compiled; give an ONNX file")

    def options(self) -> dict[str, Any]:
        """The keywords of `ferrule.compile` that the command line gave."""
        given = {**vars(self), "params": self.params and read_archive(self.params)}
        return {name: value for name, value in given.items() if value and name != "path"}


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_SHAPING = (
    click.argument("path", metavar="MODEL", type=_FILE),
    assignment_option(
        "--dim",
        "dims",
        form="NAME=SIZE|LOW:HIGH",
        parse=_parse_dim,
        help="Fix an open dimension (batch=1) or bound it (seq=1:512).",
    ),
    assignment_option(
        "--shape",
        "shapes",
        form="INPUT=SIZE,...",
        parse=_parse_shape,
        help="Give an input's whole shape, in numbers and names (x=1,3,h,w).",
    ),
    click.option("--params", type=_FILE, help="An .npz of inputs to turn into constants."),
    click.option(
        "--plugin",
        metavar="FILE|NAME",
        multiple=True,
        expose_value=False,
        callback=_load_plugins,
        help="Run this Python file or installed plugin, for its operators and backends.",
    ),
)
_BUILDING = (
    click.option(
        "--keep",
        "outputs",
        metavar="NAME[INDEX]",
        multiple=True,
        callback=_parse_outputs,
        help="Give only these values of the graph, or parts of them ('logits[:,-1:]').",
    ),
    click.option(
        "--state",
        metavar="auto|INPUT=OUTPUT",
        multiple=True,
        callback=_parse_state,
        help="Feed an output back to an input in a stream. auto finds a decoder's caches.",
    ),
    click.option(
        "--target",
        metavar="NAME,...",
        multiple=True,
        callback=_parse_targets,
        help="native, x86-64 or aarch64 for every such CPU, one such as x86-64-v3, or several.",
    ),
    click.option(
        "--precision",
        type=click.Choice(["float32", "bfloat16"]),
        help="With bfloat16, products round to that on a CPU that has instructions for it.",
    ),
    click.option(
        "--weights",
        type=click.Choice(["linked", "file"]),
        help="Link the weights into the library (the default), or map a file beside it.",
    ),
    click.option(
        "--backend",
        "backends",
        metavar="NAME",
        multiple=True,
        help="Offload what this installed backend accepts, such as onednn. Earlier ones win.",
    ),
    click.option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="Threads for a run. The default is the CPUs that this process may use.",
    ),
)


def model_options(command: _Command) -> _Command:
    """Adds MODEL and its options to a command, which gets them as one first argument."""
    return _with_source(command, _SHAPING + _BUILDING)


def shape_options(command: _Command) -> _Command:
    """`model_options`, for a command that builds nothing."""
    return _with_source(command, _SHAPING)


def _with_source(
    command: _Command, parameters: Sequence[Callable[[_Command], _Command]]
) -> _Command:
    @functools.wraps(command)
    def gather(**arguments: Any) -> None:
        own = {f.name: arguments.pop(f.name) for f in fields(ModelSource) if f.name in arguments}
        command(ModelSource(**own), **arguments)

    decorated: _Command = gather
    for parameter in reversed(parameters):
        decorated = parameter(decorated)
    return decorated
