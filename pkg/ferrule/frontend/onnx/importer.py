"""Turning an ONNX model into a module."""

from __future__ import annotations

from typing import Literal

from ferrule.errors import InputError, ModelError, own_ir
from ferrule.frontend.onnx.building.draws import numbering_draws
from ferrule.frontend.onnx.building.graphs import GraphImporter, Scope, opsets_of
from ferrule.frontend.onnx.building.inputs import (
    Dims,
    Params,
    Shapes,
    check_dims,
    declare_inputs,
    fed_inputs,
    open_dimensions,
)
from ferrule.frontend.onnx.building.late_sizes import LateSizes
from ferrule.frontend.onnx.building.outlining import Outliner
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.building.symbolic import Evaluator
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.ir import MAIN, Module, Var, constant, function, located_at, pack
from ferrule.passes import eliminate_dead_code

Initializers = Literal["constants", "parameters"]


def from_onnx(
    source: OnnxSource,
    *,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    params: Params | None = None,
    initializers: Initializers = "constants",
) -> Module:
    """Imports an ONNX model. `dims`, `shapes` and `params` are those of `ferrule.compile`.

    With `initializers="parameters"`, the graph's initializers follow its inputs as parameters,
    under their own names. Those that a shape or an axis depends on stay constant.
    """
    if initializers not in ("constants", "parameters"):
        raise InputError(f"initializers must be 'constants' or 'parameters', got {initializers!r}")
    return import_file(OnnxFile.read(source), dims or {}, shapes or {}, params or {}, initializers)


@own_ir()
@numbering_draws()
def import_file(
    file: OnnxFile,
    dims: Dims,
    shapes: Shapes,
    params: Params,
    initializers: Initializers = "constants",
) -> Module:
    """`from_onnx`, for a model that has been read."""
    graph, refusals, evaluator = file.model.graph, Refusals(), Evaluator()
    if not graph.output:
        raise ModelError("the model has no outputs")
    scope = Scope(opsets_of(file.model.opset_import))
    fed, outliner = fed_inputs(graph, params), Outliner()
    dimensions = open_dimensions(fed, shapes)
    late = LateSizes(dims, dimensions)
    with located_at(None), evaluator.active(), outliner.active(), late.function() as frame:
        scope.values.update(declare_inputs(fed, dims, shapes, params, refusals))
        for tensor in graph.initializer:
            if tensor.name not in params:
                scope.values[tensor.name] = None
                with refusals.at(f"initializer {tensor.name}"):
                    data = constant(file.initializer(tensor), copy=False)
                    is_open = initializers == "parameters"
                    scope.values[tensor.name] = (
                        evaluator.parameter(tensor.name, data) if is_open else data
                    )
        declared = [value for value in scope.values.values() if isinstance(value, Var)]
        GraphImporter(file, refusals).graph(graph, scope)
        check_dims(dims, [*dimensions, *late.names])
        refusals.raise_any()
        results = pack([scope[info.name] for info in graph.output])
        body = evaluator.with_pinned(evaluator(frame.body(results)))
    variables = [variable for variable in declared if variable not in evaluator.pinned]
    main = function(variables, body, [info.name for info in graph.output])
    main = main.replace(requires=tuple(frame.checks))
    open_names = {variable.name for variable in variables}
    fixed = tuple(info.name for info in graph.input if info.name not in open_names)
    functions = (*outliner.functions.items(), (MAIN, main))
    return eliminate_dead_code(Module(functions, file.name or "model", fixed))
