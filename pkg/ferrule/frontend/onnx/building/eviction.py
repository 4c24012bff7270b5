"""Giving a stream whole caches where a model's would evict, before any node is converted."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterator

import onnx

from ferrule.frontend.onnx.reading.files import OnnxFile


def without_eviction(file: OnnxFile, state: Container[str]) -> OnnxFile:
    """The model in which attention keeps every row of the caches among the inputs `state`.

    Its window still hides the old rows, so only the caches change. They can then start empty, grow
    in place and be cut back, as a stream's others do.
    """
    if not any(flag.i for flag in _eviction_flags(file.model, state)):
        return file
    model = onnx.ModelProto()
    model.CopyFrom(file.model)
    for flag in _eviction_flags(model, state):
        flag.i = 0
    return dataclasses.replace(file, model=model)


def _eviction_flags(model: onnx.ModelProto, state: Container[str]) -> Iterator[onnx.AttributeProto]:
    for node in model.graph.node:
        if node.op_type == "GroupQueryAttention" and any(name in state for name in node.input[3:5]):
            yield from (each for each in node.attribute if each.name == "sliding_window_cache")
