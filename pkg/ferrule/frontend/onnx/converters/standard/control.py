"""Converters of control flow."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx

from ferrule import ops
from ferrule.arith import larger
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.branches import (
    UnevenRanksError,
    assuming,
    check_dtypes,
    either,
    results_of,
)
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.draws import drawing_at
from ferrule.frontend.onnx.building.graphs import Subgraph
from ferrule.frontend.onnx.building.late_sizes import late_sizes
from ferrule.frontend.onnx.building.outlining import Trace, outliner
from ferrule.frontend.onnx.building.registry import converter
from ferrule.frontend.onnx.building.symbolic import evaluated, known_data, sizes_in
from ferrule.frontend.onnx.building.tensors import Ints, flipped, scalar, stack
from ferrule.frontend.onnx.building.ties import ties
from ferrule.ir import (
    Call,
    Dim,
    Expr,
    Symbol,
    TensorType,
    TupleType,
    boolean,
    constant,
    i64,
    post_order,
    show,
    tensor,
)
from ferrule.ops.control import Repetition, repeat
from ferrule.ops.declaration import normal_axis
from ferrule.ops.indexing import Gather


def _condition(value: Expr) -> Expr:
    if value.dtype is not boolean:
        raise ModelError(f"its condition must be a bool, got {show(value.type)}")
    return evaluated(scalar(value))


@converter("If", rounds=True)
def if_(condition: Expr, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Expr]:
    """A branch that cannot be taken is never converted, so its types need not be right.

    One that may be taken, but doesn't fit its inputs, becomes an error of the run that takes it.
    """
    condition = _condition(condition)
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
    if [y.rank for y in then.results] != [y.rank for y in otherwise.results]:
        raise UnevenRanksError(condition, then, otherwise)
    return either(condition, then, otherwise)


Body = Callable[..., Sequence[Expr]]
"""Takes the step's number and the states, and gives the next states and then what is stacked."""


def _settled(body: Body, states: Sequence[Expr]) -> tuple[Trace, dict[tuple[int, int], Symbol]]:
    """The body, for states that have an open size on each axis that a step changes."""
    varying: dict[tuple[int, int], Symbol] = {}
    while True:
        params = [
            tensor("state", x.dtype, [varying.get((i, a), n) for a, n in enumerate(x.shape)])
            for i, x in enumerate(states)
        ]
        step, known = tensor("step", i64, ()), len(varying)
        with drawing_at(step):
            traced = Trace(body, [step, *params])
        if len(traced.results) < len(states):
            raise ModelError(f"its body must give {len(states)} states, got {len(traced.results)}")
        for i, (old, new) in enumerate(zip(params, traced.results, strict=False)):
            if old.dtype is not new.dtype or old.rank != new.rank:
                error = UnsupportedError if old.dtype is new.dtype else ModelError
                raise error(f"a step turns a state of {show(old.type)} into {show(new.type)}")
            for axis, sizes in enumerate(zip(old.shape, new.shape, strict=True)):
                if not (traced.are_equal(*sizes) or ties().equate(*sizes)):
                    varying.setdefault((i, axis), Symbol("state_size"))
        if len(varying) == known:
            return traced, varying


def loop_of(
    body: Body, states: Sequence[Expr], count: Dim | None, *, conditional: bool = False
) -> list[Expr]:
    """The last states and the stacked values. If `conditional`, the first state must stay true."""
    if count == 1 and not conditional:
        results = body(constant(0, i64), *states)
        return [*results[: len(states)], *(stack([y], 0) for y in results[len(states) :])]
    return _loop(*_settled(body, states), states, count, conditional=conditional)


def _loop(
    traced: Trace,
    varying: dict[tuple[int, int], Symbol],
    states: Sequence[Expr],
    count: Dim | None,
    *,
    conditional: bool,
) -> list[Expr]:
    defines: list[Symbol] = []

    def found(role: str, high: Dim | None = None) -> Symbol:
        defines.append(late_sizes().symbol(role, high=high))
        return defines[-1]

    def outside(size: Dim) -> Dim:
        changes = not set(varying.values()).isdisjoint(post_order(size))
        return found("size", size) if changes or traced.is_inner(size) else size

    rows = traced.results[len(states) :]
    steps = [found("steps", count) if count is None or conditional else count] if rows else []
    types = [TensorType(x.dtype, tuple(map(outside, x.shape))) for x in traced.params[1:]]
    types += [TensorType(y.dtype, (*steps, *map(outside, y.shape))) for y in rows]
    (name,), sizes, captures = outliner().outline({"step": traced}, list(varying.values()))
    attrs = Repetition(
        tuple(defines), name, count, len(states), conditional, TupleType(tuple(types))
    )
    return results_of(Call(repeat, (*sizes, *states, *captures), attrs), defines)


def _as_declared(x: Expr, info: onnx.ValueInfoProto) -> Expr:
    """A loop's step number or condition, which a body may take as a vector of one element."""
    return ops.reshape(x, (1,)) if info.type.tensor_type.shape.dim else x


@converter("Loop")
def loop(
    limit: Expr | None = None, going: Expr | None = None, *states: Expr, body: Subgraph
) -> list[Expr]:
    """Inside the body the condition is known to be true. If it stays so, only the limit counts."""
    if limit is None and going is None:
        raise ModelError("with neither a trip count nor a condition, it would never end")
    count = None
    if limit is not None:
        (count,) = sizes_in(scalar(limit), "trip count", low=0, saturate=True)
        count = named(larger(count, 0))
    if len(body.proto.output) <= len(states):
        raise ModelError(f"its body must give a condition and {len(states)} states")

    def step(number: Expr, _: Expr, *values: Expr) -> list[Expr]:
        flag, *results = body(
            *map(_as_declared, (number, constant(True)), body.proto.input), *values
        )
        return [_condition(flag), *results]

    first = constant(True) if going is None else _condition(going)
    traced, varying = _settled(step, [first, *states])
    endless = going is None or (known_data(first) and known_data(traced.results[0]))
    conditional = count is None or not endless
    return _loop(traced, varying, [first, *states], count, conditional=conditional)[1:]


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
