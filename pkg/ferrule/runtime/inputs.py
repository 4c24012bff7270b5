"""Checks a caller's arguments against a manifest. Arrays that fit a known plan bypass this."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime.manifest import Manifest, Symbol, TensorSpec, format_shape
from ferrule.runtime.tensors import is_tensor, viewed

__all__ = ["UNTYING", "arrange", "check_bounds", "conform", "solve_some", "solve_symbols"]

UNTYING = (
    "If they may differ, untie them: compile with `shapes`, and give one of the axes a new name."
)


def arrange(
    manifest: Manifest,
    positional: Sequence[object],
    named: Mapping[str, object],
    inputs: Sequence[TensorSpec] | None = None,
) -> list[object]:
    """One value for each of `inputs`, which are by default all of the manifest's."""
    specs = manifest.inputs if inputs is None else inputs
    names = [spec.name for spec in specs]
    takes = f"the model takes {', '.join(map(repr, names)) or 'no inputs'}"
    if len(positional) > len(names):
        raise InputError(f"too many inputs: got {len(positional)}, but {takes}")
    values = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name in manifest.constant_inputs:
            raise InputError(f"input {name!r} was compiled as a constant and cannot be fed")
        if name not in names:
            raise InputError(f"unknown input {name!r}: {takes}")
        if name in values:
            raise InputError(f"input {name!r} was given both by position and by name")
        values[name] = value
    if missing := [x.name for x in specs if x.name not in values and not x.is_optional]:
        raise InputError(f"missing input {', '.join(map(repr, missing))}: {takes}")
    return [values.get(name) for name in names]


def conform(spec: TensorSpec, value: object) -> NDArray[Any]:
    """The value as generated code needs it, copied only if its layout demands that.

    What has a dtype must have the right one. Lists and Python numbers have none, so they take
    the input's, unless that would change a value by more than rounding it.
    """
    if type(value) is not np.ndarray and is_tensor(value):
        value = viewed(value, f"input {spec.name!r}")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"input {spec.name!r} is not an array: {error}") from error
    if array.dtype == object and array.ndim == 0:
        hint = "; pass a mapping of names to Model.run" if isinstance(value, Mapping) else ""
        raise InputError(f"input {spec.name!r} must be an array, got {type(value).__name__}{hint}")
    if type(value) in (list, tuple, bool, int, float):
        return _adopt_dtype(spec, array)
    if spec.dtype not in (array.dtype, array.dtype.newbyteorder()):
        raise InputError(f"input {spec.name!r} must have dtype {spec.dtype}, got {array.dtype}")
    return np.require(array, spec.dtype, ["C_CONTIGUOUS", "ALIGNED"])


def _adopt_dtype(spec: TensorSpec, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "biuf":
        with np.errstate(invalid="ignore", over="ignore"):
            converted = array.astype(spec.dtype, order="C")
        if np.can_cast(spec.dtype, np.int64, "same_kind"):
            fits = np.array_equal(converted, array)
        else:
            fits = np.array_equal(np.isfinite(converted), np.isfinite(array))
        if fits:
            return converted
    raise InputError(f"input {spec.name!r} has values that do not fit its dtype, {spec.dtype}")


def solve_symbols(manifest: Manifest, shapes: Sequence[tuple[int, ...]]) -> list[int]:
    """The value of each symbol, in the manifest's order, given each input's shape."""
    solved = solve_some(manifest, dict(enumerate(shapes)))
    return [solved[number] for number in range(len(manifest.symbols))]


def solve_some(manifest: Manifest, shapes: Mapping[int, tuple[int, ...]]) -> dict[int, int]:
    """By their numbers, the symbols that the shapes of the inputs at some positions give."""
    symbols = manifest.symbols
    by_name = {symbol.name: number for number, symbol in reversed(list(enumerate(symbols)))}
    untied = {(position, axis): number for position, axis, number in manifest.untied_axes}
    solved: dict[int, tuple[int, str]] = {}
    for position, shape in shapes.items():
        spec = manifest.inputs[position]
        mismatch = f"expected shape {format_shape(spec.shape)}, got {format_shape(shape)}"
        if len(shape) != len(spec.shape):
            raise InputError(
                f"input {spec.name!r} must have rank {len(spec.shape)}, not {len(shape)}: "
                f"{mismatch}"
            )
        for axis, (expected, size) in enumerate(zip(spec.shape, shape, strict=True)):
            place = f"axis {axis} of input {spec.name!r}"
            if not isinstance(expected, str):
                if size != expected:
                    raise InputError(f"{place} must have size {expected}, not {size}: {mismatch}")
                continue
            number = untied.get((position, axis), by_name[expected])
            first, first_place = solved.setdefault(number, (size, place))
            if size != first:
                raise InputError(
                    f"dimension {expected!r} is {first} on {first_place}, but {size} on {place}. "
                    + UNTYING
                )
            check_bounds(symbols[number], size, place)
    return {number: size for number, (size, _) in solved.items()}


def check_bounds(symbol: Symbol, size: int, place: str) -> None:
    """Raises unless a size that was found at `place` is within its bounds."""
    if size < symbol.low:
        bound = f"at least {symbol.low}"
    elif symbol.high is not None and size > symbol.high:
        bound = f"at most {symbol.high}"
    else:
        return
    raise InputError(f"dimension {symbol.name!r} must be {bound}, but is {size} on {place}")
