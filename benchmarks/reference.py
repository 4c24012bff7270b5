"""The oracle, ONNX Runtime with its optimiser off, and what it tells us about a graph."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import onnx
import onnxruntime as ort
from onnx import helper

from benchmarks.inputs import Array, Feed

CONTRACTIONS = ("Conv", "ConvInteger", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger")


class Reference:
    def __init__(self, path: Path) -> None:
        model = onnx.load(path)
        # Copies, since any part of a protobuf message keeps all its weights alive.
        self._inputs = [deepcopy(value) for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]

        # Shape inference gives up on computed reshapes, so the graph reports its own shapes.
        self._contractions = [deepcopy(n) for n in model.graph.node if n.op_type in CONTRACTIONS]
        operands = (name for node in self._contractions for name in (*node.input[:2], *node.output))
        self._shape_outputs = {name: f"shape of {name}" for name in operands}
        for name, shape in self._shape_outputs.items():
            model.graph.node.append(helper.make_node("Shape", [name], [shape]))
            model.graph.output.append(helper.make_empty_tensor_value_info(shape))

        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    def run(self, feed: Feed) -> list[Array]:
        return list(self._session.run(self._outputs, feed))

    def open_dims(self, feed: Feed) -> dict[str, int]:
        """The size that `feed` gives each of the inputs' symbols."""
        return {
            dim.dim_param: size
            for value in self._inputs
            for dim, size in zip(
                value.type.tensor_type.shape.dim, feed[value.name].shape, strict=True
            )
            if dim.dim_param
        }

    def flops(self, feed: Feed) -> int:
        """Two for each multiply-add of a direct convolution or matrix product, and nothing else."""
        if not self._contractions:
            return 0
        values = self._session.run(list(self._shape_outputs.values()), feed)
        shapes = {name: v.tolist() for name, v in zip(self._shape_outputs, values, strict=True)}
        return sum(
            2 * _products(node, *(shapes[name] for name in (*node.input[:2], node.output[0])))
            for node in self._contractions
        )


def _products(
    node: onnx.NodeProto, left: Sequence[int], right: Sequence[int], result: Sequence[int]
) -> int:
    """How many multiplications the node does, given the shapes of its operands and its result."""
    if node.op_type.startswith("Conv"):
        return math.prod(left if node.op_type == "ConvTranspose" else result) * math.prod(right[1:])
    transposed = any(attribute.name == "transA" and attribute.i for attribute in node.attribute)
    return math.prod(result) * left[0 if transposed else -1]
