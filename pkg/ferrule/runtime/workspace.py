"""The memory and state that one run at a time has to itself."""

import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from ferrule.errors import RunError
from ferrule.runtime._native import ffi, lib
from ferrule.runtime.generator import Generator
from ferrule.runtime.interruption import POLL, Flag
from ferrule.runtime.library import Library
from ferrule.runtime.manifest import Manifest
from ferrule.runtime.plan import Plan, describe_error

__all__ = ["Workspace", "Workspaces"]

_TOLERATED_BYTES = 8 << 20
_TOLERATED_FACTOR = 4
"""A workspace is too large once it exceeds a run's needs by this factor, and by those bytes."""
_PATIENCE = 8
"""How many small runs in a row free a large workspace. New memory costs its page faults."""


class Workspace:
    """An arena, the heap's blocks, and what outside C has set up. All are kept between runs.

    Attributes:
        size: The arena's bytes, or -1 without one.
        settled: The arena's bytes in a run that needs nothing but the native call, or -1.
        is_plain: Whether any run of the model can do without `run`, and then a `review`.
    """

    __slots__ = (
        "__weakref__",
        "_arena",
        "_blocks",
        "_returned",
        "is_plain",
        "native",
        "settled",
        "size",
    )

    def __init__(self, library: Library, manifest: Manifest) -> None:
        blocks = ffi.new("ferrule_block[]", manifest.heap_blocks)
        capacities = ffi.new("int64_t[]", manifest.heap_blocks)
        states = ffi.new("void *[]", manifest.states)
        if manifest.states and (code := library.setup(states)):
            raise RunError(describe_error(manifest, code))
        weakref.finalize(self, _release, library, blocks, capacities, states).atexit = False
        pointers = {"blocks": blocks, "capacities": capacities, "states": states, "poll": POLL}
        self.native = ffi.new("ferrule_workspace *", {**pointers, "block_count": len(blocks)})
        self.size = self.settled = -1
        self.is_plain = not (manifest.heap_blocks or manifest.late_outputs or manifest.is_random)
        self._arena = None
        self._blocks = blocks
        self._returned: dict[int, tuple[Any, int]] = {}
        """By position, blocks whose borrowers are gone. One that is dropped from here is freed."""

    def run(
        self, plan: Plan, tensors: list[Any], generator: Generator | None, cancel: Flag | None
    ) -> int:
        """Gives a run all that it may need, and makes the native call."""
        if self.size < plan.arena_bytes:
            self._reserve(plan.arena_bytes)
        if generator is not None:
            self.native.generator = generator.native
        if self._returned:
            self._reclaim()
        handle = None if cancel is None else ffi.new_handle(cancel)
        if handle is not None:
            self.native.cancel = handle
        code: int = lib.ferrule_call(plan.binding, self.native, tensors)
        if handle is not None:
            self.native.cancel = ffi.NULL
        return code

    def _reserve(self, size: int) -> None:
        """Replaces the arena by one of `size` bytes."""
        self.size, self.settled, self._arena = -1, -1, None
        pointer = lib.ferrule_arena_new(size)
        if not pointer:
            raise RunError(f"out of memory: the run needs {size:,} bytes to work in")
        self._arena = ffi.gc(pointer, lambda start: lib.ferrule_arena_free(start, size))
        self.native.arena, self.size = pointer, size

    def empty(self) -> None:
        """Gives the arena and the heap back to the system."""
        self.size, self.settled, self._arena = -1, -1, None
        self.native.heap_held = 0
        self._returned.clear()
        _free_blocks(self._blocks, self.native.capacities)

    def lend(self, address: int, size: int) -> Any:
        """The buffer of `size` bytes at `address`, if they start a heap block and fill half of it.

        The block leaves the workspace, which gets it back once nothing refers to the buffer.
        """
        capacities = self.native.capacities
        for position, block in enumerate(self._blocks):
            data, capacity = block.data, capacities[position]
            if int(ffi.cast("uintptr_t", data)) == address and capacity <= 2 * size:
                block.data, capacities[position] = ffi.NULL, 0
                loan = ffi.gc(data, partial(_give_back, self._returned, position, capacity))
                return ffi.buffer(loan, size)
        return None

    def _reclaim(self) -> None:
        """Puts returned blocks back in their places, unless others have taken those."""
        while self._returned:
            position, (data, size) = self._returned.popitem()
            if not (block := self._blocks[position]).data:
                ffi.gc(data, None)
                block.data, self.native.capacities[position] = data, size


class Workspaces:
    """Those of one model: as many as have been in use at once, each as large as its runs need.

    There is no lock, so a fork can leave none held. A list's `pop`, `append` and `remove` are
    atomic, and a race on the count only moves the moment at which memory is freed.

    Attributes:
        idle: A run pops one, and appends it when it is done.
    """

    def __init__(self) -> None:
        self.idle: list[Workspace] = []
        self._all: list[weakref.ref[Workspace]] = []
        self._has_large = False
        self._small_runs = 0

    def new(self, library: Library, manifest: Manifest) -> Workspace:
        """One more, for a run that finds none idle."""
        workspace = Workspace(library, manifest)
        self._all.append(weakref.ref(workspace))
        return workspace

    def review(self, workspace: Workspace, arena_bytes: int) -> None:
        """Notes what a run used, and empties workspaces that have been too large for a while."""
        native = workspace.native
        workspace.settled = arena_bytes if workspace.is_plain else -1
        if not self._has_large and workspace.size + native.heap_held <= _TOLERATED_BYTES:
            return
        self._has_large, used = True, arena_bytes + native.heap_used
        limit = max(used + _TOLERATED_BYTES, used * _TOLERATED_FACTOR)
        too_large = []
        for other in filter(None, (reference() for reference in self._all)):
            if other.size + other.native.heap_held > limit:
                too_large.append(other)
            if other is not workspace:  # Its runs may now count as small, or end a row of such.
                other.settled = -1
        if not too_large:
            self._small_runs = 0
            return
        workspace.settled = -1
        self._small_runs += 1
        if self._small_runs >= _PATIENCE:
            self._small_runs = 0
            for other in too_large:
                self._empty(other, workspace)

    def _empty(self, workspace: Workspace, own: Workspace) -> None:
        if workspace is own:
            own.empty()
            return
        with suppress(ValueError):  # It is in use.
            self.idle.remove(workspace)
            workspace.empty()
            self.idle.insert(0, workspace)


def _give_back(returned: dict[int, tuple[Any, int]], position: int, size: int, data: Any) -> None:
    returned[position] = ffi.gc(data, lambda start: lib.ferrule_arena_free(start, size)), size


def _free_blocks(blocks: Any, capacities: Any) -> None:
    for position, block in enumerate(blocks):
        data, capacity = block.data, capacities[position]
        block.data, capacities[position] = ffi.NULL, 0
        if data:
            lib.ferrule_arena_free(data, capacity)


def _release(library: Library, blocks: Any, capacities: Any, states: Any) -> None:
    _free_blocks(blocks, capacities)
    if len(states):
        library.teardown(states)
