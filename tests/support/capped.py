"""Compiling in a child process that has caps on its memory and time."""

import resource
import signal

import ferrule as fr
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.reading.limits import LimitError

MOST_BYTES, MOST_SECONDS = 3 << 30, 30


def set_caps():
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, _time_is_up)


def _time_is_up(*_):
    raise TimeoutError


def outcome_of(model):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        fr.compile(model)
    except (ModelError, UnsupportedError, LimitError) as error:
        return str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "compiled"
