"""What ONNX Runtime's quantisers, optimisers and float16 converter write."""

import numpy as np
import pytest

import ferrule as fr
from benchmarks.rewritten.networks import cnn, lstm, transformer
from benchmarks.rewritten.tools import rewritten
from ferrule import ir
from ferrule.ops.tuned.convolution import Depthwise, PackedConv
from ferrule.ops.tuned.matmul import PackedMatmul
from support.onnx_models import by_runtime
from support.stages import after, operators

_IN_CI = {
    (cnn, "qoperator"): {"QGemm", "QLinearAdd", "QLinearConcat", "QLinearAveragePool"},
    (transformer, "fused dynamic extended"): {"QAttention", "QEmbedLayerNormalization"},
    (lstm, "dynamic_by_channel extended"): {"DynamicQuantizeLSTM", "DynamicQuantizeMatMul"},
}
"""Each with operators that the tools must have written, or the test would prove little."""
_INTEGER = ["dynamic", "dynamic_unsigned extended", "qdq", "qdq extended", "qdq_signed"]
_FLOAT = ["qdq_16", "float16", "extended"]
_OTHERS = [
    *((network, tools) for network in (cnn, transformer, lstm) for tools in _INTEGER + _FLOAT),
    (transformer, "qoperator"),
    (transformer, "fused qdq"),
    (transformer, "fused float16"),
    (lstm, "qoperator"),
]


def float_layers(model):
    """The products by constant weights that are not of integers, and any without a tuned kernel."""
    module = after("select_kernels", fr.from_onnx(model))
    layers = [
        call
        for call in ir.post_order(module)
        if isinstance(call, ir.Call)
        and isinstance(call.attrs, PackedMatmul | PackedConv | Depthwise)
        and call.dtype.is_float
        and isinstance(call.args[1], ir.Constant)
    ]
    untuned = {"matmul", "conv", "winograd_conv", "encoded_matmul"} & set(operators(module))
    return [call.op.name for call in layers] + sorted(untuned)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "tools"),
    [*_IN_CI, *(pytest.param(*case, marks=pytest.mark.exhaustive) for case in _OTHERS)],
)
def test_what_a_tool_writes_runs(network, tools, tmp_path):
    original, draw = network()
    model, feed = rewritten(original, draw, tools, tmp_path), draw(np.random.default_rng(0))
    assert _IN_CI.get((network, tools), set()) <= {node.op_type for node in model.graph.node}
    (actual,), (theirs,) = fr.compile(model).run(feed).values(), by_runtime(model, feed)
    (exact,) = by_runtime(original, feed)
    # A level that is one step off moves all that follows, so the measure is the tool's own error.
    error, allowed = (np.linalg.norm(y - exact) for y in (actual, theirs))
    assert error <= 1.25 * allowed + 1e-5 * np.linalg.norm(exact)
    assert allowed < 0.2 * np.linalg.norm(exact)
    # The static quantiser leaves an LSTM and a fused attention in floats.
    is_partial = "dynamic" not in tools and (network is lstm or "fused" in tools)
    if not (is_partial or set(tools.split()) <= {*_FLOAT, "fused"}):
        assert float_layers(model) == []
