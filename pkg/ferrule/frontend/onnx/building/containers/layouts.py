"""How a value is laid out as tensors, where it leaves a branch or goes round a loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.containers.values import (
    Items,
    Listed,
    Maybe,
    Packed,
    Pattern,
    Value,
    merged_patterns,
)
from ferrule.ir import Dim, DType, Expr


@dataclass(frozen=True, eq=False)
class Layout:
    """How a tensor, a sequence or an optional is passed as a flat list of tensors.

    A plain tensor counts as a sequence of one item.

    Attributes:
        ranks: The rank of each item, if each is a tensor of its own. None if they are packed in
            one.
        patterns: The shapes that the items may have.
        is_optional: Whether a flag comes first, which says if there is a value.
    """

    dtype: DType
    ranks: tuple[int, ...] | None
    patterns: tuple[Pattern, ...]
    is_tensor: bool
    is_optional: bool

    @staticmethod
    def of(value: Value, is_inner: Callable[[Dim], bool] = lambda _: False) -> Layout:
        """The narrowest layout of a value. It has none of the sizes that are `is_inner`."""
        maybe = Maybe.of(value)
        items = maybe.items
        ranks = tuple(x.rank for x in items.items) if isinstance(items, Listed) else None
        patterns = tuple(
            tuple(None if size is None or is_inner(size) else size for size in pattern)
            for pattern in items.patterns
        )
        return Layout(items.dtype, ranks, patterns, maybe.holds_tensor, value is maybe)

    @property
    def is_packed(self) -> bool:
        return self.ranks is None

    def joined(self, other: Layout) -> Layout:
        """The narrowest layout that holds the values of both."""
        if self.dtype is not other.dtype or self.is_tensor != other.is_tensor:
            raise ModelError(f"a value cannot be both {self} and {other}")
        ranks = self.ranks if self.ranks == other.ranks else None
        patterns = merged_patterns((*self.patterns, *other.patterns))
        is_optional = self.is_optional or other.is_optional
        return Layout(self.dtype, ranks, patterns, self.is_tensor, is_optional)

    def is_widened_by(self, joined: Layout) -> bool:
        """Whether a result of `joined` lays values out in another way, or knows less of them."""

        def form(layout: Layout) -> object:
            gaps = [[size is None for size in pattern] for pattern in layout.patterns]
            return layout.is_optional, gaps if layout.is_packed else layout.ranks

        return form(self) != form(joined) or self.is_packed != joined.is_packed

    def tensors(self, value: Value) -> list[Expr]:
        """The flat tensors that stand for a value in this layout."""
        maybe = Maybe.of(value)
        flag = [maybe.present] if self.is_optional else []
        if self.is_packed:
            packed = maybe.items.packed()
            return [*flag, packed.data, packed.shapes]
        assert isinstance(maybe.items, Listed)
        return [*flag, *maybe.items.items]

    def value(self, tensors: Iterator[Expr]) -> Value:
        """The inverse of `tensors`. It takes as many as it needs."""
        present = next(tensors) if self.is_optional else None
        items: Items
        if self.ranks is None:
            items = Packed(self.dtype, next(tensors), next(tensors), self.patterns)
        else:
            items = Listed(self.dtype, tuple(itertools.islice(tensors, len(self.ranks))))
        if present is not None:
            return Maybe(present, items, self.is_tensor)
        return items.at(0) if self.is_tensor else items

    def __str__(self) -> str:
        return f"a {'tensor' if self.is_tensor else 'sequence'} of {self.dtype}"


def laid_out(layouts: Sequence[Layout], values: Sequence[Value]) -> list[Expr]:
    """The tensors of each value in turn."""
    return [x for layout, y in zip(layouts, values, strict=True) for x in layout.tensors(y)]


def rebuilt(layouts: Sequence[Layout], tensors: Sequence[Expr]) -> list[Value]:
    """The inverse of `laid_out`."""
    remaining = iter(tensors)
    return [layout.value(remaining) for layout in layouts]


def differ_in_rank(first: Sequence[Value], second: Sequence[Value]) -> bool:
    """Whether two tensors at the same position have different ranks, which no layout holds."""
    pairs = zip(first, second, strict=True)
    return any(isinstance(a, Expr) and isinstance(b, Expr) and a.rank != b.rank for a, b in pairs)
