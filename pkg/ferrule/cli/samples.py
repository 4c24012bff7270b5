"""Inputs for the commands that can make them up."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ferrule.cli.arrays import GivenInputs
from ferrule.cli.models import ModelSource, assignment_option, parse_size
from ferrule.cli.terminal import note
from ferrule.errors import InputError, RunError
from ferrule.runtime import Model, TensorSpec
from ferrule.runtime.inputs import solve_symbols

__all__ = ["input_options", "open_with_inputs"]


def input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds INPUTS and --at to a command."""
    sized = assignment_option(
        "--at",
        "sizes",
        form="NAME=SIZE",
        parse=parse_size,
        help="An open dimension's size in made-up inputs. The default is 1, or its lower bound.",
    )
    return click.argument("inputs", nargs=-1)(sized(command))


def open_with_inputs(
    source: ModelSource, inputs: Sequence[str], sizes: Mapping[str, int]
) -> tuple[Model, dict[str, NDArray[Any]]]:
    """The model, and the inputs that were given or else made-up ones."""
    if inputs and sizes:
        raise click.UsageError("--at sizes made-up inputs, but inputs were given")
    if source.is_saved and not inputs:
        # Too late to compile a dimension in, but the same command line can still time it.
        fixed = {name: size for name, size in source.dims.items() if isinstance(size, int)}
        bounds = {name: size for name, size in source.dims.items() if name not in fixed}
        source, sizes = dataclasses.replace(source, dims=bounds), {**fixed, **sizes}
    given = GivenInputs.read(inputs)
    model = source.open()
    if inputs:
        return model, given.feed(model)
    chosen = _choose_sizes(model, sizes)
    if defaults := [f"{name}={size}" for name, size in chosen.items() if name not in sizes]:
        note(f"assuming {', '.join(defaults)}; choose with --at NAME=SIZE")
    return model, _make_up_inputs(model, chosen)


def _choose_sizes(model: Model, given: Mapping[str, int]) -> dict[str, int]:
    """A size for each open dimension: the given one, or else the nearest to 1 that it allows."""
    defaults = {
        symbol.name: 0 if symbol.high == 0 else max(symbol.low, 1)
        for symbol in model.manifest.symbols
    }
    for name in given:
        if name not in defaults:
            known = ", ".join(map(repr, defaults)) or "none"
            raise InputError(f"unknown open dimension {name!r}: the model has {known}")
    return {**defaults, **given}


def _make_up_inputs(model: Model, sizes: Mapping[str, int]) -> dict[str, NDArray[Any]]:
    """Inputs that the model has been seen to accept, the same each time.

    Integers and booleans are 1, which as a mask hides nothing and as a divisor is safe. An index
    into a single row cannot be 1, so a model that refuses those gets zeros.
    """
    if lists := [spec for spec in model.inputs if spec.is_container]:
        raise InputError(f"the input {lists[0]} cannot be made up, so give the model real ones")
    shapes = [
        tuple(sizes[size] if isinstance(size, str) else size for size in spec.shape)
        for spec in model.inputs
    ]
    solve_symbols(model.manifest, shapes)
    for integer in (1, 0):
        random = np.random.default_rng(0)
        inputs = {
            spec.name: _make_up(spec, shape, integer, random, model.manifest.strings)
            for spec, shape in zip(model.inputs, shapes, strict=True)
        }
        try:
            model.run(inputs)
        except RunError as error:
            refusal = error
        else:
            return inputs
    raise InputError(f"the model refuses made-up inputs, so give it real ones: {refusal}")


def _make_up(
    spec: TensorSpec,
    shape: tuple[int, ...],
    integer: int,
    random: np.random.Generator,
    strings: Sequence[str],
) -> NDArray[Any]:
    try:
        if spec.dtype == object:
            return random.choice(np.array(strings or [""], object), shape)
        if np.can_cast(spec.dtype, np.int64, "same_kind"):
            return np.full(shape, integer, spec.dtype)
        return random.standard_normal(shape, np.float32).astype(spec.dtype)
    except (MemoryError, ValueError) as error:
        raise InputError(f"input {spec.name!r} is too large to make up at {shape}") from error
