"""The fuzzer's graphs, on the targets whose compilers the other tests never meet."""

import json
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from support.exports import needs
from support.fuzzing import assert_right
from support.random_onnx import RandomGraph

pytestmark = [pytest.mark.cross, pytest.mark.slow, pytest.mark.exhaustive]

EXAMPLE = Path(__file__).parents[2] / "examples" / "cortex_m"
FIRMWARE = """
#include "{example}/board.h"
#include "../net.h"
static _Alignas(8) unsigned char arena[NET_ARENA_BYTES];
static _Alignas(8) uint32_t inputs[] = {{ {words} }}, outputs[{length}];
int main(void) {{
    if (net_run(arena, {tensors})) return 1;
    for (int i = 0; i < {length}; i++) {{
        char text[] = "........\\n";
        for (int d = 0; d < 8; d++) text[7 - d] = "0123456789abcdef"[outputs[i] >> 4 * d & 15];
        board_print(text);
    }}
    return 0;
}}
"""
SCRIPT = """
import {{ load, inputs, outputs }} from "./net.mjs";
const given = {given};
const feeds = inputs.map((x, i) => [x.name, new x.type(Uint8Array.from(given[i]).buffer)]);
const results = (await load()).run(Object.fromEntries(feeds));
console.log(JSON.stringify(outputs.map((y) => [...new Uint8Array(results[y.name].buffer)])));
"""


def exported(seed, folder, target):
    case = RandomGraph(seed)
    shapes = {name: array.shape for name, array in case.graph.feeds.items()}
    return case, fr.export_c(case.graph.model(), folder, name="net", target=target, shapes=shapes)


def check(case, buffers):
    arrays = (y.array for y in case.outputs)
    pairs = zip(buffers, arrays, strict=True)
    assert_right(
        case, [np.frombuffer(b, y.dtype, y.size).reshape(y.shape) for b, y in pairs], "small"
    )


def starts(arrays):
    """Where each lies among words, and where they end."""
    return np.cumsum([0, *(array.nbytes // 8 * 2 + 2 for array in arrays)]).tolist()


@pytest.mark.parametrize("seed", range(24))
def test_in_qemu(tmp_path, seed):
    core = "cortex-m55" if seed % 6 else "cortex-m0"
    case, export = exported(seed, tmp_path, core)
    feeds = list(case.graph.feeds.values())
    (*inputs, _), (*outputs, length) = starts(feeds), starts(y.array for y in case.outputs)
    data = b"".join(x.tobytes().ljust(x.nbytes // 8 * 8 + 8, b"\0") for x in feeds)
    places = [*(f"inputs + {at}" for at in inputs), *(f"outputs + {at}" for at in outputs)]
    main = tmp_path / "example" / "main.c"
    words = ", ".join(f"{word}u" for word in np.frombuffer(data, "<u4"))
    tensors = ", ".join(f"(void *)({place})" for place in places)
    main.write_text(FIRMWARE.format(example=EXAMPLE, words=words, length=length, tensors=tensors))
    emulate = runpy.run_path(EXAMPLE / "emulate.py")
    printed = np.array(emulate["boot"](emulate["build"](export, tmp_path, core, main), core), "<u4")
    check(case, [printed[at:].tobytes() for at in outputs])


@needs("clang", "wasm-ld", "node")
@pytest.mark.parametrize("seed", range(24, 36))
def test_in_node(tmp_path, seed):
    case, export = exported(seed, tmp_path, "wasm32")
    subprocess.run(export.command, shell=True, cwd=tmp_path, check=True)
    given = [list(x.tobytes()) for x in case.graph.feeds.values()]
    (tmp_path / "main.mjs").write_text(SCRIPT.format(given=given))
    check(case, map(bytes, json.loads(subprocess.check_output(["node", tmp_path / "main.mjs"]))))
