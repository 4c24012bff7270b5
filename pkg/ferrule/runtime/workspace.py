"""The memory and state that one run at a time has to itself."""

import weakref
from functools import partial
from typing import Any

from ferrule.errors import RunError
from ferrule.runtime._native import ffi, lib
from ferrule.runtime.library import Library
from ferrule.runtime.manifest import Manifest
from ferrule.runtime.plan import describe_error

__all__ = ["Workspace"]


class Workspace:
    """An arena, the heap's blocks, and what outside C has set up. All are kept between runs."""

    __slots__ = ("__weakref__", "_arena", "_blocks", "_returned", "native", "size")

    def __init__(self, library: Library, manifest: Manifest) -> None:
        blocks = ffi.new("ferrule_block[]", manifest.heap_blocks)
        states = ffi.new("void *[]", manifest.states)
        if manifest.states and (code := library.setup(states)):
            raise RunError(describe_error(manifest, code))
        weakref.finalize(self, _release, library, blocks, states).atexit = False
        self.native = ffi.new("ferrule_workspace *", {"blocks": blocks, "states": states})
        self.size = -1
        self._arena = None
        self._blocks = blocks
        self._returned: dict[int, tuple[Any, int]] = {}
        """By position, blocks whose borrowers are gone. One that is dropped from here is freed."""

    def reserve(self, size: int) -> None:
        """Replaces the arena by one of `size` bytes."""
        self.size, self._arena = -1, None
        pointer = lib.ferrule_arena_new(size)
        if not pointer:
            raise RunError(f"out of memory: the run needs {size:,} bytes to work in")
        self._arena = ffi.gc(pointer, lambda start: lib.ferrule_arena_free(start, size))
        self.native.arena, self.size = pointer, size

    def lend(self, address: int, size: int) -> Any:
        """The buffer of `size` bytes at `address`, if they start a heap block and fill half of it.

        The block leaves the workspace, which gets it back once nothing refers to the buffer.
        """
        for position, block in enumerate(self._blocks):
            if int(ffi.cast("uintptr_t", block.data)) == address and block.bytes <= 2 * size:
                loan = ffi.gc(
                    block.data, partial(_give_back, self._returned, position, block.bytes)
                )
                block.data, block.bytes = ffi.NULL, 0
                return ffi.buffer(loan, size)
        return None

    def reclaim(self) -> None:
        """Puts returned blocks back in their places, unless others have taken those."""
        while self._returned:
            position, (data, size) = self._returned.popitem()
            if not (block := self._blocks[position]).data:
                ffi.gc(data, None)
                block.data, block.bytes = data, size


def _give_back(returned: dict[int, tuple[Any, int]], position: int, size: int, data: Any) -> None:
    returned[position] = ffi.gc(data, lambda start: lib.ferrule_arena_free(start, size)), size


def _release(library: Library, blocks: Any, states: Any) -> None:
    for block in blocks:
        if block.data:
            lib.ferrule_arena_free(block.data, block.bytes)
    if len(states):
        library.teardown(states)
