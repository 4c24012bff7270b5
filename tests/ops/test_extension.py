"""The operators that the manual declares are fused, vectorised and differentiated."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir
from ferrule.errors import FerruleError
from ferrule.frontend.onnx.building import registry
from ferrule.ir import elementwise as ew
from support.graphs import assert_close, draw
from support.stages import after, kernels
from support.targets import NATIVE

PAGE = Path(__file__).parents[2] / "docs" / "extending.md"


@pytest.fixture(scope="module")
def page():
    """What the page defines up to its ONNX model. Its registrations end with these tests."""
    text = PAGE.read_text().partition("## The registry")[0]
    namespace = {"__name__": "example"}
    with pytest.MonkeyPatch.context() as patch:
        for owner, name in ((ir.Op, "_registry"), (ir.Op, "_outside"), (registry, "_converters")):
            patch.setattr(owner, name, getattr(owner, name).copy())
        exec(
            "".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), namespace
        )
        yield SimpleNamespace(**namespace)


def test_the_three_are_one_kernel(page):
    assert kernels(page.module) == [
        ["example.difference", "example.column_norms", "example.softsign"]
    ]


def test_all_their_arithmetic_is_on_vectors(page):
    calls = [n for n in ir.post_order(after("vectorize", page.module)) if isinstance(n, ir.Call)]
    for op in (ew.subtract, ew.multiply, page.softsign):
        lanes = {call.lanes for call in calls if call.op is op and call.dtype is ir.f32}
        assert lanes == {NATIVE.lanes(32)}


def test_their_gradient_matches_differences(page):
    def total(x):
        size = np.linalg.norm(x[:, 2:] - x[:, :-2], axis=0)
        return (size / (1 + size)).sum()

    x = draw((3, 21))
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(total(x + step) - total(x - step)) / 2e-6 for step in steps]
    _, gradient = fr.compile(fr.grad(page.module))(x)
    assert_close(gradient, np.float32(slopes).reshape(x.shape))


def test_their_requirements_are_checked(page):
    with pytest.raises(FerruleError, match="the rows are shorter than the lag"):
        fr.compile(page.module)(draw((3, 1)))
