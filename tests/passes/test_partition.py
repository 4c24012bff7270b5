"""The structure that the partition passes give. tests/backends runs what they give."""

import itertools
import random
from pathlib import Path

import onnx
import pytest

import ferrule as fr
from ferrule import ir, ops, passes
from ferrule.backends import Link, Pattern
from ferrule.errors import IRError
from ferrule.ir import elementwise as ew
from ferrule.ops import compiler_begin as begin
from ferrule.ops import compiler_end as end
from ferrule.ops.control import Branches, Sizes, branch, read_sizes, with_sizes
from ferrule.passes.analysis.dataflow import predecessors, tensor_calls
from ferrule.passes.graph.layout import choose_layouts
from ferrule.passes.grouping.fusion import fuse
from ferrule.passes.partition import (
    annotate,
    find_regions,
    match_composites,
    merge_regions,
    partition_regions,
    region_functions,
    report,
)
from ferrule.passes.partition.placement import has_marks
from support.backends import FORMULAS, Everything, Loops
from support.graphs import module_of, weights

x, y = ir.tensor("x", ir.f32, (4,)), ir.tensor("y", ir.f32, (4,))
image = ir.tensor("image", ir.f32, (1, 3, 8, 8))


def names(function):
    return [call.op.name for call in tensor_calls(function.body)]


def regions(module):
    """Each region's backend and operators, once the module is known to be well formed."""
    passes.verify(module)
    assert not has_marks(module)
    return [(f.backend, *names(f)) for f in region_functions(module).values()]


def test_a_value_that_is_also_used_outside_is_a_second_output():
    a = ew.absolute(x)
    module = module_of([x], ops.relu(a) + ew.tanh(a))
    result = fr.partition(module, [Loops(ew.absolute, ops.relu, ew.add)])
    expected = """
    graph model_loops_main_0(x: f32[4]) backend "loops" {
      %0 = abs(x)
      return (%0, relu(%0))
    }
    graph model_loops_main_1(a: f32[4], b: f32[4]) backend "loops" {
      return a + b
    }
    graph main(x: f32[4]) {
      %0 = @model_loops_main_0(x) -> (f32[4], f32[4])
      return @model_loops_main_1(%0.1, tanh(%0.0)) -> f32[4]
    }
    """
    fr.assert_structural_equal(result, fr.parse(expected))


def test_the_items_of_batch_norm_are_outputs_of_a_flat_tuple():
    vectors = [weights(2, seed=seed) for seed in range(4)]
    normal, mean, variance = ir.unpack(
        ops.BatchNorm()(ops.conv(image, weights(2, 3, 3, 3)), *vectors)
    )
    module = module_of([image], ops.relu(normal), ew.tanh(mean), ew.tanh(variance))
    result = fr.partition(module, [Loops(ops.Conv.op, ops.BatchNorm.op, ops.relu)])
    assert regions(result) == [("loops", "conv", "batch_norm", "relu")]
    (region,) = region_functions(result).values()
    assert [y.shape for y in ir.unpack(region.body)] == [(1, 2, 6, 6), (2,), (2,)]
    assert len(region.params) == 1


def test_a_tuple_that_is_the_result_is_given_whole():
    module = module_of([image], ops.BatchNorm()(image, *(weights(3, seed=s) for s in range(4))))
    result = fr.partition(module, [Everything()])
    assert regions(result) == [("loops", "batch_norm")]
    assert fr.structural_equal(result["main"].body.type, module["main"].body.type)


def test_inputs_and_outputs_are_listed_once():
    a = ew.absolute(x) * x + x
    module = module_of([x], ew.tanh(a), ew.sin(a), ew.cos(a), a, a)
    (region,) = region_functions(
        fr.partition(module, [Loops(ew.absolute, ew.multiply, ew.add)])
    ).values()
    assert len(region.params) == 1
    assert isinstance(region.body.type, ir.TensorType)


def test_open_sizes_pass_through():
    n = ir.Symbol("n")
    rows = ir.tensor("rows", ir.f32, (n, 2))
    result = fr.partition(module_of([rows], -ops.reshape(rows, (2 * n,))), [Loops(ew.negate)])
    assert regions(result) == [("loops", "negate")]
    assert region_functions(result)["model_loops_main_0"].symbols == (n,)


def test_nothing_and_everything_supported():
    module = module_of([x, y], ew.tanh(x) * weights(4), -y, x)
    fr.assert_structural_equal(fr.partition(module, [Loops()]), module)
    result = fr.partition(module, [Everything()])
    assert regions(result) == [("loops", "tanh", "multiply", "negate")]
    assert names(result["main"]) == ["model_loops_main_0"]


def test_a_call_with_no_inputs_joins_its_region():
    n = ir.Symbol("n")
    counts = ir.tensor("counts", ir.i64, (n,))
    module = module_of([counts], counts + ops.iota(n))
    assert regions(fr.partition(module, [Everything()])) == [("loops", "iota", "add")]
    assert regions(fr.partition(module, [Loops(ew.add)])) == [("loops", "add")]


def test_the_first_backend_that_accepts_a_call_gets_it():
    first, second = Loops(ew.negate, name="a"), Loops(ew.negate, ew.tanh, name="b")
    module = module_of([x], -ew.tanh(-x))
    expected = [("a", "negate"), ("b", "tanh"), ("a", "negate")]
    assert regions(fr.partition(module, [first, second])) == expected
    assert regions(fr.partition(module, [second, first])) == [("b", "negate", "tanh", "negate")]


def test_two_merges_that_would_need_each_other_are_not_both_made():
    module = module_of([x, y], ew.tanh(-x), -ew.tanh(y))
    found = regions(fr.partition(module, [Loops(ew.negate, name="a"), Loops(ew.tanh, name="b")]))
    assert sorted(found) == [("a", "negate", "negate"), ("b", "tanh"), ("b", "tanh")]


def test_names_are_distinct_c_identifiers():
    backends = [Loops(ew.negate, name="my-lib++"), Loops(ew.tanh, name="my lib")]
    module = module_of([x], ew.tanh(-x)).replace(name="3d/net")
    found = region_functions(fr.partition(module, backends))
    assert {name: f.backend for name, f in found.items()} == {
        "model_3d_net_my_lib_main_0": "my-lib++",
        "model_3d_net_my_lib_main_0_2": "my lib",
    }


def test_a_dependency_through_a_tuple_splits_regions():
    a = -x
    module = module_of([x], a + ir.TupleItem(ir.Tuple((ew.tanh(a), x)), 0))
    marked = merge_regions(annotate(module, [Loops(ew.negate, ew.add)]))
    assert regions(partition_regions(marked)) == [("loops", "negate"), ("loops", "add")]


def test_a_dependency_through_a_branch_splits_regions_and_its_arms_have_their_own():
    flag, a = ir.tensor("flag", ir.boolean, ()), -x
    arms = {
        name: ir.function([y], ir.Tuple((op(y),)))
        for name, op in [("yes", ew.tanh), ("no", ops.relu)]
    }
    attrs = Branches((), ir.GlobalVar("yes"), ir.GlobalVar("no"), ir.TupleType((x.type,)))
    chosen = ir.TupleItem(ir.Call(branch, (flag, a), attrs), 0)
    result = fr.partition(ir.Module.of(ir.function([flag, x], a + chosen), **arms), [Everything()])
    passes.verify(result)
    assert {name: names(f) for name, f in region_functions(result).items()} == {
        "model_loops_yes_0": ["tanh"],
        "model_loops_no_0": ["relu"],
        "model_loops_main_0": ["negate"],
        "model_loops_main_1": ["add"],
    }


def test_a_dependency_through_a_size_splits_regions():
    count, n = ir.tensor("count", ir.i64, (1,)), ir.Symbol("n")
    sizes = ir.Call(read_sizes, (ew.absolute(count),), Sizes((n,)))
    module = module_of([count], with_sizes([sizes], -ops.iota(n)))
    assert regions(fr.partition(module, [Everything()])) == [
        ("loops", "abs"),
        ("loops", "iota", "negate"),
    ]


def test_ferrules_passes_leave_a_region_alone():
    module = module_of([x], ops.relu(ops.relu(x * 1)))
    result = partition_regions(merge_regions(annotate(module, [Everything()])))
    for step in (passes.simplify_graph, fuse, choose_layouts):
        assert region_functions(step(result)) == region_functions(result)
    assert regions(result) == [("loops", "multiply", "relu", "relu")]


def test_each_pass_changes_nothing_the_second_time_and_its_text_reads_back():
    backends = [Loops(ew.negate, patterns=[Pattern("add_relu", ew.add, ops.relu)])]
    module = module_of([x, y], -ops.relu(x + ew.tanh(-y)))
    steps = [
        lambda m: match_composites(m, backends),
        lambda m: annotate(m, backends),
        merge_regions,
        partition_regions,
        lambda m: fr.partition(m, backends),
    ]
    for step in steps:
        module = step(module)
        fr.assert_structural_equal(step(module), module)
        fr.assert_structural_equal(fr.parse(str(module)), module)


def test_annotation_marks_every_edge():
    marked = annotate(module_of([x], ew.tanh(-x)), [Loops(ew.negate)])
    calls = tensor_calls(marked["main"].body)
    assert [(c.op.name, getattr(c.attrs, "backend", None)) for c in calls] == [
        ("compiler_begin", "loops"),
        ("negate", None),
        ("compiler_end", "loops"),
        ("compiler_begin", "ferrule"),
        ("tanh", None),
        ("compiler_end", "ferrule"),
    ]


def test_marks_placed_by_hand_are_obeyed():
    offloaded = end(ew.tanh(begin(x, "other") * weights(4)), "other")
    kept = end(-begin(offloaded, "ferrule"), "ferrule")
    result = fr.partition(module_of([x], ew.absolute(kept)), [Everything()])
    assert regions(result) == [("other", "multiply", "tanh"), ("loops", "abs")]
    assert "negate" in names(result["main"])


def test_an_empty_region_disappears():
    module = module_of([x], -end(begin(x, "a"), "a"))
    fr.assert_structural_equal(partition_regions(module), module_of([x], -x))


def test_the_region_analysis():
    a = ew.absolute(begin(x, "a") + begin(y, "a"))
    function = ir.function([x, y], ir.Tuple((ew.tanh(end(a, "a")), end(-a, "a"))))
    (region,) = find_regions(function)
    assert (region.backend, region.inputs) == ("a", (x, y))
    assert [call.op.name for call in region.calls] == ["add", "abs", "negate"]
    assert region.outputs == region.calls[1:]


def _cycle():
    a = -begin(x, "a")
    return end(a + begin(ew.tanh(end(a, "a")), "a"), "a")


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: -begin(x, "a"), "compiler_begin of 'a' .* has no compiler_end"),
        (lambda: ir.Tuple((-begin(x, "a"), y)), "has no compiler_end before the function's result"),
        (lambda: end(-x, "a"), "compiler_end of 'a' .* has no compiler_begin"),
        (
            lambda: end(-begin(x, "a"), "b"),
            "compiler_end of 'b' .* meets the compiler_begin of 'a'",
        ),
        (lambda: end(begin(x, "a") + y, "a"), "add .* has an unmarked edge"),
        (lambda: end(begin(-begin(x, "a"), "b"), "b"), "of 'a' .* has no compiler_end"),
        (_cycle, "from one of its own results"),
    ],
)
def test_unbalanced_marks_are_an_error_with_a_span(build, message):
    with pytest.raises(IRError, match=message) as caught:
        fr.partition(module_of([x, y], build()), [])
    assert f"{__file__}:" in str(caught.value)


CONV = Pattern("conv", ops.Conv.op, Link(ew.add, optional=True), Link(ops.relu, optional=True))


def composites(module, *patterns):
    matched = match_composites(module, [Loops(patterns=patterns)])
    passes.verify(matched)
    return [(f.composite, *names(f)) for f in matched.functions.values() if f.composite]


@pytest.mark.parametrize(("bias", "relu"), list(itertools.product([False, True], repeat=2)))
def test_optional_links(bias, relu):
    value = ops.conv(image, weights(2, 3, 1, 1))
    value = weights(2, 1, 1) + value if bias else value
    module = module_of([image], ew.tanh(ops.relu(value) if relu else value))
    assert composites(module, CONV) == [("conv", "conv", *["add"] * bias, *["relu"] * relu)]


def test_earlier_patterns_win_wherever_they_start():
    module = module_of([x, y], ops.relu(-x + y))
    head, tail = Pattern("head", ew.negate, ew.add), Pattern("tail", ew.add, ops.relu)
    assert composites(module, head, tail) == [("head", "negate", "add")]
    assert composites(module, tail, head) == [("tail", "add", "relu")]


def test_a_pattern_does_not_take_a_call_from_an_earlier_backend():
    later = Loops(name="b", patterns=[Pattern("both", ew.add, ops.relu)])
    result = fr.partition(module_of([x, y], ops.relu(x + y)), [Loops(ops.relu, name="a"), later])
    assert regions(result) == [("a", "relu")]


def test_a_match_whose_interior_is_used_elsewhere_is_declined():
    biased = ops.conv(image, weights(2, 3, 1, 1)) + weights(2, 1, 1)
    module = module_of([image], ops.relu(biased), biased)
    strict = Pattern("strict", ops.Conv.op, ew.add, ops.relu)
    assert composites(module, strict) == []
    assert composites(module, CONV) == [("conv", "conv", "add")]
    backends = [Loops(patterns=[strict])]
    reasons = {call.reasons["loops"] for call in report(module, backends).declined}
    assert reasons == {"pattern strict: the result of add is also used outside the pattern"}


def test_a_predicate_declines_a_match():
    pattern = Pattern(
        "small", ew.negate, ops.relu, declines=lambda c: "big" if c[0].rank > 1 else None
    )
    module = module_of([x, image], ops.relu(-x), ops.relu(-image))
    backends = [Loops(patterns=[pattern])]
    found = report(fr.partition(module, backends), backends)
    assert [region.flops for region in found.offloaded] == [8]
    assert [(c.op, c.reasons) for c in found.declined] == [
        ("negate", {"loops": "pattern small: big"}),
        ("relu", {"loops": "pattern small: big"}),
    ]
    assert found.share("loops") == 8 / (8 + 2 * 3 * 8 * 8)


@pytest.mark.slow
def test_densenet_is_one_region():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_densenet121.onnx"
    result = fr.partition(fr.from_onnx(path), [Everything(patterns=[CONV])])
    ((_, *calls),) = regions(result)
    assert sum(name.startswith("loops_conv") for name in calls) == 121
    assert len(names(result["main"])) == 1


@pytest.mark.slow
@pytest.mark.parametrize(("accepted", "count"), [((ew.add, ew.tanh), 1), ((ew.add,), 5000)])
def test_ten_thousand_nodes(accepted, count):
    value = x
    for _ in range(5000):
        value = value + ew.tanh(value)
    result = fr.partition(module_of([x], value), [Loops(*accepted)])
    assert len(region_functions(result)) == count


@pytest.mark.parametrize("seed", range(40))
def test_random_regions_have_no_cycle_and_cannot_be_merged_further(seed):
    rng, values = random.Random(seed), [x, y]
    for _ in range(25):
        op = rng.choice(list(FORMULAS))
        arity = 2 if op in (ew.add, ew.subtract, ew.multiply) else 1
        values.append(op(*rng.choices(values[-6:], k=arity)))
    backends = [Loops(*rng.sample(list(FORMULAS), 3), name=name) for name in "abc"[: 1 + seed % 3]]
    result = passes.verify(fr.partition(module_of([x, y], *values[-4:]), backends))

    before = predecessors(result["main"].body)
    ancestors = {}
    for value, operands in before.items():
        ancestors[value] = set(operands).union(*(ancestors[operand] for operand in operands))
    calls = tensor_calls(result["main"].body)
    owners = {c: result[c.op.name].backend for c in calls if isinstance(c.op, ir.GlobalVar)}
    assert sorted(call.op.name for call in owners) == sorted(region_functions(result))
    assert all(b.declines(c) for c in calls if c not in owners for b in backends)
    for first, second in itertools.combinations(owners, 2):
        if owners[first] == owners[second]:
            assert any(first in ancestors[c] and c in ancestors[second] for c in calls)
