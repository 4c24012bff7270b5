"""Moving calls into a function of their own."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.core import free_variables, map_children
from ferrule.ir import (
    Call,
    Expr,
    Function,
    GlobalVar,
    LoopFunction,
    Module,
    Returns,
    Symbol,
    TupleItem,
    Var,
    pack,
    unpack,
)
from ferrule.ir.names import Namer, identifier
from ferrule.ir.spans import merge_spans
from ferrule.passes.analysis.dataflow import predecessors
from ferrule.passes.partition.placement import Placement, RegionId, region_numbers
from ferrule.passes.partition.regions import offloaded_only, regions_of, schedule


def partition_regions(module: Module) -> Module:
    """Makes each marked region a function that is tagged with its backend, and drops all marks.

    The function holds the region's constants. It gives one output bare, and several as a tuple.
    """
    namer = Namer(module.functions)
    functions: dict[str, Function | LoopFunction] = {}
    for name, function in module.definitions:
        if isinstance(function, Function) and function.backend is None:
            function, regions = _partition(function, module.name, name, namer)
            functions.update(regions)
        functions[name] = function
    return module.with_functions(functions)


def outline(calls: Sequence[Call], inputs: Sequence[Expr], outputs: Sequence[Expr]) -> Function:
    """The function that computes `outputs` from `inputs` by `calls`, over their open sizes."""
    params = tuple(
        Var(value.name if isinstance(value, Var) else "x", value.type) for value in inputs
    )
    inner: dict[Expr, Expr] = dict(zip(inputs, params, strict=True))

    def moved(value: Expr) -> Expr:
        if value not in inner and isinstance(value, TupleItem):
            inner[value] = TupleItem(inner[value.source], value.position)
        return inner.get(value, value)

    for call in calls:
        inner[call] = map_children(call, moved, within=Expr)
    body = pack([moved(output) for output in outputs])
    mentioned = free_variables((*(param.type for param in params), body))
    return Function(tuple(var for var in mentioned if isinstance(var, Symbol)), params, body)


def call_outlined(
    name: str, function: Function, args: Sequence[Expr], calls: Sequence[Call]
) -> Call:
    """The call that stands where `calls` stood before they became `function`."""
    span = merge_spans(call.span for call in calls)
    return Call(GlobalVar(name), (*function.symbols, *args), Returns(function.body.type), span=span)


def _partition(
    function: Function, model: str, parent: str, namer: Namer
) -> tuple[Function, dict[str, Function]]:
    placement = offloaded_only(Placement.of(function))
    regions, numbers = regions_of(placement), region_numbers()
    outlined: dict[str, Function] = {}
    new: dict[Expr, Expr] = {}

    def rebuilt(value: Expr) -> Expr:
        if value not in new:
            assert isinstance(value, TupleItem)
            new[value] = map_children(value, new.__getitem__, within=Expr)
        return new[value]

    for unit in schedule(placement, predecessors(placement.body)):
        if not isinstance(unit, RegionId):
            new[unit] = map_children(unit, rebuilt, within=Expr)
            continue
        region = regions[unit]
        words = f"{model} {region.backend} {parent} {next(numbers[region.backend])}"
        name = namer.fresh(identifier(words, "model"))
        callee = outline(region.calls, region.inputs, region.outputs)
        outlined[name] = callee.replace(backend=region.backend)
        call = call_outlined(name, callee, [rebuilt(x) for x in region.inputs], region.calls)
        new.update(zip(region.outputs, unpack(call), strict=True))
    body = rebuilt(placement.body)
    return function if body is function.body else function.replace(body=body), outlined
