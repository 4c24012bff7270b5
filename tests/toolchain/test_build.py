import dataclasses
import resource
import shlex
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ferrule.codegen.program import SourceFile
from ferrule.errors import BuildError, InternalError, UnsupportedError
from ferrule.runtime import TensorSpec, load
from ferrule.toolchain import Cache, Compiler, processes
from handwritten import F32, I64, TABLE, build_lookup, build_native, tiny_program

ANSWER = (TensorSpec("y", I64, ()),)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "a \"cache\"\n'$(x)' \\ %n"))
    return Cache()


@pytest.fixture(autouse=True)
def _invalid_c_is_no_refusal():
    """Overrides that of conftest.py, as these tests are of the error that users get."""


def answering(expression, *sources, prelude=""):
    program = tiny_program(
        f"*(int64_t *)tensors[0] = {expression};", outputs=ANSWER, prelude=prelude
    )
    return dataclasses.replace(program, sources=(*program.sources, *sources))


def build_counting(program):
    """The library, and how many files had to be compiled for it."""
    steps = []
    path = build_native(program, progress=lambda *step: steps.append(step))
    return path, sum(stage == "compiling" and done < total for stage, done, total in steps)


def workspaces(cache):
    return list((cache.root / "work").iterdir())


def test_only_what_changed_is_compiled(cache):
    def answer_and_count(base, extra):
        header = SourceFile("base.h", f"#define BASE {base}\nint extra(void);", hot=False)
        kernel = SourceFile("extra.c", f"int extra(void) {{ return {extra}; }}", hot=True)
        program = answering("BASE + extra()", header, kernel, prelude='#include "base.h"')
        path, compiled = build_counting(program)
        return load(path)(), compiled

    assert answer_and_count(10, 1) == (11, 2)
    assert answer_and_count(10, 1) == (11, 0)
    assert answer_and_count(10, 2) == (12, 1)
    assert answer_and_count(20, 2) == (22, 2)
    assert not workspaces(cache)


def test_a_header_from_outside_is_never_stale(tmp_path):
    program = answering("VALUE", prelude=f'#include "{tmp_path}/outside.h"')
    for value in (1, 2):
        (tmp_path / "outside.h").write_text(f"#define VALUE {value}\n")
        assert load(build_native(program))() == value


def test_the_library_does_not_depend_on_the_cache(tmp_path, monkeypatch):
    first = build_lookup().read_bytes()
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert build_lookup().read_bytes() == first


@pytest.mark.parametrize("weights", ["linked", "file"])
def test_weights_are_bit_exact_and_page_aligned(weights):
    arrays = [
        np.array([0x7FC12345, 0xFF800001, 0x80000000], np.uint32).view(F32),
        np.array([True, False]),
        np.array(1.5, ml_dtypes.bfloat16),
        TABLE.T,
        np.zeros((0, 3)),
    ]
    constants = [(64 * index, array) for index, array in enumerate(arrays)]
    expected = b"".join(array.tobytes().ljust(64, b"\0") for array in arrays[:4])
    constants[3] = (192, TABLE.T.astype(F32.newbyteorder()))
    base = "ferrule_weights" if weights == "linked" else "context->weights"
    program = tiny_program(
        f"memcpy(tensors[0], {base}, 256); *(int64_t *)tensors[1] = (int64_t){base};",
        outputs=(TensorSpec("blob", np.dtype(np.uint8), (256,)), *ANSWER),
        plan="sizes[1] = 256;",
        constants=tuple(reversed(constants)),
    )
    blob, address = load(build_native(program, weights=weights))()
    assert blob.tobytes() == expected
    assert address % 4096 == 0


def test_weights_that_cannot_be_linked_are_refused():
    program = tiny_program("", constants=((0, np.broadcast_to(np.uint8(0), 2 << 30)),))
    with pytest.raises(UnsupportedError, match="use weights='file'"):
        build_native(program)


def test_a_product_is_rounded_before_it_is_added():
    program = tiny_program(
        "const float *x = tensors[0]; *(float *)tensors[1] = x[0] * x[1] - x[2];",
        inputs=(TensorSpec("x", F32, (3,)),),
        outputs=(TensorSpec("y", F32, ()),),
    )
    hot = dataclasses.replace(program.sources[0], hot=True)
    x, scale = np.float32(-3e38), np.float32(0.3)
    assert (
        load(build_native(dataclasses.replace(program, sources=(hot,))))([x, scale, x * scale]) == 0
    )


@pytest.mark.parametrize(("prelude", "flag"), [("", " -c "), ("int absent(void);", " -shared ")])
def test_a_failure_shows_the_command_the_message_and_the_source(cache, prelude, flag):
    with pytest.raises(BuildError) as caught:
        build_native(answering("absent()", prelude=prelude))
    (kept,) = workspaces(cache)
    assert "absent()" in (kept / "tiny.c").read_text()
    assert all(part in str(caught.value) for part in (flag, "absent", repr(str(kept))))
    assert isinstance(caught.value, InternalError)


@pytest.mark.parametrize(
    "script",
    [
        'case "$*" in *" -c "*) exit 1;; esac',
        'case "$*" in *-shared*) exit 1;; esac',
        'case "$*" in *tiny.c*) echo "cc1: out of memory"; exit 1;; esac',
    ],
)
def test_a_broken_compiler_is_not_ferrules_fault(tmp_path, monkeypatch, script):
    wrapper = tmp_path / "cc.sh"
    wrapper.write_text(f'{script}\nexec {shlex.join(Compiler.find().command)} "$@"\n')
    monkeypatch.setenv("CC", shlex.join(["sh", str(wrapper)]))
    with pytest.raises(BuildError) as caught:
        build_native(answering("1"))
    assert not isinstance(caught.value, InternalError)


def test_nor_is_outside_code_that_does_not_compile():
    with pytest.raises(BuildError) as caught:
        build_native(answering("1", SourceFile("theirs.c", "not C", hot=False, outside=True)))
    assert not isinstance(caught.value, InternalError)


def test_a_damaged_library_is_built_again():
    path = build_lookup()
    path.write_bytes(path.read_bytes().replace(TABLE.tobytes(), (TABLE + 1).tobytes()))
    assert_array_equal(load(build_lookup()).parameter(7), TABLE)


def test_a_write_that_fails_leaves_nothing_behind(cache):
    program = tiny_program("", constants=((0, np.ones(1 << 20, F32)),))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(BuildError, match="cannot write to the cache"):
            build_native(program)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not workspaces(cache)
    assert load(build_native(program))() == ()


def test_eight_builds_at_once_share_one_entry(cache):
    with ThreadPoolExecutor(8) as executor:
        (path,) = set(executor.map(lambda _: build_lookup(weights="file"), range(8)))
    assert_array_equal(load(path).parameter(7), TABLE)
    assert not workspaces(cache)


def test_an_interrupt_stops_the_compilers_children(cache, tmp_path, monkeypatch):
    """One file's compiler hangs in a child process, and the other's success brings the Ctrl-C."""
    marker = tmp_path / "pid"
    script = f"""
        case "$*" in
            *hangs.c*) sleep 100 & echo $! > {marker}; wait;;
            *tiny.c*) until test -s {marker}; do sleep 0.01; done;;
        esac
        exec {shlex.join(Compiler.find().command)} "$@"
    """
    monkeypatch.setenv("CC", shlex.join(["sh", "-c", script, "cc"]))
    monkeypatch.setattr(processes, "available_cpus", lambda: 2)

    def interrupt(stage, done, total):
        if done:
            signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        build_native(answering("0", SourceFile("hangs.c", "", hot=True)), progress=interrupt)

    def is_sleeping():
        try:
            return b"sleep" in Path(f"/proc/{int(marker.read_text())}/cmdline").read_bytes()
        except OSError:
            return False

    for _ in range(1000):
        if is_sleeping():
            time.sleep(0.01)
    assert not is_sleeping()
    assert not workspaces(cache)
