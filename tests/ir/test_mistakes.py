"""Mistakes that are easy to make with the toolkit. Each is named at once, or does no harm."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.backends import Link, Pattern
from ferrule.errors import InputError, IRError
from ferrule.ir import elementwise as ew
from ferrule.passes.loop.dependence import with_safe_schedules
from ferrule.rewrite import PassContext, rewrite, rule

N, INDEX = ir.Symbol("n"), ir.Var("i", ir.INDEX)
X = ir.tensor("x", ir.f32, (4, 4))


@pytest.mark.parametrize(
    "build",
    [
        lambda: ir.where(X == 0, 1.0, X),
        lambda: ir.where(0.0 != X, 1.0, X),  # noqa: SIM300
        lambda: ir.where(X == X, X, 0.0),
        lambda: ir.where((X == 0) | (X == 1), 1.0, X),
        lambda: (X == 0) & (X < 1),
        lambda: X * (X == 0),
        lambda: ir.Builder().check(INDEX == N, "message"),
        lambda: enter(ir.Builder().when(INDEX == 0)),
        lambda: enter(ir.Builder().repeat_while(INDEX != 0)),
    ],
)
def test_identity_is_no_condition(build):
    with pytest.raises(IRError, match=r"`ew\.equal`.*test_mistakes\.py"):
        build()


def enter(block):
    with block:
        pass


def test_identity_still_serves_python():
    assert N == N
    assert ir.Symbol("n") != N
    assert (N, 1).index(1) == 1
    assert {N: 1}[N] == 1
    assert [X == 0, X != 0, X == "x"] == [False, True, False]
    enter(ir.Builder().when(X.shape[0] == 4))
    enter(ir.Builder().when(N == N))


def test_an_operators_class_stands_for_it():
    @rule(ops.Matmul)
    def drop(call):
        return call.args[0]

    product = ops.matmul(X, X)
    assert rewrite(product, [drop]) is X
    assert Pattern("p", ops.Matmul, ops.relu).links[0].fits(product, None)
    assert Link((ops.Conv, ops.Matmul)).fits(product, None)
    with pytest.raises(IRError, match=r"not the function matmul.*`ops\.Matmul`"):
        rule(ops.matmul)
    with pytest.raises(InputError, match="links are operators, not 'relu'"):
        Pattern("p", ops.Conv, "relu")


def test_malformed_parts_are_refused_where_they_are_made():
    data, weights = ir.constant([1.0], ir.f32).data, ir.buffer("w", ir.f32, (1,))
    with pytest.raises(IRError, match=r"not a tuple; join several with `ir\.pack`"):
        ir.function([X], (X, -X))
    with pytest.raises(IRError, match="annotations are a tuple of"):
        ir.AllocateConst(weights, data, ir.Block(), annotations={"section": "flash"})
    with pytest.raises(IRError, match="a result cannot be read"):
        ops.Result(X.type, print)[0, 0] += 1
    for steps in ([rule(ops.relu)(print)], rule(ops.relu)(print), print):
        with pytest.raises(IRError, match="must be a list of passes"):
            PassContext(after={"fuse": steps})
    with pytest.raises(IRError, match="different symbols of one name"):
        ir.tensor("a", ir.f32, (N,)) + ir.tensor("b", ir.f32, (ir.Symbol("n"),))


def loop_over(schedule, body):
    x, y = ir.buffer("x", ir.f32, (N,)), ir.buffer("y", ir.f32, (N,), writable=True)
    b = ir.Builder()
    with b.loop("k", N) as k:
        b.store(y, k, 0)
    with getattr(b, schedule)("i", N) as i:
        body(b, i, x, y)
    return ir.LoopFunction((N,), (x, y), b.finish())


def running_sum(b, i, x, y):
    with b.when(i > 0):
        b.store(y, i, y[i - 1] + x[i])


def through_a_pointer(b, i, x, y):
    last = b.pointer("last", ir.Address(y, N - 1, y.type))
    b.store(last, 0, y[N - 1] + x[i])


def histogram(b, i, x, y):
    at = ir.cast(x[i], ir.index)
    b.store(y, at, y[at] + 1)


def largest(b, i, x, y):
    with b.when(x[i] > y[0]):
        b.store(y, 0, x[i])


def own_sum(b, i, x, y):
    total = b.variable("total", x[i])
    with b.loop("j", N) as j:
        b.store(total, (), total[()] + x[j])
    b.store(y, i, y[i] + total[()])


def tiles(b, i, x, y):
    with b.when(i < N // 8 * 2), b.loop("j", 4) as j:
        at = b.let("at", i // 2 * 8 + j * 2 + i % 2)
        b.store(y, at, y[at] + x[at])


def only_the_first(b, i, x, y):
    with b.when(ew.equal(i, 0)):
        b.store(y, 0, y[0] + 1)


@pytest.mark.parametrize("schedule", ["parallel", "vectorized"])
class TestDependence:
    @pytest.mark.parametrize(
        "body", [lambda b, i, x, y: b.store(y, 0, y[0] + x[i]), running_sum, through_a_pointer]
    )
    def test_a_recurrence_is_refused(self, schedule, body):
        with pytest.raises(IRError, match=rf"{schedule} loop over 'i'.*of 'y'.*test_mistakes\.py"):
            with_safe_schedules(loop_over(schedule, body))

    @pytest.mark.parametrize(
        "body",
        [
            histogram,
            largest,
            lambda b, i, x, y: b.store(y, i // 2, y[i // 2] + x[i]),
            lambda b, i, x, y: b.store(y, 0, x[i]),
            lambda b, i, x, y: b.store(y, i, y[N - 1 - i] + 1),
        ],
    )
    def test_any_other_conflict_runs_in_order(self, schedule, body):
        assert (
            with_safe_schedules(loop_over(schedule, body)).body.body[1].schedule.value == "serial"
        )

    @pytest.mark.parametrize(
        "body",
        [own_sum, tiles, only_the_first, lambda b, i, x, y: b.store(y, ir.cast(x[i], ir.index), 1)],
    )
    def test_independent_iterations_are_left_alone(self, schedule, body):
        function = loop_over(schedule, body)
        assert with_safe_schedules(function) is function


def test_the_loops_of_functions_and_of_operators_are_checked():
    x, counts = ir.tensor("x", ir.f32, (N,)), loop_over("vectorized", histogram)
    main = ir.function([x], ops.call_function("counts", counts, x))
    assert fr.compile(fr.Module.of(main, counts=counts))(np.ones(64, "f"))[1] == 64

    @ops.operator("test.vectorized_sum")
    class Sum(ops.Operator):
        def infer(self, x):
            return ir.TensorType(x.dtype, ())

        def emit(self, b, result, x):
            total = b.variable("total", ir.literal(0, x.dtype))
            with b.vectorized("i", x.shape[0]) as i:
                b.store(total, (), total[()] + x[i])
            result[()] = total[()]

    with pytest.raises(IRError, match="needs independent iterations"):
        fr.compile(fr.Module.of(ir.function([x], Sum()(x))))
