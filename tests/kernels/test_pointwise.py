"""Pointwise convolutions of images that are enlarged, concatenated, or scaled by channel."""

import pytest

from ferrule import ir, ops
from support.graphs import check, module_of, weights
from support.stages import kernels
from support.targets import NARROW, PORTABLE, on


def pointwise(filters, *parts):
    x = ops.concat(parts, 1)
    y = ops.conv(x, weights(filters, x.shape[1], 1, 1)) + weights(filters, 1, 1)
    return y * ops.sigmoid(y)


def doubled(x):
    for axis in (3, 2):
        x = ops.gather(x, ops.iota(2 * x.shape[axis]) // 2, axis)
    return x


def pyramid(n, h, w):
    """A stage that joins slices and an input of another layout, and then a level of a pyramid."""
    coarse = ir.tensor("coarse", ir.f32, (n, 12, h, w))
    first = pointwise(32, coarse)
    halves = [ops.slice_axis(first, 1, start, 16) for start in (16, 0)]
    stage = pointwise(21, *halves, coarse)
    fine = pointwise(16, doubled(first))
    return module_of([coarse], pointwise(70, fine, doubled(stage), fine * 2))


def excited(n, h, w):
    x = ir.tensor("x", ir.f32, (n, 12, h, w))
    y = ops.conv(x, weights(20, 12, 1, 2))
    return module_of([x], pointwise(5, ops.sigmoid(ops.mean(y, [2, 3], keep=True)) * y))


def test_nothing_is_joined_or_enlarged_in_memory():
    found = kernels(pyramid(1, 5, 7))
    assert not any("concat" in kernel for kernel in found)
    assert sum("joined_matmul" in kernel for kernel in found) == 2
    assert found[-2].count("gather") == 2
    assert "silu" in found[-2]


def test_many_narrow_parts_are_copied():
    x = ir.tensor("x", ir.f32, (1, 2, 4, 4))
    assert any("concat" in k for k in kernels(module_of([x], pointwise(8, x, x + 1, x + 2))))


def test_a_scale_by_channel_goes_to_the_weights_of_a_large_image():
    assert not any("panels" in kernel for kernel in kernels(excited(1, 2, 3)))
    module = excited(*map(ir.Symbol, "nhw"))
    assert any({"multiply", "panels"} <= set(kernel) for kernel in kernels(module))
    check(module, {"n": 1, "h": 1, "w": 2}, {"n": 3, "h": 7, "w": 9})


def test_fixed_sizes():
    check(pyramid(2, 5, 7))


@pytest.mark.slow
@pytest.mark.exhaustive
@on(NARROW, PORTABLE)
def test_open_sizes(target):
    sizes = [(1, 1, 1), (3, 9, 4), (0, 2, 2)]
    feeds = (dict(zip("nhw", size, strict=True)) for size in sizes)
    check(pyramid(*map(ir.Symbol, "nhw")), *feeds, target=target)
