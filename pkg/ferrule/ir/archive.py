"""Writing a module to a file, which `ferrule.load_module` reads.

The file is an uncompressed ZIP archive. `constants/KEY` holds the bytes of each pool entry, and
`module.json` lists records, each after those that it refers to by position, with the module last:

| Record | Value |
|---|---|
| null, a bool, an integer or a string | itself |
| a list | the tuple of those records |
| `{"node": class, "fields": {...}}` | a node. Fields go by name, so a class can gain one |
| `{"span": class, "fields": {...}}` | a span |
| `{"constant": key, "dtype": name, "shape": [...]}` | a pool entry |
| `{"provenance": {...}}` | what the ONNX file said about the model |
| `{kind: text}` | a `float` by its bits, `bytes`, a `dtype`, an `op` or an enum's `member` |
"""

from __future__ import annotations

import enum
import json
import os
import zipfile
from pathlib import Path

import numpy as np

from ferrule.core import Node
from ferrule.errors import IRError
from ferrule.ir.constants import PoolEntry
from ferrule.ir.dtypes import DType
from ferrule.ir.notation import class_name, float_bits, given_fields
from ferrule.ir.registry import Op
from ferrule.ir.spans import LayerSpan, NodeSpan, SequentialSpan, SourceSpan, Span
from ferrule.runtime.files import replacing
from ferrule.runtime.provenance import Provenance

FORMAT = "ferrule module"
VERSION = 1
INDEX_FILE = "module.json"
SPAN_CLASSES = {cls.__name__: cls for cls in (LayerSpan, NodeSpan, SourceSpan, SequentialSpan)}


def constant_file(key: str) -> str:
    """Where in the archive the bytes of a pool entry are."""
    return f"constants/{key}"


def write_archive(root: Node, path: str | os.PathLike[str]) -> None:
    """Writes `root` and all under it, atomically. Equal input gives equal bytes."""
    records, entries = _flatten(root)
    index = {"format": FORMAT, "version": VERSION, "records": records}
    with replacing(Path(path)) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(INDEX_FILE), json.dumps(index, separators=(",", ":")))
        for key, entry in entries.items():
            with archive.open(zipfile.ZipInfo(constant_file(key)), "w", force_zip64=True) as file:
                file.write(entry.array.reshape(-1).view(np.uint8).data)


def _flatten(root: Node) -> tuple[list[object], dict[str, PoolEntry]]:
    records: list[object] = []
    entries: dict[str, PoolEntry] = {}
    positions: dict[int, int] = {}
    by_content: dict[str, int] = {}
    pending: list[object] = [root]
    while pending:
        value = pending[-1]
        if id(value) not in positions:
            parts = _parts(value)
            if waiting := [part for part in parts.values() if id(part) not in positions]:
                pending += reversed(waiting)
                continue
            record = _record(value, {name: positions[id(part)] for name, part in parts.items()})
            # Only a node has an identity. Anything else is stored once for all its equals.
            position = len(records)
            if not isinstance(value, Node):
                position = by_content.setdefault(repr(record), position)
            if position == len(records):
                records.append(record)
            positions[id(value)] = position
            if isinstance(value, PoolEntry):
                entries[value.key] = value
        pending.pop()
    return records, entries


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, Node):
        return given_fields(value)
    if isinstance(value, NodeSpan | SourceSpan | SequentialSpan):
        return {name: getattr(value, name) for name in value.__match_args__}
    return {str(i): item for i, item in enumerate(value)} if isinstance(value, tuple) else {}


def _record(value: object, parts: dict[str, int]) -> object:
    match value:
        case Node():
            return {"node": class_name(type(value)), "fields": parts}
        case SequentialSpan():  # A support span too, since the passes find those again.
            return {"span": SequentialSpan.__name__, "fields": parts}
        case Span() if type(value) in SPAN_CLASSES.values():
            return {"span": type(value).__name__, "fields": parts}
        case tuple():
            return list(parts.values())
        case enum.Enum():
            return {"member": f"{class_name(type(value))}.{value.name}"}
        case None | int() | str():
            return value
        case float():
            return {"float": float_bits(value)}
        case bytes():
            return {"bytes": value.hex()}
        case DType():
            return {"dtype": value.name}
        case Op():
            return {"op": value.name}
        case Provenance():
            return {"provenance": value.to_json()}
        case PoolEntry():
            return {
                "constant": value.key,
                "dtype": value.type.dtype.name,
                "shape": value.array.shape,
            }
    raise IRError(f"a module that holds a {type(value).__name__} cannot be saved")
