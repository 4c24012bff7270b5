"""Converters of control flow."""

from __future__ import annotations

import onnx

from ferrule import ops
from ferrule.arith import larger
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.branches import (
    UnevenRanksError,
    assuming,
    check_dtypes,
    either,
)
from ferrule.frontend.onnx.building.containers.layouts import differ_in_rank
from ferrule.frontend.onnx.building.containers.values import Value, as_tensor
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.graphs import Subgraph
from ferrule.frontend.onnx.building.loops import Body, LoopBuilder, loop_of
from ferrule.frontend.onnx.building.outlining import Trace
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.symbolic import evaluated, known_data, sizes_in
from ferrule.frontend.onnx.building.tensors import Ints, flipped, scalar
from ferrule.ir import Expr, boolean, constant, show
from ferrule.ops.indexing import Gather
from ferrule.ops.machinery.declaration import normal_axis


def _condition(given: Value) -> Expr:
    value = as_tensor(given)
    if value.dtype is not boolean:
        raise ModelError(f"its condition must be a bool, got {show(value.type)}")
    return evaluated(scalar(value))


@converter("If", containers=True)
def if_(given: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    """A branch that cannot be taken is never converted, so its types need not be right.

    One that may be taken, but doesn't fit its inputs, becomes an error of the run that takes it.
    """
    condition = _condition(given)
    if (taken := known_data(condition)) is not None:
        return then_branch() if taken else else_branch()
    try:
        then = Trace(then_branch)
    except ModelError as error:
        return assuming(~condition, Trace(else_branch), f"its first branch cannot run: {error}")
    try:
        otherwise = Trace(else_branch)
    except ModelError as error:
        return assuming(condition, then, f"its second branch cannot run: {error}")
    check_dtypes(then, otherwise)
    if differ_in_rank(then.values, otherwise.values):
        raise UnevenRanksError(condition, then, otherwise)
    return either(condition, then, otherwise)


def _as_declared(x: Expr, info: onnx.ValueInfoProto) -> Expr:
    """A loop's step number or condition, which a body may take as a vector of one element."""
    return ops.reshape(x, (1,)) if info.type.tensor_type.shape.dim else x


@converter("Loop", containers=True)
def loop(
    limit: Value | None = None, going: Value | None = None, *states: Value, body: Subgraph
) -> list[Value]:
    """Inside the body the condition is known to be true. If it stays so, only the limit counts."""
    if limit is None and going is None:
        raise ModelError("with neither a trip count nor a condition, it would never end")
    count = None
    if limit is not None:
        (count,) = sizes_in(scalar(as_tensor(limit)), "trip count", low=0, saturate=True)
        count = named(larger(count, 0))
    if len(body.proto.output) <= len(states):
        raise ModelError(f"its body must give a condition and {len(states)} states")

    def step(number: Expr, _: Expr, *values: Value) -> list[Value]:
        flag, *results = body(
            *map(_as_declared, (number, constant(True)), body.proto.input), *values
        )
        return [_condition(flag), *results]

    first = constant(True) if going is None else _condition(going)
    builder = LoopBuilder(step, [first, *states])
    endless = going is None or (known_data(first) and known_data(as_tensor(builder.results[0])))
    return builder.finish(count, conditional=count is None or not endless)[1:]


def _each(values: Ints, count: int, name: str) -> Ints:
    if len(values) not in (0, count):
        raise ModelError(f"expected {count} values of {name}, got {len(values)}")
    return values or (0,) * count


@converter("Scan", since=9)
def scan(
    *values: Expr,
    body: Subgraph | Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Expr]:
    if not 0 < num_scan_inputs <= len(values):
        raise ModelError(f"cannot scan {num_scan_inputs} of {len(values)} inputs")
    states, given = values[:-num_scan_inputs], values[-num_scan_inputs:]
    axes = _each(scan_input_axes, len(given), "scan_input_axes")
    inputs = [ops.move_axis(x, normal_axis(a, x.rank), 0) for x, a in zip(given, axes, strict=True)]
    length = inputs[0].shape[0]
    backward = _each(scan_input_directions, len(given), "scan_input_directions")
    inputs = [
        evaluated(ops.reshape(flipped(x, 0) if back else x, (length, *x.shape[1:])))
        for x, back in zip(inputs, backward, strict=True)
    ]
    results = loop_of(
        lambda step, *carried: body(*carried, *(Gather(0)(x, step) for x in inputs)), states, length
    )
    stacks = results[len(states) :]
    axes = _each(scan_output_axes, len(stacks), "scan_output_axes")
    backward = _each(scan_output_directions, len(stacks), "scan_output_directions")
    return results[: len(states)] + [
        ops.move_axis(flipped(y, 0) if back else y, 0, normal_axis(axis, y.rank))
        for y, axis, back in zip(stacks, axes, backward, strict=True)
    ]


@converter("Scan", since=8)
def scan_8(
    lengths: Expr | None = None,
    *values: Expr,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
) -> list[Expr]:
    """Every input has a batch axis in front, which is an outer scan."""
    if lengths is not None:
        raise UnsupportedError("before opset 9, sequence_lens is not supported")

    def one(*items: Expr) -> list[Expr]:
        return scan(
            *items, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )

    return scan(*values, body=one, num_scan_inputs=len(values))
