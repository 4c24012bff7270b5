"""The two files of a saved model.

A library is an ELF shared object that describes itself in a note, so it can be checked and
described without running any of its code:

    JSON, the JSON's length and CRC-32, the format version, MAGIC

The file also ends with the version and the magic, in every format, so that an older Ferrule can
refuse it by name. `strip` may take those off. In format 1 the whole description stood there.

A weight file is a page that identifies it, followed by the weights.
"""

import json
import os
import struct
import zlib
from dataclasses import dataclass
from typing import Any, Self

from ferrule.errors import LoadError
from ferrule.runtime.manifest import Manifest
from ferrule.runtime.platform import elf

__all__ = ["FOOTER", "FORMAT_VERSION", "WEIGHTS_OFFSET", "Description", "WeightFile"]

FORMAT_VERSION = 2
"""Covers the library, its manifest, and the contract in ferrule.h."""
_WEIGHTS_VERSION = 1
WEIGHTS_OFFSET = 4096

_MAGIC = b"\0FERRULE"
_FOOTER = struct.Struct("<QII8s")
_WEIGHTS_HEADER = struct.Struct("<8sQQ32s")
_WEIGHTS_MAGIC = b"\0FERRULW"

FOOTER = _FOOTER.pack(0, 0, FORMAT_VERSION, _MAGIC)
"""What is appended to a shared object."""


@dataclass(frozen=True)
class WeightFile:
    """The identity of the weights that a library was built for."""

    digest: str
    size: int

    @property
    def name(self) -> str:
        """The file's name. It follows from the content, so new weights never overwrite old ones."""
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
class Description:
    """What a library says about itself.

    Attributes:
        variants: The manifest of its code for each target, in the order in which they are tried.
        weights: None when the weights are linked.
        aliases: The names by which a header binds to it: to this build, and to its interface.
    """

    variants: tuple[Manifest, ...]
    weights: WeightFile | None
    aliases: tuple[str, ...] = ()

    def encode(self) -> bytes:
        """The content of the note. A later variant has only what differs from the first."""
        first, *others = (variant.to_json() for variant in self.variants)
        fields = {
            "manifest": first,
            "others": [{k: v for k, v in other.items() if v != first[k]} for other in others],
            "weights": vars(self.weights) if self.weights else None,
            "aliases": self.aliases,
        }
        text = json.dumps(fields, separators=(",", ":")).encode()
        return text + _FOOTER.pack(len(text), zlib.crc32(text), FORMAT_VERSION, _MAGIC)

    @classmethod
    def read(cls, descriptor: int, label: str) -> Self:
        size = os.fstat(descriptor).st_size
        footer = os.pread(descriptor, _FOOTER.size, max(0, size - _FOOTER.size))
        if _version(footer, label) == 1:
            start = size - _FOOTER.size - _FOOTER.unpack(footer)[0]
            sealed = os.pread(descriptor, size - start, start) if start > 0 else footer
            fields = _unsealed(sealed, label)
            if fields["library_bytes"] != start - len(_MAGIC):
                raise LoadError(f"{label} is damaged: its length changed after it was built")
        else:
            fields = _unsealed(_note(descriptor, size, label, footer == FOOTER), label)
        differences: list[dict[str, object]] = [{}, *fields.get("others", ())]
        variants = ({**fields["manifest"], **own} for own in differences)
        return cls(
            tuple(map(Manifest.from_json, variants)),
            WeightFile(**fields["weights"]) if fields["weights"] else None,
            tuple(fields.get("aliases", ())),
        )


def _version(data: bytes, label: str) -> int | None:
    """The format's version in the footer that `data` ends with, or None if it has no footer."""
    if len(data) < _FOOTER.size or not data.endswith(_MAGIC):
        return None
    version: int = _FOOTER.unpack(data[-_FOOTER.size :])[2]
    if version > FORMAT_VERSION:
        raise LoadError(
            f"{label} has the newer format {version}, and this Ferrule reads format "
            f"{FORMAT_VERSION}: upgrade Ferrule, or compile the model again"
        )
    return version


def _unsealed(data: bytes, label: str) -> Any:
    text, footer = data[: -_FOOTER.size], data[-_FOOTER.size :]
    if not _version(data, label) or _FOOTER.unpack(footer)[:2] != (len(text), zlib.crc32(text)):
        raise LoadError(f"{label} is truncated or damaged: its manifest fails its checksum")
    return json.loads(text)


def _note(descriptor: int, size: int, label: str, has_footer: bool) -> bytes:
    if not elf.MAGIC.startswith(os.pread(descriptor, len(elf.MAGIC), 0)):
        raise LoadError(f"{label} is not a model saved by Ferrule")
    layout = elf.Layout.read(descriptor)
    if has_footer and layout.end + len(FOOTER) > size:
        raise LoadError(f"{label} is damaged: its length changed after it was built")
    note = layout.own_note(descriptor) if layout.end <= size else None
    if note is not None:
        return note
    # What follows a library of format 1 starts with the magic.
    if layout.end > size or (
        layout.end < size and _MAGIC.startswith(os.pread(descriptor, len(_MAGIC), layout.end))
    ):
        raise LoadError(f"{label} is truncated: it ends after {size} bytes")
    raise LoadError(
        f"{label} is a library, but not a model saved by Ferrule (or one of format 1, stripped)"
    )
