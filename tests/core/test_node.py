from __future__ import annotations

import abc
import copy
import gc
import itertools
import sys
import typing
import weakref
from typing import ClassVar, Generic, TypeVar

import pytest

from ferrule.core import Atom, Node, field
from support.toy_ir import Add, Binary, Const, Expr, MakeTuple, Mul, Tag, Var

T = TypeVar("T")


class Range(Node):
    start: int
    stop: int = 10
    size: int = field(init=False, derive=lambda node: node.stop - node.start)
    middle: int = field(init=False, derive=lambda node: node.start + node.size // 2)
    label: str = field(default="", kw_only=True, compare=False)

    def __post_init__(self):
        if self.size < 0:
            raise ValueError("backwards")


def test_a_derived_field_is_kept_where_its_class_says_that_it_still_holds():
    class Labelled(Node):
        size: int
        label: str
        cells: object = field(
            init=False,
            derive=lambda node: [0] * node.size,
            keep_if=lambda old, new: old.size == new.size,
        )

    node = Labelled(2, "a")
    assert node.replace(label="b").cells is node.cells
    assert node.replace(size=3).cells == [0, 0, 0]


def test_fields_are_given_by_position_or_keyword():
    for node in (Range(2, 10), Range(2), Range(stop=10, start=2), Range(*[2], **{"stop": 10})):  # noqa: PIE804
        assert (node.start, node.stop, node.size, node.middle, node.label) == (2, 10, 8, 6, "")


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((), {}, "Range.. is missing the field 'start'"),
        ((1, 2, "label"), {}, "takes 2 fields by position, got 3"),
        ((1,), {"start": 1}, "the field 'start' twice"),
        ((1,), {"step": 1}, "Range has no field 'step'"),
        ((1,), {"size": 1}, "Range.size is derived"),
    ],
)
def test_a_wrong_call_names_the_field(args, kwargs, message):
    with pytest.raises(TypeError, match=message):
        Range(*args, **kwargs)


def test_a_default_factory_runs_for_each_node():
    class Stamped(Node):
        stamp: int = field(default_factory=itertools.count().__next__)

    assert [Stamped().stamp, Stamped(9).stamp, Stamped().stamp] == [0, 9, 1]


def test_replace_derives_and_checks_again():
    node = Range(2, label="rows").replace(stop=4)
    assert (node.start, node.stop, node.size, node.label) == (2, 4, 2, "rows")
    with pytest.raises(ValueError, match="backwards"):
        node.replace(start=5)
    with pytest.raises(TypeError, match="derived"):
        node.replace(size=5)


def test_a_node_cannot_be_changed_or_left_blank():
    node = Range(0)
    with pytest.raises(AttributeError, match="immutable"):
        node.start = 1
    with pytest.raises(AttributeError, match="immutable"):
        del node.start
    with pytest.raises(TypeError, match="calling its class"):
        Range.__new__(Range)
    assert not hasattr(node, "__dict__")


def test_equality_hash_and_copies_go_by_identity():
    node = Const(1)
    assert node != Const(1)
    assert len({node, node, Const(1)}) == 2
    assert copy.copy(node) is copy.deepcopy(node) is node


def test_match_takes_the_positional_fields():
    assert Range.__match_args__ == ("start", "stop")
    match Add(Const(1), Var("x")):
        case Mul():
            found = None
        case Binary(Const(value), Var(name=name)):
            found = value, name
    assert found == (1, "x")


def test_a_subclass_may_redeclare_a_field_in_place():
    class Typed(Node):
        type: str
        value: int

    class Literal(Typed):
        type: str = field(init=False, derive=lambda node: type(node.value).__name__)

    assert Literal(3).type == "int"
    assert Typed("given", 3).type == "given"
    assert sys.getsizeof(Literal(3)) == sys.getsizeof(Typed("given", 3))


def test_class_variables_are_not_fields():
    class Op(Node):
        symbol: ClassVar[str] = "+"
        arity: typing.ClassVar[int] = 2
        operand: int

    evaluated = type(Node)("Op", (Node,), {"__annotations__": {"arity": ClassVar[int]}})
    assert (Op(1).symbol, Op.arity, Op.__match_args__) == ("+", 2, ("operand",))
    assert evaluated.__match_args__ == ()


def test_generic_and_abstract_bases():
    class Holder(Node, abc.ABC, Generic[T]):
        @abc.abstractmethod
        def get(self): ...

    class Cell(Holder[T]):
        item: T

        def get(self):
            return self.item

        def __add__(self, other):
            return Cell(self.item + other)

        def __repr__(self):
            return f"<{super().__repr__()}>"

    assert (Cell[int](1) + 2).get() == 3
    assert repr(Const(Cell(1))) == "Const(value=<Cell(item=1)>, note=None)"
    with pytest.raises(TypeError, match="Holder is abstract: it lacks get"):
        Holder()


class HasDict:
    pass


@pytest.mark.parametrize(
    ("bases", "body", "message"),
    [
        ((Range,), {"__annotations__": {"step": int}}, "Bad.step follows a default"),
        ((Range,), {"start": 1}, "Bad.start hides a field"),
        ((Node,), {"x": field()}, "Bad.x needs an annotation"),
        ((Node,), {"__init__": print}, "can't define __init__"),
        ((Node, HasDict), {}, "empty __slots__"),
    ],
)
def test_a_wrong_declaration_is_refused(bases, body, message):
    with pytest.raises(TypeError, match=message):
        type(Node)("Bad", bases, body)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"default": 1, "default_factory": int}, "only one of"),
        ({"init": False}, "go together"),
        ({"derive": len}, "go together"),
        ({"binds": True, "compare": False}, "neither ignored nor derived"),
    ],
)
def test_contradictory_field_options_are_refused(options, message):
    with pytest.raises(TypeError, match=message):
        field(**options)


def test_repr_is_bounded():
    assert repr(Range(1)) == "Range(start=1, stop=10, label='')"
    assert repr(Const((1,))) == "Const(value=(1,), note=None)"
    deep, nested = Var(), ()
    for _ in range(5000):
        deep, nested = Add(deep, deep), (nested,)
    for node in (deep, Const(nested), MakeTuple((Var(),) * 5000)):
        assert "..." in repr(node)
        assert len(repr(node)) < 500


def test_cycles_through_nodes_and_unused_classes_are_collected():
    class Note:
        pass

    class Local(Expr):
        tag: Note = field(compare=False)

    tag = Note()
    tag.owner = Local(tag)
    references = weakref.ref(tag), weakref.ref(Local)
    del tag, Local
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_an_atom_is_its_class_and_key():
    class Other(Atom):
        pass

    assert Tag("a") == Tag("a")
    assert len({Tag("a"), Tag("a"), Tag("b"), Other("a")}) == 3
    with pytest.raises(AttributeError):
        Tag("a").key = "b"
