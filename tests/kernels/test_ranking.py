import numpy as np
import pytest

from ferrule import ir
from ferrule.ops.ordering import arg_extreme, ranking
from support.graphs import check, draw, module_of
from support.targets import NATIVE, PORTABLE, on


def awkward_rows(length, dtype=np.float32):
    """Random, sorted, tied and extreme values, and for floats few and many NaNs and both zeros."""
    rng = np.random.default_rng(length)
    if np.dtype(dtype).kind == "f":
        spread, low, high = draw((length,), dtype), -np.inf, np.inf
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        spread = rng.integers(low, high, length, dtype)
    rows = [spread, np.sort(spread), np.sort(spread)[::-1], rng.integers(0, 3, length)]
    rows += [np.full(length, value, dtype) for value in (low, high)]
    rows += [np.where(rng.random(length) < 0.98, row, spread) for row in rows[-2:]]
    if np.dtype(dtype).kind == "f":
        rows += [np.where(rng.random(length) < share, np.nan, spread) for share in (0.02, 0.98)]
        rows += [rng.choice([0.0, -0.0, np.nan, -np.nan], length)]
    return np.stack([row.astype(dtype) for row in rows])


@on(NATIVE, PORTABLE)
def test_any_count_of_any_length(target):
    x, k = ir.tensor("x", ir.f32, (11, ir.Symbol("n"))), ir.tensor("k", ir.f32, (ir.Symbol("k"),))
    results = (ranking(x, 1, k.shape[0], descending=d) for d in (False, True))
    sizes = [(n, c) for n in (0, 1, 9, 33, 70, 190, 2001) for c in {0, 1, 7, 50, 400, n} if c <= n]
    feeds = ([awkward_rows(n), draw((count,))] for n, count in sizes)
    check(module_of([x, k], *results), *feeds, target=target)


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("dtype", [ir.f64, ir.i64, ir.dtypes.u64, ir.dtypes.u32, ir.dtypes.i8])
def test_other_dtypes(dtype):
    data = awkward_rows(1500, dtype.numpy)
    x = ir.tensor("x", dtype, data.shape)
    results = (ranking(x, 1, 250, descending=True), ranking(x, 0, 2), arg_extreme(x, 1))
    check(module_of([x], *results), [data])


@pytest.mark.slow
@on(NATIVE, PORTABLE)
def test_a_few_of_short_or_strided_rows(target):
    x, y = ir.tensor("x", ir.f32, (11, 13)), ir.tensor("y", ir.f32, (150, 11))
    results = [ranking(x, 1, count, descending=count == 3) for count in (1, 3, 8)]
    results += [ranking(y, 0, count, descending=count == 2) for count in (2, 5, 20)]
    check(module_of([x, y], *results), [awkward_rows(13), awkward_rows(150).T], target=target)


@pytest.mark.slow
@on(NATIVE, PORTABLE)
def test_extremes_along_and_across_rows(target):
    n = ir.Symbol("n")
    x, y = ir.tensor("x", ir.f32, (11, n)), ir.tensor("y", ir.f32, (n, 11))
    results = [arg_extreme(v, a, largest=big) for v, a in ((x, 1), (y, 0)) for big in (False, True)]
    feeds = ([awkward_rows(n), awkward_rows(n).T] for n in (1, 7, 8, 16, 21, 300))
    check(module_of([x, y], *results), *feeds, target=target)
