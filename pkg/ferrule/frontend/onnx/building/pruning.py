"""Cutting a model down to what some of its values need, before any node is converted."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import onnx

from ferrule.frontend.onnx.reading.files import OnnxFile
from ferrule.frontend.onnx.reading.ordering import names_read, topological_order
from ferrule.passes.options.specialization import check_names


def with_outputs(file: OnnxFile, names: Sequence[str]) -> OnnxFile:
    """The model that gives `names`, which may be any values of its graph. It keeps its inputs."""
    model = onnx.ModelProto()
    model.CopyFrom(file.model)
    graph = model.graph
    given = [value.name for value in graph.input] + [value.name for value in graph.initializer]
    defined = [value.name for value in graph.output] + given
    defined += [name for node in graph.node for name in node.output if name]
    check_names("outputs", names, "value", dict.fromkeys(defined))
    needed, unneeded = set(names), []
    for position in reversed(topological_order(list(graph.node), set(given))):
        if needed.isdisjoint(graph.node[position].output):
            unneeded.append(position)
        else:
            needed |= names_read(graph.node[position])
    for position in sorted(unneeded, reverse=True):
        del graph.node[position]
    declared = {info.name: info for info in file.model.graph.output}
    del graph.output[:]
    graph.output.extend(declared.get(name, onnx.ValueInfoProto(name=name)) for name in names)
    return dataclasses.replace(file, model=model)
