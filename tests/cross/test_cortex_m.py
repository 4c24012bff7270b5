import importlib
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule as fr
from support.graphs import assert_close, draw
from support.onnx_models import by_runtime, parse
from support.quantized_layers import Layers, arithmetic, exact_levels, products, residual_chain

pytestmark = pytest.mark.cross
EXHAUSTIVE = [pytest.mark.slow, pytest.mark.exhaustive]
FLOAT_CODE = r"<__aeabi_(f|d|\w+2[fd])\w*>|\tv\w+\.f32"
MOST_INSTRUCTIONS = {
    "resnet8": {"cortex-m0": 77e6, "cortex-m4": 21.6e6, "cortex-m55": 3.8e6},
    "mobilenet": {"cortex-m0": 69e6, "cortex-m4": 18.4e6, "cortex-m55": 5.1e6},
}
MOST_RAM = {"resnet8": 40_000, "mobilenet": 50_000}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "cortex_m")
    return importlib.import_module("run")


def disassembly(folder):
    return subprocess.check_output(
        ["arm-none-eabi-objdump", "-d", folder / "firmware.elf"]
    ).decode()


def check_exact(example, folder, core, *builds):
    g = Layers()
    for build in builds:
        build(g)
    model, frames = g.model(), np.stack([g.sample(0), np.full(g.shape, -128, np.int8)])
    expected = np.stack([exact_levels(model, x) for x in frames])
    export = fr.export_c(model, folder, name="net", target=core, section=".weights")
    outcome = example.emulate.run(export, folder, core, frames, expected[0])
    np.testing.assert_array_equal(outcome.outputs, expected)
    assert 0 < outcome.stack <= export.stack_bytes
    assert not re.search(FLOAT_CODE, disassembly(folder))
    return export


@pytest.mark.parametrize(
    "core",
    [
        "cortex-m0",
        "cortex-m55",
        *(
            pytest.param(f"cortex-{core}", marks=EXHAUSTIVE)
            for core in ("m3", "m4", "m4+nofp", "m7", "m7+nofp", "m33", "m33+nofp")
        ),
    ],
)
def test_every_core_gives_the_same_levels_with_no_float(example, tmp_path, core):
    check_exact(example, tmp_path, core, products, arithmetic)


def test_chains_and_sums_in_place_save_memory(example, tmp_path):
    export = check_exact(example, tmp_path, "cortex-m4", residual_chain)
    widest_image = 48 * 7 * 9
    assert export.arena_bytes < widest_image + 16 * 7 * 9
    assert "_in_place(" in (tmp_path / "net.c").read_text()
    assert re.search(r"\tsmlad\t", disassembly(tmp_path))
    roles = set(re.findall(r" net_([a-z_]+)_\d+\[", (tmp_path / "net_weights.h").read_text()))
    assert {"weight", "bias", "zero_point"} <= roles


@pytest.mark.parametrize("core", [pytest.param("cortex-m4", marks=EXHAUSTIVE), "cortex-m55"])
def test_float32_matches_the_oracle(example, tmp_path, core):
    model = example.networks.dscnn()
    onnx.save(model, tmp_path / "kws.onnx")
    x = example.networks.sample(model, 0)
    export = fr.export_c(tmp_path / "kws.onnx", tmp_path, name="net", target=core)
    (expected,) = by_runtime(model, {"x": x})
    outcome = example.emulate.run(export, tmp_path, core, x[None], expected)
    assert_close(outcome.outputs, expected)
    assert 0 < outcome.stack <= export.stack_bytes


MASKED = """
net (float[8, 5] x) => (float[8, 15] y) <float[5] scale = {1, 2, 3, 4, 5}> {
    normal = LayerNormalization(x, scale)
    whole = Cast<to = 7>(x)
    truncated = Cast<to = 1>(whole)
    shares = Softmax(x)
    y = Concat<axis = 1>(normal, truncated, shares)
}"""


def test_helium_gets_masks_right(example, tmp_path):
    """GCC 12 miscompiles the masks of a short row and of two comparisons, if written plainly."""
    model, x = parse(MASKED), draw((8, 5)) * 3
    export = fr.export_c(model, tmp_path, target="cortex-m55")
    (expected,) = by_runtime(model, {"x": x})
    outcome = example.emulate.run(export, tmp_path, "cortex-m55", x[None], expected)
    assert_close(outcome.outputs.reshape(expected.shape), expected)


@pytest.mark.parametrize("core", ["cortex-m0", pytest.param("cortex-m55", marks=EXHAUSTIVE)])
def test_a_streaming_gru_keeps_its_state(example, tmp_path, core):
    outcome, _ = example.streaming(core, tmp_path)
    model, hidden = example.networks.gru(), np.zeros((1, 1, 32), np.float32)
    for seed, actual in enumerate(outcome.outputs):
        y, hidden = by_runtime(model, {"x": example.networks.sample(model, seed), "hidden": hidden})
        assert_close(actual, y[0])


def test_the_keyword_spotter_is_within_a_step_and_fits_a_small_part(example, tmp_path):
    path = tmp_path / "kws.onnx"
    example.networks.write_int8(example.networks.dscnn(), path)
    outcome, _ = example.int8(path, "cortex-m4", tmp_path)
    model, (_, (step, zero)) = onnx.load(path), example.emulate.levels(tmp_path)
    (expected,) = by_runtime(model, {"x": example.networks.sample(model, 0)})
    actual = (outcome.outputs.astype(int) - zero) * step
    np.testing.assert_allclose(actual, expected, rtol=0, atol=step * 1.001)
    assert outcome.arena <= 20_000
    assert outcome.flash <= 60_000


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("core", ["cortex-m0", "cortex-m4", "cortex-m55"])
@pytest.mark.parametrize("name", MOST_RAM)
def test_mlperf_tiny_stays_within_its_budgets(example, tmp_path, name, core):
    path = tmp_path / "net.onnx"
    example.networks.write_int8(example.networks.TINY[name](), path)
    outcome, _ = example.int8(path, core, tmp_path)
    model, (_, (step, zero)) = onnx.load(path), example.emulate.levels(tmp_path)
    x = example.networks.sample(model, 0)
    np.testing.assert_array_equal(outcome.outputs, np.rint(exact_levels(model, x) / step) + zero)
    assert outcome.instructions <= MOST_INSTRUCTIONS[name][core]
    assert outcome.arena + x.size <= MOST_RAM[name]
