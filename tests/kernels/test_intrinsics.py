"""Every scalar intrinsic, on every dtype's edge values, against its NumPy evaluation."""

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.errors import DTypeError, IRError
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import boolean, f32, f64, i8, i32, i64, u8, u16, u64
from ferrule.tools.interpreter import interpret
from support.graphs import module_of, run
from support.targets import NATIVE, PORTABLE, on

pytestmark = pytest.mark.slow

DTYPES = (boolean, i8, u8, u16, i32, i64, u64, f32, f64)
INTRINSICS = [op for op in vars(ew).values() if isinstance(op, ir.Intrinsic) and op is not ew.fma]


def edges(dtype):
    if dtype.is_float:
        special = [np.nan, np.inf, -np.inf, -0.0, 0, 0.5, -0.75, 1, 2.5, -3.5, 300.7]
        return np.array([*special, 2.0**31, -(2.0**31), 2.0**63, -1e30], dtype.numpy)
    values = [0, 1, 2, 7, 8, 33, 100, -1, -7, dtype.lowest, dtype.highest]
    return np.array([v for v in values if dtype.lowest <= v <= dtype.highest], dtype.numpy)


def applied(op, a, b):
    """The call of `op`, or None if it is not defined for the dtype."""
    for args in ((a,), (a, b)):
        try:
            return op(*args)
        except DTypeError:
            return None
        except IRError:
            continue
    raise AssertionError(f"{op} takes neither one operand nor two")


@on(NATIVE, PORTABLE)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_against_numpy(dtype, target):
    arrays = [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]
    a, b = (ir.tensor(name, dtype, arrays[0].shape) for name in "ab")
    results = [y for op in INTRINSICS if (y := applied(op, a, b)) is not None]
    results += [ir.cast(a, to) for to in DTYPES if to is not dtype]
    results.append(ir.where(ew.equal(a, b), a, b))
    module = module_of([a, b], *results)
    actual = run(fr.compile(module, target=target), arrays)
    for call, got, expected in zip(results, actual, interpret(module, arrays), strict=True):
        if call.dtype.is_float:
            np.testing.assert_allclose(got, expected, rtol=1e-6, err_msg=call.op.name)
        else:
            np.testing.assert_array_equal(got, expected, err_msg=f"{call.op} to {call.dtype}")
