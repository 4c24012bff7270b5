import math

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, passes
from ferrule.ir import elementwise as ew
from support.graphs import check, draw, module_of, weights
from support.stages import after, kernels, operators

x = ir.tensor("x", ir.f32, (2, 3, 8))
image = ir.tensor("image", ir.f32, (1, 4, 6, 6))
first_row = ops.slice_axis(x, 1, 0, 1)
SAME = ops.Window.of((3, 3), padding=1)


def body_after(step, value):
    return step(module_of([x], value))["main"].body


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        (x * ir.constant(np.float32([1])), x),
        (x + 0, x + 0),
        (x - 0, x),
        (2 * x, x * 2),
        (x / 8, x * 0.125),
        (x / 3, x / 3),
        (x * 0, x * 0),
        (ew.power(x, 2), x * x),
        (x + ew.exp(ir.constant(np.float32(0))), x + 1),
        (x + ops.broadcast_to(first_row, x.shape), x + first_row),
        (ops.reshape(ops.reshape(x, (6, 8)), (48,)), ops.reshape(x, (48,))),
        (ops.transpose(ops.transpose(x, (1, 2, 0)), (2, 0, 1)), x),
        (ops.transpose(ops.reshape(x, (1, 48)), (1, 0)), ops.reshape(x, (48, 1))),
        (ir.cast(ir.cast(x, ir.i32), ir.f32), ir.cast(ir.cast(x, ir.i32), ir.f32)),
    ],
)
def test_simplify(before, expected):
    assert fr.structural_equal(body_after(passes.simplify_graph, before), expected)


def test_a_constant_far_larger_than_its_source_is_not_folded():
    huge = ops.full((2**20, 2**20), 1, ir.f32)
    assert operators(body_after(passes.fold_constants, huge))[-1] == "broadcast"


def test_equal_values_become_one_that_names_both_sources():
    with ir.located_at(ir.NodeSpan("Exp", "first", 0)):
        first = ew.exp(x)
    with ir.located_at(ir.NodeSpan("Exp", "second", 1)):
        second = ew.exp(x)
    a, b = body_after(passes.eliminate_common_subexpressions, first + second).args
    assert a is b
    assert [span.name for span in a.span] == ["first", "second"]


def test_unused_functions_are_dropped():
    used, unused = ir.function([x], ew.exp(x)), ir.function([x], ew.sin(x))
    module = ir.Module.of(
        ir.function([x], ops.call_function("used", used, x)), used=used, unused=unused
    )
    assert list(passes.eliminate_dead_code(module).functions) == ["used", "main"]


def batch_norm(value):
    variance = ir.constant(np.abs(draw((4,), seed=5)) + 0.1)
    return ir.unpack(
        ops.BatchNorm()(value, weights(4, seed=2), weights(4, seed=3), weights(4, seed=4), variance)
    )[0]


def test_batch_norm_folds_into_the_weights():
    layer = ops.conv(image, weights(4, 4, 3, 3), SAME) + weights(4, 1, 1)
    module = module_of([image], batch_norm(layer))
    assert operators(after("fold_scales", module)) == ["conv", "add"]
    data = draw(image.shape)
    plain = fr.compile(module_of([image], layer))(data)
    scale, bias, mean = (draw((4,), seed=seed)[:, None, None] for seed in (2, 3, 4))
    expected = (plain - mean) / np.sqrt(
        np.abs(draw((4,), seed=5))[:, None, None] + 0.1 + 1e-5
    ) * scale + bias
    np.testing.assert_allclose(fr.compile(module)(data), expected, atol=1e-4)


def test_scales_that_cannot_fold_stay():
    shared, other = (ops.conv(image, weights(4, 4, 3, 3, seed=seed), SAME) for seed in (1, 2))
    widening = ops.matmul(image, weights(6, 1)) * weights(5)
    module = module_of([image], shared * 3, shared, other * weights(6, 1), widening)
    assert operators(after("fold_scales", module)).count("multiply") == 3
    check(module)


def spelled_norm(axes, centered=True):
    deviation = x - ops.mean(x, axes, keep=True) if centered else x
    return deviation / ew.sqrt(ops.mean(ew.power(deviation, 2), axes, keep=True) + 1e-5)


@pytest.mark.parametrize(
    ("spelled", "recovered"),
    [
        (spelled_norm([2]), "normalize"),
        (spelled_norm([1, 2]), "normalize"),
        (spelled_norm([2], centered=False), "normalize"),
        (spelled_norm([1]), None),
        (x * (ew.erf(x / math.sqrt(2)) + 1) * 0.5, "gelu"),
        (0.5 * x * (1 + ew.erf(x * math.sqrt(0.5))), "gelu"),
        (x * (ew.erf(x / 1.5) + 1) * 0.5, None),
        (ew.sin(x) * (ew.erf(x / math.sqrt(2)) + 1) * 0.5, None),
        (x * 0.5 * (1 + ew.tanh(0.7978846 * (x + 0.044715 * ew.power(x, 3)))), "gelu_tanh"),
        (x * 0.5 * (1 + ew.tanh(0.7978846 * (x + 0.04 * ew.power(x, 3)))), None),
    ],
)
def test_recovery(spelled, recovered):
    module = module_of([x], spelled)
    found = {"normalize", "gelu", "gelu_tanh"} & set(operators(after("recover_composites", module)))
    assert found == ({recovered} - {None})
    check(module)


def test_layout_changes_only_at_the_edges():
    first = ops.relu(ops.conv(image, weights(16, 4, 3, 3), SAME))
    joined = ops.concat(
        [ops.max_pool(first, SAME), ops.conv(first, weights(16, 16, 1, 1)) + first], 1
    )
    module = module_of([image], ops.conv(joined, weights(2, 32, 3, 3)))
    assert operators(after("simplify_graph", module)).count("transpose") == 2


def test_a_diamond_of_elementwise_work_is_an_epilogue():
    product = ops.matmul(x, weights(8, 8)) + weights(8)
    (kernel,) = kernels(module_of([x], product * ops.sigmoid(product) + x))
    assert kernel.count("add") == 2


def test_work_that_is_shared_or_broadcast_is_stored():
    row = ir.tensor("row", ir.f32, (8,))
    shared = ew.sin(x)
    module = module_of([x, row], ops.softmax(shared), ops.normalize(shared), x * ew.exp(row))
    assert kernels(module) == [["sin"], ["softmax"], ["normalize"], ["exp"], ["multiply"]]


def test_a_view_is_stored_if_its_reshape_would_divide_by_an_open_size():
    h, w = ir.Symbol("h", low=1), ir.Symbol("w", low=1)
    grid = ir.tensor("grid", ir.f32, (3, h, w))
    cropped = ops.reshape(ops.slice_axis(grid, 2, 1, w - 1), (3, h * (w - 1)))
    module = module_of([grid], ew.exp(cropped))
    assert kernels(module) == [["slice"], ["reshape", "exp"]]
    check(module, {"h": 5, "w": 19}, {"h": 2, "w": 1})
    # Here the quotient and the remainder join up again.
    pixels = ir.tensor("pixels", ir.f32, (h, w, 3))
    planes = ops.reshape(ops.transpose(pixels, (2, 0, 1)), (3, h * w))
    assert len(kernels(module_of([pixels], ew.exp(planes)))) == 1


def test_equal_kernels_are_made_once_and_keep_their_own_weights():
    value = x
    for seed in range(4):
        value = ew.tanh(ops.matmul(value, weights(8, 8, seed=seed)))
    module = module_of([x], value)
    assert len(after("fuse", module).functions) <= 4
    check(module)


def test_results_that_are_inputs_constants_or_each_other():
    y = ew.exp(x)
    check(module_of([x], x, weights(3), y, y, ops.reshape(y, (48,))))


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    value = x
    for _ in range(1500):
        value = ew.sin(value) + value * 0.5
    assert max(map(len, kernels(module_of([x], value)))) < 100


def test_zeros_around_a_convolution_become_its_padding():
    x = ir.tensor("x", ir.f32, (1, 32, 5, 5))
    zeros, ones = (ops.pad(x, (0, 0, 1, 0), (0, 0, 2, 1), fill) for fill in (0, 1))
    module = module_of([x], *(ops.conv(y, weights(4, 32, 2, 2)) for y in (zeros, ones)))
    assert operators(after("simplify_graph", module)).count("pad") == 1
    check(module)
