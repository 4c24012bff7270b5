"""The rows of operators that copy, index and resample."""

from collections.abc import Iterator

import numpy as np

from benchmarks.operators.graphs import Noise, Row, floats, indices, ints, op

_IMAGE, _TOKENS, _PHOTO = Noise("n1 64 h56 w56"), Noise("n1 s256 768"), Noise("1 3 h224 w224")


def copies() -> Iterator[Row]:
    for name, x, perm in (
        ("1024x1024", Noise("a1024 b1024"), (1, 0)),
        ("to channels last", _IMAGE, (0, 2, 3, 1)),
        ("to channels first", Noise("1 h56 w56 64"), (0, 3, 1, 2)),
        ("to 3 channels last", _PHOTO, (0, 2, 3, 1)),
        ("to 3 channels first", Noise("1 h224 w224 3"), (0, 3, 1, 2)),
        ("to 3 channels first, uint8", Noise("1 480 640 3", np.uint8, 0, 256), (0, 3, 1, 2)),
        ("of heads", Noise("1 s256 12 64"), (0, 2, 1, 3)),
        ("of keys", Noise("1 s197 12 64"), (0, 2, 3, 1)),
        ("of a channel shuffle", Noise("1 2 58 28 28"), (0, 2, 1, 3, 4)),
        ("of boxes", Noise("1 84 n8400"), (0, 2, 1)),
        ("of small maps", Noise("1 2048 7 7"), (0, 2, 3, 1)),
        ("of 4 columns", Noise("20000 4"), (1, 0)),
        ("of bool", Noise("512 512", np.bool_, 0, 2), (1, 0)),
        ("of float16", Noise("512 768", np.float16), (1, 0)),
        ("of uint8", Noise("1 64 56 56", np.uint8, 0, 256), (0, 2, 3, 1)),
        ("of int64", Noise("256 384", np.int64), (1, 0)),
    ):
        yield Row(f"Transpose {name}", op("Transpose", x, perm=perm))
    yield Row("Concat of channels", op("Concat", _IMAGE, Noise(_IMAGE.shape), axis=1))
    yield Row("Concat of a token", op("Concat", Noise("12 s255 64"), Noise("12 1 64"), axis=1))
    yield Row("Concat of columns", op("Concat", *(Noise("n20000 1") for _ in range(4)), axis=1))
    yield Row("Split in 3", op("Split", _TOKENS, axis=2, num_outputs=3, outputs=3))
    yield Row("Slice, a crop", op("Slice", _IMAGE, ints(4, 4), ints(-4, -4), ints(2, 3)))
    strided = op("Slice", _PHOTO, ints(0, 1), ints(999, 999), ints(2, 3), ints(2, 2))
    yield Row("Slice by steps of 2", strided)
    yield Row("Slice, reversed", op("Slice", _TOKENS, ints(-1), ints(-999), ints(2), ints(-1)))
    yield Row("Tile of rows", op("Tile", Noise("s64 768"), ints(4, 1)))
    yield Row("Tile of columns", op("Tile", Noise("s1024 50"), ints(1, 4)))
    yield Row("Expand of heads", op("Expand", Noise("4 1 s256 64"), ints(1, 3, 1, 1)))
    yield Row("Expand of columns", op("Expand", Noise("s2048 1"), ints(1, 100)))
    mask = Noise("4 1 1 s256", np.bool_, 0, 2)
    yield Row("Expand of a mask", op("Expand", mask, ints(4, 1, 256, 1)))
    letterbox = op("Pad", Noise("1 3 480 640", np.uint8, 0, 256), ints(0, 0, 80, 0, 0, 0, 80, 0))
    yield Row("Pad, uint8", letterbox)
    mirrored = op("Pad", Noise("1 224 224 3"), ints(0, 4, 4, 0, 0, 4, 4, 0), mode="reflect")
    yield Row("Pad, 3 channels last", mirrored)
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Row(f"Pad, {mode}", op("Pad", _IMAGE, ints(0, 0, 3, 3, 0, 0, 3, 3), mode=mode))
    yield Row("Pad of audio", op("Pad", Noise("1 t160000"), ints(0, 200, 0, 200), mode="reflect"))
    small = op("Pad", Noise("1 512 14 14"), ints(0, 0, 1, 1, 0, 0, 1, 1), mode="reflect")
    yield Row("Pad of small maps", small)
    for mode in ("DCR", "CRD"):
        yield Row(f"DepthToSpace, {mode}", op("DepthToSpace", _IMAGE, blocksize=2, mode=mode))
    yield Row("DepthToSpace by 3", op("DepthToSpace", Noise("1 27 96 96"), blocksize=3, mode="CRD"))
    yield Row("SpaceToDepth", op("SpaceToDepth", Noise("1 64 56 56"), blocksize=2))
    yield Row("Trilu", op("Trilu", Noise("s512 s512"), upper=0))
    columns = op("Col2Im", Noise("1 288 3136"), ints(56, 56), ints(3, 3), pads=[1] * 4)
    yield Row("Col2Im", columns)


def indexing() -> Iterator[Row]:
    matrix = Noise("n256 768")
    yield Row("Gather of rows", op("Gather", Noise("5000 384"), indices("n4 s128", 5000)))
    yield Row("Gather of columns", op("Gather", matrix, indices("k300", 768), axis=1))
    yield Row("Gather of elements", op("Gather", Noise("4096"), indices("n100000", 4096)))
    yield Row("Gather of boxes", op("Gather", Noise("8400 4"), indices("n20000", 8400)))
    yield Row("GatherElements of rows", op("GatherElements", matrix, indices("n256 768", 256)))
    by_column = op("GatherElements", matrix, indices("n256 768", 768), axis=1)
    yield Row("GatherElements of columns", by_column)
    distances = Noise("12 128 256"), Noise("12 128 128", np.int32, 0, 256)
    yield Row("GatherElements by int32", op("GatherElements", *distances, axis=2))
    yield Row("GatherND of rows", op("GatherND", Noise("64 64 96"), indices("n2000 2", 64)))
    yield Row("GatherND of elements", op("GatherND", Noise("256 256"), indices("50000 2", 256)))
    rows = op("ScatterND", Noise("2048 128"), indices("n512 1", 2048), Noise("n512 128"))
    yield Row("ScatterND of rows", rows)
    for reduction in ("none", "add"):
        places, updates = indices("n256 200", 768), Noise("n256 200")
        node = op("ScatterElements", matrix, places, updates, axis=1, reduction=reduction)
        yield Row(f"ScatterElements, {reduction}", node)
    yield Row("OneHot", op("OneHot", indices("n512", 400), np.array(400), floats(0, 1)))
    yield Row("NonZero", op("NonZero", Noise("h300 w400", np.bool_, 0, 1.2)))
    yield Row("Compress of rows", op("Compress", matrix, Noise("n256", np.bool_, 0, 2), axis=0))
    yield Row("Compress", op("Compress", Noise("100000"), Noise("100000", np.bool_, 0, 2)))
    yield Row("Unique", op("Unique", indices("20000", 1000)))
    lengths = Noise("16", np.int64, 1, 100)
    yield Row("ReverseSequence", op("ReverseSequence", Noise("100 16 128"), lengths))


def resampling() -> Iterator[Row]:
    features, twice = Noise("n1 64 h40 w40"), floats(1, 1, 2, 2)
    nearest = op(
        "Resize", features, None, twice, coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )  # fmt: skip
    yield Row("Resize, nearest by 2", nearest)
    for mode in ("linear", "cubic"):
        yield Row(f"Resize, {mode} by 2", op("Resize", features, None, twice, mode=mode))
    for mode in ("nearest", "linear", "cubic"):
        node = op("Resize", Noise("1 3 h480 w640"), None, None, ints(1, 3, 224, 224), mode=mode)
        yield Row(f"Resize, {mode} to 224", node)
    classes = op(
        "Resize", Noise("1 21 33 33"), None, None, ints(1, 21, 129, 129), mode="linear",
        coordinate_transformation_mode="align_corners",
    )  # fmt: skip
    yield Row("Resize, linear by corners", classes)
    smaller = None, None, ints(1, 3, 224, 224)
    antialiased = op("Resize", Noise("1 3 480 640"), *smaller, mode="linear", antialias=1)
    yield Row("Resize, antialiased", antialiased)
    bytes_ = op("Resize", Noise("1 3 480 640", np.uint8, 0, 256), *smaller, mode="linear")
    yield Row("Resize, linear, uint8", bytes_, 0.005)
    volume = op("Resize", Noise("1 8 16 16 16"), None, floats(1, 1, 2, 2, 2), mode="linear")
    yield Row("Resize, trilinear", volume)
    grid = Noise("1 h56 w56 2", low=-1.1, high=1.1)
    yield Row("GridSample", op("GridSample", Noise("1 64 h56 w56"), grid))
    warp = op("GridSample", Noise("1 3 224 224"), Noise("1 224 224 2"), padding_mode="border")
    yield Row("GridSample of 3 channels", warp)
    costs = op("GridSample", Noise("1000 1 24 32"), Noise("1000 9 9 2"), align_corners=1)
    yield Row("GridSample of 1 channel", costs)
    for mode in ("nearest", "cubic"):
        node = op("GridSample", Noise("1 16 56 56"), Noise("1 56 56 2"), mode=mode)
        yield Row(f"GridSample, {mode}", node)
    corners = Noise("r50 2", low=0, high=20), Noise("r50 2", low=22, high=49)
    for ratio in (2, 0):
        node = op(
            "RoiAlign", Noise("1 128 50 50"), op("Concat", *corners, axis=1), indices("r50", 1),
            output_height=7, output_width=7, sampling_ratio=ratio,
        )  # fmt: skip
        yield Row(f"RoiAlign, sampling ratio {ratio}", node)
