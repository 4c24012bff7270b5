import itertools

import numpy as np
import pytest
from onnx import numpy_helper

from support.graphs import draw
from support.onnx_models import floats, ints

HUGE = 2**63 - 1


def test_slices_in_both_directions(graph):
    g = graph()
    x = g.input(draw((7,)))
    bounds = [(0, 7), (2, 5), (5, 2), (-2, -6), (3, 3), (9, -9), (-HUGE - 1, HUGE - 1), (-1, -HUGE)]
    for (start, end), step in itertools.product(bounds, (1, 3, -1, -2, HUGE, -HUGE)):
        g.case("Slice", x, ints(start), ints(end), ints(0), ints(step))
    cube = g.input(draw((3, 4, 5)))
    g.case("Slice", cube, ints(1, -3), ints(9, -1))
    g.case("Slice", cube, ints(4, 1), ints(0, 2), ints(-1, 0), ints(-3, 1))
    inner = g.node("Slice", x, ints(-1), ints(-99), ints(0), ints(-2))
    g.case("Slice", inner, ints(2), ints(0), ints(0), ints(-1))
    g.case("Slice", g.input(draw((0, 2))), ints(-1), ints(-9), ints(0), ints(-1))
    g.check()


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(graph, mode):
    g = graph(19)
    x = g.input(draw((4, 5)))
    for pads in [(0, 0, 0, 0), (1, 2, 2, 0), (-1, 2, 1, -2), (0, -1, -2, -1)]:
        g.case("Pad", x, ints(*pads), mode=mode)
    g.case("Pad", x, ints(3, 1), g.input(np.float32(2.5)), ints(-1), mode=mode)
    g.check()


def test_padding_wider_than_its_axis(graph):
    g = graph(19)
    expected = []
    for size, mode in itertools.product((1, 3, 40), ("edge", "reflect", "wrap")):
        g.case("Pad", g.input(draw((size,))), ints(7, 8), mode=mode)
        expected.append(np.pad(draw((size,)), (7, 8), mode))
    g.case("Pad", g.input(draw((0, 2))), ints(1, 0, 2, 1))
    g.check(oracle=lambda *_: [*expected, np.zeros((3, 3), np.float32)])


def test_attributes_that_later_became_inputs(graph):
    g = graph(9)
    x, column = g.input(draw((2, 6))), g.input(draw((1, 3, 1)))
    g.case("Slice", x, starts=[1, -4], ends=[1000, -1])
    g.case("Slice", x, starts=[2], ends=[4], axes=[1])
    g.case("Pad", x, pads=[1, 0, 0, 2], value=1.5)
    g.case("Pad", x, pads=[0, 2, 0, 1], mode="reflect")
    g.case("Split", x, axis=1, split=[1, 5], outputs=2)
    g.case("Split", x, axis=1, outputs=3)
    g.case("Squeeze", column, axes=[2])
    g.case("Unsqueeze", x, axes=[3, 0])
    g.case("TopK", x, k=2, outputs=2)
    g.case("ReduceSum", x, axes=[1], keepdims=0)
    g.case("Scatter", x, ints(1, 0)[None], floats(8, 9)[None])
    g.check()


def test_split_concat_and_tile(graph):
    g = graph()
    x, empty = g.input(draw((2, 7))), g.input(draw((2, 0)))
    g.case("Split", x, ints(3, 0, 4), axis=-1, outputs=3)
    g.case("Split", x, axis=1, num_outputs=3, outputs=3)
    g.case("Concat", empty, x, empty, x, axis=-1)
    g.case("Concat", empty, empty, axis=0)
    g.case("Concat", x, axis=0)
    for repeats in [(1, 1), (3, 2), (0, 2)]:
        g.case("Tile", x, ints(*repeats))
    g.check()


def test_changes_of_shape(graph):
    g = graph()
    x, empty = g.input(draw((2, 3, 4))), g.input(draw((0, 3)))
    for shape in [(-1,), (0, -1), (4, 0, 2), (1, -1, 1, 3)]:
        g.case("Reshape", x, ints(*shape))
    g.case("Reshape", empty, ints(3, 0), allowzero=1)
    g.case("Reshape", empty, ints(-1, 1, 3))
    g.case("Reshape", g.input(draw((1, 1))), ints())
    for axis in (-3, -1, 0, 2, 3):
        g.case("Flatten", x, axis=axis)
    for start, end in [(1, None), (-2, -1), (-9, 9), (2, 1)]:
        g.case("Shape", x, start=start, end=end)
    g.case("Size", x)
    g.case("Squeeze", g.node("Unsqueeze", x, ints(-1, 1)), ints(-4))
    for shape in [(1,), (2, 1, 1, 4), (0, 1, 1, 1)]:
        g.case("Expand", x, ints(*shape))
    for perm in (None, (1, 2, 0)):
        g.case("Transpose", g.node("Transpose", x, perm=(0, 2, 1)), perm=perm)
    images = g.input(draw((2, 8, 4, 6)))
    g.case("SpaceToDepth", images, blocksize=2)
    for mode in ("DCR", "CRD"):
        g.case("DepthToSpace", images, blocksize=2, mode=mode)
    g.check()


def test_tensors_made_from_sizes(graph):
    g = graph()
    x = g.input(draw((3, 5)))
    for bounds in [(0, 7, 3), (7, 0, -3), (2, 2, 1), (5, 1, 2), (-4, -9, -1)]:
        for dtype in (np.int32, np.float32):
            g.case("Range", *np.array(bounds, dtype))
    g.case("Range", np.int64(20), g.node("Size", x), np.int64(-2))
    g.case("Range", np.float32(0), g.node("Cast", g.node("Size", x), to=1), np.float32(3.5))
    g.case("ConstantOfShape", g.node("Shape", x), value=numpy_helper.from_array(ints(7)))
    g.case("ConstantOfShape", ints())
    g.case("ConstantOfShape", ints(2, 0))
    for k in (-4, -1, 0, 2):
        g.case("EyeLike", x, k=k)
        g.case("Trilu", x, g.input(np.int64(k)), upper=k % 2)
    g.check()
