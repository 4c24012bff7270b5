"""Queries about the values of a graph."""

from __future__ import annotations

import itertools
from typing import TypeVar

from ferrule.arith import size_of
from ferrule.core import children
from ferrule.ir import (
    ELEMENTWISE,
    Attribute,
    Call,
    Dim,
    Expr,
    Function,
    Literal,
    Op,
    ScalarType,
    Symbol,
    post_order,
    unpack,
)
from ferrule.ops.control import split_body
from ferrule.ops.machinery.attributes import DEFINES, FLOPS

T = TypeVar("T")


def attribute(value: Expr, wanted: Attribute[T]) -> T:
    """The attribute of the operator that `value` calls, or its default if there is none."""
    return (
        value.op[wanted] if isinstance(value, Call) and isinstance(value.op, Op) else wanted.default
    )


def tensor_calls(root: Expr) -> list[Call]:
    """The calls that give tensors or tuples of them, each after those that it uses."""
    nodes = post_order(root, within=Expr)
    return [n for n in nodes if isinstance(n, Call) and not isinstance(n.type, ScalarType)]


def uses_of(root: Expr) -> dict[Expr, list[tuple[Expr, int]]]:
    """For each value, its users with the position at which each takes it."""
    uses: dict[Expr, list[tuple[Expr, int]]] = {}
    for node in post_order(root, within=Expr):
        uses[node] = []
        for position, operand in enumerate(children(node, Expr)):
            uses[operand].append((node, position))
    return uses


def predecessors(body: Expr) -> dict[Expr, list[Expr]]:
    """For each value of a function's body, in order, all that must have been computed before it.

    That is its operands, and the call that defines each size that it mentions. A defining call also
    follows the one before it.
    """
    definitions, _ = split_body(body)
    definers = {size: call for call in definitions for size in defined_sizes(call)}
    found = {node: children(node, Expr) for node in post_order(body, within=Expr)}
    for earlier, later in itertools.pairwise(definitions):
        found[later].append(earlier)
    for node in found if definers else ():
        mentioned = post_order((node.type, node.attrs) if isinstance(node, Call) else ())
        named = (size for size in (node, *mentioned) if isinstance(size, Symbol))
        found[node] += [definers[s] for s in named if definers.get(s, node) is not node]
    return found


def defined_sizes(value: Expr) -> tuple[Symbol, ...]:
    """The symbols that have a value only once `value` has been computed."""
    return attribute(value, DEFINES)(value) if isinstance(value, Call) else ()


def results_of(function: Function) -> tuple[Expr, ...]:
    """The values that a function gives."""
    return unpack(split_body(function.body)[1])


def result_names(function: Function) -> tuple[str, ...]:
    """What a compiled model calls each result."""
    count = len(results_of(function))
    return function.result_names or tuple(f"output_{i}" for i in range(count))


def late_sizes_of(function: Function) -> list[Symbol]:
    """The sizes that a function's own calls define."""
    return [size for call in split_body(function.body)[0] for size in defined_sizes(call)]


def flops(call: Call) -> Dim:
    """The arithmetic in a tensor call. Moving data counts for nothing."""
    if count := attribute(call, FLOPS):
        return count(call)
    return size_of(call.shape) if attribute(call, ELEMENTWISE) else 0


def number(value: Expr) -> float | None:
    """The value of a literal."""
    return value.value if isinstance(value, Literal) else None
