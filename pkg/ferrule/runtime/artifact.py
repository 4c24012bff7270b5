"""A compiled model's files, held open so that they outlive their paths."""

import os
import stat
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ferrule.errors import FerruleError, LoadError
from ferrule.runtime.files import replacing
from ferrule.runtime.formats import Description
from ferrule.runtime.manifest import Manifest
from ferrule.runtime.platform.linux import copy_file, cpu_has, file_in_memory

__all__ = ["Artifact", "OpenFile"]


class OpenFile:
    """A file that is only ever read at explicit offsets, so threads and forks can share it.

    It pickles as its content, and unpickles into memory: the other side needs no disk.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def open(cls, path: Path, what: str) -> Self:
        try:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            file = cls(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
        except OSError as error:
            raise LoadError(f"cannot open the {what} {str(path)!r}: {error.strerror}") from error
        if not stat.S_ISREG(os.fstat(file.descriptor).st_mode):
            raise LoadError(f"the {what} {str(path)!r} is not a file")
        return file

    @classmethod
    def in_memory(cls, *pieces: bytes) -> Self:
        file = cls(file_in_memory())
        with open(file.descriptor, "wb", closefd=False) as stream:
            stream.writelines(pieces)
        return file

    def __reduce__(self) -> tuple[Any, ...]:
        size = os.fstat(self.descriptor).st_size
        step = 1 << 30  # one read stops short of 2 GiB
        return self.in_memory, tuple(
            os.pread(self.descriptor, min(step, size - offset), offset)
            for offset in range(0, size, step)
        )

    def copy_to(self, path: Path, mode: int) -> None:
        """Copies the file atomically: even after a crash, `path` is the old file or the new."""
        with replacing(path, mode) as draft:
            copy_file(self.descriptor, draft.fileno())


@dataclass(frozen=True)
class Artifact:
    """A library and its weight file, checked but not loaded. It may be for another CPU."""

    label: str
    """What error messages call it."""
    description: Description
    library: OpenFile
    weights: OpenFile | None

    @classmethod
    def open(cls, path: Path) -> Self:
        label = repr(str(path))
        library = OpenFile.open(path, "saved model")
        description = Description.read(library.descriptor, label)
        weights = None
        if description.weights:
            beside = path.resolve().with_name(description.weights.name)
            weights = OpenFile.open(beside, "weight file")
            description.weights.check(weights.descriptor, repr(str(beside)))
        return cls(label, description, library, weights)

    @cached_property
    def manifest(self) -> Manifest:
        """The manifest of the variant that the library picks on this CPU, or else of the last."""
        *better, last = self.description.variants
        return next((own for own in better if all(map(cpu_has, own.features))), last)

    def save(self, path: Path) -> None:
        """Writes the weight file and then the library, which thus never names a missing file."""
        destination = Path(os.path.realpath(path))
        try:
            if path.exists() and not path.is_file():
                raise FerruleError(f"cannot save the model as {str(path)!r}: it is not a file")
            if self.weights and self.description.weights:
                self.weights.copy_to(destination.with_name(self.description.weights.name), 0o666)
            self.library.copy_to(destination, 0o777)
        except OSError as error:
            raise FerruleError(
                f"cannot save the model as {str(path)!r}: {error.strerror}"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        # The description is read again, so that a Ferrule too old for it refuses by name.
        return _unpickle, (self.library, self.weights)


def _unpickle(library: OpenFile, weights: OpenFile | None) -> Artifact:
    label = "the pickled model"
    return Artifact(label, Description.read(library.descriptor, label), library, weights)
