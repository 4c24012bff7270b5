"""The tensors that a stream holds, and the memory in which its caches grow."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import RunError
from ferrule.runtime.inputs import solve_some
from ferrule.runtime.manifest import Manifest, format_shape
from ferrule.runtime.plan import Plan, allocator
from ferrule.runtime.state import StateTensor

__all__ = ["Contents"]

_FEWEST_SPARE_ROWS = 64
_CACHE_LINE = 64


@dataclass(eq=False)
class Contents:
    """One value of a model's state.

    Attributes:
        sizes: The value of each of the state's symbols, by its number.
        arrays: One for each of the state's tensors. A cache's may have spare rows at its end.
    """

    manifest: Manifest
    sizes: dict[int, int]
    arrays: list[NDArray[Any]]

    @classmethod
    def initial(cls, manifest: Manifest, known: Mapping[int, int]) -> Self:
        """The state before the first step: zeros, and caches with no rows.

        `known` gives some of the symbols. A size that follows any other symbol is 1.
        """
        sizes = {
            size.symbol: known.get(
                size.symbol, size.first if size.follows is None else known.get(size.follows, 1)
            )
            for size in manifest.state.sizes
        }
        contents = cls(manifest, sizes, [])
        for tensor in manifest.state.tensors:
            dtype = manifest.inputs[tensor.input].dtype
            contents.arrays.append(np.zeros(contents._shape(tensor), dtype))
        return contents

    @classmethod
    def of(cls, manifest: Manifest, arrays: Sequence[NDArray[Any]]) -> Self:
        """Copies of one array for each tensor, whose shapes must fit each other."""
        pairs = zip(manifest.state.tensors, arrays, strict=True)
        sizes = solve_some(manifest, {tensor.input: array.shape for tensor, array in pairs})
        return cls(manifest, sizes, [array.copy() for array in arrays])

    def is_empty(self) -> bool:
        """Whether the state is all caches, and none that grows has a row."""
        tensors = self.manifest.state.tensors
        return all(t.is_cache and (t.length is None or not self.sizes[t.length]) for t in tensors)

    def tensors(self) -> list[NDArray[Any]]:
        """Views of the arrays without their spare rows."""
        pairs = zip(self.manifest.state.tensors, self.arrays, strict=True)
        return [self._filled(tensor, array) for tensor, array in pairs]

    def lend(self, plan: Plan) -> None:
        """Has `plan` run on the buffers of the caches."""
        for tensor, array in zip(self.manifest.state.tensors, self.arrays, strict=True):
            if tensor.is_cache:
                plan.hold(tensor, array)

    def make_room(self, plan: Plan) -> None:
        """Grows the caches to hold what a step will leave, and tells the plan their spare rows."""
        leaders = self.manifest.state.leaders
        for position, (i, tensor) in enumerate(leaders, len(self.manifest.symbols)):
            assert tensor.axis is not None
            assert tensor.length is not None
            needed = plan.shapes[tensor.output][tensor.axis]
            if self.arrays[i].shape[tensor.axis] < needed:
                self._grow(tensor.length, needed, plan)
            plan.dims[position] = self.arrays[i].shape[tensor.axis] - needed

    def advance(self, plan: Plan, outputs: Mapping[int, NDArray[Any]]) -> None:
        """Takes the next state from what a step made, or raises and stays as it was."""
        sizes, state = dict[int, int](), self.manifest.state
        for i, tensor in state.leaders:
            self._note_shape(tensor, self.arrays[i].shape, plan.shapes[tensor.output], sizes)
        for i, tensor in state.carried:
            self._note_shape(tensor, self.arrays[i].shape, outputs[tensor.output].shape, sizes)
        self.sizes.update(sizes)
        for i, tensor in state.carried:
            self.arrays[i] = outputs[tensor.output]

    def _note_shape(
        self, tensor: StateTensor, old: Sequence[int], new: tuple[int, ...], sizes: dict[int, int]
    ) -> None:
        for symbol, before, size in zip(tensor.symbols, old, new, strict=True):
            if size != (before if symbol is None else sizes.setdefault(symbol, size)):
                name = self.manifest.outputs[tensor.output].name
                raise RunError(
                    f"output {name!r} has shape {format_shape(new)}, which does not fit the state "
                    f"{self.manifest.inputs[tensor.input]}"
                )

    def _grow(self, length: int, needed: int, plan: Plan) -> None:
        """Adds a quarter, so that a token is copied a constant number of times.

        The caches share one block, which is then large enough to be given huge pages.
        """
        state = self.manifest.state
        keeps_growing = any(size.symbol == length and size.counts_tokens for size in state.sizes)
        rows = needed + max(needed // 4, _FEWEST_SPARE_ROWS) if keeps_growing else needed
        layout, size = {}, 0
        for i, tensor in enumerate(state.tensors):
            if tensor.length == length:
                shape, dtype = (
                    self._shape(tensor, {**self.sizes, length: rows}),
                    self.arrays[i].dtype,
                )
                layout[i] = shape, dtype, size
                size += -(-math.prod(shape) * dtype.itemsize // _CACHE_LINE) * _CACHE_LINE
        spec = self.manifest.outputs[state.tensors[min(layout)].output]
        block = allocator(replace(spec, dtype=np.dtype(np.uint8)), (size,))()
        grown = {i: np.ndarray(shape, dtype, block, at) for i, (shape, dtype, at) in layout.items()}
        # Nothing can fail from here on.
        for i, array in grown.items():
            tensor = state.tensors[i]
            self._filled(tensor, array)[...] = self._filled(tensor, self.arrays[i])
            self.arrays[i] = array
            plan.hold(tensor, array)

    def _shape(
        self, tensor: StateTensor, sizes: Mapping[int, int] | None = None
    ) -> tuple[int, ...]:
        axes = zip(tensor.symbols, self.manifest.inputs[tensor.input].shape, strict=True)
        return tuple(int(n) if s is None else (sizes or self.sizes)[s] for s, n in axes)

    def _filled(self, tensor: StateTensor, array: NDArray[Any]) -> NDArray[Any]:
        return array if tensor.axis is None else array[tuple(map(slice, self._shape(tensor)))]
