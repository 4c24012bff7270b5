"""A converter's mistake is an `InternalError`, and an invalid node is a `ModelError`."""

import pytest
from click.testing import CliRunner

import ferrule as fr
from ferrule import compiler, ir, ops, pipeline
from ferrule.cli import main
from ferrule.errors import InternalError, ModelError
from ferrule.frontend.onnx.building import registry
from support.onnx_models import parse

MISTAKES = {
    "python": lambda x: len(None),
    "dtypes": lambda x: x + ir.cast(x, ir.i64),
    "arity": lambda x: ir.Call(ir.elementwise.add, (x,)),
    "truth": lambda x: x if x > 0 else -x,
    "result": lambda x: None,
    "shapes": lambda x: ops.matmul(x, x),
}
PLACES = {
    "graph": "y = NODE(x)",
    "then": "y = If(p) <then_branch = a () => (u) { u = NODE(x) }, else_branch = KEPT>",
    "else": "y = If(p) <then_branch = KEPT, else_branch = a () => (u) { u = NODE(x) }>",
    "loop": 'y = Loop("", p, x) <body = a (i, c, s) => (c, u) { u = NODE(s) }>',
}


def model_with(node, place="graph"):
    text = PLACES[place].replace("NODE", node).replace("KEPT", "b () => (v) { v = Abs(x) }")
    return parse(f"g (bool p, float[2, 3] x) => (y) {{ {text} }}")


@pytest.fixture
def convert_with(monkeypatch):
    def replace(domain, op_type, function):
        monkeypatch.setitem(registry._converters, (domain, op_type), {})
        registry.converter(op_type, domain=domain)(function)

    return replace


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_faulty_converter_is_an_internal_error(convert_with, mistake, place):
    convert_with("", "Relu", MISTAKES[mistake])
    with pytest.raises(InternalError, match=r"Relu \S*#0: its converter failed") as raised:
        fr.from_onnx(model_with("Relu", place))
    assert not isinstance(raised.value, fr.FerruleError)


@pytest.mark.parametrize("mistake", [name for name in MISTAKES if name != "shapes"])
def test_so_it_is_for_an_operator_that_onnx_does_not_know(convert_with, mistake):
    convert_with("local", "Mine", MISTAKES[mistake])
    with pytest.raises(InternalError, match="Mine If#0/then_branch/#0"):
        fr.from_onnx(model_with("local.Mine", "then"))


def test_the_command_does_not_call_it_a_refusal(convert_with, tmp_path):
    convert_with("", "Relu", MISTAKES["dtypes"])
    path = tmp_path / "m.onnx"
    path.write_bytes(model_with("Relu", "then").SerializeToString())
    result = CliRunner().invoke(main, ["check", str(path)])
    assert isinstance(result.exception, InternalError)
    assert "refused" not in result.output


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(x, whole)", "one dtype"),
        ("Sqrt(whole)", "float dtype"),
        ("MatMul(x, x)", r"\[2, 3\]"),
        ("Reshape(x, whole)", "reshape"),
        ("Conv(image, filter)", "conv"),
        ("com.microsoft.BiasGelu(x, whole)", "broadcast|dtype"),
    ],
)
def test_an_invalid_node_is_the_models_fault(node, message):
    inputs = "float[2, 3] x, float[1, 2, 5] image, float[1, 3, 1] filter"
    model = parse(f"g ({inputs}) => (y) <int64[1] whole = {{4}}> {{ [bad] y = {node} }}")
    with pytest.raises(ModelError, match=f"bad: .*({message})"):
        fr.from_onnx(model)


def test_ill_typed_ir_from_a_pass_is_an_internal_error(monkeypatch, tmp_path):
    def faulty(module):
        return MISTAKES["dtypes"](module["main"].params[1])

    monkeypatch.setattr(pipeline, "_CHECKS", (faulty,))
    # Other tests leave operators and converters of their own registered.
    monkeypatch.setattr(compiler, "_runs_outside_code", lambda backends: False)
    with pytest.raises(InternalError, match="one dtype"):
        fr.compile(model_with("Softsign"))
    with pytest.raises(InternalError, match="one dtype"):
        fr.export_c(model_with("Softsign"), tmp_path)
