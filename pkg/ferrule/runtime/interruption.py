"""Stopping a run between two kernels, for a signal or at another thread's request.

A run that has lasted some milliseconds calls `ferrule_poll` now and then. On the main thread, just
entering Python runs the handlers of any signals that have come, and what they raise ends the run.
"""

import os
import threading
from types import TracebackType
from typing import Any, Protocol

from ferrule.errors import CancelledError, InputError
from ferrule.runtime._native import ffi, lib

__all__ = ["POLL", "Flag", "cause_of_stop", "check_flag"]

POLL = lib.ferrule_poll
"""What a workspace takes as its `poll`."""

_raised: dict[int, BaseException] = {}
"""By thread, what stopped its run."""


class Flag(Protocol):
    """What cancels a run once it is set, such as a `threading.Event`."""

    def is_set(self) -> bool: ...


def check_flag(cancel: Flag) -> None:
    """Raises if what a caller gave is no flag, or is set already."""
    if not callable(getattr(cancel, "is_set", None)):
        raise InputError(f"cancel must be a threading.Event, got {type(cancel).__name__}")
    _check(cancel)


def cause_of_stop() -> BaseException:
    """The exception to raise for this thread's run, which gave `FERRULE_STOPPED`."""
    return _raised.pop(threading.get_ident(), KeyboardInterrupt())


def _check(cancel: Flag) -> None:
    if cancel.is_set():
        raise CancelledError("the run was cancelled")


def _keep(_kind: type, error: BaseException, _traceback: TracebackType | None) -> None:
    _raised[threading.get_ident()] = error


def _poll(cancel: Any) -> bool:
    if cancel:
        _check(ffi.from_handle(cancel))
    return False


def _note_main_thread() -> None:
    lib.ferrule_main_thread = threading.main_thread().ident


ffi.def_extern("ferrule_poll", error=True, onerror=_keep)(_poll)
_note_main_thread()
os.register_at_fork(after_in_child=_note_main_thread)
