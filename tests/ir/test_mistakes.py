"""Mistakes that are easy to make with the toolkit. Each is named at once, or does no harm."""

import itertools

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.backends import Link, Pattern
from ferrule.errors import InputError, IRError
from ferrule.ir import elementwise as ew
from ferrule.passes.loop.dependence import with_safe_schedules
from ferrule.passes.loop.independence import Independence
from ferrule.rewrite import PassContext, SIBuilder, rewrite, rule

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
        lambda: X + 1e-9 * (X == 0),
        lambda: X + np.float32(2) * (X == 0),
        lambda: X * (1 - (X == 0)),
        lambda: ir.where(~(X == 0), 1.0, X),
        lambda: ir.where((X == 0) ^ (X == 1), 1.0, X),
        lambda: ir.where(X == np.zeros(4), 1.0, X),  # noqa: SIM300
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
    assert sum(x == X for x in (X, N, X)) == 2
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


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ir.Function((), [X], X), "are tuples"),
        (lambda: rule()(print), "a rule needs an operator"),
        (lambda: rewrite(-X, [print]), "takes rules"),
        (lambda: rewrite(-X, [rule(ew.negate)(lambda _: False)]), "gave a bool"),
        (lambda: PassContext(observers=print), "observers must be a list"),
        (lambda: Pattern(ops.Conv, ops.relu), "starts with its name"),
        (lambda: Link(()), "at least one operator"),
        (lambda: SIBuilder(["conv"]), "nodes or spans, not 'conv'"),
    ],
)
def test_what_would_do_nothing_or_fail_later_is_refused(build, message):
    with pytest.raises(fr.FerruleError, match=message):
        build()


def test_a_builder_loses_no_condition_and_no_branch():
    b = ir.Builder()
    total, array = b.variable("total", 0.0), b.local("array", ir.f32, 4)
    with pytest.raises(IRError, match="straight after a `when`"):
        enter(b.otherwise())
    enter(b.when(INDEX < 1))
    with b.otherwise():
        b.store(total, (), array[0])
        with pytest.raises(IRError, match="inside an open block"):
            b.finish()
    with pytest.raises(IRError, match="straight after a `when`"):
        enter(b.otherwise())
    assert b.finish().body[-1].otherwise.body
    b.when(INDEX < 2)
    with pytest.raises(IRError, match="guards nothing"):
        b.finish()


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


def late_running_sum(b, i, x, y):
    with b.when(i >= 5000):
        b.store(y, i, y[i - 1] + x[i])


def columns(b, i, x, y):
    with b.loop("row", 3) as row:
        b.store(y, row * N + i, y[row * N + i] + 1)


def from_the_row_above(b, i, x, y):
    with b.loop("j", N) as j:
        b.store(y, N + i, y[N + i] + y[j])


def butterflies(b, i, x, y):
    at = i // 4 * 8 + i % 4
    first, second = b.let("first", y[at]), b.let("second", y[at + 4])
    b.store(y, at, first + second)
    b.store(y, at + 4, first - second)


def vectors(stride):
    return lambda b, i, x, y: b.store(y, i * stride, ir.Load(y, i * stride, 4) * 2)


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
            # These are beyond the sizes that are sampled.
            late_running_sum,
            lambda b, i, x, y: b.store(y, i + 5000, y[i] + 1),
            lambda b, i, x, y: b.store(y, i % 5000, y[i % 5000] + x[i]),
            vectors(2),
        ],
    )
    def test_any_other_conflict_runs_in_order(self, schedule, body):
        assert (
            with_safe_schedules(loop_over(schedule, body)).body.body[1].schedule.value == "serial"
        )

    @pytest.mark.parametrize(
        "body",
        [
            own_sum,
            tiles,
            only_the_first,
            columns,
            from_the_row_above,
            butterflies,
            vectors(4),
            lambda b, i, x, y: b.store(y, N - 1 - i, y[N - 1 - i] + 1),
            lambda b, i, x, y: b.store(y, ir.cast(x[i], ir.index), 1),
        ],
    )
    def test_independent_iterations_are_left_alone(self, schedule, body):
        function = loop_over(schedule, body)
        assert with_safe_schedules(function) is function


def test_a_proof_of_independence_is_never_wrong():
    random, proved = np.random.default_rng(0), 0
    y = ir.buffer("y", ir.f32, (ir.Symbol("size"),), writable=True)

    def address(terms, i, j, k, n=N):
        parts = (i, i // 2, i % 2, i * n, j, j * n, i * k, k, 1)
        return sum(part * int(scale) for part, scale in zip(parts, terms, strict=True) if scale)

    for _ in range(150):
        written = random.choice([0] * 14 + [1, 1, 2, 4, -1], 9)
        written[random.choice([0, 1, 3])] = random.choice([1, 2, 4, 8, -2])
        read = written + random.choice([0] * 30 + [1, -1, 4], 9)
        b = ir.Builder()
        with b.loop("k", 3) as k, b.parallel("i", N) as i, b.loop("j", 2) as j:
            b.store(y, address(written, i, j, k), y[address(read, i, j, k)])
        body = b.finish()
        if not Independence(body, body.body[0].body.body[0]).holds_for(y):
            continue
        proved += 1
        for n, k in itertools.product((2, 5, 12), range(3)):
            points = list(itertools.product(range(n), range(2)))
            writer = {address(written, i, j, k, n): i for i, j in points}
            for terms, (i, j) in itertools.product((written, read), points):
                assert writer.get(address(terms, i, j, k, n), i) == i, (written, read)
    assert proved >= 15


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
