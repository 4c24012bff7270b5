"""The layers of vocoders, as exporters write them: right, and with no needless pass over memory."""

import numpy as np
import pytest

from ferrule.frontend.onnx import from_onnx
from support.graphs import draw
from support.onnx_models import Graph, floats, ints
from support.stages import kernels


def signal(g, channels, length=70):
    return g.input(draw((2, channels, length)), ["n", channels, "length"])


def conv(g, x, channels, taps, dilation=1):
    weight, pad = draw((channels, channels, taps)) / taps, dilation * (taps - 1) // 2
    return g.node("Conv", x, weight, draw((channels,)), dilations=[dilation], pads=[pad, pad])


def instance_norm(g, x, axes):
    deviation = g.node("Sub", x, g.node("ReduceMean", x, axes))
    variance = g.node("ReduceMean", g.node("Mul", deviation, deviation), axes)
    return g.node("Div", deviation, g.node("Sqrt", g.node("Add", variance, floats(1e-5))))


def snake(g, x, channels):
    alpha = 1 + np.abs(draw((1, channels, 1)))
    square = g.node("Pow", g.node("Sin", g.node("Mul", alpha, x)), floats(2))
    return g.node("Add", x, g.node("Mul", 1 / alpha, square))


def kernels_of(g):
    return kernels(from_onnx(g.model()))


@pytest.mark.slow
def test_a_norm_and_its_activation_add_one_pass_that_only_reads():
    g = Graph()
    x = conv(g, signal(g, 40), 40, 3)
    y = conv(g, snake(g, instance_norm(g, x, ints(2)), 40), 40, 7, 3)
    g.case("Add", y, x)
    _, statistics, last, *rest = kernels_of(g)
    assert statistics == ["standardizers"]
    assert {"sin", "winograd_conv1d"} <= set(last)
    assert rest in ([], [["transpose"]])
    g.check(*({"x0": draw((n, 40, length))} for n, length in [(1, 1), (1, 64), (3, 1000)]))


def test_instance_norm_of_an_image_is_recognised():
    g = Graph()
    x = g.node("Conv", g.input(draw((2, 5, 9, 30))), draw((20, 5, 2, 2)), draw((20,)) + 100)
    g.output(instance_norm(g, x, ints(2, 3)))
    assert ["standardizers"] in [kernel[-1:] for kernel in kernels_of(g)]
    g.check(tolerance=1e-4)


def test_upsampling_is_one_convolution_and_keeps_the_layout():
    g = Graph()
    weight = draw((48, 40, 16)) / 8
    x = g.node("ConvTranspose", signal(g, 48), weight, draw((40,)), strides=[8], pads=[4, 4])
    activated = g.node("LeakyRelu", x, alpha=0.1)
    g.case("Add", conv(g, activated, 40, 3), conv(g, activated, 40, 5, 2))
    first, shared, *rest = (kernel for kernel in kernels_of(g) if kernel != ["transpose"])
    assert first[0] in ("winograd_conv1d", "packed_conv")  # Which is quicker depends on the CPU.
    assert ["transpose"] not in kernels_of(g)[1:-1]
    assert "select" in shared
    assert "transpose" not in shared
    assert sum("winograd_conv1d" in kernel for kernel in rest) == 2
    g.check({"x0": draw((1, 48, 1))})


@pytest.mark.slow
@pytest.mark.parametrize("open_sizes", [False, True])
def test_transposed_convolutions_whose_phases_have_equally_many_taps(open_sizes):
    g = Graph(open_sizes=open_sizes)
    line, image = g.input(draw((1, 1, 37))), g.input(draw((1, 1, 33, 34)))
    for x, taps, attributes in [
        (line, (20,), {"strides": [5]}),
        (line, (6,), {"strides": [3], "pads": [7, 1], "output_padding": [2]}),
        (line, (3,), {"pads": [0, 4]}),
        (image, (2, 2), {"strides": [2, 2]}),
        (image, (4, 3), {"strides": [2, 3], "pads": [1, 0, 1, 2]}),
    ]:
        g.case("ConvTranspose", x, draw((1, 3, *taps)), draw((3,)), **attributes)
    assert not any("concat" in kernel for kernel in kernels_of(g))
    g.check()
