"""Cutting an ONNX model short, to look at the values inside it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import onnx

from ferrule.frontend.onnx.reading.ordering import names_read, topological_order


def nested_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The nodes of a node's subgraphs, at any depth."""
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield inner
            yield from nested_nodes(inner)


def sort_nodes(graph: onnx.GraphProto) -> list[int]:
    """Puts each node after those that it reads from, and gives the positions that they had."""
    given = {value.name for values in (graph.input, graph.initializer) for value in values}
    order = topological_order(graph.node, given)
    nodes = [graph.node[position] for position in order]
    del graph.node[:]
    graph.node.extend(nodes)
    return order


def with_outputs(model: onnx.ModelProto, count: int, names: Iterable[str]) -> onnx.ModelProto:
    """The first `count` nodes of `model`, which give `names`."""
    cut = onnx.ModelProto()
    cut.CopyFrom(model)
    del cut.graph.node[count:], cut.graph.output[:], cut.graph.value_info[:]
    cut.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return cut


def crossing(model: onnx.ModelProto, count: int) -> list[str]:
    """What the first `count` nodes pass on to the other nodes and to the outputs."""
    graph = model.graph
    needed = {info.name for info in graph.output}
    needed.update(name for node in graph.node[count:] for name in names_read(node))
    return [name for node in graph.node[:count] for name in node.output if name in needed]
