"""Turning an ONNX model into a module."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from ferrule.errors import InputError, ModelError, own_ir
from ferrule.frontend.onnx.building.containers.edges import ContainerInputs, flat_outputs
from ferrule.frontend.onnx.building.deduction import with_deduced_sizes
from ferrule.frontend.onnx.building.derived_sizes import SizeNames, size_names
from ferrule.frontend.onnx.building.draws import numbering_draws
from ferrule.frontend.onnx.building.frames import Frame, frame
from ferrule.frontend.onnx.building.graphs import GraphImporter
from ferrule.frontend.onnx.building.inputs import Inputs, fed_inputs
from ferrule.frontend.onnx.building.late_sizes import LateSizes, late_sizes
from ferrule.frontend.onnx.building.outlining import Outliner, outliner
from ferrule.frontend.onnx.building.refusals import Refusals
from ferrule.frontend.onnx.building.scopes import Scope, opsets_of
from ferrule.frontend.onnx.building.strings import StringTable, declared_strings, string_table
from ferrule.frontend.onnx.building.symbolic import Evaluator, evaluator
from ferrule.frontend.onnx.building.ties import Ties, throughout, ties
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.frontend.onnx.reading.provenance import provenance_of
from ferrule.ir import MAIN, Expr, Function, Module, Var, constant, function, located_at, pack
from ferrule.ir.sizes import Namesake
from ferrule.passes import eliminate_dead_code
from ferrule.passes.options.specialization import Dims, Params, Shapes, check_names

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
    file = OnnxFile.read(source)
    return import_file(file, dims or {}, shapes or {}, params or {}, initializers, tied=True)


@own_ir()
@numbering_draws()
def import_file(
    file: OnnxFile,
    dims: Dims,
    shapes: Shapes,
    params: Params,
    initializers: Initializers = "constants",
    *,
    tied: bool = False,
) -> Module:
    """`from_onnx`, for a model that has been read.

    With `tied`, each name of an axis is one symbol, as those who give sizes by name need. Without
    it, axes of one name have one symbol only if a node relies on that.
    """
    graph, refusals = file.model.graph, Refusals()
    if not graph.output:
        raise ModelError("the model has no outputs")
    containers = ContainerInputs(fed_inputs(graph, params), shapes, params, refusals)
    inputs = Inputs(containers.infos, dims, containers.shapes, params, refusals)
    if not tied:
        inputs.untie()
    scope = Scope(opsets_of(file.model.opset_import), meanings=declared_strings(graph))
    scope.values.update(inputs.values)
    with (
        located_at(None),
        evaluator.being(Evaluator()),
        outliner.being(Outliner()) as bodies,
        late_sizes.being(LateSizes(dims, inputs.dimensions)) as late,
        size_names.being(SizeNames(inputs.dimensions)),
        ties.being(Ties(inputs.axes)),
        frame.being(Frame()),
        string_table.being(StringTable()) as strings,
    ):
        for tensor in graph.initializer:
            if tensor.name not in params:
                scope.values[tensor.name] = None
                with refusals.at(f"initializer {tensor.name}"):
                    data = constant(strings.numeric(file.initializer(tensor)), copy=False)
                    is_open = initializers == "parameters" and tensor.name not in scope.meanings
                    scope.values[tensor.name] = (
                        evaluator().parameter(tensor.name, data) if is_open else data
                    )
        declared = [value for value in scope.values.values() if isinstance(value, Var)]
        declared.sort(key=lambda x: x.name in containers.parts)
        scope.values.update(containers.values(inputs.values))
        GraphImporter(file, refusals).graph(graph, scope)
        check_names("dims", dims, "open dimension", [*inputs.dimensions, *late.names])
        refusals.raise_any()
        outputs, given = flat_outputs([(info.name, scope[info.name]) for info in graph.output])
        main = _main(declared, outputs)
    open_names = {param.name for param in main.params}
    fixed = tuple(info.name for info in graph.input if info.name not in open_names)
    functions = (*bodies.functions.items(), (MAIN, main))
    edges = [*(param.name for param in main.params), *main.result_names]
    vocabulary = strings.vocabulary(scope.meanings, edges)
    vocabulary = vocabulary.replace(containers=(*containers.described(), *given))
    module = Module(functions, file.name or "model", fixed, vocabulary, provenance_of(file))
    return with_deduced_sizes(eliminate_dead_code(module))


def _main(declared: Sequence[Var], outputs: Sequence[tuple[str, Expr]]) -> Function:
    results = pack([value for _, value in outputs])
    body = evaluator().with_pinned(evaluator()(frame().body(results)))
    variables = tuple(variable for variable in declared if variable not in evaluator().pinned)
    # Tied axes now have one symbol, and the runtime compares those before anything else.
    variables, body, checks = throughout((variables, body, tuple(frame().checks)), frame())
    main = function(variables, body, [name for name, _ in outputs])
    symbols = sorted(main.symbols, key=lambda symbol: isinstance(symbol, Namesake))
    return main.replace(symbols=tuple(symbols), requires=checks)
