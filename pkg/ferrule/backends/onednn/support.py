"""What oneDNN is given."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ferrule import ops
from ferrule.arith import can_prove
from ferrule.backends import Link, Pattern
from ferrule.core import structural_equal
from ferrule.ir import (
    Array,
    Call,
    Constant,
    Expr,
    GlobalVar,
    Literal,
    Op,
    ScalarType,
    as_expr,
    f32,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.windows import Windowed
from ferrule.ops.views import static

UNARY: dict[Op | GlobalVar, str] = {
    ops.relu: "dnnl_eltwise_relu",
    ops.sigmoid: "dnnl_eltwise_logistic",
    ops.gelu: "dnnl_eltwise_gelu_erf",
    ops.gelu_tanh: "dnnl_eltwise_gelu_tanh",
    ew.absolute: "dnnl_eltwise_abs",
    ew.sqrt: "dnnl_eltwise_sqrt",
    ew.tanh: "dnnl_eltwise_tanh",
}
BINARY: dict[Op | GlobalVar, str] = {
    ew.add: "dnnl_binary_add",
    ew.subtract: "dnnl_binary_sub",
    ew.multiply: "dnnl_binary_mul",
    ew.divide: "dnnl_binary_div",
}

_HIGHEST_RANK = 6


def declines(call: Call) -> str | None:
    """Why oneDNN is not given `call` by itself."""
    if isinstance(call.attrs, ops.Pool):
        if call.attrs.reducer is ops.Reducer.MAX:
            return "its maxima lose NaN and minus infinity"
        return "only averages that count the whole window are pooled"
    if call.op is ops.Conv.op:
        return _declines_window(call)
    if call.op in BINARY:
        return _declines_types(call) or _declines_operands(call)
    if call.op in UNARY or call.op is ops.Matmul.op:
        return _declines_types(call)
    return f"{call.op.name} is not supported"


def full_operand_first(call: Call) -> tuple[Expr, Expr]:
    """The operands of a binary call, swapped if that is allowed and the first is broadcast."""
    a, b = call.args
    swap = call.op in (ew.add, ew.multiply) and not structural_equal(a.type, call.type)
    return (b, a) if swap else (a, b)


def is_bias(call: Call, other: Expr) -> bool:
    """Whether `other` is a constant that adds one number to each channel of `call`."""
    data = value_of(other)
    if data is None or not any(
        structural_equal(x.type, call.type) for x in call.args if x is not other
    ):
        return False
    shape = (1,) * (call.rank - data.ndim) + data.shape
    return shape[0] == 1 and set(shape[2:]) <= {1}


def weights_and_bias(calls: Sequence[Call]) -> tuple[Expr | Array, Array]:
    """The operands of a convolution into which the bias and batch norm among `calls` are folded."""
    conv = calls[0]
    given, (filters,) = conv.args[1], static(conv.args[1].shape[:1])
    weights: Expr | Array = given
    bias: Array = np.zeros(filters, np.float32)
    for call in calls[1:]:
        data = [array for operand in call.args if (array := value_of(operand)) is not None]
        if isinstance(call.attrs, ops.BatchNorm):
            assert isinstance(given, Constant)
            scale, shift, mean, variance = data
            with np.errstate(all="ignore"):
                factor = scale / np.sqrt(variance + np.float32(call.attrs.epsilon))
                weights = given.array * factor.reshape(-1, *[1] * (conv.rank - 1))
                bias = (bias - mean) * factor + shift
        elif data:
            bias = bias + data[0].reshape(-1)
    return weights, bias


def _declines_types(call: Call) -> str | None:
    for value in (*call.args, *unpack(call)):
        if value.dtype is not f32:
            return f"only f32 is supported, not {value.dtype}"
        if value.rank > _HIGHEST_RANK:
            return f"a tensor has more than {_HIGHEST_RANK} axes"
        if 0 in value.shape:
            return "a tensor is empty"
    return None


def _declines_operands(call: Call) -> str | None:
    if any(isinstance(x.type, ScalarType) and not isinstance(x, Literal) for x in call.args):
        return "an operand is computed from open sizes"
    if not structural_equal(full_operand_first(call)[0].type, call.type):
        return "only the second operand can be broadcast"
    return None


def _declines_window(call: Call) -> str | None:
    attrs = call.attrs
    assert isinstance(attrs, Windowed)
    window = attrs.window
    if attrs.channels_last or window.rank > 3:
        return "only 1 to 3 spatial axes after the channels are supported"
    if not all(isinstance(size, int) for weight in call.args[1:] for size in weight.shape):
        return "the weights have open sizes"
    for pads in (window.before, window.after):
        if not all(can_prove(as_expr(pad) < window.reach(axis)) for axis, pad in enumerate(pads)):
            return "a window may lie wholly in the padding"
    if isinstance(attrs, ops.Pool) and window.is_padded and set(window.dilations) != {1}:
        return "a dilated window may miss the input"
    return _declines_types(call)


def _declines_convolution(calls: Sequence[Call]) -> str | None:
    if reason := _declines_window(calls[0]):
        return reason
    if any(call.op is ops.BatchNorm.op for call in calls):
        if not isinstance(calls[0].args[1], Constant):
            return "batch norm folds only into constant weights"
        if not all(np.isfinite(np.asarray(part)).all() for part in weights_and_bias(calls)):
            return "folding batch norm would give weights that are not finite"
    return None


def _declines_average(calls: Sequence[Call]) -> str | None:
    pool, scaling = calls
    assert isinstance(pool.attrs, ops.Pool)
    taps, (first, factor) = pool.attrs.window.taps, scaling.args
    expected = taps if scaling.op is ew.divide else 1 / taps
    is_mean = first is pool and isinstance(factor, Literal) and factor.value == expected
    if pool.attrs.reducer is not ops.Reducer.SUM or not is_mean:
        return "only averages that count the whole window are supported"
    return _declines_window(pool)


def _has_constant_statistics(_: Call, *vectors: Expr) -> bool:
    return all(isinstance(vector, Constant) for vector in vectors)


def _is_residual(call: Call, other: Expr) -> bool:
    a, b = call.args
    return a is not b and value_of(other) is None and structural_equal(a.type, b.type)


CONVOLUTION, AVERAGE_POOL = "convolution", "average_pool"
PATTERNS = (
    Pattern(
        CONVOLUTION,
        ops.Conv.op,
        Link(ew.add, optional=True, where=is_bias),
        Link(ops.BatchNorm.op, optional=True, where=_has_constant_statistics),
        Link(ew.add, optional=True, where=_is_residual),
        Link(ops.relu, optional=True),
        declines=_declines_convolution,
    ),
    Pattern(AVERAGE_POOL, ops.Pool.op, Link((ew.divide, ew.multiply)), declines=_declines_average),
)
