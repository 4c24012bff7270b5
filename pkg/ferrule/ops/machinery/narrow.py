"""What an operator means on a narrow dtype: it computes in the compute type, and rounds once.

In half precision even that rounding may be left out, where the next operator would widen again.
"""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.ir import (
    ELEMENTWISE,
    EVALUATE,
    Array,
    Attribute,
    Call,
    DType,
    Expr,
    Function,
    GlobalVar,
    Op,
    ScalarType,
    TensorType,
    cast,
    f32,
    post_order,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import bf16, f16
from ferrule.ops.checks import Checked
from ferrule.ops.joining import Pad
from ferrule.ops.machinery.attributes import DECOMPOSE, ELEMENT, IMPLEMENT, KERNEL, WIDENS
from ferrule.ops.machinery.declaration import Operator, expect, operator

HALVES = (f16, bf16)

KEEPS_NARROW: Attribute[bool] = Attribute("narrow flag", default=False)
"""Whether the operator takes narrow values as they are, since it only moves or converts them."""

for _op in (ew.select, ew.convert, ew.reinterpret, Pad.op, Checked.op):
    _op.set(KEEPS_NARROW, True)
ew.convert.set(WIDENS, lambda call: call.args[0].dtype in HALVES and call.dtype is f32)


@operator("demote")
class Demote(Operator):
    """An `f32` result under its half-precision dtype. Unlike a cast, it need not be rounded."""

    dtype: DType

    def infer(self, x: Expr) -> TensorType:
        expect(x.dtype is f32 and self.dtype in HALVES, f"cannot demote {x.dtype} to {self.dtype}")
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return self.dtype.convert(x)

    def decompose(self, x: Expr) -> Expr:
        return cast(x, self.dtype)

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (cast(gradient, x.dtype),)


def demote(x: Expr, dtype: DType) -> Expr:
    """The tensor `x`, which was computed in the compute type of `dtype`, as a `dtype`."""
    return Demote(dtype)(x) if x.dtype is f32 and dtype in HALVES else cast(x, dtype)


def is_narrow(value: Expr) -> bool:
    """Whether `value` is a scalar, vector or tensor of a narrow dtype."""
    return isinstance(value.type, ScalarType | TensorType) and value.dtype.is_narrow


def computes_narrow(call: Call) -> bool:
    """Whether `call` does arithmetic on narrow values, rather than move or convert them."""
    op = call.op
    if not isinstance(op, Op) or not any(map(is_narrow, call.args)) or op[KEEPS_NARROW]:
        return False
    if op[ELEMENTWISE]:
        return True
    if op[ELEMENT] or not (op[KERNEL] or op[DECOMPOSE] or op[IMPLEMENT]):
        return False
    # The functions that a call runs fix its dtypes, and are widened from within.
    return not any(isinstance(node, Function | GlobalVar) for node in post_order(call.attrs))


def _on_wide_operands(call: Call) -> Call:
    args = (cast(arg, arg.dtype.compute) if is_narrow(arg) else arg for arg in call.args)
    return call.replace(args=tuple(args))


def evaluate(call: Call, arrays: Sequence[Array]) -> Array | tuple[Array, ...]:
    """The operator's `EVALUATE`, which it must have, but widened wherever a run would be."""
    assert isinstance(call.op, Op)
    evaluation = call.op[EVALUATE]
    assert evaluation is not None
    if not computes_narrow(call):
        return evaluation(call, arrays)
    wide = _on_wide_operands(call)
    operands = [arg.dtype.convert(array) for arg, array in zip(wide.args, arrays, strict=True)]
    result = evaluation(wide, operands)
    if isinstance(result, tuple):
        return tuple(y.dtype.convert(array) for y, array in zip(unpack(call), result, strict=True))
    return call.dtype.convert(result)
