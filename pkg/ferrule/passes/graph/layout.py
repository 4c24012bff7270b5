"""Choosing the order of axes for the whole graph."""

from __future__ import annotations

from ferrule.ir import (
    ELEMENTWISE,
    Call,
    Expr,
    Function,
    Module,
    TensorType,
    located_at,
    transform,
)
from ferrule.ir.spans import SupportSpan
from ferrule.ops import Transpose, transpose
from ferrule.ops.machinery.attributes import PREFERS_LAYOUT, TRANSPOSED
from ferrule.ops.views import inverse, with_rank
from ferrule.passes.analysis.dataflow import attribute, tensor_calls


def choose_layouts(module: Module) -> Module:
    """Runs convolutions and pooling channels last, and keeps that layout for as long as it can.

    A call that prefers another layout is computed in it, and transposed back. A call that takes
    such a result and can work in any layout follows suit. The transposes between the two then
    cancel when the graph is next simplified. A transpose that the source has on its way to such a
    call counts as one of those back.
    """
    return module.map(Function, _choose)


def _choose(function: Function) -> Function:
    layouts: dict[Expr, tuple[int, ...]] = {}
    """The values that are transposed back, each with the layout that it was computed in."""
    wanted = _wanted_layouts(function.body)

    def visit(old: Expr, value: Expr) -> Expr:
        if not isinstance(value, Call) or not isinstance(value.type, TensorType):
            return value
        if isinstance(value.attrs, Transpose) and wanted.get(old) == inverse(value.attrs.perm):
            layouts[value] = wanted[old]
            return value
        inherited = (
            layouts[arg] for arg in value.args if arg in layouts and arg.rank == value.rank
        )
        perm = attribute(value, PREFERS_LAYOUT)(value) or next(inherited, None)
        if perm is None:
            return value
        with located_at(value.span):
            moved = _transposed(value, perm)
        if moved is None:
            return value
        with located_at(value.span and SupportSpan((value.span,))):
            back = Transpose(inverse(perm))(moved)
        layouts[back] = perm
        return back

    body = transform(function.body, visit, within=Expr)
    return function if body is function.body else function.replace(body=body)


def _wanted_layouts(body: Expr) -> dict[Expr, tuple[int, ...]]:
    """The values that reach a call with a preferred layout, through calls that can follow suit."""
    wanted: dict[Expr, tuple[int, ...]] = {}
    for call in reversed(tensor_calls(body)):
        follows = attribute(call, ELEMENTWISE) or attribute(call, TRANSPOSED) is not None
        if perm := attribute(call, PREFERS_LAYOUT)(call):
            wanted[call.args[0]] = perm
        elif follows and call in wanted:
            wanted.update((arg, wanted[call]) for arg in call.args if arg.rank == call.rank)
    return wanted


def _transposed(call: Call, perm: tuple[int, ...]) -> Expr | None:
    if attribute(call, ELEMENTWISE):
        args = (transpose(with_rank(x, len(perm)), perm) if x.shape else x for x in call.args)
        return call.replace(args=tuple(args))
    rule = attribute(call, TRANSPOSED)
    return rule(call, perm) if rule else None
