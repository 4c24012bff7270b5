"""Which region each call is in, read from a graph's marks and written back as marks.

The passes work on a graph with no marks and a table of places, so only this module knows how the
one is spelt in terms of the other.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass

from ferrule.core import children, map_children
from ferrule.errors import IRError
from ferrule.ir import (
    Call,
    Constant,
    Expr,
    Function,
    Module,
    ScalarType,
    Span,
    Tuple,
    TupleItem,
    TupleType,
    post_order,
    transform,
    unpack,
)
from ferrule.ops.control import WITH_SIZES, split_body, with_sizes
from ferrule.ops.machinery.attributes import CONTROL
from ferrule.ops.marks import Begin, End, Mark
from ferrule.passes.analysis.dataflow import attribute, defined_sizes, uses_of


@dataclass(frozen=True)
class RegionId:
    """Names one region of one backend. The region that a call is in is called its place."""

    backend: str
    region: int


@dataclass(frozen=True)
class Placement:
    """A function's body with no marks, and the place of each call that has been given one."""

    body: Expr
    places: Mapping[Expr, RegionId]

    @staticmethod
    def of(function: Function) -> Placement:
        """Reads the marks. Raises `IRError` if they are not balanced."""
        body = _with_plain_tuples(function.body)
        found = _Reader(body).places()
        places: dict[Expr, RegionId] = {}

        def unmark(old: Expr, new: Expr) -> Expr:
            if old in found:
                places[new] = found[old]
            return new.args[0] if isinstance(new, Call) and _mark_of(new) else new

        return Placement(transform(body, unmark, within=Expr), places)

    def place_of(self, value: Expr) -> RegionId | None:
        """Where a value is computed. An item of a tuple goes with the call that gives the tuple."""
        return self.places.get(producer(value))

    def write(self, function: Function) -> Function:
        """`function` with this body, and marks on each edge between two places."""
        marked: dict[Expr, Expr] = {}
        ends: dict[Expr, Expr] = {}
        begins: dict[tuple[Expr, RegionId], Expr] = {}

        def edge(value: Expr, user: Expr | None) -> Expr:
            source, sink = self.place_of(value), None if user is None else self.place_of(user)
            result = marked[value]
            if source == sink or not _is_computed_elsewhere(value):
                return result
            if source is not None:
                if value not in ends:
                    ends[value] = _mark(End, source, result, _span_of(value))
                result = ends[value]
            if sink is not None:
                if (value, sink) not in begins:
                    begins[value, sink] = _mark(Begin, sink, result, _span_of(user))
                result = begins[value, sink]
            return result

        for node in post_order(self.body, within=Expr):
            edges = {operand: edge(operand, node) for operand in children(node, Expr)}
            marked[node] = map_children(node, edges.__getitem__, within=Expr)
        body = edge(self.body, None)
        return function if body is function.body else function.replace(body=body)


def has_marks(module: Module) -> bool:
    """Whether any graph of the module has a `compiler_begin` or `compiler_end`."""
    graphs = (f.body for f in module.functions.values() if isinstance(f, Function))
    return any(_mark_of(node) for node in post_order(tuple(graphs), within=Expr))


def producer(value: Expr) -> Expr:
    """The call that gives the tuple of which `value` is an item, or else `value`."""
    return value.source if isinstance(value, TupleItem) else value


def is_placeable(value: Expr) -> bool:
    """Whether `value` is a call that a region may hold. Control flow and sizes are Ferrule's."""
    if not isinstance(value, Call) or isinstance(value.type, ScalarType):
        return False
    return not (attribute(value, CONTROL) or defined_sizes(value))


def region_numbers() -> Mapping[str, Iterator[int]]:
    """For each backend, the numbers of its regions from the first on."""
    return defaultdict(itertools.count)


def _is_computed_elsewhere(value: Expr) -> bool:
    """Constants and scalars need no marks, as every region that uses one has its own copy."""
    return not isinstance(value, Constant) and not isinstance(value.type, ScalarType)


def _mark_of(value: Expr) -> Mark | None:
    return value.attrs if isinstance(value, Call) and isinstance(value.attrs, Mark) else None


def _mark(kind: type[Mark], place: RegionId, value: Expr, span: Span | None) -> Call:
    return Call(kind.op, (value,), kind(place.backend, place.region), span=span)


def _span_of(value: Expr | None) -> Span | None:
    call = None if value is None else producer(value)
    return call.span if isinstance(call, Call) else None


def _with_plain_tuples(body: Expr) -> Expr:
    """Makes each result of a call one node, and the only tuple that is built the function's own."""
    items: dict[tuple[Expr, int], Expr] = {}

    def visit(_: Expr, value: Expr) -> Expr:
        if not isinstance(value, TupleItem):
            return value
        if isinstance(value.source, Tuple):
            return value.source.items[value.position]
        return items.setdefault((value.source, value.position), value)

    definitions, result = split_body(body)
    if isinstance(result.type, TupleType) and is_placeable(result):
        body = with_sizes(definitions, Tuple(unpack(result)))
    plain: Expr = transform(body, visit, within=Expr)
    return plain


@dataclass(frozen=True, eq=False)
class _Edge:
    """One mark of the graph."""

    mark: Mark
    span: Span | None

    def __str__(self) -> str:
        where = f" (at {self.span})" if self.span else ""
        return f"{self.mark.op.name} of {self.mark.backend!r}{where}"


class _Reader:
    """Follows values from each `compiler_begin` to its ends, joining the marks that meet."""

    def __init__(self, body: Expr) -> None:
        self._body = body
        self._uses = uses_of(body)
        self._inside: dict[Expr, _Edge] = {}
        """For each value in a region, one of the region's marks."""
        self._ends: dict[Expr, _Edge] = {}
        self._rootless: dict[Expr, None] = {}
        """Values that depend on no input, and so may be in a region with no `compiler_begin`."""
        self._parents: dict[Hashable, Hashable] = {}

    def places(self) -> dict[Expr, RegionId]:
        for node in self._uses:
            self._visit(node)
        self._expect_outside(self._body)
        for node in reversed(self._rootless):
            self._adopt(node)
        numbers, regions, places = region_numbers(), dict[Hashable, RegionId](), {}
        for node in self._uses:
            if node in self._inside and is_placeable(node) and not _mark_of(node):
                edge = self._inside[node]
                if (root := self._root(edge)) not in regions:
                    regions[root] = RegionId(edge.mark.backend, next(numbers[edge.mark.backend]))
                places[node] = regions[root]
        return places

    def _visit(self, node: Expr) -> None:
        if not _is_computed_elsewhere(node):
            return
        operands = [
            operand
            for operand in children(node, Expr)
            if _is_computed_elsewhere(operand) and operand not in self._rootless
        ]
        if mark := _mark_of(node):
            self._visit_mark(node, _Edge(mark, _span_of(node)), operands)
        elif not operands and (is_placeable(node) or isinstance(node, TupleItem)):
            self._rootless[node] = None
        elif edge := next((self._inside[x] for x in operands if x in self._inside), None):
            if not (is_placeable(node) or isinstance(node, TupleItem)):
                raise IRError(f"the {edge} has no compiler_end before {_describe(node)}")
            for operand in operands:
                self._join(edge, self._inside.get(operand), node)
            self._inside[node] = edge

    def _visit_mark(self, node: Expr, edge: _Edge, operands: list[Expr]) -> None:
        if edge.mark.region is not None:
            self._parents[edge] = RegionId(edge.mark.backend, edge.mark.region)
        if isinstance(edge.mark, Begin):
            for operand in operands:
                self._expect_outside(operand)
            self._inside[node] = edge
            return
        self._ends[node] = edge
        for operand in operands:
            if operand not in self._inside:
                raise IRError(f"the {edge} has no compiler_begin")
            self._join(edge, self._inside[operand], operand)

    def _adopt(self, node: Expr) -> None:
        """Puts a value that depends on no input in the region of its users."""
        edges = [
            self._ends.get(user) if _mark_of(user) else self._inside.get(user)
            for user, _ in self._uses[node]
        ]
        if first := next(filter(None, edges), None):
            for edge in edges:
                self._join(first, edge, node)
            self._inside[node] = first

    def _expect_outside(self, value: Expr) -> None:
        if value in self._inside:
            raise IRError(f"the {self._inside[value]} has no compiler_end")

    def _join(self, edge: _Edge, other: _Edge | None, at: Expr) -> None:
        if other is None:
            raise IRError(
                f"{_describe(at)} is in the region of the {edge}, but has an unmarked edge to the"
                " outside"
            )
        if other.mark.backend != edge.mark.backend:
            raise IRError(f"the {edge} meets the {other} with no marks between them")
        if (a := self._root(edge)) != (b := self._root(other)):
            self._parents[b] = a

    def _root(self, key: Hashable) -> Hashable:
        path = []
        while key in self._parents:
            path.append(key)
            key = self._parents[key]
        self._parents.update(dict.fromkeys(path, key))
        return key


def _describe(value: Expr) -> str:
    call = producer(value)
    if not isinstance(call, Call) or call.op is WITH_SIZES:
        return "the function's result"
    return call.op.name + (f" (at {call.span})" if call.span else "")
