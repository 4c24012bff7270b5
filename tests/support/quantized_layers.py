"""QDQ models on bytes, whose one output is the levels of many layers, end to end."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ferrule import pipeline
from ferrule.frontend.sources import Choices, opened
from ferrule.passes import PassContext
from ferrule.target import NAMED_TARGETS
from ferrule.tools.interpreter import interpret

SHAPE = (1, 8, 7, 9)


class Layers:
    def __init__(self, shape=SHAPE):
        self.random, self.shape = np.random.default_rng(0), shape
        self.nodes, self.weights, self.kept = [], [], {}
        self.x = self.node("DequantizeLinear", "x", np.float32(0.05), np.int8(-9))

    def node(self, op, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(
                    numpy_helper.from_array(np.asarray(operand), f"w{len(self.weights)}")
                )
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        name = f"{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def requantized(self, y, scale=0.071, zero=np.int8(5)):  # noqa: B008
        levels = self.node("QuantizeLinear", y, np.float32(scale), zero)
        return self.node("DequantizeLinear", levels, np.float32(scale), zero)

    def keep(self, name, y, scale=0.071, zero=np.int8(5)):  # noqa: B008
        """Adds the levels of `y` to the output."""
        levels = self.node("QuantizeLinear", y, np.float32(scale), zero)
        if zero.dtype == np.uint8:
            wide = self.node("Cast", levels, to=onnx.TensorProto.INT32)
            levels = self.node(
                "Cast", self.node("Sub", wide, np.int32(128)), to=onnx.TensorProto.INT8
            )
        self.kept[name] = self.node("Reshape", levels, np.int64([-1]))

    def filters(self, *shape, axis=0, unsigned=False):
        depth = np.prod(shape) / shape[axis]
        scale = np.float32(self.random.uniform(0.5, 1.5, shape[axis]) / 90 / depth**0.5)
        levels = self.random.integers(-128, 128, shape)
        if unsigned:
            zero = np.uint8(self.random.integers(100, 156, shape[axis]))
            return self.node("DequantizeLinear", np.uint8(levels + 128), scale, zero, axis=axis)
        return self.node("DequantizeLinear", np.int8(levels), scale, axis=axis)

    def conv(self, x, *shape, unsigned=False, **attributes):
        bias = np.float32(self.random.normal(0, 1, shape[0]))
        return self.node("Conv", x, self.filters(*shape, unsigned=unsigned), bias, **attributes)

    def model(self, y=None):
        """With `y`, the model gives that tensor of floats and nothing else."""
        kind = onnx.TensorProto.FLOAT if y else onnx.TensorProto.INT8
        y = y or self.node("Concat", *self.kept.values(), axis=0)
        x = helper.make_tensor_value_info("x", onnx.TensorProto.INT8, self.shape)
        outputs = [helper.make_tensor_value_info(y, kind, None)]
        graph = helper.make_graph(self.nodes, "layers", [x], outputs, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)

    def sample(self, seed=0):
        return np.random.default_rng(seed).integers(-128, 128, self.shape, np.int8)


def products(g):
    x = g.x
    g.keep("padded", g.conv(x, 6, 8, 3, 3, pads=[1] * 4))
    g.keep("strided", g.conv(x, 5, 8, 3, 2, strides=[2, 3], dilations=[1, 2], pads=[0, 2, 3, 1]))
    g.keep("pointwise", g.node("Relu", g.conv(x, 12, 8, 1, 1)))
    g.keep("grouped", g.conv(x, 12, 2, 2, 2, group=4, pads=[1, 0, 0, 1]))
    g.keep("depthwise", g.conv(x, 8, 1, 3, 3, group=8, pads=[1] * 4, strides=[2, 1]))
    g.keep("unsigned", g.conv(x, 3, 8, 2, 2, unsigned=True), zero=np.uint8(120))
    line = g.node("Reshape", x, np.int64([2, 7, 36]))
    g.keep("one axis", g.conv(line, 4, 7, 3, pads=[2, 0]))
    g.keep("ragged depthwise", g.conv(line, 7, 1, 5, group=7, pads=[2, 2]))
    g.keep("matrix", g.node("MatMul", line, g.filters(36, 7, axis=1)))


def arithmetic(g):
    x, other = g.x, g.requantized(g.node("Slice", g.x, *np.int64([[-1], [-99], [3], [-1]])), 0.05)
    g.keep("add", g.node("Relu", g.node("Add", x, other)))
    g.keep("subtract", g.node("Sub", x, other), zero=np.uint8(100))
    g.keep("multiply", g.node("Mul", x, other), 0.3)
    pairs = g.node("Reshape", x, np.int64([-1, 2]))
    g.keep("short rows", g.node("Concat", pairs, g.requantized(pairs), axis=1), 0.09)
    g.keep("finer", x, 0.003)
    g.keep("affine", g.node("Mul", x, np.float32(g.random.normal(0, 1, (8, 1, 1)))))
    g.keep("clip", g.node("Clip", g.node("Add", x, other), np.float32(-1), np.float32(6)))
    g.keep("concat", g.node("Concat", x, other, axis=1))
    g.keep("pad", g.node("Pad", x, np.int64([0, 0, 1, 0, 0, 0, 0, 2]), np.float32(1)))
    g.keep("largest", g.node("MaxPool", x, kernel_shape=[2, 3], pads=[1] * 4))
    g.keep("average", g.node("AveragePool", x, kernel_shape=[3, 3], pads=[1] * 4), 0.031)
    g.keep("global", g.node("GlobalAveragePool", x), 0.011)
    g.keep("sigmoid", g.node("Sigmoid", x), 1 / 256, np.int8(-128))
    g.keep("swish", g.node("HardSwish", x))
    g.keep("softmax", g.node("Softmax", x, axis=-1), 1 / 255, np.int8(-128))
    g.keep("softmax of channels", g.node("Softmax", x, axis=1), 1 / 256, np.uint8(0))
    g.keep("attention", g.node("MatMul", x, g.node("Transpose", other, perm=[0, 1, 3, 2])), 1.1)


def residual_chain(g):
    """Wide images between narrow ones, and a shortcut. An odd height ends each ring unevenly."""
    x = g.requantized(g.conv(g.x, 16, 8, 3, 3, pads=[1] * 4))
    x = g.requantized(g.conv(x, 48, 16, 1, 1))
    x = g.requantized(g.conv(x, 48, 1, 3, 3, group=48, pads=[1] * 4, strides=[2, 2]))
    x = g.requantized(g.conv(x, 4, 48, 1, 1))
    y = g.requantized(g.conv(x, 4, 4, 3, 3, pads=[1] * 4))
    y = g.requantized(g.conv(y, 4, 4, 3, 3, pads=[1] * 4))
    x = g.requantized(g.node("Add", x, y))
    g.keep("chain", g.node("MaxPool", x, kernel_shape=[2, 2]))


def in_integers(model, last="requantize_in_integers", core="cortex-m0"):
    """The model's graph once the pipeline has run the pass called `last`."""
    module, _ = Choices({}, {}, {}).apply(opened(model))
    steps = pipeline.for_library(module)
    count = [step.__name__ for step in steps].index(last) + 1
    return PassContext(NAMED_TARGETS[core]).run(module, steps[:count])


def exact_levels(model, x):
    """What every core must give, bit for bit."""
    return interpret(in_integers(model), [x])[0]
