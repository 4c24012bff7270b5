"""Building a loop from its body: what its states are, and which of their sizes change."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.arith import size_of
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.branches import results_of
from ferrule.frontend.onnx.building.containers.layouts import Layout, laid_out, rebuilt
from ferrule.frontend.onnx.building.containers.values import (
    Extended,
    Items,
    Listed,
    Packed,
    Value,
    as_items,
    as_tensor,
    tensors_in,
    whole_shape,
)
from ferrule.frontend.onnx.building.draws import drawing_at
from ferrule.frontend.onnx.building.late_sizes import late_sizes
from ferrule.frontend.onnx.building.outlining import Trace, outliner
from ferrule.frontend.onnx.building.symbolic import evaluated
from ferrule.frontend.onnx.building.tensors import stack
from ferrule.frontend.onnx.building.ties import ties
from ferrule.ir import (
    Call,
    Dim,
    Expr,
    Symbol,
    TensorType,
    TupleType,
    Var,
    constant,
    i64,
    post_order,
    show,
    tensor,
)
from ferrule.ops.control import Repetition, repeat

Body = Callable[..., Sequence[Value]]
"""Takes the step's number and the states, and gives the next states and then what is stacked."""


def _are_alike(a: Expr, b: Expr) -> bool:
    return a.dtype is b.dtype and a.rank == b.rank


class _State:
    """A value that goes round a loop. It is widened until it holds what a step makes of it.

    Attributes:
        firsts: The tensors that it starts with.
        params: Those that a step gets.
        varying: A symbol for each axis of those whose size a step changes.
    """

    def __init__(self, first: Value) -> None:
        self.first = first
        self._lay_out(Layout.of(first))

    def _lay_out(self, layout: Layout) -> None:
        self.layout, self.firsts = layout, list(map(evaluated, layout.tensors(self.first)))
        growing = range(len(self.firsts))[-2:] if layout.is_packed else ()
        self.varying = {(position, 0): Symbol("state_size") for position in growing}
        self.params: list[Var] = []

    def renew_params(self) -> None:
        self.params = [
            tensor("state", x.dtype, [self.varying.get((i, a), n) for a, n in enumerate(x.shape)])
            for i, x in enumerate(self.firsts)
        ]

    def widen(self, result: Value, traced: Trace, changes: Callable[[Dim], bool]) -> bool:
        """Whether a step that gives `result` needs more than was allowed for so far."""
        first = self.first
        if isinstance(first, Expr) and isinstance(result, Expr) and not _are_alike(first, result):
            error = UnsupportedError if first.dtype is result.dtype else ModelError
            raise error(f"a step turns a state of {show(first.type)} into {show(result.type)}")
        joined = self.layout.joined(Layout.of(result, changes))
        if self.layout.is_widened_by(joined):
            self._lay_out(joined)
            return True
        if self.layout.is_packed:
            return False
        known = len(self.varying)
        for i, (old, new) in enumerate(zip(self.params, self.layout.tensors(result), strict=True)):
            for axis, sizes in enumerate(zip(old.shape, new.shape, strict=True)):
                if not (traced.are_equal(*sizes) or ties().equate(*sizes)):
                    self.varying.setdefault((i, axis), Symbol("state_size"))
        return len(self.varying) > known


class LoopBuilder:
    """A loop whose body has been converted, as often as it took for its states to settle."""

    def __init__(self, body: Body, firsts: Sequence[Value]) -> None:
        self._states = states = list(map(_State, firsts))

        def on_tensors(number: Expr, *tensors: Expr) -> Sequence[Value]:
            return body(number, *rebuilt([state.layout for state in states], tensors))

        while True:
            for state in states:
                state.renew_params()
            step = tensor("step", i64, ())
            with drawing_at(step):
                self._traced = Trace(on_tensors, [step, *(x for s in states for x in s.params)])
            if len(self.results) < len(states):
                raise ModelError(
                    f"its body must give {len(states)} states, got {len(self.results)}"
                )
            pairs = zip(states, self.results, strict=False)
            widened = [state.widen(y, self._traced, self._changes) for state, y in pairs]
            if not any(widened):
                return

    @property
    def results(self) -> Sequence[Value]:
        """What a step gives."""
        return self._traced.values

    def _changes(self, size: Dim) -> bool:
        varying = {symbol for state in self._states for symbol in state.varying.values()}
        return not varying.isdisjoint(post_order(size)) or self._traced.is_inner(size)

    def _only_appended(self, position: int) -> Listed | None:
        """What a step adds to a sequence that it does nothing else with."""
        state, results, own = self._states[position], list(self.results), self._traced.frame
        result = results[position]
        if state.layout.is_optional or not isinstance(result, Extended):
            return None
        if not state.layout.is_packed or result.start.data is not state.params[0]:
            return None
        results[position] = result.added
        rest = post_order((*tensors_in(results), *own.definitions, *own.checks))
        return result.added if {*state.params, *state.varying.values()}.isdisjoint(rest) else None

    def finish(self, count: Dim | None, *, conditional: bool) -> list[Value]:
        """The last states and the stacked values. If `conditional`, the first state must stay true.

        A sequence that is only appended to is not carried, which would copy it at each step. Its
        new items are stacked, or else joined if their sizes change.
        """
        states, results = self._states, self.results
        added = {i: x for i in range(len(states)) if (x := self._only_appended(i)) is not None}
        carried = [i for i in range(len(states)) if i not in added]
        even = {i: self._is_even(items) for i, items in added.items()}
        rows, runs = list(map(as_tensor, results[len(states) :])), list[Expr]()
        with self._traced.continued():
            nexts = laid_out([states[i].layout for i in carried], [results[i] for i in carried])
            for i, items in added.items():
                if even[i]:
                    rows.append(stack(items.items, 0))
                else:
                    rows.append((packed := items.packed()).shapes)
                    runs.append(packed.data)
            self._traced.values = list(map(evaluated, (*nexts, *rows, *runs)))

        given = iter(self._call([states[i] for i in carried], len(runs), count, conditional))
        lasts = {i: states[i].layout.value(given) for i in carried}
        stacks = [next(given) for _ in rows]
        for i, own in zip(added, stacks[len(rows) - len(added) :], strict=True):
            merged = ops.reshape(own, (size_of(own.shape[:2]), *own.shape[2:]))
            layout = states[i].layout
            if even[i]:
                new = Packed.of_rows(merged)
            else:
                new = Packed(layout.dtype, next(given), merged, layout.patterns)
            lasts[i] = as_items(states[i].first).packed().followed_by(new)
        return [*(lasts[i] for i in range(len(states))), *stacks[: len(rows) - len(added)]]

    def _is_even(self, items: Listed) -> bool:
        """Whether all of `items` have one shape, which is the same at every step."""
        patterns = Layout.of(items, self._changes).patterns
        return len(patterns) == 1 and whole_shape(patterns[0]) is not None

    def _call(
        self, states: Sequence[_State], joined: int, count: Dim | None, conditional: bool
    ) -> list[Expr]:
        traced, defines = self._traced, list[Symbol]()

        def found(role: str, high: Dim | None = None) -> Symbol:
            defines.append(late_sizes().symbol(role, high=high))
            return defines[-1]

        def outside(size: Dim) -> Dim:
            return found("size", size) if self._changes(size) else size

        params = [x for state in states for x in state.params]
        traced.params = [traced.params[0], *params]
        given = list(map(as_tensor, traced.values[len(params) :]))
        rows, runs = given[: len(given) - joined], given[len(given) - joined :]
        steps = [found("steps", count) if count is None or conditional else count] if rows else []
        types = [TensorType(x.dtype, tuple(map(outside, x.shape))) for x in params]
        types += [TensorType(y.dtype, (*steps, *map(outside, y.shape))) for y in rows]
        types += [TensorType(y.dtype, (found("elements"),)) for y in runs]
        varying = [symbol for state in states for symbol in state.varying.values()]
        (name,), sizes, captures = outliner().outline({"step": traced}, varying)
        attrs = Repetition(
            tuple(defines), name, count, len(params), conditional, TupleType(tuple(types)), joined
        )
        firsts = [x for state in states for x in state.firsts]
        return results_of(Call(repeat, (*sizes, *firsts, *captures), attrs), defines)


def loop_of(
    body: Body, states: Sequence[Expr], count: Dim | None, *, conditional: bool = False
) -> list[Expr]:
    """`LoopBuilder.finish`, for a loop of tensors."""
    if count == 1 and not conditional:
        results = list(map(as_tensor, body(constant(0, i64), *states)))
        return [*results[: len(states)], *(stack([y], 0) for y in results[len(states) :])]
    return list(map(as_tensor, LoopBuilder(body, states).finish(count, conditional=conditional)))


def collected(
    count: Dim, empties: Sequence[Items], items: Callable[[Expr], Sequence[Expr]]
) -> list[Items]:
    """Sequences that a loop of `count` steps builds, starting from `empties`.

    `items` takes a step's number, and gives the item to append to each sequence.
    """

    def append(number: Expr, *sequences: Items) -> list[Items]:
        return [own.appended(x) for own, x in zip(sequences, items(number), strict=True)]

    return list(map(as_items, LoopBuilder(append, empties).finish(count, conditional=False)))
