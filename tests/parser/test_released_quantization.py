"""Quantised modules that release 7de4f39 saved, before and after it selected their kernels.

There, quantisation was spelled out in arithmetic, and a tile did not name its instruction.
"""

from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule.target import NAMED_TARGETS
from ferrule.tools.interpreter import interpret
from support.graphs import assert_close
from support.onnx_models import by_runtime
from support.stages import kernels
from support.targets import NATIVE

FOLDER = Path(__file__).with_name("released")
X = np.random.default_rng(0).integers(0, 256, (1, 3, 4, 4), np.uint8)


@pytest.mark.parametrize("target", [None, "portable", "x86-64-v3"])
def test_files_and_text_give_right_results(target):
    stem = FOLDER / (f"quantized-{target}" if target else "quantized")
    module = fr.load_module(f"{stem}.fir")
    fr.assert_structural_equal(fr.parse(Path(f"{stem}.ir").read_text(), module.constants), module)
    (expected,) = by_runtime(onnx.load(FOLDER / "quantized.onnx"), {"x0": X})
    assert_close(interpret(module, [X])[0], expected)
    cpu = NAMED_TARGETS.get(target, NATIVE)
    if cpu.features <= NATIVE.features:
        assert_close(fr.compile(module, target=cpu)(X), expected)


def test_spelled_out_layers_still_multiply_integers():
    lowered = kernels(fr.load_module(FOLDER / "quantized.fir"))
    products = [kernel for kernel in lowered if {"packed_conv", "packed_matmul"} & set(kernel)]
    assert len(products) == 2
    assert all("cast" in kernel for kernel in products)
