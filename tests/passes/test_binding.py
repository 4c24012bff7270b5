import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, passes
from ferrule.core import structural_equal
from ferrule.errors import FerruleError, InputError, IRError
from ferrule.ir import elementwise as ew
from ferrule.ops import control
from ferrule.passes.options.binding import bind_params
from ferrule.passes.options.specialization import specialize
from support.graphs import assert_close, draw, module_of

BATCH, M, N, K = map(ir.Symbol, ("batch", "m", "n", "k"))
WEIGHTS = {"w0": draw((6, 4)), "b0": draw((6,)), "w1": draw((8, 6)), "b1": draw((8,))}


def floats(**shapes):
    return [ir.tensor(name, ir.f32, shape) for name, shape in shapes.items()]


def identity(**shapes):
    params = floats(**shapes)
    return module_of(params, *params)


def dense(x, w, b):
    return ops.matmul(x, ops.transpose(w, (1, 0))) + b


def dense_graph():
    params = floats(x=(BATCH, M), w=(N, M), b=(N,))
    return ir.function(params, dense(*params))


def dense_loops():
    x, w, bias = (ir.buffer(p.name, p.dtype, p.shape) for p in dense_graph().params)
    y, b = ir.buffer("y", ir.f32, (BATCH, N), writable=True), ir.Builder()
    with b.loop("i", BATCH) as i, b.loop("j", N) as j:
        b.store(y, (i, j), bias[j])
        with b.loop("k", M) as k:
            b.store(y, (i, j), y[i, j] + x[i, k] * w[j, k])
    return ir.LoopFunction((BATCH, M, N), (x, w, bias, y), b.finish())


def two_layers(callee=None):
    def layer(*args):
        return ops.call_function("dense", callee, *args) if callee else dense(*args)

    x, w0, b0, w1, b1 = params = floats(x=(BATCH, M), w0=(N, M), b0=(N,), w1=(K, N), b1=(K,))
    main = ir.function(params, layer(layer(x, w0, b0), w1, b1))
    return ir.Module.of(main, **({"dense": callee} if callee else {}))


@pytest.mark.parametrize(
    "callee", [None, dense_graph(), dense_loops()], ids=lambda f: type(f).__name__
)
def test_shapes_follow_from_the_arrays(callee):
    module = passes.verify(bind_params(two_layers(callee), WEIGHTS))
    main = module["main"]
    assert main.symbols == (BATCH,)
    assert [(p.name, p.shape) for p in main.params] == [("x", (BATCH, 4))]
    assert main.body.shape == (BATCH, 8)
    assert (BATCH, 6) in [value.shape for value in ir.post_order(main.body, ir.Expr)]
    x, (w0, b0, w1, b1) = draw((3, 4)), WEIGHTS.values()
    assert_close(fr.compile(module)(x), (x @ w0.T + b0) @ w1.T + b1)


def test_binding_in_steps_is_building_with_constants():
    module = two_layers()
    for name, array in reversed(WEIGHTS.items()):
        module = bind_params(module, {name: array})
    (x,), (w0, b0, w1, b1) = floats(x=(BATCH, 4)), map(ir.constant, WEIGHTS.values())
    assert structural_equal(module, module_of([x], dense(dense(x, w0, b0), w1, b1)))
    assert set(module.constant_inputs) == set(WEIGHTS)


def test_a_loop_function_gets_constant_buffers():
    w, b, x = WEIGHTS["w0"], WEIGHTS["b0"], draw((3, 4))
    module = bind_params(ir.Module.of(dense_loops()), {"w": w, "b": b})
    assert [p.name for p in module["main"].params] == ["x", "y"]
    assert_close(fr.compile(module)(x), x @ w.T + b)


def test_the_array_is_copied():
    array = np.ones(2, np.float32)
    module = bind_params(identity(w=(N,)), {"w": array})
    array[0] = 5
    assert module["main"].body.array.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("sizes", "lengths", "n"),
    [
        ((2 * N,), (6,), 3),
        ((N + 1,), (1,), 0),
        ((10 - 3 * N,), (4,), 2),
        ((N * N, N * M, N // 2, M), (9, 6, 1, 2), 3),
    ],
)
def test_expressions_are_solved(sizes, lengths, n):
    main = bind_params(identity(w=sizes, x=(3 * N + BATCH,)), {"w": draw(lengths)})["main"]
    assert (main.symbols, main.requires) == ((BATCH,), ())
    assert structural_equal(main.params[0].shape, (BATCH + 3 * n if n else BATCH,))


def test_what_cannot_be_solved_is_checked_later():
    x, w = floats(x=(N, M), w=(N * M,))
    module = bind_params(module_of([x, w], x + ops.reshape(w, (N, M))), {"w": draw((6,))})
    message = r"axis 0 of the parameter 'w' has size . \* ., got 6"
    assert bind_params(module, {"n": 2, "m": 3})["main"].requires == ()
    with pytest.raises(InputError, match=message):
        bind_params(module, {"n": 2, "m": 4})
    model, x = fr.compile(module), draw((3, 2))
    assert_close(model(x), x + draw((6,)).reshape(3, 2))
    with pytest.raises(FerruleError, match=message):
        model(draw((2, 2)))


def test_symbols_take_numbers_and_expressions():
    module = identity(x=(N + M, 2 * N))
    assert bind_params(module, {N: 2 * M, "m": np.int64(3)})["main"].params[0].shape == (9, 12)
    main = bind_params(module, {"n": K + 1, "m": K})["main"]
    assert main.symbols == (K,)
    assert structural_equal(main.params[0].shape, (K * 2 + 1, K * 2 + 2))
    (check,) = bind_params(module, {"n": M - 2})["main"].requires
    assert check.message.startswith("n must be at least 0")


def test_sizes_passed_to_control_flow_are_replaced():
    (x, w), condition = floats(x=(N,), w=(N,)), ir.tensor("c", ir.boolean, ())
    step, result = ir.tensor("step", ir.i64, ()), ir.TupleType((x.type,))
    callees = {
        "same": ir.function([x], ir.Tuple((x,))),
        "body": ir.function([step, x], ir.Tuple((x + x,))),
    }

    def build(params, w, n):
        result_type = result.replace(fields=(w.type,))
        arms = control.Branches((), ir.GlobalVar("same"), ir.GlobalVar("same"), result_type)
        chosen = ir.TupleItem(ir.Call(control.branch, (ir.as_expr(n), condition, w), arms), 0)
        loop = control.Repetition((), ir.GlobalVar("body"), n + 1, 1, False, result_type)
        body = ir.Call(control.repeat, (ir.as_expr(n), chosen), loop)
        return ir.Module.of(ir.function(params, body), **callees)

    bound = bind_params(build([condition, w], w, N), {"w": draw((3,))})
    assert structural_equal(bound, build([condition], ir.constant(draw((3,))), 3))


SMALL = ir.Symbol("small", 1, 4)
MIXED = identity(a=(N, 2), b=(N,), even=(2 * M,), bounded=(SMALL,), k=(K,))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"b": np.zeros(2)}, "'b' has dtype float32, got float64"),
        ({"b": np.array(["text"])}, "'b' has dtype float32, got <U4"),
        ({"b": draw((2, 2))}, "'b' has rank 1, got 2"),
        ({"a": draw((2, 3))}, "axis 1 of the parameter 'a' has size 2, got 3"),
        ({"a": draw((3, 2)), "b": draw((4,))}, r"'b' has size n, got 4, but n = 3 \(from 'a'\)"),
        ({"b": draw((4,)), "n": 3}, r"'b' has size n, got 4, but n = 3 \(as given\)"),
        ({"even": draw((5,))}, r"'even' has size .*m.*, got 5"),
        ({"bounded": draw((5,))}, r"from 1 to 4, but small = 5 \(from 'bounded'\)"),
        ({"n": -1}, "n must be at least 0, but n = -1"),
        ({"n": 1.5}, "'n' takes a whole number or an expression of symbols, got 1.5"),
        ({"n": M + 1, "m": N}, "'m' is given in terms of itself"),
        ({"n": 1, N: 1}, "'n' is given two values"),
        ({"evn": 1}, "no parameter or symbol 'evn'; the function has 'even'"),
        ({"k": 1}, "'k' is ambiguous"),
        ({ir.Symbol("n"): 1}, "'n' is another function's"),
    ],
)
def test_mistakes_are_named(values, message):
    with pytest.raises(InputError, match=message):
        bind_params(MIXED, values)


def test_a_size_that_an_operator_refuses_is_named():
    (x,) = floats(x=(N,))
    with pytest.raises(InputError, match=r"n = 2 \(from 'x'\).*a slice leaves an axis of size 2"):
        bind_params(module_of([x], ops.slice_axis(ew.exp(x), 0, 0, 3)), {"x": draw((2,))})


def test_any_function_that_is_not_called_can_be_bound():
    module = bind_params(ir.Module.of(layer=dense_graph()), {"n": 2}, function="layer")
    assert module["layer"].body.shape == (BATCH, 2)
    with pytest.raises(IRError, match="no function 'main'; it has layer"):
        bind_params(module, {})
    with pytest.raises(InputError, match="'dense' cannot change, as 'main' calls it"):
        bind_params(two_layers(dense_graph()), {"n": 2}, function="dense")


def test_the_options_of_compile():
    module = identity(x=(N, M, 3), y=(M, BATCH), w=(K,))
    dims, shapes = {"n": (1, 9), "batch": 2}, {"x": ("m", "n", 3)}
    model = fr.compile(specialize(module, dims, shapes, {"w": draw((5,))}))
    assert [spec.shape for spec in model.outputs] == [("m", "n", 3), ("n", 2), (5,)]
    with pytest.raises(InputError, match="9"):
        model(draw((1, 10, 3)), draw((10, 2)))


@pytest.mark.parametrize(
    ("dims", "shapes", "params", "message"),
    [
        ({"x": 1}, {}, {}, "no open dimension 'x'"),
        ({"n": (3, 1)}, {}, {}, r"must be \(low, high\)"),
        ({}, {}, {"n": 1}, "no input 'n'"),
        ({}, {"x": (1,)}, {}, "rank 1, but it has rank 3"),
        ({}, {"x": (1, 1, 4)}, {}, r"\[1, 1, 4\], but it can only be \[1, 1, 3\]"),
        ({}, {"x": ("a", "b", 3)}, {}, r"can only be \[a, a, 3\]"),
    ],
)
def test_options_that_do_not_fit(dims, shapes, params, message):
    with pytest.raises(InputError, match=message):
        specialize(identity(x=(N, N, 3)), dims, shapes, params)
