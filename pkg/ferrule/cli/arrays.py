"""Arrays in .npy and .npz files.

These formats have no name for bfloat16 and the like, which travel as raw bytes of their width.
"""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import FerruleError, InputError
from ferrule.runtime import Model
from ferrule.runtime.inputs import arrange

__all__ = ["GivenInputs", "read_archive", "write_arrays"]

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class GivenInputs:
    """The arrays named on a command line. They are read before any long compile."""

    positional: list[NDArray[Any]]
    named: Arrays

    @classmethod
    def read(cls, arguments: Sequence[str]) -> Self:
        """Each argument is FILE.npy, NAME=FILE.npy or FILE.npz."""
        given = cls([], {})
        for argument in arguments:
            name, path = _split(argument)
            content = _read(path)
            if not isinstance(content, dict):
                if name is None:
                    given.positional.append(content)
                    continue
                content = {name: content}
            elif name is not None:
                raise InputError(f"input {name!r} must be an .npy file, got {str(path)!r}")
            if twice := sorted(content.keys() & given.named.keys()):
                raise InputError(f"input {twice[0]!r} is given twice")
            given.named.update(content)
        return given

    def feed(self, model: Model, *, for_step: bool = False) -> Arrays:
        """An array for each input. For a step, state is optional and is given by name."""
        specs = model.inputs
        if for_step:
            needed = model.stream().inputs
            specs = (*needed, *(x for x in specs if x not in needed and x.name in self.named))
        arrays: list[Any] = arrange(model.manifest, self.positional, self.named, specs)
        return {
            spec.name: array.view(spec.dtype) if array.dtype == _stored(spec.dtype) else array
            for spec, array in zip(specs, arrays, strict=True)
            if array is not None
        }


def read_archive(path: Path) -> Arrays:
    content = _read(path)
    if not isinstance(content, dict):
        raise InputError(f"expected an .npz file of named arrays, but {str(path)!r} is one array")
    return content


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes an .npy file of the only array, or an .npz file, as the suffix says."""
    # NumPy would pickle strings that are objects.
    stored = {
        name: array.astype(str) if array.dtype == object else array.view(_stored(array.dtype))
        for name, array in arrays.items()
    }
    try:
        if path.suffix == ".npy":
            (only,) = stored.values()
            np.save(path, only)
            return
        # np.savez takes names as keywords, so it cannot store an output called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in stored.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise FerruleError(f"cannot write {str(path)!r}: {error.strerror}") from error


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.type.__module__ == "numpy" else np.dtype(f"V{dtype.itemsize}")


def _split(argument: str) -> tuple[str | None, Path]:
    """Both a name and a path may hold `=`, so the split is the first that leaves a real file."""
    starts = [0, *(index + 1 for index, char in enumerate(argument) if char == "=")]
    start = next((start for start in starts if Path(argument[start:]).is_file()), starts[-1])
    return argument[: start - 1] if start else None, Path(argument[start:])


def _read(path: Path) -> NDArray[Any] | Arrays:
    damaged = InputError(f"{str(path)!r} is not a whole .npy or .npz file of numbers or text")
    try:
        with path.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            if isinstance(content, np.ndarray):
                return content
            arrays = dict(content)
    except OSError as error:
        raise InputError(f"cannot read {str(path)!r}: {error.strerror or error}") from error
    except MemoryError as error:
        raise InputError(f"{str(path)!r} declares an array too large for memory") from error
    except Exception as error:  # NumPy passes on whatever its parsers raise for a bad header.
        raise damaged from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise damaged
    return arrays
