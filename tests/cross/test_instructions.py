"""Every multiply instruction, from an x86-64 machine that need have none but AVX2's.

Arm's run in QEMU. It has no AVX-512 or VNNI, so those kernels are built for real, and then run
with each instruction written out in C.
"""

import dataclasses
import functools
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.codegen.standalone import folder as folders
from ferrule.ir import dtypes as d
from ferrule.ops.fixed_point import LookUp
from ferrule.ops.quantization import center
from ferrule.target import NAMED_TARGETS
from ferrule.tools.interpreter import interpret
from support.exports import build, run_standalone
from support.graphs import assert_close, draw, inputs_for, module_of
from support.narrow_weights import (
    bfloat16_case,
    blockwise_module,
    blockwise_results,
    float_module,
)

pytestmark = [
    pytest.mark.cross,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine"),
]


TARGETS = {
    "neon": NAMED_TARGETS["aarch64"],
    "dotprod": NAMED_TARGETS["aarch64-bf16"],
    "avx512": NAMED_TARGETS["x86-64-v4"],
    "avx512vnni": NAMED_TARGETS["x86-64-v4-bf16"],
    "avxvnni": NAMED_TARGETS["x86-64-v3-vnni"],
}


@pytest.fixture
def check(tmp_path, monkeypatch):
    def on_arm(run, target):
        there = {"compiler": ["aarch64-linux-gnu-gcc"], "runner": ["qemu-aarch64", "-cpu", "max"]}
        return run("-static", target=target, **there), "aarch64-linux-gnu-objdump", "program"

    def on_x86(run, target):
        with monkeypatch.context() as patch:
            patch.setattr(folders, "_RELIED_ON", frozenset())
            emulated = dataclasses.replace(target, flags=("-march=x86-64-v3", "-Wno-psabi"))
            header = Path(__file__).with_name("avx512_by_lanes.h")
            results = run("-O0", "-D_GNU_SOURCE", "-include", header, target=emulated)
        fr.export_c(run.args[0], tmp_path / "real", name="net", target=target, **run.keywords)
        build(tmp_path / "real", "-shared", "-fPIC", "-o", "net.so")
        return results, "objdump", "real/net.so"

    def check(name, module, oracle, instruction, **options):
        arrays, target = inputs_for(module), TARGETS[name]
        feed = dict(enumerate(arrays))
        run = functools.partial(run_standalone, module, feed, tmp_path, **options)
        results, objdump, binary = (on_arm if target.arch == "aarch64" else on_x86)(run, target)
        for actual, expected in zip(results, oracle(arrays), strict=True):
            assert_close(actual, expected, 3e-6)
        assert instruction in subprocess.check_output([objdump, "-d", tmp_path / binary], text=True)

    return check


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("name", "instruction"), [("neon", "fcvtl"), ("avx512", "vcvtph2ps")])
def test_float_activations(check, name, instruction, rows):
    module = float_module(rows)
    check(name, module, functools.partial(interpret, module), instruction)


@pytest.mark.parametrize("rows", [1, 13])
@pytest.mark.parametrize(
    ("name", "instruction"),
    [
        ("neon", "smull"),
        ("dotprod", "sdot"),
        ("avx512", "vpmaddubsw"),
        ("avx512vnni", "vpdpbusd"),
        ("avxvnni", "vpdpbusd"),
    ],
)
def test_int8_activations(check, name, instruction, rows):
    check(name, blockwise_module(rows), lambda arrays: blockwise_results(*arrays), instruction)


@pytest.mark.parametrize(
    ("name", "instruction"), [("avx512", "vpmaddubsw"), ("avx512vnni", "vpdpbusd")]
)
def test_exact_bytes(check, name, instruction):
    x, normal = ir.tensor("x", d.i8, (9, 70)), np.random.default_rng(0).normal(size=(70, 37))
    # Without VNNI, the larger the weights, the more instructions their products take.
    weights = [
        ir.constant((normal * spread).clip(-128, 127).astype(np.int8)) for spread in (18, 35, 99)
    ]
    module = module_of([x], *(ops.matmul(center(x, 3), center(w, 0)) for w in weights))
    check(name, module, functools.partial(interpret, module), instruction)


def test_a_table_of_bytes(check):
    x = ir.tensor("x", d.u8, (999,))
    module = module_of([x], LookUp()(x * 37, ir.constant(draw((256,), np.int8))))
    check("neon", module, functools.partial(interpret, module), "tbx")


@pytest.mark.parametrize(("name", "instruction"), [("dotprod", "bfdot"), ("avx512vnni", "vdpbf16")])
def test_bfloat16_precision(check, name, instruction):
    module, rounded = bfloat16_case()
    check(name, module, functools.partial(interpret, rounded), instruction, precision="bfloat16")
