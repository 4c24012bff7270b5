"""Modules and programs as sources, and tensors as inputs."""

import inspect

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import InputError, ModelError, UnsupportedError
from ferrule.ir import post_order
from support.onnx_models import parse

pytestmark = pytest.mark.downloads


@pytest.fixture(scope="module")
def net(torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.body = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU())

        def forward(self, x, *, shift):
            hidden = self.body(x)
            return {"y": hidden.softmax(-1) + shift, "top": hidden.argmax(-1)}

    return Net().eval()


def assert_agrees(torch, model, net, batch):
    x, shift = torch.randn(batch, 4), torch.randn(8)
    for actual, expected in zip(model(x, shift=shift), net(x, shift=shift).values(), strict=True):
        torch.testing.assert_close(torch.from_numpy(actual), expected)


def test_a_module_is_imported_with_its_paths_and_lines(torch, net, tmp_path):
    shapes = {"x": {0: "batch"}, "shift": None}
    fr.from_torch(net, torch.randn(2, 4), {"shift": torch.randn(8)}, shapes).save(tmp_path / "net")
    module = fr.load_module(tmp_path / "net")
    model = fr.compile(module)
    assert list(map(str, model.inputs)) == ["x: float32[batch, 4]", "shift: float32[8]"]
    assert_agrees(torch, model, net, 5)

    line = inspect.getsourcelines(net.forward)[1]
    spans = {str(span) for node in post_order(module) for span in getattr(node, "span", 0) or ()}
    assert f"Gemm node_linear in body.0 at {__file__}:{line + 1}" in spans
    assert f"Softmax node_softmax at {__file__}:{line + 2}" in spans
    kernels = model.profile({"x": torch.ones(1, 4), "shift": torch.ones(8)}, runs=1)
    assert any(" in body.1 at " in node for kernel in kernels for node in kernel.nodes)


def test_programs_are_sources(torch, net):
    exported = torch.export.export(net, (torch.randn(3, 4),), {"shift": torch.randn(8)})
    assert_agrees(torch, fr.compile(exported), net, 3)
    assert_agrees(torch, fr.compile(torch.onnx.export(exported, verbose=False)), net, 3)


def test_mistakes_say_what_to_do(torch, net):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            return x + self.calls.add_(1)

    class Branch(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(ModelError, match=r"Net is a torch.nn.Module.*ferrule.from_torch"):
        fr.compile(net)
    with pytest.raises(InputError, match=r"takes a torch\.nn\.Module, got str"):
        fr.from_torch("model.onnx", ())
    with pytest.raises(UnsupportedError, match="updates its buffer 'calls'"):
        fr.from_torch(Counter().eval(), torch.ones(2))
    with pytest.raises(UnsupportedError, match=r"PyTorch cannot export.*data-dependent"):
        fr.from_torch(Branch().eval(), torch.ones(2))


def test_tensors_go_in_and_out_without_a_copy(torch, monkeypatch):
    graph = "g (bfloat16[n] a, float[n] b) => (bfloat16[n] c, float[n] d) { c = Neg(a) d = Neg(b) }"
    model, a, b = fr.compile(parse(graph)), torch.randn(6).bfloat16(), torch.randn(6)
    c, d = torch.empty_like(a), torch.empty_like(b)
    call, seen = fr.runtime.model._call, []

    def watch(binding, workspace, tensors):
        seen[:] = (int(fr.runtime._native.ffi.cast("uintptr_t", x)) for x in tensors)
        return call(binding, workspace, tensors)

    model(a, b)
    monkeypatch.setattr("ferrule.runtime.model._call", watch)
    assert model.run({"a": a, "b": b}, out={"c": c, "d": d})["c"] is c
    assert seen == [x.data_ptr() for x in (a, b, c, d)]
    assert torch.equal(c, -a)
    np.testing.assert_array_equal(model(a[::2], b[::2])[1], -b[::2])

    with pytest.raises(InputError, match=r"'b' needs a gradient.*detach"):
        model(a, b.requires_grad_())
    with torch.no_grad():
        np.testing.assert_array_equal(model(a, b)[1], -b)
    with pytest.raises(InputError, match="'b' must be a dense tensor on the CPU"):
        model(a, torch.empty(6, device="meta"))
    with pytest.raises(InputError, match="'a' must have dtype bfloat16, got float16"):
        model(a.half(), d)
