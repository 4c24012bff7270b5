"""An If whose branches give different ranks.

No value has two ranks. So the nodes that follow are moved into both branches, until all that is
still needed has one rank. If one branch cannot go on, or they never agree, the other is assumed.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.branches import UnevenRanksError, assuming, either, on_sizes
from ferrule.frontend.onnx.building.containers.layouts import differ_in_rank
from ferrule.frontend.onnx.building.containers.values import Value, mapped
from ferrule.frontend.onnx.building.outlining import Trace
from ferrule.frontend.onnx.building.refusals import BlockedError, Refusals
from ferrule.frontend.onnx.building.scopes import Scope
from ferrule.frontend.onnx.building.symbolic import advice, evaluated, rank_error
from ferrule.frontend.onnx.reading.ordering import names_read
from ferrule.ir import NodeSpan, located_at

_MOST_OPEN_FORKS = 4
"""The most forks that may be open at once. Each doubles the work of converting a node."""

Convert = Callable[[onnx.NodeProto, Scope, NodeSpan], Sequence[Value | None]]
IsNeeded = Callable[[str], bool]


class Path:
    """Converts nodes in order, and adds their values to a scope."""

    def __init__(self, convert: Convert, refusals: Refusals, scope: Scope, depth: int = 0) -> None:
        self.convert, self.refusals, self.scope, self.depth = convert, refusals, scope, depth
        self.fork: _Fork | None = None

    def step(self, node: onnx.NodeProto, span: NodeSpan, is_needed: IsNeeded) -> None:
        """Converts a node. `is_needed` says whether anything after it reads a value."""
        if self.fork is None or not self.fork.names.intersection(names_read(node)):
            try:
                results = self.convert(node, self.scope, span)
            except UnevenRanksError as uneven:
                if self.fork is None:
                    self.fork = _Fork(self, uneven, node, span)
                elif not self.fork.step(node, span, is_needed):
                    return self.step(node, span, is_needed)
            else:
                self.scope.values.update(zip(node.output, results, strict=False))
        elif not self.fork.step(node, span, is_needed):
            return self.step(node, span, is_needed)
        if self.fork is not None:
            self.fork.join_if_even(is_needed)
        if self.depth >= _MOST_OPEN_FORKS:
            self.finish(is_needed)
        return None

    def finish(self, is_needed: IsNeeded) -> None:
        """Settles for one branch of each fork that is still open."""
        if self.fork is not None:
            self.fork.give_up(is_needed)


@dataclass(frozen=True)
class _Arm:
    """A branch, and the nodes that have been moved into it."""

    trace: Trace
    path: Path

    def take_results(self, names: Sequence[str]) -> None:
        with self.trace.continued():
            self.trace.values = [self.path.scope[name] for name in names]


class _Fork:
    def __init__(
        self, outer: Path, uneven: UnevenRanksError, node: onnx.NodeProto, span: NodeSpan
    ) -> None:
        self._outer, self._condition, self._span = outer, uneven.condition, span
        self.names = set(node.output)
        self._arms = [self._arm(traced, node.output) for traced in uneven.branches]

    def _arm(self, traced: Trace, names: Sequence[str]) -> _Arm:
        outer = self._outer
        values = outer.scope.values.new_child(dict(zip(names, traced.values, strict=False)))
        scope = dataclasses.replace(outer.scope, values=values)
        return _Arm(traced, Path(outer.convert, outer.refusals, scope, outer.depth + 1))

    def _needed(self, is_needed: IsNeeded) -> list[str]:
        return sorted(name for name in self.names if name and is_needed(name))

    def step(self, node: onnx.NodeProto, span: NodeSpan, is_needed: IsNeeded) -> bool:
        """Converts a node in both branches. False if neither can, which ends the fork."""
        failures = {}
        for arm in self._arms:
            try:
                with arm.trace.continued(), self._outer.refusals.raising():
                    arm.path.step(node, span, is_needed)
            except (ModelError, UnsupportedError, BlockedError) as error:
                failures[arm] = error
        if len(failures) == len(self._arms):
            reads = names_read(node)
            self.give_up(lambda name: name in reads or is_needed(name))
            return False
        self.names.update(node.output)
        for arm, failure in failures.items():
            is_first = arm is self._arms[0]
            message = f"its {'first' if is_first else 'second'} branch cannot run: {failure}"
            self._keep(message, is_needed, first=not is_first)
        return True

    def join_if_even(self, is_needed: IsNeeded) -> None:
        if any(arm.path.fork is not None for arm in self._arms):
            return
        names = self._needed(is_needed)
        then, otherwise = ([arm.path.scope[name] for name in names] for arm in self._arms)
        if not differ_in_rank(then, otherwise):
            for arm in self._arms:
                arm.take_results(names)
            with located_at(self._span):
                traces = (arm.trace for arm in self._arms)
                self._end(names, either(self._condition, *traces) if names else [])

    def give_up(self, is_needed: IsNeeded) -> None:
        message = "its branches give different ranks, so only one can be compiled"
        if on_sizes(self._condition) is not None:
            # Exporters write this for "drop the axis if its size is 1", and then find that it is.
            self._keep(message + advice(self._condition), is_needed, first=True)
            return
        names = self._needed(is_needed)
        self._end(names, [None] * len(names))
        with self._outer.refusals.at(self._span):
            raise rank_error(self._condition, message)

    def _keep(self, message: str, is_needed: IsNeeded, *, first: bool) -> None:
        arm, names = self._arms[not first], self._needed(is_needed)
        with arm.trace.continued():
            arm.path.finish(is_needed)
        if any(arm.path.scope.values[name] is None for name in names):
            self._end(names, [None] * len(names))
            return
        arm.take_results(names)
        with located_at(self._span):
            condition = self._condition if first else ~self._condition
            self._end(names, assuming(condition, arm.trace, message))

    def _end(self, names: Sequence[str], results: Sequence[Value | None]) -> None:
        values = (None if result is None else mapped(result, evaluated) for result in results)
        self._outer.scope.values.update(zip(names, values, strict=True))
        self._outer.fork = None
