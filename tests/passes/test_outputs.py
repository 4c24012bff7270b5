import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.errors import InputError
from ferrule.frontend.sources import Choices
from support import decoders
from support.graphs import assert_close, draw, weights
from support.onnx_models import parse

s_ = np.s_
INDICES = [
    s_[-1:],
    s_[-1],
    s_[..., 1],
    s_[1:-1:2, ::-1],
    s_[::-2],
    s_[-9:2, None],
    s_[5:1:-1],
    None,
]


def test_indices_mean_what_they_do_in_numpy_at_any_size():
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"), 3))
    names = [f"y{i}" for i in range(len(INDICES))]
    module = ir.Module.of(ir.function([x], ir.pack([x + i for i in range(len(names))]), names))
    model = fr.compile(module, outputs=dict(zip(names, INDICES, strict=True)))
    for size in (1, 2, 7, 12):
        data = draw((size, 3))
        for i, (actual, index) in enumerate(zip(model(data), INDICES, strict=True)):
            assert_close(actual, (data + i)[() if index is None else index])
    with pytest.raises(InputError, match="index -1 is out of range for axis 0 of the output 'y1'"):
        model(draw((0, 3)))


def test_only_the_rows_that_are_wanted_are_computed():
    x = ir.tensor("x", ir.f32, (2, 50, 8))
    mixed = ops.matmul(weights(50, 50), ops.matmul(x, weights(8, 8)))
    logits = ops.matmul(ops.normalize(mixed + ops.matmul(mixed, weights(8, 8))), weights(8, 30))
    module = ir.Module.of(ir.function([x], logits, ["logits"]))
    outputs = {"logits": s_[:, -1:]}
    cut, _ = Choices({}, {}, {}, outputs).apply(module)
    products = [n for n in ir.post_order(cut) if isinstance(n, ir.Call) and n.op is ops.Matmul.op]
    assert [product.shape[1] for product in products] == [50, 1, 1, 1]
    data = draw((2, 50, 8))
    assert_close(fr.compile(module, outputs=outputs)(data), fr.compile(module)(data)[:, -1:])


def test_an_inner_value_can_be_asked_for_and_what_follows_is_dropped():
    source = parse("g (float[3] x) => (float[3] y) { inner = Neg(x)  y = local.Unknown(inner) }")
    assert_close(fr.compile(source, outputs=["inner"])(draw((3,))), -draw((3,)))
    with pytest.raises(InputError, match="there is no value 'iner'; the model has 'inner'"):
        fr.compile(source, outputs=["iner"])
    for index in ([0, 1], s_[::0], s_[0, 0], s_[3]):
        with pytest.raises(InputError, match="`outputs`"):
            fr.compile(source, outputs={"inner": index})


@pytest.mark.slow
def test_the_state_is_kept_whatever_is_asked_for():
    outputs = {"y": s_[:, :, -1], "present.0.key": None}
    part = fr.compile(decoders.decoder(), state="auto", outputs=outputs).stream()
    whole = fr.compile(decoders.decoder(), state="auto").stream()
    for ids in ([[1, 2, 3]], [[4, 5]]):
        y, key = part(ids)
        assert_close(y, whole(ids)[:, :, -1])
        assert_close(key, whole.state["past_key_values.0.key"])
