"""Compiling an ONNX model again when a call needs what no single build can offer.

ONNX's interpreters take calls that Ferrule must know of when it compiles: an input of any rank, one
that decides a rank or axes, a value in place of an initializer, and an axis of length 1 that is
broadcast against another of the same name. Each such kind of call gets a build of its own.
"""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from ferrule import compiler
from ferrule.errors import InputError, ModelError
from ferrule.frontend.onnx.building.containers.edges import item_type
from ferrule.frontend.onnx.building.inputs import declared_shapes, fed_inputs
from ferrule.frontend.onnx.building.refusals import RefusedModelError
from ferrule.frontend.onnx.reading.files import OnnxFile
from ferrule.runtime import Model

_FIRST_WITH_DEFAULTS = 4
"""Before this IR version, every initializer was listed as an input, and none could be fed."""


class Builds:
    """The builds of one model. `options` are those of `ferrule.compile`.

    Attributes:
        inputs: Those that every call gives.
        overridable: The inputs that have an initializer as their default.
        bound: The names of the inputs whose values have had to be compiled in.
    """

    def __init__(self, file: OnnxFile, options: Mapping[str, Any]) -> None:
        self._file: OnnxFile | None = file
        self._path, self._digest, self._options = file.path, file.digest, dict(options)
        self._params = self._options.pop("params", None) or {}
        self._shapes = self._options.pop("shapes", None) or {}
        # Copies, since a part of a message keeps the whole in memory.
        infos = [
            onnx.ValueInfoProto.FromString(x.SerializeToString()) for x in file.model.graph.input
        ]
        required = {info.name for info in fed_inputs(file.model.graph)}
        infos = [info for info in infos if info.name not in self._params]
        self.inputs = [info for info in infos if info.name in required]
        has_defaults = file.model.ir_version >= _FIRST_WITH_DEFAULTS
        self.overridable = [info for info in infos if has_defaults and info.name not in required]
        self.bound: tuple[str, ...] = ()
        self._models: dict[object, Model] = {}
        self._lock = threading.Lock()

    def usual(self) -> Model | None:
        """The build for ordinary calls, or None if the model cannot be built before a call."""
        if any(map(self._is_unranked, self.inputs)):
            return None
        model = self._built({}, {}, ())
        if model is not None and self._path is not None and not self.overridable:
            self._file = None  # Another build is unlikely, and this holds all the weights.
        return model

    def run(self, feeds: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """`Model.run`, on the build that suits `feeds`."""
        overridden = [info for info in self.overridable if info.name in feeds]
        unranked = filter(self._is_unranked, (*self.inputs, *overridden))
        found = {info.name: _shape_of(info, feeds) for info in unranked}
        shapes = {name: shape for name, shape in found.items() if shape is not None}
        names = tuple(info.name for info in overridden)
        required = {info.name for info in self.inputs}

        def attempt() -> dict[str, Any]:
            while True:
                bound = (name for name in self.bound if name in required or name in names)
                params = {name: np.asarray(_fed(feeds, name)) for name in bound}
                if (model := self._built(shapes, params, names)) is not None:
                    return model.run({n: feeds[n] for n in feeds if n not in params}, **options)

        try:
            return attempt()
        except InputError:
            if not (untied := self._untied(feeds)):
                raise
        shapes |= untied
        return attempt()

    def _is_unranked(self, info: onnx.ValueInfoProto) -> bool:
        item = item_type(info.type)
        is_tensor = item.HasField("tensor_type") and info.name not in self._shapes
        return is_tensor and not item.tensor_type.HasField("shape")

    def _untied(self, feeds: Mapping[str, Any]) -> dict[str, tuple[int | str, ...]]:
        """Shapes for the inputs that fix each axis of length 1 that has a longer namesake."""
        declared = declared_shapes(self.inputs, self._shapes)
        given = {name: getattr(feeds.get(name), "shape", ()) for name in declared}
        axes = {
            name: list(zip(shape, given[name], strict=True))
            for name, shape in declared.items()
            if isinstance(given[name], tuple) and len(shape) == len(given[name])
        }
        longer = {n for own in axes.values() for n, size in own if isinstance(n, str) and size > 1}
        return {
            name: tuple(1 if n in longer and size == 1 else n for n, size in own)
            for name, own in axes.items()
            if any(n in longer and size == 1 for n, size in own)
        }

    def _built(
        self, shapes: Mapping[str, Any], params: Mapping[str, Any], overridden: tuple[str, ...]
    ) -> Model | None:
        """A build, or None if more inputs have to be `bound` first."""
        values = ((name, a.dtype, a.shape, a.tobytes()) for name, a in params.items())
        key = (overridden, *shapes.items(), *values)
        if key in self._models:
            return self._models[key]
        with self._lock:
            try:
                if key not in self._models:
                    self._models[key] = compiler.compile(
                        _without_initializers(self._file or self._read_again(), overridden),
                        shapes={**self._shapes, **shapes},
                        params={**params, **self._params},
                        **self._options,
                    )
            except RefusedModelError as error:
                if not set(error.rank_inputs).difference(params):
                    raise
                self.bound = tuple(dict.fromkeys(self.bound + error.rank_inputs))
                return None
            return self._models[key]

    def _read_again(self) -> OnnxFile:
        assert self._path is not None
        if (file := OnnxFile.read(self._path)).digest != self._digest:
            raise ModelError(f"this call needs another build, but {self._path} has changed")
        return file


def _fed(feeds: Mapping[str, Any], name: str) -> Any:
    if name not in feeds:
        raise InputError(f"the input {name!r} is missing")
    return feeds[name]


def _shape_of(info: onnx.ValueInfoProto, feeds: Mapping[str, Any]) -> tuple[int | str, ...] | None:
    """The shape to build an input for. For a sequence or an optional, it fixes only the rank."""
    if info.type.HasField("tensor_type"):
        return tuple(np.shape(_fed(feeds, info.name)))
    value = feeds.get(info.name)
    items = value if isinstance(value, list | tuple) else [] if value is None else [value]
    ranks = set(map(np.ndim, items))
    return tuple(f"item_{axis}" for axis in range(ranks.pop())) if len(ranks) == 1 else None


def _without_initializers(file: OnnxFile, names: tuple[str, ...]) -> OnnxFile:
    if not names:
        return file
    model = onnx.ModelProto()
    model.CopyFrom(file.model)
    for position, tensor in reversed(list(enumerate(model.graph.initializer))):
        if tensor.name in names:
            del model.graph.initializer[position]
    return dataclasses.replace(file, model=model, digest=f"{file.digest} without {names}")
