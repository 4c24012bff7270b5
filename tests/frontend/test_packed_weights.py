"""Operators on weights of a few bits, and models in half precision."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import ferrule as fr
from ferrule import ir, passes
from ferrule.ir import dtypes as d
from support.graphs import assert_close, draw
from support.narrow import assert_same_values
from support.onnx_models import Graph, by_reference, by_runtime, ints, parse
from support.stages import kernels

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NEWEST = onnx.defs.onnx_opset_version()


def codes(*shape, dtype=d.u8):
    low, high = dtype.finite_range
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype.numpy)


def scales(*shape):
    return np.abs(draw(shape)) / 8 + 0.02


def has_narrow_products(model, count):
    names = [name for kernel in kernels(fr.from_onnx(model)) for name in kernel]
    return names.count("encoded_matmul") + names.count("blockwise_matmul") == count


def n_bits(g, x, bits, block, zeros=None, **options):
    depth, columns = g.feeds[x].shape[-1], 21
    blocks = -(-depth // block)
    inputs = [
        codes(columns, blocks, block * bits // 8),
        scales(columns, blocks),
        zeros,
    ]
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    return g.case("com.microsoft.MatMulNBits", x, *inputs, **sizes, **options)


def test_constant_weights_stay_narrow():
    g = Graph(21)
    x = g.input(draw((1, 2, 80)))
    n_bits(g, x, 4, 32, weight_prepacked=0)
    n_bits(g, x, 4, 16, codes(21, 3))
    n_bits(g, x, 4, 64, draw((21, 2)) + 8)
    n_bits(g, x, 8, 32, codes(21, 3))
    n_bits(g, x, 2, 32)
    blocked = [codes(80, 9, dtype=d.i4), scales(3, 9), codes(3, 9, dtype=d.i4)]
    g.case("MatMul", x, g.node("DequantizeLinear", *blocked, axis=0, block_size=32))
    g.case("Gemm", g.node("Flatten", x, axis=2), g.node(
        "DequantizeLinear", codes(9, 80, dtype=d.i8), scales(9), axis=0), transB=1)  # fmt: skip
    by_run = g.node("DequantizeLinear", codes(45, 16), scales(45), axis=0)
    g.case("MatMul", x, g.node("Transpose", g.node("Reshape", by_run, ints(9, 80))))
    for kind in (0, 1):
        sizes = {"K": 80, "N": 7, "block_size": 16, "quant_type": kind}
        g.case("com.microsoft.MatMulBnb4", x, codes(280), scales(35), **sizes)
    g.check()
    assert has_narrow_products(g.model(), 10)


@pytest.mark.parametrize("constant", [False, True])
def test_bnb4_blocks_that_cross_rows_and_weights_that_are_not_transposed(constant):
    def identity_times_weights(size, **options):
        g, sizes = Graph(constant=constant), {"K": 23, "N": 5, "block_size": 16, "quant_type": 1}
        inputs = map(g.input, [np.eye(size, dtype=np.float32), codes(58), scales(8)])
        g.case("com.microsoft.MatMulBnb4", *inputs, **sizes, **options)
        return g

    g = identity_times_weights(23)
    (weights,) = g.check().run(g.feeds).values()
    # ONNX Runtime reads past its weights in this form.
    identity_times_weights(5, transB=0).check(oracle=lambda *_: [weights.T])


def test_int8_activations_are_as_accurate_as_onnx_runtime():
    g = Graph(21)
    x = g.input(draw((7, 256)))
    for bits, block in ((4, 32), (8, 128)):
        for level in (0, 4):
            n_bits(g, x, bits, block, accuracy_level=level)
    ours, theirs = list(fr.compile(g.model()).run(g.feeds).values()), by_runtime(g.model(), g.feeds)
    for exact, rounded, peer in zip(ours[::2], ours[1::2], theirs[1::2], strict=True):
        assert 0 < np.linalg.norm(rounded - exact) < 0.01 * np.linalg.norm(exact)
        # Where ONNX Runtime has no such kernel, it multiplies floats.
        if not np.allclose(peer, exact, atol=1e-3):
            assert np.linalg.norm(rounded - exact) < 1.1 * np.linalg.norm(peer - exact)


def test_gather_block_quantized():
    g = Graph(21)
    indices = g.input(ints(4, 0, -1, 2).reshape(2, 2))

    def case(*inputs, **options):
        g.case("com.microsoft.GatherBlockQuantized", inputs[0], indices, *inputs[1:], **options)

    case(codes(5, 24), scales(5, 3), bits=4, block_size=16)
    case(codes(5, 24), scales(5, 3), codes(5, 2), bits=4, block_size=16)
    case(codes(5, 40), scales(5, 2), codes(5, 2), bits=8, block_size=32)
    case(codes(5, 40, dtype=d.i4), scales(5, 3), codes(5, 3, dtype=d.i4), block_size=16)
    across = {"block_size": 16, "gather_axis": 2, "quantize_axis": 1}
    case(codes(2, 20, 6, dtype=d.u4), scales(2, 2, 6), **across)
    model = g.check()
    outside = model.run({indices: ints(5, -6, 1 << 40, 0).reshape(2, 2)})
    rows = next(iter(outside.values())).reshape(4, -1)
    assert [row.any() for row in rows] == [False, False, False, True]


def gguf_case(g, name, rows, **options):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    data = g.input(codes(2 * rows * size))
    return g.case("DequantizePacked", data, format=name, shape=[rows, 2 * elements], **options)


def test_every_gguf_format_folds_to_the_references_bits():
    g = Graph(NEWEST, constant=True)
    for name in GGUF_FORMATS:
        gguf_case(g, name, 3)
    folded = ir.unpack(passes.fold_constants(fr.from_onnx(g.model()))["main"].body)
    for known, expected in zip(folded, by_reference(g.model(), {}), strict=True):
        np.testing.assert_array_equal(known.array, expected)


@pytest.mark.parametrize(
    "names",
    [
        ["gguf:q4_k", "gguf:iq4_nl"],
        pytest.param(GGUF_FORMATS, marks=[pytest.mark.slow, pytest.mark.exhaustive]),
    ],
)
def test_gguf_formats_that_are_fed(names):
    g = Graph(NEWEST)
    for name in names:
        gguf_case(g, name, 2)
    gguf_case(g, "gguf:q8_0", 1, output_dtype=TensorProto.FLOAT16)
    results = fr.compile(g.model()).run(g.feeds).values()
    for result, expected in zip(results, by_reference(g.model(), g.feeds), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_gguf_weights_stay_narrow():
    g = Graph(NEWEST)
    x = g.input(draw((1, 256)))
    for name in ("gguf:q4_0", "gguf:q4_k", "gguf:q6_k", "gguf:iq4_nl"):
        elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
        # With bit 6 of every byte clear, no scale is infinite.
        data = codes(5 * 256 // elements * size) & 0xBF
        weight = g.node("DequantizePacked", data, format=name, shape=[5, 256])
        g.case("MatMul", x, g.node("Transpose", weight))
    g.check(oracle=by_reference)
    assert has_narrow_products(g.model(), 4)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"format": "gguf:q9", "shape": [32]}, "format must be one of"),
        ({"format": "gguf:q4_0", "shape": [48]}, "multiple of 32"),
        ({"format": "gguf:q4_0", "shape": [64]}, r"expected u8\[36\]"),
    ],
)
def test_mistakes_in_packed_weights_are_named(attributes, message):
    g = Graph(NEWEST)
    g.case("DequantizePacked", codes(18), **attributes)
    with pytest.raises(fr.FerruleError, match=message):
        fr.from_onnx(g.model())


@pytest.mark.parametrize("is_fed", [True, False])
def test_a_spelled_out_float16_norm_survives_a_square_that_overflows(is_fed):
    model = parse("""
        norm (float16[1, 4] x) => (float16[1, 4] y) <float two32 = {2.0}, float tiny32 = {0.001}> {
            two = Cast<to = 10>(two32)
            tiny = Cast<to = 10>(tiny32)
            mean = ReduceMean<axes = [-1]>(x)
            centred = Sub(x, mean)
            squares = Pow(centred, two)
            variance = ReduceMean<axes = [-1]>(squares)
            padded = Add(variance, tiny)
            spread = Sqrt(padded)
            y = Div(centred, spread)
        }""", opset=17)  # fmt: skip
    feed = {"x": np.float16([[0, 400, 0, 0]])}
    y = fr.compile(model).run(feed) if is_fed else fr.compile(model, params=feed).run({})
    assert_close(y["y"], np.float16([[-1, 3, -1, -1]] / np.sqrt(3)), 1e-3)


def test_only_a_cast_rounds_between_float16_operators():
    g = Graph()
    data = draw((50,), np.float16)
    x, three = g.input(data), np.float16(3)
    third = g.node("Div", g.node("Cast", x, to=TensorProto.FLOAT), np.float32(3))
    rounded = g.node("Identity", g.node("Cast", third, to=TensorProto.FLOAT16))
    for value in (rounded, g.node("Div", x, three)):
        g.case("Sub", g.node("Mul", value, three), x)
    wide = data.astype(np.float32)
    thirds = [(wide / 3).astype(np.float16).astype(np.float32), wide / 3]
    for result, value in zip(fr.compile(g.model()).run(g.feeds).values(), thirds, strict=True):
        assert_same_values(result, (value * 3 - wide).astype(np.float16))
