import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.ir import elementwise as ew
from ferrule.toolchain import Compiler
from support.graphs import check, module_of

SOURCE = """
#include "ferrule_scalar.h"
int64_t quotient(int64_t a, int64_t b) { return i64_quotient(a, b, i64_reciprocal(b)); }
int64_t residue(int64_t a, int64_t b) { return i64_residue(a, b, i64_reciprocal(b)); }
"""


@pytest.mark.parametrize("flags", [[], ["-U__SIZEOF_INT128__"]], ids=["wide", "plain"])
def test_division_by_a_reciprocal_is_exact(tmp_path, flags):
    headers, path = Path(__file__).parents[2] / "csrc", tmp_path / "divide.so"
    options = ["-std=c99", "-pedantic", "-Werror", "-shared", "-fPIC", f"-I{headers}", *flags]
    command = [*Compiler.find().command, *options, "-xc", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(str(path))
    library.quotient.restype = library.residue.restype = ctypes.c_int64
    drawn = np.random.default_rng(0).integers(2**63, size=63) >> np.arange(63)
    values = [0, 1, 2, 3, 7, 2**32 - 1, 2**32, 2**62, 2**63 - 1, *map(int, drawn)]
    for b in values:
        multiples = [value // b * b for value in values if value >= b > 0]
        for a in [*values, *multiples, *(multiple - 1 for multiple in multiples)]:
            args = ctypes.c_int64(a), ctypes.c_int64(b)
            expected = divmod(a, b) if b else (0, 0)
            assert (library.quotient(*args), library.residue(*args)) == expected


@pytest.mark.parametrize("name", ["i8", "u16", "i32", "u32", "i64", "u64"])
def test_integer_quotients_in_vectors_are_exact(name):
    dtype = getattr(ir.dtypes, name)
    low, high = int(dtype.lowest), int(dtype.highest)
    small = [-(2**30), -8, -7, -1, 0, 1, 2, 3, 7, 2**30 - 1]
    large = [low, low + 1, -(2**31), -(2**30) - 1, 2**30, 2**31, 2**32, high // 3, high - 1, high]
    values = np.array([min(max(n, low), high) for n in small + large], dtype.numpy)
    a, b = (ir.tensor(name, dtype, (len(values),) * 2) for name in "ab")
    check(module_of([a, b], a / b, a // b, a % b, ew.remainder(a, b)), np.meshgrid(values, values))


def test_float_remainders_are_exact():
    rng = np.random.default_rng(0)
    periods = rng.uniform(-9, 9, 4000).astype(np.float32)
    multiples = periods * np.geomspace(0.1, 2**26, 4000).round().astype(np.float32)
    special = np.meshgrid(*[[0.0, -0.0, 1e-45, -3, 3e38, np.inf, -np.inf, np.nan]] * 2)
    x = np.concatenate([multiples, np.nextafter(multiples, 0), special[0].ravel()], dtype="f")
    y = np.concatenate([periods, periods, special[1].ravel()], dtype="f")
    a, b = (ir.tensor(name, ir.f32, x.shape) for name in "ab")
    actual = fr.compile(module_of([a, b], ew.remainder(a, b)))(x, y)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(x, y)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(*(np.signbit(v[expected == 0]) for v in (actual, expected)))
