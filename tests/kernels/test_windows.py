import random

import numpy as np
import pytest

from ferrule import ir, ops
from ferrule.rewrite import PassContext
from support.graphs import check, draw, module_of, weights
from support.targets import NARROW, NATIVE, PORTABLE, TINY_CACHES, on


def random_window(rng, rank):
    def each(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    return ops.Window(
        each(1, 2, 3, 3, 4), each(1, 1, 2, 3), each(1, 1, 2), each(0, 1, 2), each(0, 1, 3)
    )


def random_input(rng, name, window, channels):
    spatial = [window.reach(axis) + rng.randrange(20 // window.rank) for axis in range(window.rank)]
    return ir.tensor(name, ir.f32, (rng.choice((1, 2)), channels, *spatial))


def convolutions(seed, layers):
    rng, xs, ys = random.Random(seed), [], []
    for groups, channels, filters in layers:
        window = random_window(rng, rng.choice((1, 2, 2, 3)))
        xs.append(random_input(rng, f"x{len(xs)}", window, groups * channels))
        y = ops.conv(
            -xs[-1], weights(groups * filters, channels, *window.sizes), window, groups=groups
        )
        ys.append(ops.relu(y + weights(groups * filters, *[1] * window.rank)))
    return module_of(xs, *ys)


LAYERS = [
    (1, 1, 8),
    (1, 3, 17),
    (1, 33, 70),
    (2, 32, 5),
    (3, 2, 16),
    (16, 1, 1),
    (19, 1, 1),
    (5, 1, 3),
]


@pytest.mark.parametrize(
    ("seed", "target"), list(enumerate((NATIVE, TINY_CACHES, NARROW, PORTABLE)))
)
def test_convolutions(seed, target):
    check(convolutions(seed, LAYERS), target=target)


def test_the_generic_lowering_of_a_convolution():
    with PassContext(disabled={"choose_layouts", "select_kernels"}):
        check(convolutions(7, LAYERS))


@on(NATIVE, NARROW)
@pytest.mark.slow
def test_open_batch_height_and_width(target):
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 35, ir.Symbol("h"), ir.Symbol("w")))
    same, halving = (
        ops.Window.of((3, 3), padding=1),
        ops.Window.of((3, 3), strides=(2, 2), padding=1),
    )
    results = (
        ops.conv(x, weights(20, 35, 3, 3), halving),
        *(ops.conv(image, weights(35, 1, 3, 3), same, groups=35) for image in (x, -x)),
        *(ops.max_pool(image, halving) for image in (x, -x)),
        *(ops.average_pool(image, same) for image in (x, -x)),
    )
    sizes = [(1, 1, 1), (2, 5, 8), (1, 9, 17), (1, 2, 35), (0, 4, 4)]
    check(
        module_of([x], *results), *(dict(zip("nhw", s, strict=True)) for s in sizes), target=target
    )


def test_a_last_tile_that_moves_back_and_one_place_an_image():
    """The counts of places are primes, so that no height of tile divides them."""
    sizes = [(1, 16, 1, 1009), (1, 600, 1, 557), (ir.Symbol("n"), 24, 1, 1)]
    xs = [ir.tensor(f"x{i}", ir.f32, shape) for i, shape in enumerate(sizes)]
    windows = ops.Window.of((1, 3), padding=1), ops.Window.of((1, 1)), ops.Window.of((1, 1))
    ys = [
        ops.relu(ops.conv(x, weights(70, x.shape[1], *window.sizes), window))
        for x, window in zip(xs, windows, strict=True)
    ]
    check(module_of(xs, *ys), {"n": 1}, {"n": 4}, {"n": 5})


@pytest.mark.parametrize("seed", range(3))
def test_channels_stay_apart_in_rows_of_any_open_width(seed):
    rng, channels = random.Random(seed), (7, 112, 180)[seed]
    window = random_window(rng, 2)
    x = ir.tensor("x", ir.f32, (1, channels, window.reach(0) + 1, ir.Symbol("w")))
    y = ops.conv(-x, weights(channels, 1, *window.sizes), window, groups=channels)
    widths = [{"w": window.reach(1) + more} for more in (0, 1, 7, 8, 9, 26, 50)]
    check(module_of([x], y + weights(channels, 1, 1)), *widths)


@pytest.mark.parametrize("disabled", [(), ("choose_layouts",)])
def test_pooling(disabled):
    rng, xs, ys = random.Random(3), [], []
    for rank, channels in ((1, 3), (2, 16), (2, 21), (3, 2)):
        window = random_window(rng, rank)
        xs.append(random_input(rng, f"x{len(xs)}", window, channels))
        ys += [ops.max_pool(-xs[-1], window), ops.average_pool(-xs[-1], window, counted=window)]
    with PassContext(disabled=disabled):
        check(module_of(xs, *ys))


@on(NATIVE, NARROW)
@pytest.mark.slow
def test_wide_inputs_keep_their_channels_first(target):
    rng, xs, ys = random.Random(target.vector_bytes), [], []
    for rank, groups, channels, filters in ((2, 1, 1, 1), (2, 3, 2, 5), (1, 1, 9, 0), (3, 1, 2, 0)):
        window = random_window(rng, rank)
        outer = [window.reach(axis) + rng.randrange(4, 20) for axis in range(rank - 1)]
        x = ir.tensor(f"x{len(xs)}", ir.f32, (2, groups * channels, *outer, ir.Symbol("w")))
        xs.append(x)
        ys.append(
            ops.average_pool(x, window, counted=window) if filters else ops.max_pool(x, window)
        )
        if filters:
            taps = weights(groups * filters, channels, *window.sizes)
            ys.append(ops.relu(ops.conv(x, taps, window, groups=groups)))
    model = check(module_of(xs, *ys), *({"w": w} for w in (7, 16, 33, 100)), target=target)
    assert not any("transpose" in step.kernel for step in model.manifest.steps)


def test_a_nan_reaches_only_the_windows_that_hold_it():
    x, window = ir.tensor("x", ir.f32, (1, 32, 6, 6)), ops.Window.of((3, 3), padding=1)
    data = draw((1, 32, 6, 6))
    data[0, 3, 0, 0] = np.nan
    depthwise = ops.conv(x, weights(32, 1, 3, 3), window, groups=32)
    check(
        module_of(
            [x],
            ops.max_pool(x, window),
            depthwise,
            ops.conv(x, weights(8, 32, 3, 3), window.replace(strides=(2, 2))),
        ),
        [data],
    )


def test_a_tile_crosses_rows_and_images_of_open_size():
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 32, ir.Symbol("h", low=1), ir.Symbol("w", low=1)))
    window = ops.Window.of((3, 3), strides=(2, 2)).replace(before=(1, 1), after=(1, 1))
    sizes = [{"n": n, "h": h, "w": w} for n, h, w in [(9, 1, 1), (3, 5, 2), (2, 3, 9), (1, 9, 27)]]
    check(module_of([x], ops.conv(x, weights(16, 32, 3, 3), window)), *sizes)
