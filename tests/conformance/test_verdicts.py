"""The conformance run fails when it should."""

from types import SimpleNamespace

import numpy as np
import pytest

from conformance.__main__ import FAILURES, against_pins, is_refused, judge
from support.onnx_models import parse


def case(node):
    model, x = parse(f"g (float[2] x) => (y) {{ y = {node}(x) }}"), np.float32([1, -2])
    return SimpleNamespace(name="it", model=model, data_sets=[([x], [-x])], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("node", "pinned", "verdict"),
    [
        ("Neg", (), "passed"),
        ("Neg", ("it",), "no longer refused"),
        ("local.Mystery", ("it",), "refused"),
        ("local.Mystery", (), "newly refused"),
        ("Add", ("it",), "crashed"),
    ],
)
def test_a_verdict(node, pinned, verdict):
    assert against_pins(judge(case(node)), pinned).verdict == verdict
    assert (verdict in FAILURES) == (verdict not in ("passed", "refused"))


def test_a_broken_compiler_is_no_refusal(monkeypatch):
    monkeypatch.setenv("CC", "false")
    assert judge(case("Neg")).verdict == "crashed"
    assert not is_refused(case("Neg"))
    assert is_refused(case("local.Mystery"))
