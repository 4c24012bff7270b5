"""What the compiler does with calls: effects, lanes, lowerings, and C that it did not write."""

import os
import subprocess

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, passes
from ferrule.errors import IRError, UnsupportedError
from ferrule.ir import Effect, dtypes
from ferrule.ir import elementwise as ew
from ferrule.ir.attributes import LIBM
from ferrule.target import NAMED_TARGETS
from support.graphs import assert_close, draw, module_of
from support.stages import after, operators
from support.targets import NATIVE

N = ir.Symbol("n")
X = ir.tensor("x", ir.f32, (N,))


def calls_of(op, node):
    return [n for n in ir.post_order(node) if isinstance(n, ir.Call) and n.op is op]


def each_element(compute, dtype=ir.f32):
    x, y, b = ir.buffer("x", dtype, (N,)), ir.buffer("y", dtype, (N,), writable=True), ir.Builder()
    with b.vectorized("i", N) as i:
        b.store(y, i, compute(x[i]))
    return ir.LoopFunction((N,), (x, y), b.finish())


@pytest.mark.parametrize("effect", Effect, ids=lambda effect: effect.name)
class TestEffects:
    @pytest.fixture(autouse=True)
    def _on_sine(self, effect):
        with ew.sin.set(ir.EFFECT, effect, priority=1):
            yield

    def test_an_unused_call_stays_if_it_writes(self, effect):
        x, b = ir.buffer("x", ir.f32, (1,)), ir.Builder()
        b.let("unused", ew.sin(x[0]) + 1)
        b.evaluate(ew.sin(x[0]))
        b.variable("unread", ew.sin(x[0]))
        module = passes.simplify_loops(ir.Module.of(ir.LoopFunction((), (x,), b.finish())))
        assert len(calls_of(ew.sin, module)) == (3 if effect >= Effect.WRITES_STATE else 0)

    def test_only_pure_calls_are_merged(self, effect):
        module = passes.eliminate_common_subexpressions(module_of([X], ew.sin(X) - ew.sin(X)))
        assert len(calls_of(ew.sin, module)) == (1 if effect is Effect.PURE else 2)

    def test_only_pure_calls_are_folded(self, effect):
        module = passes.fold_constants(module_of([], ew.sin(ir.constant([1.0, 2.0]))))
        assert len(calls_of(ew.sin, module)) == (effect is not Effect.PURE)

    def test_a_function_is_as_pure_as_all_that_it_calls(self, effect):
        inner = each_element(ew.sin)
        outer = ir.function([X], ops.call_function("inner", inner, X))
        first, second = (ops.call_function("outer", outer, X) for _ in range(2))
        module = ir.Module.of(ir.function([X], first - second), inner=inner, outer=outer)
        merged = passes.eliminate_common_subexpressions(module)["main"]
        assert operators(merged).count("outer") == (1 if effect is Effect.PURE else 2)


@pytest.fixture
def counter(tmp_path, monkeypatch):
    """A header and a library of our own, where the compiler and the linker look."""
    (tmp_path / "counter.h").write_text("#include <stdint.h>\nint64_t counter_next(void);\n")
    (tmp_path / "counter.c").write_text(
        '#include "counter.h"\nstatic int64_t n;\nint64_t counter_next(void) { return ++n; }\n'
    )
    subprocess.run(["cc", "-fPIC", "-c", "counter.c"], cwd=tmp_path, check=True)
    subprocess.run(["ar", "rcs", "libcounter.a", "counter.o"], cwd=tmp_path, check=True)
    for name in ("CPATH", "LIBRARY_PATH"):
        monkeypatch.setenv(name, str(tmp_path), prepend=os.pathsep)
    return lambda dtype: ir.call_extern(
        "counter_next", returns=dtype, header="counter.h", library="counter"
    )


def test_each_call_of_outside_c_is_made_once(counter):
    y, b = ir.buffer("y", ir.i64, (40,), writable=True), ir.Builder()
    b.let("skipped", counter(ir.i64))
    b.store(y, 0, ir.cast(counter(ir.index) + counter(ir.index), ir.i64))
    shared = counter(ir.i64)
    b.store(y, 1, shared * shared)
    b.evaluate(counter(ir.i64) * 0)
    with b.vectorized("i", 38) as i:
        b.store(y, i + 2, counter(ir.i64))
    model = fr.compile(ir.Module.of(ir.LoopFunction((), (y,), b.finish())))
    assert model().tolist() == [2 + 3, 4 * 4, *range(6, 44)]


def test_the_name_of_a_c_function_is_an_identifier():
    with pytest.raises(IRError, match="not the name of a C function"):
        ir.call_extern("f(); g")


def test_functions_of_both_levels_call_each_other():
    double = each_element(lambda x: x + x)
    (x, y), b = each_element(ew.negate).params, ir.Builder()
    middle = b.scratch("middle", ir.f32, N)
    for source, result in ((x, middle), (middle, y)):
        b.evaluate(ir.Call(ir.GlobalVar("double"), (N, source, result)))
    quadruple = ir.LoopFunction((N,), (x, y), b.finish())
    layer = ir.function([X], ops.call_function("quadruple", quadruple, X + 1))
    twice = ops.call_function("layer", layer, ops.call_function("layer", layer, X))
    module = ir.Module.of(ir.function([X], twice), layer=layer, quadruple=quadruple, double=double)
    data = draw((37,))
    assert_close(fr.compile(module)(data), 4 * (4 * (data + 1) + 1))


def test_a_wrong_call_of_a_function_is_named():
    callee = each_element(ew.negate)
    with pytest.raises(IRError, match=r"f: expected f32\[2\] for 'x', got f64\[2\].*test_calls.py"):
        ops.call_function("f", callee, ir.tensor("x", ir.f64, (2,)))
    with pytest.raises(IRError, match="no function 'f'"):
        fr.compile(module_of([X], ops.call_function("f", callee, X)))


@pytest.mark.parametrize(("dtype", "takes_vectors"), [(ir.f32, True), (ir.f64, False)], ids=str)
def test_a_call_runs_lane_by_lane_among_vector_code(dtype, takes_vectors):
    module = ir.Module.of(each_element(lambda x: ew.power(x * x, x) - x, dtype))
    vectorized = after("vectorize", module)
    assert {call.lanes > 1 for call in calls_of(ew.power, vectorized)} == {takes_vectors}
    for op in (ew.multiply, ew.subtract):
        on_data = [call for call in calls_of(op, vectorized) if call.dtype is dtype]
        assert {call.lanes for call in on_data} == {NATIVE.lanes(dtype.bits)}
    data = draw((37,), dtype.numpy)
    assert_close(fr.compile(module)(data), np.power(data * data, data) - data)


def test_a_lowering_sees_the_target_and_may_use_any_intrinsic():
    def lowering(call, target):
        return ew.sin(*call.args) if target.has_fma else ew.remainder(*call.args, 0.5)

    module, data = module_of([X], ew.sqrt(X)), draw((37,))
    with ew.sqrt.set(ops.LOWERING, lowering, priority=1):
        expected = np.sin(data) if NATIVE.has_fma else np.fmod(data, 0.5)
        assert_close(fr.compile(module)(data), expected)
        for name, left in (("x86-64-v3", []), ("portable", [ew.remainder])):
            lowered = after("lower_intrinsics", module, NAMED_TARGETS[name])
            assert [op for op in (ew.sin, ew.remainder, ew.sqrt) if calls_of(op, lowered)] == left


def test_an_operator_with_no_lowering_is_named():
    with ew.sin.set(LIBM, None, priority=1), ew.sin.set(ops.LOWERING, None, priority=1):
        with pytest.raises(UnsupportedError, match=r"sin has no lowering for f32.*test_calls.py"):
            fr.compile(module_of([X], ew.sin(X)))


def test_a_narrow_literal_is_rounded_once():
    assert ir.literal(1 + 2**-8 + 2**-40, dtypes.bf16).value == 1 + 2**-7
    assert ir.literal(1.25 * 2**-127, dtypes.f8e8m0).value == 2**-127
