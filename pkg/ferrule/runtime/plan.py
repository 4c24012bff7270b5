"""What a run needs besides its inputs, worked out once for each set of input shapes."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError, RunError
from ferrule.runtime._native import ffi
from ferrule.runtime.library import Library
from ferrule.runtime.manifest import Manifest, TensorSpec, format_shape
from ferrule.runtime.state import StateTensor

__all__ = ["Plan", "allocator", "describe_error"]

_CACHE_LINE = 64
_LARGE_OUTPUT_BYTES = 64 * 1024
"""The size from which an output is aligned, since stores across cache lines then cost more."""


class Plan:
    """The sizes of a run, and how to make its outputs.

    A run neither takes nor makes the caches of a model that has any. Their stream has `hold` put
    them in place, so that the work of a step does not grow with their number.

    Args:
        dims: The value of each of the manifest's symbols.
        shapes: Those of the inputs, if the run is to check that they are aligned.

    Attributes:
        allocators: One for each output that a run makes.
        late: Those of them whose shapes only the run finds, by their place among `allocators`.
        shapes: By position, those of the others, and of the first cache of each length.
        dims: What the run is given. A stream sets the spare rows of its caches here.
        tensors: If there are caches, the address of each input and output.
    """

    __slots__ = (
        "_library",
        "_made",
        "_manifest",
        "_open_slots",
        "_referents",
        "_sizes",
        "_spans",
        "allocators",
        "arena_bytes",
        "binding",
        "dims",
        "late",
        "shapes",
        "tensors",
    )

    def __init__(
        self,
        library: Library,
        manifest: Manifest,
        dims: Sequence[int],
        threads: int,
        shapes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self._library, self._manifest = library, manifest
        outputs, state, first_output = manifest.outputs, manifest.state, len(manifest.inputs)
        cached = {cache.output for cache in state.caches}
        self._made = [(i, spec) for i, spec in enumerate(outputs) if i not in cached]
        self.late = {n: y for n, (i, y) in enumerate(self._made) if i in manifest.late_outputs}
        self._spans, stop = dict[int, slice](), 1
        unread = cached - {cache.output for _, cache in state.leaders}
        for position, spec in enumerate(outputs):
            if position not in manifest.late_outputs:
                start, stop = stop, stop + len(spec.shape)
                if position not in unread:
                    self._spans[position] = slice(start, stop)
        self._sizes = ffi.new("int64_t[]", 1 + sum(len(spec.shape) for spec in outputs))
        self.dims = ffi.new("int64_t[]", len(dims) + len(state.lengths))

        self.tensors = None
        if cached:
            self.tensors = ffi.new("void *[]", first_output + len(outputs))
            held = {cache.input for cache in state.caches} | {first_output + i for i in cached}
            self._open_slots = [slot for slot in range(len(self.tensors)) if slot not in held]
        # An empty array is never read, and NumPy calls it aligned wherever it lies.
        inputs = zip(manifest.inputs, shapes, strict=False)
        alignments = ffi.new(
            "uint8_t[]", [1 if 0 in shape else spec.dtype.alignment for spec, shape in inputs]
        )
        context = library.context(threads)
        self.binding = ffi.new(
            "ferrule_binding *", [library.run, context[0], self.dims, len(shapes), alignments]
        )
        self._referents = alignments  # the binding points into this, and into the library
        self.resize(dims)

    def resize(self, dims: Sequence[int]) -> None:
        """Makes this the plan for other values of the symbols. Nobody else may be using it."""
        self.dims[0 : len(self.dims)] = [*dims, *[0] * (len(self.dims) - len(dims))]
        if code := self._library.plan(self.dims, self.binding.context.workers, self._sizes):
            raise InputError(describe_error(self._manifest, code))
        sizes = self._sizes
        self.arena_bytes: int = sizes[0]
        self.shapes = {position: tuple(sizes[span]) for position, span in self._spans.items()}
        self.allocators: list[Callable[[], NDArray[Any]]] = [
            allocator(spec, self.shapes[position])
            if position in self.shapes
            else partial(np.empty, 1 + len(spec.shape), np.int64)
            for position, spec in self._made
        ]

    def hold(self, cache: StateTensor, buffer: NDArray[Any]) -> None:
        """Makes `buffer`, which the caller keeps alive, both the input and output of a cache."""
        assert self.tensors is not None
        output = len(self._manifest.inputs) + cache.output
        self.tensors[cache.input] = self.tensors[output] = ffi.from_buffer(buffer)

    def with_caches(self, addresses: Sequence[Any]) -> Any:
        """The addresses of all the tensors, given those that are not caches."""
        assert self.tensors is not None
        for slot, address in zip(self._open_slots, addresses, strict=True):
            self.tensors[slot] = address
        return self.tensors

    def collect(self, outputs: list[NDArray[Any]], lend: Callable[[int, int], Any]) -> None:
        """Replaces each address and shape that a run has given by that tensor.

        A large one keeps its memory if `lend` gives that up. Any other is copied.
        """
        for position, spec in self.late.items():
            address, *shape = outputs[position].tolist()
            size = math.prod(shape) * spec.dtype.itemsize
            if size >= _LARGE_OUTPUT_BYTES and (memory := lend(address, size)) is not None:
                outputs[position] = np.ndarray(shape, spec.dtype, memory)
            else:
                result = outputs[position] = allocator(spec, tuple(shape))()
                ffi.memmove(result.reshape(-1).view(np.uint8), ffi.cast("char *", address), size)


def describe_error(manifest: Manifest, code: int) -> str:
    if 1 <= code <= len(manifest.errors):
        return manifest.errors[code - 1]
    return f"the model failed with the unknown code {code}"


def allocator(spec: TensorSpec, shape: tuple[int, ...]) -> Callable[[], NDArray[Any]]:
    """What makes an uninitialised array for an output."""
    # NumPy limits the product of the other axes even when one is empty.
    size = math.prod(filter(None, shape)) * spec.dtype.itemsize
    if size + _CACHE_LINE > sys.maxsize:
        raise InputError(f"output {spec.name!r} would be too large: {format_shape(shape)}")
    if size < _LARGE_OUTPUT_BYTES or 0 in shape:
        return partial(np.empty, shape, spec.dtype)

    def allocate() -> NDArray[Any]:
        try:
            memory = np.empty(size + _CACHE_LINE, np.uint8)
        except MemoryError as error:
            raise RunError(f"out of memory: output {spec.name!r} needs {size:,} bytes") from error
        address = int(ffi.cast("uintptr_t", ffi.from_buffer(memory)))
        return np.ndarray(shape, spec.dtype, memory, -address % _CACHE_LINE)

    return allocate
