"""Runs commands side by side, and leaves none behind."""

import os
import re
import selectors
import shlex
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path

from ferrule.errors import BuildError
from ferrule.runtime.cpus import available_cpus

__all__ = ["CommandError", "run_commands"]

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


def run_commands(
    commands: Sequence[Sequence[str]], folder: Path, finished: Callable[[int], None]
) -> None:
    """Starts the commands in order, one for each CPU, and reports the index of each success.

    On any exception, Ctrl-C included, those that still run are killed with their own children.
    """
    waiting = deque(range(len(commands)))
    running: dict[int, subprocess.Popen[bytes]] = {}
    output = [bytearray() for _ in commands]
    slots = available_cpus() if len(commands) > 1 else 1
    with selectors.DefaultSelector() as selector:
        try:
            while waiting or running:
                while waiting and len(running) < slots:
                    index = waiting.popleft()
                    running[index] = _start(commands[index], folder)
                    selector.register(_pipe(running[index]), selectors.EVENT_READ, index)
                for ready, _ in selector.select():
                    index = ready.data
                    if piece := os.read(ready.fd, 1 << 16):
                        output[index] += piece
                        continue
                    selector.unregister(ready.fd)
                    with running.pop(index) as process:
                        status = process.wait()
                    if status != 0:
                        raise _failure(commands[index], status, output[index], folder)
                    finished(index)
        finally:
            for process in running.values():
                with process:
                    os.killpg(process.pid, signal.SIGKILL)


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


def _pipe(process: subprocess.Popen[bytes]) -> int:
    assert process.stdout is not None
    return process.stdout.fileno()


def _failure(command: Sequence[str], status: int, output: bytearray, folder: Path) -> CommandError:
    lines = output.decode(errors="replace").splitlines()
    if len(lines) > _MESSAGE_LINES:
        lines[_MESSAGE_LINES:] = [f"... and {len(lines) - _MESSAGE_LINES} more lines"]
    outcome = f"failed with status {status}" if status > 0 else f"was killed by signal {-status}"
    heading = [f"the C compiler {outcome}", f"command: {shlex.join(command)}"]
    return CommandError("\n".join([*heading, *lines, f"the source is kept in {str(folder)!r}"]))
