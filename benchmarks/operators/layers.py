"""The rows of products, attention, convolutions, pools and recurrent layers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.operators.graphs import Node, Noise, Row, op, weights


def products() -> Iterator[Row]:
    yield Row("MatMul by weights", op("MatMul", Noise("s128 384"), weights("384 384")))
    yield Row("MatMul of two inputs", op("MatMul", Noise("m256 k256"), Noise("k256 n256")))
    yield Row("MatMul of heads", op("MatMul", Noise("12 s128 64"), Noise("12 64 s128")))
    yield Row("MatMul of 4x4 matrices", op("MatMul", Noise("n5000 4 4"), Noise("n5000 4 4")))
    yield Row("MatMul of a row", op("MatMul", Noise("1 768"), Noise("768 768")))
    yield Row("MatMul by a column", op("MatMul", Noise("n1024 384"), Noise("384 1")))
    yield Row("MatMul of points", op("MatMul", Noise("n30000 3"), Noise("3 3")))
    yield Row("MatMul of 4 rows", op("MatMul", Noise("4 768"), Noise("768 768")))
    yield Row("MatMul, all pairs of points", op("MatMul", Noise("1024 3"), Noise("3 1024")))
    for dtype, tolerance in ((np.float64, 1e-12), (np.float16, 2e-3), (np.int32, 0), (np.int64, 0)):
        a, b = (Noise("192 192", dtype, -3, 3) for _ in range(2))
        yield Row(f"MatMul, {dtype.__name__}", op("MatMul", a, b), tolerance)
    bytes_ = Noise("s128 384", np.uint8, 0, 256), Noise("384 384", np.int8, -64, 64)
    yield Row("MatMulInteger of two inputs", op("MatMulInteger", *bytes_), 0)
    yield Row("Gemm, transposed", op("Gemm", Noise("n8 512"), Noise("1000 512"), transB=1))
    for equation, shapes in (
        ("bqc,bchw->bqhw", ("1 100 64", "1 64 48 48")),
        ("bhwc,hkc->bhwk", ("12 14 14 64", "14 14 64")),
        ("bij,bij->bi", ("8 128 256", "8 128 256")),
        ("i,j->ij", ("2048", "64")),
    ):
        yield Row(f"Einsum {equation}", op("Einsum", *map(Noise, shapes), equation=equation))


def attention() -> Iterator[Row]:
    """One query over keys that are fed, as in a decoder without `state`."""
    for heads, size in ((8, 64), (4, 96), (4, 128), (2, 256)):
        keys, values = (Noise(f"1 {heads} t4096 {size}") for _ in range(2))
        scores = op(
            "MatMul", Noise(f"1 {heads} 1 {size}"), op("Transpose", keys, perm=[0, 1, 3, 2])
        )
        shares = op("Softmax", op("Mul", scores, np.array(size**-0.5, np.float32)))
        yield Row(f"One query, 4,096 keys of {size}", op("MatMul", shares, values))


def _conv(x: str, filters: str, kind: str = "Conv", **attributes: Any) -> Node:
    return op(kind, Noise(x), weights(filters), **attributes)


def convolutions() -> Iterator[Row]:
    same = [1] * 4
    yield Row("Conv 3x3", _conv("1 64 h28 w28", "64 64 3 3", pads=same))
    yield Row("Conv 1x1", _conv("1 128 28 28", "128 128 1 1"))
    yield Row("Conv 7x7 by 2", _conv("1 3 112 112", "64 3 7 7", pads=[3] * 4, strides=[2, 2]))
    yield Row("Conv 3x3 by 2", _conv("1 3 h224 w224", "32 3 3 3", pads=same, strides=[2, 2]))
    yield Row("Conv 1x1 in 3 groups", _conv("1 240 28 28", "240 80 1 1", group=3))
    yield Row("Conv of patches", _conv("1 3 224 224", "96 3 16 16", strides=[16, 16]))
    yield Row("Conv to 3 channels", _conv("1 32 96 96", "3 32 3 3", pads=same))
    yield Row("Conv of 1 channel", _conv("1 1 h256 w256", "1 1 5 5", pads=[2] * 4))
    yield Row("Conv, dilated", _conv("1 64 33 33", "64 64 3 3", pads=[6] * 4, dilations=[6, 6]))
    for each in (2, 4, 8, 16):
        node = _conv("1 128 28 28", f"128 {each} 3 3", pads=same, group=128 // each)
        yield Row(f"Conv, {each} channels a group", node)
    yield Row("Conv, depthwise 3x3", _conv("1 96 h56 w56", "96 1 3 3", pads=same, group=96))
    yield Row("Conv, depthwise 7x7", _conv("1 96 28 28", "96 1 7 7", pads=[3] * 4, group=96))
    yield Row("Conv, blur of 3 channels", _conv("1 3 224 224", "3 1 5 5", pads=[2] * 4, group=3))
    yield Row("Conv 1-D", _conv("1 64 t1000", "64 64 5", pads=[2, 2]))
    yield Row("Conv 1-D of audio", _conv("1 1 t16000", "64 1 10", strides=[5]))
    yield Row("Conv 1-D, depthwise", _conv("1 256 200", "256 1 31", pads=[15, 15], group=256))
    yield Row("Conv 3-D", _conv("1 16 12 24 24", "16 16 3 3 3", pads=[1] * 6))
    fed = op("Conv", Noise("1 64 28 28"), Noise("64 64 3 3"), pads=same)
    yield Row("Conv by fed weights", fed)
    bytes_ = Noise("1 64 28 28", np.uint8, 0, 256), weights("64 64 3 3", np.uint8, 0, 64)
    yield Row("ConvInteger", op("ConvInteger", *bytes_, pads=same), 0)
    up = {"kind": "ConvTranspose", "strides": [2, 2]}
    yield Row("ConvTranspose 2x2", _conv("1 64 h28 w28", "64 32 2 2", **up))
    yield Row("ConvTranspose 4x4", _conv("1 64 28 28", "64 32 4 4", pads=same, **up))
    yield Row("ConvTranspose to 3 channels", _conv("1 32 64 64", "32 3 4 4", pads=same, **up))
    depthwise = _conv("1 64 28 28", "64 1 4 4", pads=same, group=64, **up)
    yield Row("ConvTranspose, depthwise", depthwise)
    volume = _conv("1 32 8 12 12", "32 16 2 2 2", "ConvTranspose", strides=[2] * 3)
    yield Row("ConvTranspose 3-D", volume)


def _pool(kind: str, x: Noise, size: int, stride: int, pad: int = 0, outputs: int = 1) -> Node:
    rank = len(x.axes) - 2
    window = {"kernel_shape": [size] * rank, "strides": [stride] * rank, "pads": [pad] * 2 * rank}
    return op(kind, x, outputs=outputs, **window)


def pools() -> Iterator[Row]:
    image, fixed = Noise("n1 64 h56 w56"), Noise("1 64 56 56")
    yield Row("MaxPool 3x3 by 2", _pool("MaxPool", image, 3, 2, 1))
    yield Row("MaxPool 2x2 by 2", _pool("MaxPool", fixed, 2, 2))
    yield Row("MaxPool 5x5", _pool("MaxPool", Noise("1 256 h20 w20"), 5, 1, 2))
    yield Row("MaxPool 13x13", _pool("MaxPool", Noise("1 128 20 20"), 13, 1, 6))
    yield Row("MaxPool of 1 channel", _pool("MaxPool", Noise("1 1 240 320"), 9, 1, 4))
    yield Row("MaxPool 1-D", _pool("MaxPool", Noise("1 64 4000"), 3, 3))
    yield Row("MaxPool 3-D", _pool("MaxPool", Noise("1 16 16 32 32"), 2, 2))
    yield Row("MaxPool, uint8", _pool("MaxPool", Noise(fixed.shape, np.uint8, 0, 256), 3, 2, 1))
    yield Row("MaxPool with indices", _pool("MaxPool", fixed, 2, 2, outputs=2))
    yield Row("AveragePool 2x2 by 2", _pool("AveragePool", image, 2, 2))
    yield Row("AveragePool 3x3", _pool("AveragePool", Noise("1 192 35 35"), 3, 1, 1))
    yield Row("AveragePool 7x7 by 7", _pool("AveragePool", Noise("1 256 28 28"), 7, 7))
    yield Row("AveragePool of 3 channels", _pool("AveragePool", Noise("1 3 224 224"), 2, 2))
    yield Row("LpPool", _pool("LpPool", fixed, 2, 2))


def recurrent() -> Iterator[Row]:
    for kind, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        for name, steps, count in (("", "t50 n1 128", 1), (", both ways, batch 8", "20 8 128", 2)):
            matrices = (weights(f"{count} {gates * 128} 128") for _ in range(2))
            direction = "forward" if count == 1 else "bidirectional"
            node = op(kind, Noise(steps), *matrices, hidden_size=128, direction=direction)
            yield Row(kind + name, node)
