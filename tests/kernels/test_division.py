import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ferrule import ir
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


def test_integer_quotients_in_vectors_are_exact():
    dtypes, feed, params = (ir.dtypes.i8, ir.dtypes.u16, ir.i32, ir.dtypes.u32), [], []
    for dtype in dtypes:
        low, high = int(dtype.lowest), int(dtype.highest)
        values = np.array([low, low + 1, max(low, -1), 0, 1, 2, 3, 7, high // 3, high - 1, high])
        feed += [grid.astype(dtype.numpy) for grid in np.meshgrid(values, values)]
        params += [ir.tensor(f"{name}_{dtype}", dtype, feed[-1].shape) for name in "ab"]
    quotients = (a / b for a, b in zip(params[::2], params[1::2], strict=True))
    check(module_of(params, *quotients), feed)
