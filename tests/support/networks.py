"""Small ONNX models in which every node has a name, and does work that no pass removes."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from support.graphs import draw


class _Network:
    def __init__(self, prefix):
        self.prefix, self.nodes, self.initializers = prefix, [], []

    def __call__(self, op, *inputs, **attributes):
        name = f"{self.prefix}{op.lower()}{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._initializer(x) for x in inputs]
        self.nodes.append(helper.make_node(op, names, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def _initializer(self, array):
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def weights(self, *shape):
        return draw(shape, seed=len(self.initializers) + len(self.nodes))

    def model(self, shape):
        self.nodes[-1].output[0] = "y"
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_empty_tensor_value_info("y")
        graph = helper.make_graph(self.nodes, "network", [x], [y], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def conv_net(prefix=""):
    """A stem, two residual blocks of one shape, and a classifier."""
    n = _Network(prefix)

    def layer(x, channels):
        x = n("Conv", x, n.weights(8, channels, 3, 3), pads=[1] * 4)
        scale, shift, mean, spread = draw((4, 8), seed=len(n.nodes))
        return n("BatchNormalization", x, scale, shift, mean, spread**2 + 1)

    x = n("MaxPool", n("Relu", layer("x", 3)), kernel_shape=[2, 2], strides=[2, 2])
    for _ in range(2):
        x = n("Relu", n("Add", layer(x, 8), x))
    x = n("Flatten", n("GlobalAveragePool", x))
    n("Softmax", n("Gemm", x, n.weights(5, 8), n.weights(5), transB=1))
    return n.model([1, 3, 12, 12])


def transformer_block(prefix=""):
    """Attention and a feed-forward layer, spelt out as exporters do, with an open length."""
    n = _Network(prefix)

    def dense(x, rows, columns):
        return n("Add", n("MatMul", x, n.weights(rows, columns)), n.weights(columns))

    def heads(x, perm):
        return n("Transpose", n("Reshape", dense(x, 16, 16), np.array([1, -1, 2, 8])), perm=perm)

    centred = n("Sub", "x", n("ReduceMean", "x", np.array([-1])))
    variance = n("ReduceMean", n("Pow", centred, np.float32(2)), np.array([-1]))
    x = n("Div", centred, n("Sqrt", n("Add", variance, np.float32(1e-5))))
    scores = n("MatMul", heads(x, [0, 2, 1, 3]), heads(x, [0, 2, 3, 1]))
    weights = n("Softmax", n("Div", scores, np.float32(8**0.5)))
    mixed = n("Transpose", n("MatMul", weights, heads(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3])
    x = n("Add", "x", dense(n("Reshape", mixed, np.array([1, -1, 16])), 16, 16))
    wide = dense(n("LayerNormalization", x, n.weights(16), n.weights(16)), 16, 32)
    gate = n("Add", n("Erf", n("Div", wide, np.float32(2**0.5))), np.float32(1))
    n("Add", x, dense(n("Mul", n("Mul", wide, gate), np.float32(0.5)), 32, 16))
    return n.model([1, "length", 16])


def masked_layers(prefix=""):
    """Three layers of attention that share one mask, which each reshapes for itself."""
    n = _Network(prefix)
    mask, x = n("Neg", n("ReduceMax", "x", np.array([-1]))), "x"
    for _ in range(3):
        q, k, v = (
            n("Transpose", n("Reshape", n("MatMul", x, n.weights(16, 16)), split), perm=perm)
            for split in [np.array([1, -1, 2, 8])]
            for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        )
        scores = n("Add", n("MatMul", q, k), n("Reshape", mask, np.array([1, 1, 1, -1])))
        mixed = n("Transpose", n("MatMul", n("Softmax", scores), v), perm=[0, 2, 1, 3])
        x = n("Tanh", n("MatMul", n("Reshape", mixed, np.array([1, -1, 16])), n.weights(16, 16)))
    return n.model([1, "length", 16])
