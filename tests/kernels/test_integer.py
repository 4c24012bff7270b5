import dataclasses

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.ir.dtypes import i8, u8
from ferrule.kernels.contractions.saturation import with_excess, without_excess
from ferrule.kernels.convolutions.winograd_integer import choose_integer_patch
from ferrule.kernels.products import DOT_U8
from ferrule.kernels.tiling import Tile
from ferrule.ops.quantization import center
from ferrule.tools.interpreter import interpret
from support.graphs import check, draw, module_of, run
from support.stages import after, kernels
from support.targets import BASELINE, NARROW, NATIVE, PORTABLE, on


def extreme_bytes(shape, dtype, seed=0):
    """Mostly the ends of the range, where products of pairs would saturate 16 bits."""
    rng = np.random.default_rng(seed)
    return rng.choice([dtype.lowest, dtype.highest, dtype.highest, 3, 100], shape).astype(
        dtype.numpy
    )


def centered(data, zero):
    return center(data, zero if isinstance(zero, ir.Expr) else ir.constant(zero, data.dtype))


@on(NATIVE, NARROW, BASELINE, PORTABLE)
@pytest.mark.parametrize(("left", "right"), [(u8, i8), (i8, u8)], ids=str)
def test_products_are_exact(left, right, target):
    a, zero = ir.tensor("a", left, (ir.Symbol("m"), 70)), ir.tensor("zero", left, ())
    x = ir.tensor("x", left, (1, 8, 7, 9))
    window = ops.Window.of((3, 3), strides=(1, 2), padding=1)

    def filters(*shape):
        return centered(ir.constant(extreme_bytes(shape, right, 1)), 0 if right is i8 else 9)

    results = (
        ops.matmul(centered(a, zero), filters(70, 37)),
        ops.conv(centered(ops.slice_axis(x, 1, 0, 3), 5), filters(18, 3, 3, 3), window),
        ops.conv(centered(x, 100), filters(6, 4, 3, 3), window, groups=2),
        ops.conv(centered(x, 7), filters(8, 1, 3, 3), window, groups=8),
    )
    module = module_of([a, zero, x], *results)
    assert not any({"matmul", "conv"} & set(kernel) for kernel in kernels(module, target))
    arrays = [extreme_bytes((15, 70), left), np.array(17, left.numpy), extreme_bytes(x.shape, left)]
    check(module, arrays, target=target)


def check_exact(params, results, arrays, target):
    module = module_of(params, *results)
    assert not any({"matmul", "conv"} & set(kernel) for kernel in kernels(module, target))
    check(module, *arrays, target=target)


@on(
    NATIVE,
    pytest.param(NARROW, marks=pytest.mark.slow),
    pytest.param(PORTABLE, marks=pytest.mark.slow),
)
def test_both_operands_may_be_fed(target):
    m, k = ir.Symbol("m"), ir.Symbol("k")
    types = {
        "a": (i8, (2, m, k)),
        "b": (u8, (2, k, 19)),
        "by_row": (i8, (2, m, 1)),
        "by_column": (u8, (1, 1, 19)),
        "x": (u8, (1, 6, 5, 5)),
        "w": (u8, (6, 3, 3, 3)),
        "by_filter": (u8, (6, 1, 1, 1)),
    }
    a, b, by_row, by_column, x, w, by_filter = params = [ir.tensor(n, *t) for n, t in types.items()]
    window = ops.Window.of((3, 3), padding=1)
    results = (
        ops.matmul(center(a, by_row), center(b, by_column)),
        ops.matmul(centered(ir.constant(extreme_bytes((3, 5), i8)), 4), centered(x, 9)),
        ops.conv(centered(x, 77), center(w, by_filter), window, groups=2),
        ops.conv(centered(x, 5), centered(ops.slice_axis(w, 1, 0, 1), 200), window, groups=6),
    )
    shapes = [[{m: 9, k: 11}.get(size, size) for size in param.shape] for param in params]
    arrays = [extreme_bytes(shape, p.dtype, 2) for shape, p in zip(shapes, params, strict=True)]
    check_exact(params, results, [arrays], target)


@on(NATIVE, pytest.param(NARROW, marks=pytest.mark.slow))
def test_small_groups_and_several_filters_a_channel(target):
    x, window = ir.tensor("x", u8, (1, 12, 5, 6)), ops.Window.of((3, 3), padding=1)
    results = [
        ops.conv(centered(x, 3), centered(ir.constant(weights), 9), window, groups=groups)
        for groups, filters in [(6, 12), (4, 36), (12, 24)]
        for weights in [extreme_bytes((filters, 12 // groups, 3, 3), u8, 1)]
    ]
    check_exact([x], results, [[extreme_bytes(x.shape, u8)]], target)


@pytest.mark.skipif("avx2" not in NARROW.features, reason="needs AVX2")
@on(NATIVE, pytest.param(NARROW, marks=pytest.mark.slow))
def test_winograd_is_exact(target):
    x = ir.tensor("x", u8, (1, 128, 27, ir.Symbol("width")))
    weights, window = extreme_bytes((120, 128, 3, 3), i8, 1), ops.Window.of((3, 3), padding=1)
    weights[0], weights[1], weights[2] = 127, -128, np.outer([1, -1, 1], [1, -1, 1]) * 127
    weights[:2, 100:] = 0
    y = ops.conv(centered(x, 200), centered(ir.constant(weights), 0), window)
    assert "integer_winograd_conv" in kernels(module_of([x], y), target)[-2]
    data = extreme_bytes((1, 128, 27, 10), u8)
    data[:, :, :6] = 255
    # These signs make the transformed inputs as large as they can be.
    data[:, :, 7:13, 3:9] = 255 * (np.outer(*[[1, 0, -1, 0, 1, 0]] * 2) > 0)
    check_exact([x], [y], [[data]], target)


def test_winograd_is_not_used_where_its_sums_could_wrap():
    weights = np.full((128, 128, 3, 3), 127, np.int8)
    choice = choose_integer_patch(NARROW, (1, 56, 56, 128), weights)
    assert choice is None or choice.patch != (4, 4)


def spread_bytes(shape, deviation):
    """Normal weights, with a few whole words that are as large as can be."""
    rng = np.random.default_rng(0)
    weights = np.clip(rng.normal(0, deviation, shape), -128, 127).astype(np.int8)
    weights[:8, 1], weights[-8:, -1] = 127, -128
    return weights


@pytest.mark.parametrize("words", [1, 2])
def test_weights_that_are_cut_back_cannot_saturate_and_lose_nothing(words):
    weights = np.stack([spread_bytes((24, 21), 60), spread_bytes((24, 21), 20)])
    kept, excess = without_excess(DOT_U8.pack(weights), 8, words)
    np.testing.assert_array_equal(with_excess(DOT_U8.unpack(kept), excess), weights)
    steps = DOT_U8.unpack(kept).swapaxes(1, 2).reshape(-1, words, 2, 2)
    for halves in (steps, excess.words.view(np.int8).astype(int).reshape(-1, 1, 2, 2)):
        assert 255 * halves.clip(min=0).sum((1, 3)).max() < 2**15
        assert 255 * halves.clip(max=0).sum((1, 3)).min() >= -(2**15)


@pytest.mark.skipif("avx2" not in NARROW.features, reason="needs AVX2")
def test_the_saturating_instruction_is_exact():
    target = dataclasses.replace(NARROW, l2_bytes=16384)  # The deepest products then have stages.
    a, x = ir.tensor("a", u8, (ir.Symbol("m"), 1032)), ir.tensor("x", u8, (1, 32, 5, 5))
    window, results = ops.Window.of((3, 3), padding=1, dilations=(1, 2)), []
    for deviation, groups in [(15, 1), (40, 2)]:
        results.append(
            ops.matmul(center(a, 7), center(ir.constant(spread_bytes((1032, 21), deviation)), 0))
        )
        filters = spread_bytes((288 // groups, 22), deviation).T.reshape(22, -1, 3, 3)
        results.append(
            ops.conv(center(x, 255), center(ir.constant(filters), 0), window, groups=groups)
        )
    selected = after("select_kernels", module_of([a, x], *results), target)
    tiles = [node for node in ir.post_order(selected) if isinstance(node, Tile)]
    assert {tile.instruction for tile in tiles} == {"dot_bounded", "dot_bounded_twice"}
    feeds = [
        [make(shape, u8) for shape in [(9, 1032), x.shape]]
        for make in (extreme_bytes, lambda shape, _: np.full(shape, 255, np.uint8))
    ]
    check_exact([a, x], results, feeds, target)


def quantize(x, scale, zero, dtype):
    return ops.quantize(x, ir.constant(scale, ir.f32), ir.constant(zero, dtype))


def dequantize(x, scale, zero):
    return ops.dequantize(x, ir.constant(scale, ir.f32), ir.constant(zero, x.dtype))


@on(NATIVE, NARROW, PORTABLE)
@pytest.mark.parametrize("dtype", [u8, i8], ids=str)
def test_quantising_alone_is_exact(dtype, target):
    data = np.float32([*np.arange(-300, 300) * 0.25, np.nan, np.inf, -np.inf, 1e30])
    x = ir.tensor("x", ir.f32, data.shape)
    results = (
        quantize(x, 0.5, 3, dtype),
        quantize(x, 0.3, 0, dtype),
        dequantize(quantize(x, 0.5, 11, dtype), 0.5, 11),
    )
    check(module_of([x], *results), [data], tolerance=0, target=target)


@on(NATIVE, PORTABLE)
def test_requantising_is_exact_at_ties(target):
    levels = np.arange(256, dtype=np.uint8)
    x, results, wanted = ir.tensor("x", u8, levels.shape), [], []
    for before, step, zero in np.float32([(5, 6, 0), (0.3, 0.6, 7), (7, 14, 128), (3, 3, 9)]):
        real, known = dequantize(x, before, zero), (levels - zero) * before
        for value, array in ((real, known), (ops.relu(real + real), np.maximum(2 * known, 0))):
            results.append(quantize(value, step, zero, u8))
            wanted.append(np.clip(np.rint(array / step) + zero, 0, 255).astype(np.uint8))
    actual = run(fr.compile(module_of([x], *results), target=target), [levels])
    np.testing.assert_array_equal(actual, wanted)
    assert actual[0][[3, 9, 15, 27, 51, 63]].tolist() == [2, 8, 12, 22, 42, 52]


@on(NATIVE, NARROW, PORTABLE)
def test_activations_of_bytes_are_one_table_each(target):
    params, results = [ir.tensor(f"x_{t}", t, (3, ir.Symbol("n"))) for t in (u8, i8)], []
    for x in params:
        real = dequantize(x, 0.05, 100)
        gate = dequantize(quantize(ops.sigmoid(real), 1 / 256, 0, x.dtype), 1 / 256, 0)
        results.append(quantize(real * gate, 0.01, 30, x.dtype))
    module = module_of(params, *results)
    names = [name for kernel in kernels(module, target) for name in kernel]
    assert names.count("look_up") + names.count("shuffle_table") == len(params)
    assert "sigmoid" not in names
    every = np.arange(3 * 2777).reshape(3, -1)
    check(module, [every.astype(x.dtype.numpy) for x in params], tolerance=0, target=target)


@on(NATIVE, NARROW)
@pytest.mark.parametrize("dtype", [u8, i8], ids=str)
def test_a_quantised_block_is_within_one_step(dtype, target):
    x = ir.tensor("x", dtype, (1, 32, 9, 9))
    value, window = dequantize(x, 0.02, 4), ops.Window.of((3, 3), padding=1)
    scales = np.linspace(1e-3, 3e-3, 32).reshape(32, 1, 1, 1)
    weight = dequantize(ir.constant(draw((32, 32, 3, 3), np.int8)), scales, 0)
    layer = quantize(
        ops.conv(value, weight, window) + ir.constant(draw((32, 1, 1))), 0.03, 60, dtype
    )
    summed = quantize(ops.relu(dequantize(layer, 0.03, 60) + value), 0.05, 1, dtype)
    module = module_of([x], summed, quantize(ops.max_pool(value, window), 0.02, 4, dtype))
    lowered = kernels(module, target)
    assert not any("winograd_conv" in kernel for kernel in lowered)
    # The product's scales are merged, and the sum's quantisation is exact.
    assert sum(kernel.count("divide") for kernel in lowered) == 1
    arrays = [extreme_bytes(x.shape, dtype)]
    pairs = zip(
        run(fr.compile(module, target=target), arrays), interpret(module, arrays), strict=True
    )
    for actual, expected in pairs:
        steps = np.abs(actual.astype(int) - expected)
        assert len(np.unique(expected)) > 1
        assert steps.max() <= 1
        assert steps.mean() < 0.01
