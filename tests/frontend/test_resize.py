import itertools

import numpy as np
import pytest

import ferrule as fr
from support.graphs import draw
from support.onnx_models import Graph, by_reference, floats, ints

IMAGES = draw((1, 2, 5, 7))
TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.exhaustive
def test_positions_follow_the_scale_and_not_the_rounded_size(graph, mode):
    g = graph(19)
    x = g.input(IMAGES)
    for transform in TRANSFORMS:
        attributes = {"mode": mode, "coordinate_transformation_mode": transform}
        g.case("Resize", x, None, floats(1, 1, 1.7, 0.62), **attributes)
        g.case("Resize", x, None, None, ints(1, 2, 1, 10), **attributes)
    g.check()


def test_each_rounding_of_a_tie(graph):
    g = graph(19)
    x = g.input(draw((6,)))
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    for rounding, (transform, scale) in itertools.product(
        roundings, [("asymmetric", 2), ("half_pixel", 0.5), ("half_pixel", 1.25)]
    ):
        attributes = {"nearest_mode": rounding, "coordinate_transformation_mode": transform}
        g.case("Resize", x, None, floats(scale), **attributes)
    g.check(oracle=by_reference)


def test_ties_between_sizes_are_exact():
    g = Graph(19)
    x, size = g.input(floats(0), ["n"]), g.input(ints(1))
    g.case("Resize", x, None, None, size)
    g.case("Resize", x, None, None, size, nearest_mode="round_prefer_ceil")
    model = fr.compile(g.model())
    for old, new in [(14, 19), *itertools.product(range(1, 50), range(1, 70)), (30002, 70001)]:
        doubled_centers = (2 * np.arange(new) + 1) * old
        lower, upper = model(np.arange(old, dtype=np.float32), ints(new))
        assert lower.tolist() == ((doubled_centers - 1) // (2 * new)).tolist()
        assert upper.tolist() == (doubled_centers // (2 * new)).tolist()


@pytest.mark.exhaustive
def test_antialiasing_regions_and_aspect_ratios(graph):
    g = graph(19)
    x = g.input(IMAGES)
    for mode, exclude in [("linear", 0), ("cubic", 1)]:
        attributes = {"mode": mode, "antialias": 1, "exclude_outside": exclude}
        g.case("Resize", x, None, floats(1, 1, 0.45, 1.5), **attributes)
        g.case("Resize", x, None, None, ints(2, 3), axes=[3, 2], **attributes)
    g.case("Resize", x, None, floats(2), axes=[3], mode="cubic", cubic_coeff_a=-0.5)
    for policy in ("not_larger", "not_smaller"):
        g.case("Resize", x, None, None, ints(4, 9), axes=[2, 3], keep_aspect_ratio_policy=policy)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    region = g.input(floats(0.2, -0.35, 0.9, 1.2), [4])
    g.case("Resize", x, region, None, ints(3, 6), axes=[2, 3], mode="linear", **crop)
    g.check(oracle=by_reference)


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_older_forms(graph, opset):
    g = graph(opset)
    x = g.input(IMAGES)
    for mode in ("nearest", "linear"):
        if opset == 7:
            g.case("Upsample", x, scales=[1, 1, 2, 1.6], mode=mode)
        elif opset == 9:
            g.case("Upsample", x, floats(1, 1, 2, 1.6), mode=mode)
        else:
            g.case("Resize", x, floats(1, 1, 0.7, 1.6), mode=mode)
    g.check()


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.slow
def test_grid_sample(graph, mode):
    g = graph(20)
    x, grid = g.input(IMAGES), g.input(1.5 * draw((1, 3, 4, 2)), [1, "rows", "columns", 2])
    for padding, corners in [("zeros", 0), ("border", 1), ("reflection", 0), ("reflection", 1)]:
        g.case("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    g.check()


def test_regions_of_interest(graph):
    g = graph(16)
    x = g.input(draw((2, 3, 8, 9)))
    boxes = np.array([[0, 0, 8, 7], [2.5, 1.25, 5, 6.5], [-3, 4, 14, 4.5]], np.float32)
    regions, images = g.input(boxes, ["regions", 4]), g.input(ints(1, 0, 1), ["regions"])
    for ratio, transform in [(0, "half_pixel"), (2, "output_half_pixel")]:
        attributes = {"sampling_ratio": ratio, "coordinate_transformation_mode": transform}
        g.case("RoiAlign", x, regions, images, output_height=2, output_width=3, **attributes)
    numbered = g.input(np.column_stack([floats(1, 0, 1), boxes]), ["regions", 5])
    g.case("MaxRoiPool", x, numbered, pooled_shape=[2, 3], spatial_scale=0.75)
    g.check()
