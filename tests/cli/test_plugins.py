"""`--plugin`, in processes of their own, since a plugin registers names for good."""

import subprocess
import sys

import onnx
import pytest

MODEL = """<ir_version: 10, opset_import: ["": 21, "my": 1]>
g (float[8] x) => (float[8] y) { t = Neg(x) y = my.Scale<by = 3>(t) }"""
PLUGIN = """
from ferrule import Backend, ops
from ferrule.frontend.onnx import converter

@ops.operator("my.scale")
class Scale(ops.Operator):
    by: int
    def infer(self, x): return x.type
    def evaluate(self, x): return x * self.by
    def element(self, at, x): return x[at] * {factor}

@converter("Scale", domain="my")
def scale(x, *, by): return Scale(by)(x)

class Idle(Backend):
    name = "idle"
    def emit(self, region): raise AssertionError
"""


@pytest.fixture
def command(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "m.onnx")
    (tmp_path / "right.py").write_text(PLUGIN.format(factor="self.by"))
    (tmp_path / "wrong.py").write_text(PLUGIN.format(factor="2"))
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ferrule.plugins]\nmine = right\n")

    def run(line, status=0):
        arguments = [sys.executable, "-m", "ferrule.cli", *line.split()]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_check_takes_a_plugin_by_its_entry_point(command):
    assert "every node is supported" in command("check m.onnx --plugin mine")


@pytest.mark.slow
def test_verify_holds_an_operators_kernel_against_its_evaluation(command):
    assert "agrees" in command("verify m.onnx --backend idle --plugin right.py")
    assert "Scale" in command("verify m.onnx --plugin wrong.py", 1)


def test_a_plugin_that_cannot_be_loaded_is_named(ferrule, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "broken.py").write_text("x = 1\nx / 0\n")
    assert (
        "broken.py:2: ZeroDivisionError" in ferrule("check broken.py --plugin broken.py", 1).stderr
    )
    assert "no .py file, nor installed" in ferrule("check broken.py --plugin absent", 1).stderr
