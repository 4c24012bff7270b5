"""Keeping each source node's span on the calls that compute it."""

from __future__ import annotations

from ferrule.ir import Call, Expr, Function, Module, ScalarType, transform
from ferrule.ir.spans import SupportSpan, merge_spans
from ferrule.passes.graph.dataflow import tensor_calls
from ferrule.passes.graph.fusion_plan import is_pointwise


def mark_supporting_calls(module: Module) -> Module:
    """Takes a node that has a kernel of its own out of the spans of the pointwise calls around it.

    A MatMul becomes a product between two reshapes, and all three get its span. The first reshape
    is later fused into the layer before, or shared with another MatMul, which would then claim the
    node. Here it gets a `SupportSpan`, which gives way in such a merge.
    """
    return module.map(Function, _marked)


def _marked(function: Function) -> Function:
    calls = tensor_calls(function.body)
    owned = {place for call in calls if not is_pointwise(call) for place in call.span or ()}

    def visit(_: Expr, value: Expr) -> Expr:
        if not isinstance(value, Call) or isinstance(value.type, ScalarType):
            return value
        span = value.span
        if span is None or isinstance(span, SupportSpan) or owned.isdisjoint(span):
            return value
        if not is_pointwise(value):
            return value
        own = merge_spans(place for place in span if place not in owned)
        return value.replace(span=own or SupportSpan((span,)))

    body = transform(function.body, visit, within=Expr)
    return function if body is function.body else function.replace(body=body)
