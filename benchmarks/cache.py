"""The folder that keeps whatever takes long to fetch or make."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import platformdirs

CACHE = platformdirs.user_cache_path("ferrule-benchmarks")


def cached(name: str, write: Callable[[Path], object]) -> Path:
    """The file or folder `name`, which `write` makes the first time that it is needed."""
    path = CACHE / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half a result under the final name.
        with TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder, path.name)
            write(draft)
            draft.replace(path)
    return path
