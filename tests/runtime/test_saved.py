import gc
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import pytest
from numpy.testing import assert_array_equal

from ferrule.errors import FerruleError, LoadError
from ferrule.runtime import Model, _native, load
from ferrule.runtime.artifact import Artifact
from ferrule.runtime.formats import FOOTER, FORMAT_VERSION
from ferrule.toolchain import Cache
from handwritten import (
    TABLE,
    build_lookup,
    build_native,
    copy_program,
    lookup_inputs,
    tiny_program,
)

X, INDEX = lookup_inputs(5)
RELEASED = Path(__file__).with_name("released") / "model.lib"
both_kinds = pytest.mark.parametrize("weights", ["linked", "file"])


def assert_adds(model, table):
    assert_array_equal(model(X, INDEX), X + table[INDEX])


def python(script, *arguments, stdin=b""):
    """The output of a fresh interpreter that has no C compiler."""
    command = [sys.executable, "-c", script, *map(str, arguments)]
    environment = {**os.environ, "CC": "absent"}
    return subprocess.check_output(command, input=stdin, env=environment, timeout=120)


@both_kinds
def test_saving_over_a_loaded_model_harms_neither(tmp_path, weights):
    path = tmp_path / 'it\'s "a"\n$(model).so'
    models = []
    for shift in range(3):
        load(build_lookup(TABLE + shift, weights)).save(path)
        models.append(load(path))
    models[-1].save(path)
    for shift, model in enumerate(models):
        assert_adds(model, TABLE + shift)
    assert_adds(load(path), TABLE + 2)
    assert not list(tmp_path.glob(".*"))


def test_a_reused_descriptor_never_finds_an_older_library():
    first, second = build_lookup(TABLE + 1), build_lookup(TABLE + 2)
    keeps_first_loaded = load(first)
    for path, shift in [(first, 1), (second, 2)] * 2:
        assert_adds(load(path), TABLE + shift)
    assert_adds(keeps_first_loaded, TABLE + 1)


@both_kinds
def test_a_model_outlives_its_cache_entry(tmp_path, monkeypatch, weights):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    path = build_lookup(weights=weights)
    model = load(path, threads=3)
    Cache().clear()
    assert not path.exists()
    model.save(tmp_path / "model.so")
    assert_adds(load(tmp_path / "model.so"), TABLE)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.threads == 3
    assert_adds(copy, TABLE)


def test_a_pickle_runs_in_a_process_without_a_compiler():
    script = """
import pickle, sys
model, inputs = pickle.load(sys.stdin.buffer)
pickle.dump(model(*inputs), sys.stdout.buffer)
"""
    job = pickle.dumps((load(build_lookup(weights="file")), (X, INDEX)))
    assert_array_equal(pickle.loads(python(script, stdin=job)), X + TABLE[INDEX])


def test_loading_imports_only_what_it_needs():
    script = """
import sys
from ferrule.runtime import load
load(sys.argv[1])([[1, 2, 3, 4]], [0])
print(*sys.modules)
print(load(sys.argv[2]).inputs[0].dtype)
"""
    narrow = build_native(copy_program(ml_dtypes.bfloat16))
    modules, dtype = python(script, build_lookup(), narrow).decode().splitlines()
    assert dtype == "bfloat16"
    assert not {"onnx", "pycparser", "ml_dtypes"} & set(modules.split())
    ours = {name.split(".")[1] for name in modules.split() if name.startswith("ferrule.")}
    assert ours == {"errors", "runtime"}


@both_kinds
def test_dropping_a_model_frees_it_at_once(tmp_path, weights):
    load(build_lookup(weights=weights)).save(path := tmp_path / "model.so")
    x, index = lookup_inputs(100_000)

    def resources():
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        return *(len(list(Path("/proc/self", name).iterdir())) for name in ("fd", "task")), pages

    load(path)(x, index)
    gc.collect()
    gc.disable()
    try:
        descriptors, threads, pages = resources()
        for _ in range(100):
            load(path)(x, index)
        after = resources()
    finally:
        gc.enable()
    assert after[0] <= descriptors
    assert after[1] <= threads
    assert after[2] - pages < 5000  # 100 leaked arenas would be 51,200
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("released", [False, True])
def test_every_truncation_is_refused(tmp_path, released):
    whole = (RELEASED if released else build_lookup()).read_bytes()
    last = whole.index(b"\0FERRULE") if released else len(whole) - len(FOOTER)
    in_the_trailer = (last + 3, last + 8, len(whole) - 1) if released else ()
    for length in (0, 3, 40, 64, 5000, last - 1, *in_the_trailer):
        (tmp_path / "cut.so").write_bytes(whole[:length])
        with pytest.raises(LoadError, match=r"cut\.so' is truncated"):
            load(tmp_path / "cut.so")


@both_kinds
@pytest.mark.parametrize("options", [[], ["--strip-unneeded", "--remove-section=.comment"]])
def test_a_model_survives_strip(tmp_path, weights, options):
    load(build_lookup(weights=weights)).save(path := tmp_path / "model.so")
    size = path.stat().st_size
    subprocess.run(["strip", *options, path], check=True)
    assert path.stat().st_size < size
    assert_adds(pickle.loads(pickle.dumps(load(path))), TABLE)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _: b"just some text, long enough to hold a footer", "not a model saved by Ferrule"),
        (lambda _: Path(_native.__file__).read_bytes(), "a library, but not a model"),
        (lambda data: data.replace(b'"index"', b'"other"'), "fails its checksum"),
        (lambda data: data[:100] + data[200:], "its length changed"),
        (lambda data: data[:-12] + struct.pack("<I", FORMAT_VERSION + 1) + data[-8:], "newer"),
        (lambda data: data[:18] + bytes([62 + 183 - data[18]]) + data[19:], "this CPU is"),
    ],
)
def test_a_wrong_file_is_refused_by_name(tmp_path, damage, message):
    (tmp_path / "wrong.so").write_bytes(damage(build_lookup().read_bytes()))
    with pytest.raises(LoadError, match=rf"wrong\.so' .*{message}"):
        load(tmp_path / "wrong.so")


def test_what_is_not_a_file_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    model = load(build_lookup())
    for path in (tmp_path, pipe, tmp_path / "absent" / "model.so"):
        with pytest.raises(LoadError, match=r"not a file|No such file"):
            load(path)
        with pytest.raises(FerruleError, match="cannot save"):
            model.save(path)


def test_a_model_for_another_cpu_can_be_saved_but_not_run(tmp_path):
    model = Model(Artifact.open(build_native(tiny_program("", features=("avx1024",)))))
    model.save(tmp_path / "model.so")
    for use in (model, lambda: load(tmp_path / "model.so")):
        with pytest.raises(LoadError, match=r"this CPU lacks \(avx1024\)"):
            use()


def test_only_the_right_weight_file_is_accepted(tmp_path):
    load(build_lookup(weights="file")).save(path := tmp_path / "model.so")
    (ours,) = tmp_path.glob("*.weights")
    (other,) = build_lookup(TABLE + 1, "file").parent.glob("*.weights")
    assert ours.name != other.name
    for content, message in [
        (ours.read_bytes()[:-1], "truncated"),
        (other.read_bytes(), "another"),
    ]:
        ours.write_bytes(content)
        with pytest.raises(LoadError, match=message):
            load(path)
    ours.unlink()
    with pytest.raises(LoadError, match=f"cannot open the weight file .*{ours.name}"):
        load(path)
