import random
import re

import pytest

import ferrule as fr
from ferrule.parser.tokens import ParseError
from support.networks import conv_net, transformer_block
from support.stages import after


def test_a_syntax_error_has_its_line_and_column():
    with pytest.raises(ParseError, match=r"net\.ir:2:17"):
        fr.parse("graph main(x: f32[2]) {\n  return exp(x, ,)\n}", file="net.ir")


def test_text_runs_no_code(tmp_path):
    call = f"open({str(tmp_path / 'made')!r}, 'w')".replace("'", '"')
    with pytest.raises(ParseError):
        fr.parse(f"graph main(x: f32[2]) {{\n  return {call}\n}}")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("opening", ["(", "-", "exp(", "["])
def test_deep_nesting_is_an_error_like_any_other(opening):
    with pytest.raises(ParseError):
        fr.parse(f"graph main(x: f32[2]) {{\n  return {opening * 20_000}\n}}")


@pytest.mark.parametrize("count", [150, pytest.param(2500, marks=pytest.mark.slow)])
@pytest.mark.exhaustive
def test_damaged_text_gives_a_module_or_an_error(count):
    lowered = after("vectorize", fr.from_onnx(conv_net()))
    kernels = [fr.Module.of(lowered[name]) for name in ("main", "softmax", "pad")]
    modules = [fr.from_onnx(conv_net()), fr.from_onnx(transformer_block()), *kernels]
    sources = [(re.findall(r"\w+|\W", str(module)), module.constants) for module in modules]
    strange = ["9" * 30, "-1", "1e999", "nan", '"', "\0", "é", "%999", "()", "true", "index", "f16"]
    choose, refused = random.Random(count), 0
    for _ in range(count):
        tokens, constants = choose.choice(sources)
        damaged = list(tokens)
        for _ in range(choose.randint(1, 2)):
            at = choose.choice([i for i, token in enumerate(damaged) if token != " "])
            damaged[at] = choose.choice([choose.choice(tokens), choose.choice(strange), ""])
        try:
            assert isinstance(fr.parse("".join(damaged), constants), fr.Module)
        except ParseError:
            refused += 1
    assert 0 < refused < count
