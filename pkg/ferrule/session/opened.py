"""What a session needs of its model, and how a saved model gives that."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule.errors import InputError, LoadError
from ferrule.runtime import Model, load
from ferrule.runtime.platform import elf
from ferrule.runtime.provenance import Provenance
from ferrule.session.descriptions import NodeArg, compiled_arg


@dataclass(frozen=True)
class Opened:
    """A model that was compiled from ONNX or loaded from a library. `run` is like `Model.run`."""

    run: Callable[..., dict[str, Any]]
    provenance: Provenance
    inputs: Sequence[NodeArg]
    outputs: Sequence[NodeArg]
    overridable: Sequence[NodeArg] = ()

    @classmethod
    def of(cls, model: Model) -> Opened:
        """Describes a model by its build."""
        provenance = model.manifest.provenance
        declared = {declaration.name: declaration for declaration in provenance.declarations}
        inputs = [compiled_arg(spec, declared) for spec in model.inputs]
        outputs = [compiled_arg(spec, declared) for spec in model.outputs]
        return cls(model.run, provenance, inputs, outputs)


def is_saved_model(source: object) -> bool:
    """Whether `source` is a library's path.

    ONNX Runtime's callers take a model for mere data. So a library, whose code is run, is refused
    where it could pass for ONNX.
    """
    if isinstance(source, bytes) and source.startswith(elf.MAGIC):
        raise LoadError("these bytes are a library, not ONNX: give a saved model by its path")
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):  # noqa: PTH113
        return False
    path = Path(source)
    try:
        with path.open("rb") as stream:
            is_library = stream.read(len(elf.MAGIC)) == elf.MAGIC
    except OSError:
        return False  # The ONNX reader says why.
    if is_library and path.suffix.lower() in (".onnx", ".ort"):
        raise LoadError(f"{path} is a library, not ONNX: if you trust its code, name it *.so")
    return is_library


def open_saved(path: Path, options: Mapping[str, Any]) -> Opened:
    """Loads a saved model."""
    if unusable := [name for name in options if name != "threads"]:
        raise InputError(f"{path} is compiled already, so the option {unusable[0]!r} cannot apply")
    return Opened.of(load(path, options["threads"]))
