"""What a single run at each size cannot show. `benchmarks --real` does those."""

import numpy as np
import onnx
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.passes import PassContext
from ferrule.passes.loop.occupancy import arena_blocks, fullest
from support.examples import example
from support.graphs import assert_close
from support.real_models import benchmarks, fetch, run_example

pytestmark = pytest.mark.downloads


def test_silero_vad_streams_with_its_state():
    path, feed, oracle = fetch("silero-vad")
    model, time = fr.compile(path), np.arange(64 + 512 * 100) / 16000
    voice = sum(np.sin(2 * np.pi * n * (120 * time + np.sin(9 * time))) / n for n in range(1, 25))
    audio = np.float32(0.2 * voice * (np.sin(5 * time) > 0))
    ours = theirs = np.zeros((2, 1, 128), np.float32)
    pairs = []
    for start in range(0, 512 * 100, 512):
        frame = feed | {"input": audio[None, start : start + 576]}
        actual, ours = model(**frame | {"state": ours})
        expected, theirs = oracle.run(frame | {"state": theirs})
        pairs.append((actual, expected))
    actual, expected = np.stack(pairs, axis=1)
    assert expected.max() > 10 * expected.min()
    assert_close(actual, expected, 1e-4)
    assert_close(ours, theirs, 1e-4)


def test_ssdlite_finds_many_few_or_no_objects(tmp_path):
    """Seeded weights always pass the default threshold of scores, so it is made an input."""
    path, feed, _ = fetch("ssdlite")
    source = onnx.load(path)
    source.graph.input.append(onnx.helper.make_tensor_value_info("threshold", 1, ()))
    for node in source.graph.node:
        if node.op_type == "Greater":
            node.input[1] = "threshold"
    onnx.save(source, tmp_path / "ssdlite.onnx")
    model, oracle = fr.compile(source), benchmarks("reference").Reference(tmp_path / "ssdlite.onnx")

    def detect(threshold):
        given = feed | {"threshold": np.array(threshold, np.float32)}
        actual, expected = model(**given), oracle.run(given)
        assert [y.shape for y in actual] == [y.shape for y in expected]
        assert (
            not expected[1].size or benchmarks("measures").detection_error(actual, expected) < 1e-4
        )
        return actual[1]

    scores = detect(0.001)
    assert [len(scores), len(detect(1)), len(detect(scores[4:6].mean()))] == [300, 0, 5]


def test_one_build_generates_fifty_tokens_from_an_empty_cache():
    (path, _, oracle), script = fetch("distilgpt2-cached"), example("generate_text.py")
    model, prompt = fr.compile(path), [32, 17050, 318, 257]
    names, cache = [spec.name for spec in model.outputs], script.empty_cache(model)
    ours = list(script.generate(model.run, cache, prompt))
    theirs = script.generate(
        lambda feed: dict(zip(names, oracle.run(feed), strict=True)), cache, prompt
    )
    assert ours == list(theirs)
    assert len(ours) == 50
    assert "tokens a second" in run_example("generate_text.py", path)


def test_sentences_are_embedded_alike_here_and_on_a_cluster(tmp_path):
    sentences = ["A cat sleeps.", "A kitten naps on the couch.", "Rain is expected."]
    rows = run_example("embed_sentences.py", *sentences).splitlines()[1:]
    similarities = np.array([row.split()[:3] for row in rows], float)
    assert similarities[0, 1] > similarities[0, 2] + 0.3
    (tmp_path / "corpus.txt").write_text("\n".join(sentences * 30))
    run_example("embed_corpus.py", tmp_path / "corpus.txt", tmp_path / "vectors.npy")
    last = np.load(tmp_path / "vectors.npy")[87:]
    np.testing.assert_allclose(last @ last.T, similarities, atol=0.006)


@pytest.mark.parametrize(("name", "backend"), [("resnet50", "onednn"), ("minilm", "cblas")])
def test_a_backend_computes_a_real_model(name, backend):
    path, feed, oracle = fetch(name)
    chosen = example("cblas_backend/ferrule_cblas.py").Cblas() if backend == "cblas" else backend
    model = fr.compile(path, backends=[chosen])
    assert_close(model(**feed), *oracle.run(feed), 1e-4)
    assert any(backend in step.kernel for step in model.manifest.steps)


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "mobilenetv2", "minilm", "distilgpt2", "dscnn", "mlp"]
)
def test_each_kernel_names_nodes_and_each_node_that_works_is_named(name):
    path, _, _ = fetch(name)
    cleaned = {}
    with PassContext(observers=[cleaned.setdefault]):
        steps = fr.compile(path).manifest.steps
    assert all(step.nodes for step in steps)
    named = {node for step in steps for node in step.nodes}
    # After folding, all that is left works, but for what only gives a tensor another shape.
    calls = (n for n in ir.post_order(cleaned["simplify_graph"]) if isinstance(n, ir.Call))
    views = ("reshape", "transpose", "broadcast")
    working = {
        str(place)
        for call in calls
        if isinstance(call.type, ir.TensorType) and call.op.name not in views
        for place in call.span
    }
    assert working <= named
    layers = [n for n in onnx.load(path).graph.node if n.op_type in ("Conv", "Gemm", "MatMul")]
    assert {f"{node.op_type} {node.name}" for node in layers} <= named


@pytest.mark.parametrize(
    "name", ["resnet18", "resnet50", "mobilenetv2", "minilm", "distilgpt2", "dscnn", "mlp"]
)
def test_the_arena_is_little_more_than_what_is_alive_at_once(name):
    path, feed, oracle = fetch(name)
    stages = {}
    with PassContext(observers=[stages.setdefault]):
        fr.compile(path)
    blocks = arena_blocks(stages["lower_intrinsics"], oracle.open_dims(feed), workers=1)
    arena = max(block.offset + block.size for block in blocks)
    peak = sum(block.size for block in fullest(blocks))
    print(f"{name}: {arena:,} bytes, {arena / peak:.3f} times the peak")
    assert arena <= 1.15 * peak
    assert arena <= 12e6
