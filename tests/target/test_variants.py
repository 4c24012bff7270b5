"""One library for several CPUs."""

import dataclasses
import pickle
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from ferrule.codegen.storage import Storage
from ferrule.errors import InputError, LoadError, UnsupportedError
from ferrule.ir import PoolEntry
from ferrule.ops.tuned.panels import Panels
from ferrule.runtime.artifact import Artifact
from ferrule.target import NAMED_TARGETS
from ferrule.target.families import BFLOAT16_FEATURES, BYTE_FEATURES, without_unused
from ferrule.toolchain import Compiler, resolve_targets
from ferrule.toolchain.identity import csrc_folder
from support.every_kernel import assert_all_close, every_kernel
from support.exports import needs
from support.graphs import assert_close, draw, module_of, weights
from support.onnx_models import parse
from support.targets import BASELINE, NATIVE

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 machine")
RELU = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }")
ABSENT = dataclasses.replace(NATIVE, name="absent", features=NATIVE.features | {"avx1024"})
"""It comes first in a library, and no CPU can run it."""


def names(targets):
    return [target.name for target in targets]


def targets_of(path):
    return [variant.target for variant in Artifact.open(path).description.variants]


@on_x86
def test_targets_are_tried_best_first_and_only_if_the_model_needs_them():
    compiler = Compiler.find()
    listed = resolve_targets(["portable", "x86-64-v2", "x86-64-v4", "x86-64-v2"], compiler)
    assert names(listed) == ["x86-64-v4", "x86-64-v2", "portable"]
    family = without_unused(resolve_targets("x86-64", compiler), BFLOAT16_FEATURES)
    assert names(family)[:2] == ["x86-64-v4-vnni", "x86-64-v4"]
    assert names(without_unused(family, BYTE_FEATURES)) == ["x86-64-v4", "x86-64-v3", "x86-64-v2"]


@on_x86
def test_a_family_has_only_what_the_compiler_knows(tmp_path):
    old = tmp_path / "cc"
    old.write_text('#!/bin/sh\ncase "$*" in *-mavxvnni*|*x86-64-v*) exit 1;; esac\nexec cc "$@"\n')
    old.chmod(0o755)
    known = names(resolve_targets("x86-64", Compiler((str(old),))))
    assert "x86-64-v3-vnni" not in known
    assert "x86-64-v4-vnni" in known


@pytest.mark.parametrize(
    ("target", "error", "message"),
    [
        ([], InputError, "is empty"),
        ([["native"]], InputError, "a name or a Target"),
        (["x86-64-v3", "aarch64"], InputError, "cannot be for aarch64 and x86_64"),
        (["native", "x86_64"], UnsupportedError, "Did you mean 'x86-64'"),
        (["portable", "cortex-m4"], UnsupportedError, "export the model as C"),
    ],
)
def test_a_wrong_list_is_refused(target, error, message):
    with pytest.raises(error, match=message):
        fr.compile(RELU, target=target)


@pytest.mark.parametrize("target", ["x86-64", ["x86-64-v2", "x86-64-v3"]])
def test_an_export_is_for_one_cpu(tmp_path, target):
    with pytest.raises(UnsupportedError, match="only a library can hold"):
        fr.export_c(RELU, tmp_path, target=target)


def test_a_cpu_that_can_run_no_variant_is_told_the_least_that_it_lacks():
    better = dataclasses.replace(ABSENT, features=ABSENT.features | {"avx2048"})
    with pytest.raises(LoadError, match=r"lacks \(avx1024\)"):
        fr.compile(RELU, target=[better, ABSENT])(np.zeros(4, np.float32))


def test_only_much_the_same_columns_are_repacked():
    def panels(matrix, width):
        return PoolEntry.of(Panels(width).evaluate(matrix))

    matrix, storage = draw((2, 20, 50)), Storage("weights")
    storage.store(panels(matrix, 48))
    storage.start_variant()
    assert storage.repacking(panels(matrix, 8)).batch == 2
    assert storage.repacking(panels(matrix[:, ::-1], 8)) is None
    assert storage.repacking(panels(matrix[::-1], 8)) is None
    matrix[1, 7, 30] = -matrix[1, 7, 30]
    assert 0 < storage.repacking(panels(matrix, 8)).patch_count < 50


@pytest.mark.parametrize("place", ["linked", "file"])
def test_a_later_variant_repacks_the_weights_of_the_first(tmp_path, place):
    x, matrix = fr.ir.tensor("x", fr.ir.f32, (8, 70)), weights(70, 201)
    module, rows = module_of([x], fr.ops.matmul(x, matrix)), draw((8, 70))
    compiled = fr.compile(module, target=[BASELINE, ABSENT], weights=place)
    compiled.save(tmp_path / "model.so")
    assert targets_of(tmp_path / "model.so") == ["absent", "baseline"]
    assert compiled.manifest.target == "baseline"
    (parameter,) = compiled.manifest.parameters
    assert parameter.offset == 0

    # The second shares the loaded library, and outlives the first one's mapping of the weights.
    first, second = fr.load(tmp_path / "model.so"), fr.load(tmp_path / "model.so")
    del first
    with ThreadPoolExecutor(3) as pool:
        for y in pool.map(lambda m: m(rows), [second, *[pickle.loads(pickle.dumps(second))] * 2]):
            assert_close(y, rows @ matrix.array)
    packed = second.parameter(parameter.id)
    np.testing.assert_array_equal(packed, Panels(packed.shape[-1]).evaluate(matrix.array))


@pytest.mark.slow
@pytest.mark.exhaustive
@pytest.mark.skipif("avx2" not in NATIVE.features, reason="needs AVX2")
def test_every_layout_of_weights_is_stored_once(tmp_path):
    model, feed, expected = every_kernel()
    widest = NAMED_TARGETS["x86-64-v4-vnni"]
    absent = dataclasses.replace(widest, features=widest.features | {"avx1024"})
    fat = fr.compile(model, target=[absent, "x86-64-v3"], weights="file")
    assert fat.manifest.target == "x86-64-v3"
    assert_all_close(fat.run(feed).values(), expected)
    fat.save(tmp_path / "model.so")
    alone = sum(p.dtype.itemsize * np.prod(p.shape) for p in fat.manifest.parameters)
    (weights_file,) = tmp_path.glob("*.weights")
    assert weights_file.stat().st_size < 1.25 * alone


@pytest.mark.cross
@on_x86
@needs("qemu-x86_64")
def test_older_cpus_pick_their_own_code(tmp_path):
    model, feed, expected = every_kernel()
    fr.compile(model, target="x86-64").save(path := tmp_path / "model.so")
    subprocess.run(["strip", path], check=True)
    assert_all_close(fr.load(path).run(feed).values(), expected)
    for cpu in ("Nehalem", "SandyBridge", "Haswell", "Haswell,-movbe"):
        assert_all_close(run_from_c(path, feed, expected, ["qemu-x86_64", "-cpu", cpu]), expected)
    with pytest.raises(subprocess.CalledProcessError) as failure:
        run_from_c(path, feed, expected, ["qemu-x86_64", "-cpu", "core2duo"])
    assert b"instructions that this CPU lacks" in failure.value.stderr


@pytest.mark.slow
@pytest.mark.exhaustive
@on_x86
@needs("qemu-x86_64")
@pytest.mark.parametrize(("cpu", "target"), [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")])
def test_python_picks_as_the_library_does(tmp_path, cpu, target):
    fr.compile(RELU, target="x86-64").save(path := tmp_path / "model.so")
    script = "import sys, ferrule; m = ferrule.load(sys.argv[1])\n"
    script += "print(m.manifest.target, m([1, -1, 2, 0]))"
    command = ["qemu-x86_64", "-cpu", cpu, sys.executable, "-c", script, path]
    assert subprocess.check_output(command, text=True) == f"{target} [1. 0. 2. 0.]\n"


@pytest.mark.slow
@pytest.mark.exhaustive
@on_x86
@needs("qemu-aarch64", "aarch64-linux-gnu-gcc")
def test_arm_with_and_without_the_dot_product(tmp_path, monkeypatch):
    model, feed, expected = every_kernel()
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    fr.compile(model, target="aarch64").save(path := tmp_path / "model.so")
    assert targets_of(path) == ["aarch64-dotprod", "aarch64"]
    # QEMU logs the words that it runs, but has no name for these.
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", path], text=True)
    dots = set(re.findall(r"(\w{8})\s+sdot", listing))
    for cpu, has_dot in [("cortex-a53", False), ("cortex-a76", True)]:
        log = tmp_path / f"{cpu}.log"
        qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu]
        results = run_from_c(path, feed, expected, [*qemu, "-d", "in_asm", "-D", log])
        assert_all_close(results, expected)
        assert bool(dots.intersection(log.read_text().split())) == has_dot


def run_from_c(library, feed, expected, runner):
    """The outputs of a C program that gives `ferrule_run` no context. Sizes must be fixed."""
    folder, tensors = library.parent, [*feed.values(), *map(np.zeros_like, expected)]
    if not (folder / "program").exists():
        (folder / "main.c").write_text(f"""
            #include <stdio.h>
            #include <stdlib.h>
            #include "ferrule.h"
            enum {{ COUNT = {len(tensors)} }};
            static const size_t bytes[] = {{{", ".join(str(array.nbytes) for array in tensors)}}};
            int main(void) {{
                void *tensors[COUNT];
                int64_t sizes[64];
                for (int i = 0; i < COUNT; i++)
                    if (!fread(tensors[i] = malloc(bytes[i]), bytes[i], 1, stdin)) abort();
                int code = ferrule_plan(NULL, 1, sizes);
                if (!code) code = ferrule_run(NULL, aligned_alloc(64, sizes[0]), NULL, tensors);
                if (code) return fputs(ferrule_error(code), stderr), 1;
                for (int i = 0; i < COUNT; i++) fwrite(tensors[i], bytes[i], 1, stdout);
            }}""")
        build = [*Compiler.find().command, f"-I{csrc_folder()}", "main.c", library, "-o", "program"]
        subprocess.run(build, cwd=folder, check=True)
    given = b"".join(array.tobytes() for array in tensors)
    done = subprocess.run(
        [*runner, folder / "program"], input=given, capture_output=True, check=True
    )
    offsets = np.cumsum([0, *(array.nbytes for array in tensors)])
    return [
        np.frombuffer(done.stdout, array.dtype, array.size, offset).reshape(array.shape)
        for array, offset in zip(tensors, offsets, strict=False)
    ][len(feed) :]
