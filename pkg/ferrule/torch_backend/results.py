"""Giving a graph's results as eager PyTorch would: with its strides, and views as views."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.multiprocessing.reductions import StorageWeakRef

Sizes: TypeAlias = Mapping[Any, int]
"""The value of each of Dynamo's symbols in one call."""


def example(node: Node) -> Any:
    """The fake tensor or the symbolic number that Dynamo traced a node with."""
    return node.meta.get("example_value")


@dataclass(frozen=True)
class Computed:
    """A tensor that the model gives, with its axes in the `order` that makes it contiguous."""

    position: int
    order: tuple[int, ...]

    def __call__(self, args: Sequence[Any], outputs: Sequence[Any], sizes: Sizes) -> Any:
        output = outputs[self.position]
        if self.is_permuted:
            return output.movedim(tuple(range(len(self.order))), self.order)
        return output

    @property
    def is_permuted(self) -> bool:
        return list(self.order) != sorted(self.order)


@dataclass(frozen=True)
class Number:
    """A Python number, which the model gives as a scalar."""

    position: int

    def __call__(self, args: Sequence[Any], outputs: Sequence[Any], sizes: Sizes) -> Any:
        return outputs[self.position].item()


@dataclass(frozen=True)
class Size:
    """A number that follows from the arguments' shapes."""

    value: Any

    def __call__(self, args: Sequence[Any], outputs: Sequence[Any], sizes: Sizes) -> Any:
        return _evaluated(self.value, sizes)


@dataclass(frozen=True)
class View:
    """A view of an argument or of another result. `like` and `base` are their fake tensors."""

    like: torch.Tensor
    base: torch.Tensor
    position: int
    is_of_argument: bool

    def __call__(self, args: Sequence[Any], outputs: Sequence[Any], sizes: Sizes) -> Any:
        base = (args if self.is_of_argument else outputs)[self.position]
        if self.is_of_argument and self.like is self.base:
            return base
        start = _evaluated(self.like.storage_offset() - self.base.storage_offset(), sizes)
        return base.as_strided(
            [_evaluated(size, sizes) for size in self.like.shape],
            [_evaluated(stride, sizes) for stride in self.like.stride()],
            base.storage_offset() + start,
        )


Result: TypeAlias = Computed | Number | Size | View


def plan_results(
    inputs: Sequence[Node], returned: Sequence[Any]
) -> tuple[list[Result], list[tuple[Node, Result]]]:
    """How to make each result, and those among them that the model must compute."""
    given = {
        _memory(x): (x, position, True)
        for position, x in enumerate(map(example, inputs))
        if isinstance(x, torch.Tensor)
    }
    symbols = {s for x in map(example, inputs) for s in _symbols(x)}
    results: dict[int, Result] = {}
    computed: list[tuple[Node, Result]] = []
    values = [example(x) if isinstance(x, Node) else x for x in returned]
    # Whole tensors come first, so that views of them find them.
    for i in sorted(range(len(values)), key=lambda i: not _fills_its_memory(values[i])):
        value = values[i]
        if not isinstance(value, torch.Tensor):
            results[i] = Size(value) if _symbols(value) <= symbols else Number(len(computed))
        elif _memory(value) in given and _symbols(value) <= symbols:
            results[i] = View(value, *given[_memory(value)])
        else:
            results[i] = Computed(len(computed), _axis_order(value))
            if _fills_its_memory(value):
                given[_memory(value)] = value, len(computed), False
        if isinstance(results[i], Computed | Number):
            computed.append((returned[i], results[i]))
    return [results[i] for i in range(len(values))], computed


def _memory(tensor: torch.Tensor) -> object:
    return StorageWeakRef(tensor.untyped_storage()), tensor.dtype


def _fills_its_memory(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value._base is not None:
        return False
    sizes = value.numel() * value.itemsize, value.untyped_storage().nbytes()
    return len(set(map(optimization_hint, sizes))) == 1


def _symbols(value: Any) -> set[Any]:
    if isinstance(value, torch.Tensor):
        numbers = (*value.shape, *value.stride(), value.storage_offset())
        return {symbol for number in numbers for symbol in _symbols(number)}
    is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
    return set(value.node.expr.free_symbols) if is_symbolic else set()


def _evaluated(value: Any, sizes: Sizes) -> Any:
    for symbolic, plain in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
        if isinstance(value, symbolic):
            return plain(value.node.expr.xreplace(sizes))
    return value


def _axis_order(tensor: torch.Tensor) -> tuple[int, ...]:
    """The axes from the largest stride to the smallest. Those of length 1 stay where they are."""
    strides = [optimization_hint(stride) for stride in tensor.stride()]
    long = [i for i, size in enumerate(tensor.shape) if optimization_hint(size) > 1 and strides[i]]
    ranked = iter(sorted(long, key=lambda axis: -strides[axis]))
    return tuple(next(ranked) if axis in long else axis for axis in range(tensor.ndim))
