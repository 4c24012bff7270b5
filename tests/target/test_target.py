import dataclasses

import pytest

from ferrule.errors import UnsupportedError
from ferrule.runtime.platform.cpus import cache_sizes
from ferrule.target import NAMED_TARGETS, native_target
from ferrule.target.features import FEATURE_MACROS
from ferrule.toolchain import Compiler


@pytest.mark.parametrize(
    ("name", "lanes", "has_fma"),
    [("x86-64-v4", 16, True), ("x86-64-v3", 8, True), ("aarch64", 4, True), ("portable", 1, False)],
)
def test_lanes_and_fma(name, lanes, has_fma):
    assert (NAMED_TARGETS[name].lanes(32), NAMED_TARGETS[name].has_fma) == (lanes, has_fma)


@pytest.mark.parametrize(
    "target",
    [target for target in NAMED_TARGETS.values() if target.arch == Compiler.find().arch],
    ids=lambda target: target.name,
)
def test_named_features_are_those_that_the_flags_enable(target):
    seen = native_target(Compiler.find().macros(target.flags))
    assert seen.features == target.features
    assert seen.vector_bytes == target.vector_bytes
    assert seen.vector_registers == target.vector_registers


@pytest.mark.parametrize(
    ("macros", "arch", "vector_bytes"),
    [
        ({"__x86_64__", "__AVX__"}, "x86_64", 16),
        ({"__x86_64__", *FEATURE_MACROS["x86_64"].values()} - {"__AVX512BW__"}, "x86_64", 32),
        ({"__aarch64__", "__ARM_NEON", "__ARM_FEATURE_FMA"}, "aarch64", 16),
        ({"__riscv"}, "generic", 0),
    ],
)
def test_native_vectors_are_the_widest_whose_helpers_can_be_built(macros, arch, vector_bytes):
    target = native_target(macros)
    assert (target.arch, target.vector_bytes) == (arch, vector_bytes)


def test_cache_sizes_skip_the_instruction_cache(tmp_path):
    caches = [("1", "Data", "48K"), ("1", "Instruction", "32K"), ("2", "Unified", "2048K")]
    for index, values in enumerate(caches):
        (tmp_path / f"index{index}").mkdir()
        for name, value in zip(("level", "type", "size"), values, strict=True):
            (tmp_path / f"index{index}" / name).write_text(f"{value}\n")
    assert cache_sizes(tmp_path) == {1: 48 << 10, 2: 2 << 20}
    assert cache_sizes(tmp_path / "absent") == {}


def test_an_impossible_vector_width_is_refused():
    with pytest.raises(UnsupportedError, match=r"vector_bytes .* got 24"):
        dataclasses.replace(NAMED_TARGETS["portable"], vector_bytes=24)
