"""State in exported C."""

import ctypes

import numpy as np
import pytest

import ferrule as fr
from support import decoders
from support.exports import STRICT, Exported, run_program
from support.graphs import assert_close, draw
from support.onnx_models import parse


def room(size):
    return np.zeros(size // 8 + 1, np.uint64)


def error(net, code):
    return net.call("error", code, returns=ctypes.c_char_p).decode()


@pytest.mark.slow
def test_a_cache_lives_in_the_callers_memory_and_can_move_to_more(tmp_path):
    fr.export_c(decoders.decoder(), tmp_path, name="net", state="auto")
    assert "y[0]" in run_program(tmp_path, "example/main.c", *STRICT)
    net, stream = Exported(tmp_path, "net"), fr.compile(decoders.decoder(), state="auto").stream()
    arena, small, large = room(net.call("arena_bytes", 2, 9, 20)), room(256), room(256)
    memories = [room(net.call("state_bytes", 2, most)) for most in (6, 20)]
    net.call("state_init", small, memories[0], 2, 6)
    net.call("state_init", large, memories[1], 2, 20)

    def step(state, length):
        ids, y = np.arange(2 * length).reshape(2, -1) % 10, np.empty((2, 2, length, 8), np.float32)
        if code := net.call("step", state, arena, 2, length, ids, y):
            return error(net, code)
        return assert_close(y, stream(ids))

    assert [step(small, 4), step(small, 1)] == [None, None]
    assert "no room" in step(small, 9)
    assert not net.call("state_copy", large, small)
    assert not step(large, 9)
    assert net.call("truncate", large, 15)
    assert not net.call("truncate", large, 3)
    stream.truncate(3)
    assert not step(large, 2)


def test_a_state_of_bounded_size_is_a_plain_struct(tmp_path):
    source, options = decoders.recurrence(2), {"state": decoders.RECURRENT}
    export = fr.export_c(source, tmp_path, name="net", dims={"seen": (0, 3)}, **options)
    net, stream = Exported(tmp_path, "net", *STRICT), fr.compile(source, **options).stream()
    state, arena, y = room(1024), room(export.arena_bytes), np.empty((2, 4), np.float32)
    for seed in range(5):
        if seed == 3:
            stream.reset()
            net.call("reset", state)
        assert not net.call("step", state, arena, draw((2, 4), seed=seed), y)
        assert_close(y, stream(draw((2, 4), seed=seed)))


SURVIVORS = """g (float[3] x, float[n] kept) => (float[3] y, float[?] more) {
    y = RandomUniformLike(x)
    all = Concat<axis = 0>(kept, y)
    half = Constant<value_float = 0.5>()
    above = Greater(all, half)
    more = Compress(all, above)
}"""


@pytest.mark.slow
def test_the_example_runs_with_a_switch_threads_late_sizes_and_random_numbers(tmp_path):
    fr.export_c(decoders.merged_decoder(), tmp_path / "merged", state="auto", threads=2)
    fr.export_c(parse(SURVIVORS), tmp_path / "late", state={"kept": "more"}, allocator=True)
    for folder in ("merged", "late"):
        assert "y[0]" in run_program(tmp_path / folder, "example/main.c", *STRICT)
