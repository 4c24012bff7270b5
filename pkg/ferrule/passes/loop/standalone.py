"""Settling what only Ferrule's own runtime would supply, for C that stands alone."""

from __future__ import annotations

from ferrule.arith import simplify
from ferrule.arith.sizes import derived_size
from ferrule.ir import (
    Block,
    BufferType,
    Call,
    Evaluate,
    For,
    LoopFunction,
    Module,
    Node,
    Schedule,
    as_expr,
    transform,
)
from ferrule.ir.machine import TRACE, WORKERS
from ferrule.ir.sizes import DerivedSize
from ferrule.rewrite import Pass


def drop_tracing(module: Module) -> Module:
    """Removes the calls that tell a profiler of each kernel."""

    def traces(statement: Node) -> bool:
        match statement:
            case Evaluate(Call(op)):
                return op is TRACE
        return False

    def visit(_: Node, node: Node) -> Node:
        if isinstance(node, Block) and any(map(traces, node.body)):
            return node.replace(body=tuple(s for s in node.body if not traces(s)))
        return node

    return module.map(LoopFunction, lambda function: transform(function, visit))


def with_workers(workers: int) -> Pass:
    """The pass that builds in a number of threads. With one, no loop is parallel."""

    def visit(old: Node, node: Node) -> Node:
        match node:
            case Call(op) if op is WORKERS:
                return as_expr(workers)
            case For(schedule=Schedule.PARALLEL) if workers == 1:
                return node.replace(schedule=Schedule.SERIAL)
            case BufferType(shape=shape) if node is not old:
                return node.replace(shape=tuple(map(simplify, shape)))
            case DerivedSize(name) if node is not old:
                return derived_size(name, as_expr(simplify(node.definition)))
        return node

    def fix_workers(module: Module) -> Module:
        return module.map(LoopFunction, lambda function: transform(function, visit))

    return fix_workers
