"""Differentiating a loop of known length, by another loop that takes its steps backwards.

The forward loop also stacks the states that each step starts with. The backward loop reads those,
computes the step's values again, and carries the states' gradients and a sum for each tensor that
the steps share.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ferrule.ir import (
    Call,
    Dim,
    Expr,
    Function,
    GlobalVar,
    Symbol,
    TensorType,
    Tuple,
    TupleType,
    Var,
    as_expr,
    cast,
    i64,
    post_order,
    substitute,
    unpack,
)
from ferrule.ops import full, reshape
from ferrule.ops.control import Repetition, repeat, split_arguments, split_body, with_sizes
from ferrule.ops.indexing import Gather

T = TypeVar("T", bound=Expr)

PullBack = Callable[[Sequence[tuple[Expr, Expr]], Sequence[Var]], list[Expr]]
"""Takes values, each with its gradient, and gives the gradients of some variables."""
Define = Callable[[str, Function], GlobalVar]
"""Adds a function to the module, under a name like the one that it is given."""


def saving_body(body: Function, states: int) -> Function:
    """The body of a loop that also stacks the states that it is given."""
    definitions, results = split_body(body.body)
    saved = Tuple((*unpack(results), *body.params[1 : 1 + states]))
    return body.replace(body=with_sizes(definitions, saved))


def saving_states(call: Call, body: GlobalVar) -> Call:
    """The loop `call`, with its `saving_body`."""
    attrs = call.attrs
    assert isinstance(attrs, Repetition)
    assert attrs.count is not None
    saved = (_stacked(state, attrs.count) for state in unpack(call)[: attrs.states])
    type_ = TupleType((*attrs.type.fields, *saved))
    return call.replace(attrs=attrs.replace(body=body, type=type_))


@dataclass(frozen=True)
class LoopAdjoint:
    """The backward loop of `forward`, which is a `saving_states` of a loop over `body`."""

    forward: Call
    body: Function
    pull_back: PullBack
    define: Define

    def gradients(self, given: Sequence[Expr], wanted: Sequence[int]) -> list[Expr]:
        """The gradients of the arguments at the positions `wanted`, given those of the results."""
        attrs = self.forward.attrs
        assert isinstance(attrs, Repetition)
        assert attrs.count is not None
        count, states, params = attrs.count, attrs.states, self.body.params[1:]
        sizes, tensors = split_arguments(self.forward.args)
        outer = dict(zip(params, tensors, strict=True))
        chosen = [params[position - len(sizes)] for position in wanted]
        shared = [param for param in params[states:] if param in chosen]
        rows = _rows_read(self.body.body, shared)
        step, summed = self._step(attrs, shared, rows)

        first = [y for x, y in zip(params[:states], given, strict=False) if x.dtype.is_float]
        first += [full(outer[x].shape, 0, x.dtype) for x in summed]
        read = (*unpack(self.forward)[len(given) :], *_floats(given[states:]), *tensors[states:])
        types = [x.type for x in first]
        for row in rows:
            table = outer[_table(row)]
            types += [
                TensorType(row.dtype, (count, *table.shape[1:])),
                TensorType(i64, (count,)),
            ]
        name = self.define(f"{attrs.body.name}_adjoint", step)
        backward = Repetition((), name, count, len(first), False, TupleType(tuple(types)))
        length = () if isinstance(count, int) else (count,)
        results = iter(unpack(Call(repeat, (*sizes, *length, *first, *read), backward)))

        found = dict(zip((*_floats(params[:states]), *summed), results, strict=False))
        for row in rows:
            table, stacked, positions = outer[_table(row)], next(results), next(results)
            gradient, _ = Gather(0).adjoint(stacked, stacked, table, positions)
            found[_table(row)] = found[_table(row)] + gradient if _table(row) in found else gradient
        zeros = {x: full(outer[x].shape, 0, x.dtype) for x in chosen if x not in found}
        return [(found | zeros)[x] for x in chosen]

    def _step(
        self, attrs: Repetition, shared: Sequence[Var], rows: Sequence[Call]
    ) -> tuple[Function, list[Var]]:
        """The backward loop's body, and those of the `shared` tensors whose gradients it sums.

        Its states are the gradients of the forward states, and then the sums. It stacks the
        gradient and the position of each of the `rows`.
        """
        body, count = self.body, attrs.count
        number, *params = body.params
        states, others = params[: attrs.states], params[attrs.states :]
        length: Dim = count if isinstance(count, int) else Symbol("steps")
        step = Var("step", number.type)
        time = cast(as_expr(length - 1), i64) - step

        leaves = {row: Var("row", row.type) for row in rows}
        definitions, whole = split_body(body.body)
        results = substitute(unpack(whole), leaves)
        used = set(post_order(results, within=Expr))
        summed = [x for x in shared if x in used]

        carried = {x: Var("gradient", x.type) for x in _floats(states)}
        sums = [Var("sum", x.type) for x in summed]
        history = {x: Var("states", _stacked(x, length)) for x in states}
        stacks = [
            (y, Var("gradients", _stacked(y, length))) for y in _floats(results[len(states) :])
        ]
        seeds = [
            (y, reshape(carried[x], y.shape))
            for x, y in zip(states, results, strict=False)
            if x in carried
        ]
        seeds += [(y, Gather(0)(stack, time)) for y, stack in stacks]
        gradients = iter(self.pull_back(seeds, [*carried, *summed, *leaves.values()]))
        outputs = [next(gradients) for _ in carried]
        outputs += [total + next(gradients) for total in sums]
        for row in rows:
            outputs += [next(gradients), row.args[1]]

        value = with_sizes(definitions, Tuple(tuple(outputs)))
        value = substitute(value, {leaf: row for row, leaf in leaves.items()})
        then = {number: time} | {x: Gather(0)(saved, time) for x, saved in history.items()}
        taken = (*carried.values(), *sums, *history.values(), *(x for _, x in stacks), *others)
        symbols = (*body.symbols, length) if isinstance(length, Symbol) else body.symbols
        return Function(symbols, (step, *taken), substitute(value, then), body.requires), summed


def _rows_read(body: Expr, tables: Sequence[Var]) -> list[Call]:
    """The calls that take one row of a table, as each step of a recurrent layer does.

    Summing a whole table's gradient for each of them would take time quadratic in the steps.
    """
    return [
        node
        for node in post_order(body, within=Expr)
        if isinstance(node, Call)
        and isinstance(node.attrs, Gather)
        and node.attrs.axis == 0
        and node.args[0] in tables
        and node.args[1].rank == 0
    ]


def _table(row: Call) -> Var:
    table, _ = row.args
    assert isinstance(table, Var)
    return table


def _floats(values: Sequence[T]) -> list[T]:
    return [value for value in values if value.dtype.is_float]


def _stacked(row: Expr, length: Dim) -> TensorType:
    return TensorType(row.dtype, (length, *row.shape))
