"""No C function grows with the model."""

import itertools
import re

import numpy as np
import pytest

import ferrule as fr
from ferrule import pipeline
from ferrule.codegen import parts
from ferrule.codegen.library import generate_library
from ferrule.errors import RunError
from ferrule.passes import PassContext
from handwritten import build_native
from support.exports import STRICT, run_standalone
from support.graphs import assert_close, draw
from support.onnx_models import by_runtime, check, ints, parse
from support.targets import NATIVE


def chain(name, first, length):
    """Layers that can't be fused, each with a weight of its own. The last gives `name`."""
    values = [first, *(f"{name}_{i}" for i in range(1, length)), name]
    return "\n".join(
        f"{y}_w = Constant<value_floats = [{i}.0, 1.0, 2.0]>()"
        f" {y}_sum = Add({x}, {y}_w) {y} = Softmax({y}_sum)"
        for i, (x, y) in enumerate(itertools.pairwise(values))
    )


def nested(length):
    """Chains before, in and after a branch that is in a loop, and a lookup that can fail."""
    return parse(f"""
        g (float[n, 3] x, int64 steps, bool flag, int64[1] at) => (float[n, 3] y, float[1, 3] z) {{
            {chain("before", "x", length)}
            looped = Loop<body = f (int64 i, bool go, float[n, 3] s) => (bool on, float[n, 3] t) {{
                on = Identity(go)
                {chain("inner", "s", length)}
                t = If<
                    then_branch = yes () => (float[n, 3] a) {{
                        {chain("taken", "inner", length)}
                        a = Add(taken, before)
                    }},
                    else_branch = no () => (float[n, 3] b) {{ b = Sub(inner, x) }}
                >(flag)
            }}>(steps, , before)
            {chain("y", "looped", length)}
            [lookup] z = Gather(y, at)
        }}""")


def feed(steps, flag, at=1):
    return {"x": draw((4, 3)), "steps": np.array(steps), "flag": np.array(flag), "at": ints(at)}


def longest_function(texts):
    bodies = re.findall(r"\) \{\n(.*?)^\}", "\n".join(texts), re.DOTALL | re.MULTILINE)
    return max(body.count("\n") for body in bodies)


@pytest.fixture
def _short_parts(monkeypatch):
    """So that a small model has parts of parts, and every kind of variable crosses between some."""
    monkeypatch.setattr(parts, "_PART", 16)
    monkeypatch.setattr(parts, "_LONGEST_BLOCK", 32)
    monkeypatch.setattr(parts, "_CALL_OF_A_PART", 4)


@pytest.mark.usefixtures("_short_parts")
def test_parts_compute_and_fail_as_the_whole_would():
    model = nested(5)
    check(model, feed(2, True), feed(3, False), feed(0, True))
    with pytest.raises(RunError, match="Gather lookup"):
        fr.compile(model).run(feed(1, True, at=9))


@pytest.mark.usefixtures("_short_parts")
def test_exported_parts_are_strict_c(tmp_path):
    model, inputs = nested(3), feed(2, True)
    results = run_standalone(model, inputs, tmp_path, *STRICT, "-D_POSIX_C_SOURCE=200112L")
    assert "_part_" in (tmp_path / "net.c").read_text()
    for actual, expected in zip(results, by_runtime(model, inputs), strict=True):
        assert_close(actual, expected)


@pytest.mark.slow
def test_no_function_of_a_library_or_an_export_is_long(tmp_path):
    module = fr.from_onnx(nested(150))
    program = generate_library(PassContext(NATIVE).run(module, pipeline.for_library(module)))
    assert longest_function(source.text for source in program.sources) < 300
    fr.export_c(module, tmp_path)
    assert longest_function(path.read_text() for path in tmp_path.glob("*.c")) < 300


@pytest.mark.slow
@pytest.mark.exhaustive
def test_no_function_grows_with_the_inputs(tmp_path):
    count = 200
    inputs = ", ".join(f"float[a{i}, b{i}] x{i}" for i in range(count))
    outputs = ", ".join(f"float[b{i}, a{i}] y{i}" for i in range(count))
    nodes = " ".join(f"y{i} = Transpose(x{i})" for i in range(count))
    module = fr.from_onnx(parse(f"g ({inputs}) => ({outputs}) {{ {nodes} }}"))
    program = generate_library(PassContext(NATIVE).run(module, pipeline.for_library(module)))
    assert longest_function(source.text for source in program.sources) < 350
    arrays = [draw((i % 3, 1 + i % 5), seed=i) for i in range(count)]
    for y, x in zip(fr.load(build_native(program))(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(y, x.T, strict=True)
