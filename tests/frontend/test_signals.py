import numpy as np
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.ops.fourier import Fourier
from support.graphs import assert_close, draw, module_of
from support.onnx_models import Graph, by_reference, ints

pytestmark = pytest.mark.slow


def pairs_of(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


@pytest.mark.parametrize(
    ("given", "length"),
    [(1, 1), (6, 6), (11, 11), (5, 8), (40, 35)],
)
def test_fourier_transforms(graph, given, length):
    g, data = graph(20), draw((2, given, 2))
    signal, size = data[..., 0] + 1j * data[..., 1], np.int64(length)
    both, real = g.input(data, ["batch", given, 2]), g.input(data[..., :1])
    g.case("DFT", both, size)
    g.case("DFT", both, size, inverse=1)
    g.case("DFT", real, size, onesided=1)
    g.case("DFT", both, size, inverse=1, onesided=1)
    expected = [
        pairs_of(np.fft.fft(signal, length)),
        pairs_of(np.fft.ifft(signal, length)),
        pairs_of(np.fft.rfft(signal.real, length)),
        np.fft.irfft(signal, length)[..., None].astype(np.float32),
    ]
    g.check(oracle=lambda *_: expected)


@pytest.mark.exhaustive
def test_a_long_real_signal_needs_no_matrix(graph):
    g, data = graph(17), draw((1, 48000, 1))
    g.case("DFT", g.input(data, ["batch", 48000, 1]), onesided=1)
    g.check(oracle=lambda *_: [pairs_of(np.fft.rfft(data[..., 0]))])


def test_spectrograms(graph):
    g = graph(17)
    x, window = g.input(draw((2, 40, 1))), g.node("HannWindow", np.int64(12))
    g.case("STFT", x, np.int64(5), window, np.int64(12))
    g.case("STFT", x, np.int64(9), None, np.int64(7), onesided=0)
    g.check(tolerance=1e-4)
    g = graph(17)
    g.case("MelWeightMatrix", *np.array([6, 64, 8000]), np.float32(100), np.float32(3800))
    g.check(oracle=by_reference)


@pytest.mark.parametrize(
    "target", ["native", pytest.param("portable", marks=pytest.mark.exhaustive)]
)
def test_every_open_length(target):
    g = Graph(20)
    both = g.input(draw((2, 2, 2)), [2, "n", 2])
    real = g.node("Slice", both, ints(0), ints(1), ints(2))
    g.case("DFT", both, inverse=1)
    g.case("DFT", real, onesided=1)
    g.case("DFT", both, inverse=1, onesided=1)

    def by_numpy(_, feed):
        signal = feed[both].astype(np.float64) @ [1, 1j]
        return [
            pairs_of(np.fft.ifft(signal)),
            pairs_of(np.fft.rfft(signal.real)),
            np.fft.irfft(signal)[..., None].astype(np.float32),
        ]

    lengths = [*range(3, 70), 127, 128, 129, 400, 16384, 65537]
    feeds = ({both: draw((2, n, 2))} for n in lengths)
    g.check(*feeds, oracle=by_numpy, tolerance=1e-6, target=target)


def test_a_long_prime_length_in_doubles():
    g, data = Graph(20), draw((3, 900, 1), np.float64)
    g.case("DFT", g.input(data), np.int64(1009))
    expected = np.fft.fft(data, 1009, axis=1)
    g.check(oracle=lambda *_: [np.concatenate([expected.real, expected.imag], -1)], tolerance=1e-14)


def test_the_gradient_is_the_conjugate_transform():
    x, weight = ir.tensor("x", ir.f32, (2, 5, 1)), draw((2, 4, 2))
    y = Fourier(7, 4, inverse=False)(x)
    (gradient,) = y.attrs.adjoint(ir.constant(weight), y, x)
    basis = pairs_of(np.fft.fft(np.eye(5), 7)[:, :4])
    expected = np.einsum("jkp,bkp->bj", basis, weight)[..., None]
    assert_close(fr.compile(module_of([x], gradient))(draw(x.shape)), expected)


@pytest.mark.parametrize("length", [20, "open"])
def test_negative_real_bins_have_the_phase_pi(length):
    g, data = Graph(20), draw((50, 20, 1))
    g.case("DFT", g.input(data, [50, length, 1]), onesided=1)
    real, imaginary = fr.compile(g.model())(data)[:, [0, 10]].T
    np.testing.assert_array_equal(imaginary > 0, real < 0)
    assert_close(real, np.fft.rfft(data[..., 0])[:, [0, 10]].T.real.astype(np.float32))
    assert np.abs(imaginary).max() < 1e-14
