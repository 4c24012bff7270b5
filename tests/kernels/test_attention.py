import numpy as np
import pytest

from ferrule import ir, ops
from ferrule.ir import elementwise as ew
from support.graphs import check, draw, inputs_for, module_of
from support.stages import kernels
from support.targets import NARROW, NATIVE, PORTABLE, on


def heads(x, count):
    batch, length, width = x.shape
    return ops.transpose(ops.reshape(x, (batch, length, count, width // count)), (0, 2, 1, 3))


def flipped(x):
    return ops.move_axis(x, -1, -2)


@on(NATIVE, NARROW, PORTABLE)
@pytest.mark.slow
def test_heads_by_stride_with_open_lengths(target):
    b, m, n = map(ir.Symbol, "bmn")
    q, k, v = (
        ir.tensor(name, ir.f32, (b, *shape))
        for name, shape in (("q", (m, 60)), ("k", (n, 60)), ("v", (n, 21)))
    )
    mask = ir.tensor("mask", ir.f32, (b, 1, 1, n))
    scores = ops.matmul(heads(q, 3), flipped(heads(k, 3))) / 4.5 + mask
    module = module_of(
        [q, k, v, mask], ops.transpose(ops.matmul(ops.softmax(scores), heads(v, 3)), (0, 2, 1, 3))
    )
    assert len(kernels(module, target)) == 2
    sizes = [(1, 1, 1), (2, 7, 33), (1, 130, 16), (1, 1, 150), (1, 3, 0)]
    check(module, *(dict(zip("bmn", size, strict=True)) for size in sizes), target=target)


def guarded(weights):
    return ir.where(ew.isnan(weights), 0, weights)


SPELLINGS = {
    "scaled_operands": lambda q, k, v, add, keep: ops.matmul(
        guarded(ops.softmax(ops.matmul(q * 0.5, flipped(k) * 0.5) + add)), v
    ),
    "two_masks": lambda q, k, v, add, keep: ops.matmul(
        ops.softmax(add + ir.where(keep, ops.matmul(q, flipped(k)), -1e9)), v
    ),
    "dropping_mask": lambda q, k, v, add, keep: ops.matmul(
        ops.softmax(ir.where(keep, -np.inf, ops.matmul(q, flipped(k)) * 0.3)), v
    ),
    "merged_batches": lambda q, k, v, add, keep: ops.matmul(
        ops.reshape(
            ops.softmax(
                ops.reshape(
                    ops.matmul(*(ops.reshape(x, (6, *x.shape[2:])) for x in (q, flipped(k)))),
                    (2, 3, 20, 20),
                )
                + add
            ),
            (6, 20, 20),
        ),
        ops.reshape(v, (6, 20, 16)),
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_with_a_wholly_masked_row(name):
    params = [ir.tensor(name, ir.f32, (2, 3, 20, 16)) for name in "qkv"]
    params += [ir.tensor("add", ir.f32, (2, 1, 20, 20)), ir.tensor("keep", ir.boolean, (20, 20))]
    module = module_of(params, SPELLINGS[name](*params))
    assert "grouped_attention" in kernels(module)[-1]
    arrays = inputs_for(module)
    arrays[3][0, 0, 4], arrays[4][5], arrays[4][6] = -np.inf, True, False
    check(module, arrays)


def test_weights_that_are_also_a_result_are_computed_once():
    x = ir.tensor("x", ir.f32, (2, 9, 8))
    weights = ops.softmax(ops.matmul(x, flipped(x)))
    module = module_of([x], ops.matmul(weights, x), weights)
    assert not any("grouped_attention" in kernel for kernel in kernels(module))
    check(module, [draw((2, 9, 8))])


def repeated(x, times):
    batch, count, *rest = x.shape
    copies = ops.broadcast_to(
        ops.reshape(x, (batch, count, 1, *rest)), (batch, count, times, *rest)
    )
    return ops.reshape(copies, (batch, count * times, *rest))


def causal_mask(queries, keys, window, fill):
    behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
    return np.where((behind >= 0) & (behind < window), 0, fill).astype(np.float32)[None, None]


@on(NATIVE, PORTABLE)
def test_shared_keys_are_not_copied_and_hidden_ones_not_read(target):
    m, n = map(ir.Symbol, "mn")
    q = ir.tensor("q", ir.f32, (2, 10, m, 20))
    k, v = ir.tensor("k", ir.f32, (2, 2, n, 20)), ir.tensor("v", ir.f32, (2, 2, n, 43))
    mask = ir.tensor("mask", ir.f32, (1, 1, m, n))
    weights = ops.softmax(ops.matmul(q, flipped(repeated(k, 5))) * 0.25 + mask)
    module = module_of([q, k, v, mask], ops.matmul(weights, repeated(v, 5)))
    assert len(kernels(module, target)) == 2
    feeds = []
    for queries, keys, window, fill in [
        (1, 300, 300, -np.inf),
        (1, 300, 20, -np.inf),
        (1, 130, 0, np.finfo(np.float32).min),
        (1, 130, 0, -np.inf),
        (70, 90, 90, np.finfo(np.float32).min),
        (70, 200, 37, -np.inf),
        (30, 21, 21, np.finfo(np.float32).min),
    ]:
        feeds.append(inputs_for(module, m=queries, n=keys))
        feeds[-1][3] = causal_mask(queries, keys, window, fill)
    model = check(module, *feeds, {"m": 1, "n": 0}, target=target)

    for feed in (feeds[1], feeds[5]):
        expected = model(*feed)
        feed[2][:, :, :64] = np.nan
        np.testing.assert_array_equal(model(*feed), expected)


@pytest.mark.parametrize("dtype", [ir.f32, pytest.param(ir.f64, marks=pytest.mark.slow)], ids=str)
def test_few_queries_read_keys_and_values_in_either_order(dtype):
    n = ir.Symbol("n")
    q, k, v = (
        ir.tensor(name, dtype, (3, *shape))
        for name, shape in (("q", (2, 24)), ("k", (24, n)), ("v", (13, n)))
    )
    module = module_of([q, k, v], ops.matmul(ops.softmax(ops.matmul(q, k)), flipped(v)))
    model = check(module, {"n": 1}, {"n": 128}, {"n": 1001})
    arrays = inputs_for(module, n=1001)
    model.threads = 1
    alone = model(*arrays)
    model.threads = 3
    np.testing.assert_array_equal(model(*arrays), alone)
