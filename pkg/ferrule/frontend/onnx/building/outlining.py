"""Making functions of branches and loop bodies, which in ONNX read outer values by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ferrule.core import children, free_variables, substitute
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.building.containers.values import Value, as_tensor, mapped
from ferrule.frontend.onnx.building.facts import are_equal
from ferrule.frontend.onnx.building.frames import frame
from ferrule.frontend.onnx.building.symbolic import evaluated, evaluator
from ferrule.frontend.onnx.building.ties import resolved, throughout
from ferrule.ir import (
    MAIN,
    Call,
    Dim,
    Expr,
    Function,
    GlobalVar,
    ScalarType,
    Symbol,
    Tuple,
    Var,
    post_order,
)
from ferrule.ir.names import Namer
from ferrule.ops.machinery.attributes import CONTROL
from ferrule.ops.random import RandomKey
from ferrule.passes.analysis.dataflow import attribute, defined_sizes
from ferrule.rewrite.source_info import subgraph


class Trace:
    """A body that has been converted. Its values still refer to those of the graphs around it.

    Attributes:
        values: What it gives. By the time that it is outlined, they must be tensors.
        new: The tensors that are its own.
    """

    def __init__(self, convert: Callable[..., Sequence[Value]], params: Sequence[Var] = ()) -> None:
        self.params, self.frame, self.new = params, frame().inner(), set[Expr]()
        with self.continued():
            self.values = [mapped(value, evaluated) for value in convert(*params)]

    @contextmanager
    def continued(self) -> Iterator[None]:
        """A block that adds to the body."""
        with evaluator().noting_new(self.new), frame.being(self.frame):
            yield

    def body(self) -> Expr:
        """The results, after what defines their sizes."""
        with self.continued():
            return evaluated(self.frame.body(Tuple(tuple(map(as_tensor, self.values)))))

    def is_inner(self, size: object) -> bool:
        """Whether a size depends on data that the body computes."""
        own = {symbol for call in self.frame.definitions for symbol in defined_sizes(call)}
        return not own.isdisjoint(post_order(size))

    def are_equal(self, a: Dim, b: Dim) -> bool:
        """Whether two sizes are equal whenever the body runs."""
        with frame.being(self.frame):
            return are_equal(*resolved((a, b)))


class Outliner:
    """Collects the functions that a model's branches and loops call."""

    def __init__(self) -> None:
        self.functions: dict[str, Function] = {}
        self._namer = Namer([MAIN])
        self._is_data: dict[Expr, bool] = {}

    def outline(
        self, traces: dict[str, Trace], own_symbols: Sequence[Symbol] = ()
    ) -> tuple[list[GlobalVar], list[Symbol], list[Expr]]:
        """Functions of one signature, and the outer sizes and tensors that they are to be given."""
        bodies = {traced: traced.body() for traced in traces.values()}
        captures = {
            value: Var(value.name if isinstance(value, Var) else "outer", value.type)
            for traced, body in bodies.items()
            for value in self._captures(traced, body)
        }
        functions = []
        for traced, body in bodies.items():
            params, own = (*traced.params, *captures.values()), traced.frame
            parts = params, substitute(body, captures, within=Expr), tuple(own.checks)
            params, body, checks = throughout(parts, own)
            requires = (*own.tie_checks.values(), *checks)
            functions.append(Function(tuple(own_symbols), params, body, requires))
        sizes = free_variables(tuple(functions))
        names = [self._namer.fresh(hint) for hint in traces]
        for name, function in zip(names, functions, strict=True):
            self.functions[name] = function.replace(symbols=(*sizes, *own_symbols))
        return list(map(GlobalVar, names)), sizes, list(captures)

    def _captures(self, traced: Trace, body: Expr) -> list[Expr]:
        """The outer values that a body must be given as arguments.

        What follows from constants and sizes alone is copied in instead, so that it can still fold.
        """
        for node in subgraph([body], self._is_data.__contains__):
            is_source = isinstance(node, Var) and not isinstance(node.type, ScalarType)
            is_source |= isinstance(node, Call) and node.op is RandomKey.op
            operands = (self._is_data[operand] for operand in children(node, Expr))
            self._is_data[node] = is_source or attribute(node, CONTROL) or any(operands)
        found: dict[Expr, None] = {}

        def is_captured(node: Expr) -> bool:
            is_outer = isinstance(node, Var) or node not in traced.new
            if captured := is_outer and self._is_data[node] and node not in traced.params:
                found[node] = None
            return captured

        subgraph([body], is_captured)
        return list(found)


outliner = Ambient[Outliner]("outliner")
