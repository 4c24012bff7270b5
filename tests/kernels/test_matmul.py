import numpy as np

import ferrule as fr
from ferrule import ir, ops
from support.graphs import assert_close, check, draw, inputs_for, module_of, run, weights
from support.targets import NARROW, NATIVE, PORTABLE, TINY_CACHES, on


@on(NATIVE, TINY_CACHES, NARROW, PORTABLE)
def test_ragged_rows_columns_and_depth(target):
    sizes = [
        (1, 7, 5),
        (2, 33, 130),
        (13, 1, 64),
        (49, 130, 24),
        (100, 70, 81),
        (3, 0, 4),
        (0, 3, 4),
    ]
    xs = [ir.tensor(f"x{i}", ir.f32, (m, k)) for i, (m, k, _) in enumerate(sizes)]
    ys = [
        ops.relu(ops.matmul(x, weights(k, n)) + weights(n))
        for x, (_, k, n) in zip(xs, sizes, strict=True)
    ]
    check(module_of(xs, *ys), target=target)


@on(NATIVE, TINY_CACHES, NARROW)
def test_every_size_open(target):
    m, k, n = map(ir.Symbol, "mkn")
    a, b = ir.tensor("a", ir.f32, (m, k)), ir.tensor("b", ir.f32, (k, n))
    sizes = [(m, 19, 70) for m in range(15)] + [(7, 0, 3), (64, 150, 1), (131, 97, 129), (5, 5, 0)]
    feeds = [dict(zip("mkn", size, strict=True)) for size in sizes]
    check(module_of([a, b], ops.gelu(ops.matmul(a, b))), *feeds, target=target)


def test_batches_broadcast_and_views_are_read_by_stride():
    a, b = ir.tensor("a", ir.f32, (2, 1, 9, 20)), ir.tensor("b", ir.f32, (3, 17, 20))
    v = ir.tensor("v", ir.f32, (20,))
    columns = ops.transpose(b, (0, 2, 1))
    results = (
        ops.matmul(a, columns),
        ops.matmul(ops.transpose(a, (0, 1, 3, 2)), weights(9, 5)),
        ops.matmul(ops.slice_axis(b, 2, 18, 9, -2), weights(9, 33)),
        ops.matmul(v, columns),
        ops.matmul(a, v),
    )
    check(module_of([a, b, v], *results))


def test_other_dtypes():
    xs = [ir.tensor(dtype.name, dtype, (5, 11)) for dtype in (ir.f64, ir.i32, ir.i64)]
    check(module_of(xs, *(ops.matmul(x, ops.transpose(x, (1, 0))) for x in xs)), tolerance=1e-14)


def test_bits_depend_on_neither_threads_nor_blocking():
    x = ir.tensor("x", ir.f32, (200, 300))
    module = module_of([x], ops.matmul(x, weights(300, 200)))
    arrays = inputs_for(module)
    options = ({"threads": 1}, {"threads": 3}, {"threads": 2, "target": TINY_CACHES})
    first, *others = (run(fr.compile(module, **chosen), arrays)[0] for chosen in options)
    assert_close(first, arrays[0] @ draw((300, 200), seed=1))
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_products_with_a_vector():
    depth = ir.Symbol("k")
    row, matrices = ir.tensor("row", ir.f32, (1, depth)), ir.tensor("b", ir.f32, (2, depth, 21))
    tall = ir.tensor("tall", ir.f32, (19, depth))
    column, flipped = ops.transpose(row, (1, 0)), ops.transpose(matrices, (0, 2, 1))
    pairs = [(row, matrices), (row, ops.transpose(tall, (1, 0))), (tall, column), (flipped, column)]
    module = module_of([row, matrices, tall], *(ops.matmul(a, b) for a, b in pairs))
    check(module, {"k": 0}, {"k": 5}, {"k": 300})


def test_a_few_rows_by_a_fed_matrix_that_is_transposed():
    a, b = ir.tensor("a", ir.f32, (5, 37)), ir.tensor("b", ir.f32, (70, 37))
    check(module_of([a, b], ops.matmul(a, ops.transpose(b, (1, 0))) + 1))


def test_shallow_products_with_wide_rows():
    a, b = ir.tensor("a", ir.f32, (2, ir.Symbol("n"), 3)), ir.tensor("b", ir.f32, (259, 3))
    products = ops.matmul(a, ops.transpose(b, (1, 0))), ops.matmul(a, weights(2, 3, 256))
    check(module_of([a, b], *products), {"n": 1}, {"n": 7})
