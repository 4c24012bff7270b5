"""Runs the C compiler and keeps the cache."""

from ferrule.toolchain.builder import Build, Progress, build
from ferrule.toolchain.cache import Cache, cache_key
from ferrule.toolchain.compiler import Compiler, resolve_target
from ferrule.toolchain.identity import fingerprint
from ferrule.toolchain.kernels import KernelLowering
from ferrule.toolchain.targets import Targets, resolve_targets

__all__ = [
    "Build",
    "Cache",
    "Compiler",
    "KernelLowering",
    "Progress",
    "Targets",
    "build",
    "cache_key",
    "fingerprint",
    "resolve_target",
    "resolve_targets",
]
