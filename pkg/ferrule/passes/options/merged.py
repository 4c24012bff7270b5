"""Keeping the caches of a merged decoder in place.

Such a model is one branch, on an input that is its switch. The first side fills the caches and
reads none. The other extends each, or leaves it alone and gives an empty placeholder. Here the
switch gives way to whether the caches are empty, so that their next lengths follow from sizes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule.arith import simplify, smaller, substitute_sizes
from ferrule.core import free_variables
from ferrule.ir import (
    MAIN,
    Call,
    Constant,
    Dim,
    Expr,
    Function,
    GlobalVar,
    Module,
    Tuple,
    TupleItem,
    TupleType,
    Var,
    boolean,
    post_order,
    substitute,
    transform,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ops import Reshape, reshape
from ferrule.ops.caches import FirstRows
from ferrule.ops.calls import sizes_passed
from ferrule.ops.control import Branches, split_arguments, split_body, with_sizes
from ferrule.ops.creation import Scalars, sizes_tensor
from ferrule.ops.views import restate
from ferrule.passes.analysis.dataflow import results_of, tensor_calls
from ferrule.passes.options.caches import (
    Buffers,
    StatePairs,
    Update,
    appending,
    extension,
    unwrapped,
)


@dataclass(frozen=True)
class MergedDecoder:
    """A module whose caches are in place.

    Attributes:
        kept: The positions of the caches that only the first step writes.
        switch: As in `State`, and so is `resuming`.
    """

    module: Module
    buffers: Buffers
    kept: frozenset[int]
    switch: int
    resuming: bool


class _Side:
    """One function of the branch, with its sizes written as its caller's."""

    def __init__(self, module: Module, call: Call, name: GlobalVar) -> None:
        callee = module[name.name]
        assert isinstance(callee, Function)
        self.name = name.name
        self.function = substitute_sizes(callee.replace(symbols=()), sizes_passed(call, callee))
        _, (_, *args) = split_arguments(call.args)
        self.params = dict(zip(map(unwrapped, args), self.function.params, strict=True))
        """The parameter for each of the caller's values."""
        self.results = results_of(self.function)

    def reads(self, values: Sequence[Expr]) -> bool:
        own = {self.params.get(value) for value in values}
        return not own.isdisjoint(post_order(self.function.body, within=Expr))

    def on_buffers(self, caches: Mapping[Var, tuple[Var, int, Update]]) -> Function:
        """The function that takes the buffer of each cache last, and updates that at a result."""
        views: dict[Expr, Expr] = {}
        updates: dict[int, tuple[Var, Update]] = {}
        for cache, (outer, position, update) in caches.items():
            buffer = Var(outer.name, outer.type)
            updates[position] = buffer, update
            if cache in self.params:
                rows = FirstRows(update.axis, cache.shape[update.axis])(buffer)
                views[self.params[cache]] = restate(rows, self.params[cache].shape)
        others = (param for param in self.function.params if param not in views)
        params = (*others, *(buffer for buffer, _ in updates.values()))
        return appending(self.function.replace(params=params), views, updates)


def as_merged_decoder(module: Module, main: Function, places: StatePairs) -> MergedDecoder | None:
    """The module with all its state in place, if it is a merged decoder."""
    state = [main.params[i] for i in places]
    if (found := _the_branch(main, places)) is None:
        return None
    call, positions = found
    assert isinstance(call.attrs, Branches)
    switch = split_arguments(call.args)[1][0]
    while isinstance(switch, Call) and switch.op is Reshape.op:
        switch = switch.args[0]
    then, otherwise = (_Side(module, call, f) for f in (call.attrs.then, call.attrs.otherwise))
    resuming = then.reads(state)
    later, first = (then, otherwise) if resuming else (otherwise, then)
    if switch not in main.params or switch in state or first.reads(state):
        return None

    buffers, updates = Buffers(main, places), dict[int, Update]()
    for i, position in positions.items():
        if (update := _later_update(later, position, main, i, buffers)) is None:
            return None
        updates[i] = update
    growing = [i for i, update in updates.items() if buffers.can_grow(i, update.axis)]
    kept = frozenset(i for i, update in updates.items() if update.new is None)
    if not growing or not kept.issuperset(set(places).difference(growing)):
        return None
    resumes = smaller(sum(dict.fromkeys(main.params[i].shape[updates[i].axis] for i in growing)), 1)
    for i, update in updates.items():
        past, filled = (x.shape[update.axis] for x in (main.params[i], first.results[positions[i]]))
        length = simplify(past + resumes * (update.length - past) + (1 - resumes) * filled)
        if i not in growing:
            buffers.axes[i] = None
        elif not buffers.add(i, update.axis, length):
            return None

    def rewritten(side: _Side, own: Mapping[int, Update]) -> Function:
        return side.on_buffers(
            {main.params[i]: (buffers.params[i], positions[i], own[i]) for i in own}
        )

    fills = {i: _filling(first.results[positions[i]], update.axis) for i, update in updates.items()}
    sides = {later.name: rewritten(later, updates), first.name: rewritten(first, fills)}
    sizes = tuple(free_variables(tuple(sides.values())))
    condition = Scalars((ew.equal(resumes, int(resuming)),), boolean, ())()
    others = (x for x in split_arguments(call.args)[1][1:] if unwrapped(x) not in state)
    args = (*sizes, condition, *others, *(buffers.params[i] for i in places))
    functions = {name: side.replace(symbols=sizes) for name, side in sides.items()}
    functions[MAIN] = _calling(buffers, call, args, places, positions, switch)
    module = module.with_functions({**module.functions, **functions})
    return MergedDecoder(module, buffers, kept, main.params.index(switch), resuming)


def _the_branch(main: Function, places: StatePairs) -> tuple[Call, dict[int, int]] | None:
    """The branch that alone reads and gives the state, and which of its results each tensor is."""
    items = {i: unwrapped(results_of(main)[position]) for i, position in places.items()}
    positions = {i: item.position for i, item in items.items() if isinstance(item, TupleItem)}
    call, *others = {
        item.source if isinstance(item, TupleItem) else None for item in items.values()
    }
    if others or not (isinstance(call, Call) and isinstance(call.attrs, Branches)):
        return None
    users = (c for c in tensor_calls(main.body) if c is not call and unwrapped(c) is c)
    read = {unwrapped(arg) for user in users for arg in user.args}
    return (call, positions) if read.isdisjoint(main.params[i] for i in places) else None


def _later_update(
    side: _Side, position: int, main: Function, i: int, buffers: Buffers
) -> Update | None:
    """What the steps after the first do to the cache that is parameter `i` of `main`."""
    cache, result = main.params[i], unwrapped(side.results[position])
    if result is side.params.get(cache) or (isinstance(result, Constant) and not result.array.size):
        # The first axis is the batch, which is open but does not grow.
        axis = max(range(1, cache.rank), key=lambda a: (buffers.can_grow(i, a), a), default=0)
        return Update(axis, cache.shape[axis]) if cache.rank else None
    return extension(result, side.params.get(cache))


def _filling(rows: Expr, axis: int) -> Update:
    return Update(axis, rows.shape[axis], rows, sizes_tensor([0]))


def _calling(
    buffers: Buffers,
    old: Call,
    args: tuple[Expr, ...],
    places: StatePairs,
    positions: Mapping[int, int],
    switch: Expr,
) -> Function:
    """`main` with a branch on `args` in place of `old`, which gives the buffers as its results."""
    main, attrs, condition = buffers.signature(), old.attrs, split_arguments(args)[1][0]
    assert isinstance(attrs, Branches)
    caches = {position: i for i, position in positions.items()}
    types, found = list(attrs.type.fields), dict[Expr, Dim]()
    for position, i in caches.items():
        sizes = zip(TupleItem(old, position).shape, buffers.next_shape(i), strict=True)
        found.update(
            (late, size) for late, size in sizes if isinstance(late, Expr) and late in attrs.defines
        )
        types[position] = buffers.params[i].type
    defines = tuple(size for size in attrs.defines if size not in found)
    call = old.replace(
        args=args, attrs=attrs.replace(defines=defines, type=TupleType(tuple(types)))
    )

    def visit(before: Expr, after: Expr) -> Expr:
        if isinstance(before, TupleItem) and before.source is old and before.position in caches:
            i = caches[before.position]
            axis, shape = buffers.axes[i], buffers.next_shape(i)
            rows = after if axis is None else FirstRows(axis, shape[axis])(after)
            return restate(rows, before.shape)
        return call if before is old else after

    definitions, result = split_body(transform(main.body, visit, within=Expr))
    results = list(unpack(result))
    for i, position in positions.items():
        results[places[i]] = TupleItem(call, position)
    body = with_sizes([d for d in definitions if d is not call or defines], Tuple(tuple(results)))
    body = substitute(body, {switch: reshape(condition, switch.shape)}, within=Expr)
    body, requires = substitute_sizes((body, main.requires), found)
    return main.replace(body=body, requires=requires)
