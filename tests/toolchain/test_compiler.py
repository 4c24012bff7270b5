import dataclasses
import shlex

import pytest

from ferrule.errors import BuildError, UnsupportedError
from ferrule.target import NAMED_TARGETS
from ferrule.toolchain import Compiler, fingerprint, resolve_target


def test_cc_is_split_as_a_shell_would(monkeypatch):
    command = (*Compiler.find().command, "-DGREETING=a b")
    monkeypatch.setenv("CC", shlex.join(command))
    assert Compiler.find().macros(())["GREETING"] == "a b"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("no-such-cc -O2", "'no-such-cc', named by CC, was not found. Install GCC or Clang"),
        ("'cc", "is not a command"),
        ("false", "failed with status 1"),
    ],
)
def test_an_unusable_compiler_is_named(monkeypatch, setting, message):
    monkeypatch.setenv("CC", setting)
    with pytest.raises(BuildError, match=message):
        resolve_target("native", Compiler.find())


def test_a_machine_without_a_compiler_is_told_what_to_install(monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match=r"'cc' was not found\. Install"):
        Compiler.find()


def test_a_gcc_that_is_too_old_for_vectors_is_named():
    old = Compiler((*Compiler.find().command, "-U__clang__", "-U__GNUC__", "-D__GNUC__=8"))
    old.check_builds_for(NAMED_TARGETS["portable"])
    with pytest.raises(BuildError, match=r"needs GCC 9 or later, or Clang, but .* is GCC 8"):
        old.check_builds_for(resolve_target("native", old))


def test_targets_resolve_by_name():
    compiler, portable = Compiler.find(), NAMED_TARGETS["portable"]
    assert resolve_target("portable", compiler) is resolve_target(portable, compiler) is portable
    with pytest.raises(UnsupportedError, match="Did you mean 'x86-64-v3'"):
        resolve_target("x86_64_v3", compiler)


def test_another_architecture_asks_for_a_cross_compiler():
    compiler = Compiler.find()
    foreign = NAMED_TARGETS["aarch64" if compiler.arch == "x86_64" else "x86-64-v3"]
    with pytest.raises(BuildError, match="set CC to a cross compiler"):
        fingerprint(foreign, compiler)


def test_the_fingerprint_sees_the_target_and_the_compiler():
    compiler = Compiler.find()
    native = resolve_target("native", compiler)
    variants = [
        (native, compiler),
        (NAMED_TARGETS["portable"], compiler),
        (dataclasses.replace(native, l2_bytes=1), compiler),
        (native, Compiler((*compiler.command, "-g"))),
    ]
    assert len({fingerprint(*variant) for variant in variants * 2}) == len(variants)
