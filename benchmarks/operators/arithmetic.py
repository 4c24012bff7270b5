"""The rows of elementwise operators, reductions and normalisations."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from benchmarks.operators.graphs import Noise, Row, floats, ints, op, weights

_IMAGE, _TOKENS, _LOGITS = Noise("n1 64 h56 w56"), Noise("n1 s256 768"), Noise("s16 32000")
_HALF = 2e-3


def elementwise() -> Iterator[Row]:
    x, y, positive = Noise("256 768"), Noise("256 768"), Noise("256 768", low=1, high=9)
    for kind in (
        "Acos", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Elu", "Erf", "Exp", "Floor",
        "Gelu", "HardSwish", "IsNaN", "Mish", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh",
        "Softplus", "Tan", "Tanh",
    ):  # fmt: skip
        yield Row(kind, op(kind, x))
    for kind in ("Acosh", "Log", "Reciprocal", "Sqrt"):
        yield Row(kind, op(kind, positive))
    yield Row("Pow", op("Pow", positive, y))
    yield Row("Pow by 3", op("Pow", x, floats(3)))
    yield Row("Pow by 0.5", op("Pow", positive, floats(0.5)))
    yield Row("Mod", op("Mod", x, positive, fmod=1))
    yield Row("Max", op("Max", x, y))
    yield Row("Greater", op("Greater", x, y))
    yield Row("Add", op("Add", _IMAGE, Noise(_IMAGE.shape)))
    yield Row("Mul by channel", op("Mul", _IMAGE, Noise("n1 64 1 1")))
    yield Row("Div by row", op("Div", _TOKENS, Noise("n1 s256 1", low=1, high=2)))
    yield Row("Sub, 3 channels last", op("Sub", Noise("1 h224 w224 3"), weights("3")))
    yield Row("Sub, all pairs of points", op("Sub", Noise("a300 1 2"), Noise("1 b300 2")))
    yield Row("PRelu", op("PRelu", Noise("1 64 56 56"), weights("64 1 1")))
    mask = Noise("1 1 s128 s128", np.bool_, 0, 2)
    yield Row("Where", op("Where", mask, Noise("1 12 s128 s128"), floats(-9)))
    yield Row("And", op("And", *(Noise("512 768", np.bool_, 0, 2) for _ in range(2))))
    yield Row("Not", op("Not", Noise("512 768", np.bool_, 0, 2)))
    masks = Noise("8 1 s256", np.bool_, 0, 2), Noise("1 s256 s256", np.bool_, 0, 2)
    yield Row("Or of two masks", op("Or", *masks))
    pixels = Noise("512 768", np.uint8, 0, 256)
    yield Row("Greater, uint8", op("Greater", pixels, np.array(9, np.uint8)))
    yield Row("Mod, int32", op("Mod", *(Noise("256 768", np.int32, low, 99) for low in (-99, 1))))
    for dtype in (np.float64, np.float16, np.int64, np.int32, np.uint8):
        a, b = (Noise("256 768", dtype, 1, 100) for _ in range(2))
        for kind in ("Add", "Div"):
            yield Row(f"{kind}, {dtype.__name__}", op(kind, a, b), _HALF)
    yield Row("Mod, int64", op("Mod", Noise("256 768", np.int64, -999, 999), ints(80)))
    yield Row("Equal, int64", op("Equal", Noise("256 768", np.int64, 0, 9), ints(3)))
    for kind in ("Exp", "Floor", "Log", "Sigmoid", "Sin", "Sqrt", "Tanh"):
        yield Row(f"{kind}, float64", op(kind, Noise("256 768", np.float64, 0.1, 3)), 1e-7)


def conversions() -> Iterator[Row]:
    for source, to in (
        (np.uint8, "FLOAT"), (np.int64, "FLOAT"), (np.float16, "FLOAT"), (np.bool_, "FLOAT"),
        (np.float64, "FLOAT"), (np.float32, "FLOAT16"), (np.float32, "INT64"),
        (np.float32, "INT32"), (np.float32, "UINT8"), (np.int64, "INT32"), (np.int64, "BOOL"),
        (np.float32, "INT16"), (np.int16, "FLOAT"),
    ):  # fmt: skip
        node = op("Cast", Noise("256 768", source, 0, 200), to=getattr(TensorProto, to))
        yield Row(f"Cast {source.__name__} to {to.lower()}", node)
    scale, zero, stored = np.array(0.01, np.float32), np.array(128, np.uint8), "1 64 56 56"
    scales, zeros = weights("64", low=0.01), weights("64", np.uint8, 100, 140)
    yield Row("QuantizeLinear", op("QuantizeLinear", _IMAGE, scale, zero), 0.005)
    yield Row("QuantizeLinear by axis", op("QuantizeLinear", Noise(stored), scales, zeros), 0.005)
    bytes_ = Noise(stored, np.uint8, 0, 256)
    yield Row("DequantizeLinear", op("DequantizeLinear", bytes_, scale, zero))
    yield Row("DequantizeLinear by axis", op("DequantizeLinear", bytes_, scales, zeros))
    yield Row("DynamicQuantizeLinear", op("DynamicQuantizeLinear", _TOKENS, outputs=3), 0.005)


def reductions() -> Iterator[Row]:
    yield Row("ReduceMean of rows", op("ReduceMean", _TOKENS, ints(-1)))
    yield Row("ReduceMean of tokens", op("ReduceMean", _TOKENS, ints(1)))
    yield Row("ReduceSum of all", op("ReduceSum", Noise("n1 64 h56 w56", low=0)))
    yield Row("ReduceSum of 3 columns", op("ReduceSum", Noise("n50000 3"), ints(0)))
    yield Row("ReduceSum of rows of 4", op("ReduceSum", Noise("n50000 4"), ints(1)))
    yield Row("ReduceSum of long columns", op("ReduceSum", Noise("n1024 1024"), ints(0)))
    yield Row("ReduceMax of rows of 3", op("ReduceMax", Noise("n50000 3"), ints(1)))
    yield Row("ReduceSum of Tanh, leading", op("ReduceSum", op("Tanh", _TOKENS), ints(1)))
    yield Row("ReduceSum of Gelu, channels", op("ReduceSum", op("Gelu", _IMAGE), ints(1)))
    yield Row("ReduceMax of channels", op("ReduceMax", _IMAGE, ints(1)))
    yield Row("ReduceMax of classes", op("ReduceMax", Noise("1 n8400 80"), ints(2)))
    yield Row("ReduceMin of rows", op("ReduceMin", Noise("256 768"), ints(1)))
    yield Row("ReduceL2", op("ReduceL2", Noise("256 768"), ints(1)))
    yield Row("ReduceLogSumExp", op("ReduceLogSumExp", Noise("256 768"), ints(1)))
    for dtype in (np.float64, np.float16, np.int64, np.int32):
        node = op("ReduceSum", Noise("256 768", dtype, 0, 9), ints(1))
        yield Row(f"ReduceSum, {dtype.__name__}", node, _HALF)
    yield Row("ReduceMax, uint8", op("ReduceMax", Noise("256 768", np.uint8, 0, 256), ints(1)))
    yield Row("GlobalAveragePool", op("GlobalAveragePool", Noise("n1 2048 h7 w7")))
    yield Row("GlobalMaxPool", op("GlobalMaxPool", Noise("1 64 56 56")))
    yield Row("ArgMax of channels", op("ArgMax", Noise("1 21 h128 w128"), axis=1))
    yield Row("ArgMax of logits", op("ArgMax", _LOGITS, axis=-1))
    yield Row("ArgMax of 5 classes", op("ArgMax", Noise("20000 5"), axis=-1))
    yield Row("ArgMax, float64", op("ArgMax", Noise("256 1000", np.float64), axis=1))
    yield Row("TopK of proposals", op("TopK", Noise("1 n24000"), ints(300), outputs=2))
    yield Row("TopK of logits", op("TopK", _LOGITS, ints(50), outputs=2))
    yield Row("CumSum of rows", op("CumSum", Noise("n64 s2048"), np.array(1)))
    yield Row("CumSum of columns", op("CumSum", _TOKENS, np.array(1)))
    yield Row("CumSum, int64", op("CumSum", Noise("64 2048", np.int64, 0, 2), np.array(1)))


def normalizations() -> Iterator[Row]:
    yield Row("Softmax of scores", op("Softmax", Noise("1 12 s128 s128")))
    yield Row("Softmax of logits", op("Softmax", _LOGITS))
    yield Row("Softmax of channels", op("Softmax", Noise("1 21 h128 w128"), axis=1))
    yield Row("Softmax of 16 bins", op("Softmax", Noise("1 4 16 8400"), axis=2))
    yield Row("Softmax of 2 classes", op("Softmax", Noise("1 n16800 2")))
    yield Row("Softmax, float16", op("Softmax", Noise("12 128 128", np.float16)), _HALF)
    yield Row("Softmax, float64", op("Softmax", Noise("12 128 128", np.float64)), 1e-12)
    yield Row("LogSoftmax", op("LogSoftmax", Noise("200 1000")))
    yield Row("LogSoftmax of 3 classes", op("LogSoftmax", Noise("20000 3")))
    yield Row("Hardmax", op("Hardmax", Noise("200 1000")))
    affine = weights("768"), weights("768")
    yield Row("LayerNormalization", op("LayerNormalization", _TOKENS, *affine))
    narrow = op("LayerNormalization", Noise("4096 24"), weights("24"), weights("24"))
    yield Row("LayerNormalization of 24", narrow)
    by_channel = [weights("64", low=0.5, high=1) for _ in range(4)]
    yield Row("BatchNormalization", op("BatchNormalization", _IMAGE, *by_channel))
    yield Row("InstanceNormalization", op("InstanceNormalization", _IMAGE, *by_channel[:2]))
    groups = op("GroupNormalization", Noise("1 64 56 56"), *by_channel[:2], num_groups=8)
    yield Row("GroupNormalization", groups)
    yield Row("LpNormalization", op("LpNormalization", Noise("1 64 56 56"), axis=1))
    yield Row("LRN", op("LRN", _IMAGE, size=5))
