"""Turning vectorized loops and `VectorOf` into operations on vectors.

Whether a call takes vectors is its operator's `VECTORIZABLE` attribute. What can't, such as a
scattered load or a call of libm, stays a `VectorOf` that is run lane by lane among the vector code.
"""

from __future__ import annotations

from ferrule.arith import Analyzer, can_prove, is_index, simplify
from ferrule.core import children
from ferrule.ir import (
    ELEMENTWISE,
    INDEX,
    VECTORIZABLE,
    Block,
    Call,
    Conditional,
    Dim,
    Effect,
    Expr,
    For,
    If,
    Let,
    Load,
    LoopFunction,
    Module,
    Node,
    ScalarType,
    Schedule,
    Stmt,
    Store,
    Var,
    VectorOf,
    as_dim,
    as_expr,
    post_order,
    substitute,
    transform,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import LANE, lane, splat, vector_of
from ferrule.kernels.instructions import constant_lanes
from ferrule.passes.analysis.dataflow import attribute
from ferrule.passes.loop.positions import lanes_where_positive, margin
from ferrule.passes.loop.short_elements import with_full_registers
from ferrule.passes.loop.shuffles import shuffled_load
from ferrule.passes.loop.simplify import effect_of, simplify_function
from ferrule.passes.loop.statements import instantiate
from ferrule.rewrite import PassContext
from ferrule.rewrite.source_info import CODE

_COMPARING = (ew.equal, ew.not_equal, ew.less, ew.less_equal, ew.minimum, ew.maximum)


def vectorize(module: Module) -> Module:
    """Cuts each vectorized loop into whole vectors and a masked tail, and widens their bodies."""

    def run(function: LoopFunction) -> LoopFunction:
        # Simplifying in between knows each lane's range, which is what shows accesses contiguous.
        split = simplify_function(function.replace(body=transform(function.body, _split, Stmt)))
        analyzer = Analyzer()
        return split.replace(body=transform(split.body, lambda _, n: _widen(n, analyzer), CODE))

    return module.map(LoopFunction, run)


def _split(_: Stmt, loop: Stmt) -> Stmt:
    if not isinstance(loop, For) or loop.schedule is not Schedule.VECTORIZED:
        return loop
    loop = with_full_registers(loop, PassContext.current().target) or loop
    lanes, body = loop.lanes or _natural_lanes(loop), _without_index_lets(loop.body)
    if lanes == 1:
        return loop.replace(schedule=Schedule.SERIAL, lanes=None)

    def chunk(first: Dim, count: Dim) -> For:
        i = Var("lane", INDEX)
        inner = instantiate(body, {loop.var: loop.start + first + i})
        return loop.replace(var=i, start=as_expr(0), stop=as_expr(count), body=inner, lanes=lanes)

    length = simplify(loop.stop - loop.start)
    if can_prove(length <= lanes):
        return chunk(0, length)
    step, full = Var(loop.var.name, INDEX), as_expr(length // lanes)
    whole = For(step, as_expr(0), full, Block((chunk(step * lanes, lanes),)), span=loop.span)
    tail = If(as_expr(length > 0), Block((chunk(full * lanes, length % lanes),)), span=loop.span)
    return Block((whole, tail))


def _natural_lanes(loop: For) -> int:
    """As many as fill a register with floats, or else with the widest values.

    GCC splits arithmetic on a vector of two registers, but compares it a lane at a time.
    """
    nodes = post_order(loop.body)
    values = [n for n in nodes if isinstance(n, Load | Call) and isinstance(n.type, ScalarType)]
    stored = [value for value in values if not is_index(value)]
    floats = [value.dtype.bits for value in stored if value.dtype.is_float]
    compared = (
        value.args[-1].dtype.bits
        for value in stored
        if isinstance(value, Call) and value.op in _COMPARING and value.args[-1].dtype.bits > 32
        if not is_index(value.args[-1]) and loop.var in post_order(value, within=Expr)
        if margin(value) is None
    )
    widths = floats or [value.dtype.bits for value in stored]
    return PassContext.current().target.lanes(max([32, *widths, *compared]))


def _without_index_lets(body: Block) -> Block:
    """Indices are never vectors, and naming one would hide its stride."""
    values: dict[Node, Node] = {}
    kept = []
    for statement in body.body:
        statement = substitute(statement, values)
        if isinstance(statement, Let) and _is_plain_index(statement.value):
            values[statement.var] = statement.value
        else:
            kept.append(statement)
    return body.replace(body=tuple(kept))


def _is_plain_index(value: Expr) -> bool:
    reads = any(isinstance(node, Load) for node in post_order(value, within=Expr))
    return is_index(value) and not reads and effect_of(value) is Effect.PURE


def _widen(node: Node, analyzer: Analyzer) -> Node:
    match node:
        case VectorOf(var, value, 1, count):
            scalar = substitute(value, {var: as_expr(0)})
            return (
                scalar if count is None else Conditional(count > 0, scalar, as_expr(0, value.dtype))
            )
        case VectorOf(var, value, width, count):
            return splat(_Widener(analyzer, var, width, count).value(value), width)
        case For(var, _, stop, body, Schedule.VECTORIZED, int(lanes)):
            count = None if as_dim(stop) == lanes else stop
            widened = _Widener(analyzer, var, lanes, count).block(body)
            if widened is None:
                return node.replace(schedule=Schedule.SERIAL, lanes=None)
            return widened if count is None else If(count > 0, widened, span=node.span)
    return node


class _Widener:
    """Rewrites scalar code in a variable as code on `lanes` of its values at once."""

    def __init__(self, analyzer: Analyzer, var: Var, lanes: int, count: Expr | None) -> None:
        self._analyzer, self._var, self._lanes, self._count = analyzer, var, lanes, count
        self._lets: dict[Var, Var] = {}
        self._varying: set[Expr] = {var}
        self._wide: dict[Expr, Expr] = {}

    def block(self, block: Block) -> Block | None:
        """The vector form of `block`, if it has one."""
        body = []
        for statement in block.body:
            if (widened := self._statement(statement)) is None:
                return None
            body.append(widened)
        return block.replace(body=tuple(body))

    def _statement(self, statement: Stmt) -> Stmt | None:
        match statement:
            case Let(var, value) if not self._varies(value):
                return statement
            case Let(var, value) if self._has_lanes(value):
                wide = self.value(value)
                self._lets[var] = Var(var.name, wide.type)
                self._wide[var] = self._lets[var]
                self._varying.add(var)
                return statement.replace(var=self._lets[var], value=wide)
            case Store(buffer, at, value, None) if self._has_lanes(value):
                if (first := self._contiguous(buffer, at)) is not None:
                    wide = splat(self.value(value), self._lanes)
                    return statement.replace(index=first, value=wide, count=self._count)
                return self._scatter(statement)
            case If(condition, then, otherwise) if not self._varies(condition):
                first_branch, second_branch = self.block(then), self.block(otherwise)
                if first_branch is not None and second_branch is not None:
                    return statement.replace(then=first_branch, otherwise=second_branch)
        return None

    def _scatter(self, store: Store) -> Stmt:
        i, value = Var("lane", INDEX), self.value(store.value)
        whole = Var("value", value.type)
        one = store.replace(
            buffer=self._at_lane(store.buffer, i),
            index=self._at_lane(store.index, i),
            value=lane(whole, i),
        )
        stop = as_expr(self._lanes) if self._count is None else self._count
        return Block((Let(whole, value), For(i, as_expr(0), stop, Block((one,)))))

    @staticmethod
    def _has_lanes(value: Expr) -> bool:
        return isinstance(value.type, ScalarType) and value.lanes == 1 and not is_index(value)

    def _varies(self, root: Expr) -> bool:
        if root not in self._varying:
            for node in post_order(root, within=Expr):
                impure = isinstance(node, Call) and node.effect is not Effect.PURE
                if impure or any(child in self._varying for child in children(node, Expr)):
                    self._varying.add(node)
        return root in self._varying

    def _contiguous(self, buffer: Expr, at: Expr) -> Expr | None:
        """The first lane's index, if the others follow it in memory."""
        return None if self._varies(buffer) else self._first_of_run(at)

    def _first_of_run(self, at: Expr) -> Expr | None:
        """The first lane's value of an index that counts up with the lanes."""
        if self._uses_lets(at) or self._analyzer.stride(at, self._var) != 1:
            return None
        return self._analyzer.simplify(at - self._var)

    def _uses_lets(self, at: Expr) -> bool:
        return any(node in self._lets for node in post_order(at, within=Expr))

    def _gathered(self, load: Load, count: Expr | None) -> Expr:
        """Lanes that don't follow each other. Loading an unknown number of them is far slower."""
        lanes, analyzer = self._lanes, self._analyzer
        is_plain = (
            not (self._varies(load.buffer) or self._uses_lets(load.index)) and load.lanes == 1
        )
        shuffled = shuffled_load(analyzer, load, self._var, lanes, count) if is_plain else None
        if shuffled is not None:
            return shuffled
        by_lane = vector_of(lambda i: self._at_lane(load, i), lanes, count)
        if count is None or analyzer.can_prove(count < lanes):
            return by_lane
        return Conditional(count >= lanes, self._gathered(load, None), by_lane)

    def _mask_of_positions(self, value: Expr) -> Expr | None:
        if (at := margin(value)) is None or self._uses_lets(at):
            return None
        return lanes_where_positive(self._analyzer, at, self._var, self._lanes)

    def _at_lane(self, value: Expr, i: Expr) -> Expr:
        lanes: dict[Node, Node] = {var: lane(wide, i) for var, wide in self._lets.items()}
        return substitute(value, {**lanes, self._var: i})

    def value(self, value: Expr) -> Expr:
        """The vector of `value` in every lane, or `value` itself if it is the same in all."""
        if value not in self._wide:
            self._wide[value] = self._widen(value) if self._varies(value) else value
        return self._wide[value]

    def _widen(self, value: Expr) -> Expr:
        if (mask := self._mask_of_positions(value)) is not None:
            return mask
        match value:
            case Load(buffer, at, 1, None) if (first := self._contiguous(buffer, at)) is not None:
                return Load(buffer, first, self._lanes, self._count)
            case Load(_, _, 1, None):
                return self._gathered(value, self._count)
            case Call(ew.convert, (at,)) if is_index(at) and value.dtype.is_integer:
                if (first := self._first_of_run(at)) is not None:
                    steps = ew.cast(constant_lanes(range(self._lanes)), value.dtype)
                    return ew.cast(first, value.dtype) + steps
            case Call(op, (vector, at)) if op is LANE and at is self._var:
                if vector.lanes == self._lanes and not self._varies(vector):
                    return vector
            case Conditional(condition, then, otherwise) if not self._varies(condition):
                branches = (splat(self.value(branch), self._lanes) for branch in (then, otherwise))
                return Conditional(condition, *branches)
            case Call(args=args) if args and all(map(self._has_lanes, args)):
                wide = [self.value(arg) for arg in args]
                if _takes_vectors(value) and any(arg.lanes > 1 for arg in wide):
                    return value.replace(args=tuple(wide))
                return self._by_lane(value, wide)
        return vector_of(lambda i: self._at_lane(value, i), self._lanes, self._count)

    def _by_lane(self, call: Call, args: list[Expr]) -> Expr:
        return vector_of(
            lambda i: call.replace(args=tuple(lane(a, i) for a in args)), self._lanes, self._count
        )


def _takes_vectors(call: Call) -> bool:
    return attribute(call, ELEMENTWISE) and attribute(call, VECTORIZABLE)(call.args[-1].dtype)
