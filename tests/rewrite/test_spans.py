import subprocess

import pytest

import ferrule as fr
from ferrule import ir
from ferrule.ir import elementwise as ew
from ferrule.rewrite import PassContext, SIBuilder, rewrite, rule
from support.graphs import module_of
from support.networks import conv_net, masked_layers, transformer_block
from support.spans import assert_spans_are_true

A, B, C = (ir.NodeSpan("Op", name, position) for position, name in enumerate("abc"))
TENSOR, SCALAR = ir.tensor("x", ir.f32, (2,)), ir.Var("x", ir.ScalarType(ir.f32))


def at(span, op, *args):
    with ir.located_at(span):
        return op(*args)


def test_a_sequence_is_ordered_flat_and_without_repeats():
    assert ir.SequentialSpan([B, ir.SequentialSpan([A, B]), C, A]).spans == (B, A, C)


def test_ir_that_is_built_or_parsed_knows_its_line():
    call = ew.exp(TENSOR)
    first = test_ir_that_is_built_or_parsed_knows_its_line.__code__.co_firstlineno
    assert call.span == ir.SourceSpan(__file__, first + 1, 12)
    span = fr.parse(str(module_of([TENSOR], call)), file="net.ir")["main"].body.span
    assert (span.file, span.line) == ("net.ir", 2)


@pytest.mark.parametrize("x", [TENSOR, SCALAR], ids=["graph", "loop"])
def test_the_builder_fills_between_the_root_and_the_inputs(x):
    outside = at(A, ew.exp, x)
    root = at(C, ew.negate, at(B, ew.sin, outside))
    filled = SIBuilder(root, [outside]).fill(ew.cos(ew.absolute(outside)))
    assert tuple(filled.span) == tuple(filled.args[0].span) == (B, C)
    assert filled.args[0].args[0] is outside


def test_the_builder_takes_given_spans():
    assert SIBuilder(A, [TENSOR]).fill(ew.exp(TENSOR)).span == A
    assert tuple(SIBuilder([B, None, A]).fill(ew.exp(TENSOR)).span) == (B, A)
    assert tuple(SIBuilder([at(C, ew.exp, TENSOR), A]).span) == (A, C)


def test_the_builder_fills_statements():
    y = ir.buffer("y", ir.f32, (2,), writable=True)
    old = [ir.Store(y, ir.as_expr(i), SCALAR, span=span) for i, span in enumerate((A, B))]
    b = ir.Builder()
    with b.loop("i", 2) as i:
        b.store(y, i, SCALAR)
    (loop,) = SIBuilder(old).fill(b.finish()).body
    assert tuple(loop.span) == tuple(loop.body.body[0].span) == (A, B)


@rule(ew.log)
def log_of_exp(call):
    match call.args:
        case (ir.Call(ew.exp, (x,)),):
            return ew.negate(ew.negate(x))
    return None


def test_a_users_rule_keeps_spans_without_asking_unless_they_are_off():
    value = at(C, ew.log, at(B, ew.exp, at(A, ew.sin, TENSOR)))
    result = rewrite(value, [log_of_exp])
    assert [tuple(n.span) for n in ir.post_order(result, ir.Call)] == [(A,), (B, C), (B, C)]
    with PassContext(spans=False):
        assert rewrite(value, [log_of_exp]).span is None


@pytest.mark.parametrize("network", [conv_net, transformer_block])
@pytest.mark.slow
def test_every_kernel_names_its_nodes_even_from_the_cache(network):
    for prefix in ("one/", "other/", "one/"):
        model = network(prefix)
        steps = fr.compile(model).manifest.steps
        assert all(step.nodes for step in steps)
        named = {node for step in steps for node in step.nodes}
        assert named == {f"{node.op_type} {node.name}" for node in model.graph.node}


@pytest.mark.parametrize("network", [conv_net, transformer_block, masked_layers])
def test_a_product_belongs_only_to_the_call_that_computes_it(network):
    assert_spans_are_true(fr.from_onnx(network()))


def test_spans_change_neither_equality_nor_machine_code(tmp_path):
    first, second = (fr.from_onnx(conv_net(prefix)) for prefix in ("a", "b"))
    assert fr.structural_equal(first, second)
    assert fr.structural_hash(first) == fr.structural_hash(second)
    libraries = []
    for module, spans in ((first, True), (second, True), (second, False)):
        with PassContext(spans=spans):
            fr.compile(module).save(tmp_path / "net.so")
        only_code = ["objcopy", "--only-section=.text", "--output-target=binary", "net.so", "code"]
        subprocess.run(only_code, cwd=tmp_path, check=True)
        libraries.append((tmp_path / "code").read_bytes())
    assert libraries[0]
    assert libraries[0] == libraries[1] == libraries[2]
