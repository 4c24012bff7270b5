"""Turns a program into a loadable library."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from ferrule.codegen.program import Program, SourceFile
from ferrule.errors import GeneratedCodeError, UnsupportedError
from ferrule.runtime.formats import Trailer
from ferrule.target import Target
from ferrule.target.features import exact_flags
from ferrule.toolchain.cache import Cache, cache_key
from ferrule.toolchain.compiler import Compiler
from ferrule.toolchain.identity import compiler_digest, csrc_folder
from ferrule.toolchain.processes import CommandError, Commands
from ferrule.toolchain.weights import MAX_LINKED_BYTES, WEIGHTS_FILE, Blob

__all__ = ["Build", "Progress", "build"]

Progress = Callable[[str, int, int], None]
"""Receives a stage's name, how many of its steps are done, and how many it has."""

_COMPILE_FLAGS = (
    "-std=gnu11",
    "-pipe",
    "-fPIC",
    "-fvisibility=hidden",
    "-ffp-contract=off",  # generated code asks for each fused multiply-add that it wants
    "-fno-math-errno",
    "-fno-strict-aliasing",  # buffers of different types share the arena
    "-Werror=implicit-function-declaration",
    "-Icsrc",
)
_LINK_FLAGS = (
    "-shared",
    "-Wl,-z,defs",
    "-Wl,-z,noexecstack",
    "-Wl,--build-id=none",  # hashing the weights for one takes most of the linker's time
)
_LIBRARY = "model.so"
_WEIGHTS_OBJECT = "weights.o"
_PROBE = SourceFile(
    "compiler.probe.c",
    "#include <math.h>\n#include <stdint.h>\nfloat probe(int32_t x) { return expf(x); }\n",
    hot=True,
)


def build(
    program: Program,
    target: Target,
    compiler: Compiler,
    *,
    weights: str = "linked",
    progress: Progress | None = None,
) -> Path:
    """The path, in the cache, of the program's library. A weight file lies beside it."""
    headers = [source for source in program.sources if source.is_header]
    with Build(target, compiler, headers=headers, progress=progress) as job:
        return job.finish(program, weights=weights)


def _be_silent(stage: str, done: int, total: int) -> None:
    """The progress callback of a caller who has none."""


class Build:
    """One build, which compiles the units that it is given while the rest are being written.

    Commands use relative paths, so its results do not depend on where it ran.
    """

    def __init__(
        self,
        target: Target,
        compiler: Compiler,
        *,
        headers: Sequence[SourceFile] = (),
        progress: Progress | None = None,
    ) -> None:
        compiler.check_builds_for(target)
        self._driver = (*compiler.command, *exact_flags(target))
        self._features = compiler.emitted_features(target)
        self._progress = progress or _be_silent
        self._headers = headers
        self._shared_key = cache_key(compiler_digest(target, compiler), *map(repr, headers))
        self._cache = Cache()
        self._object_keys: dict[str, str] = {}
        self._compiled = 0
        self._is_finishing = False
        self._is_all_generated = True
        self._key_is_complete = True
        """False once the build reads a file that no key covers: a user's header or library."""

    def __enter__(self) -> Self:
        with self._cache.reporting_faults():
            self._folder = self._cache.workspace()
        self._commands = Commands(self._folder)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._commands.__exit__()
        if not isinstance(error, CommandError):
            shutil.rmtree(self._folder, ignore_errors=True)
            return
        with self._cache.reporting_faults():
            for name in (WEIGHTS_FILE, _WEIGHTS_OBJECT):
                (self._folder / name).unlink(missing_ok=True)
            if self._is_all_generated and not error.is_exhaustion and self._compiler_works():
                raise GeneratedCodeError(str(error)) from None

    def idle_cpus(self) -> int:
        """Those that neither the C compiler nor the caller is using."""
        return self._commands.idle_cpus

    def add(self, unit: SourceFile) -> None:
        """Starts on one of the units of the program that `finish` will be given."""
        with self._cache.reporting_faults():
            self._commands.collect(wait=False)
            self._start(unit)

    def finish(self, program: Program, *, weights: str = "linked") -> Path:
        """The path, in the cache, of the program's library. A weight file lies beside it."""
        blob = Blob(program.constants)
        if weights == "linked" and blob.size > MAX_LINKED_BYTES:
            raise UnsupportedError(
                f"{blob.size:,} bytes of weights are too many to link (the limit is "
                f"{MAX_LINKED_BYTES:,}): use weights='file'"
            )
        self._is_all_generated = program.is_all_generated
        self._key_is_complete &= not program.link_flags
        units = [source for source in program.sources if not source.is_header]
        with self._cache.reporting_faults():
            # The longest jobs go first, so that the CPUs finish together.
            for unit in sorted(units, key=lambda unit: len(unit.text), reverse=True):
                if unit.name not in self._object_keys:
                    self._start(unit)
            features = tuple(sorted(self._features.union(program.manifest.features)))
            manifest = dataclasses.replace(program.manifest, features=features)
            identity = blob.identify()
            trailer = Trailer(manifest, None if weights == "linked" else identity)
            key = cache_key(
                *(self._object_keys[unit.name] for unit in units),
                *_LINK_FLAGS,
                *program.link_flags,
                identity.digest,
                trailer.encode(0),
            )
            if (found := self._cache.lookup(key)) is not None:
                return found
            self._is_finishing = True
            self._report_compiling()
            objects = [f"{unit.name}.o" for unit in units]
            companions = []
            if trailer.weights:
                companions.append(self._folder / trailer.weights.name)
                blob.write(companions[0], trailer.weights.header())
            else:
                objects.append(self._assemble(blob))
            self._commands.collect()

            self._progress("linking", 0, 1)
            library = self._link(objects, program.link_flags, trailer)
            key = key if self._key_is_complete else _content_key(library)
            path = self._cache.store(key, library, *companions)
        self._progress("linking", 1, 1)
        return path

    def _start(self, unit: SourceFile) -> None:
        folder, command = self._folder, self._compile_command(unit)
        if not self._object_keys:
            (folder / "csrc").symlink_to(csrc_folder())
        for source in (unit,) if self._object_keys else (unit, *self._headers):
            (folder / source.name).write_bytes(source.text.encode(errors="replace"))
        key = self._object_keys[unit.name] = cache_key(self._shared_key, unit.text, *command)
        if (cached := self._cache.read(key)) is not None:
            (folder / f"{unit.name}.o").write_bytes(cached)
            self._compiled += 1
        else:
            self._commands.start(command, lambda: self._keep_object(unit))

    def _compile_command(self, unit: SourceFile) -> tuple[str, ...]:
        level = "-O2" if unit.hot else "-Og"
        files = ("-MMD", "-c", "-x", "c", unit.name, "-o", f"{unit.name}.o")
        return (*self._driver, level, *_COMPILE_FLAGS, *unit.flags, *files)

    def _keep_object(self, unit: SourceFile) -> None:
        rule = (self._folder / f"{unit.name}.d").read_text(errors="replace")
        included = rule.partition(":")[2].replace("\\\n", " ").split()
        if all(Path(path).parent in (Path(), Path("csrc")) for path in included):
            code = (self._folder / f"{unit.name}.o").read_bytes()
            self._cache.write(self._object_keys[unit.name], code)
        else:
            self._key_is_complete = False
        self._compiled += 1
        self._report_compiling()

    def _report_compiling(self) -> None:
        if self._is_finishing:  # Until then, the number of units is not known.
            self._progress("compiling", self._compiled, len(self._object_keys))

    def _assemble(self, blob: Blob) -> str:
        """Starts to make an object of the weights, and gives its name."""
        source = blob.write_assembly(self._folder)
        command = (*self._driver, "-c", source, "-o", _WEIGHTS_OBJECT)
        self._commands.start(command, (self._folder / WEIGHTS_FILE).unlink)
        return _WEIGHTS_OBJECT

    def _link(self, objects: Sequence[str], flags: Sequence[str], trailer: Trailer) -> Path:
        self._commands.start((*self._driver, *_LINK_FLAGS, *objects, "-o", _LIBRARY, *flags, "-lm"))
        self._commands.collect()
        library = self._folder / _LIBRARY
        with library.open("ab") as stream:
            stream.write(trailer.encode(stream.tell()))
        return library

    def _compiler_works(self) -> bool:
        """Whether the same commands build a library from C that is known to be right."""
        (self._folder / _PROBE.name).write_text(_PROBE.text)
        link = (*self._driver, *_LINK_FLAGS, f"{_PROBE.name}.o", "-o", f"{_PROBE.name}.so", "-lm")
        try:
            with Commands(self._folder) as commands:
                for command in (self._compile_command(_PROBE), link):
                    commands.start(command)
                    commands.collect()
        except CommandError:
            return False
        finally:
            for path in self._folder.glob(f"{_PROBE.name}*"):
                path.unlink()
        return True


def _content_key(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
