"""The names that a graph's nodes read, and the values that they stand for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import onnx

from ferrule.errors import ModelError
from ferrule.frontend.onnx.building.containers.values import Value
from ferrule.frontend.onnx.building.refusals import BlockedError
from ferrule.frontend.onnx.building.strings import Meaning
from ferrule.frontend.onnx.building.symbolic import evaluated
from ferrule.frontend.onnx.building.ties import with_resolved_sizes
from ferrule.frontend.onnx.reading.pytorch import node_span
from ferrule.frontend.onnx.reading.schemas import domain_of
from ferrule.ir import Expr, NodeSpan


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body can see.

    Attributes:
        opsets: The version of each domain.
        values: Its own values, then those of the graphs around it. One that was refused is None.
        meanings: Those of the values that do not stand for numbers.
        absent: The inputs that a function's caller left out.
        attributes: The attributes that a function's caller gave, or their defaults.
        callers: The nodes whose functions are being inlined, outermost first.
        standard: Whether the body is ONNX's own, whose nodes mean nothing to the user.
        subgraph: The path of the graph attribute that the nodes are in, such as `If#3/else_branch`.
    """

    opsets: Mapping[str, int]
    values: ChainMap[str, Value | None] = field(default_factory=ChainMap)
    meanings: dict[str, Meaning] = field(default_factory=dict)
    absent: frozenset[str] = frozenset()
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    callers: tuple[NodeSpan, ...] = ()
    standard: bool = False
    subgraph: str = ""

    def __getitem__(self, name: str) -> Value:
        if name not in self.values:
            raise ModelError(f"{name!r} is used, but nothing defines it")
        if (value := self.values[name]) is None:
            raise BlockedError
        return evaluated(with_resolved_sizes(value)) if isinstance(value, Expr) else value

    def span(self, node: onnx.NodeProto, position: int) -> NodeSpan:
        """Where the user would look for a node."""
        if self.standard:
            return self.callers[-1]
        if self.subgraph and not node.name:
            return node_span(node, f"{self.subgraph}/#{position}", position)
        if not self.callers:
            return node_span(node, node.name, position)
        outer = path_of(self.callers[-1])
        return node_span(node, f"{outer}/{node.name or f'#{position}'}", position)

    def inside(self, owner: NodeSpan, attribute: str) -> Scope:
        """The scope around a node's graph attribute, in which positions start again from 0."""
        return replace(self, subgraph=f"{path_of(owner)}/{attribute}")

    def resolved(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """`node` with the caller's attributes in place, and without the inputs that it left out."""
        if not self.callers:
            return node
        result = onnx.NodeProto()
        result.CopyFrom(node)
        result.input[:] = ["" if name in self.absent else name for name in node.input]
        del result.attribute[:]
        for attribute in node.attribute:
            reference = attribute.ref_attr_name
            if (given := self.attributes.get(reference) if reference else attribute) is not None:
                result.attribute.append(given)
                result.attribute[-1].name = attribute.name
        return result


def path_of(span: NodeSpan) -> str:
    """The prefix that a node gives to the names of the nodes inside it."""
    return span.name or f"{span.op_type}#{span.position}"


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain."""
    return {domain_of(entry.domain): entry.version for entry in imports}
