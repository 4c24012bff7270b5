"""Modules that release 7de4f39 stored, in which every size is spelled out and nothing is named."""

import pickle
from pathlib import Path

import onnx
import pytest

import ferrule as fr
from ferrule.target import NAMED_TARGETS
from support.graphs import assert_close
from support.onnx_models import by_runtime
from support.random_sizes import signal
from support.targets import NATIVE

FOLDER = Path(__file__).with_name("released")


def assert_right(module, name, x, target=NATIVE):
    expected = by_runtime(onnx.load(FOLDER / f"{name}.onnx"), {"x0": x})
    for actual, wanted in zip(fr.compile(module, target=target)(x), expected, strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize("name", ["sizes", "operators"])
def test_files_and_text_open(name):
    module = fr.load_module(FOLDER / f"{name}.fir")
    text = (FOLDER / f"{name}.ir").read_text()
    fr.assert_structural_equal(fr.parse(text, module.constants), module)


def test_a_pickled_module_opens():
    module = pickle.loads((FOLDER / "sizes.pickle").read_bytes())
    fr.assert_structural_equal(module, fr.load_module(FOLDER / "sizes.fir"))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "length"), [("sizes", 13), ("operators", 8)])
def test_they_give_right_results(name, length):
    assert_right(fr.load_module(FOLDER / f"{name}.fir"), name, signal(length))


@pytest.mark.slow
def test_kernels_that_were_selected_then_still_build():
    module, cpu = fr.load_module(FOLDER / "operators-x86-64-v3.fir"), NAMED_TARGETS["x86-64-v3"]
    if not cpu.features <= NATIVE.features:
        pytest.skip("this CPU cannot run them")
    assert_right(module, "operators", signal(8), cpu)
