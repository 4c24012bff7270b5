"""Kernels are lowered apart from the rest of a model: cached, and by helper processes."""

import subprocess
import sys
from contextlib import closing

import pytest

import ferrule as fr
from ferrule import ir, ops, pipeline
from ferrule.errors import UnsupportedError
from ferrule.ir import elementwise as ew
from ferrule.ir.attributes import LIBM
from ferrule.passes import PassContext
from ferrule.toolchain import KernelLowering, kernels
from support.graphs import check, module_of, weights
from support.stages import after
from support.targets import NATIVE

LOWERING = KernelLowering(NATIVE, pipeline.BY_FUNCTION)


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def lowered_here(monkeypatch):
    """The kernels that this process lowers."""
    seen, lower = [], KernelLowering.lower
    monkeypatch.setattr(KernelLowering, "lower", lambda *args: seen.append(args) or lower(*args))
    return seen


@pytest.fixture
def helpers(monkeypatch):
    """The helpers, which are started for any amount of work."""
    started, start = [], subprocess.Popen

    def record(command, **options):
        process = start(command, **options)
        started.extend([process] if command[0] == sys.executable else [])
        return process

    monkeypatch.setattr(subprocess, "Popen", record)
    monkeypatch.setattr(kernels, "_SECONDS_TO_JUDGE_BY", 0)
    monkeypatch.setattr(kernels, "_SECONDS_FOR_A_HELPER", 1e-9)
    return started


def layers(*activations, rows=None):
    value = x = ir.tensor("x", ir.f32, (rows or ir.Symbol("n"), 8))
    for seed, activation in enumerate(activations):
        value = activation(ops.matmul(value, weights(8, 8, seed=seed)))
    return module_of([x], value)


def kernels_of(module):
    functions = after("lower_graphs", module).functions.values()
    return [function for function in functions if isinstance(function, ir.Function)]


def test_a_library_is_the_same_whether_or_not_its_passes_are_watched(tmp_path, monkeypatch):
    module, names = layers(ops.relu, ops.softmax), []
    check(module, {"n": 7}).save(tmp_path / "plain.so")
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "another"))
    with PassContext(observers=[lambda name, _: names.append(name)]):
        fr.compile(module).save(tmp_path / "watched.so")
    assert names == [step.__name__ for step in pipeline.for_library(module)]
    assert (tmp_path / "plain.so").read_bytes() == (tmp_path / "watched.so").read_bytes()


def test_another_model_lowers_only_the_kernels_that_are_new(lowered_here):
    check(layers(ops.relu, ew.negate, rows=2))
    assert len(lowered_here) == 2
    check(layers(ew.absolute, ew.negate, ops.relu, rows=2))
    assert len(lowered_here) == 3


def test_a_lowering_of_the_users_is_never_taken_from_the_cache():
    module = layers(ew.absolute, rows=2)
    x = -abs(weights(2, 8).array)
    plain = fr.compile(module)(x)
    with ew.absolute.set(ops.LOWERING, lambda call, target: call.args[0], priority=1):
        assert (fr.compile(module)(x) < 0).any()
    assert (fr.compile(module)(x) == plain).all()


def test_a_kernel_that_fails_says_where(monkeypatch):
    monkeypatch.delitem(ew.sin._answers, ops.LOWERING, raising=False)
    monkeypatch.delitem(ew.sin._answers, LIBM)
    x = ir.tensor("x", ir.f32, (3,))
    with pytest.raises(UnsupportedError, match=r"sin has no lowering.*test_kernels\.py"):
        fr.compile(module_of([x], ew.sin(x)))


@pytest.mark.slow
def test_a_helper_gives_the_same_loops(helpers, lowered_here):
    work = kernels_of(layers(ops.relu, ew.tanh, ops.softmax))
    results = LOWERING.each(work, idle_cpus=lambda: 1)
    given = [next(results), next(results)]
    (helper,) = helpers
    assert helper.wait() == 0
    given += results
    assert len(lowered_here) <= 2 < len(work)
    assert list(map(ir.show, given)) == [ir.show(LOWERING.lower(kernel)) for kernel in work]


def test_helpers_end_with_the_compile_and_are_not_waited_for(helpers):
    work = kernels_of(layers(ops.relu, ew.negate, ew.absolute, rows=2))
    with closing(LOWERING.each(work, idle_cpus=lambda: 2)) as results:
        next(results), next(results)
        helpers[0].kill()
        assert isinstance(next(results), ir.LoopFunction)
    assert [helper.returncode is not None for helper in helpers] == [True, True]
