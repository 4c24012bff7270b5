import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, ops
from ferrule.ir import elementwise as ew
from ferrule.ops.borders import Repeat
from ferrule.ops.creation import iota
from support.graphs import check, draw, module_of
from support.targets import BASELINE, NARROW, NATIVE, PORTABLE, on


def test_transposes_with_whole_and_partial_squares():
    x = ir.tensor("x", ir.f32, (2, 9, 70, 40))
    y = ir.tensor("y", ir.i64, (ir.Symbol("m"), 3, ir.Symbol("n")))
    results = [ops.transpose(x + 1, perm) for perm in [(0, 3, 1, 2), (0, 2, 3, 1), (3, 2, 1, 0)]]
    results += [ops.pad(ops.transpose(x, (0, 1, 3, 2)), (0, 0, 1, 2), (0, 1, 0, 3))]
    sizes = [{"m": m, "n": n} for m, n in [(0, 5), (1, 1), (8, 16), (67, 33)]]
    check(module_of([x, y], *results, ops.transpose(y, (2, 1, 0))), *sizes)


@pytest.mark.slow
@on(NATIVE, NARROW, BASELINE)
def test_lanes_in_fixed_patterns(target):
    xs = [ir.tensor(dtype.name, dtype, (6, 70)) for dtype in (ir.f32, ir.dtypes.u8, ir.dtypes.f16)]
    results = []
    for x in xs:
        results += [ops.slice_axis(x, 1, 69 * (step < 0), 23, step) for step in (2, 3, -1, -3)]
        results.append(ops.reshape(ops.transpose(ops.reshape(x, (3, 2, 70)), (0, 2, 1)), (3, 140)))
        results.append(ops.transpose(ops.reshape(x, (20, 21)), (1, 0)))
    results += [Repeat(1, count)(xs[0]) for count in (2, 3, 4)]
    check(module_of(xs, *results), target=target, tolerance=0)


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


@on(NATIVE, BASELINE)
def test_flags_and_bytes_in_full_registers(target):
    size = ir.Symbol("n")
    p, q = (ir.tensor(name, ir.boolean, (size,)) for name in "pq")
    a, b = (ir.tensor(name, ir.dtypes.i8, (size,)) for name in "ab")
    unsigned = [ir.cast(x, ir.dtypes.u8) for x in (a, b)]
    flags = (~p ^ q) | (a < b), (unsigned[0] <= unsigned[1]) & p, ew.equal(a & 3, b & 3)
    numbers = ir.where(p, a * b, ew.absolute(a)), ir.cast(ir.cast(a & 6, ir.boolean), a.dtype)
    check(module_of([p, q, a, b], *flags, *numbers), {"n": 5}, {"n": 1000}, target=target)


def test_triangles_of_open_size():
    n = ir.Symbol("n")
    x, columns = ir.tensor("x", ir.f32, (n, n)), iota(n)
    rows = ops.reshape(columns, (n, 1))
    masks = columns <= rows, columns - rows > 2, rows - 9 < columns
    check(module_of([x], *(ir.where(mask, x, 0) for mask in masks)), {"n": 1}, {"n": 21})


def test_a_repeated_column_whose_rows_end_in_half_a_vector():
    x = ir.tensor("x", ir.f32, (2048, 1))
    check(module_of([x], ops.broadcast_to(x, (2048, 100))))


def test_transposes_of_flags_and_bytes():
    p, a = ir.tensor("p", ir.boolean, (19, 21)), ir.tensor("a", ir.dtypes.u8, (70, 35))
    check(module_of([p, a], *(ops.transpose(x, (1, 0)) for x in (p, a))))


def test_floats_become_integers_whether_or_not_a_vector_has_large_ones():
    edges = [np.nan, np.inf, -np.inf, 2.0**31, -(2.0**31), 2.0**63, -1e19, 5e9, 255.9, -128.9]
    data = np.concatenate([np.linspace(-300, 300, 35), edges], dtype=np.float32)
    x = ir.tensor("x", ir.f32, data.shape)
    dtypes = (ir.i64, ir.dtypes.u8, ir.dtypes.i8, ir.dtypes.i16)
    check(module_of([x], *(ir.cast(x, dtype) for dtype in dtypes)), [data])


def test_many_constant_indices_are_checked_against_an_open_size():
    x = ir.tensor("x", ir.f32, (ir.Symbol("n"),))
    picked = ops.gather_elements(x, ir.constant(np.arange(5000) % 9))
    model = check(module_of([x], picked), {"n": 9})
    with pytest.raises(fr.errors.RunError, match="out of range"):
        model(draw((8,)))


def test_many_indices_are_checked_and_wrapped():
    x, at = ir.tensor("x", ir.f32, (70, 9)), ir.tensor("at", ir.i64, (70, 67))
    rows = ops.broadcast_to(ops.slice_axis(at, 1, 0, 1), (70, 9))
    module = module_of([x, at], ops.gather_elements(x, at, 1), ops.gather_elements(x, rows, 0))
    data, indices = draw(x.shape), draw(at.shape, np.int64) % 18 - 9
    model = check(module, [data, indices])
    for wrong in (9, -10, -(2**63)):
        indices[-1, -1] = wrong
        with pytest.raises(fr.errors.RunError, match="out of range for an axis of size 9"):
            model(data, indices)
