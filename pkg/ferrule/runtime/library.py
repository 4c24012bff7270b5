"""A generated library, loaded into this process."""

import functools
import math
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import LoadError
from ferrule.runtime._native import ffi, lib
from ferrule.runtime.artifact import Artifact
from ferrule.runtime.formats import WEIGHTS_OFFSET, elf_machine
from ferrule.runtime.manifest import Parameter

__all__ = ["Library"]

_NOEXEC = (
    "its file system is mounted noexec, so no code can run from it. Move a saved model, or set "
    "FERRULE_CACHE_DIR to a folder elsewhere"
)


class Library:
    """The entry points and weights of a model. They stay mapped for as long as this lives."""

    def __init__(self, artifact: Artifact) -> None:
        _check_cpu(artifact)
        self._label = artifact.label
        handle = lib.dlopen(_loader_name(artifact.library.descriptor), lib.RTLD_NOW)
        if not handle:
            reason = os.fsdecode(ffi.string(lib.dlerror()))
            if os.fstatvfs(artifact.library.descriptor).f_flag & os.ST_NOEXEC:
                reason = _NOEXEC
            raise LoadError(f"cannot load {self._label}: {reason}")
        self._handle = ffi.gc(handle, lib.dlclose)
        self._mapping = None
        if artifact.weights:
            mapping = mmap.mmap(artifact.weights.descriptor, 0, access=mmap.ACCESS_READ)
            self._mapping = ffi.from_buffer(mapping)
        self.plan = self._function("ferrule_plan", "int(*)(int64_t *, int64_t, int64_t *)")
        self.run = self._function(
            "ferrule_run", "int(*)(ferrule_context *, void *, int64_t *, void **)"
        )

    def context(self, workers: int) -> Any:
        """A new `ferrule_context *` that runs on the process's pool."""
        context = ffi.new("ferrule_context *")
        context.parallel_for = ffi.addressof(lib, "ferrule_pool_parallel_for")
        context.workers = min(workers, lib.FERRULE_POOL_MAX_WORKERS)
        if self._mapping is not None:
            context.weights = self._mapping + WEIGHTS_OFFSET
        return context

    def setup(self, states: Any) -> int:
        """Sets up the outside C that the model calls, and gives 0 or an error's code."""
        return int(self._function("ferrule_setup", "int(*)(void **)")(states))

    def teardown(self, states: Any) -> None:
        self._function("ferrule_teardown", "void(*)(void **)")(states)

    def parameter(self, parameter: Parameter) -> NDArray[Any]:
        """A read-only view of the mapped data, which keeps it mapped."""
        if self._mapping is not None:
            address = self._mapping + WEIGHTS_OFFSET + parameter.offset
        else:
            look_up = self._function("ferrule_parameter", "char *(*)(ferrule_context *, int64_t)")
            address = look_up(self.context(1), parameter.id)
            if not address:
                raise LoadError(f"{self._label} lacks its parameter {parameter.id}")
        # A destructor that refers to the library ties the library's life to the pointer's.
        pointer = ffi.gc(address, lambda _: self)
        data = ffi.buffer(pointer, math.prod(parameter.shape) * parameter.dtype.itemsize)
        flat = np.frombuffer(memoryview(data).toreadonly(), parameter.dtype)
        return flat.reshape(parameter.shape)

    def _function(self, name: str, signature: str) -> Any:
        address = lib.dlsym(self._handle, name.encode())
        if not address:
            raise LoadError(f"{self._label} does not export {name}")
        return ffi.cast(signature, address)


@functools.cache
def _cpu_has(feature: str) -> bool:
    """Remembered, because a virtual machine traps each CPUID."""
    return bool(lib.ferrule_cpu_has(feature.encode()))


def _check_cpu(artifact: Artifact) -> None:
    built_for, here = elf_machine(artifact.library.descriptor), os.uname().machine
    if built_for not in (None, here):
        raise LoadError(f"{artifact.label} was compiled for {built_for}, and this CPU is {here}")
    if missing := [name for name in artifact.manifest.features if not _cpu_has(name)]:
        raise LoadError(
            f"{artifact.label} needs instructions that this CPU lacks ({', '.join(missing)}): "
            "compile it on this machine, or for an older target"
        )


def _loader_name(descriptor: int) -> bytes:
    """A path to the open file that no other loaded file can have had.

    dlopen answers a name that it has seen with the library it found then, and both paths and
    descriptors get reused. An inode is not reused while it is mapped, so its number is spelled
    into the path, in binary, with separators that change nothing.
    """
    status = os.fstat(descriptor)
    bits = f"{status.st_dev:b}{status.st_ino:064b}"
    padding = bits.replace("0", "/").replace("1", "/.")
    return f"{os.path.realpath('/proc/self/fd')}{padding}/{descriptor}".encode()
