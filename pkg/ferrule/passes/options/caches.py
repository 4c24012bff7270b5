"""Finding the state that only gains rows, and adding those to it in place.

A cache's parameter and its result become one buffer, with room for the rows of the result and a
number of spare ones. A step writes only new rows, so what reads the old ones needs no order.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from ferrule.arith import same, simplify
from ferrule.core import StructuralKey, free_variables, map_children, structural_equal
from ferrule.ir import (
    Call,
    Check,
    Dim,
    Expr,
    Function,
    Shape,
    Symbol,
    TensorType,
    Tuple,
    Var,
    post_order,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ops import Broadcast, Concat, Reshape, concat
from ferrule.ops.caches import Append, Extend, FirstRows
from ferrule.ops.control import split_body, with_sizes
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.views import Restate, restate
from ferrule.passes.analysis.dataflow import results_of

StatePairs = Mapping[int, int]
"""Maps the position of each parameter that is state to that of the result with its next value."""


@dataclass(frozen=True)
class Update:
    """How a step leaves a cache with `length` rows on `axis`: it writes `new` from `starts` on.

    Attributes:
        new: None if the cache stays as it is.
        source: The call that joins the old rows and the new, which the step may also read.
    """

    axis: int
    length: Dim
    new: Expr | None = None
    starts: Expr | None = None
    source: Call | None = None


def unwrapped(value: Expr) -> Expr:
    """`value` without the views that change nothing, or only how its sizes are written."""
    while isinstance(value, Call) and value.op in (Restate.op, Reshape.op, Broadcast.op):
        if value.op is not Restate.op and not structural_equal(value.type, value.args[0].type):
            break
        value = value.args[0]
    return value


def extension(result: Expr, param: Expr | None) -> Update | None:
    """The update that makes `result` of `param`, if it only adds rows."""
    match source := unwrapped(result):
        case Call(args=(old, *new), attrs=Concat(axis)) if new and unwrapped(old) is param:
            starts = sizes_tensor([old.shape[axis]])
            return Update(axis, source.shape[axis], concat(new, axis), starts, source)
        case Call(args=(old, rows, starts), attrs=Extend(axis, length)) if unwrapped(old) is param:
            return Update(axis, length, rows, starts, source)
    return None


class Buffers:
    """The buffers of one model's caches. Those of one length have the same number of spare rows.

    Attributes:
        params: Those of `main`, with a buffer in place of each cache.
        axes: By the position of each cache, the axis on which it grows, if any.
    """

    def __init__(self, main: Function, places: StatePairs) -> None:
        self._main, self._known = main, set(main.symbols)
        self._fed = {n for i, x in enumerate(main.params) if i not in places for n in x.shape}
        self._lengths: dict[Dim, tuple[Dim, Symbol]] = {}
        self.params = list(main.params)
        self.axes: dict[int, int | None] = {}

    def can_grow(self, position: int, axis: int) -> bool:
        """Whether the stream alone decides how long an axis of a parameter is."""
        shape = self._main.params[position].shape
        size = shape[axis]
        return isinstance(size, Symbol) and size not in self._fed and shape.count(size) == 1

    def add(self, position: int, axis: int, length: Dim) -> bool:
        """Gives a cache a buffer, if the `length` that it will have is known before the run."""
        param = self._main.params[position]
        past = param.shape[axis]
        if not (self.can_grow(position, axis) and self._known.issuperset(free_variables(length))):
            return False
        assert isinstance(past, Symbol)
        shared, spare = self._lengths.setdefault(past, (length, Symbol(f"{past.name}_spare")))
        if not same(shared, length):
            return False
        shape = with_item(param.shape, axis, simplify(length + spare))
        self.params[position] = Var(param.name, TensorType(param.dtype, shape))
        self.axes[position] = axis
        return True

    def next_shape(self, position: int) -> Shape:
        """The shape of a cache after a step."""
        shape, axis = self._main.params[position].shape, self.axes[position]
        return shape if axis is None else with_item(shape, axis, self._lengths[shape[axis]][0])

    def views(self) -> dict[Expr, Expr]:
        """For the parameter of each cache that grows, its rows in its buffer."""
        pairs = ((self._main.params[i], self.params[i], axis) for i, axis in self.axes.items())
        return {x: FirstRows(a, x.shape[a])(buffer) for x, buffer, a in pairs if a is not None}

    def signature(self) -> Function:
        """`main` with the buffers as its parameters. Its body is still to be rewritten."""
        spares = (spare for _, spare in self._lengths.values())
        return self._main.replace(symbols=(*self._main.symbols, *spares), params=tuple(self.params))


def appending(
    function: Function, views: Mapping[Expr, Expr], updates: Mapping[int, tuple[Var, Update]]
) -> Function:
    """`function` with some values replaced by views, and some results by updates of buffers."""
    done, appended = dict(views), dict[int, Expr]()
    sources = {u.source: position for position, (_, u) in updates.items() if u.source is not None}

    def rebuilt(value: Expr) -> Expr:
        return done[value] if value in done else map_children(value, rebuilt, within=Expr)

    def append(position: int) -> Expr:
        if position not in appended:
            buffer, update = updates[position]
            new = FirstRows(update.axis, 0)(buffer) if update.new is None else update.new
            starts = sizes_tensor([update.length]) if update.starts is None else update.starts
            span = None if update.source is None else update.source.span
            args, attrs = (
                (buffer, rebuilt(new), rebuilt(starts)),
                Append(update.axis, update.length),
            )
            appended[position] = Call(Append.op, args, attrs, span=span)
        return appended[position]

    for node in post_order(function.body, within=Expr):
        if isinstance(node, Call) and node in sources:
            _, update = updates[sources[node]]
            rows = FirstRows(update.axis, update.length)(append(sources[node]))
            done[node] = restate(rows, node.shape)
        else:
            done[node] = rebuilt(node)
    definitions, result = split_body(function.body)
    results = (append(i) if i in updates else rebuilt(y) for i, y in enumerate(unpack(result)))
    checks = {StructuralKey(c.condition): c for _, u in updates.values() for c in _only_adds(u)}
    return function.replace(
        body=with_sizes([done[call] for call in definitions], Tuple(tuple(results))),
        requires=(*checks.values(), *function.requires),
    )


def _only_adds(update: Update) -> list[Check]:
    """The check that an extension keeps every cached row.

    Its length comes from another input, and a short one would overwrite the past.
    """
    if update.source is None or update.source.op is not Extend.op:
        return []
    old, new, _ = update.source.args
    whole = ew.equal(update.length, old.shape[update.axis] + new.shape[update.axis])
    message = "the attention mask, or the total length, must cover the cached tokens and the new"
    return [Check(whole, message, span=update.source.span)]


def with_caches_in_place(main: Function, places: StatePairs) -> tuple[Function, Buffers]:
    """Rewrites the state that `main` itself extends."""
    results, buffers = results_of(main), Buffers(main, places)
    updates = {}
    for i, position in places.items():
        update = extension(results[position], main.params[i])
        if update is not None and buffers.add(i, update.axis, update.length):
            updates[position] = buffers.params[i], update
    return (appending(buffers.signature(), buffers.views(), updates) if updates else main), buffers
