"""Turning each statement's expression DAG into statements over small trees, which C can spell."""

from __future__ import annotations

from collections import Counter

from ferrule.arith import is_index
from ferrule.core import children, free_variables, map_children
from ferrule.ir import (
    Block,
    BufferType,
    Builder,
    Call,
    Conditional,
    Effect,
    Expr,
    If,
    Literal,
    Load,
    LoopFunction,
    Module,
    ScalarType,
    Stmt,
    Var,
    VectorOf,
    While,
    as_expr,
    literal,
    located_at,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import LANE, SPLAT, splat
from ferrule.passes.loop.size_variables import with_size_variables
from ferrule.passes.loop.statements import expand, map_blocks
from ferrule.rewrite.source_info import subgraph

_DEEPEST_INLINE = 4
_LARGEST_REPEATED_INDEX = 60
_NOUNS: dict[object, str] = {
    ew.add: "sum",
    ew.subtract: "difference",
    ew.multiply: "product",
    ew.divide: "quotient",
    ew.fma: "sum",
    ew.absolute: "magnitude",
    ew.maximum: "bounded",
    ew.minimum: "bounded",
    ew.select: "chosen",
    ew.reinterpret: "bits",
}


def sequence_expressions(module: Module) -> Module:
    """Names values that are shared or deeply nested, and writes `VectorOf` as a loop."""
    return module.map(LoopFunction, lambda f: f.replace(body=_block(with_size_variables(f))))


def _block(block: Block) -> Block:
    return expand(block, _statement)


def _statement(statement: Stmt) -> tuple[Stmt, ...]:
    with located_at(statement.span):
        b, roots = Builder(), children(statement, Expr)
        # A loop's condition is computed anew each time, so no part of it can move ahead.
        repeats = isinstance(statement, While)
        done = {root: root for root in roots} if repeats else _sequence(b, roots, {})
        b.emit(map_blocks(map_children(statement, done.__getitem__, within=Expr), _block))
        return b.finish().body


def _eager_operands(node: Expr) -> list[Expr]:
    """The operands that are computed exactly once whenever `node` is."""
    if isinstance(node, Conditional):
        return [node.condition]
    if isinstance(node, VectorOf):
        inside = subgraph(
            [node.value], lambda n: n is not node.value and n.lanes > 1, _eager_operands
        )
        whole = [n.args[0] for n in inside if isinstance(n, Call) and n.op is LANE]
        shared = [vector for vector in whole if node.lane not in free_variables(vector)]
        return shared if node.count is None else [*shared, node.count]
    return children(node, Expr)


def _sequence(b: Builder, roots: list[Expr], outer: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """Emits what `roots` need first. Gives the small tree that stands for each node after that."""
    order = subgraph(roots, outer.__contains__, _eager_operands)
    uses = Counter(roots)
    uses.update(operand for node in order for operand in children(node, Expr))
    uses.update(
        o for node in order if isinstance(node, VectorOf) for o in 2 * _eager_operands(node)
    )
    done, depth = dict(outer), Counter[Expr]()
    for node in order:
        if isinstance(node, Conditional):
            value = _conditional(b, node, done)
        elif isinstance(node, VectorOf):
            value = _lane_by_lane(b, node, done)
        else:
            value = map_children(node, done.__getitem__, within=Expr)
        if not _is_trivial(node):
            depth[node] = 1 + max((depth[operand] for operand in children(node, Expr)), default=0)
            if uses[node] > 1 or (depth[node] >= _DEEPEST_INLINE and node not in roots):
                value, depth[node] = b.let(_hint(node), value), 0
        done[node] = value
    return done


def _is_trivial(node: Expr) -> bool:
    """Whether writing `node` out again costs nothing. The C compiler merges index arithmetic."""
    if isinstance(node, Call):
        arithmetic = (
            is_index(node)
            and node.effect is Effect.PURE
            and len(post_order(node, within=Expr)) < _LARGEST_REPEATED_INDEX
        )
        return arithmetic or (node.op is SPLAT and isinstance(node.args[0], Literal | Var))
    return isinstance(node, Var | Literal) or not isinstance(node.type, ScalarType)


def _hint(node: Expr) -> str:
    if isinstance(node, Load) and isinstance(node.buffer, Var):
        return f"{node.buffer.name}_value"
    return _NOUNS.get(node.op, "value") if isinstance(node, Call) else "value"


def _conditional(b: Builder, node: Conditional, done: dict[Expr, Expr]) -> Expr:
    branches = []
    for branch in (node.then, node.otherwise):
        inner = Builder()
        branches.append((inner, _sequence(inner, [branch], done)[branch]))
    if not any(inner.finish().body for inner, _ in branches):
        return Conditional(done[node.condition], *(value for _, value in branches))
    assert isinstance(node.type, ScalarType | BufferType)
    chosen = b.local("chosen", node.type)
    for inner, value in branches:
        inner.store(chosen, (), value)
    b.emit(If(done[node.condition], *(inner.finish() for inner, _ in branches)))
    return chosen[()]


def _lane_by_lane(b: Builder, node: VectorOf, done: dict[Expr, Expr]) -> Expr:
    lanes = b.local("lanes", ScalarType(node.dtype), node.width)
    stop = as_expr(node.width)
    if node.count is not None:
        b.store(lanes, 0, splat(literal(0, node.dtype), node.width))
        stop = ew.minimum(done[node.count], stop)
    # Unrolled, plain loads go straight to their lanes. A vector read back from memory would stall.
    is_gather = node.count is None and isinstance(node.value, Load)
    with b.unrolled(node.lane.name, node.width) if is_gather else b.loop(node.lane.name, stop) as i:
        b.store(lanes, i, _sequence(b, [node.value], {**done, node.lane: i})[node.value])
    return Load(lanes, as_expr(0), node.width)
