"""The source graph, laid out in rows."""

from __future__ import annotations

import statistics
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx

from ferrule.frontend.onnx.building.scopes import Scope, path_of
from ferrule.frontend.onnx.reading.ordering import topological_order
from ferrule.ir import NodeSpan, Span


@dataclass
class Box:
    """A node of the source. Boxes refer to each other by their positions.

    Attributes:
        outputs: The names of the values that it gives.
        sources: The boxes that it reads from.
        parent: The loop or branch whose subgraph it is in.
    """

    op: str
    name: str
    outputs: Sequence[str]
    sources: Sequence[int]
    parent: int | None = None
    row: int = 0
    column: float = 0


class Drawing:
    """A box for each node but the constants. A subgraph's nodes come just before their owner."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.boxes: list[Box] = []
        self._by_span: dict[Span, int] = {}
        self._by_path: dict[str, int] = {}
        self._add_graph(graph, Scope({}), ChainMap(), fed_by=())
        _place_in_rows(self.boxes)
        _place_in_columns(self.boxes)

    def boxes_of(self, span: Iterable[Span] | None) -> list[int]:
        """The boxes that a span names."""
        return list(dict.fromkeys(box for p in span or () if (box := self._box_of(p)) is not None))

    def _box_of(self, place: Span) -> int | None:
        if place in self._by_span:
            return self._by_span[place]
        # A node of an inlined function is named after its caller, whose box stands for it.
        path = place.name if isinstance(place, NodeSpan) else ""
        while path and path not in self._by_path:
            path = path.rpartition("/")[0]
        return self._by_path.get(path)

    def _add_graph(
        self,
        graph: onnx.GraphProto,
        scope: Scope,
        outer: ChainMap[str, Sequence[int]],
        fed_by: Sequence[int],
    ) -> list[int]:
        """Adds a graph whose inputs come from the boxes `fed_by`. Gives those of its outputs."""
        makers = outer.new_child({tensor.name: () for tensor in graph.initializer})
        makers.update({tensor.values.name: () for tensor in graph.sparse_initializer})
        makers.update({value.name: fed_by for value in graph.input})
        for position in topological_order(graph.node, makers):
            node = graph.node[position]
            own = [] if node.op_type == "Constant" else [self._add(node, position, scope, makers)]
            makers.update(dict.fromkeys(filter(None, node.output), own))
        return [box for value in graph.output for box in makers.get(value.name, ())]

    def _add(
        self,
        node: onnx.NodeProto,
        position: int,
        scope: Scope,
        makers: ChainMap[str, Sequence[int]],
    ) -> int:
        span, first_inner = scope.span(node, position), len(self.boxes)
        operands = [box for name in node.input for box in makers.get(name, ())]
        results = [
            box
            for graph in node.attribute
            if graph.HasField("g")
            for box in self._add_graph(graph.g, scope.inside(span, graph.name), makers, operands)
        ]
        own = self._by_span[span] = self._by_path[path_of(span)] = len(self.boxes)
        for inner in self.boxes[first_inner:]:
            if inner.parent is None:
                inner.parent = own
        name, outputs = span.name or f"#{position}", list(filter(None, node.output))
        self.boxes.append(Box(node.op_type, name, outputs, list(dict.fromkeys(operands + results))))
        return own


def _place_in_rows(boxes: Sequence[Box]) -> None:
    """Each box goes as low as its readers allow, so that side work stands beside its use."""
    for box in boxes:
        box.row = 1 + max((boxes[source].row for source in box.sources), default=-1)
    lowest: dict[int, int] = {}
    for position, box in reversed(list(enumerate(boxes))):
        box.row = lowest.get(position, box.row)
        for source in box.sources:
            lowest[source] = min(lowest.get(source, box.row), box.row - 1)


def _place_in_columns(boxes: Sequence[Box]) -> None:
    """Each row is centred, and ordered by where its boxes' sources are."""
    rows = defaultdict(list)
    for box in boxes:
        rows[box.row].append(box)
    for _, row in sorted(rows.items()):
        row.sort(key=lambda box: statistics.fmean([boxes[s].column for s in box.sources] or [0]))
        for place, box in enumerate(row):
            box.column = place - (len(row) - 1) / 2
