"""External data: which files a model may name, and reading a tensor's bytes from one."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

LFS_POINTER = b"version https://git-lfs"


def lfs_advice(name: str) -> str:
    """What to say of a file that starts with `LFS_POINTER`."""
    return f"{name} is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`"


def read_external(model: Path, entries: Mapping[str, str], tensor_bytes: int) -> bytes:
    """The bytes that a tensor's `entries` point to. With no length, or 0, it is `tensor_bytes`."""
    location = entries.get("location", "")
    path = _located(model, location)
    size, offset = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", 0)) or tensor_bytes
    with path.open("rb") as stream:
        if stream.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ValueError(lfs_advice(f"its data file {location!r}"))
        if not 0 <= offset <= offset + length <= size:
            needed = f"{length} bytes from offset {offset}"
            raise ValueError(f"it needs {needed}, but {location!r} has only {size}")
        stream.seek(offset)
        return stream.read(length)


def _located(model: Path, location: str) -> Path:
    """The real path of a model's data file, which must be in the model's folder.

    That keeps a model from reading the user's other files. A link may also lead into a download
    cache.
    """
    folders = [model.parent]
    if not Path(location).is_absolute() and ".." not in Path(location).parts:
        folders += _cache_folders(model)
    path = Path(os.path.realpath(model.parent / location))
    if not any(map(path.is_relative_to, folders)):
        raise ValueError(f"its data file {location!r} is outside the model's folder")
    if not path.is_file():
        raise ValueError(f"its data file {location!r} is missing from {model.parent}")
    return path


def _cache_folders(model: Path) -> Iterator[Path]:
    """Where a download cache keeps the files that a model and its data are links to.

    In Hugging Face's, `models--NAME/snapshots/` links into `models--NAME/blobs/`, whose larger
    files link on into a store for all repositories, `blobs/XX/`.
    """
    yield (stored := model.resolve().parent)
    if stored.parent.name == "blobs":
        yield stored.parent
    for folder in model.parents:
        if folder.name == "snapshots" and "--" in (repository := folder.parent).name:
            yield from (repository / "blobs", repository.parent / "blobs")
