"""Expanding intrinsics into operations that C can spell."""

from __future__ import annotations

from ferrule.ir import (
    ELEMENTWISE,
    VECTORIZABLE,
    Call,
    Expr,
    LoopFunction,
    Module,
    ScalarType,
    Var,
    post_order,
)
from ferrule.ir.machine import lane, splat, vector_of
from ferrule.ops.machinery.attributes import LOWERING
from ferrule.passes.analysis.dataflow import attribute
from ferrule.rewrite import PassContext, rewrite, rule


@rule(Call)
def _by_lane(call: Call) -> Expr | None:
    """Runs a call lane by lane, if it was given vectors that its operator does not take."""
    if call.lanes == 1 or not attribute(call, ELEMENTWISE):
        return None
    if attribute(call, VECTORIZABLE)(call.args[-1].dtype):
        return None
    return vector_of(lambda i: call.replace(args=tuple(lane(x, i) for x in call.args)), call.lanes)


@rule(Call)
def _lower(call: Call) -> Expr | None:
    lowering = attribute(call, LOWERING)
    lowered = lowering(call, PassContext.current().target) if lowering else None
    return None if lowered is None else splat(lowered, call.lanes)


def lower_intrinsics(module: Module) -> Module:
    """Applies each operator's `LOWERING` for the target, and then those of what that gives."""
    return module.map(LoopFunction, lambda function: rewrite(function, [_by_lane, _lower]))


def instruction_count(call: Call) -> int:
    """About how many instructions one element of an elementwise call takes."""
    scalar = call.replace(args=tuple(Var("x", ScalarType(arg.dtype)) for arg in call.args))
    return sum(
        isinstance(node, Call) for node in post_order(rewrite(scalar, [_lower]), within=Expr)
    )
