import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.ir import elementwise as ew
from ferrule.kernels.convolutions import winograd_1d
from ferrule.kernels.tiling import choose_tile
from ferrule.target import NAMED_TARGETS
from support.graphs import assert_close, check, draw, module_of, weights
from support.stages import kernels
from support.targets import NARROW, NATIVE, TINY_CACHES, on

AVX2 = NAMED_TARGETS["x86-64-v3"]


def layer(x, filters, taps, dilation=1, padding=None):
    padding = (taps - 1) * dilation // 2 if padding is None else padding
    window = ops.Window.of((taps,), dilations=(dilation,), padding=padding)
    return ops.conv(x, weights(filters, x.shape[1], taps), window) + weights(filters, 1)


def leaky(x):
    return ir.where(x < 0, x * 0.1, x)


def test_open_sizes_with_work_fused_on_both_sides():
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 48, ir.Symbol("length")))
    # The activation isn't 0 at 0, so it would show if it were applied to the padding.
    module = module_of([x], layer(ew.exp(x * 0.1), 48, 11, 3) + x)
    (kernel, *_) = kernels(module)
    assert {"exp", "winograd_conv1d", "add"} <= set(kernel)
    sizes = [(1, 1), (1, 14), (1, 15), (1, 16), (3, 37), (2, 700), (0, 5)]
    check(module, *({"n": n, "length": length} for n, length in sizes))


@pytest.mark.slow
@pytest.mark.parametrize(("taps", "target"), [(2, NATIVE), (5, TINY_CACHES), (12, NARROW)])
def test_every_transform_on_ragged_sizes(taps, target, monkeypatch):
    transforms = winograd_1d.transforms_for(taps)
    remaining = list(transforms)

    def forced(target, dtype, output, *_):
        return winograd_1d.Choice(remaining.pop(), choose_tile(target, dtype, 16, output[-1]))

    monkeypatch.setattr(winograd_1d, "choose_transform", forced)
    x = ir.tensor("x", ir.f32, (2, 19, 83))
    layers = [layer(x, 21 + i, taps, 1 + i % 3, padding=5 * i) for i in range(len(transforms))]
    check(module_of([x], *layers), target=target)
    assert not remaining


@pytest.mark.slow
@on(NATIVE)
def test_windows_along_one_axis_of_an_image(target):
    x = ir.tensor("x", ir.f32, (2, 96, 49, 51))
    across = ops.Window.of((1, 7)).replace(before=(0, 3), after=(0, 1))
    down = ops.Window.of((7, 1), dilations=(2, 1)).replace(before=(6, 0), after=(4, 0))
    module = module_of([x], *(ops.conv(x, weights(96, 96, *w.sizes), w) for w in (across, down)))
    assert sum("winograd_conv1d" in kernel for kernel in kernels(module)) == 2
    check(module, target=target)


@pytest.mark.slow
def test_signals_stay_apart_and_bits_do_not_depend_on_threads():
    x = ir.tensor("x", ir.f32, (3, 40, ir.Symbol("length")))
    module = module_of([x], layer(leaky(x), 264, 7))
    assert any("winograd_conv1d" in kernel for kernel in kernels(module))
    model = fr.compile(module)
    for length in (9, 300):
        data = draw((3, 40, length))
        model.threads = 1
        expected = model(data)
        data[[0, 2]] = np.nan
        for model.threads in (2, 5):
            np.testing.assert_array_equal(model(data)[1], expected[1])


@pytest.mark.slow
def test_the_error_of_the_largest_transform():
    x, weight = ir.tensor("x", ir.f32, (1, 256, 600)), draw((64, 256, 11))
    data = draw(x.shape)
    exact = ops.Conv(ops.Window.of((11,))).evaluate(data.astype(float), weight.astype(float))
    module = module_of([x], ops.conv(x, ir.constant(weight)))
    assert any("winograd_conv1d" in kernel for kernel in kernels(module))
    assert_close(fr.compile(module)(data), exact.astype(np.float32), 1e-5)


@pytest.mark.parametrize(
    ("length", "channels", "taps", "expected"),
    [
        (10000, 128, 3, (4, 3, 1)),
        (10000, 128, 5, (4, 5, 1)),
        (10000, 128, 7, (4, 7, 1)),
        (10000, 128, 11, (5, 6, 2)),
        (2, 512, 3, None),
        (10000, 1, 64, None),
        (10000, 128, 1, None),
    ],
)
def test_the_transform_follows_time_and_error(length, channels, taps, expected):
    window = ops.Window.of((taps,))
    choice = winograd_1d.choose_transform(AVX2, ir.f32, (1, length, 128), channels, window)
    found = choice and choice.transform
    assert (found and (found.outputs, found.taps, found.segments)) == expected
