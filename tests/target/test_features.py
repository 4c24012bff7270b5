"""Any set of features builds, and a library asks the CPU for all that its code may use."""

import dataclasses
import platform
import re
import shlex

import pytest

import ferrule as fr
from ferrule.target import NAMED_TARGETS, native_target
from ferrule.target.features import _UNASKED_MACROS, FEATURE_MACROS, exact_flags, features_in
from ferrule.toolchain import Compiler, resolve_target
from ferrule.toolchain.identity import csrc_folder
from support.every_kernel import assert_all_close, every_kernel
from support.onnx_models import parse
from support.targets import NATIVE

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")


def add_to_cc(monkeypatch, *flags):
    monkeypatch.setenv("CC", shlex.join([*Compiler.find().command, *flags]))


def test_the_load_check_knows_every_feature():
    known = set(
        re.findall(r'^    \{"(.+)",', (csrc_folder() / "ferrule_cpu.h").read_text(), re.MULTILINE)
    )
    assert known == {*FEATURE_MACROS["x86_64"], *FEATURE_MACROS["aarch64"], *_UNASKED_MACROS}


def test_native_code_is_built_for_a_list_of_features_and_not_for_a_cpu():
    flags = exact_flags(NATIVE)
    assert not {"-march=native", "-mcpu=native"} & set(flags)
    assert features_in(Compiler.find().macros(flags), NATIVE.arch) == NATIVE.features


def test_a_new_arm_cpu_is_held_to_the_features_that_are_checked():
    macros = {"__aarch64__", "__ARM_FEATURE_MOPS", *FEATURE_MACROS["aarch64"].values()}
    spelled = "-march=armv8.2-a+fp16+dotprod+sha3+i8mm+bf16+sve+sve2"
    assert exact_flags(native_target(macros)) == (spelled, "-mtune=native")


@on_x86
@pytest.mark.parametrize(("flag", "feature"), [("-mxop", "xop"), ("-D__APX_F__", "apxf")])
def test_what_cc_turns_on_is_checked(monkeypatch, flag, feature):
    add_to_cc(monkeypatch, flag)
    relu = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    assert feature in fr.compile(relu, target="x86-64-v2").manifest.features


@on_x86
def test_vectors_stay_wide_without_a_feature_that_they_do_not_need(monkeypatch):
    add_to_cc(monkeypatch, "-mno-movbe", "-mno-bmi2", "-mno-lzcnt")
    assert resolve_target("native").vector_bytes == NATIVE.vector_bytes


@on_x86
@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.parametrize("masked", ["movbe", "fma", "f16c", "avx512bw", "avx2", "sse4.1"])
def test_a_masked_feature_changes_no_result(monkeypatch, masked):
    add_to_cc(monkeypatch, f"-mno-{masked}")
    model, feed, expected = every_kernel()
    compiled = fr.compile(model)
    assert masked not in compiled.manifest.features
    assert_all_close(compiled.run(feed).values(), expected)


@pytest.mark.skipif("avx2" not in NATIVE.features, reason="needs AVX2")
@pytest.mark.slow
@pytest.mark.exhaustive
def test_vectors_may_be_narrower_than_the_features_allow():
    model, feed, expected = every_kernel()
    target = dataclasses.replace(NAMED_TARGETS["x86-64-v3"], vector_bytes=16)
    assert_all_close(fr.compile(model, target=target).run(feed).values(), expected)
