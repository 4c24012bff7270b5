import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from ferrule import ops
from ferrule.cli import main
from ferrule.passes import PassContext
from ferrule.rewrite import rewrite, rule
from ferrule.runtime import load

MODEL = """
<ir_version: 8, opset_import: ["" : 17]>
tiny (float[batch, 4] x, float[4] bias) => (float[batch, 4] y, float[batch, 4] total) {
    total = Add(x, bias)
    y = Relu(total)
}
"""
X = np.random.default_rng(0).standard_normal((3, 4), np.float32)
BIAS = np.array([1, -1, 0.5, 0], np.float32)
MANUAL = Path(__file__).parents[2] / "docs" / "command.md"


@pytest.fixture(autouse=True)
def files(ferrule):
    onnx.save(onnx.parser.parse_model(MODEL), "model.onnx")
    np.save("x.npy", X)
    np.save("bias.npy", BIAS)
    np.savez("params.npz", bias=BIAS)
    np.savez("inputs.npz", x=X, bias=BIAS)


@pytest.mark.parametrize("model", ["model.onnx", "model.so"])
def test_compile_and_run(ferrule, model):
    assert "input    x: float32[batch, 4]" in ferrule("compile model.onnx").stdout
    ferrule(f"run {model} x.npy bias=bias.npy -o out.npz")
    with np.load("out.npz") as outputs:
        assert list(outputs) == ["y", "total"]
        assert_array_equal(outputs["y"], np.maximum(X + BIAS, 0), strict=True)


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("--dim batch=3", [3, 4]),
        ("--shape x=rows,4", ["rows", 4]),
        ("--target portable", ["batch", 4]),
    ],
)
def test_options_shape_the_interface(ferrule, options, shape):
    assert json.loads(ferrule(f"compile model.onnx {options} --json").stdout)["inputs"][0] == {
        "name": "x",
        "dtype": "float32",
        "shape": shape,
    }


def test_params_in_a_weight_file(ferrule):
    ferrule("compile model.onnx --params params.npz --weights file -o bound.so")
    assert len(list(Path().glob("*.weights"))) == 1
    assert_array_equal(load("bound.so")(X)[1], X + BIAS)


def test_bench_starts_from_the_lower_bound(ferrule):
    result = ferrule("bench model.onnx --dim batch=2:8 --seconds 0")
    assert "assuming batch=2" in result.stderr
    assert "x: float32[2, 4]" in result.stdout


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compile x.npy", 1, "ONNX"),
        ("compile model.onnx --target natve", 1, "Did you mean 'native'"),
        ("compile model.onnx --params x.npy", 1, "expected an .npz file"),
        ("compile model.onnx -o model.onnx", 2, "would overwrite the model"),
        ("run model.onnx inputs.npz --dim batch=1:2", 1, "at most 2"),
        ("run model.onnx inputs.npz -o y.npy", 2, "2 outputs"),
    ],
)
def test_a_mistake_is_a_message(ferrule, line, status, message):
    assert message in ferrule(line, status).stderr


def test_a_missing_compiler_is_a_message(ferrule, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert "Install GCC or Clang" in ferrule("compile model.onnx", 1).stderr


def test_the_manuals_examples_run(ferrule):
    lines = re.findall(r"^\$ ferrule (.*)", MANUAL.read_text(), re.MULTILINE)
    lines = [line for line in lines if "--plugin" not in line]  # test_plugins.py has those.
    assert lines
    for line in lines:
        assert ferrule(f"{line} --seconds 0" if line.startswith("bench") else line).stdout


def test_export_reports_its_memory(ferrule):
    result = json.loads(ferrule("export model.onnx --dim batch=1:8 --name kws --json").stdout)
    assert (result["path"], result["command"]) == ("model_c", "cc -O2 *.c -lm")
    assert min(result["arena_bytes"], result["stack_bytes"]) > 0
    assert all(Path("model_c", name).exists() for name in ("kws.h", *result["files"]))


def test_verify_names_the_node_and_the_pass(ferrule):
    assert "ok       the build agrees" in ferrule("verify model.onnx inputs.npz").stdout

    def no_relu(module):
        return rewrite(module, [rule(ops.relu)(lambda call: call.args[0])])

    with PassContext(after={"fold_scales": [no_relu]}):
        result = CliRunner().invoke(main, ["verify", "model.onnx", "--at", "batch=9"])
    assert result.exit_code == 1
    assert result.stdout.endswith("diverges Relu #1\npass     no_relu\n")


def test_profile_gives_each_kernel_with_its_nodes(ferrule):
    result = json.loads(ferrule("profile model.onnx --at batch=100 --json").stdout)
    assert [kernel["nodes"] for kernel in result["kernels"]] == [["Add #0"], ["Relu #1"]]
    assert [kernel["flops"] for kernel in result["kernels"]] == [400, 400]
    assert min(result["limits"].values()) > 0


def test_the_cache_can_be_inspected_and_cleared(ferrule, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", "cache")
    ferrule("compile model.onnx")
    assert json.loads(ferrule("cache --json").stdout)["bytes"] > 0
    assert json.loads(ferrule("cache --clear --json").stdout)["bytes"] == 0
