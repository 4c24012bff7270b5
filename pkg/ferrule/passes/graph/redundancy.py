"""Removing work that is repeated or unused."""

from __future__ import annotations

from collections.abc import Collection, Hashable

from ferrule.core import StructuralKey
from ferrule.ir import (
    MAIN,
    Call,
    Constant,
    Effect,
    Expr,
    Function,
    GlobalVar,
    Literal,
    Module,
    Op,
    Tuple,
    TupleItem,
    post_order,
    transform,
)
from ferrule.passes.analysis.dataflow import defined_sizes
from ferrule.passes.graph.attribution import shared_span


def eliminate_common_subexpressions(module: Module) -> Module:
    """Merges pure calls that compute the same value. The one that stays has the spans of all."""
    impure = _impure_functions(module)
    return module.map(Function, lambda function: _merge_equal_values(function, impure))


def _impure_functions(module: Module) -> set[str]:
    """The functions that do more than compute their results, themselves or in those they call."""
    callers: dict[str, list[str]] = {}
    pending = []
    for name, function in module.definitions:
        for node in post_order(function):
            if isinstance(node, GlobalVar):
                callers.setdefault(node.name, []).append(name)
            elif isinstance(node, Call) and isinstance(node.op, Op) and node.effect > Effect.PURE:
                pending.append(name)
    impure = set[str]()
    while pending:
        impure.add(name := pending.pop())
        pending += callers.pop(name, ())
    return impure


def _is_pure(call: Call, impure: Collection[str]) -> bool:
    named = post_order((call.op, call.attrs)) if impure else ()
    runs_impure = any(isinstance(node, GlobalVar) and node.name in impure for node in named)
    return call.effect is Effect.PURE and not runs_impure


def _identity(value: Expr, impure: Collection[str]) -> Hashable:
    """A key that two values share if they are equal, given that equal operands are one object."""
    match value:
        case Call(op, args, attrs) if _is_pure(value, impure):
            return StructuralKey((op, attrs)), args, defined_sizes(value)
        case Constant() | Literal():
            return StructuralKey(value)
        case TupleItem(source, position):
            return source, position
        case Tuple(items):
            return items
    return value


def _merge_equal_values(function: Function, impure: Collection[str]) -> Function:
    first: dict[Hashable, Expr] = {}
    absorbed: dict[Expr, list[Call]] = {}

    def merge(_: Expr, value: Expr) -> Expr:
        kept = first.setdefault(_identity(value, impure), value)
        if kept is not value and isinstance(kept, Call) and isinstance(value, Call):
            absorbed.setdefault(kept, [kept]).append(value)
        return kept

    def credit(old: Expr, new: Expr) -> Expr:
        return new.replace(span=shared_span(absorbed[old])) if old in absorbed else new

    body = transform(transform(function.body, merge, within=Expr), credit, within=Expr)
    return function if body is function.body else function.replace(body=body)


def eliminate_dead_code(module: Module) -> Module:
    """Drops the functions that `main` never reaches.

    A graph needs nothing more: a value that no result uses is no longer part of it.
    """
    functions = module.functions
    if MAIN not in functions:
        return module
    live = set(module.callees_first())
    return module.with_functions({name: f for name, f in functions.items() if name in live})
