"""Targets that this machine can run, chosen so that small tests reach every path of a kernel."""

import dataclasses

import pytest

from ferrule.target import NAMED_TARGETS
from ferrule.toolchain import Compiler, resolve_target

NATIVE = resolve_target("native", Compiler.find())
TINY_CACHES = dataclasses.replace(NATIVE, name="tiny-caches", l1_bytes=1024, l2_bytes=16384)
NARROW = (
    NAMED_TARGETS["x86-64-v3"]
    if NAMED_TARGETS["x86-64-v3"].features <= NATIVE.features
    else dataclasses.replace(NATIVE, name="few-registers", vector_registers=16)
)
BASELINE = dataclasses.replace(
    NATIVE, name="baseline", vector_bytes=16, flags=(), features=frozenset()
)
PORTABLE = NAMED_TARGETS["portable"]


def on(*targets):
    return pytest.mark.parametrize("target", targets, ids=lambda target: target.name)
