"""The two files of a saved model.

A library is an ELF shared object followed by a trailer, which the dynamic loader ignores:

    MAGIC, JSON, the JSON's length and CRC-32, the format version, MAGIC

So a library can be checked and described without running any of its code. The version and the
closing magic stay the last bytes in every later format.

A weight file is a page that identifies it, followed by the weights.
"""

import json
import os
import struct
import zlib
from dataclasses import dataclass
from typing import Self

from ferrule.errors import LoadError
from ferrule.runtime.manifest import Manifest

__all__ = ["ELF_MAGIC", "FORMAT_VERSION", "WEIGHTS_OFFSET", "Trailer", "WeightFile", "elf_machine"]

FORMAT_VERSION = 2
"""Covers the library, its manifest, and the contract in ferrule.h.

Format 2 only adds fields to the manifest, but a reader that ignored them would call it wrongly.
"""
_WEIGHTS_VERSION = 1
WEIGHTS_OFFSET = 4096

_MAGIC = b"\0FERRULE"
_FOOTER = struct.Struct("<QII8s")
_WEIGHTS_HEADER = struct.Struct("<8sQQ32s")
_WEIGHTS_MAGIC = b"\0FERRULW"

ELF_MAGIC = b"\x7fELF"
_ELF_HEADER = struct.Struct("<18xH20xQ10xHH2x")  # e_machine, e_shoff, e_shentsize, e_shnum
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}


@dataclass(frozen=True)
class WeightFile:
    """The identity of the weights that a library was built for."""

    digest: str
    size: int

    @property
    def name(self) -> str:
        """Follows from the content, so saving new weights never overwrites ones in use."""
        return f"ferrule-{bytes.fromhex(self.digest)[:12].hex()}.weights"

    def header(self) -> bytes:
        fields = (_WEIGHTS_MAGIC, _WEIGHTS_VERSION, self.size, bytes.fromhex(self.digest))
        return _WEIGHTS_HEADER.pack(*fields).ljust(WEIGHTS_OFFSET, b"\0")

    def check(self, descriptor: int, label: str) -> None:
        """Refuses any other file. The weights are not read, since loading must not touch them."""
        header = os.pread(descriptor, WEIGHTS_OFFSET, 0)
        if not self.header().startswith(header):
            raise LoadError(f"the weight file {label} is from another build of the model")
        expected, size = WEIGHTS_OFFSET + self.size, os.fstat(descriptor).st_size
        if size != expected:
            fault = "truncated" if size < expected else "damaged"
            raise LoadError(
                f"the weight file {label} is {fault}: expected {expected} bytes, got {size}"
            )


@dataclass(frozen=True)
class Trailer:
    manifest: Manifest
    weights: WeightFile | None
    """None when the weights are linked."""

    def encode(self, library_bytes: int) -> bytes:
        """What to append to a shared object of this length."""
        fields = {
            "library_bytes": library_bytes,
            "manifest": self.manifest.to_json(),
            "weights": vars(self.weights) if self.weights else None,
        }
        text = json.dumps(fields, separators=(",", ":")).encode()
        return _MAGIC + text + _FOOTER.pack(len(text), zlib.crc32(text), FORMAT_VERSION, _MAGIC)

    @classmethod
    def read(cls, descriptor: int, label: str) -> Self:
        size = os.fstat(descriptor).st_size
        footer = os.pread(descriptor, _FOOTER.size, max(0, size - _FOOTER.size))
        if len(footer) < _FOOTER.size or not footer.endswith(_MAGIC):
            raise LoadError(f"{label} {_why_no_trailer(descriptor, size)}")
        length, checksum, version, _ = _FOOTER.unpack(footer)
        if version > FORMAT_VERSION:
            raise LoadError(
                f"{label} has the newer format {version}, and this Ferrule reads format "
                f"{FORMAT_VERSION}: upgrade Ferrule, or compile the model again"
            )
        start = size - _FOOTER.size - length
        if start <= 0 or zlib.crc32(text := os.pread(descriptor, length, start)) != checksum:
            raise LoadError(f"{label} is truncated or damaged: its manifest fails its checksum")
        fields = json.loads(text)
        if fields["library_bytes"] != start - len(_MAGIC):
            raise LoadError(f"{label} is damaged: its length changed after it was built")
        weights = WeightFile(**fields["weights"]) if fields["weights"] else None
        return cls(Manifest.from_json(fields["manifest"]), weights)


def elf_machine(descriptor: int) -> str | None:
    """The architecture of a library, if it is one that Ferrule has a target for."""
    return _ELF_MACHINES.get(_ELF_HEADER.unpack(os.pread(descriptor, _ELF_HEADER.size, 0))[0])


def _why_no_trailer(descriptor: int, size: int) -> str:
    header = os.pread(descriptor, _ELF_HEADER.size, 0)
    if not ELF_MAGIC.startswith(header[: len(ELF_MAGIC)]):
        return "is not a model saved by Ferrule"
    if size >= _ELF_HEADER.size:
        _, table, entry_bytes, entries = _ELF_HEADER.unpack(header)
        end = table + entry_bytes * entries  # linkers write the section table last
        if end == size or (
            end < size and not _MAGIC.startswith(os.pread(descriptor, len(_MAGIC), end))
        ):
            return "is a library, but not a model saved by Ferrule (or it has been stripped)"
    return f"is truncated: it ends after {size} bytes"
