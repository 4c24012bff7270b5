"""Gradients from generated C, against central differences of the same library in f64."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, passes
from ferrule.core import structural_equal
from ferrule.errors import InputError, IRError, UnsupportedError
from ferrule.ir import elementwise as ew
from ferrule.ops import Reducer, Window
from ferrule.ops.attention import Attention
from ferrule.ops.checks import Checked
from ferrule.ops.cumulative import Accumulator, cumulative
from ferrule.ops.scatter import scatter
from ferrule.passes.gradients.gradient import grad
from ferrule.tools.interpreter import interpret
from support.graphs import assert_close, draw, inputs_for, module_of, run

N, M, K = ir.Symbol("n"), ir.Symbol("m"), ir.Symbol("k")
STEP = 1e-6


def total(x):
    return ops.reduce(x, Reducer.SUM)


def loss_of(cases, dtype=ir.f64):
    """One module for all cases, each a function and its arguments' shapes.

    The sine gives each element of a result a gradient of its own.
    """
    params, terms = [], []
    for name, (build, *shapes) in cases.items():
        args = [ir.tensor(f"{name}_{i}", dtype, shape) for i, shape in enumerate(shapes)]
        params += args
        terms += [total(ew.sin(y + 0.3)) for y in ir.unpack(build(*args))]
    return module_of(params, sum(terms[1:], terms[0]))


def assert_matches_differences(module, *feeds):
    model = fr.compile(passes.verify(grad(module)))
    for sizes in feeds or ({},):
        arrays = inputs_for(module, **sizes)
        _, *gradients = run(model, arrays)
        for spec, array, gradient in zip(model.inputs, arrays, gradients, strict=True):
            expected = np.empty_like(array)
            for at in np.ndindex(array.shape):
                middle, ends = array[at], []
                for step in (STEP, -STEP):
                    array[at] = middle + step
                    ends.append(model(*arrays)[0].sum())
                array[at], expected[at] = middle, (ends[0] - ends[1]) / (2 * STEP)
            np.testing.assert_allclose(gradient, expected, 1e-5, 1e-6, err_msg=spec.name)


def indices(*values):
    return ir.constant(values, ir.i64)


def test_every_float_intrinsic():
    domains = {ew.acosh: lambda x: 1.5 + x * x}
    domains |= dict.fromkeys((ew.log, ew.log1p, ew.sqrt, ew.power), lambda x: 0.5 + x * x)
    domains |= dict.fromkeys((ew.asin, ew.acos, ew.atanh, ew.tan), lambda x: 0.9 * ew.sin(x))
    arity = dict.fromkeys((ew.add, ew.subtract, ew.multiply, ew.divide, ew.remainder), 2)
    arity |= {ew.maximum: 2, ew.minimum: 2, ew.power: 2, ew.fma: 3}
    own = [op for module in (ew, ops) for op in vars(module).values()]
    cases = {
        op.name: (
            lambda x, *rest, op=op: op(domains.get(op, lambda x: x)(x), *rest),
            *[(5,)] * arity.get(op, 1),
        )
        for op in own
        if isinstance(op, ir.Intrinsic) and op[ir.ADJOINT]
    }
    assert len(cases) > 35
    cases["where"] = (lambda a, b: ir.where(a > b, a * a, b), (2, 3), (3,))
    assert_matches_differences(loss_of(cases))


@pytest.mark.slow
def test_products_and_broadcasting():
    cases = {
        "matrices": (ops.matmul, (N, 3), (3, 2)),
        "shared": (ops.matmul, (2, N, 3), (3, M)),
        "batches": (ops.matmul, (2, 1, 2, 3), (3, 3, 2)),
        "vectors": (ops.matmul, (M,), (M,)),
        "stretched": (ew.multiply, (N, 1, 3), (M, 1)),
        "either": (lambda a, b: ops.broadcast_to(a, b.shape) * b, (K, 2), (N, 2)),
    }
    sizes = [dict(n=3, m=2, k=3), dict(n=3, m=1, k=1), dict(n=0, m=2, k=1)]  # noqa: C408
    assert_matches_differences(loss_of(cases), *sizes)


UNEVEN = Window((2, 3), (2, 1), (1, 2), (2, 1), (0, 3))


def test_convolution():
    cases = {
        "grouped": (lambda x, w: ops.conv(x, w, UNEVEN, groups=2), (N, 4, M, 4), (6, 2, 2, 3)),
        "last": (ops.Conv(Window.of((2,), strides=(3,)), channels_last=True), (2, 7, 2), (3, 2, 2)),
    }
    assert_matches_differences(loss_of(cases), {"n": 2, "m": 5}, {"n": 1, "m": 2})


@pytest.mark.slow
def test_convolution_of_other_kinds():
    same = Window.of((3, 3), padding=1)
    cases = {
        "plain": (lambda x, w: ops.conv(x, w, same), (2, 3, 5, 4), (2, 3, 3, 3)),
        "depthwise": (lambda x, w: ops.conv(x, w, same, groups=3), (1, 3, M, N), (3, 1, 3, 3)),
        "pointwise": (ops.conv, (N, 3, 2, 2), (4, 3, 1, 1)),
        "volume": (ops.conv, (1, 2, 3, 3, 3), (2, 2, 2, 1, 2)),
    }
    assert_matches_differences(loss_of(cases), {"n": 2, "m": 5})


@pytest.mark.slow
def test_pooling():
    window = Window((3, 2), (2, 1), (1, 2), (1, 1), (1, 0))
    cases = {
        "max": (lambda x: ops.max_pool(x, window), (N, 2, M, 4)),
        "average": (lambda x: ops.average_pool(x, window), (N, 2, 5, 4)),
        "product": (
            ops.Pool(Window.of((2,), padding=1), Reducer.PRODUCT, channels_last=True),
            (1, 4, 2),
        ),
    }
    assert_matches_differences(loss_of(cases), {"n": 2, "m": 6})


@pytest.mark.slow
def test_reductions_and_normalisation():
    def batch_norm(x, scale, bias, mean, variance):
        return ops.BatchNorm()(x, scale, bias, mean, variance * variance + 0.5)

    cases = {r.name: (lambda x, r=r: ops.reduce(x, r, [0, 2]), (N, 2, 3)) for r in Reducer} | {
        "mean": (lambda x: ops.mean(x, [0]), (N, 3)),
        "running": (lambda x: cumulative(x, 1), (2, N)),
        "softmax": (lambda x: ops.softmax(x, 0), (N, 3)),
        "log_softmax": (lambda x: ops.softmax(x, log=True), (2, N)),
        "layer": (lambda x: ops.normalize(x, 1), (2, N, 3)),
        "rms": (lambda x: ops.normalize(x, centered=False), (N, 4)),
        "batch": (batch_norm, (N, 2, 3), *[(2,)] * 4),
    }
    assert_matches_differences(loss_of(cases), {"n": 3})


def test_attention():
    visible = ir.constant(np.broadcast_to(np.tri(3, 4, -1, bool), (2, 3, 4)))
    attend = Attention(0.5, zero_nan_rows=True)
    shapes = (2, 3, N), (2, N, 4), (2, 4, 2), (2, 3, 4)
    assert_matches_differences(
        loss_of({"a": (lambda *xs: attend(*xs, visible), *shapes)}), {"n": 3}
    )


@pytest.mark.slow
def test_data_movement():
    cases = {
        "views": (lambda x: ops.reshape(ops.transpose(x, (2, 0, 1)), (6, N)), (2, N, 3)),
        "slice": (ops.Slice((N - 1, 1), (-2, 3), (2, 2)), (N, 6)),
        "concat": (lambda a, b: ops.concat([a, b, a], 1), (2, N), (2, 3)),
        "pad": (lambda x, fill: ops.pad(x, (1, 0), (N, 2), fill), (N, 2), ()),
        "gather": (lambda x: ops.gather(x, indices((0, -1), (2, 0)), 1), (2, N, 2)),
        "elements": (lambda x: ops.gather_elements(x, indices((0, 2), (0, -1)), 0), (N, 3)),
        "scatter": (lambda x, u: scatter(x, indices(1, 0, 1), u), (N, 2), (3, 2)),
        "add_at": (lambda x, u: scatter(x, indices(1, 0, 1), u, Reducer.SUM), (N, 2), (3, 2)),
        "checked": (lambda x: Checked("too large")(x, x < 100), (3,)),
    }
    assert_matches_differences(loss_of(cases), {"n": 4})


def test_calls_of_graph_functions():
    a, b = ir.tensor("a", ir.f64, (M,)), ir.tensor("b", ir.f64, (M,))
    pair = ir.function([a, b], ir.pack([ew.tanh(a) * b, a > b, a]))
    first, _, third = ir.unpack(ops.call_function("pair", pair, a, a * a))
    outer = ir.function([a], first + third)
    x, y = ir.tensor("x", ir.f64, (N, 2)), ir.tensor("y", ir.f64, (3,))
    flat = ops.call_function("outer", outer, ops.reshape(x, (2 * N,)))
    half = ir.unpack(ops.call_function("pair", pair, ir.constant(draw((3,), "f8")), y))[0]
    main = ir.function([x, y], total(flat) * total(ops.call_function("outer", outer, half)))
    module = ir.Module.of(main, pair=pair, outer=outer)
    assert_matches_differences(module, {"n": 2})
    assert len(grad(module).functions) == len(module.functions) + 3


@pytest.mark.slow
def test_a_gradient_has_a_gradient():
    def layers(x, w):
        pooled = ops.average_pool(ew.tanh(ops.conv(x, w)), Window.of((2,)))
        return ops.softmax(ops.slice_axis(pooled, 2, 0, 2, 2))

    main = grad(loss_of({"net": (layers, (1, 2, 6), (2, 2, 2))}))["main"]
    _, for_x, for_w = ir.unpack(main.body)
    assert_matches_differences(module_of(main.params, total(for_x * for_x) + total(for_w)))


@pytest.mark.slow
def test_tuned_f32_kernels_agree_with_numpy():
    def network(x, first, second, dense):
        y = ops.max_pool(
            ops.relu(ops.conv(x, first * 0.1, Window.of((3, 3), padding=1))),
            Window.of((2, 2), strides=(2, 2)),
        )
        y = ops.gelu(ops.conv(y, second * 0.1, UNEVEN, groups=2))
        return ops.matmul(ops.normalize(ops.mean(y, [2, 3])), dense * 0.1)

    shapes = (N, 16, 12, 40), (32, 16, 3, 3), (24, 16, 2, 3), (24, 10)
    module = grad(loss_of({"net": (network, *shapes)}, ir.f32))
    arrays = inputs_for(module, n=3)
    for actual, expected in zip(
        run(fr.compile(module), arrays), interpret(module, arrays), strict=True
    ):
        assert_close(actual, expected, 2e-4)


@pytest.mark.parametrize(
    ("build", "x", "expected"),
    [
        (lambda x: ops.reduce(x, Reducer.MAX), [2, 1, 2], [0.5, 0, 0.5]),
        (lambda x: ops.reduce(x, Reducer.PRODUCT), [2, 0, 3], [0, 6, 0]),
        (lambda x: ops.reduce(x, Reducer.PRODUCT), [0, 0, 3], [0, 0, 0]),
        (lambda x: ew.maximum(x, 0), [-1, 0, 1], [0, 0.5, 1]),
        (ops.relu, [-1, 0, 1], [0, 0, 1]),
        (lambda x: ew.power(x, ir.constant([0, 2, 1], ir.f64)), [0, 0, 0], [0, 0, 1]),
        (lambda x: ew.power(0 * x, x), [1, 2, 3], [0, 0, 0]),
        (lambda x: ir.cast(ir.cast(x, ir.i32), ir.f64), [1, 2, 3], [0, 0, 0]),
        (lambda x: ir.cast(x, ir.f32) * 2, [1, 2, 3], [2, 2, 2]),
    ],
)
def test_points_where_differences_cannot_tell(build, x, expected):
    param = ir.tensor("x", ir.f64, (3,))
    _, gradient = interpret(grad(module_of([param], build(param))), [np.array(x, float)])
    np.testing.assert_array_equal(gradient, np.array(expected, float), strict=True)


X, W, COUNT = (ir.tensor(n, t, (2,)) for n, t in (("x", ir.f32), ("w", ir.f32), ("count", ir.i32)))
TWO_RESULTS = ir.Module.of(ir.function([X, W, COUNT], ir.pack([COUNT, X * X]), ["same", "square"]))


def test_the_results_come_first_and_keep_their_names():
    module = grad(TWO_RESULTS, wrt=["w", X], of="square")
    assert structural_equal(module, grad(TWO_RESULTS, wrt=[W, "x"], of=1))
    x, count = np.float32([1, -3]), np.int32([4, 5])
    results = fr.compile(module).run({"x": x, "w": x, "count": count})
    assert {name: value.tolist() for name, value in results.items()} == {
        "same": [4, 5],
        "square": [1, 9],
        "grad_w": [0, 0],
        "grad_x": [2, -6],
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": ["ww"], "of": 1}, "no parameter 'ww'; the function has 'w'"),
        ({"wrt": ["count"], "of": 1}, r"'count' is i32\[2\]"),
        ({}, r"'same' is i32\[2\]"),
        ({"of": "loss"}, "no result 'loss'; there are 'same', 'square'"),
        ({"of": 2}, "no result 2"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        grad(TWO_RESULTS, **options)


def test_only_an_operator_on_the_path_needs_an_adjoint():
    module = module_of([X, W], ew.exp(X) * W)
    with ew.exp.set(ir.ADJOINT, None, priority=1):
        grad(module, ["w"])
        with pytest.raises(UnsupportedError, match=r"exp has no adjoint \(at .*test_gradient.py"):
            grad(module, ["x"])
    with pytest.raises(IRError, match=r"adjoint of cumulative.*only a running sum"):
        grad(module_of([X], cumulative(X, 0, Accumulator.PRODUCT)))


@pytest.mark.parametrize(
    ("adjoint", "message"),
    [
        (lambda call, g: (g, g), "expected 1 gradients, got 2"),
        (lambda call, g: (ir.cast(g, ir.f64),), r"f64\[2\] for f32\[2\]"),
        (lambda call, g: (ops.concat([g, g], 0),), r"f32\[4\] for f32\[2\]"),
    ],
)
def test_a_wrong_adjoint_is_refused(adjoint, message):
    with ew.exp.set(ir.ADJOINT, adjoint, priority=1), pytest.raises(IRError, match=message):
        grad(module_of([X], ew.exp(X)))


def test_a_long_chain_needs_no_recursion():
    y = X
    for _ in range(3000):
        y = y + X
    assert interpret(grad(module_of([X], y)), [np.float32([1, 2])])[1].tolist() == [3001, 3001]
