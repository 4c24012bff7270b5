"""Making functions of branches and loop bodies, which in ONNX read outer values by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from ferrule.core import children, free_variables, substitute
from ferrule.frontend.onnx.building.late_sizes import Frame, late_sizes
from ferrule.frontend.onnx.building.symbolic import evaluated, evaluator
from ferrule.ir import MAIN, Expr, Function, GlobalVar, ScalarType, Symbol, Tuple, Var, post_order
from ferrule.ir.names import Namer
from ferrule.ops.attributes import CONTROL
from ferrule.passes.graph.dataflow import attribute, defined_sizes
from ferrule.rewrite.source_info import subgraph


@dataclass(frozen=True)
class Trace:
    """What converting a body gave. Its values still refer to those of the graphs around it."""

    params: Sequence[Var]
    results: Sequence[Expr]
    frame: Frame
    body: Expr
    new: set[Expr]

    def is_inner(self, size: object) -> bool:
        """Whether a size depends on data that the body computes."""
        own = {symbol for call in self.frame.definitions for symbol in defined_sizes(call)}
        return not own.isdisjoint(post_order(size))


def trace(convert: Callable[..., Sequence[Expr]], params: Sequence[Var] = ()) -> Trace:
    """Converts a body, given its parameters."""
    with evaluator().noting_new() as new, late_sizes().function() as frame:
        results = list(map(evaluated, convert(*params)))
        body = evaluated(frame.body(Tuple(tuple(results))))
    return Trace(params, results, frame, body, new)


class Outliner:
    """Collects the functions that a model's branches and loops call."""

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self._namer = Namer([MAIN])
        self._is_data: dict[Expr, bool] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Makes this the outliner that converters use, within a block."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def outline(
        self, traces: dict[str, Trace], own_symbols: Sequence[Symbol] = ()
    ) -> tuple[list[GlobalVar], list[Symbol], list[Expr]]:
        """Functions of one signature, and the outer sizes and tensors that they are to be given."""
        captures = {
            value: Var(value.name if isinstance(value, Var) else "outer", value.type)
            for traced in traces.values()
            for value in self._captures(traced)
        }
        functions = [
            Function(
                tuple(own_symbols),
                (*traced.params, *captures.values()),
                substitute(traced.body, captures, within=Expr),
                tuple(traced.frame.checks),
            )
            for traced in traces.values()
        ]
        sizes = free_variables(tuple(functions))
        names = [self._namer.fresh(hint) for hint in traces]
        for name, function in zip(names, functions, strict=True):
            self.functions[name] = function.replace(symbols=(*sizes, *own_symbols))
        return list(map(GlobalVar, names)), sizes, list(captures)

    def _captures(self, traced: Trace) -> list[Expr]:
        """What follows from constants and sizes alone is copied in, so that it can still fold."""
        for node in subgraph([traced.body], self._is_data.__contains__):
            is_source = isinstance(node, Var) and not isinstance(node.type, ScalarType)
            operands = (self._is_data[operand] for operand in children(node, Expr))
            self._is_data[node] = is_source or attribute(node, CONTROL) or any(operands)
        found: dict[Expr, None] = {}

        def is_captured(node: Expr) -> bool:
            is_outer = isinstance(node, Var) or node not in traced.new
            if captured := is_outer and self._is_data[node] and node not in traced.params:
                found[node] = None
            return captured

        subgraph([traced.body], is_captured)
        return list(found)


_active: ContextVar[Outliner] = ContextVar("outliner")


def outliner() -> Outliner:
    """That of the model that is being imported."""
    return _active.get()
