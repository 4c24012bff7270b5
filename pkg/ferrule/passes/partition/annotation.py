"""Giving each call to a backend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ferrule.backends import Backend
from ferrule.backends.discovery import resolve
from ferrule.ir import Call, Function, GlobalVar, LoopFunction, Module
from ferrule.ops.marks import FERRULE
from ferrule.passes.analysis.dataflow import tensor_calls
from ferrule.passes.partition.placement import Placement, RegionId, is_placeable


def annotate(module: Module, backends: Iterable[str | Backend]) -> Module:
    """Makes each call a region of the first backend that accepts it, or else of Ferrule's.

    Calls that are in a region already stay there, and a composite goes to the backend whose it is.
    """
    chosen, functions = resolve(backends), module.functions

    def run(function: Function) -> Function:
        placement = Placement.of(function)
        places = dict(placement.places)
        for call in tensor_calls(placement.body):
            if call not in places and is_placeable(call):
                places[call] = RegionId(_owner(call, chosen, functions), len(places))
        if len(places) == len(placement.places):
            return function
        return Placement(placement.body, places).write(function)

    return module.map(Function, run)


def _owner(
    call: Call, backends: Sequence[Backend], functions: Mapping[str, Function | LoopFunction]
) -> str:
    if not isinstance(call.op, GlobalVar):
        return next((b.name for b in backends if b.declines(call) is None), FERRULE)
    callee = functions.get(call.op.name)
    if isinstance(callee, Function) and callee.backend and callee.composite:
        return callee.backend
    return FERRULE
