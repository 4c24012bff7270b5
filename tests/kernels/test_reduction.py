import itertools

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.ops import Reducer
from ferrule.ops.ordering import arg_extreme
from support.graphs import check, draw, module_of
from support.targets import NARROW, NATIVE, PORTABLE, TINY_CACHES, on


@on(NATIVE, PORTABLE)
def test_every_choice_of_axes(target):
    x = ir.tensor("x", ir.f32, (3, 5, 83))
    choices = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]
    reducers = itertools.cycle((Reducer.SUM, Reducer.MAX, Reducer.MIN))
    check(module_of([x], *(ops.reduce(x, next(reducers), axes) for axes in choices)), target=target)


def test_other_dtypes_and_products():
    xs = [ir.tensor(dtype.name, dtype, (4, 21)) for dtype in (ir.f64, ir.i64, ir.dtypes.i8)]
    check(
        module_of(
            xs,
            *(
                ops.reduce(x, r, [axis])
                for x in xs
                for r, axis in zip(Reducer, (1, 0, 1, 1), strict=True)
            ),
        )
    )


@on(NATIVE, NARROW, PORTABLE)
def test_rows_of_open_length(target):
    x = ir.tensor("x", ir.f32, (ir.Symbol("rows"), ir.Symbol("n")))
    results = (
        ops.softmax(x),
        ops.softmax(x, 0),
        ops.softmax(x, log=True),
        ops.normalize(x),
        ops.normalize(x, centered=False),
        ops.reduce(x, Reducer.MAX, [1]),
        ops.reduce(x, Reducer.SUM, [0]),
    )
    feeds = [{"rows": 3, "n": n} for n in (0, 1, 7, 16, 17, 64, 79, 200)] + [{"rows": 300, "n": 33}]
    check(module_of([x], *results), *feeds, target=target)


def test_softmax_of_masked_and_non_finite_rows():
    data = draw((6, 20))
    data[0, 3:], data[1, 3:], data[2] = -np.inf, -3e38, -3e38
    data[3, 19], data[4], data[5] = np.nan, -np.inf, 1e4
    x = ir.tensor("x", ir.f32, data.shape)
    model = check(module_of([x], ops.softmax(x * 0.3)), [data])
    assert not model(data)[:2, 3:].any()


@pytest.mark.slow
def test_many_short_rows():
    x = ir.tensor("x", ir.f32, (2, ir.Symbol("n"), 3))
    data = draw((2, 301, 3))
    data[0, :4] = [[np.nan, 1, 2], [-np.inf, 0, 0], [-np.inf] * 3, [np.inf, 1, 1]]
    reduced = ops.reduce(x, Reducer.MAX, [2]), ops.reduce(x, Reducer.SUM, [0, 2])
    module = module_of([x], *reduced, ops.softmax(x), ops.softmax(x, log=True), arg_extreme(x, 2))
    check(module, [data], {"n": 1})


def test_columns_in_wide_strips():
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 1100))
    module = module_of([x], ops.reduce(x, Reducer.SUM, [0]))
    check(module, {"n": 0}, {"n": 3}, {"n": 300}, target=TINY_CACHES)


def test_a_small_variance_beside_a_large_mean():
    data = np.round(draw((2, 64)) * 3) + np.float32([[6000], [-9000]])
    x = ir.tensor("x", ir.f32, data.shape)
    check(module_of([x], ops.normalize(x)), [data])


@on(NATIVE, PORTABLE)
def test_long_sums_of_equal_values_do_not_drift(target):
    columns = ir.tensor("columns", ir.f32, (2, 300, 1000, 3))
    row = ir.tensor("row", ir.f32, (ir.Symbol("n"),))
    tall = ir.tensor("tall", ir.f32, (ir.Symbol("h"), ir.Symbol("w")))
    means = (
        ops.mean(columns, [1, 2]),
        ops.mean(columns),
        ops.mean(row),
        ops.mean(tall, [0]),
        ops.mean(tall),
        ops.normalize(row, epsilon=0, centered=False) * 0.7,
    )
    model = fr.compile(module_of([columns, row, tall], *means), target=target)
    shapes = (columns.shape, (2048 * 2048 + 5,), (200001, 5))
    for mean in model(*(np.full(shape, 0.7, np.float32) for shape in shapes)):
        np.testing.assert_allclose(mean, 0.7, rtol=1e-5)


def test_the_mean_of_a_flat_map_after_a_convolution():
    x = ir.tensor("x", ir.f32, (1, 1, 2048, 2048))
    weight = ir.constant(np.float32([0.7, -0.1]).reshape(2, 1, 1, 1))
    means = ops.mean(ops.conv(x, weight, ops.Window.of((1, 1))), [2, 3])
    model = fr.compile(module_of([x], means))
    np.testing.assert_allclose(model(np.ones(x.shape, np.float32)), [[0.7, -0.1]], rtol=1e-5)


def test_pieces_cover_everything_whatever_the_threads():
    rows, length = ir.Symbol("rows", typical=1000), ir.Symbol("n", typical=10000)
    x = ir.tensor("x", ir.f32, (rows, 2, length))
    sums = (ops.reduce(x, Reducer.SUM, axes) for axes in ([0], [2], [0, 2]))
    module = module_of([x], *sums, ops.reduce(x, Reducer.MAX, [0, 1]))
    sizes = [(0, 5), (5, 0), (1, 1), (128, 33), (129, 100), (3, 8192), (2, 17001)]
    model = check(module, *({"rows": rows, "n": n} for rows, n in sizes))
    data, model.threads = draw((300, 2, 9000)), 1
    alone, model.threads = model(data), 3
    for actual, expected in zip(model(data), alone, strict=True):
        np.testing.assert_array_equal(actual, expected)
