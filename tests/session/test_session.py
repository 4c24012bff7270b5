"""`InferenceSession` beside ONNX Runtime's own."""

import queue
import subprocess
import sys
import threading

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule as fr
import ferrule.session
from ferrule.errors import CancelledError, InputError, LoadError, ModelError, UnsupportedError
from support.graphs import draw
from support.onnx_models import parse

GRAPH = """net (float[batch, 3] x, float[batch, ?] z, int64 k, float[3] bias)
    => (float[?, ?] y, float[batch, wide] sum, int64 same, double[] cast)
    <float[3] bias = {1, 2, 3}, float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    shifted = Add(x, bias)
    y = MatMul(shifted, w)
    one = Constant<value_ints = [1]>()
    top = ReduceMax(y, one)
    sum = Add(z, top)
    same = Identity(k)
    cast = Cast<to = 11>(x)
}"""
FEED = {"x": draw((2, 3)), "z": draw((2, 5)), "k": np.array(7)}
METADATA = {"labels": "cat, dög", "empty": ""}
HEADER = "producer_name graph_name domain description graph_description version custom_metadata_map"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    model = parse(GRAPH)
    model.graph.output[3].type.tensor_type.ClearField("shape")
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 3
    model.doc_string, model.graph.doc_string = "A model.", "Its graph."
    onnx.helper.set_model_props(model, METADATA)
    onnx.save(model, path := tmp_path_factory.mktemp("session") / "net.onnx")
    return path


@pytest.fixture(scope="module")
def saved(path):
    fr.compile(path).save(saved := path.with_suffix(".so"))
    return saved


@pytest.fixture(scope="module")
def ours(path):
    return fr.InferenceSession(path)


@pytest.fixture(scope="module")
def theirs(path):
    return onnxruntime.InferenceSession(path)


def described(args):
    return [(arg.name, arg.type, arg.shape) for arg in args]


def assert_same(actual, expected):
    assert type(actual) is list
    for ours, theirs in zip(actual, expected, strict=True):
        assert type(ours) is type(theirs)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def test_it_describes_a_model_as_onnx_runtime_does(ours, theirs, path):
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    for name in HEADER.split():
        assert getattr(ours.get_modelmeta(), name) == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == ["CPUExecutionProvider"]
    assert ours.get_provider_options() == {"CPUExecutionProvider": {}}
    assert ours._model_path == str(path)
    ours.get_inputs()[0].shape[0] = 1
    assert ours.get_inputs()[0].shape == ["batch", 3]


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {"x": [[1.0, 2.0, 3.0]] * 2}),
        (["same", "y", "y"], {"x": draw((3, 2)).T}),
        (None, {"x": onnxruntime.OrtValue.ortvalue_from_numpy(draw((2, 3)))}),
        (["y"], {"bias": draw((3,))}),
        (["sum"], {"z": draw((1, 5))}),
    ],
    ids=["all", "list", "chosen", "OrtValue", "initializer", "broadcast namesake"],
)
def test_it_runs_as_onnx_runtime_does(ours, theirs, names, changes):
    assert_same(ours.run(names, FEED | changes), theirs.run(names, FEED | changes))


def test_a_call_may_decide_ranks_and_axes():
    model = parse("g (float[] x, int64[1] axes) => (float[] y) { y = Unsqueeze(x, axes) }")
    for info in (model.graph.input[0], model.graph.output[0]):
        info.type.tensor_type.ClearField("shape")
    ours, theirs = (m.InferenceSession(model.SerializeToString()) for m in (fr, onnxruntime))
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert ours.get_modelmeta().version == theirs.get_modelmeta().version
    for shape, axis in [((2,), 1), ((2, 3), 0)]:
        feed = {"x": draw(shape), "axes": np.array([axis])}
        assert_same(ours.run(None, feed), theirs.run(None, feed))


def test_values_that_are_no_tensors_of_numbers(tmp_path):
    graph = """g (seq(float[2]) many, optional(float[2]) maybe, string[n] words)
        => (seq(float[2]) same, bool has, string[n] said) {
        same = Identity(many)
        has = OptionalHasElement(maybe)
        said = Identity(words)
    }"""
    source = parse(graph).SerializeToString()
    fr.compile(source).save(tmp_path / "g.so")
    theirs = onnxruntime.InferenceSession(source)
    for ours in map(fr.InferenceSession, (source, tmp_path / "g.so")):
        assert described(ours.get_inputs()) == described(theirs.get_inputs())
        assert described(ours.get_outputs()) == described(theirs.get_outputs())
        for maybe in ({}, {"maybe": None}, {"maybe": draw((2,))}):
            feed = {"many": [draw((2,))] * 3, "words": np.array(["a", "bc"]), **maybe}
            actual, expected = ours.run(None, feed), theirs.run(None, feed)
            assert list(map(type, actual)) == list(map(type, expected))
            for pair in zip(actual, expected, strict=True):
                np.testing.assert_array_equal(*pair, strict=True)


def test_a_saved_model_needs_neither_onnx_nor_its_runtime(saved, ours):
    session = fr.InferenceSession(saved)
    assert described(session.get_inputs()) == described(ours.get_inputs())
    assert described(session.get_outputs())[1:] == described(ours.get_outputs())[1:]
    assert session.get_modelmeta() == ours.get_modelmeta()
    assert_same(session.run(None, FEED), ours.run(None, FEED))
    script = (
        "import sys, ferrule.session as ort\n"
        "ort.InferenceSession(sys.argv[1], ort.SessionOptions()).get_outputs()\n"
        "assert not {'onnx', 'onnxruntime', 'torch', 'ferrule.ir'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, saved], check=True)


def test_metadata_stays_with_the_model(path, saved, tmp_path):
    assert fr.compile(path).metadata == fr.load(saved).metadata == METADATA
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"other": "text"})
    fr.from_onnx(model).save(tmp_path / "module")
    assert fr.compile(fr.load_module(tmp_path / "module")).metadata == {"other": "text"}
    assert fr.compile(model).metadata == {"other": "text"}


@pytest.mark.parametrize("ort", [onnxruntime, ferrule.session], ids=["theirs", "ours"])
def test_options(ort, path, saved):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = 3, 5
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = fr.InferenceSession(saved, options, providers, disabled_optimizers=["any"])
    assert session._opened.run.__self__.threads == 3
    assert session.get_session_options() is options
    session = fr.InferenceSession(path.read_bytes(), sess_options=options, provider_options=[{}])
    assert session._opened.run.__self__.model.threads == 3


def test_sizes_can_be_fixed(path):
    options = ferrule.session.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    options.add_free_dimension_override_by_name("absent", 1)
    session = fr.InferenceSession(path, options, compile_options={"dims": {"z_1": 5}})
    assert [x.shape for x in session.get_inputs()] == [[2, 3], [2, 5], []]
    assert [y.shape for y in session.get_outputs()] == [[2, 2], [2, 5], [], [2, 3]]


def test_terminate_cancels_a_run():
    endless = """g (float x, int64 n) => (float y) {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float s) => (bool c, float t) { t = Neg(s) }>
    }"""
    session = fr.InferenceSession(parse(endless).SerializeToString())
    for ort in (onnxruntime, ferrule.session):
        options = ort.RunOptions()
        assert session.run(None, {"x": 1, "n": 3}, options) == [-1]
        threading.Timer(0.02, setattr, (options, "terminate", True)).start()
        with pytest.raises(CancelledError):
            session.run(None, {"x": 1, "n": 1 << 62}, options)


def test_other_ways_to_run(ours):
    expected, calls = ours.run(None, FEED), queue.Queue()
    values = {name: ferrule.session.OrtValue.ortvalue_from_numpy(x) for name, x in FEED.items()}
    assert_same([y.numpy() for y in ours.run_with_ort_values(None, values)], expected)
    ours.run_async(None, FEED, lambda *args: calls.put(args), "mine")
    outputs, *rest = calls.get()
    assert_same(outputs, expected)
    assert rest == ["mine", ""]
    ours.run_async(None, {}, lambda *args: calls.put(args), None)
    assert "missing input 'x'" in calls.get()[2]


@pytest.mark.parametrize("bind", [fr.InferenceSession.io_binding, onnxruntime.IOBinding])
def test_bound_inputs_and_outputs(ours, theirs, bind):
    binding = bind(ours)
    for batch in (2, 4, 0):
        feed = {"x": draw((batch, 3)), "z": draw((batch, 5)), "k": np.array(batch)}
        x, y = feed["x"], np.empty((batch, 2), "f")
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_cpu_input("z", feed["z"])
        binding.bind_ortvalue_input("k", onnxruntime.OrtValue.ortvalue_from_numpy(feed["k"]))
        if batch == 2:
            binding.bind_output("sum")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        ours.run_with_iobinding(binding)
        expected = theirs.run(["sum", "y"], feed)
        assert_same([y], expected[1:])
        assert_same(binding.copy_outputs_to_cpu(), expected)
        assert binding.get_outputs()[0].shape() == [batch, 5]
    binding.clear_binding_inputs()
    with pytest.raises(InputError):
        ours.run_with_iobinding(binding)


def test_mistakes_are_named(ours, path, saved, tmp_path):
    with pytest.raises(InputError, match="unknown output 'w': the model gives 'y'"):
        ours.run(["w"], FEED)
    with pytest.raises(InputError, match="'x' must have dtype float32"):
        ours.run(None, FEED | {"x": np.zeros((2, 3))})
    with pytest.raises(InputError, match="'batch' is 2 on axis 0 of input 'x', but 3"):
        ours.run(None, FEED | {"z": draw((3, 5))})
    with pytest.raises(UnsupportedError, match="the only device is 'cpu'"):
        ours.io_binding().bind_output("y", "cuda")
    with pytest.raises(ModelError, match="cannot read"):
        fr.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="unknown option 'dim'"):
        fr.InferenceSession(path, compile_options={"dim": {}})
    with pytest.raises(InputError, match="compiled already"):
        fr.InferenceSession(saved, compile_options={"dims": {}})


def test_a_library_cannot_pass_for_onnx(saved, tmp_path):
    (tmp_path / "upload.onnx").write_bytes(saved.read_bytes())
    for source in (saved.read_bytes(), tmp_path / "upload.onnx"):
        with pytest.raises(LoadError, match="library, not ONNX"):
            fr.InferenceSession(source)
