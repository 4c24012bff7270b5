"""MLPerf Tiny's networks and a streaming GRU, with seeded weights."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Graph:
    """Collects nodes. An operand is the name of a value, or an array of weights."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def node(self, op: str, *operands: str | np.ndarray, **attributes: object) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(operand, f"weight{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def layer(self, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """Weights and a bias."""
        weights = self.random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape)
        return np.float32(weights), np.float32(self.random.normal(0, 0.1, shape[0]))

    def conv(self, x: str, *shape: int, stride: int = 1, group: int = 1) -> str:
        """With the padding of Keras's "same"."""
        layer, strides = self.layer(*shape), [stride] * 2
        return self.node("Conv", x, *layer, strides=strides, group=group, auto_pad="SAME_UPPER")

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def separable(self, x: str, channels: int, filters: int, stride: int = 1) -> str:
        x = self.relu(self.conv(x, channels, 1, 3, 3, stride=stride, group=channels))
        return self.relu(self.conv(x, filters, channels, 1, 1))

    def classify(self, x: str, image: list[int], channels: int, classes: int) -> str:
        x = self.node("Flatten", self.node("AveragePool", x, kernel_shape=image))
        return self.node("Softmax", self.node("Gemm", x, *self.layer(classes, channels), transB=1))

    def model(self, inputs: dict[str, tuple], outputs: dict[str, tuple]) -> onnx.ModelProto:
        declared = (
            [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, s) for n, s in side.items()]
            for side in (inputs, outputs)
        )
        graph = helper.make_graph(self.nodes, "network", *declared, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def dscnn() -> onnx.ModelProto:
    """Keyword spotting."""
    g = Graph()
    x = g.relu(g.node("Conv", "x", *g.layer(64, 1, 10, 4), strides=[2, 2], pads=[5, 1] * 2))
    for _ in range(4):
        x = g.separable(x, 64, 64)
    return g.model({"x": (1, 1, 49, 10)}, {g.classify(x, [25, 5], 64, 12): (1, 12)})


def resnet8() -> onnx.ModelProto:
    """Image classification."""
    g = Graph()
    x = g.relu(g.conv("x", 16, 3, 3, 3))
    for channels, filters, stride in ((16, 16, 1), (16, 32, 2), (32, 64, 2)):
        y = g.relu(g.conv(x, filters, channels, 3, 3, stride=stride))
        y = g.conv(y, filters, filters, 3, 3)
        shortcut = x if stride == 1 else g.conv(x, filters, channels, 1, 1, stride=stride)
        x = g.relu(g.node("Add", shortcut, y))
    return g.model({"x": (1, 3, 32, 32)}, {g.classify(x, [8, 8], 64, 10): (1, 10)})


def mobilenet() -> onnx.ModelProto:
    """Visual wake words: MobileNetV1 at a quarter of its width."""
    g = Graph()
    x, channels = g.relu(g.conv("x", 8, 3, 3, 3, stride=2)), 8
    blocks = [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5]
    for filters, stride in (*blocks, (256, 2), (256, 1)):
        x, channels = g.separable(x, channels, filters, stride), filters
    return g.model({"x": (1, 3, 96, 96)}, {g.classify(x, [3, 3], 256, 2): (1, 2)})


def gru() -> onnx.ModelProto:
    """Voice activity from one frame of 16 bands, given the hidden state that the last one left."""
    g, bands, hidden = Graph(), 16, 32
    w, r = (g.layer(3 * hidden, n)[0][None] for n in (bands, hidden))
    g.node("GRU", "x", w, r, "", "", "hidden", hidden_size=hidden)
    g.nodes[-1].output[:] = ["", "next_hidden"]
    logit = g.node("Gemm", g.node("Flatten", "next_hidden"), *g.layer(1, hidden), transB=1)
    state = (1, 1, hidden)
    outputs = {g.node("Sigmoid", logit): (1, 1), "next_hidden": state}
    return g.model({"x": (1, 1, bands), "hidden": state}, outputs)


TINY: dict[str, Callable[[], onnx.ModelProto]] = {
    "dscnn": dscnn,
    "resnet8": resnet8,
    "mobilenet": mobilenet,
}


def sample(model: onnx.ModelProto, seed: int) -> np.ndarray:
    """A value for the first input."""
    shape = [axis.dim_value for axis in model.graph.input[0].type.tensor_type.shape.dim]
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def write_int8(model: onnx.ModelProto, path: Path) -> None:
    """The QDQ form with a scale for each channel, from ONNX Runtime's static quantiser."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import quantization  # noqa: PLC0415 - it reads that variable as it loads

    class Calibration:
        feeds = iter([{"x": sample(model, seed)} for seed in range(100, 116)])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    onnx.save(model, path)
    quantization.quantize_static(path, path, Calibration(), per_channel=True)
