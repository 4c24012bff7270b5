"""Merging the regions of each backend."""

from __future__ import annotations

from ferrule.ir import Function, Module
from ferrule.ops.marks import FERRULE
from ferrule.passes.analysis.dataflow import predecessors
from ferrule.passes.partition.placement import Placement, RegionId
from ferrule.passes.partition.regions import Unit, offloaded_only, schedule


def merge_regions(module: Module) -> Module:
    """Merges each backend's regions as far as is possible without making a cycle.

    A region's level is the most times that a path to it leaves its backend. No path leaves and
    comes back on one level, so each level can be one region, and there is always such a path from
    a level to the next, so there can be no fewer. Backends take turns, each seeing the regions of
    the others as single nodes. The time is that of one walk of the graph for each backend.
    """
    return module.map(Function, _merge)


def _merge(function: Function) -> Function:
    given = Placement.of(function)
    if not given.places:
        return function
    before = predecessors(given.body)
    places = dict(offloaded_only(given).places)
    # Ferrule is last, since its regions are only notation and must not stand in another's way.
    for backend in (*dict.fromkeys(place.backend for place in places.values()), FERRULE):
        units = {c: places.get(c, c) for c, p in given.places.items() if p.backend == backend}
        levels = _levels(schedule(Placement(given.body, places), before), set(units.values()))
        places.update({call: RegionId(backend, levels[unit]) for call, unit in units.items()})
    return Placement(given.body, places).write(function)


def _levels(waits: dict[Unit, list[Unit]], own: set[Unit]) -> dict[Unit, int]:
    levels: dict[Unit, int] = {}
    for unit, earlier in waits.items():
        levels[unit] = max((levels[e] + (e in own and unit not in own) for e in earlier), default=0)
    return levels
