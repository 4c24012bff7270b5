"""Finding the chains of calls that a backend computes as one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ferrule.backends import Backend, Pattern
from ferrule.backends.discovery import resolve
from ferrule.core import StructuralKey
from ferrule.ir import Call, Expr, Function, Module, Op, TupleItem, transform
from ferrule.ir.names import Namer, identifier
from ferrule.passes.analysis.dataflow import tensor_calls, uses_of
from ferrule.passes.partition.outlining import call_outlined, outline
from ferrule.passes.partition.placement import Placement, is_placeable, producer
from ferrule.passes.partition.regions import is_tensor


def match_composites(module: Module, backends: Iterable[str | Backend]) -> Module:
    """Replaces each match of a backend's patterns by a call of a function that is tagged with both.

    Earlier backends win, and then earlier patterns. Weights are arguments, so matches of one shape
    share a function. In a region that is marked already, only its own backend's patterns apply.
    """
    chosen, composites = resolve(backends), _Composites(module)
    if not any(backend.patterns for backend in chosen):
        return module
    graphs = module.map(Function, lambda function: _replace_matches(function, chosen, composites))
    return module.with_functions({**composites.functions, **graphs.functions})


@dataclass(frozen=True)
class Attempt:
    """Calls in the form of a pattern, and why they can't be a composite, if they can't."""

    calls: tuple[Call, ...]
    refusal: str | None


class Matcher:
    """Tries patterns on one graph."""

    def __init__(self, body: Expr) -> None:
        self._uses = uses_of(body)

    def attempts(self, pattern: Pattern, first: Call) -> Iterator[Attempt]:
        """Each way in which `pattern` fits from `first` on. Links that are kept come first."""
        head, *rest = pattern.links
        if head.fits(first, None):
            pending: list[tuple[tuple[Call, ...], int]] = [((first,), 0)]
            while pending:
                calls, position = pending.pop()
                if position == len(rest):
                    yield Attempt(calls, self._escape(calls) or pattern.declines(calls))
                    continue
                link = rest[position]
                if link.optional:
                    pending.append((calls, position + 1))
                fitting = (user for value, user in self._users(calls[-1]) if link.fits(user, value))
                if (user := next(fitting, None)) is not None:
                    pending.append(((*calls, user), position + 1))

    def _results(self, call: Call) -> list[Expr]:
        items: list[Expr] = [user for user, _ in self._uses[call] if isinstance(user, TupleItem)]
        return items or [call]

    def _users(self, call: Call) -> Iterator[tuple[Expr, Call]]:
        for value in self._results(call):
            for user, _ in self._uses[value]:
                if isinstance(user, Call) and is_placeable(user):
                    yield value, user

    def _escape(self, calls: Sequence[Call]) -> str | None:
        for call in calls[:-1]:
            users = (user for value in self._results(call) for user, _ in self._uses[value])
            if any(user not in calls for user in users):
                return f"the result of {call.op.name} is also used outside the pattern"
        return None


class _Composites:
    def __init__(self, module: Module) -> None:
        self.functions: dict[str, Function] = {}
        self._names: dict[StructuralKey, str] = {}
        self._namer = Namer(module.functions)

    def add(self, function: Function) -> str:
        key = StructuralKey(function)
        if key not in self._names:
            name = self._namer.fresh(identifier(f"{function.backend} {function.composite}"))
            self._names[key], self.functions[name] = name, function
        return self._names[key]


@dataclass(frozen=True)
class _Match:
    backend: str
    pattern: str
    calls: tuple[Call, ...]


def _find_matches(placement: Placement, backends: Sequence[Backend]) -> dict[Expr, _Match]:
    """The matches, by their last calls."""
    matcher, places = Matcher(placement.body), placement.places
    free = {
        c: None for c in tensor_calls(placement.body) if is_placeable(c) and isinstance(c.op, Op)
    }
    matches: dict[Expr, _Match] = {}

    def is_available(calls: Sequence[Call], backend: Backend) -> bool:
        place = places.get(calls[0])
        together = all(call in free and places.get(call) == place for call in calls)
        return together and (place is None or place.backend == backend.name)

    for backend in backends:
        for pattern in backend.patterns:
            for first in list(free):
                for attempt in matcher.attempts(pattern, first) if first in free else ():
                    if attempt.refusal is None and is_available(attempt.calls, backend):
                        matches[attempt.calls[-1]] = _Match(
                            backend.name, pattern.name, attempt.calls
                        )
                        for call in attempt.calls:
                            del free[call]
                        break
        # What this backend takes singly is not for the patterns of a later one.
        free = {c: None for c in free if c in places or backend.declines(c) is not None}
    return matches


def _replace_matches(
    function: Function, backends: Sequence[Backend], composites: _Composites
) -> Function:
    placement = Placement.of(function)
    matches = _find_matches(placement, backends)
    moved: dict[Expr, Expr] = {}

    def visit(old: Expr, new: Expr) -> Expr:
        if match := matches.get(old):
            calls = match.calls
            operands = (x for call in calls for x in call.args if is_tensor(x))
            inputs = list(dict.fromkeys(x for x in operands if producer(x) not in calls))
            callee = outline(calls, inputs, [old])
            name = composites.add(callee.replace(backend=match.backend, composite=match.pattern))
            new = call_outlined(name, callee, [moved[value] for value in inputs], calls)
        moved[old] = new
        return new

    if not matches:
        return function
    body = transform(placement.body, visit, within=Expr)
    places = {moved[call]: place for call, place in placement.places.items()}
    return Placement(body, places).write(function)
