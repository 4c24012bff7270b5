"""The cache of kernels, objects and libraries, which processes share without locks.

An entry is a folder with some files and an index of their checksums, or with an index alone that
names another entry. It appears and disappears by one rename and never changes in between. Every
hit is verified, so an entry that a crash or a disk has damaged is just a miss.
"""

import contextlib
import hashlib
import json
import os
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from ferrule.errors import BuildError

__all__ = ["Cache", "cache_key"]

_DEFAULT_LIMIT = 4 << 30
_INDEX = "index.json"
_BLOCK = 4096
_TRIMS_PER_LIMIT = 16
_IN_USE_SECONDS = 60
"""An entry used this recently is spared, since whoever asked for it may not have opened it yet."""
_ABANDONED_SECONDS = 24 * 3600
"""The age at which a workspace must belong to a killed build, or to a failure long since read."""


def cache_key(*parts: str | bytes) -> str:
    """A SHA-256 of the parts that also depends on where one ends and the next begins."""
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8))
        digest.update(data)
    return digest.hexdigest()


class Cache:
    """The user's cache, in `FERRULE_CACHE_DIR` if that is set. Any text can be a key."""

    def __init__(self, folder: Path | None = None, limit: int = _DEFAULT_LIMIT) -> None:
        chosen = folder or os.environ.get("FERRULE_CACHE_DIR")
        # The chosen folder may hold other things. Only this one within it is ours to empty.
        self.root = Path(chosen or _default_folder()).absolute() / "builds-v1"
        self.limit = limit
        self._entries = self.root / "entries"
        self._workspaces = self.root / "work"
        with self.reporting_faults():
            self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            status = self.root.stat()
            if status.st_uid != os.geteuid():
                raise BuildError(
                    f"the cache {str(self.root)!r} belongs to another user, who could put code "
                    "in it: set FERRULE_CACHE_DIR to a folder of your own"
                )
            if status.st_mode & 0o077:
                self.root.chmod(0o700)
            self._entries.mkdir(exist_ok=True)
            self._workspaces.mkdir(exist_ok=True)

    def lookup(self, key: str) -> Path | None:
        """The intact file that was stored or remembered under this key."""
        return self._verify(self._entry(key))

    def store(self, key: str, file: Path, *companions: Path) -> Path:
        """Moves files from a workspace into one entry, and returns the first one's new path."""
        files = (file, *companions)
        index = {"files": {path.name: _checksum(path) for path in files}}
        return self._publish(key, index, files) / file.name

    def read(self, key: str) -> bytes | None:
        """The data that `write` stored under this key."""
        with contextlib.suppress(OSError):  # another process may clear the cache at any time
            return path.read_bytes() if (path := self.lookup(key)) else None
        return None

    def write(self, key: str, data: bytes) -> None:
        """Makes an entry of some data."""
        with self.reporting_faults(), tempfile.TemporaryDirectory(dir=self._workspaces) as folder:
            (path := Path(folder, "data")).write_bytes(data)
            self.store(key, path)

    def remember(self, key: str, path: Path) -> None:
        """Makes `key` a second name for a path that `store` or `lookup` returned."""
        if path.parent.parent != self._entries:
            raise ValueError(f"{path} is not in the cache")
        self._publish(key, {"alias": path.parent.name}, ())

    def workspace(self) -> Path:
        """A new folder on the cache's file system. If it is left behind, `trim` removes it."""
        return Path(tempfile.mkdtemp(dir=self._workspaces))

    def size(self) -> int:
        """The bytes that entries and workspaces take."""
        return sum(size for _, size, _ in (*_survey(self._entries), *_survey(self._workspaces)))

    def clear(self) -> None:
        """Removes every entry. Loaded models hold their files open, and are not affected."""
        for entry in self._entries.iterdir():
            self._discard(entry)

    def trim(self) -> None:
        """Removes abandoned workspaces, then the least recently used entries past the limit."""
        now = time.time()
        for used, _, workspace in _survey(self._workspaces):
            if now - used > _ABANDONED_SECONDS:
                shutil.rmtree(workspace, ignore_errors=True)
        entries = sorted(_survey(self._entries))
        excess = sum(size for _, size, _ in entries) - self.limit
        for used, size, entry in entries:
            if excess <= 0 or now - used < _IN_USE_SECONDS:
                break
            self._discard(entry)
            excess -= size

    @contextlib.contextmanager
    def reporting_faults(self) -> Iterator[None]:
        """Turns a full disk, and the like, into an error that says what to do."""
        try:
            yield
        except OSError as error:
            raise BuildError(
                f"cannot write to the cache {str(self.root)!r}: {error.strerror}. "
                "FERRULE_CACHE_DIR moves it."
            ) from error

    def _entry(self, key: str) -> Path:
        return self._entries / cache_key(key)

    def _verify(self, entry: Path) -> Path | None:
        if not entry.exists():
            return None
        found = None
        with contextlib.suppress(OSError, ValueError):
            os.utime(entry)
            match json.loads((entry / _INDEX).read_bytes()):
                case {"alias": str(name)} if name != entry.name:
                    found = self._verify(self._entries / name)
                case {"files": dict(files)} if files:
                    if all(_checksum(entry / name) == value for name, value in files.items()):
                        found = entry / next(iter(files))
        if found is None:
            self._discard(entry)
        return found

    def _publish(self, key: str, index: object, files: tuple[Path, ...]) -> Path:
        entry = self._entry(key)
        with self.reporting_faults():
            draft = self.workspace()
            try:
                for path in files:
                    path.rename(draft / path.name)
                (draft / _INDEX).write_text(json.dumps(index))
                size = _folder_size(draft)
                self._install(draft, entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
            self._account(size)
        return entry

    def _install(self, draft: Path, entry: Path) -> None:
        """Moves a new entry into place, unless an intact one got there first.

        That one stays, since its owner may be about to open it.
        """
        if self._verify(entry):
            return
        try:
            draft.rename(entry)
        except OSError:
            if not self._verify(entry):
                raise

    def _discard(self, entry: Path) -> None:
        grave = self._workspaces / os.urandom(8).hex()
        with contextlib.suppress(OSError):  # another process may have been quicker
            entry.rename(grave)
        shutil.rmtree(grave, ignore_errors=True)

    def _account(self, size: int) -> None:
        """Trims once enough has been written, since trimming visits every entry.

        The tally has a byte for each block. Appending is atomic, so all processes add to it.
        """
        tally = self.root / "written"
        with tally.open("ab", buffering=0) as stream:
            stream.write(bytes(size // _BLOCK))
            due = stream.tell() * _BLOCK * _TRIMS_PER_LIMIT >= self.limit
        if due:
            tally.unlink(missing_ok=True)
            self.trim()


def _default_folder() -> str:
    try:
        return platformdirs.user_cache_dir("ferrule")
    except RuntimeError:
        raise BuildError(
            "there is no home folder to keep the cache in: set FERRULE_CACHE_DIR to a folder"
        ) from None


def _checksum(path: Path) -> str:
    """A quick checksum, which only has to catch accidents, since no one else can write here."""
    checksum = 0
    with path.open("rb") as stream:
        while piece := stream.read(1 << 18):
            checksum = zlib.crc32(piece, checksum)
        return f"{stream.tell()}:{checksum:08x}"


def _folder_size(folder: Path) -> int:
    return _BLOCK + sum(max(_BLOCK, path.lstat().st_size) for path in folder.iterdir())


def _survey(parent: Path) -> Iterator[tuple[float, int, Path]]:
    """The last use and the size of each folder that is still there when its turn comes."""
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            yield folder.stat().st_mtime, _folder_size(folder), folder
