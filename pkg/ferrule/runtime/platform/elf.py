"""ELF shared objects: how one is linked, and what can be read of one without loading it."""

import os
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

__all__ = ["LINK_FLAGS", "MAGIC", "Layout", "alias_flags", "note_assembly", "weights_assembly"]

MAGIC = b"\x7fELF"

LINK_FLAGS = (
    "-shared",
    "-pthread",
    "-Wl,-z,defs",
    "-Wl,-z,noexecstack",
    "-Wl,-Bsymbolic",  # another model in the program has functions of the same names
    "-Wl,--build-id=none",  # hashing the weights for one takes most of the linker's time
)

_HEADER = struct.Struct("<18xH12xQQ6xHHHH2x")
"""e_machine, e_phoff, e_shoff, e_phentsize, e_phnum, e_shentsize and e_shnum."""
_SEGMENT = struct.Struct("<I4xQ16xQ8xQ")
"""p_type, p_offset, p_filesz and p_align."""
_NOTE = struct.Struct("<III")
"""The lengths of its owner's name and of its content, and its type."""
_PT_NOTE = 4
_OWNER = b"Ferrule\0"
_MACHINES = {62: "x86_64", 183: "aarch64"}


def alias_flags(aliases: Iterable[str], function: str) -> list[str]:
    """The linker's flags that export a function under more names."""
    return [f"-Wl,--defsym={alias}={function}" for alias in aliases]


def weights_assembly(file: str) -> str:
    """Defines `ferrule_weights` as the bytes of a file."""
    return f"""\
    .section .rodata.ferrule_weights, "a"
    .balign 4096
    .globl ferrule_weights
    .hidden ferrule_weights
ferrule_weights:
    .incbin "{file}"
"""


def note_assembly(file: str) -> str:
    """Makes a file's bytes Ferrule's note. It is part of the loaded image, so `strip` keeps it."""
    return f"""\
    .section .note.ferrule, "a", %note
    .balign 4
    .long {len(_OWNER)}, 2f - 1f, 1
    .asciz "Ferrule"
1:  .incbin "{file}"
2:  .balign 4
    .section .note.GNU-stack, "", %progbits
"""


@dataclass(frozen=True)
class Layout:
    """What a file's headers say.

    Attributes:
        machine: Its architecture, if it is one that Ferrule has a target for.
        end: The length that the file must have at least.
        notes: The offset, length and alignment of each segment of notes.
    """

    machine: str | None
    end: int
    notes: tuple[tuple[int, int, int], ...] = ()

    @classmethod
    def read(cls, descriptor: int) -> Self:
        """Reads the headers of a file that starts with `MAGIC`, or with as much of it as fits."""
        header, size = os.pread(descriptor, _HEADER.size, 0), os.fstat(descriptor).st_size
        if len(header) < _HEADER.size:
            return cls(None, _HEADER.size)
        number, start, sections, step, count, section_bytes, section_count = _HEADER.unpack(header)
        machine = _MACHINES.get(number)
        end = max(start + step * count, sections + section_bytes * section_count)
        if start + step * count > size or step != _SEGMENT.size:
            return cls(machine, end)
        segments = list(_SEGMENT.iter_unpack(os.pread(descriptor, step * count, start)))
        end = max([end, *(offset + length for _, offset, length, _ in segments)])
        return cls(machine, end, tuple(s[1:] for s in segments if s[0] == _PT_NOTE))

    def own_note(self, descriptor: int) -> bytes | None:
        """The content of Ferrule's note, in a file that is not truncated."""
        for offset, length, alignment in self.notes:
            for owner, content in _notes(os.pread(descriptor, length, offset), max(alignment, 4)):
                if owner == _OWNER:
                    return content
        return None


def _notes(segment: bytes, alignment: int) -> Iterator[tuple[bytes, bytes]]:
    position = 0
    while position + _NOTE.size <= len(segment):
        owner_bytes, content_bytes, _ = _NOTE.unpack_from(segment, position)
        owner = position + _NOTE.size
        content = owner + owner_bytes + -(owner + owner_bytes) % alignment
        end = content + content_bytes
        yield segment[owner : owner + owner_bytes], segment[content:end]
        position = end + -end % alignment
