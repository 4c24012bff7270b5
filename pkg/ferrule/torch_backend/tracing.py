"""Exporting one of Dynamo's graphs, which takes weights and sizes as arguments, to ONNX."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from torch.fx import Graph, GraphModule, Node

from ferrule.frontend.onnx.reading.pytorch import export, located_model
from ferrule.torch_backend.results import Computed, example, plan_results

_STEP = re.compile(r"(?:\._(?:modules|parameters|buffers))?\['?([^\]']*)'?\]")
_ARITHMETIC = (operator.add, operator.sub, operator.mul, operator.truediv)
"""What the exporter can do with a float that it does not know."""


@dataclass(frozen=True)
class Exported:
    """A graph as an ONNX model, whose inputs are the tensors among the arguments.

    Attributes:
        updated: The arguments that the graph writes to. Their new values are the last outputs.
        fixed: Each open axis, as an argument and an axis, that the exporter gave one size.
    """

    model: onnx.ModelProto
    updated: tuple[int, ...]
    fixed: tuple[tuple[int, int], ...]


class Trace:
    """What Dynamo captured.

    Attributes:
        names: By position, those of the arguments that are tensors.
        weights: The positions of the parameters and buffers.
        numbers: The positions of the numbers that no shape gives, whose values an export holds.
        floats: The positions of Python's floats, which Dynamo passes as tensors.
        fixed_floats: Those of them that an export must hold the value of.
        results: How each result is made from a call's arguments and the model's outputs.
    """

    def __init__(self, module: GraphModule, examples: Sequence[Any]) -> None:
        self._module, self._inputs = module, module.graph.find_nodes(op="placeholder")
        values = list(map(example, self._inputs))
        tensors = {i: x for i, x in enumerate(values) if isinstance(x, torch.Tensor)}
        self.names = {i: str(self._inputs[i].name) for i in tensors}
        self.weights = [i for i in tensors if _is_weight(examples[i])]
        self._open_axes = {
            (i, axis): size.node.expr
            for i, x in tensors.items()
            for axis, size in enumerate(x.shape)
            if isinstance(size, torch.SymInt) and not size.node.expr.is_number
        }
        self._symbols = {
            i: x.node.expr for i, x in enumerate(values) if isinstance(x, torch.SymInt)
        }
        axes = {symbol: place for place, symbol in reversed(self._open_axes.items())}
        self._lengths = {i: axes[symbol] for i, symbol in self._symbols.items() if symbol in axes}
        self.numbers = [
            i
            for i, node in enumerate(self._inputs)
            if i not in tensors and i not in self._lengths and node.users
        ]
        self.floats = [i for i, x in tensors.items() if _is_float(self._inputs[i], x)]
        self.fixed_floats = [
            i
            for i in self.floats
            if any(
                x.target not in _ARITHMETIC for item in self._inputs[i].users for x in item.users
            )
        ]
        returned = module.graph.output_node().args[0]
        self.results, self._computed = plan_results(self._inputs, returned)

    def sizes(self, args: Sequence[Any]) -> dict[Any, int]:
        """The value of each of Dynamo's symbols."""
        return {symbol: args[i] for i, symbol in self._symbols.items()}

    def export(self, args: Sequence[Any], floats: Collection[int]) -> Exported:
        """The model for these numbers and `floats`, and for tensors of these or other sizes."""
        # Copies, as the exporter cannot write to one of two views of a tensor.
        tensors = tuple(
            args[i].detach() if i in self.weights else args[i].clone() for i in self.names
        )
        shapes = tuple(
            {axis: torch.export.Dim.AUTO for owner, axis in self._open_axes if owner == i} or None
            for i in self.names
        )
        program = export(self._functional(args, floats, ()), tensors, dynamic_shapes=shapes)
        signature = program.exported_program.graph_signature
        positions = dict(zip(signature.user_inputs, self.names, strict=True))
        updated = tuple(positions[name] for name in signature.user_inputs_to_mutate.values())
        if updated:  # The exporter has dropped the writes.
            program = export(
                self._functional(args, floats, updated), tensors, dynamic_shapes=shapes
            )
        for value, name in zip(program.model.graph.inputs, self.names.values(), strict=True):
            value.name = name
        model = located_model(program)
        declared = dict(zip(self.names, model.graph.input, strict=True))
        fixed = tuple(
            (i, axis)
            for i, axis in self._open_axes
            if declared[i].type.tensor_type.shape.dim[axis].HasField("dim_value")
        )
        return Exported(model, updated, fixed)

    def _functional(
        self, args: Sequence[Any], floats: Collection[int], updated: Collection[int]
    ) -> GraphModule:
        """The graph over tensors alone. It writes to copies of the `updated`, and returns those."""
        graph = Graph()
        tensors = {i: graph.placeholder(name) for i, name in self.names.items()}
        tensors |= {i: graph.call_method("clone", (tensors[i],)) for i in updated}
        values: dict[Node, Any] = dict(zip(self._inputs, args, strict=True))
        values |= {self._inputs[i]: node for i, node in tensors.items()}
        for i, (owner, axis) in self._lengths.items():
            values[self._inputs[i]] = graph.call_method("size", (tensors[owner], axis))
        values |= {item: args[i].item() for i in floats for item in self._inputs[i].users}
        for node in self._module.graph.nodes:
            if node not in values and node.op != "output":
                values[node] = graph.node_copy(node, values.__getitem__)
                values[node].meta = _location(node.meta)
        outputs = [
            graph.call_method("permute", (values[node], result.order))
            if isinstance(result, Computed) and result.is_permuted
            else values[node]
            for node, result in self._computed
        ]
        # A model needs an output, even if all the graph's results are views.
        nothing = graph.call_function(torch.zeros, (0,))
        graph.output((*outputs, *(tensors[i] for i in updated)) or (nothing,))
        return GraphModule(self._module, graph).eval()


def _is_weight(value: torch.Tensor) -> bool:
    """Dynamo marks the tensors that it reached through a module's attributes."""
    return isinstance(value, torch.nn.Parameter) or hasattr(value, "_dynamo_static_input_type")


def _is_float(node: Node, value: torch.Tensor) -> bool:
    is_unwrapped = all(user.target == "item" for user in node.users)
    return is_unwrapped and value.ndim == 0 and value.dtype is torch.float64


def _location(meta: Mapping[str, Any]) -> dict[str, Any]:
    """A node's stack and modules, with a path like `L['self']._modules['fc']` as `fc`."""
    modules = {
        key: (_STEP.sub(r".\1", path).removeprefix("L.").partition(".")[2], kind)
        for key, (path, kind) in meta.get("nn_module_stack", {}).items()
    }
    return {"stack_trace": meta.get("stack_trace"), "nn_module_stack": modules}
