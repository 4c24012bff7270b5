"""Lists and None at a model's edges, where generated code has packed tensors and flags."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime.inputs import conform
from ferrule.runtime.manifest import (
    ANY_RANK,
    ITEM_AXES,
    NO_AXIS,
    TensorSpec,
    format_shape,
    part_names,
)

__all__ = ["flattened", "packed", "unpacked"]


def packed(spec: TensorSpec, value: object) -> dict[str, NDArray[Any]]:
    """The tensors of a sequence or an optional, by name."""
    arrays = [_checked(spec, conform(spec, item)) for item in _items(spec, value)]
    data = np.concatenate([np.empty(0, spec.dtype), *(array.reshape(-1) for array in arrays)])
    shapes = np.full((len(arrays), ITEM_AXES), NO_AXIS, np.int64)
    for row, array in zip(shapes, arrays, strict=True):
        row[: array.ndim] = array.shape
    table, flag = part_names(spec.name)
    return {spec.name: data, table: shapes, flag: np.array(value is not None)}


def _items(spec: TensorSpec, value: object) -> Iterable[object]:
    if value is None and spec.is_optional:
        return ()
    if not spec.is_sequence:
        return (value,)
    if isinstance(value, np.ndarray) and value.ndim:
        return [value[position, ...] for position in range(len(value))]
    if not isinstance(value, list | tuple):
        raise InputError(
            f"input {spec.name!r} must be a list of arrays, got {type(value).__name__}"
        )
    return value


def _checked(spec: TensorSpec, item: NDArray[Any]) -> NDArray[Any]:
    label = f"{'each item of input' if spec.is_sequence else 'input'} {spec.name!r}"
    if spec.shape == ANY_RANK:
        if item.ndim > ITEM_AXES:
            raise InputError(f"{label} can have at most {ITEM_AXES} axes, got {item.ndim}")
        return item
    sizes = zip(spec.shape, item.shape, strict=False)
    if item.ndim != len(spec.shape) or any(n != size for n, size in sizes if isinstance(n, int)):
        raise InputError(
            f"{label} must have shape {format_shape(spec.shape)}, got {format_shape(item.shape)}. "
            "To allow others, compile with `shapes`."
        )
    return item


def unpacked(spec: TensorSpec, tensors: dict[str, NDArray[Any]]) -> Any:
    """The inverse of `packed`. The items are views of one array."""
    shapes, present = part_names(spec.name)
    if spec.is_optional and not tensors[present]:
        return None
    items = list(_cut(tensors[spec.name], tensors[shapes].tolist()))
    return items if spec.is_sequence else items[0]


def flattened(outputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """Outputs as plain arrays: `name:0` for a list's item, `name:key` for a column of maps.

    None has no array.
    """
    arrays: dict[str, NDArray[Any]] = {}
    for name, value in outputs.items():
        match value:
            case [dict() as first, *_]:
                for key in first:
                    arrays[f"{name}:{key}"] = np.array([row[key] for row in value], np.float32)
            case list():
                arrays |= {f"{name}:{i}": np.asarray(item) for i, item in enumerate(value)}
            case _ if value is not None:
                arrays[name] = np.asarray(value)
    return arrays


def _cut(data: NDArray[Any], rows: Sequence[Sequence[int]]) -> Iterator[NDArray[Any]]:
    stop = 0
    for row in rows:
        shape = [size for size in row if size != NO_AXIS]
        start, stop = stop, stop + math.prod(shape)
        yield data[start:stop].reshape(shape)
