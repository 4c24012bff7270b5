"""The errors that a user can cause, and `InternalError` for a fault in Ferrule itself."""

from collections.abc import Iterator
from contextlib import contextmanager

__all__ = [
    "BuildError",
    "CancelledError",
    "FerruleError",
    "IRError",
    "InputError",
    "InternalError",
    "LoadError",
    "ModelError",
    "RunError",
    "UnsupportedError",
]


class FerruleError(Exception):
    """The base of every error that a user can cause."""


class ModelError(FerruleError):
    """A file or a model is invalid."""


class UnsupportedError(FerruleError):
    """A valid model or option asks for something that Ferrule cannot compile."""


class IRError(FerruleError):
    """IR is ill-typed or malformed."""


class MisfitError(IRError):
    """A well-formed call has operands or attributes that do not fit each other."""


class DTypeError(IRError):
    """A well-formed call has operands whose dtypes, named in `dtypes`, it does not take."""

    def __init__(self, message: str, *dtypes: str) -> None:
        super().__init__(message)
        self.dtypes = dtypes


class InputError(FerruleError):
    """An argument does not fit the model: a wrong name, dtype, rank or size."""


class BuildError(FerruleError):
    """The C compiler is missing or failed, or its results could not be stored."""


class RunError(FerruleError):
    """A run met a fault that depends on its data. The model remains usable."""


class CancelledError(RunError):
    """A run was cancelled before it ended. The model remains usable."""


class LoadError(FerruleError):
    """A saved model cannot be loaded on this machine."""


class InternalError(Exception):
    """A fault in Ferrule. It is no `FerruleError`, so that nothing takes it for a refusal."""

    def __str__(self) -> str:
        return (
            f"{super().__str__()}\nThis is a fault in Ferrule, not in the model. Please report it."
        )


class GeneratedCodeError(InternalError, BuildError):
    """A working C compiler rejected generated code. Handlers of `BuildError` catch it too."""


@contextmanager
def own_ir() -> Iterator[None]:
    """A block in which Ferrule alone builds the IR, so that an `IRError` is its own fault."""
    try:
        yield
    except IRError as error:
        raise InternalError(str(error)) from error
