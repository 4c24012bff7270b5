"""Reading the file that `Module.save` wrote. `ferrule.ir.archive` describes its format."""

from __future__ import annotations

import json
import os
import zipfile
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, LoadError
from ferrule.ir import DType, Module, Op, PoolEntry, located_at
from ferrule.ir.archive import FORMAT, INDEX_FILE, SPAN_CLASSES, VERSION, constant_file
from ferrule.ir.notation import float_of_bits
from ferrule.parser.classes import Classes
from ferrule.runtime.provenance import Provenance


def load_module(path: str | os.PathLike[str]) -> Module:
    """Reads a saved module, with its constants and spans. Every call is type-checked again.

    Nothing is imported, so operators of your own must be defined before their module is loaded.
    """
    try:
        with zipfile.ZipFile(path) as archive, located_at(None):
            return _Reader(archive).module()
    except (FerruleError, OSError) as error:
        raise LoadError(f"cannot load the module {path}: {error}") from None
    except Exception as error:  # A damaged record can make its class raise anything.
        raise LoadError(f"{path} is damaged, or is not a saved module: {error}") from error


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._classes = archive, Classes()
        self._values: list[object] = []

    def module(self) -> Module:
        index = json.loads(self._file(INDEX_FILE))
        if index["format"] != FORMAT:
            raise LoadError("it is not a saved module")
        if index["version"] != VERSION:
            raise LoadError(f"it has version {index['version']}, and this Ferrule reads {VERSION}")
        for record in index["records"]:
            self._values.append(self._value(record))
        module = self._values[-1]
        if not isinstance(module, Module):
            raise LoadError("it holds no module")
        return module

    def _file(self, name: str) -> bytes:
        # What is not compressed can take no more memory than the file does.
        if self._archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
            raise LoadError(f"its {name} is compressed")
        return self._archive.read(name)

    def _value(self, record: Any) -> object:
        match record:
            case None | int() | str():
                return record
            case list():
                return tuple(self._values[position] for position in record)
            case {"node": name, "fields": fields}:
                return self._classes.node(name)(**self._fields(fields))
            case {"span": name, "fields": fields}:
                return SPAN_CLASSES[name](**self._fields(fields))
            case {"constant": key, "dtype": dtype, "shape": shape}:
                return self._constant(key, DType.named(dtype), shape)
            case {"provenance": fields}:
                return Provenance.from_json(fields)
            case {"float": bits}:
                return float_of_bits(bits)
            case {"bytes": digits}:
                return bytes.fromhex(digits)
            case {"dtype": name}:
                return DType.named(name)
            case {"op": name}:
                return Op.named(name)
            case {"member": path}:
                return self._classes.member(path)
        raise LoadError(f"record {len(self._values)} is of an unknown kind")

    def _fields(self, positions: dict[str, int]) -> dict[str, Any]:
        return {name: self._values[position] for name, position in positions.items()}

    def _constant(self, key: str, dtype: DType, shape: list[int]) -> PoolEntry:
        data = np.frombuffer(self._file(constant_file(key)), dtype.numpy)
        entry = PoolEntry.of(data.reshape(shape), copy=False)
        if entry.key != key:
            raise LoadError(f"the constant {key} is damaged")
        return entry
