"""Turns a program into a loadable library."""

import dataclasses
import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from ferrule.codegen.program import Program, SourceFile
from ferrule.errors import GeneratedCodeError, UnsupportedError
from ferrule.runtime.formats import Trailer
from ferrule.target import Target
from ferrule.toolchain.cache import Cache, cache_key
from ferrule.toolchain.compiler import Compiler
from ferrule.toolchain.identity import compiler_digest, csrc_folder
from ferrule.toolchain.processes import CommandError, run_commands
from ferrule.toolchain.weights import MAX_LINKED_BYTES, Blob

__all__ = ["Progress", "build"]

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
    compiler.check_builds_for(target)
    blob = Blob(program.constants)
    if weights == "linked" and blob.size > MAX_LINKED_BYTES:
        raise UnsupportedError(
            f"{blob.size:,} bytes of weights are too many to link (the limit is "
            f"{MAX_LINKED_BYTES:,}): use weights='file'"
        )
    job = _Build(program, target, compiler, blob, weights == "linked", progress or _be_silent)
    return job.cache.lookup(job.key) or job.run()


def _be_silent(stage: str, done: int, total: int) -> None:
    """The progress callback of a caller who has none."""


class _Build:
    """One build. Commands use relative paths, so its results do not depend on where it ran."""

    def __init__(
        self,
        program: Program,
        target: Target,
        compiler: Compiler,
        blob: Blob,
        linked: bool,
        progress: Progress,
    ) -> None:
        self.cache = Cache()
        self._program = program
        self._driver = (*compiler.command, *target.flags)
        self._blob = blob
        self._progress = progress
        self._units = [source for source in program.sources if not source.is_header]

        shared = cache_key(
            compiler_digest(target, compiler),
            *(repr(source) for source in program.sources if source.is_header),
        )
        self._object_keys = {
            unit.name: cache_key(shared, unit.text, *self._compile_command(unit))
            for unit in self._units
        }
        features = tuple(sorted(target.features.union(program.manifest.features)))
        manifest = dataclasses.replace(program.manifest, features=features)
        identity = blob.identify()
        self._trailer = Trailer(manifest, None if linked else identity)
        self.key = cache_key(
            *self._object_keys.values(),
            *_LINK_FLAGS,
            *program.link_flags,
            identity.digest,
            self._trailer.encode(0),
        )
        self._key_is_complete = not program.link_flags
        """False once the build reads a file that no key covers: a user's header or library."""

    def run(self) -> Path:
        with self.cache.reporting_faults():
            folder = self.cache.workspace()
            keep = False
            try:
                self._compile(folder)
                return self._link(folder)
            except CommandError as error:
                keep = True
                is_suspect = self._program.is_all_generated and not error.is_exhaustion
                if is_suspect and self._compiler_works(folder):
                    raise GeneratedCodeError(str(error)) from None
                raise
            finally:
                if keep:
                    (folder / "weights.bin").unlink(missing_ok=True)
                else:
                    shutil.rmtree(folder, ignore_errors=True)

    def _compiler_works(self, folder: Path) -> bool:
        """Whether the same commands build a library from C that is known to be right."""
        (folder / _PROBE.name).write_text(_PROBE.text)
        link = (*self._driver, *_LINK_FLAGS, f"{_PROBE.name}.o", "-o", f"{_PROBE.name}.so", "-lm")
        try:
            for command in (self._compile_command(_PROBE), link):
                run_commands([command], folder, lambda _: None)
        except CommandError:
            return False
        finally:
            for path in folder.glob(f"{_PROBE.name}*"):
                path.unlink()
        return True

    def _compile_command(self, unit: SourceFile) -> tuple[str, ...]:
        level = "-O2" if unit.hot else "-O1"
        files = ("-MMD", "-c", "-x", "c", unit.name, "-o", f"{unit.name}.o")
        return (*self._driver, level, *_COMPILE_FLAGS, *unit.flags, *files)

    def _compile(self, folder: Path) -> None:
        (folder / "csrc").symlink_to(csrc_folder())
        for source in self._program.sources:
            (folder / source.name).write_bytes(source.text.encode(errors="replace"))
        pending = []
        for unit in self._units:
            if cached := self.cache.lookup(self._object_keys[unit.name]):
                shutil.copyfile(cached, folder / f"{unit.name}.o")
            else:
                pending.append(unit)
        # The longest jobs go first, so that the CPUs finish together.
        pending.sort(key=lambda unit: len(unit.text), reverse=True)
        done = len(self._units) - len(pending)
        self._progress("compiling", done, len(self._units))

        def finished(index: int) -> None:
            nonlocal done
            self._keep_object(pending[index], folder)
            done += 1
            self._progress("compiling", done, len(self._units))

        run_commands([self._compile_command(unit) for unit in pending], folder, finished)

    def _keep_object(self, unit: SourceFile, folder: Path) -> None:
        rule = (folder / f"{unit.name}.d").read_text(errors="replace")
        included = rule.partition(":")[2].replace("\\\n", " ").split()
        if all(Path(path).parent in (Path(), Path("csrc")) for path in included):
            copy = shutil.copyfile(folder / f"{unit.name}.o", folder / "unit.o")
            self.cache.store(self._object_keys[unit.name], copy)
        else:
            self._key_is_complete = False

    def _link(self, folder: Path) -> Path:
        self._progress("linking", 0, 1)
        inputs = [f"{unit.name}.o" for unit in self._units]
        companions = []
        if weight_file := self._trailer.weights:
            companions.append(folder / weight_file.name)
            self._blob.write(companions[0], weight_file.header())
        else:
            inputs.append(self._blob.write_assembly(folder))
        libraries = (*self._program.link_flags, "-lm")
        command = (*self._driver, *_LINK_FLAGS, *inputs, "-o", _LIBRARY, *libraries)
        run_commands([command], folder, lambda _: None)

        library = folder / _LIBRARY
        with library.open("ab") as stream:
            stream.write(self._trailer.encode(stream.tell()))
        path = self.cache.store(
            self.key if self._key_is_complete else _content_key(library), library, *companions
        )
        self._progress("linking", 1, 1)
        return path


def _content_key(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
