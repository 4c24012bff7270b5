"""The order in which to convert a graph's nodes, which some tools write in any order."""

from __future__ import annotations

from collections.abc import Container, Sequence

import onnx

from ferrule.errors import ModelError


def names_read(node: onnx.NodeProto) -> set[str]:
    """A node's inputs, and the names that its bodies read from the graphs around them."""
    names = set(node.input)
    for attribute in node.attribute:
        if attribute.HasField("g"):
            names |= _outer_names(attribute.g)
    return names - {""}


def _outer_names(graph: onnx.GraphProto) -> set[str]:
    read = {info.name for info in graph.output}.union(*map(names_read, graph.node))
    own = {value.name for values in (graph.input, graph.initializer) for value in values}
    own.update(sparse.values.name for sparse in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output if name not in node.input)
    return read - own


def topological_order(nodes: Sequence[onnx.NodeProto], defined: Container[str]) -> list[int]:
    """The positions of `nodes`, each after those that it reads from, and otherwise as they come.

    The names in `defined` have values before any of the nodes.
    """
    producers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in node.output:
            if name not in defined:
                producers.setdefault(name, position)
    order: dict[int, None] = {}
    waiting, stack = set[int](), list(reversed(range(len(nodes))))
    while stack:
        position = stack[-1]
        if position in order or position in waiting:
            order.setdefault(stack.pop())
            waiting.discard(position)
            continue
        waiting.add(position)
        for name in sorted(producers.keys() & names_read(nodes[position])):
            if producers[name] in waiting:
                raise ModelError(f"{name!r} is computed from itself")
            stack.append(producers[name])
    return list(order)
