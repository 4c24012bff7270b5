"""Exports with vector kernels, large weights and threads: run under Wine, and built for macOS."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule as fr
from ferrule.toolchain.identity import csrc_folder
from support.every_kernel import assert_all_close, every_kernel
from support.exports import needs, run_standalone

pytestmark = pytest.mark.systems

MINGW = "x86_64-w64-mingw32-gcc"
ZIG = [sys.executable, "-m", "ziglang", "cc"]
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def wine(tmp_path_factory):
    prefix = os.environ.get("WINEPREFIX") or str(tmp_path_factory.mktemp("wine"))
    settings = [f"WINEPREFIX={prefix}", "WINEDEBUG=-all", "WINEDLLOVERRIDES=mscoree,mshtml="]
    return ["env", *settings, "wine"]


@needs(MINGW, "wine")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
@pytest.mark.parametrize("target", ["x86-64-v3", "native"])
def test_windows(tmp_path, wine, target):
    model, feed, expected = every_kernel()
    there = {"compiler": [MINGW], "runner": wine, "target": target}
    assert_all_close(run_standalone(model, feed, tmp_path, *WARNINGS, **there), expected)
    assert (tmp_path / "net_weights.c.bin").exists()
    program = (tmp_path / "program.exe").read_bytes()
    assert b"CreateThread" in program
    assert b"libwinpthread" not in program
    # The stack is aligned to only 16 bytes, and a run may be lucky.
    command = ["x86_64-w64-mingw32-objdump", "-d", tmp_path / "program.exe"]
    lines = subprocess.check_output(command, text=True).splitlines()
    wide = [line for line in lines if "%ymm" in line or "%zmm" in line]
    assert wide
    assert not [line for line in wide if "vmovap" in line or "vmovdqa" in line]


@pytest.mark.parametrize(
    ("system", "target", "cpu"),
    [("aarch64-macos", "aarch64-dotprod", "apple_m1"), ("x86_64-macos", "x86-64-v3", "x86_64_v3")],
)
def test_macos(tmp_path, system, target, cpu):
    pytest.importorskip("ziglang")
    fr.export_c(every_kernel()[0], tmp_path, name="net", target=target, threads=2)
    # Zig has its own names for CPUs, and takes those in place of the header's flags.
    sources = ["example/main.c", *sorted(path.name for path in tmp_path.glob("*.c"))]
    flags = ["-target", system, f"-mcpu={cpu}", "-O2", *WARNINGS]
    subprocess.run([*ZIG, *flags, *sources, "-o", "program"], cwd=tmp_path, check=True)
    program = (tmp_path / "program").read_bytes()
    assert program.startswith(b"\xcf\xfa\xed\xfe")
    assert b"_pthread_create" in program
    assert (tmp_path / "net_weights.c.bin").read_bytes() in program


def test_the_runtime_builds_with_the_glibc_of_manylinux_on_arm(tmp_path):
    pytest.importorskip("ziglang")
    runtime = Path(fr.__file__).parent / "runtime"
    sources = [*runtime.glob("*.c"), csrc_folder() / "pool.c"]
    flags = ["-target", "aarch64-linux-gnu.2.28", "-shared", "-fPIC", "-Wl,-z,defs", *WARNINGS]
    command = [*ZIG, *flags, f"-I{csrc_folder()}", *sources, "-o", tmp_path / "runtime.so"]
    subprocess.run(command, check=True)
