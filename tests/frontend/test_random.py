"""Random operators: their distributions, and when their numbers are fresh or the same."""

import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto

import ferrule as fr
from ferrule import ir, pipeline
from ferrule.errors import InputError, ModelError, RunError, UnsupportedError
from ferrule.ir.dtypes import u32
from ferrule.kernels.functions.random import threefry
from ferrule.passes import PassContext
from ferrule.tools import verify
from support.onnx_models import Graph, parse

COUNT = 200_003
YES, NO = np.array(True), np.array(False)
NOISE = """g (float[n] x) => (a, b, own) {
    a = RandomUniformLike(x)
    b = RandomUniformLike(x)
    own = RandomUniformLike<seed = 3.0>(x)
}"""
X = np.zeros(20_001, np.float32)


@pytest.fixture
def model():
    return fr.compile(parse(NOISE))


def runs(model, count=2):
    return np.array([model(X) for _ in range(count)])


def assert_follows(values, cdf):
    """The Kolmogorov-Smirnov test, which a true sample fails once in 1,500 times."""
    places = np.vectorize(cdf)(np.sort(values.ravel()).astype(float))
    assert np.abs(places - np.linspace(0, 1, places.size)).max() < 2 / math.sqrt(places.size)


def assert_unrelated(a, b):
    assert abs(np.corrcoef(a, b)[0, 1]) < 4.5 / math.sqrt(a.size)


def test_the_bits_are_threefrys():
    """Two of its known answers, the second for a key and a counter that are digits of pi."""
    given = np.uint32([[0, 0, 0, 0], [0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3]])
    b, x, y = ir.Builder(), ir.buffer("x", u32, (4,)), ir.buffer("y", u32, (2,), writable=True)
    for position, word in enumerate(threefry(b, (x[0], x[1]), (x[2], x[3]))):
        b.store(y, position, word)
    model = fr.compile(fr.Module.of(ir.LoopFunction((), (x, y), b.finish())))
    expected = [[0x6B200159, 0x99BA4EFE], [0xC4923A9C, 0x483DF7A0]]
    assert_array_equal(list(map(model, given)), expected)


def test_distributions():
    g, chances = Graph(), np.array([0.1, 0, 0.6, 0.3, 0])
    x = g.input(np.ones((COUNT, 1), np.float32), ["n", 1])
    for dtype in (TensorProto.FLOAT, TensorProto.DOUBLE):
        g.case("RandomNormalLike", x, mean=2.0, scale=3.0, dtype=dtype)
        g.case("RandomUniform", shape=[COUNT], low=-1.0, high=3.0, dtype=dtype)
    g.case("RandomUniform", shape=[COUNT], dtype=TensorProto.FLOAT16)
    g.case("RandomNormal", shape=[0, 3])
    g.case("Bernoulli", g.node("Mul", x, np.float32(chances)), dtype=TensorProto.BOOL)
    with np.errstate(divide="ignore"):
        logits = np.float32(np.log([chances, chances[::-1]]) + 500)
    g.case("Multinomial", logits, sample_size=COUNT)
    model = fr.compile(g.model())
    model.seed(0)
    normal, uniform, wide_normal, wide_uniform, half, empty, coins, classes = model(**g.feeds)

    assert [y.dtype for y in (normal, wide_normal, half, coins, classes)] == list("fde?i")
    for values in (normal, wide_normal):
        assert_follows(values, lambda v: (1 + math.erf((v - 2) / 3 / math.sqrt(2))) / 2)
        assert 3.8 < np.abs(values - 2).max() / 3 < 6.7
        assert_unrelated(values[1:, 0], values[:-1, 0])
    for values in (uniform, wide_uniform):
        assert_follows(values, lambda v: (v + 1) / 4)
    assert len(set(wide_uniform)) == COUNT
    assert half.min() >= 0
    assert half.max() == 1 - 2**-11
    assert empty.shape == (0, 3)
    counts = [coins.sum(0), np.bincount(classes[0], minlength=5), np.bincount(classes[1])[::-1]]
    for found in counts:
        assert_allclose(found / COUNT, chances, rtol=0.03)


def test_dropout_follows_its_inputs():
    text = "g (float[n] x, float ratio, bool on) => (y, mask) { y, mask = Dropout(x, ratio, on) }"
    model, x = fr.compile(parse(text)), np.linspace(1, 2, COUNT, dtype=np.float32)
    model.seed(0)
    y, mask = model(x, 0.25, YES)
    assert abs(mask.mean() - 0.75) < 0.005
    assert_allclose(y, x * mask / 0.75, rtol=1e-6)
    for ratio, on in ((0.25, NO), (7.0, NO), (0.0, YES)):
        y, mask = model(x, ratio, on)
        assert_array_equal(y, x)
        assert mask.all()
    with pytest.raises(RunError, match="Dropout #0: its ratio must be"):
        model(x, 1.0, YES)


def test_runs_and_nodes_are_unrelated(model):
    model.seed(0)
    first, *others = runs(model).reshape(6, -1)
    for other in others:
        assert_unrelated(first, other)


def test_a_seed_repeats_a_sequence_on_any_threads_and_in_any_build(model, tmp_path):
    model.threads = 1
    model.seed(2**64 - 1)
    expected = runs(model)
    model.save(tmp_path / "noise.so")
    with PassContext(disabled=pipeline.OPTIONAL):
        plain = fr.compile(parse(NOISE), target="portable")
    module = fr.from_onnx(parse(NOISE))
    module.save(tmp_path / "noise.module")
    fr.assert_structural_equal(fr.load_module(tmp_path / "noise.module"), module)
    fr.assert_structural_equal(fr.parse(str(module), module.constants), module)
    for same in (model, fr.load(tmp_path / "noise.so", threads=3), plain):
        same.seed(2**64 - 1)
        assert_array_equal(runs(same), expected)
    model.seed(1)
    assert_unrelated(model(X)[0], expected[0, 0])


def test_only_a_node_with_a_seed_is_the_same_in_each_new_model(model):
    first, second = runs(model), runs(fr.compile(parse(NOISE)))
    assert (first[:, :2] != second[:, :2]).mean() > 0.99
    assert_array_equal(first[:, 2], second[:, 2])


def test_threads_that_share_a_model_each_get_a_run_of_the_sequence(model):
    model.seed(5)
    expected = {model(X)[0].tobytes() for _ in range(64)}
    model.seed(5)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: model(X)[0].tobytes(), range(64))) == expected


def test_a_retry_or_a_profile_takes_no_run_from_the_sequence(model):
    model.seed(5)
    expected = runs(model)
    model.seed(5)
    model.profile({"x": X}, runs=1)
    with pytest.raises(InputError, match="profile takes a mapping"):
        model.profile(X)
    misaligned = np.frombuffer(bytes(X.nbytes + 1), np.float32, offset=1)
    assert_array_equal([model(X), model(misaligned)], expected)


def in_a_fork(model):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(model(X)[0]))
    child.start()
    result = results.get(timeout=60)
    child.join()
    return result


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("copied", [in_a_fork, lambda m: pickle.loads(pickle.dumps(m))(X)[0]])
def test_a_copy_goes_on_with_a_chosen_seed_and_otherwise_takes_its_own(model, copied):
    for seed in (7, None):
        model.seed(seed)
        model(X)
        assert np.array_equal(copied(model), model(X)[0]) == (seed is not None)


@pytest.mark.parametrize("seed", [-1, 2**64, 0.5, "1"])
def test_a_bad_seed(model, seed):
    with pytest.raises(InputError, match="a seed is an integer"):
        model.seed(seed)


def test_each_step_of_each_loop_draws_afresh_but_reads_an_outer_draw_unchanged():
    text = """g (int64 count, bool p) => (outer, seen, fresh, seeded) {
        outer = RandomUniform<shape = [4]>()
        seen, fresh, seeded = Loop(count, p) <body = a (i, c) => (c, s, f, o) {
            s = Identity(outer)
            o = RandomUniform<shape = [4], seed = 1.0>()
            f = Loop(count, p) <body = b (j, d) => (d, e) {
                e = If(p) <then_branch = t () => (u) { u = local.Noise(outer) },
                           else_branch = l () => (v) { v = Identity(outer) }>
            }>
        }>
    }
    <domain: "local", opset_import: ["": 18]>
    Noise (x) => (y) { y = RandomUniformLike(x) }"""
    model = fr.compile(parse(text))
    model.seed(0)
    outer, seen, fresh, seeded = model(3, YES)
    assert_array_equal(seen, [outer] * 3)
    assert np.unique([*outer, *fresh.ravel(), *seeded.ravel()]).size == 4 + 36 + 12


def test_a_gradient_sees_the_numbers_of_the_forward_pass():
    text = """g (float[n] x) => (y) <bool on = {1}> {
        noise = RandomNormalLike(x)
        noisy = Mul(x, noise)
        y = Dropout(noisy, "", on)
    }"""
    y, gradient = fr.compile(fr.grad(fr.from_onnx(parse(text))))(X + 2)
    assert_allclose(2 * gradient, y, rtol=1e-6)
    assert 0.4 < (y == 0).mean() < 0.6


def test_verify_gives_the_oracle_the_same_numbers():
    text = """g (float[n] x) => (y) <bool on = {1}, float ratio = {0.25}> {
        noise = RandomUniformLike(x)
        noisy = Add(x, noise)
        dropped = Dropout(noisy, ratio, on)
        y = Exp(dropped)
    }"""
    assert verify(parse(text), {"x": X}).mismatch is None


@pytest.mark.slow
def test_verify_finds_a_wrong_node_after_a_random_one():
    def swap(_, x):
        is_exp = isinstance(x, ir.Call) and x.op is ir.elementwise.exp
        return x.replace(op=ir.elementwise.expm1) if is_exp else x

    def wrong(module):
        return module.map(
            ir.Function, lambda f: f.replace(body=ir.transform(f.body, swap, ir.Expr))
        )

    text = "g (float[n] x) => (y) { a = RandomUniformLike(x) b = Neg(a) y = Exp(b) }"
    with PassContext(after={"fold_scales": [wrong]}):
        mismatch = verify(parse(text), {"x": X}, oracle="onnxruntime").mismatch
    assert (mismatch.node, mismatch.culprit) == ("Exp #2", "wrong")


def test_verify_says_that_it_cannot_reach_into_a_function():
    text = """g (float[n] x) => (y) { y = local.Noise(x) }
    <domain: "local", opset_import: ["": 18]>
    Noise (x) => (y) { y = RandomUniformLike(x) }"""
    with pytest.raises(UnsupportedError, match="what RandomUniformLike draws in"):
        verify(parse(text), {"x": X})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("RandomNormal<shape = [-2]>()", "size"),
        ("RandomUniform<shape = [2], dtype = 6>()", "must be a float"),
        ("RandomNormalLike(whole)", "must be a float"),
        ("Bernoulli(whole)", "must be a float"),
        ("Multinomial(x)", "a batch of one or more classes"),
        ("Multinomial<dtype = 1>(rows)", "int32 or int64"),
        ("Multinomial<sample_size = -1>(rows)", "size"),
    ],
)
def test_an_invalid_node_is_named(node, message):
    text = f"g (float[2] x, float[2, 2] rows, int64[2] whole) => (y) {{ [bad] y = {node} }}"
    with pytest.raises(ModelError, match=f"bad: .*{message}"):
        fr.from_onnx(parse(text))
