import json
import multiprocessing
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import ferrule as fr
from ferrule import ir, ops
from ferrule.backends import find
from ferrule.cli import main
from ferrule.ir import elementwise as ew
from ferrule.toolchain import Compiler
from support.backends import Loops
from support.examples import EXAMPLES, example
from support.exports import run_program
from support.graphs import assert_close, check, draw, module_of
from support.networks import conv_net, transformer_block
from support.onnx_models import Graph, by_reference, by_runtime


def needs_header(name):
    command = [*Compiler.find().command, "-E", "-x", "c", "-"]
    found = subprocess.run(
        command, input=f"#include <{name}>".encode(), capture_output=True, check=False
    )
    return pytest.mark.skipif(found.returncode != 0, reason=f"needs {name}")


needs_onednn, needs_cblas = needs_header("dnnl.h"), needs_header("cblas.h")
X = ir.tensor("x", ir.f32, (ir.Symbol("n"), 5))


def offloaded(model):
    return [step for step in model.manifest.steps if "_main_" in step.kernel]


@needs_onednn
def test_onednn_runs_saves_pickles_and_exports(tmp_path):
    source, x = conv_net(), draw((1, 3, 12, 12))
    model, (expected,) = fr.compile(source, backends=["onednn"]), by_runtime(source, {"x": x})
    assert any("Conv conv0" in step.nodes for step in offloaded(model))
    model.save(tmp_path / "net.so")
    for each in (model, fr.load(tmp_path / "net.so"), pickle.loads(pickle.dumps(model))):
        with ThreadPoolExecutor(4) as pool:
            for y in pool.map(each, [x] * 8):
                assert_close(y, expected)

    fr.export_c(source, tmp_path / "c", name="net", backends=["onednn"])
    printed = run_program(tmp_path / "c", "example/main.c").removeprefix("y[0] = ")
    assert float(printed) == pytest.approx(model(0 * x)[0, 0], rel=1e-4)


@needs_onednn
@pytest.mark.parametrize("open_sizes", [False, True])
def test_onednn_agrees_on_each_kind_of_call(open_sizes):
    g = Graph(open_sizes=open_sizes)
    x = g.input(draw((2, 6, 9, 7)), ["n", 6, "h", "w"] if open_sizes else None)
    window = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}
    y = g.node("Conv", x, draw((6, 6, 3, 3)), draw((6,)), pads=[1] * 4)
    y = g.case("Relu", g.node("Add", y, x))
    g.case("Conv", y, draw((4, 3, 3, 2)), group=2, dilations=[2, 1], **window)
    g.case("MaxPool", y, **window)
    g.case("AveragePool", y, **window)
    g.case("GlobalAveragePool", y)
    g.case("Tanh", g.node("MatMul", g.node("Mul", x, draw((6, 1, 1))), draw((7, 4)) / 3))
    assert offloaded(g.check(backends=["onednn"]))


@needs_onednn
def test_onednn_keeps_nan_and_runs_in_a_forked_child():
    g, data = Graph(), draw((1, 8, 32, 32))
    data[0, :, ::9, ::7] = np.nan
    x = g.input(data)
    g.case("Relu", g.node("Conv", x, draw((8, 8, 3, 3))))
    for op in ("Relu", "Sigmoid", "Tanh"):
        g.case(op, x)
    g.case("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    pooled = data.reshape(1, 8, 16, 2, 16, 2).max((3, 5))
    expected = [*by_reference(g.model(), g.feeds)[:-1], pooled]
    model = g.check(oracle=lambda *_: expected, backends=["onednn"], threads=2)
    child = multiprocessing.get_context("fork").Process(target=model, args=(data,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@needs_cblas
def test_the_cblas_example_is_short_and_runs_a_transformers_products():
    assert len((EXAMPLES / "cblas_backend/ferrule_cblas.py").read_text().splitlines()) < 100
    source, backend = transformer_block(), example("cblas_backend/ferrule_cblas.py").Cblas()
    model = fr.compile(source, backends=[backend])
    assert sum(node.startswith("MatMul") for step in offloaded(model) for node in step.nodes) >= 6
    for x in (draw((1, 1, 16)), draw((1, 33, 16))):
        assert_close(model(x), *by_runtime(source, {"x": x}))


def test_two_backends_and_regions_of_one_shape_with_their_own_weights():
    first, second = (ir.constant(draw((5,), seed=seed)) for seed in (1, 2))
    x = ir.tensor("x", ir.f32, (5,))
    y = ew.tanh(ew.exp(x * first) * second) + ops.relu(x)
    backends = [Loops(ew.multiply, name="my-lib++"), Loops(ew.tanh, ew.multiply, name="other")]
    kernels = [step.kernel for step in offloaded(check(module_of([x], y), backends=backends))]
    assert sorted("my_lib" in kernel for kernel in kernels) == [False, True, True]


def test_a_failure_at_run_time_names_the_backend_and_leaves_the_model_usable():
    class Picky(Loops):
        def emit(self, region):
            region.run(region.steps[0], "if (x[0] < 0) return 7;", x=region.inputs[0])
            super().emit(region)

    model, x = fr.compile(module_of([X], -X), backends=[Picky(ew.negate)]), np.ones((2, 5), "f")
    with pytest.raises(fr.FerruleError, match="the backend 'loops' failed to compute negate"):
        model(-x)
    assert_close(model(x), -x)


def test_a_set_up_that_fails_is_an_error():
    backend = Loops(ew.negate)
    backend.setup = "return 1;"
    with pytest.raises(fr.FerruleError, match="failed to set up"):
        fr.compile(module_of([X], -X), backends=[backend])(np.ones((2, 5), "f"))


def test_without_its_library_a_backend_says_what_to_install():
    backend = find("onednn")
    backend.headers = ("no-such-dnnl.h",)
    with pytest.raises(fr.FerruleError, match="apt install libdnnl-dev"):
        fr.compile(conv_net(), backends=[backend])


def test_an_unknown_backend_lists_those_installed():
    with pytest.raises(fr.FerruleError, match="onednn"):
        fr.compile(conv_net(), backends=["one-dnn"])


@needs_onednn
def test_the_command_reports_what_was_offloaded_and_why_not(tmp_path):
    onnx.save(conv_net(), tmp_path / "net.onnx")
    command = [
        "compile",
        str(tmp_path / "net.onnx"),
        "-o",
        str(tmp_path / "net.so"),
        "--backend=onednn",
    ]
    text = CliRunner().invoke(main, command, catch_exceptions=False).stdout
    assert "declined Softmax softmax" in text
    assert "% of the FLOPs" in text
    report = json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)
    assert 0.9 < report["backends"][0]["share"] < 1
    assert all(call["reasons"]["onednn"] for call in report["declined"])
