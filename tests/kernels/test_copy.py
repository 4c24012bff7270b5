import pytest

from ferrule import ir, ops
from support.graphs import check, module_of
from support.targets import NATIVE, PORTABLE, on


def test_transposes_with_whole_and_partial_squares():
    x = ir.tensor("x", ir.f32, (2, 9, 70, 40))
    y = ir.tensor("y", ir.i64, (ir.Symbol("m"), 3, ir.Symbol("n")))
    results = [ops.transpose(x + 1, perm) for perm in [(0, 3, 1, 2), (0, 2, 3, 1), (3, 2, 1, 0)]]
    results += [ops.pad(ops.transpose(x, (0, 1, 3, 2)), (0, 0, 1, 2), (0, 1, 0, 3))]
    sizes = [{"m": m, "n": n} for m, n in [(0, 5), (1, 1), (8, 16), (67, 33)]]
    check(module_of([x, y], *results, ops.transpose(y, (2, 1, 0))), *sizes)


@pytest.mark.slow
@on(NATIVE, PORTABLE)
def test_many_short_rows(target):
    n, m = ir.Symbol("n"), ir.Symbol("m")
    image, boxes = ir.tensor("image", ir.f32, (2, 3, m, n)), ir.tensor("boxes", ir.f32, (n, 1, 4))
    results = (
        ops.pad(ops.transpose(image, (0, 2, 3, 1)), (0, 1, 1, 0), (0, 1, 1, 0)),
        ops.concat([boxes, boxes * 2], 0),
        ops.concat([boxes, boxes * 2], 2),
        boxes + ops.slice_axis(boxes, 2, 1, 1),
    )
    sizes = [{"m": m, "n": n} for m, n in [(0, 1), (1, 0), (1, 1), (3, 1500)]]
    check(module_of([image, boxes], *results), *sizes, target=target)
