"""Loops that GCC 12's loop vectoriser gets wrong."""

from ferrule import ir, ops
from ferrule.ir.dtypes import i8
from support.graphs import check, module_of
from support.targets import NATIVE, PORTABLE, on


@on(PORTABLE)
def test_partial_sums_of_bytes(target):
    x = ir.tensor("x", i8, (6, 27))
    check(module_of([x], ops.reduce(ir.cast(x, ir.i32), ops.Reducer.SUM, [1])), target=target)


@on(NATIVE)
def test_a_conditional_load_in_short_rows(target):
    wide, other = ir.tensor("wide", ir.f32, (28, ir.Symbol("n"))), ir.tensor("y", ir.f32, (28, 5))
    x = ops.slice_axis(wide, 1, 0, 5)
    result = ir.elementwise.minimum(ir.where(x < -0.5, x, other), x)
    check(module_of([wide, other], result), {"n": 5}, {"n": 9}, target=target)
