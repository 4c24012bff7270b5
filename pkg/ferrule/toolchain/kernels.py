"""Lowering kernels one at a time: through the cache, and with helpers when there are many.

A helper is a new interpreter, since a fork is not safe in a process that has threads. Helpers work
from the end of the list and only ever write to the cache. The compile works from the front and
lowers whatever it does not find there, so it never waits for a helper, and raises its own errors.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from ferrule.ir import Call, Function, LoopFunction, Module, Node, Op, located_at, transform
from ferrule.rewrite import Pass, PassContext
from ferrule.rewrite.context import name_of
from ferrule.target import Target
from ferrule.toolchain.cache import Cache, cache_key
from ferrule.toolchain.identity import lowering_digest

__all__ = ["KernelLowering"]

_SECONDS_FOR_A_HELPER = 4.0
"""The seconds of work that make a helper worth starting. Its imports take over a second."""
_SECONDS_TO_JUDGE_BY = 0.5
_MOST_HELPERS = 8
_SERVE = "from ferrule.toolchain.kernels import serve; serve()"


@dataclass(frozen=True)
class KernelLowering:
    """Runs `passes`, which end with a loop function, on kernels that each stand alone."""

    target: Target
    passes: tuple[Pass, ...]

    def lower(self, kernel: Function) -> LoopFunction:
        """The kernel's loops, made here and now."""
        lowered = PassContext(self.target).run(Module.of(kernel=kernel), self.passes)["kernel"]
        assert isinstance(lowered, LoopFunction)
        return lowered

    def each(
        self, kernels: Sequence[Function], idle_cpus: Callable[[], int]
    ) -> Generator[LoopFunction]:
        """The loops of each kernel, in order. Closing the iterator stops the helpers."""
        if Op.extended():  # No key covers outside code, and no helper has it.
            yield from map(self.lower, kernels)
            return
        # Unlike the text of a kernel, its pickle has all that lowering reads, and what is shared.
        cache, pickles = Cache(), [pickle.dumps(_without_spans(kernel)) for kernel in kernels]
        started, is_helped = time.thread_time(), False
        with ExitStack() as helpers:
            for done, kernel in enumerate(pickles, 1):
                yield self._cached(kernel, cache)
                spent, rest = time.thread_time() - started, pickles[done:]
                if not is_helped and spent > _SECONDS_TO_JUDGE_BY:
                    wanted = int(spent / done * len(rest) / _SECONDS_FOR_A_HELPER)
                    count = wanted and min(wanted, idle_cpus(), _MOST_HELPERS)
                    for number in range(count):
                        self._start_helper(rest[::-1][number::count], cache, helpers)
                    is_helped = count > 0

    def _cached(self, kernel: bytes, cache: Cache) -> LoopFunction:
        key = cache_key(lowering_digest(self.target), *map(name_of, self.passes), kernel)
        if (data := cache.read(key)) is not None:
            stored: LoopFunction = pickle.loads(data)
            return stored
        lowered = self.lower(pickle.loads(kernel))
        cache.write(key, pickle.dumps(lowered))
        return lowered

    def _start_helper(self, kernels: Sequence[bytes], cache: Cache, stack: ExitStack) -> None:
        # In a frozen or an embedding program, the executable is that program.
        if not Path(sys.executable or "").name.startswith("python"):
            return
        with suppress(OSError), tempfile.TemporaryFile(dir=cache.root) as work:
            pickle.dump((self, cache.root.parent, kernels), work)
            work.seek(0)
            helper = subprocess.Popen(
                [sys.executable, "-P", "-c", _SERVE],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                stdin=work,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                process_group=0,
            )
            stack.enter_context(helper)
            stack.callback(helper.kill)


def serve() -> None:
    """The main function of a helper. It ends early if the compile that started it is gone."""
    parent = os.getppid()
    lowering, folder, kernels = pickle.load(sys.stdin.buffer)
    cache = Cache(folder)
    for kernel in kernels:
        if os.getppid() == parent:
            lowering._cached(kernel, cache)


def _without_spans(kernel: Function) -> Function:
    """A kernel without spans, so that the same layer of another model has the same cache key."""

    def visit(_: Node, node: Node) -> Node:
        return node.replace(span=None) if isinstance(node, Call) and node.span else node

    with located_at(None):
        plain: Function = transform(kernel, visit)
    return plain
