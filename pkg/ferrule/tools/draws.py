"""Giving an oracle the random numbers that Ferrule drew, as no two generators agree."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ferrule.errors import UnsupportedError
from ferrule.frontend.onnx.reading.schemas import operator_name
from ferrule.ir import Array
from ferrule.tools import cuts

_ALWAYS_RANDOM = frozenset({
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike",
})  # fmt: skip


def _is_random(node: onnx.NodeProto) -> bool:
    name = operator_name(node)
    return name in _ALWAYS_RANDOM or (name == "Dropout" and any(node.input[2:]))


def _drawn(node: onnx.NodeProto) -> str:
    """The name of what a random node draws, which for Dropout is its mask."""
    if node.op_type != "Dropout":
        return str(node.output[0])
    return "".join(node.output[1:]) or f"{node.output[0]} mask"


def showing_draws(model: onnx.ModelProto) -> onnx.ModelProto:
    """`model`, with the results of its random nodes as its outputs."""
    nodes = model.graph.node
    called = [node for function in model.functions for node in function.node]
    nested = [inner for node in (*nodes, *called) for inner in cuts.nested_nodes(node)]
    for node in filter(_is_random, (*called, *nested)):
        raise UnsupportedError(
            f"no oracle can be given what {node.op_type} draws in a branch, a loop or a function"
        )
    names = {name: None for n in filter(_is_random, nodes) for name in (n.output[0], _drawn(n))}
    shown = cuts.with_outputs(model, len(nodes), names)
    for node in filter(_is_random, shown.graph.node):
        if node.op_type == "Dropout":
            node.output[1:] = [_drawn(node)]
    return shown


def with_draws(model: onnx.ModelProto, draws: Mapping[str, Array]) -> onnx.ModelProto:
    """`model`, with the outputs of `showing_draws` as constants in place of its random nodes."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    del fixed.graph.node[:]
    for node in model.graph.node:
        if not _is_random(node):
            fixed.graph.node.append(node)
            continue
        fixed.graph.node.append(_constant(_drawn(node), draws[_drawn(node)]))
        if node.op_type == "Dropout":
            fixed.graph.node.extend(_masking(node, draws[node.output[0]].dtype))
    return fixed


def _constant(name: str, array: Array) -> onnx.NodeProto:
    return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))


def _masking(dropout: onnx.NodeProto, dtype: np.dtype[Any]) -> list[onnx.NodeProto]:
    """Nodes that compute `x * mask / (1 - ratio * training)`."""
    (x, ratio, training), y = dropout.input, dropout.output[0]
    one, half = f"{y} one", f"{y} half"
    nodes = [_constant(one, np.array(1, dtype)), _constant(half, np.array(0.5, dtype))]

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{y} step {len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    to = helper.np_dtype_to_tensor_dtype(dtype)
    share, on, mask = (add("Cast", n, to=to) for n in (ratio or half, training, _drawn(dropout)))
    masked, kept = add("Mul", x, mask), add("Sub", one, add("Mul", share, on))
    return [*nodes, helper.make_node("Div", [masked, kept], [y])]
