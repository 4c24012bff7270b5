import numpy as np
import onnx

import ferrule as fr
from support import decoders
from support.graphs import assert_close


def test_each_run_takes_one_step_from_the_state_that_the_last_wrote(ferrule):
    onnx.save(decoders.decoder(), "decoder.onnx")
    ids = np.array([[1, 2, 3]])
    np.save("ids.npy", ids)
    ferrule("compile decoder.onnx --state auto --keep 'y[..., -1, :]'")
    ferrule("run decoder.so ids.npy -o first.npz")
    np.savez("state.npz", **{name: x for name, x in np.load("first.npz").items() if name != "y"})
    ferrule("run decoder.so ids.npy state.npz -o second.npz")
    stream = fr.load("decoder.so").stream()
    for file in ("first.npz", "second.npz"):
        assert_close(np.load(file)["y"], stream(ids))
    assert np.load("second.npz")["y"].shape == (1, 2, 8)
    assert "INPUT=OUTPUT" in ferrule("compile decoder.onnx --state past", status=2).stderr
    assert "already compiled" in ferrule("run decoder.so --state auto", status=2).stderr
