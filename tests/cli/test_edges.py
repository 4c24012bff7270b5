"""The commands, on models whose inputs and outputs are not all tensors of numbers."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from ferrule.toolchain import Compiler
from support.exports import STRICT
from support.onnx_models import by_runtime, parse
from support.pipelines import FEED, pipeline


@pytest.fixture(autouse=True)
def files(ferrule):
    onnx.save(pipeline(), "m.onnx")
    np.savez("in.npz", town=FEED["town"].astype(str), age=FEED["age"])


def test_strings_and_maps(ferrule):
    labels, odds = by_runtime(pipeline(), FEED)
    first, *_ = json.loads(ferrule("run m.onnx in.npz --json").stdout)["outputs"]
    assert first["values"] == labels.tolist()
    ferrule("run m.onnx in.npz -o out.npz")
    with np.load("out.npz") as written:
        assert written["label"].tolist() == labels.tolist()
        assert written["odds:mid"] == pytest.approx([row["mid"] for row in odds], abs=1e-6)
    assert "town: string[1, 1]" in ferrule("bench m.onnx --seconds 0").stdout
    assert "agrees" in ferrule("verify m.onnx in.npz --oracle onnxruntime").stdout


@pytest.mark.slow
def test_a_librarys_header_has_the_strings(ferrule):
    ferrule("compile m.onnx --header")
    text = 'int main(void) { return strcmp(m_string(m_string_index("mid")), "mid"); }'
    Path("main.c").write_text(f'#include "m.h"\n{text}\n')
    subprocess.run([*Compiler.find().command, *STRICT, "main.c", "./m.so"], check=True)
    subprocess.run(["./a.out"], check=True)


def test_lists(ferrule):
    text = """g (seq(float[2]) rows, float[3] row) => (seq(float[]) more) {
        more = SequenceInsert(rows, row)
    }"""
    onnx.save(parse(text), "m.onnx")
    np.savez("in.npz", rows=np.ones((2, 2), np.float32), row=np.zeros(3, np.float32))
    ferrule("run m.onnx in.npz -o out.npz")
    with np.load("out.npz") as written:
        assert {n: y.size for n, y in written.items()} == {"more:0": 2, "more:1": 2, "more:2": 3}
    assert "agrees" in ferrule("verify m.onnx in.npz").stdout
    assert "needs an .npz file" in ferrule("run m.onnx in.npz -o y.npy", status=2).stderr
    assert "cannot be made up" in ferrule("bench m.onnx", status=1).stderr
