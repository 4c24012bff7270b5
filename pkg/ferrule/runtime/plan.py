"""What a run needs besides its inputs, worked out once for each set of input shapes."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError, RunError
from ferrule.runtime._native import ffi
from ferrule.runtime.library import Library
from ferrule.runtime.manifest import Manifest, TensorSpec, format_shape

__all__ = ["Plan", "allocator", "describe_error"]

_CACHE_LINE = 64
_LARGE_OUTPUT_BYTES = 64 * 1024
"""From here, stores that straddle cache lines cost more than aligning the array does."""


class Plan:
    """The sizes of a run, and how to make its outputs.

    Args:
        dims: The value of each of the manifest's symbols.
        shapes: Those of the inputs, if the run is to check that they are aligned.

    Attributes:
        shapes: By position, those of the outputs that are known before the run.
        dims: What the run is given. A stream sets the spare rows of its caches here.
    """

    __slots__ = ("_referents", "allocators", "arena_bytes", "binding", "dims", "late", "shapes")

    def __init__(
        self,
        library: Library,
        manifest: Manifest,
        dims: Sequence[int],
        threads: int,
        shapes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        context, outputs = library.context(threads), manifest.outputs
        self.dims = ffi.new("int64_t[]", [*dims, *(0 for _ in manifest.state.lengths)])
        sizes = ffi.new("int64_t[]", 1 + sum(len(spec.shape) for spec in outputs))
        if code := library.plan(self.dims, context.workers, sizes):
            raise InputError(describe_error(manifest, code))
        remaining = iter(ffi.unpack(sizes, len(sizes)))
        self.arena_bytes: int = next(remaining)
        self.late = {position: outputs[position] for position in manifest.late_outputs}
        self.shapes = {
            position: tuple(islice(remaining, len(spec.shape)))
            for position, spec in enumerate(outputs)
            if position not in self.late
        }
        self.allocators: list[Callable[[], NDArray[Any]]] = [
            partial(np.empty, 1 + len(spec.shape), np.int64)
            if position in self.late
            else allocator(spec, self.shapes[position])
            for position, spec in enumerate(outputs)
        ]
        # An empty array is never read, and NumPy calls it aligned wherever it lies.
        inputs = zip(manifest.inputs, shapes, strict=False)
        alignments = ffi.new(
            "uint8_t[]", [1 if 0 in shape else spec.dtype.alignment for spec, shape in inputs]
        )
        self.binding = ffi.new(
            "ferrule_binding *", [library.run, context[0], self.dims, len(shapes), alignments]
        )
        self._referents = library, alignments  # the binding points into these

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
