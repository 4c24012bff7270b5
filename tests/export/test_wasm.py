import json
import subprocess

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import InputError, UnsupportedError
from support.exports import needs
from support.graphs import assert_close
from support.networks import conv_net
from support.onnx_models import by_runtime, parse
from support.pipelines import pipeline
from support.quantized_layers import Layers, arithmetic, products

PRELUDE = """
import { load, inputs } from "./net.mjs";
const model = await load();
const plain = (y) => ({ shape: y.shape, values: Array.from(y, Number) });
const fault = (call) => { try { call(); } catch (error) { return String(error); } };
const print = (value) => console.log(JSON.stringify(value));
"""


def in_node(test):
    return pytest.mark.cross(needs("clang", "wasm-ld", "node")(test))


def run(model, folder, script, **options):
    """What the script prints, a line at a time."""
    export = fr.export_c(model, folder, name="net", target="wasm32", **options)
    subprocess.run(f"{export.command} -Wall -Werror", shell=True, cwd=folder, check=True)
    (folder / "main.mjs").write_text(PRELUDE + script)
    printed = subprocess.check_output(["node", folder / "main.mjs"], text=True, timeout=60)
    return list(map(json.loads, printed.splitlines()))


def array(printed, dtype=np.float32):
    return np.array(printed["values"], dtype).reshape(printed["shape"])


@in_node
def test_float32_with_weights_too_large_for_arrays(tmp_path):
    random = np.random.default_rng(0)
    model = parse(
        """net (float[batch, 3, 9, 11] x, float[10, 3, 3, 3] w, float[10, 1, 3, 3] d,
                float[990, 70] m) => (float[batch, 70] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w)
            b = Tanh(a)
            c = Conv <pads = [1, 1, 1, 1], group = 10> (b, d)
            flat = Flatten(c)
            y = MatMul(flat, m)
        }"""
    )
    shapes = {"x": (3, 3, 9, 11), "w": (10, 3, 3, 3), "d": (10, 1, 3, 3), "m": (990, 70)}
    params = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    (expected,), x = by_runtime(model, params), params.pop("x")
    script = f"print(plain(model.run({{ x: Float32Array.from({x.ravel().tolist()}) }}).y));"
    assert_close(array(*run(model, tmp_path, script, params=params)), expected)
    assert (tmp_path / "net_weights.c.bin").exists()


@in_node
@pytest.mark.parametrize(
    "build", [products, pytest.param(arithmetic, marks=[pytest.mark.slow, pytest.mark.exhaustive])]
)
def test_int8_is_within_a_step(tmp_path, build):
    g = Layers()
    build(g)
    model, x = g.model(), g.sample()
    feeds = f"{{ x: Int8Array.from({x.ravel().tolist()}) }}"
    script = f"print(plain(...Object.values(model.run({feeds}))));"
    (y,) = run(model, tmp_path, script, weights="file")
    assert np.abs(array(y, int) - by_runtime(model, {"x": x})[0]).max() <= 1


@in_node
def test_sizes_that_are_open_or_depend_on_data_and_bad_calls(tmp_path):
    model = parse(
        """net (float[rows, columns] x, int64[1] at) => (int64[2, n] where, float[1, columns] row) {
            where = NonZero(x)
            row = Gather(x, at)
        }"""
    )
    model.graph.input[1].name = model.graph.node[1].input[1] = odd = 'a"`${t}*/</script>'
    script = """
        const x = new Float32Array(3000).fill(2);
        const small = Object.assign(Float32Array.of(0, 1, 2, 0), { shape: [2, 2] });
        const at = (i) => ({ [inputs[1].name]: BigInt64Array.of(i) });
        print(inputs[1].name);
        print(model.run({ x, ...at(1n) }, { rows: 3 }).where.shape);
        print(plain(model.run({ x: small, ...at(1n) }).row));
        print(fault(() => model.run({ x, ...at(1n) })));
        print(fault(() => model.run({ x, ...at(1n) }, { rows: 7, columns: 2 })));
        print(fault(() => model.run({ x: [1], ...at(1n) })));
        print(fault(() => model.run({ x, ...at(9n) }, { rows: 3 })));
    """
    advice = "give its sizes as the second argument"
    *results, index = run(model, tmp_path, script, allocator=True)
    assert results == [
        odd,
        [2, 3000],
        {"shape": [1, 2], "values": [2, 0]},
        f"RangeError: input 'x' must be [rows,columns], got 3000 elements: {advice}",
        "RangeError: input 'x' must be [7,2], got 3000 elements",
        "TypeError: input 'x' must be a Float32Array, got Array",
    ]
    assert index.startswith("Error: Gather")


@in_node
def test_streams_keep_their_own_state(tmp_path):
    model = parse(
        """net (float[1, new] x, float[1, past] seen) => (float[1, 1] total, float[1, all] next) {
            next = Concat <axis = 1> (seen, x)
            total = ReduceSum(next)
        }"""
    )
    script = """
        const [a, b] = [model.stream({ past: 4 }), model.stream({ past: 4 })];
        const step = (stream, ...x) => stream.run({ x: Float32Array.from(x) }).total[0];
        print([step(a, 1, 2), step(b, 10), step(a, 3), (a.reset(), step(a, 5))]);
        a.close();
        print([() => step(b, 1, 1, 1, 1), () => model.stream(), () => step(a, 1)].map(fault));
    """
    totals, faults = run(model, tmp_path, script, state={"seen": "next"})
    assert totals == [3, 10, 6, 5]
    assert faults == [
        "Error: the state has no room for these sizes",
        "RangeError: a stream needs the most that 'past' may be, got undefined",
        "Error: the stream is closed",
    ]


def test_what_webassembly_cannot_do_is_refused(tmp_path):
    with pytest.raises(UnsupportedError, match="export the model as C"):
        fr.compile(conv_net(), target="wasm32")
    with pytest.raises(InputError, match="one thread"):
        fr.export_c(conv_net(), tmp_path, target="wasm32", threads=2)


@in_node
def test_strings_are_indices_into_an_exported_table(tmp_path):
    script = """
        import { strings, outputs } from "./net.mjs";
        const town = Int32Array.of(strings.indexOf("Köln"));
        const { label } = model.run({ town, age: Float32Array.of(NaN) });
        print([inputs[0].isString, strings[label[0]], outputs[1].keys]);"""
    printed = run(pipeline(), tmp_path, script, dims={"rows": 1})
    assert printed == [[True, "high", ["low", "high", "mid"]]]
