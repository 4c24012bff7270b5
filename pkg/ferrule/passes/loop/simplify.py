"""Simplifying loop functions with what the loops say about their variables."""

from __future__ import annotations

import math

from ferrule.arith import Analyzer, is_index
from ferrule.core import map_children
from ferrule.ir import (
    Allocate,
    AllocateConst,
    Block,
    Buffer,
    Call,
    Check,
    Effect,
    Evaluate,
    Expr,
    For,
    If,
    Let,
    Literal,
    LoopFunction,
    Module,
    Stmt,
    Store,
    Var,
    While,
    post_order,
)
from ferrule.passes.loop.statements import expand, map_blocks


def simplify_loops(module: Module) -> Module:
    """Simplifies indices and conditions, and removes trivial loops and all that is unused."""
    return module.map(LoopFunction, simplify_function)


def simplify_function(function: LoopFunction) -> LoopFunction:
    """`simplify_loops` for one function."""
    return function.replace(body=remove_unused(Simplifier().block(function.body)))


class Simplifier:
    """Simplifies statements in order, learning the range of each variable as it is defined."""

    def __init__(self) -> None:
        self.analyzer = Analyzer()

    def block(self, block: Block) -> Block:
        """The simplest form of `block`."""
        return expand(block, self._statement)

    def finish(self, value: Expr) -> Expr:
        """The form in which a simplified expression is written out."""
        return value

    def _expressions(self, statement: Stmt) -> Stmt:
        return map_children(
            statement, lambda e: self.finish(self.analyzer.simplify(e)), within=Expr
        )

    def _statement(self, statement: Stmt) -> tuple[Stmt, ...]:
        analyzer = self.analyzer
        match statement:
            case Block():
                return self.block(statement).body
            case For():
                return self._loop(statement)
            case Let(var, value):
                value = analyzer.simplify(value)
                if isinstance(value, Literal) or (isinstance(value, Var) and is_index(value)):
                    analyzer.replace(var, value)
                    return ()
                if is_index(value):
                    low, high = analyzer.interval(value)
                    if math.isfinite(low):
                        analyzer.bind(var, int(low), int(high) if math.isfinite(high) else None)
            case If(condition, then, otherwise):
                if isinstance(known := analyzer.simplify(condition), Literal):
                    return self.block(then if known.value else otherwise).body
            case Check(condition) if analyzer.can_prove(condition):
                return ()
            case Store(value=value, count=Expr() as count) if analyzer.can_prove(
                count >= value.lanes
            ):
                statement = statement.replace(count=None)
        return (map_blocks(self._expressions(statement), self.block),)

    def _loop(self, loop: For) -> tuple[Stmt, ...]:
        analyzer = self.analyzer
        if analyzer.can_prove(loop.stop <= loop.start):
            return ()
        if analyzer.dim(loop.stop - loop.start) == 1:
            analyzer.replace(loop.var, loop.start)
            return self.block(loop.body).body
        analyzer.bind(loop.var, loop.start, loop.stop - 1)
        return (map_blocks(self._expressions(loop), self.block),)


def effect_of(value: Expr) -> Effect:
    """The strongest effect of any call in `value`."""
    calls = (node for node in post_order(value, within=Expr) if isinstance(node, Call))
    return max((call.effect for call in calls), default=Effect.PURE)


def remove_unused(body: Block) -> Block:
    """Drops values that no one reads, local arrays that are only written, and empty loops."""
    while True:
        statements = post_order(body, within=Stmt)
        read: set[object] = set(post_order(tuple(map(_operands, statements))))
        local = {node.buffer for node in statements if isinstance(node, Allocate)}
        written = {node.buffer for node in statements if isinstance(node, Store)}
        pruned = _prune(body, read | (written - local))
        if pruned is body:
            return body
        body = pruned


def _operands(statement: Stmt) -> object:
    """What a statement reads, as a node or a tuple."""
    match statement:
        case Store(Buffer(), at, value, count):
            return at, value, count
        case Let(_, value) | If(value) | While(value) | Check(value) | Evaluate(value):
            return value
        case For(_, start, stop):
            return start, stop
        case Allocate(buffer):
            return buffer.type
        case Store():
            return statement
    return ()


def _prune(block: Block, used: set[object]) -> Block:
    def prune(statement: Stmt) -> list[Stmt]:
        statement = map_blocks(statement, lambda inner: _prune(inner, used))
        match statement:
            case Let(var, value) | Store(Buffer() as var, _, value) if var not in used:
                return [Evaluate(value)] if effect_of(value) >= Effect.WRITES_STATE else []
            case Allocate(var) if var not in used:
                return []
            case AllocateConst(var, _, body) if var not in used:
                return list(body.body)
            case Evaluate(value) | If(value, Block(()), Block(())) if (
                effect_of(value) < Effect.WRITES_STATE
            ):
                return []
            case For(body=Block(())):
                return []
        return [statement]

    return expand(block, prune)
