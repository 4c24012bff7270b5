"""Keeping each source node's span on the calls that compute it."""

from __future__ import annotations

from ferrule.ir import Call, Expr, Function, Module, ScalarType, Span, transform
from ferrule.ir.spans import SupportSpan, merge_spans
from ferrule.ops.machinery.attributes import FLOPS, VIEW
from ferrule.passes.analysis.dataflow import attribute, tensor_calls


def mark_supporting_calls(module: Module) -> Module:
    """Takes each source node out of the spans of the calls that only serve its computation.

    A MatMul becomes a product between two reshapes, and all three get its span. The first reshape
    is later fused into the layer before, or shared with another MatMul, which would then claim the
    node. Here it gets a `SupportSpan`, which gives way in such a merge.
    """
    return module.map(Function, _marked)


def _share_of_work(call: Call) -> int:
    """Ranks a call: 2 for a product or a reduction, 0 for a view, and otherwise 1.

    Of the calls whose spans have one node, those of the highest rank are said to compute it.
    """
    return 2 if attribute(call, FLOPS) else 0 if attribute(call, VIEW) else 1


def _marked(function: Function) -> Function:
    highest: dict[Span, int] = {}
    for call in tensor_calls(function.body):
        for place in () if isinstance(call.span, SupportSpan) else call.span or ():
            highest[place] = max(highest.get(place, 0), _share_of_work(call))

    def visit(_: Expr, value: Expr) -> Expr:
        if not isinstance(value, Call) or isinstance(value.type, ScalarType):
            return value
        span, share = value.span, _share_of_work(value)
        if span is None or isinstance(span, SupportSpan) or all(highest[p] <= share for p in span):
            return value
        own = merge_spans(place for place in span if highest[place] <= share)
        return value.replace(span=own or SupportSpan((span,)))

    body = transform(function.body, visit, within=Expr)
    return function if body is function.body else function.replace(body=body)


def shared_span(calls: list[Call]) -> Span | None:
    """The span of the one call that stands for several equal ones.

    None of the users of a shared view computes the others' nodes. And what only serves several
    nodes, as a mask serves each layer, belongs to the nodes that made its operands.
    """
    span = merge_spans(call.span for call in calls)
    if span is None or all(call.span == span for call in calls):
        return span
    if isinstance(span, SupportSpan):
        sources = merge_spans(arg.span for arg in calls[0].args if isinstance(arg, Call))
        return SupportSpan((sources or span,))
    return SupportSpan((span,)) if attribute(calls[0], VIEW) else span
