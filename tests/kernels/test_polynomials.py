import functools
import itertools
import math

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.ir import elementwise as ew
from ferrule.tools.interpreter import interpret
from support.graphs import module_of
from support.targets import BASELINE, NATIVE, PORTABLE, on

EVERY_MAGNITUDE = np.arange(0, 2**32, 2**15 + 1, dtype=np.uint64).astype(np.uint32).view(np.float32)
QUARTER_TURNS = np.pi / 2 * np.unique(np.geomspace(1, 2**21, 20000).round())
SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 1e-45, -1e-45, 2**24, np.inf, -np.inf, np.nan]
X = np.concatenate(
    [EVERY_MAGNITUDE, np.linspace(-110, 110, 50001), QUARTER_TURNS, SPECIAL], dtype=np.float32
)
TINY = np.finfo(np.float32).tiny
ULPS = {
    **dict.fromkeys((ew.rint, ew.floor, ew.ceil, ew.trunc), 0),
    **dict.fromkeys((ew.exp, ew.log, ew.sin, ew.cos, ew.atan, ew.acos, ew.cosh), 2),
    **dict.fromkeys((ew.tanh, ew.erf, ew.log1p, ew.asin, ew.sinh, ew.asinh, ew.acosh, ew.atanh), 3),
    **dict.fromkeys((ops.sigmoid, ew.expm1, ew.tan), 4),
}


def silu(x):
    return ops.sigmoid(x) * x


FUNCTIONS = (*ULPS, ops.gelu, ops.gelu_tanh, silu)


@functools.cache
def computed(target):
    x = ir.tensor("x", ir.f32, X.shape)
    model = fr.compile(module_of([x], *(function(x) for function in FUNCTIONS)), target=target)
    return dict(zip(FUNCTIONS, model(X), strict=True))


@functools.cache
def exact(function):
    wide = ir.tensor("x", ir.f64, X.shape)
    with np.errstate(all="ignore"):
        (result,) = interpret(module_of([wide], function(wide)), [X.astype(np.float64)])
        return result.astype(np.float32)


@on(NATIVE, PORTABLE)
@pytest.mark.parametrize("function", ULPS, ids=lambda function: function.name)
def test_units_in_the_last_place(function, target):
    actual, expected = computed(target)[function], exact(function)
    flushed = 2 * TINY if function is ops.sigmoid else 2e-45
    np.testing.assert_allclose(actual, expected, rtol=ULPS[function] * 2.0**-23, atol=flushed)
    zeros = (X == 0) & (expected == 0)
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("function", [ops.gelu, ops.gelu_tanh])
def test_gelu(function):
    actual, defined = computed(NATIVE)[function], -np.inf != X
    np.testing.assert_allclose(actual[defined], exact(function)[defined], rtol=1e-6, atol=5e-7)


@on(NATIVE, PORTABLE)
def test_silu(target):
    actual, expected, usual = computed(target)[silu], exact(silu), np.isfinite(X) & (X > -87)
    ulps = 4 + np.maximum(-X[usual], 0) / (8 if target.has_fma else 1)
    errors = abs(actual[usual] - expected[usual])
    assert (errors <= ulps * 2.0**-23 * abs(expected[usual]) + 2e-45).all()
    np.testing.assert_allclose(actual[~usual], expected[~usual], rtol=0, atol=1e-35)


def test_powers():
    size = ir.Symbol("n")
    x, y = (ir.tensor(name, ir.f32, (size,)) for name in "xy")
    model = fr.compile(module_of([x, y], ew.power(x, y)))

    def compare(bases, exponents, ulps):
        bases, exponents = np.float32(bases), np.float32(exponents)
        actual = model(bases, exponents)
        expected = np.power(bases, exponents, dtype=np.float64).astype(np.float32)
        np.testing.assert_allclose(actual, expected, rtol=ulps * 2.0**-23, atol=ulps * 2e-45)
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(actual[numbers]), np.signbit(expected[numbers]))

    with np.errstate(all="ignore"):
        compare(*zip(*itertools.product(SPECIAL, repeat=2), strict=True), ulps=1)
        compare(*zip(*itertools.product(range(-16, 17), range(7)), strict=True), ulps=0)
        # Exponents that spread the results over every magnitude, and beyond.
        logarithms = np.random.default_rng(0).uniform(-160, 135, X.shape)
        compare(np.abs(X), logarithms / np.log2(np.abs(X)), ulps=1)
        compare(X, np.rint(logarithms / 20), ulps=1)


@on(NATIVE, pytest.param(BASELINE, marks=pytest.mark.exhaustive))
@pytest.mark.slow
def test_doubles(target):
    ulps = {function: most for function, most in ULPS.items() if function is not ops.sigmoid}
    ulps |= {ew.sin: 3, ew.cos: 3, ew.acos: 3, ew.tanh: 4}
    magnitudes = np.arange(0, 2**64 - 2**48, 2**48 + 1, dtype=np.uint64).view(np.float64)
    near = np.random.default_rng(0).uniform(-4, 4, 100000)
    data = np.concatenate([magnitudes, near, near * 190, QUARTER_TURNS, SPECIAL])
    x = ir.tensor("x", ir.f64, data.shape)
    model = fr.compile(module_of([x], *(function(x) for function in ulps)), target=target)
    for (function, most), actual in zip(ulps.items(), model(data), strict=True):
        with np.errstate(all="ignore"):
            precise = getattr(np, function.name, np.vectorize(math.erf))
            expected = precise(data.astype(np.longdouble)).astype(np.float64)
        np.testing.assert_allclose(
            actual, expected, rtol=most * 2.0**-52, atol=1e-323, err_msg=function.name
        )
        zeros = (data == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))
