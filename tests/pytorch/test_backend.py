"""`torch.compile(backend="ferrule")` beside eager PyTorch."""

import copy

import pytest

from ferrule import compiler
from ferrule.errors import InputError, UnsupportedError

pytestmark = pytest.mark.downloads


@pytest.fixture(autouse=True)
def builds(torch, monkeypatch):
    """Each model that is compiled."""
    models, compile_model = [], compiler.compile

    def watch(*args, **options):
        models.append(compile_model(*args, **options))
        return models[-1]

    torch.compiler.reset()
    monkeypatch.setattr(compiler, "compile", watch)
    with torch.no_grad():
        yield models


def test_weights_are_constants_until_they_change(torch, builds, monkeypatch):
    monkeypatch.setattr("ferrule.torch_backend.graphs._MOST_FROZEN", 4)
    nn, x = torch.nn, torch.randn(1, 3, 8, 8)
    net = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU()).eval()
    other = copy.deepcopy(net)
    other[0].bias += 1
    compiled = {
        m: torch.compile(m, backend="ferrule", options={"threads": 1}) for m in (net, other)
    }

    def assert_agrees(module, count):
        torch.testing.assert_close(compiled[module](x), module(x))
        assert len(builds) == count

    assert_agrees(net, 1)
    assert len(builds[0].inputs) == 1
    nodes = [node for step in builds[0].manifest.steps for node in step.nodes]
    assert "Conv node_conv2d in 0" in nodes
    assert_agrees(other, 2)
    assert_agrees(net, 2)
    net[1].running_mean[5] = 3
    assert_agrees(net, 3)
    net[0].weight.data.mul_(2)
    assert_agrees(net, 4)
    for _ in range(2):
        net[0].weight.neg_()
        assert_agrees(net, 5)


def test_one_build_takes_every_size(torch, builds):
    def f(x, times):
        flat = x.reshape(x.shape[0] * 2, -1)
        return flat.softmax(-1) * times, x[1:], x.shape[0] + 1

    compiled = torch.compile(f, backend="ferrule", dynamic=True)
    for rows, times in [(3, 7), (5, 7), (9, 7), (9, 8)]:
        x = torch.randn(rows, 4)
        torch.testing.assert_close(compiled(x, times), f(x, times))
    assert len(builds) == 2


def test_writes_views_and_strides_are_those_of_eager(torch):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x, y):
            x.mul_(self.calls.add_(1))
            z = (x + y).permute(2, 0, 1) * 2
            return x, y[1], z, z[1:], y.bfloat16()

    eager, compiled = Counter(), torch.compile(Counter(), backend="ferrule", fullgraph=True)
    ours = torch.randn(2, 3, 4), torch.randn(2, 3, 4)
    theirs = copy.deepcopy(ours)
    for _ in range(2):
        actual, expected = compiled(*ours), eager(*theirs)
        for results in (actual, expected):
            results[1].add_(1)
            results[3].neg_()
        torch.testing.assert_close((actual, ours), (expected, theirs), check_stride=True)
    assert actual[0] is ours[0]
    assert compiled.calls == 2


def test_gradients_are_refused_and_never_left_out(torch):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)

    def f(x):
        y = layer(x)
        torch._dynamo.graph_break()
        return y.relu_() + 1

    compiled = torch.compile(f, backend="ferrule")
    with torch.enable_grad():
        torch.testing.assert_close(y := compiled(x), f(x))
        with pytest.raises(UnsupportedError, match="for inference"):
            (y + layer(x)).sum().backward()
        with pytest.raises(InputError, match="needs a gradient"):
            compiled(x.clone().requires_grad_())
    with torch.inference_mode():
        torch.testing.assert_close(compiled(x), f(x))


def test_what_would_differ_from_eager_is_refused(torch):
    with pytest.raises(UnsupportedError, match="batch norm is in training mode"):
        torch.compile(torch.nn.BatchNorm1d(4), backend="ferrule")(torch.randn(5, 4))
    compiled, x = torch.compile(lambda a, b: a.add_(1) + b, backend="ferrule"), torch.zeros(4)
    assert compiled(x[:2], x[2:]).tolist() == [1, 1]
    with pytest.raises(UnsupportedError, match="overlaps another"):
        compiled(x[:2], x[1:3])


def test_a_language_model_generates(torch):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 99, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, initializer_range=0.3)
    model, prompt = transformers.LlamaForCausalLM(config).eval(), torch.randint(3, 99, (1, 5))
    options = {"max_new_tokens": 5, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(prompt, **options).logits
    model.forward = torch.compile(model.forward, backend="ferrule", dynamic=True)
    torch.testing.assert_close(
        model.generate(prompt, **options).logits, expected, atol=1e-4, rtol=0
    )


def test_float_arguments_and_autocast(torch, builds):
    layer, x = torch.nn.Linear(4, 4), torch.randn(2, 4)
    compiled = torch.compile(lambda x, scale: layer(x) * scale, backend="ferrule")
    for scale in (0.5, 1.5, 2.5, 3.5, 4.5):
        torch.testing.assert_close(compiled(x, scale), layer(x) * scale)
    assert len(builds) == 3
    with torch.autocast("cpu"):
        torch.testing.assert_close(compiled(x, 2.5), layer(x) * 2.5)
