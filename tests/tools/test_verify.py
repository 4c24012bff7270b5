import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops, pipeline
from ferrule.frontend.onnx.building import registry
from ferrule.ir import elementwise as ew
from ferrule.passes import PassContext
from ferrule.rewrite import rewrite, rule
from ferrule.tools import Mismatch, verify
from support.backends import Loops
from support.graphs import draw
from support.networks import conv_net, transformer_block
from support.onnx_models import parse

pytestmark = pytest.mark.slow

MODEL = parse("""g (float[n, 5] x) => (y, side) {
    [first] a = Relu(x)  [second] side = Neg(a)  [third] b = Tanh(a)
    [fourth] c = Add(b, x)  [fifth] y = Softmax(c) }""")
FEED = {"x": draw((3, 5))}


@rule(ew.tanh)
def _sine_for_tanh(call):
    return ew.sin(*call.args)


def wrong_pass(module):
    return rewrite(module, [_sine_for_tanh])


def harmless_pass(module):
    return module


@pytest.mark.parametrize("oracle", ["reference", "onnxruntime"])
def test_a_right_build_passes(oracle):
    for model, x in ((conv_net(), draw((1, 3, 12, 12))), (transformer_block(), draw((1, 5, 16)))):
        verdict = verify(model, {"x": x}, oracle=oracle)
        assert verdict.mismatch is None
        assert verdict.errors["y"] < 1e-4


@pytest.mark.parametrize("place", ["fold_scales", "lower_kernels"])
def test_an_injected_pass_is_found_with_the_first_node_that_it_spoils(place):
    after = {"verify": [harmless_pass], place: [wrong_pass], "vectorize": [harmless_pass]}
    with PassContext(after=after):
        verdict = verify(MODEL, FEED)
    assert verdict.mismatch == Mismatch("Tanh third", "wrong_pass")
    assert verdict.errors["side"] == 0
    assert verdict.errors["y"] > 0.01


@pytest.mark.parametrize(
    ("name", "culprit"),
    [("choose_layouts", "choose_layouts"), ("fuse", "fuse"), ("lower_kernels", "lowering")],
)
def test_a_fault_in_one_of_ferrules_passes(monkeypatch, name, culprit):
    def spoilt(step):
        def run(module):
            return wrong_pass(step(module))

        run.__name__ = name
        return run if step.__name__ == name else step

    monkeypatch.setattr(pipeline, "_LOWERING", tuple(map(spoilt, pipeline._LOWERING)))
    with PassContext():
        assert verify(MODEL, FEED).mismatch == Mismatch("Tanh third", culprit)


def test_a_fault_in_a_converter(monkeypatch):
    monkeypatch.setitem(registry._converters, ("", "Neg"), {})
    registry.converter("Neg")(lambda x: ops.relu(x))
    assert verify(MODEL, FEED).mismatch == Mismatch("Neg second", "import")


def test_a_fault_in_a_backend():
    class Sloppy(Loops):
        def emit(self, region):
            super().emit(region)
            region.run(region.steps[-1], "y[0] = 9;", y=region.outputs[0])

    verdict = verify(MODEL, FEED, backends=[Sloppy(ew.tanh)])
    assert verdict.mismatch == Mismatch("Tanh third", "lower_regions")


def test_nan_must_be_where_the_oracle_has_it():
    model, feed = parse("g (float[2] x) => (y) { y = Relu(x) }"), {"x": np.float32([np.nan, 1])}
    assert verify(model, feed).mismatch is None

    def drop_nan(module):
        return rewrite(module, [rule(ops.relu)(lambda c: ir.where(c.args[0] > 0, c.args[0], 0))])

    with PassContext(after={"verify": [drop_nan]}):
        assert verify(model, feed).mismatch == Mismatch("Relu #0", "drop_nan")


def test_an_oracle_that_cannot_run_the_model_points_to_the_other():
    model = parse("g (float[2] x) => (y) { y = com.microsoft.FastGelu(x) }")
    with pytest.raises(fr.FerruleError, match="try 'onnxruntime'"):
        verify(model, {"x": draw((2,))})
