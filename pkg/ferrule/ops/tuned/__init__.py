"""Operators that stand for one algorithm each, and the rules that pick them for a target."""

from ferrule.ops.tuned import (  # noqa: F401 - they register attributes
    attention,
    byte_tables,
    convolution,
    integer_convolution,
    joined,
    matmul,
    rows,
)
