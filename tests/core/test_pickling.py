import pickle

import pytest

from ferrule.core import Node, field, structural_equal
from support import toy_ir
from support.toy_ir import Add, Box, Color, Const, Function, MakeTuple, Tag, Var


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_keeps_sharing_and_ignored_fields(protocol):
    x = Var("x", type=(Tag("f32"), Color.RED, ()))
    total = Add(x, Const(-0.0), note=["any", "value"])
    root = Function((x,), MakeTuple((total, total), note=(total,)))
    copy = pickle.loads(pickle.dumps(root, protocol))
    assert structural_equal(copy, root)
    first, second = copy.body.items
    assert first is second is copy.body.note[0]
    assert first.a is copy.params[0] is not x
    assert (first.a.name, first.note, copy.body.count) == ("x", ["any", "value"], 2)


def test_derived_fields_are_stored_even_when_they_refer_back(monkeypatch):
    class Sized(Node):
        __module__, __qualname__ = toy_ir.__name__, "Sized"
        size: Var = field(init=False, derive=lambda node: Var("fresh"))
        outputs: tuple = field(init=False, derive=lambda node: (node,))

    monkeypatch.setattr(toy_ir, "Sized", Sized, raising=False)
    node = Sized()
    copy, size = pickle.loads(pickle.dumps(Box((node, node.size)))).content
    assert copy.size is size
    assert copy.outputs == (copy,)


def test_a_pickle_from_a_different_declaration_is_refused(monkeypatch):
    data = pickle.dumps(Box(1))
    monkeypatch.setattr(toy_ir, "Box", Add)
    with pytest.raises(TypeError, match="Add has 3 fields, but its pickle has 1"):
        pickle.loads(data)


def test_a_class_may_gain_fields_that_have_defaults(monkeypatch):
    class Before(Node):
        __module__, __qualname__ = toy_ir.__name__, "Grown"
        start: int
        twice: int = field(init=False, derive=lambda node: 2 * node.start)

    class After(Node):
        start: int
        stop: int = 7
        notes: tuple = field(default_factory=tuple)
        twice: int = field(init=False, derive=lambda node: 2 * node.start)

    monkeypatch.setattr(toy_ir, "Grown", Before, raising=False)
    data = pickle.dumps(Before(3))
    monkeypatch.setattr(toy_ir, "Grown", After)
    node = pickle.loads(data)
    assert (node.start, node.stop, node.notes, node.twice) == (3, 7, (), 6)
