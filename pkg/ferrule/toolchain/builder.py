"""Turns a program into a loadable library."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from ferrule.codegen.program import Program, SourceFile
from ferrule.errors import GeneratedCodeError, UnsupportedError
from ferrule.runtime.formats import FOOTER, Description
from ferrule.runtime.manifest import Manifest
from ferrule.runtime.platform import elf
from ferrule.target import Target
from ferrule.target.features import exact_flags
from ferrule.toolchain.cache import Cache, cache_key
from ferrule.toolchain.compiler import Compiler
from ferrule.toolchain.identity import compiler_digest, csrc_folder
from ferrule.toolchain.processes import CommandError, Commands
from ferrule.toolchain.weights import MAX_LINKED_BYTES, Blob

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
_LIBRARY = "model.so"
_WEIGHTS_FILE, _NOTE_FILE, _DATA_SOURCE, _DATA_OBJECT = (
    "weights.bin",
    "note.bin",
    "data.s",
    "data.o",
)
"""The names are fixed and relative, so no user's path has to be quoted for the assembler."""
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
        self._compiler, self._target = compiler, target
        self._driver = (*compiler.command, *exact_flags(target))
        self._progress = progress or _be_silent
        self._headers = headers
        self._headers_key = cache_key(*map(repr, headers))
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
            for name in (_WEIGHTS_FILE, _DATA_OBJECT):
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
            variants = tuple(map(self._with_features, (program.manifest, *program.fallbacks)))
            identity = blob.identify()
            file = None if weights == "linked" else identity
            note = Description(variants, file, program.aliases).encode()
            key = cache_key(
                *(self._object_keys[unit.name] for unit in units),
                *elf.LINK_FLAGS,
                *program.link_flags,
                identity.digest,
                note,
            )
            if (found := self._cache.lookup(key)) is not None:
                return found
            self._is_finishing = True
            self._report_compiling()
            objects = [f"{unit.name}.o" for unit in units]
            companions = []
            if file:
                companions.append(self._folder / file.name)
                blob.write(companions[0], file.header())
            objects.append(self._assemble(note, None if file else blob))
            self._commands.collect()

            self._progress("linking", 0, 1)
            aliases = elf.alias_flags(program.aliases, "ferrule_functions")
            library = self._link(objects, [*aliases, *program.link_flags])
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
        digest = compiler_digest(unit.target or self._target, self._compiler)
        key = cache_key(digest, self._headers_key, unit.text, *command)
        self._object_keys[unit.name] = key
        if (cached := self._cache.read(key)) is not None:
            (folder / f"{unit.name}.o").write_bytes(cached)
            self._compiled += 1
        else:
            self._commands.start(command, lambda: self._keep_object(unit))

    def _compile_command(self, unit: SourceFile) -> tuple[str, ...]:
        level = "-O2" if unit.hot else "-Og"
        files = ("-MMD", "-c", "-x", "c", unit.name, "-o", f"{unit.name}.o")
        cpu = exact_flags(unit.target or self._target)
        return (*self._compiler.command, *cpu, level, *_COMPILE_FLAGS, *unit.flags, *files)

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

    def _with_features(self, manifest: Manifest) -> Manifest:
        features = self._compiler.emitted_features(self._target).union(manifest.features)
        return dataclasses.replace(manifest, features=tuple(sorted(features)))

    def _assemble(self, note: bytes, blob: Blob | None) -> str:
        """Starts to make an object of the description and any weights, and gives its name."""
        folder, source = self._folder, elf.note_assembly(_NOTE_FILE)
        (folder / _NOTE_FILE).write_bytes(note)
        if blob is not None:
            blob.write(folder / _WEIGHTS_FILE)
            source = elf.weights_assembly(_WEIGHTS_FILE) + source
        (folder / _DATA_SOURCE).write_text(source)
        command = (*self._driver, "-c", _DATA_SOURCE, "-o", _DATA_OBJECT)
        self._commands.start(
            command, lambda: (folder / _WEIGHTS_FILE).unlink(missing_ok=True), first=True
        )
        return _DATA_OBJECT

    def _link(self, objects: Sequence[str], flags: Sequence[str]) -> Path:
        self._commands.start(
            (*self._driver, *elf.LINK_FLAGS, *objects, "-o", _LIBRARY, *flags, "-lm")
        )
        self._commands.collect()
        library = self._folder / _LIBRARY
        with library.open("ab") as stream:
            stream.write(FOOTER)
        return library

    def _compiler_works(self) -> bool:
        """Whether the same commands build a library from C that is known to be right."""
        (self._folder / _PROBE.name).write_text(_PROBE.text)
        link = (
            *self._driver,
            *elf.LINK_FLAGS,
            f"{_PROBE.name}.o",
            "-o",
            f"{_PROBE.name}.so",
            "-lm",
        )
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
