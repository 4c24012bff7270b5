"""Finding the layers of a quantised model that still compute in floating point, and the reasons."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ferrule.arith import size_of
from ferrule.ir import Call, Expr, Function, Module, TensorType, Var
from ferrule.ir.dtypes import i8, i32, u8
from ferrule.ops import Conv, Dequantize, Matmul, Quantize
from ferrule.ops.machinery.attributes import VIEW
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import as_dequantize, is_narrow_weight
from ferrule.passes.analysis.dataflow import attribute, results_of, tensor_calls, uses_of

_AT_THE_EDGE = "is float32, as it is unless `quantized_io` is set"


@dataclass(frozen=True)
class FloatLayer:
    """Nodes of a quantised model that need floating point, and why."""

    nodes: tuple[str, ...]
    reason: str


def is_quantized(module: Module) -> bool:
    """Whether any activation or weight of the module is quantised."""
    calls = (call for function in _graphs(module) for call in tensor_calls(function.body))
    return any(call.op in (Quantize.op, Dequantize.op) for call in calls)


def float_layers(module: Module, *, only_products: bool) -> list[FloatLayer]:
    """The layers that still compute in floats, once all others have become integer."""
    found: dict[tuple[str, ...], str] = {}
    for function in _graphs(module):
        uses, results = uses_of(function.body), set(results_of(function))
        for call in tensor_calls(function.body):
            if only_products and call.op not in (Conv.op, Matmul.op):
                continue
            users = [user for user, _ in uses[call]]
            if _computes_floats(call) and (reason := _reason(call, users, call in results)):
                found.setdefault(tuple(map(str, call.span or ())), reason)
    return [FloatLayer(nodes, reason) for nodes, reason in found.items()]


def _graphs(module: Module) -> Iterator[Function]:
    return (f for f in module.functions.values() if isinstance(f, Function) and not f.backend)


def _computes_floats(call: Call) -> bool:
    tensors = [x for x in (call, *call.args) if isinstance(x.type, TensorType)]
    is_work = not (attribute(call, VIEW) or is_narrow_weight(call))
    return is_work and any(x.dtype.is_float for x in tensors)


def _reason(call: Call, users: Sequence[Expr], is_result: bool) -> str | None:
    """Why `call` computes in floats, or None if it only converts for a layer that does."""
    if call.op is Dequantize.op:
        if call.args[0].dtype is i32:
            return "its integer sums are not quantised again with one constant scale"
        return f"an output {_AT_THE_EDGE}" if is_result else None
    if call.op is Quantize.op:
        if isinstance(_under_views(call.args[0]), Var):
            return f"an input {_AT_THE_EDGE}"
        return _misfit(call, "its result")
    operands = [x for x in call.args if isinstance(x.type, TensorType) and x.dtype.is_float]
    for x in operands:
        if value_of(x) is None and not is_narrow_weight(x):
            source = as_dequantize(x)
            if misfit := "its input is not quantised" if source is None else _misfit(source):
                return misfit
    if call.op in (Conv.op, Matmul.op) and value_of(call.args[1]) is not None:
        return "its weights are not 8-bit integers with a scale for each filter, or one for all"
    if not any(isinstance(user, Call) and user.op is Quantize.op for user in users):
        return "its result is not quantised"
    return f"there is no integer form of {call.op.name} for these operands and scales"


def _misfit(conversion: Call, subject: str = "its input") -> str | None:
    _, scale, zero, *_ = conversion.args
    if zero.dtype not in (i8, u8):
        return f"{subject} is quantised to {zero.dtype}, and not to 8-bit integers"
    if value_of(scale) is None or value_of(zero) is None:
        return f"the scale of {subject} is not known until the run"
    return None if size_of(scale.shape) == 1 else f"{subject} has more than one scale"


def _under_views(value: Expr) -> Expr:
    while isinstance(value, Call) and attribute(value, VIEW):
        value = value.args[0]
    return value
