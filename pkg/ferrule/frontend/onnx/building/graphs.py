"""Converting the nodes of graphs, subgraphs and functions."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.blame import converting
from ferrule.frontend.onnx.building.containers.values import Value, as_tensor, mapped
from ferrule.frontend.onnx.building.forks import Path
from ferrule.frontend.onnx.building.inputs import fed_inputs
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.building.registry import find_converter
from ferrule.frontend.onnx.building.results import node_results
from ferrule.frontend.onnx.building.scopes import Scope, opsets_of
from ferrule.frontend.onnx.building.strings import (
    inner_meanings,
    is_cast_of_strings,
    refuse_leaving,
    string_table,
    trace_meanings,
)
from ferrule.frontend.onnx.building.symbolic import evaluated
from ferrule.frontend.onnx.reading.files import OnnxFile, decoded
from ferrule.frontend.onnx.reading.limits import Budget
from ferrule.frontend.onnx.reading.ordering import names_read, topological_order
from ferrule.frontend.onnx.reading.schemas import (
    domain_of,
    find_schema,
    has_body,
    operator_name,
    standard_body,
)
from ferrule.ir import NodeSpan, constant, located_at

OLDEST_OPSET = 7


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, as a converter gets it. Each call converts its nodes afresh.

    The results refer directly to the values that it reads from the graphs around it.
    """

    proto: onnx.GraphProto
    outer: Scope
    importer: GraphImporter

    def __call__(self, *inputs: Value) -> list[Value]:
        """The outputs, given a value for each input, or for each that has no initializer."""
        graph, scope = self.proto, self.outer
        fed = graph.input if len(inputs) == len(graph.input) else fed_inputs(graph)
        if len(inputs) != len(fed):
            raise ModelError(f"its body takes {len(fed)} inputs, not {len(inputs)}")
        meanings = inner_meanings(graph, scope.meanings)
        scope = dataclasses.replace(scope, values=scope.values.new_child(), meanings=meanings)
        for tensor in graph.initializer:
            data = string_table().numeric(self.importer.file.array(tensor))
            scope.values[tensor.name] = constant(data, copy=False)
        for info, value in zip(fed, inputs, strict=True):
            scope.values[info.name] = mapped(value, evaluated)
        self.importer.graph(graph, scope)
        refuse_leaving([info.name for info in graph.output], scope.meanings)
        return [scope[info.name] for info in graph.output]


class GraphImporter:
    """Converts every node that it can, so that all that stops a model is reported at once."""

    def __init__(self, file: OnnxFile, refusals: Refusals) -> None:
        self.file = file
        self._refusals, self._budget = refusals, Budget(file.model)
        self._functions = {(f.domain, f.name, f.overload): f for f in file.model.functions}

    def graph(self, graph: onnx.GraphProto, scope: Scope) -> None:
        """Adds the values of a graph's nodes to `scope`, which has its inputs and initializers."""
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = constant(self.file.dense(sparse), copy=False)
        self._nodes(graph.node, scope, [info.name for info in graph.output])

    def _nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope, outputs: Sequence[str]) -> None:
        order = topological_order(nodes, scope.values)

        @functools.cache
        def last_readers() -> dict[str, int]:
            last = {name: turn for turn, i in enumerate(order) for name in names_read(nodes[i])}
            return last | dict.fromkeys(outputs, len(nodes))

        def is_read_after(turn: int, name: str) -> bool:
            return last_readers().get(name, 0) > turn

        path = Path(self._located, self._refusals, scope)
        with self._budget.body(len(nodes)):
            for turn, i in enumerate(order):
                path.step(nodes[i], scope.span(nodes[i], i), functools.partial(is_read_after, turn))
            path.finish(outputs.__contains__)

    def _located(
        self, node: onnx.NodeProto, scope: Scope, span: NodeSpan
    ) -> Sequence[Value | None]:
        results: Sequence[Value | None] = [None] * len(node.output)
        with self._refusals.at(span), located_at(span):
            try:
                results = self._node(scope.resolved(node), scope, span)
            except ModelError as error:
                cause = str(error).removeprefix(f"{span}: ")
                raise ModelError(f"{span}: {cause}") from None
        return results

    def _node(self, node: onnx.NodeProto, scope: Scope, span: NodeSpan) -> Sequence[Value | None]:
        trace_meanings(node, scope.meanings)
        if is_cast_of_strings(node, scope.meanings):
            return _inputs(node, scope)
        if local := self._functions.get((node.domain, node.op_type, node.overload)):
            return self._inline(local, node, scope, span, standard=False)
        opset = _opset(node, scope)
        schema = find_schema(node, opset)
        names = [attribute.name for attribute in node.attribute]
        if convert := find_converter(domain_of(node.domain), node.op_type, opset):
            _refuse_attributes(node, convert.unknown_attributes(names))
            attributes = {a.name: self._attribute(a, scope, span) for a in node.attribute}
            inputs, count = _inputs(node, scope), _output_count(node, schema)
            with converting(node, schema, inputs, span):
                build = functools.partial(convert, attributes=attributes, outputs=count)
                is_control = any(isinstance(value, Subgraph) for value in attributes.values())
                return node_results(build, inputs, span, can_retry=not is_control)
        if schema is None or not has_body(schema):
            raise UnsupportedError(f"the operator {operator_name(node)} is not supported")
        _refuse_attributes(node, [name for name in names if name not in schema.attributes])
        tensors = [None if x is None else as_tensor(x) for x in _inputs(node, scope)]
        body = standard_body(schema, node, tensors, opset)
        return self._inline(body, node, scope, span, standard=True)

    def _inline(
        self,
        body: onnx.FunctionProto,
        node: onnx.NodeProto,
        caller: Scope,
        span: NodeSpan,
        *,
        standard: bool,
    ) -> list[Value | None]:
        if len(_given(node.input)) > len(body.input) or len(_given(node.output)) > len(body.output):
            raise ModelError(f"it has more inputs or outputs than the function {body.name}")
        given = {own: name for own, name in zip(body.input, node.input, strict=False) if name}
        scope = Scope(
            {**caller.opsets, **opsets_of(body.opset_import)},
            absent=frozenset(body.input).difference(given),
            attributes={a.name: a for a in (*body.attribute_proto, *node.attribute)},
            callers=(*caller.callers, span),
            standard=standard,
        )
        for own, name in given.items():
            scope.values[own] = None
            with self._refusals.at(span):
                scope.values[own] = caller[name]
        self._nodes(body.node, scope, list(body.output))
        refuse_leaving(body.output, scope.meanings)
        # A body that is made for one node leaves out the outputs that the node does.
        skips = standard and len(body.output) < len(node.output)
        names = iter(body.output)
        owns = [next(names, "") if name or not skips else "" for name in node.output]
        return [scope[own] if name else None for own, name in zip(owns, node.output, strict=True)]

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope, span: NodeSpan) -> Any:
        def plain(value: object) -> object:
            match value:
                case [int() | float(), *_]:  # A forest has millions.
                    return tuple(value)
                case [bytes(), *_]:
                    return tuple(map(functools.cache(decoded), value))
                case list():
                    return tuple(map(plain, value))
                case onnx.TensorProto():
                    return self.file.array(value)
                case onnx.SparseTensorProto():
                    return self.file.dense(value)
                case onnx.GraphProto():
                    return Subgraph(value, scope.inside(span, attribute.name), self)
                case bytes():
                    return decoded(value)
            return value

        return plain(onnx.helper.get_attribute_value(attribute))


def _opset(node: onnx.NodeProto, scope: Scope) -> int:
    """The version of a domain. As in ONNX Runtime, one that is not imported is at its newest."""
    domain, newest = domain_of(node.domain), onnx.defs.onnx_opset_version()
    if not scope.opsets:
        raise ModelError(f"the model imports no opset for {operator_name(node)}")
    opset = scope.opsets.get(domain, newest)
    if domain or OLDEST_OPSET <= opset <= newest:
        return opset
    # An older opset will do for an operator that had not changed by the oldest that is supported.
    is_known = opset < OLDEST_OPSET and onnx.defs.has(node.op_type, OLDEST_OPSET)
    if is_known and onnx.defs.get_schema(node.op_type, OLDEST_OPSET).since_version <= opset:
        return OLDEST_OPSET
    raise UnsupportedError(f"opset {opset} is outside {OLDEST_OPSET} to {newest}")


def _refuse_attributes(node: onnx.NodeProto, unknown: Sequence[str]) -> None:
    if unknown:
        name = operator_name(node)
        raise UnsupportedError(f"the attribute {unknown[0]!r} of {name} is not supported")


def _inputs(node: onnx.NodeProto, scope: Scope) -> list[Value | None]:
    return [scope[name] if name else None for name in _given(node.input)]


def _output_count(node: onnx.NodeProto, schema: onnx.defs.OpSchema | None) -> int:
    """How many outputs a node has.

    Trailing ones with no name are left out if they are optional, but count if they are variadic.
    """
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    is_variadic = schema is not None and any(each.option == variadic for each in schema.outputs)
    return len(node.output if is_variadic else _given(node.output))


def _given(names: Sequence[str]) -> Sequence[str]:
    """`names` without the empty ones at the end, which stand for what is left out."""
    return names[: max((i + 1 for i, name in enumerate(names) if name), default=0)]
