import sys
from types import MappingProxyType

import pytest

from ferrule.core import (
    Mutator,
    StructuralKey,
    Visitor,
    children,
    field,
    first_difference,
    free_variables,
    map_children,
    post_order,
    structural_equal,
    substitute,
    transform,
    walk,
)
from support.toy_ir import Add, Binary, Box, Const, Expr, Function, MakeTuple, Mul, Var

x, y = Var("x"), Var("y")
one = Const(1)


def test_post_order_lists_each_node_once():
    total = Add(x, one)
    root = Mul(total, Add(total, y), note=Const("ignored"))
    assert post_order(root) == [x, one, total, y, root.b, root]
    assert post_order((y, (total, 3), y)) == [y, x, one, total]
    assert post_order(3) == []


def test_post_order_neither_lists_nor_enters_what_it_skips():
    x, y = Var("x"), Var("y")
    inner = Mul(x, x)
    root = Add(inner, y)
    assert post_order(root, skip={inner}) == [y, root]
    assert post_order((root, x), skip={root}) == [x]


def test_within_limits_what_is_listed_and_entered():
    box = Box(y)
    root = MakeTuple((x, box))
    assert post_order(root, within=Expr) == [x, root]
    assert post_order(root, within=(MakeTuple, Box)) == [box, root]
    assert post_order(box, within=Expr) == []
    with pytest.raises(TypeError, match="within is a class or a tuple of classes"):
        post_order(root, within=Expr | Box)


def test_a_list_is_refused_rather_than_skipped():
    with pytest.raises(TypeError, match="not list"):
        post_order([x, y])
    with pytest.raises(TypeError, match="not list"):
        substitute(MakeTuple([x]), {x: y})


def test_children_are_direct_and_keep_repeats():
    total, box = Add(x, y), Box(y)
    node = MakeTuple((x, (total, (x, 3)), box), note=one)
    assert children(node) == [x, total, x, box]
    assert children(node, within=Var) == [x, x]
    with pytest.raises(TypeError, match="expected a node, got tuple"):
        children((x, y))


def test_map_children_rebuilds_one_level():
    total, untouched = Add(x, y), (Box(x), 3)
    node = MakeTuple((x, (total, x), untouched), note="kept")
    assert map_children(node, lambda child: child) is node
    mapped = map_children(node, lambda child: one, within=Expr)
    assert mapped.items == (one, (one, one), untouched)
    assert mapped.items[2] is untouched
    assert mapped.note == "kept"


def test_transform_passes_the_old_and_the_rebuilt_node():
    total = Add(x, one)
    root = Mul(total, total, note="kept")
    calls = []

    def rename(old, new):
        calls.append((old, old is new))
        return y if old is x else new

    result = transform(root, rename)
    assert calls == [(x, True), (one, True), (total, False), (root, False)]
    assert (result.a.a, result.a.b, result.b, result.note) == (y, one, result.a, "kept")
    assert transform(root, lambda old, new: new) is root


def test_transform_may_return_any_field_value():
    def fold(old, new):
        return new.value if isinstance(new, Const) else new.a + new.b

    assert transform((Add(one, Add(one, one)), "text"), fold) == (3, "text")


def test_a_rebuild_derives_and_checks_again():
    class Reciprocal(Expr):
        operand: Const
        sign: int = field(init=False, derive=lambda node: -1 if node.operand.value < 0 else 1)

        def __post_init__(self):
            if self.operand.value == 0:
                raise ZeroDivisionError

    assert substitute(Reciprocal(one), {one: Const(-2)}).sign == -1
    with pytest.raises(ZeroDivisionError):
        substitute(Reciprocal(one), {one: Const(0)})


def test_substitute_does_not_enter_replacements():
    swapped = substitute(Add(x, y), MappingProxyType({x: y, y: x}))
    assert (swapped.a, swapped.b) == (y, x)
    grown = Add(x, one)
    assert substitute((x, x), {x: grown}) == (grown, grown)
    assert substitute(grown, {grown: None}) is None
    assert substitute(grown, {Const(1): y}) is grown


def test_substitute_replaces_a_variable_whose_type_changes_consistently():
    vector = Var("vector", type=(x,))
    result = substitute(Function((vector,), Add(vector, vector)), {x: 4})
    assert result.params[0].type == (4,)
    assert result.params[0] is result.body.a is result.body.b


def test_substitute_meets_keys_outside_within_but_enters_nothing_else():
    box = Box(x)
    assert substitute(Add(x, box), {x: y}, within=Binary).a is y
    assert substitute(Add(x, box), {x: y}, within=Binary).b is box


def test_nothing_leaks_even_when_a_callback_raises():
    leaf = Var()
    root = Function((leaf,), MakeTuple((Add(leaf, one), leaf), note=leaf))

    def fail(*nodes):
        if isinstance(nodes[0], MakeTuple):
            raise KeyError
        return nodes[-1].replace()

    def exercise():
        other = substitute(root.replace(), {one: Const(2)})
        assert not structural_equal(root, other)
        assert first_difference(root, other).right == 2
        assert StructuralKey(root) == StructuralKey(transform(root, lambda old, new: new.replace()))
        assert free_variables(root.body) == children(root.body)[1:]
        assert Mutator().visit(root) is root
        assert Visitor().visit(root) is None
        for traverse in (walk, transform, map_children):
            with pytest.raises(KeyError):
                traverse(root, fail)
        with pytest.raises(TypeError):
            Add(leaf, a=leaf)

    exercise()
    before = sys.getrefcount(leaf), sys.getrefcount(root)
    for _ in range(10):
        exercise()
    assert (sys.getrefcount(leaf), sys.getrefcount(root)) == before
