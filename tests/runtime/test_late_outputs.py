import gc

import numpy as np

import ferrule as fr
from support.graphs import draw
from support.onnx_models import parse

EITHER = """g (float[n] x, bool twice) => (float[?] y) {
    y = If(twice) <
        then_branch = a () => (both) { both = Concat<axis = 0>(x, x) },
        else_branch = b () => (one) { one = Neg(x) }>
}"""


def test_a_large_output_keeps_its_memory_until_it_is_dropped():
    model, x = fr.compile(parse(EITHER)), draw((100_000,))
    first, second = model(x, True), model(x + 1, False)
    part, address = second[5:], first.ctypes.data
    del first, second
    third = model(x + 2, True)
    assert third.ctypes.data == address
    np.testing.assert_array_equal(model(x[:3], False), -x[:3])
    del model
    gc.collect()
    third += 1
    np.testing.assert_array_equal(third, np.tile(x + 2 + 1, 2))
    np.testing.assert_array_equal(part, -(x + 1)[5:])
