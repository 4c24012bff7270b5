"""A CNN, a transformer and an LSTM of any size, with seeded weights."""

import itertools
from collections.abc import Callable

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks.inputs import Feed

Draw = Callable[[np.random.Generator], Feed]
Network = tuple[onnx.ModelProto, Draw]
"""A model, and what draws its inputs."""

_HEADER = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'


def _with_weights(text: str, **shapes: tuple[int, ...]) -> onnx.ModelProto:
    """A graph with random weights, under which each layer's output has about unit variance."""
    model, rng = onnx.parser.parse_model(_HEADER + text), np.random.default_rng(0)
    for name, shape in shapes.items():
        depth = shape[0] if len(shape) == 2 else np.prod(shape[1:]) if shape[1:] else 4
        weight = rng.standard_normal(shape) / np.sqrt(depth) + name.startswith("gamma")
        model.graph.initializer.append(numpy_helper.from_array(np.float32(weight), name))
    for number, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}{number}"
    return model


def cnn(size: int = 10, width: int = 8) -> Network:
    text = f"""cnn (float[1, 3, {size}, {size}] x) => (float[1, 10] y) {{
        a0 = Conv<pads = [1, 1, 1, 1]>(x, stem, b0)
        a = Relu(a0)
        d0 = Conv<pads = [1, 1, 1, 1], group = {width}>(a, depthwise, b1)
        d = LeakyRelu<alpha = 0.1>(d0)
        p = Conv(d, pointwise)
        gate = Sigmoid(p)
        silu = Mul(p, gate)
        sum = Add(silu, a)
        largest = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
        mean = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(sum)
        both = Concat<axis = 1>(largest, mean)
        mixed = Conv<pads = [1, 1, 1, 1]>(both, mix)
        pooled = GlobalAveragePool(mixed)
        flat = Flatten(pooled)
        hidden0 = Gemm<transB = 1>(flat, dense, b2)
        hidden = Relu(hidden0)
        logits = Gemm(hidden, head, b3)
        y = Softmax(logits)
    }}"""
    model = _with_weights(
        text,
        stem=(width, 3, 3, 3),
        depthwise=(width, 1, 3, 3),
        pointwise=(width, width, 1, 1),
        mix=(width, 2 * width, 3, 3),
        dense=(16, width),
        head=(16, 10),
        b0=(width,),
        b1=(width,),
        b2=(16,),
        b3=(10,),
    )
    return model, lambda rng: {"x": rng.standard_normal((1, 3, size, size), np.float32)}


def transformer(length: int = 6, width: int = 32, heads: int = 2) -> Network:
    """One layer of BERT, spelled as PyTorch's exporter does, which the optimiser looks for."""
    projections = "".join(
        f"{n}0 = MatMul(x, w{n}) {n}1 = Add(b{n}, {n}0) {n}2 = Reshape({n}1, split) "
        f"{n} = Transpose<perm = {perm}>({n}2) "
        for n, perm in {"q": [0, 2, 1, 3], "k": [0, 2, 3, 1], "v": [0, 2, 1, 3]}.items()
    )
    text = f"""bert (int64[1, n] ids, int64[1, n] types, int64[1, n] mask)
        => (float[1, n, {width}] y)
        <int64[4] split = {{0, 0, {heads}, {width // heads}}}, int64[3] merge = {{0, 0, {width}}},
         int64[1] first = {{0}}, int64[1] second = {{1}}, int64[1] third = {{2}},
         int64[1, {length}] all = {{{str(list(range(length)))[1:-1]}}}, float one = {{1.0}},
         float low = {{-10.0}}, float root = {{{(width // heads) ** 0.5}}},
         int64 axis = {{1}}, float half = {{0.5}}, float root2 = {{1.4142135381698608}}> {{
        shape = Shape(ids) count = Gather(shape, axis) stop = Unsqueeze(count, first)
        at = Slice(all, first, stop, second, second)
        e0 = Gather(words, ids) e1 = Gather(segments, types) e2 = Gather(places, at)
        e3 = Add(e0, e1) e = Add(e3, e2)
        x = LayerNormalization<axis = -1, epsilon = 1e-5>(e, gamma0, beta0)
        m0 = Unsqueeze(mask, second) m1 = Unsqueeze(m0, third) m2 = Cast<to = 1>(m1)
        m3 = Sub(one, m2) m = Mul(m3, low)
        {projections}
        s0 = MatMul(q, k) s1 = Div(s0, root) s2 = Add(s1, m) s = Softmax<axis = 3>(s2)
        c0 = MatMul(s, v) c1 = Transpose<perm = [0, 2, 1, 3]>(c0) c = Reshape(c1, merge)
        o0 = MatMul(c, wo) o1 = Add(bo, o0) o2 = Add(o1, x)
        o = LayerNormalization<axis = -1, epsilon = 1e-5>(o2, gamma1, beta1)
        u0 = MatMul(o, up) u = Add(bu, u0)
        g0 = Div(u, root2) g1 = Erf(g0) g2 = Add(g1, one) g3 = Mul(u, g2) g = Mul(g3, half)
        d0 = MatMul(g, down) d1 = Add(bd, d0) d = Add(d1, o)
        y = LayerNormalization<axis = -1, epsilon = 1e-5>(d, gamma2, beta2)
    }}"""
    vectors = [f"{kind}{n}" for kind, n in itertools.product(("gamma", "beta"), range(3))]
    model = _with_weights(
        text,
        words=(50, width),
        segments=(2, width),
        places=(length, width),
        up=(width, 4 * width),
        down=(4 * width, width),
        bu=(4 * width,),
        **dict.fromkeys(["wq", "wk", "wv", "wo"], (width, width)),
        **dict.fromkeys(["bq", "bk", "bv", "bo", "bd", *vectors], (width,)),
    )

    def feed(rng: np.random.Generator) -> Feed:
        ids, mask = rng.integers(50, size=(1, length)), np.arange(length) < length - 1
        return {"ids": ids, "types": ids % 2, "mask": mask[None].astype(np.int64)}

    return model, feed


def lstm(length: int = 5, width: int = 16) -> Network:
    text = f"""lstm (float[n, 1, {width}] x) => (float[n, 2, 1, 10] y) {{
        states = LSTM<hidden_size = {width}, direction = "bidirectional">(x, w, r, b)
        logits = MatMul(states, head)
        y = Add(logits, shift)
    }}"""
    gates = (2, 4 * width, width)
    model = _with_weights(text, w=gates, r=gates, b=(2, 8 * width), head=(width, 10), shift=(10,))
    for weight in model.graph.initializer[:2]:
        scaled = numpy_helper.to_array(weight) * np.float32(4 * width) ** 0.5
        weight.CopyFrom(numpy_helper.from_array(scaled, weight.name))
    return model, lambda rng: {"x": rng.standard_normal((length, 1, width), np.float32)}
