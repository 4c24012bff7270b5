"""Random operators in exported C."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ferrule as fr
from support.exports import STRICT, Exported, run_standalone
from support.onnx_models import parse

NOISE = """g (float[n] seed) => (generator, net_draws) {
    generator = RandomUniformLike(seed)
    net_draws = RandomNormalLike(seed)
}"""
X = np.zeros(37, np.float32)


def expected_runs(seed):
    model = fr.compile(parse(NOISE))
    model.seed(seed)
    return np.array([model(X), model(X)])


def test_portable_c_draws_what_a_library_does(tmp_path):
    size = fr.export_c(parse(NOISE), tmp_path, name="net", dims={"n": X.size}).arena_bytes
    net, expected = Exported(tmp_path, "net", *STRICT), expected_runs(9)
    shared, own = np.empty((2, *expected.shape), np.float32)
    generator, arena = np.uint64([9, 0]), np.empty(size, np.uint8)
    net.call("seed", 9)
    for run in range(2):
        assert not net.run(size, X, *shared[run])
        assert not net.call("run_with", generator, arena, X, *own[run])
    assert_array_equal(generator, [9, 2])
    assert_array_equal(own, shared)
    assert_array_equal(shared[:, 0], expected[:, 0])
    assert_allclose(shared[:, 1], expected[:, 1], atol=2e-6)


@pytest.mark.slow
def test_with_a_context_and_open_sizes_the_first_seed_is_0(tmp_path):
    actual = run_standalone(parse(NOISE), {"seed": X}, tmp_path, target="native")
    assert_array_equal(actual, expected_runs(0)[0])
