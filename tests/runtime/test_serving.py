"""What a long-lived process needs: memory that goes back, outputs in place, and runs that stop."""

import mmap
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import CancelledError, InputError
from support.graphs import draw
from support.onnx_models import parse

MB = 1 << 20
FOREVER = 1 << 62

TWO_OUTPUTS = """g (float[n, 4] x) => (float[n, 4] y, float[4, n] z, int64[2, ?] found) {
    y = Neg(x)
    z = Transpose(x)
    found = NonZero(x)
}"""
IN_THE_ARENA = """g (float[n] x) => (float[1] y) {
    axis = Constant<value_int = 0>()
    sums = CumSum(x, axis)
    y = ReduceMax(sums)
}"""
ON_THE_HEAP = """g (float[n] x) => (int64[1, 1] y) {
    found = NonZero(x)
    y = ReduceMax(found)
}"""
LOOPS = """g (float[2] x, int64 adds, int64 swaps) => (float[2] y) {
    sum = Loop(adds, "", x) <body = a (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
        d = Identity(c)
        t = Add(s, x)
    }>
    y, z = Loop(swaps, "", sum, x) <
        body = b (int64 i, bool c, float[2] p, float[2] q) => (bool d, float[2] r, float[2] s) {
            d = Identity(c)
            r = Identity(q)
            s = Identity(p)
        }>
}"""


@pytest.fixture(scope="module")
def model():
    return fr.compile(parse(TWO_OUTPUTS))


@pytest.fixture(scope="module")
def loops():
    return fr.compile(parse(LOOPS), state={"x": "y"})


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.parametrize("graph", [IN_THE_ARENA, ON_THE_HEAP], ids=["arena", "heap"])
def test_memory_goes_back_once_calls_are_small_again(graph):
    model, small, large = fr.compile(parse(graph)), np.ones(9, "f"), np.ones(10 * MB, "f")
    expected, before = model(small), resident()
    for _ in range(2):  # Small calls between large ones cost those no new memory.
        model(large)
        for _ in range(5):
            model(small)
        assert resident() > before + 30 * MB
    for _ in range(5):
        assert model(small) == expected
    assert resident() < before + 10 * MB
    assert model(large).item() >= large.size - 1


def test_memory_goes_back_from_a_workspace_that_no_call_takes():
    model, small, large = fr.compile(parse(IN_THE_ARENA)), np.ones(9, "f"), np.ones(10 * MB, "f")
    model(small)
    before, busy = resident(), model._workspaces.idle.pop()
    model(large)
    model._workspaces.idle.append(busy)
    for _ in range(10):
        model(small)
    assert resident() < before + 10 * MB


def test_outputs_go_into_the_callers_arrays(model, monkeypatch):
    x = draw((3, 4))
    out = {"y": np.empty((3, 4), "f"), "z": np.empty((4, 3), "f")}
    results = model.run({"x": x}, out=out)
    assert list(results) == ["y", "z", "found"]
    assert all(results[name] is out[name] for name in out)
    np.testing.assert_array_equal(out["z"], x.T)

    monkeypatch.setattr("ferrule.runtime.outputs.Destinations.deliver", lambda *_: None)
    model.run({"x": x + 1}, out=out)
    np.testing.assert_array_equal(out["y"], -(x + 1))


def test_arrays_that_code_cannot_write_to_get_a_copy(model):
    x, wide = draw((4, 4)), np.zeros((4, 8), "f")
    expected, found = model.run({"x": x}), np.empty((2, 16), np.int64)
    misaligned = np.ndarray((4, 4), "f", np.empty(65, np.uint8), 1)
    for y in (wide[:, ::2], misaligned):
        fed = x.copy()
        out = {"y": y, "z": fed, "found": found}
        model.run({"x": fed}, out=out)
        for name in out:
            np.testing.assert_array_equal(out[name], expected[name])
    assert not wide[:, 1::2].any()


SHARED = np.empty(16, "f")


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ([SHARED], "out must map"),
        ({"w": SHARED}, "unknown output 'w': the model gives 'y', 'z', 'found'"),
        ({"y": [0.0]}, "'y' must be an array or a tensor, got list"),
        ({"y": np.empty((2, 4))}, "'y' must have dtype float32, got float64"),
        ({"y": np.empty((3, 4), "f")}, r"'y' must have shape \[2, 4\], got \[3, 4\]"),
        ({"found": np.empty((2, 1), np.int64)}, r"'found' must have shape \[2, 8\]"),
        ({"y": np.broadcast_to(np.float32(0), (2, 4))}, "'y' is read-only"),
        ({"y": SHARED[:8].reshape(2, 4), "z": SHARED[7:15].reshape(4, 2)}, "'y' and 'z' overlap"),
    ],
)
def test_unfit_output_arrays_are_refused(model, out, message):
    with pytest.raises(InputError, match=message):
        model.run({"x": np.ones((2, 4), "f")}, out=out)


def feed(adds, swaps):
    return {"x": [1, 2], "adds": adds, "swaps": swaps}


@pytest.mark.parametrize("endless", [feed(FOREVER, 0), feed(0, FOREVER)], ids=["adds", "swaps"])
def test_another_thread_cancels_one_run(loops, endless):
    cancel = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(loops.run, endless, cancel=cancel)
        with pytest.raises(TimeoutError):
            running.result(0.05)
        cancel.set()
        assert loops.run(feed(2, 2))["y"].tolist() == [3, 6]
        assert isinstance(running.exception(), CancelledError)
    assert loops.run(feed(3, 0), cancel=threading.Event())["y"].tolist() == [4, 8]
    with pytest.raises(CancelledError):
        loops.run(feed(0, 0), cancel=cancel)
    with pytest.raises(InputError, match="cancel must be"):
        loops.run(feed(0, 0), cancel=True)


def test_a_cancelled_step_leaves_a_stream_as_it_was(loops):
    stream, cancel = loops.stream(), threading.Event()
    stream.state = {"x": [1, 2]}
    threading.Timer(0.02, cancel.set).start()
    with pytest.raises(CancelledError):
        stream.run({"adds": FOREVER, "swaps": 0}, cancel=cancel)
    stream.run({"adds": 1, "swaps": 0})
    assert stream.state["x"].tolist() == [2, 4]


def test_ctrl_c_stops_a_run(loops):
    main = threading.get_ident()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loops.run(feed(FOREVER, 0))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert loops.run(feed(2, 0))["y"].tolist() == [3, 6]


def test_a_run_goes_on_after_a_handler_that_does_not_raise(loops):
    seen = []

    def handle(*_):
        seen.append(loops.run(feed(1, 0))["y"].tolist())
        if len(seen) == 2:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_REAL, 0.02)

    previous = signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        with pytest.raises(TimeoutError):
            loops.run(feed(FOREVER, 0))
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert seen == [[2, 4], [2, 4]]
