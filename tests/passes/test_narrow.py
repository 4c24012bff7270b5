"""Graphs of narrow dtypes: what is widened, what stays as bits, and what a user sees."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.core import structural_equal
from ferrule.ir import dtypes as d
from ferrule.passes import PassContext
from ferrule.passes.graph.narrow import widen_narrow_arithmetic
from ferrule.passes.loop.narrow import store_narrow_as_bits
from ferrule.pipeline import for_library
from support.graphs import draw, module_of, run
from support.narrow import NARROW, assert_same_values, bits, codes


def test_a_module_without_narrow_dtypes_is_left_alone():
    x = ir.tensor("x", ir.f32, (4, 4))
    module = module_of([x], ops.softmax(ops.matmul(x, x), 1))
    lowered = PassContext.current().run(module, for_library(module))
    assert widen_narrow_arithmetic(module) is module
    assert store_narrow_as_bits(lowered) is lowered


def test_arithmetic_is_widened_and_movement_is_not():
    x = ir.tensor("x", d.f16, (4, 4))
    moved = ops.pad(ops.transpose(x, (1, 0)), (1, 0), (0, 1))
    wide = ir.cast(ops.softmax(ir.cast(moved, ir.f32), 1), d.f16)
    result = widen_narrow_arithmetic(module_of([x], ops.softmax(moved, 1)))
    assert structural_equal(result, module_of([x], wide))


@pytest.mark.parametrize("dtype", [d.f16, d.bf16], ids=str)
def test_halves_are_rounded_only_by_casts_and_as_results(dtype):
    x, data = ir.tensor("x", dtype, (6, 20)), (draw((6, 20)) * 200).astype(dtype.numpy)
    moved = ops.concat([ops.transpose(x * x, (1, 0)), ops.transpose(x, (1, 0))], 0)
    rounded = ir.cast(ir.cast(x / 3, ir.f32), dtype)
    results = fr.compile(module_of([x], moved / 1024, rounded * 3, ir.cast(x / 3, ir.f32)))(data)
    wide = data.astype(np.float32)
    wanted = [
        (np.concatenate([(wide * wide).T, wide.T]) / 1024).astype(dtype.numpy),
        ((wide / 3).astype(dtype.numpy).astype(np.float32) * 3).astype(dtype.numpy),
        wide / 3,
    ]
    for result, expected in zip(results, wanted, strict=True):
        assert_same_values(result, expected)


def test_eight_bit_floats_are_rounded_after_each_operator():
    x, data = ir.tensor("x", d.f8e4m3fn, (40,)), draw((40,)).astype(d.f8e4m3fn.numpy)
    three = np.array(3, data.dtype)
    assert_same_values(fr.compile(module_of([x], x / 3 * x))(data), data / three * data)


@pytest.mark.parametrize("weights", ["linked", "file"])
def test_weights_keep_their_bits_and_dtypes(weights, tmp_path):
    order = ir.tensor("order", ir.i64, (ir.Symbol("n"),))
    tables = [np.resize(codes(dtype), 2**16) for dtype in NARROW]
    module = module_of([order], *(ops.gather(ir.constant(table), order) for table in tables))
    fr.compile(module, weights=weights).save(tmp_path / "model.so")
    model = fr.load(tmp_path / "model.so")
    assert [spec.dtype for spec in model.outputs] == [dtype.numpy for dtype in NARROW]
    for result, table in zip(model(np.arange(2**16)[::-1]), tables, strict=True):
        assert result.dtype == table.dtype
        np.testing.assert_array_equal(bits(result), bits(table)[::-1])


@pytest.mark.parametrize("dtype", [d.f16, d.f8e4m3fn, d.i4], ids=str)
def test_movement_keeps_every_bit(dtype):
    data = codes(dtype).reshape(-1, 4)
    x = ir.tensor("x", dtype, (ir.Symbol("n"), 4))
    joined = ops.concat([ops.transpose(x, (1, 0))] * 2, 0)
    padded = ops.pad(x, (0, 1), (0, 0), 3)
    results = fr.compile(module_of([x], joined, padded, ir.where(x < 0, -2, x)))(data)
    with np.errstate(invalid="ignore"):
        negative = data.astype(np.float32) < 0
    three, minus_two = bits(np.array([3, -2]).astype(dtype.numpy))
    wanted = [
        np.tile(bits(data).T, (2, 1)),
        np.pad(bits(data), ((0, 0), (1, 0)), constant_values=three),
        np.where(negative, minus_two, bits(data)),
    ]
    for result, expected in zip(results, wanted, strict=True):
        np.testing.assert_array_equal(bits(result), expected)


@pytest.mark.parametrize("dtype", [d.f16, d.bf16], ids=str)
def test_a_result_is_rounded_once_whether_folded_or_run(dtype):
    def graph(x):
        long_sum = ops.reduce(ops.reshape(x, (6000, 2)), ops.Reducer.SUM, [0])
        return [long_sum, ops.matmul(ops.transpose(x, (1, 0)), x), x / 3 * x + 0.1, ops.mean(x * 8)]

    # Sums of these are exact in f32, in any order, and far from it in 16 bits.
    data = np.abs(draw((600, 20), np.int8)).astype(dtype.numpy)
    wide, (three, tenth) = data.astype(np.float32), np.array([3, 0.1], dtype.numpy)
    wanted = [
        wide.reshape(-1, 2).sum(0),
        wide.T @ wide,
        wide / three.astype(np.float32) * wide + tenth.astype(np.float32),
        8 * wide.mean(),
    ]
    x = ir.tensor("x", dtype, data.shape)
    results = run(fr.compile(module_of([x], *graph(x), *graph(ir.constant(data)))), [data])
    with np.errstate(over="ignore"):
        for result, expected in zip(results, wanted * 2, strict=True):
            assert_same_values(result, np.asarray(expected).astype(dtype.numpy))


def test_half_precision_layers_are_the_f32_ones_rounded():
    def layers(x, dtype):
        weight = ir.constant(draw((16, 8, 3, 3), np.float16), dtype)
        window = ops.Window.of((3, 3))
        return [ops.conv(x, weight, window), ops.max_pool(x, window), ops.softmax(x, 3)]

    half, single = (ir.tensor(t.name, t, (1, 8, 9, 21)) for t in (d.f16, d.f32))
    data = draw(half.shape, np.float16)
    model = fr.compile(module_of([half, single], *layers(half, d.f16), *layers(single, d.f32)))
    results = model(data, data.astype(np.float32))
    for narrow, wide in zip(results[:3], results[3:], strict=True):
        assert_same_values(narrow, wide.astype(np.float16))


def test_a_loop_function_may_compute_on_narrow_scalars():
    x, y = ir.buffer("x", d.bf16, (37,)), ir.buffer("y", d.bf16, (37,), writable=True)
    b = ir.Builder()
    total = b.variable("total", ir.literal(0.5, d.bf16))
    with b.loop("i", 37) as i:
        b.store(total, (), total[()] + x[i])
        b.store(y, i, total[()])
    data = draw((37,)).astype(d.bf16.numpy)
    result = fr.compile(ir.Module.of(ir.LoopFunction((), (x, y), b.finish())))(data)
    assert_same_values(result, np.cumsum(np.insert(data, 0, 0.5), dtype=data.dtype)[1:])
