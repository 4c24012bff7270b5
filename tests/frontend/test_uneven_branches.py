"""An If whose branches give different ranks, as an exported `squeeze(axis)` of an open size is."""

import numpy as np
import pytest

import ferrule as fr
from ferrule.errors import InputError
from support.graphs import draw
from support.onnx_models import check, parse

FEEDS = [{"x": draw((2, n)), "p": np.array(n == 1)} for n in (1, 3, 0)]


def squeezing(name, source="x", condition="single"):
    return f"""
    {name} = If({condition}) <
        then_branch = drop () => ({name}_a) {{ {name}_a = Squeeze({source}, one) }},
        else_branch = keep () => ({name}_b) {{ {name}_b = Identity({source}) }}>"""


def model_of(nodes, outputs="y"):
    return parse(f"""
    g (float[2,n] x, bool p) => ({outputs}) <int64[1] one = {{1}}, int64[1] flat = {{-1}}> {{
        width = Shape<start = 1>(x)
        single = Equal(width, one)
        {nodes}
    }}""")


@pytest.mark.parametrize("condition", ["single", "p"])
def test_the_nodes_that_follow_make_the_ranks_agree(condition):
    nodes = f"""{squeezing("kept", condition=condition)}
        aside = Neg(x)
        r = Relu(kept)
        shape = Shape(kept)
        rank = Size(shape)
        total = ReduceSum<keepdims = 0>(aside)
        moved = Add(r, total)
        y = Reshape(moved, flat)"""
    check(model_of(nodes, "y, rank, aside"), *FEEDS)


def test_several_may_be_open_at_once():
    nodes = f"""{squeezing("first")}
        e = Exp(x)
        {squeezing("second", "e")}
        product = Mul(first, second)
        y = Flatten(product)"""
    check(model_of(nodes), *FEEDS[:2])


def test_a_branch_that_cannot_go_on_is_an_error_of_the_run_that_takes_it():
    model = check(model_of(squeezing("kept") + "\ny = Transpose<perm = [1, 0]>(kept)"), FEEDS[1])
    with pytest.raises(InputError, match="If #2: its first branch cannot run: Transpose #3"):
        model.run(FEEDS[0])


def test_a_later_refusal_is_still_reported():
    with pytest.raises(fr.FerruleError, match=r"the operator local\.Mystery is not supported"):
        fr.from_onnx(model_of(squeezing("kept") + "\ny = local.Mystery(kept)"))
