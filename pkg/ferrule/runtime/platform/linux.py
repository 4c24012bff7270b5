"""Files that are only a descriptor, and the CPU's features."""

import functools
import os

from ferrule.runtime._native import lib

__all__ = ["copy_file", "cpu_has", "file_in_memory", "loader_name"]


@functools.cache
def cpu_has(feature: str) -> bool:
    """Whether this CPU has a feature. It is cached, since a virtual machine traps each CPUID."""
    return bool(lib.ferrule_cpu_has(feature.encode()))


def file_in_memory() -> int:
    """The descriptor of a new file that is on no disk, and that can be loaded as a library."""
    return os.memfd_create("ferrule")


def copy_file(source: int, destination: int) -> None:
    """Writes all of one open file to another, and leaves the source's position as it is."""
    offset = 0
    while sent := os.sendfile(destination, source, offset, 1 << 26):
        offset += sent


def loader_name(descriptor: int) -> bytes:
    """A path to the open file that no other loaded file can have had.

    dlopen answers a name that it has seen with the library it found then, and both paths and
    descriptors get reused. An inode is not reused while it is mapped, so its number is spelled
    into the path, in binary, with separators that change nothing.
    """
    status = os.fstat(descriptor)
    bits = f"{status.st_dev:b}{status.st_ino:064b}"
    padding = bits.replace("0", "/").replace("1", "/.")
    return f"{os.path.realpath('/proc/self/fd')}{padding}/{descriptor}".encode()
