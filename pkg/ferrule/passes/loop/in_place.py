"""Letting a kernel write its result over an input that nothing needs afterwards."""

from __future__ import annotations

from ferrule.arith import Analyzer, size_of
from ferrule.core import children, structural_equal
from ferrule.ir import (
    MAIN,
    Allocate,
    AllocateConst,
    Block,
    BufferType,
    Call,
    Evaluate,
    Expr,
    GlobalVar,
    Let,
    Load,
    LoopFunction,
    Module,
    Node,
    Stmt,
    Storage,
    Store,
    post_order,
    substitute,
)
from ferrule.ir.names import Namer
from ferrule.passes.loop.simplify import simplify_function
from ferrule.passes.loop.statements import map_blocks
from ferrule.rewrite import PassContext
from ferrule.target.embedded import is_microcontroller


def overwrite_inputs(module: Module) -> Module:
    """On a microcontroller, lets a kernel such as a residual sum overwrite an input.

    Kernels write each element once. So an input may be the result too, if each of its elements is
    read only by the statement that writes the element at the same index.
    """
    if not is_microcontroller(PassContext.current().target):
        return module
    merger = _Merger(module)
    main = module[MAIN]
    assert isinstance(main, LoopFunction)
    main = main.replace(body=merger.block(main.body))
    return module.with_functions({**merger.variants, **module.functions, MAIN: main})


class _Merger:
    def __init__(self, module: Module) -> None:
        self._module, self._namer = module, Namer(module.functions)
        self._names: dict[tuple[str, int], str | None] = {}
        self.variants: dict[str, LoopFunction] = {}

    def block(self, block: Block) -> Block:
        """Only buffers that `block` itself allocates are merged, so no loop carries them round."""
        own = {
            s.buffer: s
            for s in block.body
            if isinstance(s, Allocate) and s.storage is Storage.ARENA
        }
        first: dict[Node, int] = {}
        last: dict[Node, int] = {}
        for step, statement in enumerate(block.body if own else ()):
            nodes = () if isinstance(statement, Allocate) else post_order(statement)
            # An address that is kept may be used at any later time.
            end = len(block.body) if any(map(_keeps_address, nodes)) else step
            for node in own.keys() & nodes:
                first.setdefault(node, step)
                last[node] = max(last.get(node, 0), end)
        renamed: dict[Node, Node] = {}

        def merge(step: int, statement: Stmt) -> Stmt:
            match statement:
                case Evaluate(Call(GlobalVar(name), (*inputs, y)) as call):
                    is_fresh = y in own and first[y] == step
                    for position, x in enumerate(inputs if is_fresh else ()):
                        is_spare = x in own and last[x] == step and inputs.count(x) == 1
                        if is_spare and (variant := self._variant(name, position)):
                            renamed[y] = renamed.get(x, x)
                            args = (*inputs[:position], *inputs[position + 1 :], y)
                            return statement.replace(
                                value=call.replace(op=GlobalVar(variant), args=args)
                            )
                case AllocateConst(body=Block((inner, *rest)) as body) if not rest:
                    return statement.replace(body=body.replace(body=(merge(step, inner),)))
            return map_blocks(statement, self.block)

        body = [merge(step, statement) for step, statement in enumerate(block.body)]
        kept = (s for s in body if not (isinstance(s, Allocate) and s.buffer in renamed))
        return substitute(block.replace(body=tuple(kept)), renamed)

    def _variant(self, name: str, position: int) -> str | None:
        """The kernel whose result is also its argument at `position`, if there can be one."""
        if (name, position) not in self._names:
            kernel, variant = self._module[name], None
            assert isinstance(kernel, LoopFunction)
            x, y = (*kernel.symbols, *kernel.params)[position], kernel.params[-1]
            if x in kernel.params and _may_share(kernel, x, y):
                variant = self._namer.fresh(f"{name}_in_place")
                params = tuple(param for param in kernel.params if param is not x)
                body = substitute(kernel.body, {x: y})
                self.variants[variant] = kernel.replace(params=params, body=body)
            self._names[name, position] = variant
        return self._names[name, position]


def _keeps_address(node: Node) -> bool:
    return isinstance(node, Let | Store) and isinstance(node.value.type, BufferType)


def _may_share(kernel: LoopFunction, x: Expr, y: Expr) -> bool:
    if x.dtype is not y.dtype or not structural_equal(size_of(x.shape), size_of(y.shape)):
        return False
    analyzer = Analyzer()
    for statement in post_order(simplify_function(kernel).body):
        if not isinstance(statement, Stmt):
            continue
        writes = isinstance(statement, Store) and statement.buffer is y
        roots = [e for e in children(statement, Expr) if not (writes and e is y)]
        if x in roots or y in roots:
            return False
        for node in post_order(tuple(roots)):
            parts = children(node, Expr)
            if y in parts:
                return False
            if x in parts:
                if not (writes and isinstance(statement, Store) and isinstance(node, Load)):
                    return False
                if node.lanes > 1 or analyzer.dim(node.index - statement.index) != 0:
                    return False
    return True
