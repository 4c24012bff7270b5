import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import FerruleError, InputError, RunError
from support import decoders
from support.graphs import assert_close, draw
from support.onnx_models import Graph, by_runtime, parse

KEY, VALUE = "past_key_values.0.key", "past_key_values.0.value"


@pytest.fixture(scope="module")
def model():
    return fr.compile(decoders.decoder(), state="auto")


def tokens(count, batch=2, seed=0):
    return np.random.default_rng([seed, count]).integers(0, 10, (batch, count))


def expected_after(past, ids):
    """The oracle's outputs for `ids`, when the tokens `past` came before."""
    source, empty = decoders.decoder(), np.zeros((len(ids), 2, 0, 8), np.float32)
    _, key, value = by_runtime(source, {"ids": past, KEY: empty, VALUE: empty})
    return by_runtime(source, {"ids": ids, KEY: key, VALUE: value})


def test_a_cache_grows_in_place_and_without_a_limit(model):
    assert [tensor.axis for tensor in model.manifest.state.caches] == [2, 2]
    stream, past = model.stream(), tokens(1)
    assert [spec.name for spec in (*stream.inputs, *stream.outputs)] == ["ids", "y"]
    assert stream.state[KEY].shape == (1, 2, 0, 8)
    stream(past)
    for count in (1, 61, 1, 1, 300, 1):
        y, key, value = expected_after(past, tokens(count))
        assert_close(stream.run({"ids": tokens(count)})["y"], y)
        assert_close(stream.state[KEY], key)
        assert_close(stream.state[VALUE], value)
        past = np.concatenate([past, tokens(count)], 1)


def test_truncating_copying_and_setting_go_on_from_the_right_place(model, tmp_path):
    stream, ids = model.stream(), tokens(9)
    stream(ids)
    state, twins = stream.state, [stream.copy(), copy.deepcopy(stream)]
    model.save(tmp_path / "model.so")
    twins += [pickle.loads(pickle.dumps(stream)), fr.load(tmp_path / "model.so").stream()]
    twins[-1].state = state
    stream.truncate(4)
    assert_close(stream(tokens(3)), expected_after(ids[:, :4], tokens(3))[0])
    for twin in twins:
        assert_close(twin(tokens(2)), expected_after(ids, tokens(2))[0])
    stream.reset()
    np.testing.assert_array_equal(stream(tokens(3, batch=5)), model.stream()(tokens(3, batch=5)))


def test_the_model_itself_still_takes_and_gives_its_state(model):
    stream = model.stream()
    stream(tokens(5))
    results = model.run({"ids": tokens(2), **stream.state}).values()
    for actual, expected in zip(results, expected_after(tokens(5), tokens(2)), strict=True):
        assert_close(actual, expected)
    assert model.profile({"ids": tokens(2), **stream.state}, runs=1)


def test_keys_that_are_transposed_between_two_reshapes_are_read_in_place():
    """PyTorch's exporter spells attention so, and a 0 in either shape would copy an axis."""
    source = parse("""
        g (float[batch, 2, new, 8] x, float[batch, 2, old, 8] past)
            => (float[batch, 2, new, 8] y, float[batch, 2, ?, 8] present) {
            present = Concat<axis = 2>(past, x)
            heads = Shape<end = 2>(present)
            length = Shape<start = 2, end = 3>(present)
            size = Shape<start = 3>(present)
            rest = Constant<value_ints = [-1]>()
            flat_shape = Concat<axis = 0>(rest, length, size)
            flat = Reshape(present, flat_shape)
            swapped = Transpose<perm = [0, 2, 1]>(flat)
            keys_shape = Concat<axis = 0>(heads, size, length)
            keys = Reshape(swapped, keys_shape)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, present)
        }""")
    model = fr.compile(source, state="auto")
    assert [step.kernel for step in model.manifest.steps][-2:] == ["append", "attention"]
    rng = np.random.default_rng(0)
    feed = {"x": rng.random((3, 2, 1, 8), np.float32), "past": rng.random((3, 2, 5, 8), np.float32)}
    assert_close(model.run(feed)["y"], by_runtime(source, feed)[0])


def test_a_step_that_fails_leaves_the_state_as_it_was(model):
    stream = model.stream()
    stream(tokens(5))
    with pytest.raises(RunError, match="out of range"):
        stream(np.full((2, 200), 10))
    with pytest.raises(InputError, match="'batch' is 2 in the stream's state, but 3"):
        stream(tokens(1, batch=3))
    with pytest.raises(InputError, match="cannot keep 6 tokens, as the stream has 5"):
        stream.truncate(6)
    with pytest.raises(InputError, match=r"'past' is 4 on .* but 5"):
        stream.state = {KEY: draw((2, 2, 4, 8))}
    with pytest.raises(InputError, match="is part of the stream's state"):
        stream.run({"ids": tokens(1), **stream.state})
    assert_close(stream(tokens(1)), expected_after(tokens(5), tokens(1))[0])


def test_streams_of_one_model_run_at_once(model):
    def last(seed):
        stream = model.stream()
        return [stream(tokens(3, seed=seed + step)) for step in range(60)][-1]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(last, range(4))), list(map(last, range(4))))


@pytest.mark.parametrize("dims", [{}, pytest.param({"frames": 7}, marks=pytest.mark.slow)], ids=str)
def test_a_merged_decoder_keeps_what_its_first_step_made(dims):
    model = fr.compile(decoders.merged_decoder(), state="auto", dims=dims)
    assert len(model.manifest.state.caches) == 2
    stream, memory, x = model.stream(), draw((2, 7, 4)), draw((2, 6, 4))

    def step(first, stop, **switch):
        expected = np.concatenate([x[:, :stop], np.tanh(memory)], 1).mean(1, keepdims=True)
        assert_close(stream(x=x[:, first:stop], memory=memory, **switch), expected)

    with pytest.raises(InputError, match="but they are empty"):
        step(0, 3, use_cache_branch=[True])
    step(0, 3)
    step(3, 4, use_cache_branch=[True])
    step(4, 6)
    stream.truncate(2)
    step(2, 5)
    memory += 1
    step(0, 2, use_cache_branch=[False])
    assert_close(stream.state["past_key_values.0.encoder"], np.tanh(memory))


def test_other_state_is_carried_and_starts_as_zeros_or_empty():
    source = decoders.recurrence()
    stream = fr.compile(source, state=decoders.RECURRENT).stream()
    h, window = np.zeros((2, 4), np.float32), np.zeros((0, 4), np.float32)
    for seed in range(4):
        x = draw((2, 4), seed=seed)
        y, h, window = by_runtime(source, {"x": x, "h": h, "window": window})
        assert_close(stream(x), y)
    assert_close(stream.state["window"], window)
    with pytest.raises(InputError, match="'h' is not a cache"):
        stream.truncate(1)


def grouped_attention(**attributes):
    """A graph as GenAI's builder writes one, with the names of its inputs and of its state."""
    g = Graph()
    x = g.input(draw((1, 1, 64)), ["batch", "length", 64])
    mask = g.input(np.ones((1, 1), np.int64), ["batch", "total"])
    past = [g.input(draw((1, 1, 1, 16)), ["batch", 1, "past", "kv_cache_dim"]) for _ in "kv"]
    last = g.node("Sub", g.node("ReduceSum", mask, np.int64([1]), keepdims=0), np.int64(1))
    total = g.node("Gather", g.node("Shape", mask), np.int64(1))
    lengths = [g.node("Cast", value, to=6) for value in (last, total)]
    attend = "com.microsoft.GroupQueryAttention"
    _, *present = g.case(
        attend, x, None, None, *past, *lengths, outputs=3, num_heads=2, kv_num_heads=1, **attributes
    )
    return g, x, mask, past, present


@pytest.mark.slow
def test_group_query_attention_appends_and_its_head_size_is_deduced():
    g, x, mask, past, present = grouped_attention()
    model = fr.compile(g.model(), state=dict(zip(past, present, strict=True)))
    assert model.inputs[2].shape == ("batch", 1, "past", 16)
    assert len(model.manifest.state.caches) == 2
    stream, cache = model.stream(), [np.zeros((2, 1, 0, 16), np.float32)] * 2
    for step, length in enumerate([5, 1, 1]):
        ones = np.ones((2, 5 + step), np.int64)
        ones[1, 3 + step :] = 0
        feed = {x: draw((2, length, 64), seed=step), mask: ones}
        y, *cache = by_runtime(g.model(), feed | dict(zip(past, cache, strict=True)))
        assert_close(stream(**feed)[:, :3], y[:, :3])
    with pytest.raises(InputError, match="must cover the cached tokens"):
        stream(feed[x], ones[:, :1])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_cache_that_evicts_does_so_except_in_a_stream():
    g, x, mask, past, present = grouped_attention(local_window_size=4, sliding_window_cache=1)
    plain = fr.compile(g.model())
    stream = fr.compile(g.model(), state=dict(zip(past, present, strict=True))).stream()
    ours = theirs = [np.zeros((1, 1, 6, 16), np.float32)] * 2
    total = 0
    for length in (3, 1, 9, 1, 1, 1, 2, 1):
        total += length
        feed = {x: draw((1, length, 64), seed=total), mask: np.ones((1, total), np.int64)}
        expected, *theirs = by_runtime(g.model(), feed | dict(zip(past, theirs, strict=True)))
        y, *ours = plain.run(feed | dict(zip(past, ours, strict=True))).values()
        assert_close(y, expected)
        assert_close(stream(**feed), expected)
        assert_close(ours[0][:, :, : min(total, 4)], theirs[0][:, :, : min(total, 4)])
    assert stream.state[past[0]].shape == (1, 1, total, 16)
    with pytest.raises(FerruleError, match="room for its window of 4"):
        plain.run(feed | dict.fromkeys(past, np.zeros((1, 1, 3, 16), np.float32)))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("auto", "The candidates are 'x': 'y', .*'h': 'next_h'"),
        ({"hh": "next_h"}, "there is no input 'hh'; the model has 'h'"),
        ({"h": "nothing"}, "there is no output 'nothing'"),
        ({"h": "y", "window": "y"}, "one output to several inputs"),
        ("all", "must be 'auto' or a mapping"),
    ],
)
def test_a_wrong_state_is_explained(state, message):
    with pytest.raises(InputError, match=message):
        fr.compile(decoders.recurrence(), state=state)
