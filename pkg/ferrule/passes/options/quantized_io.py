"""`quantized_io`: a quantised model takes and gives its levels, and leaves floats to the caller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule.errors import InputError, UnsupportedError
from ferrule.ir import (
    MAIN,
    Call,
    DType,
    Expr,
    Function,
    Module,
    Tuple,
    constant,
    f32,
    located_at,
    pack,
    substitute,
    tensor,
)
from ferrule.ir.dtypes import i8, u8
from ferrule.ops import Dequantize, Quantize, dequantize
from ferrule.ops.control import split_body, with_sizes
from ferrule.ops.machinery.attributes import VIEW
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import as_dequantize
from ferrule.passes.analysis.dataflow import attribute, result_names, results_of, uses_of
from ferrule.passes.graph.simplify import simplify_graph
from ferrule.runtime.state import State


@dataclass(frozen=True)
class Levels:
    """What the bytes of a tensor stand for: `(byte - zero_point) * scale`."""

    dtype: DType
    scale: float
    zero_point: int


def with_quantized_io(module: Module, state: State) -> tuple[Module, dict[str, Levels]]:
    """The module on bytes, and what they mean for each input and output that was of floats.

    State stays as it is, since the caller does not handle it.
    """
    module = simplify_graph(module)
    main = module[MAIN]
    if not isinstance(main, Function):
        raise UnsupportedError("`quantized_io` needs a module whose main is a graph")
    uses, found, misfits = uses_of(main.body), dict[str, Levels](), list[str]()
    params, stand_ins = list(main.params), dict[Expr, Expr]()
    for position, x in enumerate(main.params):
        if any(held.input == position for held in state.tensors) or not x.dtype.is_float:
            continue
        if (levels := _read_as(x, uses)) is None:
            misfits.append(f"input {x.name!r}")
            continue
        found[x.name], params[position] = levels, tensor(x.name, levels.dtype, x.shape)
        scale, zero = constant(levels.scale, f32), constant(levels.zero_point, levels.dtype)
        with located_at(None):
            stand_ins[x] = dequantize(params[position], scale, zero)
    results = list(results_of(main))
    for position, (name, y) in enumerate(zip(result_names(main), results_of(main), strict=True)):
        if any(held.output == position for held in state.tensors) or not y.dtype.is_float:
            continue
        source = as_dequantize(y)
        if source is None or (levels := _levels_of(source)) is None:
            misfits.append(f"output {name!r}")
            continue
        found[name], results[position] = levels, source.args[0]
    if misfits:
        raise InputError(
            "`quantized_io` needs each float input to go straight to a QuantizeLinear, and each "
            "float output to come from a DequantizeLinear, of 8 bits with one constant scale. "
            f"That is not so for {', '.join(misfits)}. Quantise the whole model statically, or "
            "leave the option out."
        )
    definitions, result = split_body(main.body)
    body = with_sizes(
        definitions, Tuple(tuple(results)) if isinstance(result, Tuple) else pack(results)
    )
    main = main.replace(params=tuple(params), body=substitute(body, stand_ins))
    return module.with_functions({**module.functions, MAIN: main}), found


def _read_as(x: Expr, uses: Mapping[Expr, Sequence[tuple[Expr, int]]]) -> Levels | None:
    """The one way in which all readers of `x` quantise it, perhaps after moving its elements."""
    found, pending = set[Levels | None](), [x]
    while pending:
        for user, position in uses.get(pending.pop(), ()):
            if position == 0 and attribute(user, VIEW):
                pending.append(user)
            elif position == 0 and isinstance(user, Call) and user.op is Quantize.op:
                found.add(_levels_of(user))
            else:
                return None
    return found.pop() if len(found) == 1 else None


def _levels_of(call: Call) -> Levels | None:
    match call:
        case Call(args=(x, scale, zero), attrs=Quantize() | Dequantize(codebook=())):
            step, point = value_of(scale), value_of(zero)
            is_bytes = zero.dtype in (i8, u8) and {x.dtype, call.dtype} == {f32, zero.dtype}
            if is_bytes and step is not None and point is not None and step.size == point.size == 1:
                is_usual = 0 < step.item() < float("inf")
                return Levels(zero.dtype, step.item(), point.item()) if is_usual else None
    return None
