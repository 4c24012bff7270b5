"""What a partition gave to each backend, and why it left the rest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ferrule.arith import estimate
from ferrule.backends import Backend
from ferrule.backends.discovery import resolve
from ferrule.ir import Call, Expr, Function, Module, Op, Span
from ferrule.passes.analysis.dataflow import flops, tensor_calls
from ferrule.passes.partition.composites import Matcher
from ferrule.passes.partition.placement import is_placeable
from ferrule.passes.partition.steps import region_functions, steps_of


@dataclass(frozen=True)
class Offloaded:
    """A region: its function, its backend, the source's nodes in it, and its arithmetic."""

    function: str
    backend: str
    nodes: tuple[str, ...]
    flops: int


@dataclass(frozen=True)
class Declined:
    """A call that is left to Ferrule, with the reason of each backend, by name."""

    op: str
    nodes: tuple[str, ...]
    flops: int
    reasons: Mapping[str, str]


@dataclass(frozen=True)
class Report:
    """What backends took of a module, and what they left.

    Arithmetic is estimated: open sizes take typical values, and each function counts once.

    Attributes:
        offloaded: Each region that a backend computes.
        declined: Each call that is left to Ferrule, with the reasons.
    """

    offloaded: tuple[Offloaded, ...]
    declined: tuple[Declined, ...]

    def share(self, backend: str) -> float:
        """The fraction of the model's arithmetic that `backend` does."""
        total = sum(r.flops for r in self.offloaded) + sum(c.flops for c in self.declined)
        return sum(r.flops for r in self.offloaded if r.backend == backend) / max(total, 1)


def report(module: Module, backends: Iterable[str | Backend]) -> Report:
    """Describes a module that was partitioned for `backends`."""
    functions = module.functions
    offloaded: list[Offloaded] = []
    for name, region in region_functions(module).items():
        assert region.backend is not None
        steps, _ = steps_of(region, functions)
        work = sum(estimate(flops(call)) for step in steps for call in step.calls)
        offloaded.append(Offloaded(name, region.backend, _nodes(s.span for s in steps), work))
    declined = (
        Declined(call.op.name, _nodes([call.span]), estimate(flops(call)), reasons)
        for call, reasons in declined_calls(module, backends)
    )
    return Report(tuple(offloaded), tuple(declined))


def declined_calls(
    module: Module, backends: Iterable[str | Backend]
) -> Iterator[tuple[Call, dict[str, str]]]:
    """Each call that a partition left to Ferrule, with the reason of each backend, by name."""
    chosen = resolve(backends)
    for function in module.functions.values():
        if isinstance(function, Function) and function.backend is None:
            yield from _declined(function.body, chosen)


def _nodes(spans: Iterable[Span | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(place) for span in spans for place in span or ()))


def _declined(body: Expr, backends: Sequence[Backend]) -> Iterator[tuple[Call, dict[str, str]]]:
    calls = [call for call in tensor_calls(body) if isinstance(call.op, Op)]
    matcher = Matcher(body)
    refusals = {
        (backend.name, call): f"pattern {pattern.name}: {attempt.refusal}"
        for backend in backends
        for pattern in reversed(backend.patterns)
        for first in calls
        for attempt in matcher.attempts(pattern, first)
        for call in attempt.calls
        if attempt.refusal is not None
    }

    def reason(call: Call, backend: Backend) -> str:
        if not is_placeable(call):
            return "control flow and sizes that depend on data are never offloaded"
        return refusals.get((backend.name, call)) or backend.declines(call) or "marked as Ferrule's"

    for call in calls:
        if is_placeable(call) or call.span is not None:
            yield call, {backend.name: reason(call, backend) for backend in backends}
