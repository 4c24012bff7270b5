"""What a name in a graph can stand for: a tensor, a sequence or an optional.

A sequence stays a list of tensors for as long as its length is known. Any can be turned into a
`Packed`, which is two tensors with open sizes, and so can pass through branches, loops and models.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar
from typing import cast as typed

import numpy as np

from ferrule import ops
from ferrule.arith import same, simplify, size_of, smaller
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.run_time import count_in
from ferrule.frontend.onnx.building.symbolic import known_data
from ferrule.frontend.onnx.building.tensors import item, number, positions
from ferrule.ir import Dim, DType, Expr, Shape, constant, where
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer
from ferrule.ops.checks import Checked
from ferrule.ops.creation import sizes_tensor
from ferrule.ops.machinery.declaration import with_item
from ferrule.runtime.manifest import ITEM_AXES, NO_AXIS

Pattern: TypeAlias = tuple[Dim | None, ...]
"""The shape of some items of one rank, with None where they may differ."""
Change: TypeAlias = Callable[[Expr], Expr]

_MOST_LISTED = 256
"""The most pieces of a split tensor that are handled one by one, and not together."""


def merged_patterns(patterns: Iterable[Pattern]) -> tuple[Pattern, ...]:
    """One pattern for each rank among `patterns`, which covers all of that rank."""

    def common(a: Dim | None, b: Dim | None) -> Dim | None:
        return a if a is not None and b is not None and same(a, b) else None

    by_rank: dict[int, Pattern] = {}
    for pattern in patterns:
        by_rank[len(pattern)] = tuple(map(common, by_rank.get(len(pattern), pattern), pattern))
    return tuple(by_rank.values())


def whole_shape(pattern: Pattern) -> Shape | None:
    """The pattern as a shape, if it leaves no size out."""
    shape = tuple(size for size in pattern if size is not None)
    return shape if len(shape) == len(pattern) else None


def flat(x: Expr) -> Expr:
    """The elements of `x` as a vector."""
    return ops.reshape(x, (size_of(x.shape),))


def shape_rows(shape: Shape, count: Dim = 1) -> Expr:
    """The rows of `Packed.shapes` for `count` items of one shape."""
    if len(shape) > ITEM_AXES:
        raise UnsupportedError(
            f"the items of a sequence can have at most {ITEM_AXES} axes at run time"
        )
    row = sizes_tensor([*shape, *[NO_AXIS] * (ITEM_AXES - len(shape))])
    return ops.broadcast_to(row, (count, ITEM_AXES))


def _joined(parts: Sequence[Expr]) -> Expr:
    return ops.concat([part for part in parts if part.shape[0] != 0] or parts[:1], 0)


@dataclass(frozen=True, eq=False)
class Items(abc.ABC):
    """A sequence of tensors of one dtype."""

    dtype: DType

    @property
    @abc.abstractmethod
    def length(self) -> Dim:
        """The number of items."""

    @property
    @abc.abstractmethod
    def patterns(self) -> tuple[Pattern, ...]:
        """One for each rank that an item may have."""

    @abc.abstractmethod
    def packed(self) -> Packed:
        """The same sequence, as a run holds it."""

    @abc.abstractmethod
    def mapped(self, change: Change) -> Items:
        """This, with `change` applied to each tensor that it is made of."""

    def at(self, index: Dim) -> Expr:
        """The item at an index that is in range."""
        return self.packed().at(index)

    def listed(self) -> Listed | None:
        """The same sequence as a list, if its items are known one by one."""
        return None

    def appended(self, x: Expr) -> Items:
        """This with one more item at the end."""
        if (listed := self.listed()) is not None:
            return Listed(self.dtype, (*listed.items, x))
        return Extended(self.dtype, self.packed(), Listed(self.dtype, (x,)))


@dataclass(frozen=True, eq=False)
class Listed(Items):
    """A sequence whose items are known at import."""

    items: tuple[Expr, ...]

    @property
    def length(self) -> int:
        return len(self.items)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return merged_patterns(x.shape for x in self.items)

    def packed(self) -> Packed:
        data = _joined([constant(np.zeros(0, self.dtype.numpy)), *map(flat, self.items)])
        shapes = _joined([shape_rows((), 0), *(shape_rows(x.shape) for x in self.items)])
        return Packed(self.dtype, data, shapes, self.patterns)

    def mapped(self, change: Change) -> Listed:
        return Listed(self.dtype, tuple(map(change, self.items)))

    def at(self, index: Dim) -> Expr:
        return self.items[index] if isinstance(index, int) else super().at(index)

    def listed(self) -> Listed:
        return self


@dataclass(frozen=True, eq=False)
class Packed(Items):
    """A sequence as a run holds it.

    Attributes:
        data: The elements of all the items, one after another.
        shapes: A row for each item, which is its shape filled up with `NO_AXIS`.
        known: The patterns of the items.
    """

    data: Expr
    shapes: Expr
    known: tuple[Pattern, ...]

    @staticmethod
    def of_rows(rows: Expr) -> Packed:
        """The sequence of what is at each position of the first axis."""
        length, shape = rows.shape[0], rows.shape[1:]
        return Packed(rows.dtype, flat(rows), shape_rows(shape, length), (shape,))

    @property
    def length(self) -> Dim:
        return self.shapes.shape[0]

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return self.known

    @property
    def pattern(self) -> Pattern:
        """The shape pattern that every item has. No item can be read unless there is one."""
        if not self.known:
            raise ModelError("the sequence is empty")
        if len(self.known) > 1:
            raise UnsupportedError(
                "the items of its sequence must have one known rank; "
                "if that is an input, pass an item's shape in `shapes`"
            )
        return self.known[0]

    def packed(self) -> Packed:
        return self

    def mapped(self, change: Change) -> Packed:
        return replace(self, data=change(self.data), shapes=change(self.shapes))

    def at(self, index: Dim) -> Expr:
        row = item(self.shapes, 0, index)
        shape = tuple(
            count_in(item(row, 0, axis), "size") if size is None else size
            for axis, size in enumerate(self.pattern)
        )
        return ops.reshape(ops.slice_axis(self.data, 0, self._offset(index), size_of(shape)), shape)

    def followed_by(self, *others: Packed) -> Packed:
        """This and then `others`, as one sequence."""
        parts = (self, *others)
        patterns = merged_patterns(pattern for part in parts for pattern in part.known)
        data, shapes = _joined([p.data for p in parts]), _joined([p.shapes for p in parts])
        return Packed(self.dtype, data, shapes, patterns)

    def before(self, index: Dim) -> Packed:
        """The items in front of `index`."""
        data = ops.slice_axis(self.data, 0, 0, self._offset(index))
        return replace(self, data=data, shapes=ops.slice_axis(self.shapes, 0, 0, index))

    def starting_at(self, index: Dim) -> Packed:
        """The item at `index` and those after it."""

        def rest(x: Expr, start: Dim) -> Expr:
            return ops.slice_axis(x, 0, start, simplify(x.shape[0] - start))

        data = rest(self.data, self._offset(index))
        return replace(self, data=data, shapes=rest(self.shapes, index))

    def _offset(self, index: Dim) -> Dim:
        """Where in `data` an item starts."""
        if index == 0 or not self.known:
            return 0
        if len(self.known) == 1 and (shape := whole_shape(self.pattern)) is not None:
            return simplify(index * size_of(shape))
        counts = ops.reduce(ew.absolute(self.shapes), Reducer.PRODUCT, [1])
        earlier = where(positions(self.length) < number(index), counts, 0)
        return count_in(ops.reduce(earlier, Reducer.SUM), "offset")


@dataclass(frozen=True, eq=False)
class Extended(Items):
    """A packed sequence and more items, which are kept apart to show that a loop only appends."""

    start: Packed
    added: Listed

    @property
    def length(self) -> Dim:
        return simplify(self.start.length + self.added.length)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        return merged_patterns((*self.start.patterns, *self.added.patterns))

    def packed(self) -> Packed:
        return self.start.followed_by(self.added.packed())

    def mapped(self, change: Change) -> Extended:
        return Extended(self.dtype, self.start.mapped(change), self.added.mapped(change))

    def appended(self, x: Expr) -> Extended:
        return replace(self, added=Listed(self.dtype, (*self.added.items, x)))


@dataclass(frozen=True, eq=False)
class Pieces(Items):
    """A tensor cut along an axis into pieces of `width`, of which the last may be narrower.

    Without `keeps_axis`, the width is 1 and the pieces do not have that axis.
    """

    whole: Expr
    axis: int
    width: Dim
    keeps_axis: bool

    @property
    def _size(self) -> Dim:
        return self.whole.shape[self.axis]

    def _shape(self, width: Dim) -> Shape:
        shape, axis = self.whole.shape, self.axis
        return (
            with_item(shape, axis, width) if self.keeps_axis else shape[:axis] + shape[axis + 1 :]
        )

    @property
    def length(self) -> Dim:
        return named((self._size + self.width - 1) // self.width)

    @property
    def patterns(self) -> tuple[Pattern, ...]:
        shape: Pattern = self._shape(self.width)
        is_even = simplify(self._size % self.width) == 0
        return (shape if is_even else (*shape[: self.axis], None, *shape[self.axis + 1 :]),)

    def packed(self) -> Packed:
        shape, axis, count = self.whole.shape, self.axis, named(self._size // self.width)
        covered = simplify(count * self.width)
        cut = (*shape[:axis], count, self.width, *shape[axis + 1 :])
        full = ops.reshape(ops.slice_axis(self.whole, axis, 0, covered), cut)
        rest = ops.slice_axis(self.whole, axis, covered, named(self._size % self.width))
        data = _joined([flat(ops.move_axis(full, axis, 0)), flat(rest)])
        is_full = positions(self.length, 0, 2) < number(count)
        rows = (shape_rows(self._shape(width)) for width in (self.width, rest.shape[axis]))
        return Packed(self.dtype, data, where(is_full, *rows), self.patterns)

    def mapped(self, change: Change) -> Pieces:
        return replace(self, whole=change(self.whole))

    def at(self, index: Dim) -> Expr:
        start, width = simplify(index * self.width), self.width
        if whole_shape(self.patterns[0]) is None:
            width = named(smaller(width, simplify(self._size - start)))
        return ops.reshape(ops.slice_axis(self.whole, self.axis, start, width), self._shape(width))

    def listed(self) -> Listed | None:
        if not isinstance(length := self.length, int) or length > _MOST_LISTED:
            return None
        return Listed(self.dtype, tuple(map(self.at, range(length))))


@dataclass(frozen=True, eq=False)
class Maybe:
    """An optional.

    Attributes:
        present: A single bool.
        items: The sequence that it holds or, with `holds_tensor`, a sequence of just that tensor.
    """

    present: Expr
    items: Items
    holds_tensor: bool

    @staticmethod
    def of(value: Value) -> Maybe:
        """`value` if it is an optional, or else one that holds it."""
        if isinstance(value, Maybe):
            return value
        if isinstance(value, Items):
            return Maybe(constant(True), value, holds_tensor=False)
        return Maybe(constant(True), Listed(value.dtype, (value,)), holds_tensor=True)

    @property
    def dtype(self) -> DType:
        return self.items.dtype

    def mapped(self, change: Change) -> Maybe:
        """This, with `change` applied to each tensor that it is made of."""
        return Maybe(change(self.present), self.items.mapped(change), self.holds_tensor)

    def content(self) -> Expr | Items:
        """What it holds. If that is nothing, the model is invalid, or else the run fails."""
        items, message = self.items, "the optional is empty"
        if (present := known_data(self.present)) is None:
            items = items.mapped(lambda x: Checked(message)(x, self.present))
        elif not present:
            raise ModelError(message)
        return items.at(0) if self.holds_tensor else items


Value: TypeAlias = Expr | Items | Maybe
V = TypeVar("V", bound=Value)


def mapped(value: V, change: Change) -> V:
    """`value`, with `change` applied to each tensor that it is made of."""
    given: Value = value
    return typed(V, change(given) if isinstance(given, Expr) else given.mapped(change))


def tensors_in(values: Iterable[Value | None]) -> list[Expr]:
    """The tensors that `values` are made of."""
    found: list[Expr] = []

    def note(x: Expr) -> Expr:
        found.append(x)
        return x

    for value in values:
        if value is not None:
            mapped(value, note)
    return found


def as_tensor(value: Value) -> Expr:
    """A value that must be a tensor."""
    if not isinstance(value, Expr):
        kind = "a sequence" if isinstance(value, Items) else "an optional"
        raise ModelError(f"expected a tensor, got {kind}")
    return value


def as_items(value: Value) -> Items:
    """A value that must be a sequence. A loop may have left it inside an optional."""
    content = value.content() if isinstance(value, Maybe) else value
    if not isinstance(content, Items):
        raise ModelError("expected a sequence, got a tensor")
    return content
