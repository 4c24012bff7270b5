"""Runs commands side by side, and leaves none behind."""

import os
import queue
import re
import shlex
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ferrule.errors import BuildError
from ferrule.runtime.platform.cpus import available_cpus

__all__ = ["CommandError", "Commands"]

_MESSAGE_LINES = 40
_EXHAUSTION = re.compile(
    r"killed by signal|Killed|Terminated|out of memory|memory exhausted|Cannot allocate memory"
    r"|No space left|quota exceeded|File too large|size limit exceeded|temporarily unavailable"
)


class CommandError(BuildError):
    """A command failed. Its message sends the user to the folder, which must therefore stay."""

    @property
    def is_exhaustion(self) -> bool:
        """Whether the command was killed, or ran out of memory or of disk."""
        return _EXHAUSTION.search(str(self)) is not None


_Job = tuple[Sequence[str], Callable[[], object]]


class Commands:
    """Runs commands in a folder, in order and one for each CPU, while its caller does other work.

    When its `with` block ends, by Ctrl-C too, those that still run are killed with their children.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._cpus = folder, available_cpus()
        self._lock = threading.Lock()
        self._waiting = deque[_Job]()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._threads: list[threading.Thread] = []
        self._busy_threads = 0
        self._ended = queue.SimpleQueue[Callable[[], object] | Exception]()
        self._uncollected = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._waiting.clear()
            for process in self._running:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        for thread in self._threads:
            thread.join()

    @property
    def idle_cpus(self) -> int:
        """Those that neither a command nor the caller is using."""
        return max(0, self._cpus - self._busy_threads - 1)

    def start(
        self,
        command: Sequence[str],
        then: Callable[[], object] = lambda: None,
        *,
        first: bool = False,
    ) -> None:
        """Queues a command. If it succeeds, `collect` calls `then` in the caller's thread."""
        self._uncollected += 1
        with self._lock:
            self._waiting.insert(0 if first else len(self._waiting), (command, then))
            if self._busy_threads < self._cpus:
                self._busy_threads += 1
                thread = threading.Thread(target=self._work, name="ferrule-commands")
                thread.start()
                self._threads.append(thread)

    def collect(self, *, wait: bool = True) -> None:
        """Follows up the commands that have ended, and raises for the first that failed."""
        while self._uncollected and (wait or not self._ended.empty()):
            outcome = self._ended.get()
            self._uncollected -= 1
            if isinstance(outcome, Exception):
                raise outcome
            outcome()

    def _work(self) -> None:
        while True:
            try:
                # Under the lock, so that none can start after the others have been killed.
                with self._lock:
                    if not self._waiting:
                        self._busy_threads -= 1
                        return
                    command, then = self._waiting.popleft()
                    self._running.add(process := _start(command, self._folder))
                self._finish(command, process)
                self._ended.put(then)
            except Exception as error:  # noqa: BLE001 - `collect` raises it
                self._ended.put(error)

    def _finish(self, command: Sequence[str], process: subprocess.Popen[bytes]) -> None:
        output, _ = process.communicate()
        with self._lock:
            self._running.remove(process)
        if process.returncode != 0:
            raise _failure(command, process.returncode, output, self._folder)


def _start(command: Sequence[str], folder: Path) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, "TMPDIR": "."},  # a killed driver cannot clean up
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )
    except OSError as error:
        raise BuildError(f"cannot run {command[0]!r}: {error.strerror}") from error


def _failure(command: Sequence[str], status: int, output: bytes, folder: Path) -> CommandError:
    lines = output.decode(errors="replace").splitlines()
    if len(lines) > _MESSAGE_LINES:
        lines[_MESSAGE_LINES:] = [f"... and {len(lines) - _MESSAGE_LINES} more lines"]
    outcome = f"failed with status {status}" if status > 0 else f"was killed by signal {-status}"
    heading = [f"the C compiler {outcome}", f"command: {shlex.join(command)}"]
    return CommandError("\n".join([*heading, *lines, f"the source is kept in {str(folder)!r}"]))
