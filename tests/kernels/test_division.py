import ctypes
import subprocess
from pathlib import Path

import numpy as np
import pytest

from ferrule.toolchain import Compiler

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
