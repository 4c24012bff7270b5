"""A generated library, loaded into this process."""

import math
import mmap
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import LoadError
from ferrule.runtime._native import ffi, lib
from ferrule.runtime.artifact import Artifact
from ferrule.runtime.formats import WEIGHTS_OFFSET
from ferrule.runtime.manifest import Parameter
from ferrule.runtime.platform import elf
from ferrule.runtime.platform.linux import cpu_has, loader_name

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
        handle = lib.dlopen(loader_name(artifact.library.descriptor), lib.RTLD_NOW)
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
        if len(artifact.description.variants) > 1:
            self._prepare()

    def _prepare(self) -> None:
        """Repacks the weights, if the variant for this CPU reads them in another layout."""
        if code := self._function("ferrule_prepare", "int(*)(ferrule_context *)")(self.context(1)):
            reason = ffi.string(self._function("ferrule_error", "char *(*)(int)")(code))
            raise LoadError(f"cannot load {self._label}: {reason.decode()}")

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
        look_up = self._function("ferrule_parameter", "char *(*)(ferrule_context *, int64_t)")
        if not (address := look_up(self.context(1), parameter.id)):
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


def _check_cpu(artifact: Artifact) -> None:
    built_for, here = elf.Layout.read(artifact.library.descriptor).machine, os.uname().machine
    if built_for not in (None, here):
        raise LoadError(f"{artifact.label} was compiled for {built_for}, and this CPU is {here}")
    if missing := [name for name in artifact.manifest.features if not cpu_has(name)]:
        raise LoadError(
            f"{artifact.label} needs instructions that this CPU lacks ({', '.join(missing)}): "
            "compile it on this machine, or for an older target"
        )
