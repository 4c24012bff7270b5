"""Giving every allocation a place in one arena."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ferrule.arith import ceil_div, larger, simplify, size_of, substitute_sizes
from ferrule.core import children, free_variables
from ferrule.ir import (
    MAIN,
    Address,
    Allocate,
    Block,
    Buffer,
    BufferType,
    Builder,
    Call,
    Dim,
    Evaluate,
    Expr,
    For,
    GlobalVar,
    Let,
    LoopFunction,
    Module,
    Node,
    ScalarType,
    Schedule,
    Stmt,
    Storage,
    Store,
    Symbol,
    Var,
    as_expr,
    buffer,
    located_at,
    post_order,
    substitute,
)
from ferrule.ir.dtypes import u8
from ferrule.ir.machine import HEAP_BLOCK, WORKER, WORKERS
from ferrule.ir.sizes import DerivedSize
from ferrule.ops.calls import sizes_passed
from ferrule.passes.loop.bounded import bound_of, without_heap
from ferrule.passes.loop.packing import Offset, Request, pack, take_turns
from ferrule.passes.loop.statements import map_blocks
from ferrule.passes.lower.sizes import reserve

ALIGNMENT = 64


def plan_memory(module: Module) -> Module:
    """Replaces allocations by offsets into a last parameter, `arena`, whose length is its size.

    A statement's own needs, such as a callee's arena or scratch for each thread of a loop, count as
    one more allocation that lives while the statement runs. `main` always gets an arena. What has
    a size that depends on data goes to numbered blocks of the heap. A callee may have been planned
    apart, and have its arena already.
    """
    return _plan(module, itertools.count())[0]


def plan_bounded_memory(module: Module) -> Module:
    """`plan_memory` with no heap: a size that depends on data gets the most that it may need."""
    return _plan(module, None)[0]


def uses_heap(function: LoopFunction) -> bool:
    """Whether planning has given a function any block of the heap."""
    return any(isinstance(node, Call) and node.op is HEAP_BLOCK for node in post_order(function))


def layouts_of_main(module: Module, *, bounded: bool) -> tuple[Block, dict[Block, Layout]]:
    """The body of `main` in a module that is still to be planned, and the layout of each block."""
    return _plan(module, None if bounded else itertools.count())[1][MAIN]


def _plan(
    module: Module, blocks: Iterator[int] | None
) -> tuple[Module, dict[str, tuple[Block, dict[Block, Layout]]]]:
    """The planned module, and the body that each function had, with its blocks' layouts."""
    planned: dict[str, LoopFunction] = {}
    layouts = {}
    for name in module.callees_first(*([MAIN] if MAIN in module.functions else module.functions)):
        function = module[name]
        assert isinstance(function, LoopFunction)
        if blocks is None:
            function = function.replace(body=without_heap(function.body))
        planner = _Planner(planned, function.symbols, blocks)
        size = planner.size_of_block(function.body)
        layouts[name] = function.body, planner.layouts
        arena = buffer("arena", u8, (size,), writable=True)
        params = (*function.params, arena) if size != 0 or name == MAIN else function.params
        planned[name] = function.replace(params=params, body=planner.place(function.body, arena, 0))
    return module.with_functions({**module.functions, **planned}), layouts


@dataclass(frozen=True)
class Layout:
    """Where the memory of a block's statements lies."""

    places: dict[int, Offset]
    """By the position of the statement in its block."""
    requests: dict[int, Request]
    size: Dim
    late: dict[int, Request]
    """The statements whose needs are not known until they run."""


class _Planner:
    def __init__(
        self,
        planned: dict[str, LoopFunction],
        symbols: Iterable[Symbol],
        blocks: Iterator[int] | None,
    ) -> None:
        self._planned, self._symbols, self._blocks = planned, set(symbols), blocks
        self.layouts: dict[Block, Layout] = {}

    def size_of_block(self, block: Block, *, in_parallel: bool = False) -> Dim:
        if block not in self.layouts:
            lifetimes = _lifetimes(block)
            requests, late = {}, {}
            for step, statement in enumerate(block.body):
                size = self._size_of(statement, in_parallel=in_parallel)
                first, last = lifetimes.get(step, (step, step))
                if self._symbols.issuperset(free_variables(size)):
                    if size != 0:
                        requests[step] = Request(size, first, last)
                elif self._blocks is None or in_parallel:
                    requests[step] = Request(_aligned(bound_of(size, statement)), first, last)
                else:
                    late[step] = Request(size, step, last)
            places, total = pack(list(requests.values()))
            self.layouts[block] = Layout(
                {s: places[r] for s, r in requests.items()}, requests, total, late
            )
        return self.layouts[block].size

    def _size_of(self, statement: Stmt, *, in_parallel: bool) -> Dim:
        match statement:
            case Allocate(Buffer(type=BufferType(element, shape)), Storage.ARENA):
                assert isinstance(element, ScalarType)
                return _aligned(size_of(shape) * element.lanes * element.dtype.bytes)
            case Evaluate(Call(GlobalVar(name)) as call) if self._lacks_arena(call, name):
                callee = self._planned[name]
                needed = substitute_sizes(callee.params[-1].type, sizes_passed(call, callee))
                assert isinstance(needed, BufferType)
                return needed.shape[0]
            case For(body=body, schedule=Schedule.PARALLEL):
                return simplify(self.size_of_block(body, in_parallel=True) * Call(WORKERS, ()))
        size: Dim = 0
        for inner in [statement] if isinstance(statement, Block) else children(statement, Block):
            size = larger(size, self.size_of_block(inner, in_parallel=in_parallel))
        return size

    def _lacks_arena(self, call: Call, name: str) -> bool:
        callee = self._planned[name]
        return len(call.args) < len(callee.symbols) + len(callee.params)

    def place(self, block: Block, arena: Expr, base: Dim) -> Block:
        layout, b = self.layouts[block], Builder()
        heap: dict[Request, Expr] = {}
        for sharing in take_turns(layout.late.values()):
            heap.update(dict.fromkeys(sharing, self._block()))
        grown: dict[Node, Node] = {}

        @functools.cache
        def named(name: str, size: Dim) -> Dim:
            return size if isinstance(size, int | Var | DerivedSize) else b.let(name, size)

        for step, statement in enumerate(block.body):
            if isinstance(statement, Allocate) and statement.storage is Storage.HEAP:
                grown[statement.buffer] = self._block()
            elif request := layout.late.get(step):
                with located_at(statement.span):
                    reserve(b, heap[request], request.size)
                b.emit(self._place(statement, heap[request], 0))
            else:
                at = layout.places.get(step, Offset(0))
                within = named("unit", at.unit) * at.multiple if at.multiple else 0
                offset = simplify(base + named("region", at.start) + within)
                b.emit(self._place(statement, arena, offset))
        body = substitute(b.finish().body, grown) if grown else b.finish().body
        return block if body == block.body else block.replace(body=body)

    def _block(self) -> Expr:
        assert self._blocks is not None
        return Call(HEAP_BLOCK, (as_expr(next(self._blocks)),), span=None)

    def _place(self, statement: Stmt, arena: Expr, offset: Dim) -> Stmt:
        match statement:
            case Allocate(var, Storage.ARENA):
                return Let(var, Address(arena, as_expr(offset), var.type), span=statement.span)
            case Evaluate(Call(GlobalVar(name), args) as call) if self._lacks_arena(call, name):
                part = Address(arena, as_expr(offset), BufferType(ScalarType(u8)))
                return statement.replace(value=call.replace(args=(*args, part)))
            case For(body=body, schedule=Schedule.PARALLEL):
                offset = offset + Call(WORKER, ()) * self.size_of_block(body)
        return map_blocks(statement, lambda inner: self.place(inner, arena, offset))


def _aligned(size: Dim) -> Dim:
    return simplify(ceil_div(size, ALIGNMENT) * ALIGNMENT)


def _lifetimes(block: Block) -> dict[int, tuple[int, int]]:
    """The first and last step that use each allocation. One whose address is kept lives on."""
    allocated = {s.buffer: i for i, s in enumerate(block.body) if isinstance(s, Allocate)}
    lifetimes: dict[int, tuple[int, int]] = {}
    for step, statement in enumerate(block.body if allocated else ()):
        if not isinstance(statement, Allocate):
            nodes = post_order(statement)
            keeps = isinstance(statement, Let) and isinstance(statement.value.type, BufferType)
            keeps |= any(
                isinstance(n, Store) and isinstance(n.value.type, BufferType) for n in nodes
            )
            for node in nodes:
                if isinstance(node, Buffer) and node in allocated:
                    first, last = lifetimes.get(allocated[node], (step, step))
                    lifetimes[allocated[node]] = (
                        first,
                        max(last, len(block.body) if keeps else step),
                    )
    return lifetimes
