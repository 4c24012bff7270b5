"""Converters of the normalisations. They compute in `f32` or wider, whatever their stash type."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ferrule import ops
from ferrule.arith import same, size_of
from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.broadcasting import aligned
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.tensors import Ints, along, total
from ferrule.frontend.onnx.converters.standard.pooling import lp_powers, lp_root
from ferrule.frontend.onnx.reading.files import dtype_of
from ferrule.ir import Call, Dim, Expr, cast, f64, show, unpack, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.machinery.declaration import normal_axis, with_item


def _stashed(x: Expr, stash_type: int) -> Expr:
    return cast(x, f64 if dtype_of(stash_type) is f64 else x.dtype.compute)


def _affine(x: Expr, scale: Expr, bias: Expr | None = None) -> Expr:
    y = ew.multiply(*aligned(x, cast(scale, x.dtype)))
    return y if bias is None else ew.add(*aligned(y, cast(bias, x.dtype)))


def _moments(x: Expr, axes: Sequence[int] | None) -> tuple[Expr, Expr]:
    """The mean and the variance. The mean is corrected once, for rows far from 0."""
    rough = ops.mean(x, axes, keep=True)
    mean = rough + ops.mean(x - rough, axes, keep=True)
    deviation = x - mean
    return mean, ops.mean(deviation * deviation, axes, keep=True)


@converter("LayerNormalization")
def layer_normalization(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Expr]:
    wide = _stashed(x, stash_type)
    y = cast(_affine(ops.normalize(wide, axis, epsilon=epsilon), scale, bias), x.dtype)
    mean, variance = _moments(wide, range(normal_axis(axis, x.rank), x.rank))
    return [y, *(cast(s, dtype_of(stash_type)) for s in (mean, 1 / ew.sqrt(variance + epsilon)))]


@converter("RMSNormalization")
def rms_normalization(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    y = ops.normalize(_stashed(x, stash_type), axis, epsilon=epsilon, centered=False)
    return cast(_affine(y, scale), scale.dtype)


@converter("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Expr]:
    """ONNX Runtime's form of RMSNormalization, which also gives the inverse root mean square."""
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    wide = _stashed(x, stash_type)
    square = ops.mean(wide * wide, range(normal_axis(axis, x.rank), x.rank), keep=True)
    return [y, cast(1 / ew.sqrt(square + epsilon), dtype_of(stash_type))]


def _by_groups(x: Expr, groups: Dim) -> Expr:
    if x.rank < 2 or groups == 0:
        raise ModelError(f"cannot cut {show(x.shape)} into {show(groups)} groups of channels")
    return ops.reshape(x, (x.shape[0], groups, x.shape[1] // groups * size_of(x.shape[2:])))


def _cuts_evenly(x: Expr, groups: Dim) -> bool:
    is_fixed = x.rank > 2 and isinstance(x.shape[1], int) and isinstance(groups, int)
    return is_fixed and groups != 0 and x.shape[1] % groups == 0


def _group_norm(x: Expr, groups: Dim, epsilon: float) -> Expr:
    if isinstance(groups, int) and _cuts_evenly(x, groups):
        return ops.GroupNorm(groups, float(epsilon))(x)
    return ops.reshape(ops.normalize(_by_groups(x, groups), epsilon=epsilon), x.shape)


@converter("InstanceNormalization", widened=True)
def instance_normalization(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    """Exporters spell group norm as this on a reshape, which is looked through to keep a layout."""
    if x.rank < 3:
        raise ModelError(f"expected a batch of channels with places, got {show(x.shape)}")
    whole, groups = x, x.shape[1]
    match x:
        case Call(ops.Reshape.op, (source,)) if _cuts_evenly(source, groups):
            whole = source if same(source.shape[0], x.shape[0]) else x

    def by_channel(vector: Expr) -> Expr:
        if whole is not x:
            repeated = ops.broadcast_to(along(vector, 0, 2), (groups, whole.shape[1] // groups))
            vector = ops.reshape(repeated, whole.shape[1:2])
        return along(vector, 1, whole.rank)

    y = _group_norm(whole, groups, epsilon)
    return ops.reshape(_affine(y, by_channel(scale), by_channel(bias)), x.shape)


@converter("GroupNormalization", since=18, widened=True)
def group_normalization_18(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5
) -> Expr:
    """The scale and the bias are for groups, not for channels."""
    y = instance_normalization(_by_groups(x, num_groups), scale, bias, epsilon=epsilon)
    return ops.reshape(y, x.shape)


@converter("GroupNormalization", since=21)
def group_normalization(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Expr:
    y = _group_norm(_stashed(x, stash_type), num_groups, epsilon)
    y = _affine(y, along(scale, 1, x.rank), along(bias, 1, x.rank))
    return cast(y, x.dtype)


@converter("BatchNormalization")
def batch_normalization(
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Expr]:
    """Without `spatial`, each element of a sample has statistics of its own."""
    samples = x if spatial and x.rank > 1 else ops.reshape(x, (*x.shape[:1], size_of(x.shape[1:])))
    samples = cast(samples, x.dtype.compute)
    vectors = [
        ops.reshape(cast(vector, samples.dtype), samples.shape[1:2])
        for vector in (scale, bias, mean, variance)
    ]
    running = []
    if training_mode:
        moments = _moments(samples, (0, *range(2, samples.rank)))
        for position, moment in enumerate(moments, 2):
            old, vectors[position] = vectors[position], ops.reshape(moment, samples.shape[1:2])
            running.append(cast(old * momentum + vectors[position] * (1 - momentum), mean.dtype))
    y = unpack(ops.BatchNorm(epsilon)(samples, *vectors))[0]
    return [ops.reshape(cast(y, x.dtype), x.shape), *running]


@converter("MeanVarianceNormalization", widened=True)
def mean_variance_normalization(x: Expr, *, axes: Ints = (0, 2, 3), epsilon: float = 1e-9) -> Expr:
    mean, variance = _moments(x, axes or None)
    return (x - mean) / (ew.sqrt(variance) + epsilon)


@converter("LpNormalization", widened=True)
def lp_normalization(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    """Dividing by the largest element first keeps the powers in range."""
    largest = ops.reduce(ew.absolute(x), Reducer.MAX, [axis], keep=True)
    x = x / where((largest > 0) & (largest < math.inf), largest, 1)
    norm = lp_root(ops.reduce(lp_powers(x, p), Reducer.SUM, [axis], keep=True), p)
    return x / where(ew.equal(norm, 0), 1, norm)


@converter("LRN", widened=True)
def local_response_normalization(
    x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Expr:
    if size < 1 or x.rank < 2:
        raise ModelError(f"cannot sum {size} channels of {show(x.shape)}")
    before, after = (with_item([0] * x.rank, 1, n) for n in ((size - 1) // 2, size // 2))
    squares = ops.pad(x * x, before, after)
    base = bias + alpha / size * total(
        ops.slice_axis(squares, 1, c, x.shape[1]) for c in range(size)
    )
    # Roots vectorise, which a general power does not.
    return x / (ew.sqrt(base * ew.sqrt(base)) if beta == 0.75 else ew.power(base, beta))
