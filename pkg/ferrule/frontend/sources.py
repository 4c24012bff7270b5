"""A model of any kind as the module to compile, under all that the user has chosen for it."""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.errors import UnsupportedError
from ferrule.frontend.onnx.building.eviction import without_eviction
from ferrule.frontend.onnx.building.inputs import fed_inputs
from ferrule.frontend.onnx.building.pruning import with_outputs
from ferrule.frontend.onnx.importer import import_file
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.ir import MAIN, Function, Module
from ferrule.passes.analysis.dataflow import result_names
from ferrule.passes.options.outputs import Outputs, indexed_outputs, keeping, output_indices
from ferrule.passes.options.specialization import Dims, Params, Shapes, specialize
from ferrule.passes.options.state import StateChoice, no_state_found, state_pairs, with_state
from ferrule.runtime.state import State


def opened(source: OnnxSource | Module) -> OnnxFile | Module:
    """A module as it is, or else the ONNX model that `source` stands for."""
    return source if isinstance(source, Module) else OnnxFile.read(source)


@dataclass(frozen=True)
class Choices:
    """The options of `ferrule.compile` that decide a model's interface."""

    dims: Dims
    shapes: Shapes
    params: Params
    outputs: Outputs | None = None
    state: StateChoice = None

    def apply(self, source: OnnxFile | Module, *, tied: bool = False) -> tuple[Module, State]:
        """The module, and the state that it carries. `tied` is as for `import_file`."""
        if self.outputs is None and self.state is None:
            return self._specialized(source, tied=tied), State()
        inputs, outputs = self._names(source)
        pairs = state_pairs(self.state, inputs, outputs)
        indices = {} if self.outputs is None else output_indices(self.outputs)
        names = [*indices, *pairs.values()]
        if self.outputs is not None:
            source = (
                keeping(source, names)
                if isinstance(source, Module)
                else with_outputs(source, names)
            )
        if isinstance(source, OnnxFile):
            source = without_eviction(source, pairs)
        module = self._specialized(source, tied=tied)
        if self.state == "auto" and not pairs:
            raise no_state_found(module)
        if pairs and not module.vocabulary.is_empty:
            raise UnsupportedError("`state` needs inputs and outputs that are tensors of numbers")
        return with_state(indexed_outputs(module, list(indices.values())), pairs)

    def _specialized(self, source: OnnxFile | Module, *, tied: bool) -> Module:
        if isinstance(source, Module):
            return specialize(source, self.dims, self.shapes, self.params)
        return import_file(source, self.dims, self.shapes, self.params, tied=tied)

    def _names(self, source: OnnxFile | Module) -> tuple[list[str], list[str]]:
        """The names of the inputs that stay open, and those of the outputs."""
        if isinstance(source, OnnxFile):
            inputs = [info.name for info in fed_inputs(source.model.graph)]
            outputs = [info.name for info in source.model.graph.output]
        elif isinstance(main := source[MAIN], Function):
            inputs, outputs = [param.name for param in main.params], list(result_names(main))
        else:
            raise UnsupportedError("`outputs` and `state` need a module whose main is a graph")
        return [name for name in inputs if name not in self.params], outputs
