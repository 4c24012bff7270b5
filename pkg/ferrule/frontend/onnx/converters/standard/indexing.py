"""Converters of operators that read or write at indices that a tensor holds."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.registry import converter, one_of
from ferrule.frontend.onnx.building.run_time import count_in
from ferrule.frontend.onnx.building.tensors import (
    along,
    fixed,
    item,
    number,
    positions,
    scalar,
    unsqueezed,
)
from ferrule.ir import Expr, Shape, boolean, cast, constant, f64, i64, show, where
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u8, u64
from ferrule.ops import Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.indexing import WrapIndices
from ferrule.ops.machinery.declaration import normal_axis
from ferrule.ops.scatter import scatter

_REDUCERS = {
    "none": None,
    "add": Reducer.SUM,
    "mul": Reducer.PRODUCT,
    "max": Reducer.MAX,
    "min": Reducer.MIN,
}


@converter("Gather")
def gather(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return ops.gather(x, indices, axis)


@converter("GatherElements")
def gather_elements(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return ops.gather_elements(x, indices, axis)


def _merged(x: Expr, coordinates: Sequence[Expr], shape: Shape) -> tuple[Expr, Expr]:
    """`x` with its first axes as one, and `coordinates` on them as one index of `shape`."""
    flat: Expr = constant(0, i64)
    for size, coordinate in zip(x.shape, coordinates, strict=False):
        flat = flat * number(size) + WrapIndices(size)(coordinate)
    count = len(coordinates)
    rows = ops.reshape(x, (size_of(x.shape[:count]), *x.shape[count:]))
    return rows, ops.broadcast_to(flat, shape)


def _tuples(x: Expr, indices: Expr, batch_dims: int) -> tuple[Expr, Expr]:
    length = fixed(indices.shape[normal_axis(-1, indices.rank)], "the length of an index")
    if not 0 <= batch_dims < indices.rank or batch_dims + length > x.rank:
        raise ModelError(f"cannot index {show(x.shape)} by {show(indices.shape)}")
    batch = [positions(indices.shape[a], a, indices.rank - 1) for a in range(batch_dims)]
    return _merged(x, batch + [item(indices, -1, a) for a in range(length)], indices.shape[:-1])


@converter("GatherND")
def gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> Expr:
    return ops.gather(*_tuples(x, indices, batch_dims))


def _averaged(x: Expr, rows: Expr, indices: Expr, updates: Expr) -> Expr:
    """The mean of each element and its updates. Each term is divided first, so no sum overflows."""
    dtype = f64 if x.dtype.is_float else u64 if x.dtype is u64 else i64
    ones = ops.full(rows.shape[:1], 1, dtype), ops.full(indices.shape, 1, dtype)
    counts = scatter(ones[0], indices, ones[1], Reducer.SUM)
    shares = ops.reshape(ops.gather(counts, indices), indices.shape + (1,) * (rows.rank - 1))
    counts = along(counts, 0, rows.rank)

    def summed(part: Callable[[Expr, Expr], Expr]) -> Expr:
        own, given = part(cast(rows, dtype), counts), part(cast(updates, dtype), shares)
        return scatter(own, indices, given, Reducer.SUM)

    mean = (
        summed(ew.divide) if dtype is f64 else summed(ew.floor_divide) + summed(ew.modulo) // counts
    )
    return ops.reshape(cast(mean, x.dtype), x.shape)


def _scattered(x: Expr, rows: Expr, indices: Expr, updates: Expr, reduction: str) -> Expr:
    if reduction == "mean":
        return _averaged(x, rows, indices, updates)
    reducer = _REDUCERS[one_of("reduction", reduction, *_REDUCERS)]
    if reducer is None:
        return ops.reshape(scatter(rows, indices, updates), x.shape)
    dtype = u8 if x.dtype is boolean else x.dtype.compute
    reducer = Reducer.MAX if x.dtype is boolean and reducer is Reducer.SUM else reducer
    combined = scatter(cast(rows, dtype), indices, cast(updates, dtype), reducer)
    return ops.reshape(cast(combined, x.dtype), x.shape)


@converter("ScatterND")
def scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    return _scattered(x, *_tuples(x, indices, 0), updates, reduction)


@converter("Scatter")
@converter("ScatterElements")
def scatter_elements(
    x: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none"
) -> Expr:
    if indices.rank != x.rank:
        raise ModelError(f"expected indices of rank {x.rank}, got {indices.rank}")
    coordinates = [positions(size, a, x.rank) for a, size in enumerate(indices.shape)]
    coordinates[normal_axis(axis, x.rank)] = indices
    return _scattered(x, *_merged(x, coordinates, indices.shape), updates, reduction)


@converter("TensorScatter")
def tensor_scatter(
    cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    rank = normal_axis(axis, cache.rank) + 1
    if rank == 1 or update.rank != cache.rank:
        raise ModelError(
            f"cannot update {show(cache.shape)} by {show(update.shape)} on axis {axis}"
        )
    *outer, at = (positions(size, a, rank) for a, size in enumerate(update.shape[:rank]))
    at = at if starts is None else at + along(starts, 0, rank)
    if one_of("mode", mode, "linear", "circular") == "circular":
        at = at % number(cache.shape[axis])
    at = Checked("a write index is negative")(at, at >= 0)
    return _scattered(cache, *_merged(cache, [*outer, at], update.shape[:rank]), update, "none")


@converter("OneHot", since=9)
def one_hot_9(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    size = count_in(cast(depth, i64), "depth")
    chosen = unsqueezed(cast(indices, i64), axis)
    is_hot = ew.equal(chosen, positions(size, axis, chosen.rank))
    return where(is_hot, item(values, 0, 1), item(values, 0, 0))


@converter("OneHot", since=11)
def one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    whole = cast(indices, i64)
    wrapped = where(whole < 0, whole + scalar(cast(depth, i64)), whole)
    return one_hot_9(wrapped, depth, values, axis=axis)


@converter("Trilu")
def trilu(x: Expr, k: Expr | None = None, *, upper: int = 1) -> Expr:
    rows, columns = x.shape[normal_axis(-2, x.rank) :]
    diagonal, first = positions(columns) - positions(rows, 0, 2), 0 if k is None else scalar(k)
    return where(diagonal >= first if upper else diagonal <= first, x, 0)


@converter("ReverseSequence")
def reverse_sequence(x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    if x.rank < 2 or {batch_axis, time_axis} != {0, 1}:
        raise ModelError("the batch and the time must be the first two axes")
    fits = (lengths >= 0) & (lengths <= number(x.shape[time_axis]))
    lengths = along(Checked("a length is out of range")(lengths, fits), batch_axis, x.rank)
    time = positions(x.shape[time_axis], time_axis, x.rank)
    source = where(time < lengths, lengths - 1 - time, time)
    return ops.gather_elements(x, ops.broadcast_to(source, x.shape), time_axis)
