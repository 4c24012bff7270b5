"""`ferrule compile --header`, and programs that call a saved library."""

import ctypes
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule.toolchain import Compiler
from support import decoders
from support.exports import STRICT, needs
from support.onnx_models import parse

ROOT = Path(__file__).parents[2]
STRICT_CPP = ["c++", "-x", "c++", "-std=c++11", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def scaling(factor):
    return parse(f"""g (float[2] x) => (float[2] y) <float[2] w = {{{factor}, 1}}> {{
        y = Mul(x, w)
    }}""")


SURVIVORS = parse("""g (float[n] x, float[n] floor) => (float[?] kept, float[n] noise) {
    above = Greater(x, floor)
    kept = Compress(x, above)
    noise = RandomUniformLike(x)
}""")


def build(includes, body, *libraries, compiler=None):
    lines = [f'#include "{name}"' for name in includes]
    Path("main.c").write_text(
        "\n".join(["#include <stdio.h>", *lines, f"int main(void) {{ {body} return 0; }}", ""])
    )
    command = [*(compiler or [*Compiler.find().command, *STRICT]), "main.c", "-x", "none"]
    subprocess.run([*command, *(f"./{name}" for name in libraries), "-o", "main"], check=True)


def output():
    return subprocess.check_output(["./main"], text=True, stderr=subprocess.STDOUT)


@pytest.mark.slow
@needs("cc", "c++")
def test_the_manuals_example_builds_and_runs(ferrule):
    page = (ROOT / "docs/libraries.md").read_text()
    shutil.copytree(ROOT / "examples/digits", "examples/digits")
    for text, name in re.findall(r"```c(?:pp)?\n(/[*/] (main\.\w+).*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    first, *others = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines()
    ferrule(first.removeprefix("ferrule "))
    subprocess.run(["strip", "libdigits.so"], check=True)
    assert [subprocess.check_output(["sh", "-c", line]) for line in others] == [b"1\n"] * 2


def test_two_models_share_a_program_and_a_header_binds_to_its_build(ferrule):
    for name, factor in [("twice", 2), ("thrice", 3)]:
        fr.compile(scaling(factor)).save(f"{name}.so")
        assert json.loads(ferrule(f"compile {name}.so --header --json").stdout)["header"]
    run = 'NAME_run(NULL, x, y), printf("%g ", (double)y[0]);'
    start = "float x[TWICE_X_ELEMENTS] = {1, 1}, y[TWICE_Y_ELEMENTS];"
    twice, thrice = (run.replace("NAME", name) for name in ("twice", "thrice"))
    build(["twice.h", "thrice.h"], start + twice + thrice, "twice.so", "thrice.so")
    assert output() == "2 3 "

    with pytest.raises(subprocess.CalledProcessError):
        build(["twice.h"], start + twice, "thrice.so")
    any_build = [*Compiler.find().command, "-DTWICE_ANY_BUILD"]
    build(["twice.h"], start + twice, "thrice.so", compiler=any_build)
    assert output() == "3 "


@pytest.mark.slow
@needs("c++")
def test_late_sizes_random_numbers_threads_and_errors(ferrule):
    onnx.save(SURVIVORS, "net.onnx")
    ferrule("compile net.onnx --header --threads 2 --dim n=1:8")
    model = fr.load("net.so")
    model.seed(5)
    _, noise = model(np.float32([3, -1, 4]), np.zeros(3, np.float32))
    body = """
        static unsigned char memory[4096];
        void *arena = memory + -(uintptr_t)memory % NET_ARENA_ALIGN;
        float x[] = {3, -1, 4}, floor[3] = {0}, kept[3], noise[3];
        int64_t shape[1];
        net_context context;
        if (net_init(&context, NULL) || net_arena_bytes(3) > 4000 || net_arena_bytes(9)) return 1;
        net_seed(5);
        puts(net_error(net_run(&context, arena, 3, x, floor, kept, 3, shape, noise)));
        printf("%d %g %g %.6f\\n", (int)shape[0], kept[0], kept[1], noise[2]);
        puts(net_error(net_run(NULL, arena, 3, x, floor, kept, 1, shape, noise)));
        puts(net_error(net_run(&context, arena, 9, x, floor, kept, 3, shape, noise)));
        net_free(&context);"""
    for compiler in (None, STRICT_CPP):
        build(["net.h"], body, "net.so", compiler=compiler)
        assert output().splitlines() == [
            "no error",
            f"2 3 4 {noise[2]:.6f}",
            "output 'kept' has more elements than its capacity",
            "dimension 'n' must be from 1 to 8",
        ]


@pytest.mark.slow
@pytest.mark.exhaustive
@needs("c++")
def test_a_stream_with_its_weights_in_a_file(ferrule):
    model = fr.compile(decoders.decoder(), state="auto", weights="file")
    model.save("net.so")
    ferrule("compile net.so --header")
    stream, ids = model.stream(), np.array([[1, 2, 3]])
    expected = [f"{stream(ids).flat[-1]:.5f}" for _ in range(2)]
    (weights,) = Path().glob("*.weights")
    assert weights.name in Path("net.h").read_text()
    body = f"""
        static unsigned char memory[1 << 20];
        unsigned char *file = memory + -(uintptr_t)memory % NET_ARENA_ALIGN;
        unsigned char *arena = file + (1 << 18), *room = file + (1 << 19);
        int64_t ids[] = {{1, 2, 3}};
        float y[2 * 3 * 8];
        net_state stream;
        net_context context;
        net_options options = {{file, fread(file, 1, 1 << 18, fopen("{weights}", "rb")), NULL}};
        net_state_init(&stream, room, 1, 10);
        puts(net_error(net_step(&stream, NULL, arena, 1, 3, ids, y)));
        if (net_init(&context, &options)) return 1;
        for (int i = 0; i < 2; i++) {{
            if (net_step(&stream, &context, arena, 1, 3, ids, y)) return 2;
            printf("%.5f\\n", y[2 * 3 * 8 - 1]);
        }}"""
    for compiler in (None, STRICT_CPP):
        build(["net.h"], body, "net.so", compiler=compiler)
        assert output().splitlines() == ["the context has not been through net_init", *expected]


def test_a_header_replaces_only_what_ferrule_wrote(ferrule):
    fr.compile(scaling(2)).save("net.so")
    Path("net.h").write_text("mine")
    assert "not generated by Ferrule" in ferrule("compile net.so --header", 1).output
    assert Path("net.h").read_text() == "mine"
    assert "C identifier" in ferrule("compile net.so --header a.h --name 'a b'", 1).output
    for _ in range(2):
        ferrule("compile net.so --header lib3-d.h")
    released = ROOT / "tests/runtime/released/model.lib"
    assert "compile it again" in ferrule(f"compile {released} --header old.h", 1).output


@pytest.mark.parametrize("context", [None, bytes(256)], ids=["null", "zeroed"])
def test_a_run_needs_no_context_or_says_what_it_lacks(tmp_path, context):
    def run(model, dims, *tensors, **options):
        fr.compile(model, **options).save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.so")
        library = ctypes.CDLL(path)
        library.ferrule_error.restype = ctypes.c_char_p
        addresses = (ctypes.c_void_p * len(tensors))(*(array.ctypes.data for array in tensors))
        sizes = dims and (ctypes.c_int64 * len(dims))(*dims)
        code = library.ferrule_run(context, None, sizes, addresses)
        return library.ferrule_error(code).decode()

    relu, x = (
        parse("g (float[n] x) => (float[n] y) { y = Relu(x) }"),
        np.arange(-5e4, 5e4, dtype="f"),
    )
    y = np.empty_like(x)
    assert run(relu, [len(x)], x, y) == "no error"
    np.testing.assert_array_equal(y, np.maximum(x, 0))
    assert "is NULL" in run(relu, None, x, y)
    assert "must be at least 0" in run(relu, [-1], x, y)
    assert "weights are in a file" in run(scaling(2), None, x, y, weights="file")
    nonzero = parse("g (float[4] x) => (int64[1, ?] y) { y = NonZero(x) }")
    assert "lacks blocks" in run(nonzero, None, x, y)
