import json

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from ferrule.cli import main
from support.onnx_models import ints, parse

GOOD = """g (float[batch, 4] x, int64[1] axes = {1}) => (y, z) {
    y = Concat<axis = 0>(x, x)
    z = ReduceSum(x, axes)
}"""
BAD = """g (float[n] x, int64[1] axes, map(int64, float) rows) => (float[n] y, z) {
    [dice] a = Unheard(x)
    y = Unheard(a)
    z = Unsqueeze(x, axes)
}"""


@pytest.fixture(autouse=True)
def files(ferrule, monkeypatch):
    onnx.save(parse(GOOD), "good.onnx")
    onnx.save(parse(BAD), "bad.onnx")
    monkeypatch.setenv("CC", "no-such-compiler")


def refused(*arguments):
    result = CliRunner().invoke(main, ["check", "bad.onnx", *arguments], catch_exceptions=False)
    assert result.exit_code == 1
    return result.stdout


def test_a_supported_model_is_described_without_a_compiler(ferrule):
    assert ferrule("check good.onnx --dim batch=1:8").stdout.splitlines() == [
        "input    x: float32[batch, 4]",
        "output   y: float32[batch * 2, 4]",
        "output   z: float32[batch, 1]",
        "symbol   batch: 1 to 8",
        "ok       every node is supported",
    ]


def test_every_reason_is_listed_at_once():
    assert refused().splitlines() == [
        "input    x: float32[n]",
        "input    axes: int64[1]",
        "input    rows: map",
        "output   y: float32[n]",
        "output   z: unknown",
        "symbol   n",
        "refused  input rows: map values are not supported",
        "refused  Unheard dice and 1 more: the operator Unheard is not supported",
        "refused  Unsqueeze #2: its axes must be constant; pass the input 'axes' in `params`",
    ]


def test_json_names_every_place_and_params_remove_a_reason():
    np.savez("params.npz", axes=ints(0))
    found = json.loads(refused("--json", "--params", "params.npz"))
    assert [entry["at"] for entry in found["unsupported"]] == [
        ["input rows"],
        ["Unheard dice", "Unheard #1"],
    ]
    assert found["inputs"][0] == {"name": "x", "dtype": "float32", "shape": ["n"]}
    assert found["symbols"] == [{"name": "n", "low": 0, "high": None}]


def test_a_size_that_depends_on_data_is_shown_by_name(ferrule):
    onnx.save(parse("g (float[6] x, int64[1] k) => (y, at) { y, at = TopK(x, k) }"), "top.onnx")
    values, positions = json.loads(ferrule("check top.onnx --json").stdout)["outputs"]
    assert isinstance(values["shape"][0], str)
    assert positions == {"name": "at", "dtype": "int64", "shape": values["shape"]}


def test_a_file_that_is_not_onnx(ferrule, tmp_path):
    (tmp_path / "notes.onnx").write_text("not a model")
    assert "is not an ONNX model" in ferrule("check notes.onnx", status=1).stderr
