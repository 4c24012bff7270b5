"""Faults of the machine and of files, each of which must be named without a traceback."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import onnx
import pytest

from ferrule.errors import LoadError
from ferrule.runtime import library, load
from handwritten import build_lookup
from support.onnx_models import parse


@pytest.fixture(autouse=True)
def model(ferrule):
    onnx.save(parse("g (float[2] x) => (y) { y = Neg(x) }"), "m.onnx")


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2,",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (1125899906842624,)}",
        "{'descr': '<f4', 'fortran_order': False, 'shape': (1000000000000000000000000,)}",
        "{'descr': ',', 'fortran_order': False, 'shape': (2,)}",
        "{[]: 1}",
    ],
)
def test_a_damaged_array_header(ferrule, header):
    content = b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode()
    Path("x.npy").write_bytes(content + bytes(8))
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.write("x.npy")
    for name in ("x.npy", "x.npz"):
        assert repr(name) in ferrule(f"run m.onnx {name}", status=1).stderr


def test_an_archive_of_something_else(ferrule):
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x", "text")
    assert "'x.npz' is not a whole" in ferrule("run m.onnx x.npz", status=1).stderr


def test_no_home_folder(ferrule, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "FERRULE_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", mock.Mock(side_effect=KeyError))
    assert "set FERRULE_CACHE_DIR" in ferrule("compile m.onnx -o m.so", status=1).stderr


def test_a_full_stdout():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "ferrule.cli", "--help"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, check=False)
    assert result.stderr == b"Error: cannot write the output: No space left on device\n"
    assert result.returncode == 1


def test_a_mount_that_allows_no_code(monkeypatch):
    path = build_lookup()
    monkeypatch.setattr(library, "loader_name", lambda _: b"/nothing/loads/here")
    monkeypatch.setattr(os, "fstatvfs", lambda _: mock.Mock(f_flag=os.ST_NOEXEC))
    with pytest.raises(LoadError, match=r"mounted noexec.*FERRULE_CACHE_DIR"):
        load(path)
