"""Computing the levels of a quantised model in integers alone, for microcontrollers.

All that lies between one `quantize` and the `dequantize` calls before it is replaced as a whole.
Each level is within one step of the exact one, and the same on every core.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from ferrule.ir import (
    Array,
    Call,
    Expr,
    Function,
    Module,
    cast,
    constant,
    f32,
    i32,
    i64,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ops import (
    Concat,
    Pad,
    Pool,
    Quantize,
    Reduce,
    Reducer,
    Softmax,
    broadcast_to,
    reduce,
    relu,
)
from ferrule.ops.fixed_point import BYTE_VALUES, LookUp, multiply_high, saturate
from ferrule.ops.indexing import Gather
from ferrule.ops.machinery.attributes import VIEW
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.quantization import center
from ferrule.ops.tuned.integer import flip_sign
from ferrule.passes.analysis.dataflow import attribute
from ferrule.passes.graph.simplify import SIMPLIFICATIONS
from ferrule.passes.quantization.linear_forms import BYTE_SPAN, known, linear_form, rounded
from ferrule.passes.quantization.tabulation import ByteFunction
from ferrule.rewrite import PassContext, rewrite, rule
from ferrule.target.embedded import is_microcontroller

_DEEPEST_SEARCH = 8
_EXPONENTIAL_BITS = 24


def requantize_in_integers(module: Module) -> Module:
    """On a microcontroller, replaces the floating point before each quantisation to bytes."""
    if not is_microcontroller(PassContext.current().target):
        return module
    return module.map(Function, lambda f: rewrite(f, (*SIMPLIFICATIONS, _integer_levels)))


@dataclass(frozen=True)
class _Grid:
    """A quantisation to signed bytes: its scale, its zero point, and the levels that are kept."""

    step: float
    zero: int
    low: int = -128
    high: int = 127

    def levels_of(self, values: Array) -> Array:
        """The level of each value, exactly as `quantize` would round it."""
        with np.errstate(all="ignore"):
            levels = Quantize().evaluate(
                values.astype(np.float32),
                np.array(self.step, np.float32),
                np.array([self.zero], np.int8),
            )
        return np.asarray(np.clip(levels, self.low, self.high)).reshape(values.shape)

    def clamped(self, levels: Expr) -> Expr:
        """Clamps levels in `i32` to the kept range, and gives them as bytes."""
        return cast(self.narrowed(saturate(levels)), i8)

    def narrowed(self, levels: Expr) -> Expr:
        """Levels that a byte holds, within the range that is kept."""
        levels = ew.maximum(levels, self.low) if self.low > i8.lowest else levels
        return ew.minimum(levels, self.high) if self.high < i8.highest else levels


@rule(Quantize.op)
def _integer_levels(call: Call) -> Expr | None:
    x, step, zero = call.args[0], known(call.args[1]), known(call.args[2])
    if x.dtype is not f32 or call.dtype not in (i8, u8) or step is None or zero is None:
        return None
    if step.size != 1 or zero.size != 1 or not 0 < step.item() < np.inf:
        return None
    # Kernels take signed bytes. Most readers of unsigned ones undo the flip.
    is_unsigned = call.dtype is u8
    signed_zero = int(zero.item()) - 128 if is_unsigned else int(zero.item())
    levels = _levels(x, _Grid(step.item(), signed_zero), 0)
    return flip_sign(levels) if levels is not None and is_unsigned else levels


def _levels(x: Expr, grid: _Grid, depth: int) -> Expr | None:
    """The signed levels of `x`, if integers can give them."""
    if (array := known(x)) is not None:
        return constant(grid.levels_of(array))
    if not isinstance(x, Call) or depth == _DEEPEST_SEARCH:
        return None
    for way in (_by_operands, _by_weighted_sum, _by_table, _by_softmax):
        if (levels := way(x, grid, depth + 1)) is not None:
            return broadcast_to(levels, x.shape)
    return None


def _by_operands(x: Call, grid: _Grid, depth: int) -> Expr | None:
    """The levels of a call that only picks among its operands' elements, such as a maximum.

    Quantising keeps order, so the call can pick among their levels instead.
    """
    if x.op is relu:
        return _levels(
            x.args[0], replace(grid, low=min(max(grid.low, grid.zero), grid.high)), depth
        )
    is_extreme = x.op in (ew.maximum, ew.minimum)
    for value, limit in (x.args, x.args[::-1]) if is_extreme else ():
        if (array := known(limit)) is not None and array.size == 1:
            level = int(grid.levels_of(array).item())
            kept = replace(grid, low=level) if x.op is ew.maximum else replace(grid, high=level)
            return _levels(value, kept, depth)
    takes_largest = isinstance(x.attrs, Pool | Reduce) and x.attrs.reducer is Reducer.MAX
    if not (is_extreme or takes_largest or attribute(x, VIEW) or x.op in _PICKERS):
        return None
    args = [_levels(arg, grid, depth) if arg.dtype is f32 else arg for arg in x.args]
    found = tuple(arg for arg in args if arg is not None)
    return x.replace(args=found) if len(found) == len(args) else None


_PICKERS = (Concat.op, Pad.op, Gather.op)


def _by_weighted_sum(x: Call, grid: _Grid, _: int) -> Expr | None:
    form = linear_form(x)
    if form is None:
        return None
    if (term := form.only_term) and (term.weight == grid.step).all():
        match term.integers:
            case Call(op, (levels, zero)) if op is center and levels.dtype is i8:
                if np.all(value_of(zero) == grid.zero):
                    return grid.narrowed(levels)
    nearest = rounded(form * (1 / grid.step), grid.zero)
    return None if nearest is None else grid.clamped(nearest)


def _by_table(x: Call, grid: _Grid, _: int) -> Expr | None:
    function = ByteFunction.match(x)
    return None if function is None else function.look_up(grid.levels_of(function.values()))


def _by_softmax(x: Call, grid: _Grid, _: int) -> Expr | None:
    """The levels of a softmax, from a table of exponentials.

    Each is looked up by how many steps its input's level is below the largest.
    """
    if not isinstance(x.attrs, Softmax) or x.attrs.log:
        return None
    form, axis, one = linear_form(x.args[0]), x.attrs.axis, 2**_EXPONENTIAL_BITS
    term, length = None if form is None else form.only_term, x.shape[axis]
    if term is None or term.bound > BYTE_SPAN or term.weight.size != 1 or term.weight.item() <= 0:
        return None
    # Each entry of the table is off by up to a half, and a row adds them up.
    if not isinstance(length, int) or (length + 1) / grid.step > one / 2:
        return None
    match term.integers:
        case Call(op, (levels, zero)) if op is center and zero.rank == 0:
            largest = reduce(levels, Reducer.MAX, (axis,), keep=True)
        case _:
            return None
    table = constant(np.rint(one * np.exp(-term.weight.item() * np.arange(BYTE_VALUES))), i32)
    exponentials = LookUp()(ew.bitcast(largest - levels, u8), table)
    total = reduce(cast(exponentials, i64), Reducer.SUM, (axis,), keep=True)
    share = cast(ew.divide(round(2**32 / grid.step), total), i32)
    return grid.clamped(multiply_high(exponentials, share) + grid.zero)
