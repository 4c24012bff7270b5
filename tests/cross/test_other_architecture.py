"""AArch64 from x86-64, or the reverse, with the cross compiler and QEMU."""

import importlib
import platform
import subprocess

import numpy as np
import onnx
import pytest

from support.exports import run_standalone
from support.graphs import assert_close, draw
from support.networks import conv_net, transformer_block
from support.onnx_models import Graph, by_runtime

pytestmark = pytest.mark.cross

IS_X86 = platform.machine() == "x86_64"
ARCH, TARGET = ("aarch64", "aarch64") if IS_X86 else ("x86_64", "x86-64-v3")
VECTOR_FMA = "\tfmla\tv" if IS_X86 else "ps %ymm"


def run_there(model, feed, folder, target=TARGET):
    """Gives the only output, and what it should be."""
    feed = {info.name: feed[info.name] for info in model.graph.input}
    there = {"compiler": [f"{ARCH}-linux-gnu-gcc"], "runner": [f"qemu-{ARCH}", "-cpu", "max"]}
    (y,) = run_standalone(model, feed, folder, "-static", target=target, **there)
    return y, *by_runtime(model, feed)


def assert_right_on_vectors(model, feed, folder):
    assert_close(*run_there(model, feed, folder), tolerance=1e-4)
    command = [f"{ARCH}-linux-gnu-objdump", "-d", folder / "program"]
    assert subprocess.check_output(command, text=True).count(VECTOR_FMA) > 50


@pytest.mark.parametrize(
    ("model", "shape"), [(conv_net(), (1, 3, 12, 12)), (transformer_block(), (1, 19, 16))]
)
def test_small_models(tmp_path, model, shape):
    assert_right_on_vectors(model, {"x": draw(shape)}, tmp_path)


@pytest.mark.parametrize("target", [TARGET, "aarch64-dotprod"] if IS_X86 else [TARGET])
def test_integer_products_are_exact(tmp_path, target):
    g, random = Graph(), np.random.default_rng(0)
    a, w = random.integers(0, 256, (9, 70), np.uint8), random.integers(0, 256, (70, 37), np.uint8)
    g.case("MatMulInteger", g.input(a), w, np.uint8(3), np.uint8(130))
    np.testing.assert_array_equal(*run_there(g.model(), g.feeds, tmp_path, target))


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["resnet18", "minilm"])
def test_real_models(tmp_path, name):
    case = importlib.import_module("benchmarks.cases").CASES[name]
    assert_right_on_vectors(onnx.load(case.model.fetch()), case.inputs.draw(0), tmp_path)
