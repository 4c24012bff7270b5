"""Sequences and optionals, against ONNX Runtime."""

import pickle

import numpy as np
import pytest

import ferrule as fr
from ferrule import ir, passes
from ferrule.errors import InputError, ModelError, RunError, UnsupportedError
from ferrule.ops.control import Repetition
from support.graphs import draw
from support.onnx_models import by_runtime, check, ints, parse

YES, NO = np.array(True), np.array(False)
CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 last = {-1}>"


def model_of(inputs, outputs, nodes):
    return parse(f"g ({inputs}) => ({outputs}) {CONSTANTS} {{ {nodes} }}")


def loops_in(module):
    nodes = ir.post_order(module)
    return [node for node in nodes if isinstance(node, Repetition)]


def ragged(*widths):
    return [draw((2, width), seed=seed) for seed, width in enumerate(widths)]


@pytest.fixture(autouse=True)
def _verified_after_each_pass():
    with passes.PassContext(observers=[lambda _, module: passes.verify(module)]):
        yield


def test_a_sequence_of_known_length_leaves_no_trace():
    model = model_of(
        "float[n, 5] x",
        "y, z, count",
        """parts = SplitToSequence<axis = 1>(x, two)
        a = SequenceAt(parts, one)
        fewer = SequenceErase(parts, zero)
        more = SequenceInsert(fewer, x, last)
        y = ConcatFromSequence<axis = -1>(more)
        pair = SequenceConstruct(a, a)
        negated = SequenceMap(pair, a) <body = b (float[] p, float[] q) => (float[] r) {
            r = Mul(p, q)
        }>
        z = ConcatFromSequence<axis = 1, new_axis = 1>(negated)
        count = SequenceLength(more)""",
    )
    compiled = check(model, {"x": draw((3, 5))})
    assert not compiled.manifest.heap_blocks
    assert [y.shape for y in compiled.outputs] == [("n", 8), ("n", 2, 2), ()]


@pytest.mark.slow
def test_pieces_of_an_open_axis():
    model = model_of(
        "float[2, n] x, int64 width, int64[k] widths, int64 at",
        "pairs, columns, runs, cuts, tail, picked, again, stacked",
        """pairs = SplitToSequence<axis = 1>(x, two)
        columns = SplitToSequence<axis = -1, keepdims = 0>(x)
        runs = SplitToSequence<axis = 1>(x, width)
        cuts = SplitToSequence<axis = 1>(x, widths)
        tail = SequenceAt(pairs, last)
        picked = SequenceAt(columns, at)
        again = ConcatFromSequence<axis = 1>(cuts)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(columns)""",
    )
    cases = [(5, 3, (1, 0, 4), -2), (6, 6, (6,), 5), (1, 4, (0, 1), 0)]
    feeds = [
        {"x": draw((2, n)), "width": np.array(width), "widths": ints(*widths), "at": np.array(at)}
        for n, width, widths, at in cases
    ]
    compiled = check(model, *feeds)
    with pytest.raises(RunError, match="does not add up"):
        compiled.run(feeds[0] | {"widths": ints(1, 1)})


EDITS = model_of(
    "seq(float[2, w]) s, float[2, m] x, int64 at",
    "picked, more, fewer, count",
    """picked = SequenceAt(s, at)
    more = SequenceInsert(s, x, at)
    fewer = SequenceErase(more)
    count = SequenceLength(more)""",
)


def test_lists_go_in_and_out_and_are_edited_at_run_time(tmp_path):
    feeds = [
        {"s": ragged(3, 0, 1, 2), "x": draw((2, 4)), "at": np.array(at)} for at in (0, 1, 3, -1, -4)
    ]
    model = check(EDITS, *feeds)
    assert str(model.inputs[0]) == "s: list of float32[2, ?]"
    assert [y.name for y in model.outputs] == ["picked", "more", "fewer", "count"]

    model.save(tmp_path / "m.so")
    s, x = feeds[0]["s"], feeds[0]["x"]
    for copy in (fr.load(tmp_path / "m.so"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(copy(s, x, 2)[1], [*s[:2], x, *s[2:]])
    for at in (4, -5):
        with pytest.raises(RunError, match="position is out of range"):
            model(s, x, at)
    for wrong, message in [
        ([x[0]], r"each item of input 's' must have shape \[2, \?\]"),
        ([x.astype(int)], "must have dtype float32"),
        (None, "must be a list of arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            model(wrong, x, 0)


APPENDING = model_of(
    "float[n, 2] x, int64 count",
    "stacked, prefixes",
    """empty = SequenceEmpty()
    started = SequenceConstruct(x)
    rows, prefixes = Loop(count, , empty, started) <body = step (int64 i, bool c, s, t)
            => (bool d, more_s, more_t) <int64[1] front = {0}> {
        d = Identity(c)
        row = Gather(x, i)
        more_s = SequenceInsert(s, row)
        end = Unsqueeze(i, front)
        prefix = Slice(x, front, end)
        more_t = SequenceInsert(t, prefix)
    }>
    stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)""",
)


def test_a_loop_does_not_carry_what_it_only_appends_to():
    (loop,) = loops_in(fr.from_onnx(APPENDING))
    assert (loop.states, loop.joined) == (1, 1)
    model = check(APPENDING, *({"x": draw((4, 2)), "count": np.array(n)} for n in (1, 4)))
    with pytest.raises(fr.FerruleError, match="sequence is empty"):
        model(draw((4, 2)), 0)


@pytest.mark.slow
def test_loops_and_branches_that_read_and_change_a_sequence():
    model = model_of(
        "float[2] x, int64 count",
        "history, pair",
        """empty = SequenceEmpty()
        both = SequenceConstruct(x, x)
        history, pair = Loop(count, , empty, both) <body = step (int64 i, bool c, s, p)
                => (bool d, t, q) {
            d = Identity(c)
            length = SequenceLength(s)
            is_full = Greater(length, one)
            t = If(is_full) <
                then_branch = a () => (u) {
                    newest = SequenceAt(s, last)
                    longer = Concat<axis = 0>(newest, x)
                    rest = SequenceErase(s, zero)
                    u = SequenceInsert(rest, longer)
                },
                else_branch = b () => (v) { v = SequenceInsert(s, x) }>
            old = SequenceAt(p, zero)
            new = SequenceAt(p, one)
            sum = Add(old, new)
            q = SequenceConstruct(new, sum)
        }>""",
    )
    check(model, *({"x": draw((2,)), "count": np.array(n)} for n in (0, 1, 5)))


@pytest.mark.slow
def test_mapping_and_joining_lists_of_any_length():
    model = model_of(
        "seq(float[a, b]) s, seq(float[a, b]) t, float x",
        "sums, shapes, joined",
        """sums, shapes = SequenceMap(s, t, x) <body = b (float[] p, float[] q, float r)
                => (float[] sum, int64[] shape) {
            sum = Sum(p, q, r)
            shape = Shape(p)
        }>
        joined = ConcatFromSequence<axis = 1>(sums)""",
    )
    x = np.array(3, np.float32)
    compiled = check(model, *({"s": s, "t": s, "x": x} for s in (ragged(2), ragged(3, 1, 4))))
    with pytest.raises(fr.FerruleError, match="differ in length"):
        compiled(ragged(1), ragged(1, 1), x)
    with pytest.raises(RunError, match="differ on axis 0"):
        compiled(*[[draw((2, 1)), draw((1, 2))]] * 2, x)


def test_optionals_are_none_in_python():
    model = model_of(
        "bool p, float[n] x, optional(float[n]) bias",
        "y, kept, bias",
        """has = OptionalHasElement(bias)
        y = If(has) <
            then_branch = a () => (u) { given = OptionalGetElement(bias)  u = Add(x, given) },
            else_branch = b () => (v) { v = Identity(x) }>
        kept = If(p) <then_branch = c () => (w) { w = Optional(y) },
                      else_branch = d () => (z) { z = Optional<type = float[n]>() }>""",
    )
    compiled, x = fr.compile(model), draw((3,))
    np.testing.assert_equal(compiled(YES, x, x), (2 * x, 2 * x, x))
    np.testing.assert_equal(compiled(NO, x, None), (x, None, None))
    np.testing.assert_equal(compiled.run({"p": YES, "x": x}), {"y": x, "kept": x, "bias": None})


@pytest.mark.slow
def test_items_of_unknown_rank_can_be_moved_but_need_a_shape_to_be_read():
    items = [draw(()), draw((2, 3)), draw((0,))]
    moved = model_of("seq(float[]) s", "t", "t = SequenceErase(s, one)")
    np.testing.assert_equal(fr.compile(moved)(items), items[::2])
    read = model_of("seq(float[]) s", "y", "y = SequenceAt(s, one)")
    with pytest.raises(UnsupportedError, match="pass an item's shape in `shapes`"):
        fr.compile(read)
    feeds = {"s": ragged(1, 2)}
    check(read, feeds, shapes={"s": (2, "width")})
    np.testing.assert_equal(fr.InferenceSession(read).run(None, feeds), by_runtime(read, feeds))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x)  y = SequenceAt(s, one)", "SequenceAt #1: its position is out"),
        ("s = SequenceEmpty()  y = SequenceErase(s)", "out of range for a sequence of length 0"),
        ("s = SequenceEmpty()  y = SequenceInsert(s, one)", "cannot hold a tensor of i64"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "Neg #1: expected a tensor, got a sequence"),
        ("y = SequenceLength(x)", "expected a sequence, got a tensor"),
        ("o = Optional<type = float[2]>()  y = OptionalGetElement(o)", "the optional is empty"),
        ("y = SplitToSequence(x, zero)", "its split must be at least 1"),
    ],
)
def test_invalid_uses_are_named(nodes, message):
    with pytest.raises(ModelError, match=message):
        fr.from_onnx(model_of("float[2] x", "y", nodes))
