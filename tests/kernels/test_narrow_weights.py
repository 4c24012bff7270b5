"""Products and lookups whose weights stay narrow, against NumPy on the weights as floats."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, pipeline
from ferrule.ir import dtypes as d
from ferrule.passes import PassContext
from support.graphs import assert_close, check, draw, module_of, run
from support.narrow_weights import (
    ROWS,
    bfloat16_case,
    blockwise_module,
    blockwise_results,
    float_module,
    quantized,
)
from support.stages import after, kernels
from support.targets import BASELINE, NATIVE, PORTABLE, TINY_CACHES, on


def stored_bytes(module, target=NATIVE):
    nodes = ir.post_order(after("fuse", module, target))
    return sum(data.array.nbytes for data in {n.data for n in nodes if isinstance(n, ir.Constant)})


@on(
    TINY_CACHES,
    pytest.param(BASELINE, marks=pytest.mark.slow),
    pytest.param(PORTABLE, marks=pytest.mark.slow),
)
def test_float_activations(target):
    module = float_module()
    assert all("encoded_matmul" in kernel for kernel in kernels(module, target))
    check(module, *({"m": m} for m in ROWS), tolerance=3e-6, target=target)


@on(NATIVE, pytest.param(BASELINE, marks=pytest.mark.slow), PORTABLE)
def test_int8_activations(target):
    model = fr.compile(blockwise_module(), target=target)
    for rows in ROWS:
        x = draw((rows, model.inputs[0].shape[1]))
        for actual, expected in zip(model(x), blockwise_results(x), strict=True):
            assert_close(actual, expected, 3e-6)


def test_int8_activations_keep_zeros_and_pass_nan_on():
    x = ir.tensor("x", ir.f32, (4, 64))
    product = ops.matmul(x, quantized(d.u4, 64, 16, 32), int8_activations=True)
    data = np.zeros((4, 64), np.float32)
    data[1, 3], data[2, 40], data[3] = np.nan, np.inf, 1e-42
    y = fr.compile(module_of([x], product))(data)
    assert not y[[0, 3]].any()
    assert np.isnan(y[1:3]).all()


def test_weights_take_no_more_room_than_their_levels_and_scales():
    x, ids = ir.tensor("x", ir.f32, (ir.Symbol("m"), 256)), ir.tensor("ids", ir.i64, (5,))
    for dtype, bits in ((d.i4, 4), (d.u2, 2), (d.i8, 8)):
        weight = quantized(dtype, 256, 128, 32, zeros=False)
        rows = ops.gather(ops.transpose(weight, (1, 0)), ids)
        for params, results in (([x], [ops.matmul(x, weight)]), ([ids], [rows])):
            assert stored_bytes(module_of(params, *results)) < 256 * 128 * (bits + 1.1) / 8


@pytest.mark.parametrize("dtype", [d.f32, d.bf16, d.u4], ids=str)
def test_a_tied_table_is_stored_once(dtype):
    ids = ir.tensor("ids", ir.i64, (2, ir.Symbol("n")))
    if dtype is d.u4:
        head = quantized(dtype, 96, 250, 32)
        table = ops.transpose(head, (1, 0))
    else:
        data = draw((250, 96)).astype(dtype.numpy).astype(np.float32)
        table, head = ir.constant(data), ir.constant(data.T)
    rows = ops.gather(table, ids)
    module = module_of([ids], rows, ops.matmul(rows, head))
    assert stored_bytes(module) < 1.1 * 250 * 96 * (dtype.bits + 1.3) / 8
    check(module, [np.array([[0, 249, -1], [17, 16, 15]])], [np.array([[3], [4]])])


def test_a_product_of_constants_is_folded():
    product = ops.matmul(ir.constant(draw((2, 32))), quantized(d.u4, 32, 5, 16))
    assert kernels(module_of([], product)) == [["copy"]]


def test_gradients_reach_the_scales():
    weight, x = quantized(d.u4, 32, 5, 16), ir.tensor("x", ir.f32, (2, 32))
    levels, scale, zero = weight.args
    scale, data = ir.tensor("scale", ir.f32, scale.shape), draw(x.shape)
    product = ops.matmul(x, weight.replace(args=(levels, scale, zero)), int8_activations=True)
    _, for_x, for_scale = fr.compile(fr.grad(module_of([x, scale], product)))(data, draw((2, 5)))
    steps = levels.array.astype(np.float32).reshape(2, 16, 5) - zero.array[:, None].astype(int)
    sums = (steps * draw((2, 5))[:, None]).sum(-1).reshape(32)
    assert_close(for_x, np.float32([sums, sums]))
    assert_close(for_scale, np.float32(np.einsum("bk,bkn->bn", data.sum(0).reshape(2, 16), steps)))


def test_tables_that_only_look_alike_are_both_kept():
    ids, data = ir.tensor("ids", ir.i64, (3,)), draw((40, 24))
    other = data.copy()
    other[-1, -1] += 1
    rows = ops.gather(ir.constant(data), ids)
    narrow = [
        ops.gather(ops.transpose(quantized(d.i4, 40, 40, 16), (1, 0)), ids),
        ops.gather(ir.cast(ir.constant(data, d.f16), ir.f32), ids),
        ops.gather(quantized(d.u4, 40, 40, 16), ids),
    ]
    module = module_of([ids], rows, ops.matmul(rows, ir.constant(other.T)), *narrow)
    check(module, [np.array([0, 39, 7])])


@pytest.mark.parametrize("columns", [64, 80, 131])
def test_few_rows_write_each_column_once_if_the_streams_of_panels_are_uneven(columns):
    x = ir.tensor("x", ir.f32, (2, 50))
    weight = ir.cast(ir.constant(draw((50, columns)).astype(np.float16)), ir.f32)
    module = module_of([x], ops.matmul(x, weight) + ir.constant(draw((2, columns))))
    assert all("encoded_matmul" in kernel for kernel in kernels(module, NATIVE))
    check(module, [draw((2, 50))], tolerance=3e-6)


def test_lossless_narrowing_halves_weights_and_keeps_every_bit():
    x = ir.tensor("x", ir.f32, (ir.Symbol("m"), 151))
    exact = [draw((151, 100)).astype(t.numpy).astype(np.float32) for t in (d.f16, d.bf16)]
    module = module_of([x], *(ops.matmul(x, ir.constant(weight)) for weight in exact))
    assert stored_bytes(module) < 1.3 * sum(weight.nbytes for weight in exact) / 2
    narrow = fr.compile(module)
    with PassContext(disabled=["narrow_weights"]):
        wide = fr.compile(module)
    for rows in ROWS:
        data = [draw((rows, 151))]
        for actual, expected in zip(run(narrow, data), run(wide, data), strict=True):
            np.testing.assert_array_equal(actual, expected)


def test_bfloat16_precision_changes_nothing_without_instructions():
    module, _ = bfloat16_case()
    with pytest.raises(fr.FerruleError, match="precision must be 'float32' or 'bfloat16'"):
        fr.compile(module, precision="half")
    lowered = [
        PassContext(PORTABLE, precision=precision).run(module, pipeline.to_kernels(module))
        for precision in ("float32", "bfloat16")
    ]
    fr.assert_structural_equal(*lowered)


def test_a_scale_is_not_folded_into_exact_halves_and_one_odd_weight_keeps_floats():
    x, data = ir.tensor("x", ir.f32, (1, 128)), draw((128, 128)).astype(d.bf16.numpy)
    scaled = module_of([x], ops.matmul(x, ir.constant(data, ir.f32)) * 0.3)
    assert stored_bytes(scaled) < 1.2 * data.nbytes
    odd = data.astype(np.float32)
    odd[-1, -1] = 0.1
    assert stored_bytes(module_of([x], ops.matmul(x, ir.constant(odd)))) >= odd.nbytes
