"""The region analysis: what each marked region holds, takes and gives."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ferrule.core import children
from ferrule.errors import IRError
from ferrule.ir import Call, Constant, Expr, Function, ScalarType, post_order
from ferrule.ops.marks import FERRULE
from ferrule.passes.analysis.dataflow import predecessors
from ferrule.passes.partition.placement import Placement, RegionId, producer

Unit: TypeAlias = RegionId | Expr
"""What runs as one: a backend's region, or a value that is in none."""


@dataclass(frozen=True, eq=False)
class Region:
    """Calls that one backend runs together. All its values are those of the graph without marks.

    Attributes:
        backend: The backend's name.
        calls: Each after those that it uses.
        inputs: The tensors that they take from outside, once each, apart from constants.
        outputs: The tensors that are used outside, once each.
    """

    backend: str
    calls: tuple[Call, ...]
    inputs: tuple[Expr, ...]
    outputs: tuple[Expr, ...]


def find_regions(function: Function) -> list[Region]:
    """The regions that a function's marks give to outside backends, in an order to run them in.

    Raises `IRError` if the marks are not balanced, or if a region needs its own result.
    """
    placement = offloaded_only(Placement.of(function))
    regions = regions_of(placement)
    order = schedule(placement, predecessors(placement.body))
    return [regions[unit] for unit in order if isinstance(unit, RegionId)]


def offloaded_only(placement: Placement) -> Placement:
    """`placement` without Ferrule's regions, whose calls need not run together."""
    places = {call: place for call, place in placement.places.items() if place.backend != FERRULE}
    return Placement(placement.body, places)


def regions_of(placement: Placement) -> dict[RegionId, Region]:
    """The region at each place."""
    nodes = post_order(placement.body, within=Expr)
    members: dict[RegionId, list[Expr]] = {}
    inputs: dict[RegionId, dict[Expr, None]] = {place: {} for place in placement.places.values()}
    escaping = {placement.body}
    for node in nodes:
        if place := placement.place_of(node):
            members.setdefault(place, []).append(node)
        for operand in children(node, Expr):
            if placement.place_of(operand) != place:
                escaping.add(operand)
                if place and not isinstance(operand, Constant) and is_tensor(operand):
                    inputs[place][operand] = None
    return {
        place: Region(
            place.backend,
            tuple(value for value in values if isinstance(value, Call)),
            tuple(inputs[place]),
            tuple(value for value in values if value in escaping),
        )
        for place, values in members.items()
    }


def is_tensor(operand: Expr) -> bool:
    """Whether a call's operand is data, rather than a size or a number."""
    return not isinstance(operand.type, ScalarType)


def schedule(placement: Placement, before: Mapping[Expr, Sequence[Expr]]) -> dict[Unit, list[Unit]]:
    """The units in an order to run them in, each with the units that it waits for.

    `before` gives, for each single value, the values that it waits for.
    """

    def unit_of(value: Expr) -> Unit:
        return placement.place_of(value) or producer(value)

    waits: dict[Unit, list[Unit]] = {}
    for value, earlier in before.items():
        unit = unit_of(value)
        waits.setdefault(unit, []).extend(u for u in map(unit_of, earlier) if u != unit)
    try:
        return {unit: waits[unit] for unit in graphlib.TopologicalSorter(waits).static_order()}
    except graphlib.CycleError as error:
        place = next(unit for unit in error.args[1] if isinstance(unit, RegionId))
        first = regions_of(placement)[place].calls[0]
        raise IRError(
            f"the region of {place.backend!r} that starts with {first.op.name} (at {first.span})"
            " takes a value that is computed outside it from one of its own results"
        ) from None
