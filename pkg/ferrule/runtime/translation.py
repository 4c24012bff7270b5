"""Strings, maps, lists and None at a model's edges, where generated code has only numbers."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule.errors import InputError
from ferrule.runtime.containers import packed, unpacked
from ferrule.runtime.inputs import arrange
from ferrule.runtime.manifest import Manifest, TensorSpec

__all__ = ["Translator"]


class Translator:
    """Stands between a caller and a model whose edges are not all tensors of numbers.

    A string that the model does not hold gets an index past the model's own, for one run. So it
    equals only itself, and comes back unchanged if the model passes it through.
    """

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._inputs, self._outputs = map(manifest.for_caller, (manifest.inputs, manifest.outputs))
        self._strings = np.array(manifest.strings, object)
        self._indices = {text: index for index, text in enumerate(manifest.strings)}
        self._taken = [i for i, x in enumerate(manifest.inputs) if x.name in manifest.string_names]
        self._given = [i for i, y in enumerate(manifest.outputs) if y.name in manifest.string_names]
        keys = dict(manifest.map_keys)
        self._maps = [(i, keys[y.name]) for i, y in enumerate(manifest.outputs) if y.name in keys]

    def encode(self, values: Sequence[object]) -> tuple[Sequence[object], Iterable[str]]:
        """The inputs as generated code takes them, and the strings that the model does not hold."""
        manifest = self._manifest
        if not (self._taken or manifest.containers):
            return values, ()
        inputs, encoded, unknown = manifest.inputs, list(values), dict[str, int]()
        if len(values) != len(self._inputs):
            encoded = arrange(manifest, values, {}, self._inputs)
        if manifest.containers:
            tensors: dict[str, object] = {}
            for spec, value in zip(self._inputs, encoded, strict=True):
                tensors |= packed(spec, value) if spec.is_container else {spec.name: value}
            encoded = [tensors[spec.name] for spec in inputs]
        for position in self._taken:
            texts = _as_strings(inputs[position], encoded[position])
            try:
                indices = list(map(self._indices.__getitem__, texts.ravel().tolist()))
            except (KeyError, TypeError):
                indices = [self._index(text, unknown) for text in texts.ravel().tolist()]
            encoded[position] = np.array(indices, inputs[position].dtype).reshape(texts.shape)
        return encoded, unknown

    def decode(self, outputs: list[Any], unknown: Iterable[str]) -> list[Any]:
        """The outputs as the caller gets them. It may change the list that it is given."""
        for position in self._given:
            strings = np.array([*self._strings, *unknown], object) if unknown else self._strings
            outputs[position] = np.asarray(strings[outputs[position]], object)
        for position, keys in self._maps:
            outputs[position] = list(map(dict, map(zip, repeat(keys), outputs[position].tolist())))
        if not self._manifest.containers:
            return outputs
        tensors = {spec.name: y for spec, y in zip(self._manifest.outputs, outputs, strict=True)}
        return [unpacked(y, tensors) if y.is_container else tensors[y.name] for y in self._outputs]

    def _index(self, value: object, unknown: dict[str, int]) -> int:
        # A data frame's missing values become "nan" and "None", which is how exporters write them.
        text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        if text in self._indices:
            return self._indices[text]
        return unknown.setdefault(text, len(self._indices) + len(unknown))


def _as_strings(spec: TensorSpec, value: object) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"input {spec.name!r} is not an array: {error}") from error
    if array.dtype.kind not in "OSTU" and array.size:
        raise InputError(f"input {spec.name!r} must be strings, got {array.dtype}")
    return array
