"""The source graph, laid out in rows."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import onnx

from ferrule.frontend.onnx.reading.ordering import names_read
from ferrule.frontend.onnx.reading.pytorch import node_span
from ferrule.ir import NodeSpan, Span
from ferrule.tools.cuts import nested_nodes


@dataclass(frozen=True)
class Box:
    """A node. `sources` are the boxes that it reads from."""

    op: str
    name: str
    row: int
    column: float
    sources: tuple[int, ...]


class Drawing:
    """A box for each node of the main graph but the constants. Subgraphs belong to their node."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        shown = [(at, node) for at, node in enumerate(graph.node) if node.op_type != "Constant"]
        producers = {name: box for box, (_, node) in enumerate(shown) for name in node.output}
        sources = [
            tuple(dict.fromkeys(producers[n] for n in sorted(names_read(node)) if n in producers))
            for _, node in shown
        ]
        rows = _rows(sources)
        columns = _columns(rows, sources)
        self.boxes = [
            Box(node.op_type, node.name or f"#{at}", rows[box], columns[box], sources[box])
            for box, (at, node) in enumerate(shown)
        ]
        self._by_span: dict[Span, int] = {
            node_span(inner, inner.name, position): box
            for box, (_, node) in enumerate(shown)
            for position, inner in nested_nodes(node)
        }
        self._by_span.update(
            (node_span(node, node.name, at), box) for box, (at, node) in enumerate(shown)
        )
        self._by_caller = {
            node.name or f"{node.op_type}#{at}": box for box, (at, node) in enumerate(shown)
        }

    def boxes_of(self, span: Iterable[Span] | None) -> list[int]:
        """The boxes that a span names."""
        found = (self._by_span.get(place, self._caller(place)) for place in span or ())
        return list(dict.fromkeys(box for box in found if box is not None))

    def _caller(self, place: Span) -> int | None:
        """A node of an inlined function is named after its caller."""
        name = place.name if isinstance(place, NodeSpan) else ""
        while (name := name.rpartition("/")[0]) and name not in self._by_caller:
            continue
        return self._by_caller.get(name)


def _rows(sources: list[tuple[int, ...]]) -> list[int]:
    """Each box goes as low as its readers allow, so that side work stands beside its use."""
    rows: list[int] = []
    for own in sources:
        rows.append(1 + max((rows[s] for s in own if s < len(rows)), default=-1))
    lowest: dict[int, int] = {}
    for box in reversed(range(len(sources))):
        rows[box] = lowest.get(box, rows[box])
        for source in sources[box]:
            lowest[source] = min(lowest.get(source, rows[box]), rows[box] - 1)
    return rows


def _columns(rows: list[int], sources: list[tuple[int, ...]]) -> dict[int, float]:
    """Each row is centred, and ordered by where its boxes' sources are."""
    members = defaultdict(list)
    for box, row in enumerate(rows):
        members[row].append(box)
    columns: dict[int, float] = {}
    for _, boxes in sorted(members.items()):
        boxes.sort(key=lambda b: statistics.fmean([columns.get(s, 0) for s in sources[b]] or [0]))
        columns.update((box, place - (len(boxes) - 1) / 2) for place, box in enumerate(boxes))
    return columns
