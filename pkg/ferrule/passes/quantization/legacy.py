"""Reading modules that were written before `center` and `dequantize` were operators.

They spell both out in arithmetic. That is still right, but its weights would be folded to floats.
"""

from __future__ import annotations

from ferrule.core import structural_equal
from ferrule.ir import Call, DType, Expr, Function, Module, ScalarType, constant, f32, i32
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import i8, u8
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.quantization import Dequantize, center, no_zero
from ferrule.ops.views import with_rank
from ferrule.rewrite import rewrite, rule


def recover_quantization(module: Module) -> Module:
    """`cast(cast(q, i32) - zero, f32) * scale` becomes `dequantize(q, scale, zero)`, for bytes."""
    return module.map(Function, lambda function: rewrite(function, (_center, _dequantize)))


def _bytes_under(value: Expr) -> Expr | None:
    match value:
        case Call(ew.convert, (data,)) if data.dtype in (i8, u8) and value.dtype is i32:
            return None if isinstance(data.type, ScalarType) else data
    return None


def _as_tensor(value: Expr, dtype: DType) -> Expr | None:
    """`value` as a tensor of `dtype`, if it is one or is a constant that fits."""
    if (array := value_of(value)) is None:
        return value if value.dtype is dtype and not isinstance(value.type, ScalarType) else None
    narrowed = array.astype(dtype.numpy)
    return constant(narrowed) if (narrowed == array).all() else None


@rule(ew.subtract)
def _center(call: Call) -> Expr | None:
    levels, widened_zero = map(_bytes_under, call.args)
    if levels is None:
        return None
    zero = _as_tensor(call.args[1] if widened_zero is None else widened_zero, levels.dtype)
    return None if zero is None else center(levels, zero)


@rule(ew.multiply)
def _dequantize(call: Call) -> Expr | None:
    match call.args:
        case Call(ew.convert, (Call(op, (levels, zero)),)), factor if op is center:
            pass
        case Call(ew.convert, (steps,)), factor if (data := _bytes_under(steps)) is not None:
            levels, zero = data, no_zero(data.dtype)
        case _:
            return None
    given = (_as_tensor(factor, f32), _as_tensor(zero, levels.dtype))
    parameters = [with_rank(p, call.rank) if p.rank else p for p in given if p is not None]
    fits = call.dtype is f32 and structural_equal(levels.shape, call.shape)
    return Dequantize()(levels, *parameters) if fits and len(parameters) == len(given) else None
