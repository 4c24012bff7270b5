"""Long chains of arithmetic on open sizes, by hand or seeded, on a signal of `[1, 2, length]`.

Values are small whole numbers, so every result is exact.
"""

import random

import numpy as np
from onnx import TensorProto, helper

from support.onnx_models import Graph, ints

END = 2**63 - 1


def signal(length, seed=0):
    return np.random.default_rng([length, seed]).integers(-3, 4, (1, 2, length)).astype(np.float32)


class Chain:
    """`values` are the signals so far, of which the first is the input."""

    def __init__(self, seed=0):
        self.random, self.graph = random.Random(seed), Graph(18)
        self.node = self.graph.node
        self.values = [self.graph.input(signal(1), [1, 2, "length"])]

    def pick(self, *choices):
        return self.random.choice(choices)

    def length(self, x):
        return self.node("Shape", x, start=2)

    def cut(self, x, start, end, step=1):
        bounds = (ints(n) if isinstance(n, int) else n for n in (start, end, 2, step))
        return self.node("Slice", x, *bounds)

    def pad(self, x, before, after):
        amounts = (ints(n) if isinstance(n, int) else n for n in (before, after))
        return self.node("Pad", x, self.node("Concat", *amounts, axis=0), None, ints(2))

    def shape(self, *sizes):
        return self.node("Concat", *(ints(n) if isinstance(n, int) else n for n in sizes), axis=0)

    def combine(self, a, b):
        """Keeps the values small."""
        return self.node("Clip", self.node("Sub", a, b), np.float32(-9), np.float32(9))

    def model(self, steps):
        for step in steps:
            self.values.append(step(self, self.values[-1]))
        self.graph.output(self.node("Neg", self.values[-1]))
        return self.graph.model()


def difference(c, x):
    return c.combine(c.cut(x, 1, END), c.cut(x, 0, -1))


def convolve_and_add_cropped(c, x):
    cropped = c.cut(x, 1, END)
    return c.combine(c.node("Conv", x, np.float32([[[1, -1], [0, 1]], [[1, 0], [1, 1]]])), cropped)


def shift_pad_and_add(c, x):
    return c.combine(x, c.pad(c.cut(x, 0, -1), 1, 0))


def by_whole_windows(c, x):
    length, width = c.length(x), c.pick(3, 4, 8)
    missing = c.node("Sub", ints(width), c.node("Mod", length, ints(width)))
    padded = c.pad(x, 0, c.node("Mod", missing, ints(width)))
    windows = c.cut(c.node("Reshape", padded, ints(2, -1, width)), -1, -END, -1)
    return c.combine(x, c.cut(c.node("Reshape", windows, ints(1, 2, -1)), 0, length))


def append_last(c, x):
    return c.node("Concat", x, c.cut(x, -1, END), axis=2)


def any_slice(c, x):
    if c.pick(True, True, False):
        return c.cut(x, c.pick(0, 1, 2, -30, -END), c.pick(-1, -2, 50, END), c.pick(1, 1, 1, 2))
    return c.cut(x, c.pick(-1, -2, 60, END), c.pick(0, 1, -45, -END), c.pick(-1, -1, -2))


def computed_size(c, x):
    """Some arithmetic on the lengths of two signals, which may be negative."""
    size = c.length(x)
    for _ in range(c.pick(1, 2, 3)):
        op = c.pick("Add", "Sub", "Min", "Max", "Div", "Mod", "Mul", "Ceil", "Where")
        other = c.pick(ints(c.pick(1, 2, 3, 7)), c.length(c.pick(*c.values)))
        if op == "Ceil":
            share = c.node("Mul", c.node("Cast", size, to=TensorProto.FLOAT), np.float32(0.75))
            size = c.node("Cast", c.node("Ceil", share), to=TensorProto.INT64)
        elif op == "Where":
            size = c.node("Where", c.node("Less", size, ints(9)), other, size)
        else:
            size = c.node(op, size, ints(c.pick(2, 3)) if op in ("Div", "Mod", "Mul") else other)
    return size


def computed_slice(c, x):
    bounds = c.pick((0, computed_size(c, x)), (c.node("Mod", computed_size(c, x), ints(4)), END))
    return c.cut(x, *bounds)


def computed_padding(c, x):
    amount = c.node("Sub", c.node("Mod", computed_size(c, x), ints(6)), ints(c.pick(0, 0, 2)))
    return c.pad(x, *c.pick((amount, 1), (0, amount)))


def add_earlier_cropped(c, x):
    other = c.pick(*c.values)
    shorter = c.node("Min", c.length(x), c.length(other))
    return c.combine(c.cut(x, 0, shorter), c.cut(other, 0, shorter))


def add_earlier_padded(c, x):
    other = c.pick(*c.values)
    return c.combine(c.pad(x, 0, c.node("Sub", c.length(other), c.length(x))), other)


def down_and_up(c, x):
    stride = c.pick(2, 3)
    pooled = c.node("MaxPool", x, kernel_shape=[3], strides=[stride], pads=[1, 1])
    grown = c.node("Resize", pooled, None, np.float32([1, 1, stride]))
    return c.combine(c.cut(grown, 0, c.length(x)), x)


def join_earlier(c, x):
    return c.node("Concat", x, c.cut(c.pick(*c.values), 0, END, 3), axis=2)


def add_positions(c, x):
    count = c.node("Squeeze", c.length(x), ints(0))
    positions = c.node("Mod", c.node("Range", np.int64(0), count, np.int64(1)), np.int64(5))
    return c.combine(x, c.node("Cast", positions, to=TensorProto.FLOAT))


def stretch_the_first(c, x):
    return c.combine(x, c.cut(c.pick(*c.values), 0, 1))


def through_pairs(c, x):
    pairs = c.node("Reshape", x, c.shape(c.length(x), c.pick(2, -1)))
    return c.node("Reshape", c.node("Transpose", pairs), c.shape(1, 2, c.length(x)))


def drop_by_data(c, x):
    first = c.node("Gather", c.node("Squeeze", x, ints(0)), np.int64(0))
    return c.node("Compress", x, c.node("Greater", first, np.float32(-3)), axis=2)


def branch_on_length(c, x):
    def body(y):
        name = f"{y} taken"
        nodes = [helper.make_node("Identity", [y], [name])]
        return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(name)])

    is_odd = c.node("Cast", c.node("Mod", c.length(x), ints(2)), to=TensorProto.BOOL)
    bodies = {"then_branch": body(append_last(c, x)), "else_branch": body(x)}
    return c.node("If", is_odd, **bodies)


LAYERS = (difference, convolve_and_add_cropped, shift_pad_and_add, by_whole_windows, append_last)
STEPS = (
    *LAYERS,
    *(any_slice, computed_slice, computed_padding, add_earlier_cropped, add_earlier_padded),
    *(down_and_up, join_earlier, add_positions, stretch_the_first, through_pairs),
    *(drop_by_data, branch_on_length),
)


def random_chain(seed):
    """A model of up to 24 steps, drawn from a few kinds so that each repeats."""
    chain = Chain(seed)
    kinds = chain.random.sample(STEPS, chain.pick(2, 4, 8))
    return chain.model(chain.random.choices(kinds, k=chain.random.randint(6, 24)))
