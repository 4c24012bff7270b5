"""Converters of operators that read shapes, change them, or make tensors from them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.arith import larger, same, size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import common_shape, stretched
from ferrule.frontend.onnx.building.derived_sizes import fixed_choices, named
from ferrule.frontend.onnx.building.facts import at_least, holds
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.run_time import (
    count_in,
    counts_in,
    expanded,
    known_sizes,
    reshaped,
    steps_between,
)
from ferrule.frontend.onnx.building.strings import string_table
from ferrule.frontend.onnx.building.symbolic import advice, axes_in, known_data
from ferrule.frontend.onnx.building.tensors import positions, scalar
from ferrule.frontend.onnx.building.ties import ties
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Array, Check, Dim, Expr, cast, constant, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.spans import current_span
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import normal_axis


@converter("Constant")
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
    value_string: str | None = None,
    value_strings: tuple[str, ...] | None = None,
) -> Expr:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
        (value_string, object),
        (value_strings, object),
    )
    given = [np.asarray(data, dtype) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"expected exactly one value, got {len(given)}")
    return constant(string_table().numeric(given[0]), copy=False)


@converter("Shape")
def shape(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    return sizes_tensor(x.shape[start:end])


@converter("Size")
def size(x: Expr) -> Expr:
    return ops.reshape(sizes_tensor([size_of(x.shape)]), ())


@converter("ConstantOfShape")
def constant_of_shape(shape: Expr, *, value: Array | None = None) -> Expr:
    fill = constant(np.float32(0) if value is None else value)
    return ops.broadcast_to(ops.reshape(fill, ()), counts_in(shape, "shape"))


@converter("Range", widened=True)
def range_(start: Expr, limit: Expr, delta: Expr, *, stash_type: int = 1) -> Expr:
    if start.dtype.is_float:
        one_of("stash_type", stash_type, 1)
    start, limit, delta = map(scalar, (start, limit, delta))
    if (known := known_data(delta)) is not None and known == 0:
        raise ModelError("its delta is 0")
    bounds = [known_sizes(x, "bounds")[0] for x in (start, limit, delta) if x.dtype.is_integer]
    match bounds:
        case [int() | Expr() as first, int() | Expr() as last, int(step)]:
            count = named(larger(-((first - last) // step), 0))
        case _:
            count = count_in(steps_between(start, limit, delta), "length")
    return start + positions(count, dtype=start.dtype) * delta


@converter("EyeLike")
def eye_like(x: Expr, *, dtype: int | None = None, k: int = 0) -> Expr:
    if x.rank != 2:
        raise ModelError(f"expected a matrix, got {show(x.shape)}")
    ones = ew.equal(positions(x.shape[1]) - positions(x.shape[0], 0, 2), k)
    return cast(ones, x.dtype if dtype is None else dtype_of(dtype))


@converter("Reshape", since=5)
def reshape(x: Expr, shape: Expr, *, allowzero: int = 0) -> Expr:
    known = [None if -1 in fixed_choices(n) else n for n in known_sizes(shape, "shape")]
    if None in known:
        # Like -1, a size that only the run knows stands for whatever makes the shape fit.
        sizes = [-1 if size is None else size for size in known]
        sizes = sizes if allowzero else _copying_at_zero(x, sizes)
        return reshaped(x, shape, sizes, allowzero=bool(allowzero))
    given = counts_in(shape, "shape", low=-1)
    if any(size == 0 for size in given[x.rank :]) and not allowzero:
        raise ModelError(f"{show(tuple(given))} copies an axis that {show(x.shape)} does not have")
    sizes = [x.shape[a] if size == 0 and not allowzero else size for a, size in enumerate(given)]
    sizes = sizes if allowzero else _copying_at_zero(x, sizes)
    if -1 in sizes:
        rest = size_of(tuple(size for size in sizes if size != -1))
        if sizes.count(-1) > 1 or rest == 0:
            raise ModelError(f"{show(tuple(given))} does not determine a shape")
        sizes[sizes.index(-1)] = named(size_of(x.shape) // rest)
    return ops.reshape(x, sizes)


def _copying_at_zero(x: Expr, sizes: list[Dim]) -> list[Dim]:
    """`sizes`, in which an open one that turns out to be 0 stands for the size that `x` has."""
    doubtful: dict[int, Expr] = {
        axis: ew.equal(size, 0)
        for axis, (size, own) in enumerate(zip(sizes, x.shape, strict=False))
        if isinstance(size, Expr) and own != 0 and not _is_empty_only_with(size, own)
    }
    count = size_of(x.shape)
    if doubtful and -1 not in sizes and same(size_of(tuple(sizes)), count):
        # The sizes fit as they are, so they stand wherever a copy would make the node invalid.
        if sum(isinstance(size, Expr) or size == 0 for size in sizes) == 1:
            return sizes
        copied = (
            where(doubtful[a], x.shape[a], n) if a in doubtful else n for a, n in enumerate(sizes)
        )
        fits = ew.equal(size_of(tuple(copied)), count)
        doubtful = {axis: is_zero & fits for axis, is_zero in doubtful.items()}
    message = f"{current_span()} is given a size of 0, and so copies an axis that does not fit here"
    return [
        ties().usually(size, doubtful[a], x.shape[a], message) if a in doubtful else size
        for a, size in enumerate(sizes)
    ]


def _is_empty_only_with(size: Expr, other: Dim) -> bool:
    return same(size, other) or holds(size > 0, at_least(other, 1))


@converter("Flatten")
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    split = x.rank if axis == x.rank else normal_axis(axis, x.rank)
    return ops.reshape(x, (size_of(x.shape[:split]), size_of(x.shape[split:])))


def _squeezed(x: Expr, axes: Sequence[int] | None) -> Expr:
    """With no `axes`, the rank would depend on open sizes, so those are taken not to be 1."""
    if axes is None:
        for size in x.shape:
            if isinstance(size, Expr) and not holds(ew.not_equal(size, 1)):
                message = f"it has no axes, and so was compiled for {show(size)} not being 1"
                frame().checks.append(Check(ew.not_equal(size, 1), message + advice(size)))
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    dropped = {normal_axis(axis, x.rank) for axis in axes}
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converter("Squeeze")
def squeeze_1(x: Expr, *, axes: tuple[int, ...] = ()) -> Expr:
    return _squeezed(x, axes or None)


@converter("Squeeze", since=13)
def squeeze(x: Expr, axes: Expr | None = None) -> Expr:
    return _squeezed(x, None if axes is None else axes_in(axes))


@converter("Unsqueeze")
def unsqueeze_1(x: Expr, *, axes: tuple[int, ...]) -> Expr:
    sizes = list(x.shape)
    for axis in sorted(normal_axis(axis, x.rank + len(axes)) for axis in axes):
        sizes.insert(axis, 1)
    return ops.reshape(x, sizes)


@converter("Unsqueeze", since=13)
def unsqueeze(x: Expr, axes: Expr) -> Expr:
    return unsqueeze_1(x, axes=tuple(axes_in(axes)))


@converter("Expand")
def expand(x: Expr, shape: Expr) -> Expr:
    known = known_sizes(shape, "shape")
    if None in known:
        return expanded(x, shape, known)
    return stretched(x, common_shape(x.shape, tuple(counts_in(shape, "shape"))))
