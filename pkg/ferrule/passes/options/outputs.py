"""`outputs`: the option that picks a model's results, and parts of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

from ferrule.arith import can_prove, ceil_div, larger, same, simplify, smaller
from ferrule.errors import InputError
from ferrule.ir import (
    MAIN,
    Call,
    Check,
    Dim,
    Expr,
    Function,
    Module,
    as_expr,
    located_at,
    pack,
    post_order,
    show,
)
from ferrule.ops import reshape, slice_axis
from ferrule.ops.control import LARGEST_SIZE, split_body, with_sizes
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.machinery.slicing import Sources, axis_sources, on_parts
from ferrule.passes.analysis.dataflow import result_names, results_of, uses_of
from ferrule.passes.options.specialization import check_names
from ferrule.runtime.manifest import part_names

Outputs: TypeAlias = Sequence[str] | Mapping[str, Any]
Index: TypeAlias = tuple[Any, ...]


def output_indices(outputs: Outputs) -> dict[str, Index]:
    """For each name that is asked for, the NumPy index of the part that is wanted."""
    names = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(names, Iterable) or not names or not all(isinstance(n, str) for n in names):
        raise InputError(
            f"outputs must be names, or a mapping of names to indices, got {outputs!r}"
        )
    given = names if isinstance(names, Mapping) else dict.fromkeys(names)
    return {name: _as_index(name, index) for name, index in given.items()}


def _as_index(name: str, index: object) -> Index:
    items = () if index is None else index if isinstance(index, tuple) else (index,)
    for item in items:
        parts = (item.start, item.stop, item.step) if isinstance(item, slice) else (item,)
        is_plain = all(
            p is None or (isinstance(p, Integral) and not isinstance(p, bool)) for p in parts
        )
        if not (is_plain or item is ...) or parts[2:] == (0,) or items.count(...) > 1:
            raise InputError(
                f"`outputs`: expected integers and slices for {name!r}, as in np.s_[:, -1:], "
                f"got {index!r}"
            )
    return items


def keeping(module: Module, names: Sequence[str]) -> Module:
    """`module` with only these results, in this order."""
    main = module[MAIN]
    assert isinstance(main, Function)
    results = dict(zip(result_names(main), results_of(main), strict=True))
    check_names("outputs", names, "output", results)
    names = [*names, *(part for name in names for part in part_names(name) if part in results)]
    body = with_sizes(split_body(main.body)[0], pack([results[name] for name in names]))
    main = main.replace(body=body, result_names=tuple(names))
    return module.with_functions({**module.functions, MAIN: main})


def indexed_outputs(module: Module, indices: Sequence[Index]) -> Module:
    """`module` with its first results indexed, and computing no more than those parts need."""
    if not any(indices):
        return module
    main = module[MAIN]
    assert isinstance(main, Function)
    vocabulary = module.vocabulary
    lists = {*dict(vocabulary.map_keys), *(container.name for container in vocabulary.containers)}
    with located_at(None):
        for position, index in enumerate(indices):
            if index and (name := result_names(main)[position]) in lists:
                raise InputError(f"`outputs`: {name!r} is not a tensor, so it cannot be indexed")
            main = _indexed(main, position, index)
    return module.with_functions({**module.functions, MAIN: main})


@dataclass(frozen=True)
class _Window:
    """`count` positions of an axis, from `start` on."""

    axis: int
    start: Dim
    count: Dim
    step: int = 1

    def of(self, x: Expr) -> Expr:
        return slice_axis(x, self.axis, self.start, self.count, self.step)

    def on(self, axis: int) -> _Window:
        return _Window(axis, self.start, self.count, self.step)


def _indexed(main: Function, position: int, index: Index) -> Function:
    name, shape = result_names(main)[position], results_of(main)[position].shape
    if (spare := len(shape) - sum(item is not None and item is not ... for item in index)) < 0:
        raise InputError(f"`outputs`: too many indices for {name!r}, which is {show(shape)}")
    split = index.index(...) if ... in index else len(index)
    axes, sizes = iter(enumerate(shape)), list[Dim]()
    for item in (*index[:split], *[slice(None)] * spare, *index[split + 1 :]):
        if item is None:
            sizes.append(1)
            continue
        axis, size = next(axes)
        if isinstance(item, slice):
            window = _window(axis, size, item)
            sizes.append(window.count)
        else:
            window = _Window(axis, int(item) if item >= 0 else simplify(size + int(item)), 1)
            main = _requiring(main, as_expr(size) > int(max(item, ~item)), item, axis, name)
        if not (window.step == 1 and window.start == 0 and same(window.count, size)):
            main = _narrowed(main, position, window)
    return _with_result(main, position, reshape(results_of(main)[position], sizes))


def _requiring(main: Function, holds: Expr, item: int, axis: int, name: str) -> Function:
    message = f"the index {item} is out of range for axis {axis} of the output {name!r}"
    if can_prove(~holds):
        raise InputError(f"`outputs`: {message}")
    return main.replace(requires=(*main.requires, Check(holds, message)))


def _window(axis: int, size: Dim, given: slice) -> _Window:
    """The positions that Python's `given` picks."""
    step = max(-LARGEST_SIZE, min(int(given.step or 1), LARGEST_SIZE))
    low, high = (0, size) if step > 0 else (-1, simplify(size - 1))

    def clamped(bound: int | None, default: Dim) -> Dim:
        if bound is None:
            return default
        at = max(-LARGEST_SIZE, min(int(bound), LARGEST_SIZE))
        return smaller(at, high) if at >= 0 else larger(size + at, low)

    start, stop = map(clamped, (given.start, given.stop), (low, high)[:: 1 if step > 0 else -1])
    length = larger(simplify(stop - start if step > 0 else start - stop), 0)
    if (
        step > 0
        and given.stop is None
        and given.start is not None
        and -LARGEST_SIZE < given.start < 0
    ):
        length = smaller(
            size, -int(given.start)
        )  # The same, in a form whose bound is plain to see.
    return _Window(axis, start, ceil_div(length, abs(step)), step)


def _with_result(main: Function, position: int, value: Expr) -> Function:
    results = with_item(results_of(main), position, value)
    return main.replace(body=with_sizes(split_body(main.body)[0], pack(results)))


def _narrowed(main: Function, position: int, window: _Window) -> Function:
    """`main` with one result cut to `window`, and each value before it cut to what that needs."""
    result = results_of(main)[position]
    others = _with_result(main, position, pack(())).body
    whole, uses = set(post_order(others, within=Expr)), uses_of(result)
    narrowed: dict[Expr, tuple[int, Sources]] = {}

    def wanted_axes(value: Expr) -> set[int | None]:
        if value is result:
            return {window.axis}
        return {narrowed[user][1][i] if user in narrowed else None for user, i in uses[value]}

    for value in reversed(uses):
        if isinstance(value, Call) and value not in whole:
            axis, *conflicts = wanted_axes(value)
            if axis is not None and not conflicts and (sources := axis_sources(value, axis)):
                narrowed[value] = axis, sources

    parts: dict[tuple[Expr, int], Expr] = {}

    def part(value: Expr, axis: int | None) -> Expr:
        if axis is None:
            return value
        if (value, axis) not in parts:
            parts[value, axis] = window.on(axis).of(value)
        return parts[value, axis]

    for value, (axis, sources) in reversed(narrowed.items()):
        assert isinstance(value, Call)
        shape = with_item(value.shape, axis, window.count)
        parts[value, axis] = on_parts(value, list(map(part, value.args, sources)), shape)
    return _with_result(main, position, part(result, window.axis))
