"""Converters of operators that read shapes, change them, or make tensors from them."""

from __future__ import annotations

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove, larger, simplify, size_of
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.broadcasting import common_shape
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.run_time import (
    count_in,
    counts_in,
    expanded,
    known_sizes,
    reshaped,
    steps_between,
)
from ferrule.frontend.onnx.building.symbolic import axes_in, known_data
from ferrule.frontend.onnx.building.tensors import positions, scalar
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Array, Expr, cast, constant, f32, i64, show
from ferrule.ir import elementwise as ew
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.declaration import normal_axis


@converter("Constant")
def constant_(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: tuple[float, ...] | None = None,
    value_int: int | None = None,
    value_ints: tuple[int, ...] | None = None,
) -> Expr:
    forms = (
        (value, None),
        (sparse_value, None),
        (value_float, f32),
        (value_floats, f32),
        (value_int, i64),
        (value_ints, i64),
    )
    given = [constant(data, dtype, copy=False) for data, dtype in forms if data is not None]
    if len(given) != 1:
        raise ModelError(f"expected exactly one value, got {len(given)}")
    return given[0]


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
            count = larger(-((first - last) // step), 0)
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
    known = known_sizes(shape, "shape")
    if None in known:
        return reshaped(x, shape, known, allowzero=bool(allowzero))
    given = counts_in(shape, "shape", low=-1)
    if any(size == 0 for size in given[x.rank :]) and not allowzero:
        raise ModelError(f"{show(tuple(given))} copies an axis that {show(x.shape)} does not have")
    sizes = [x.shape[a] if size == 0 and not allowzero else size for a, size in enumerate(given)]
    if -1 in sizes:
        rest = size_of(tuple(size for size in sizes if size != -1))
        if sizes.count(-1) > 1 or rest == 0:
            raise ModelError(f"{show(tuple(given))} does not determine a shape")
        sizes[sizes.index(-1)] = simplify(size_of(x.shape) // rest)
    return ops.reshape(x, sizes)


@converter("Flatten")
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    split = x.rank if axis == x.rank else normal_axis(axis, x.rank)
    return ops.reshape(x, (size_of(x.shape[:split]), size_of(x.shape[split:])))


@converter("Squeeze")
def squeeze_1(x: Expr, *, axes: tuple[int, ...] | None = None) -> Expr:
    if axes is None:
        if not all(isinstance(size, int) or can_prove(size > 1) for size in x.shape):
            raise UnsupportedError("without axes, its rank would depend on an open size")
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    dropped = {normal_axis(axis, x.rank) for axis in axes}
    return ops.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@converter("Squeeze", since=13)
def squeeze(x: Expr, axes: Expr | None = None) -> Expr:
    return squeeze_1(x, axes=None if axes is None else tuple(axes_in(axes)))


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
    return ops.broadcast_to(x, common_shape(x.shape, tuple(counts_in(shape, "shape"))))
