"""Packing blocks of memory with known lifetimes into one arena."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.arith import Analyzer, estimate, simplify
from ferrule.arith.sizes import derived_size
from ferrule.core import StructuralKey
from ferrule.ir import Array, Dim, Expr, as_expr, post_order
from ferrule.ir import elementwise as ew

_LONGEST_UNNAMED = 24
"""The most nodes in a size's expression before it is given a name."""
_MOST_COMPARED = 4
"""A size that one of the few largest is not sure to exceed is left for the run to compare."""


@dataclass(frozen=True, eq=False)
class Request:
    """`size` bytes that are needed from step `first` to step `last`, inclusive."""

    size: Dim
    first: int
    last: int

    @property
    def steps(self) -> range:
        """The steps at which it is live."""
        return range(self.first, self.last + 1)

    @property
    def live(self) -> slice:
        """Those steps, as an index."""
        return slice(self.first, self.last + 1)


@dataclass(frozen=True)
class Offset:
    """Where a block lies in the arena: `multiple` units past `start`.

    It is kept in these parts since many blocks share `start` and `unit`, which may be open sizes.
    """

    start: Dim
    unit: Dim = 1
    multiple: int = 0

    @property
    def in_bytes(self) -> Dim:
        """The offset in bytes."""
        return self.start + self.unit * self.multiple


def pack(requests: Sequence[Request]) -> tuple[dict[Request, Offset], Dim]:
    """A place for each request, such that no two that are live at once overlap, and the total.

    Open sizes can't be compared, but multiples of one open size can. So each such family is packed
    like fixed sizes, and then whole families take turns above those.
    """
    fixed = _pack_fixed({r: r.size for r in requests if isinstance(r.size, int)})
    places = {request: Offset(span.start) for request, span in fixed.items()}
    tops = _tops(fixed, requests)

    rest = [request for request in requests if request not in fixed]
    crowd = _by_step(rest, len(rest))
    for request in rest:
        crowd[request.live] += 1
    ends: list[Dim] = []
    for request in rest:
        # Scratch for each thread is often all that is open, and need only clear what is live.
        if crowd[request.live].max() == 1:
            places[request] = Offset(int(tops[request.live].max()))
            ends.append(places[request].start + request.size)

    families = _families(request for request in rest if request not in places)

    def stack(wholes: Iterable[Request], start: Dim) -> Dim:
        for members in take_turns(wholes):
            for whole in members:
                unit, spans = families[whole]
                places.update((r, Offset(start, unit, span.start)) for r, span in spans.items())
            start = _short("region", simplify(start + _largest(whole.size for whole in members)))
        return start

    start: Dim = int(tops.max())
    if families:
        # The largest family goes last, so that others can use its upper half while that is idle.
        largest = max(families, key=lambda whole: estimate(whole.size))
        unit, spans = families[largest]
        heights = _tops(spans, requests)
        half = int(heights.max()) // 2
        beneath = {w: int(heights[w.live].max()) for w in families if w is not largest}
        guests = {whole: height for whole, height in beneath.items() if height <= half}
        start = stack((whole for whole in beneath if whole not in guests), start)
        ends.append(stack([largest], start))
        ends.append(stack(guests, simplify(start + unit * max(guests.values(), default=0))))
    return places, _largest([start, *ends])


def _tops(spans: Mapping[Request, range], everyone: Iterable[Request]) -> Array:
    """For each step of the requests in `everyone`, the end of the highest block that is live."""
    tops = _by_step(everyone, max((span.stop for span in spans.values()), default=0))
    for request, span in spans.items():
        tops[request.live] = np.maximum(tops[request.live], span.stop)
    return tops


def _largest(sizes: Iterable[Dim]) -> Dim:
    analyzer, kept = Analyzer(), list[Dim]()
    for size in sorted(map(analyzer.dim, sizes), key=lambda size: -estimate(size)):
        if not any(analyzer.can_prove(as_expr(size) <= other) for other in kept[:_MOST_COMPARED]):
            kept.append(size)
    return functools.reduce(lambda a, b: _short("room", analyzer.dim(ew.maximum(a, b))), kept)


def _short(name: str, size: Dim) -> Dim:
    """`size`, under a name if it is long, so that the sizes built on it stay short."""
    is_long = isinstance(size, Expr) and len(post_order(size, within=Expr)) > _LONGEST_UNNAMED
    return derived_size(name, as_expr(size)) if is_long else size


def _families(requests: Iterable[Request]) -> dict[Request, tuple[Dim, dict[Request, range]]]:
    """Groups requests whose sizes are multiples of one open size, and packs each group.

    Maps a request for each whole group to that unit, and to the range of units of each member.
    """
    analyzer, by_unit = Analyzer(), defaultdict[StructuralKey, dict[Request, int]](dict)
    for request in requests:
        factor = analyzer.common_factor(request.size)
        by_unit[StructuralKey(analyzer.dim(request.size // factor))][request] = factor
    families = {}
    for key, factors in by_unit.items():
        spans = _pack_fixed(factors)
        size = analyzer.dim(key.value * _height(spans))
        whole = Request(size, min(r.first for r in spans), max(r.last for r in spans))
        families[whole] = key.value, spans
    return families


def _pack_fixed(sizes: Mapping[Request, int]) -> dict[Request, range]:
    """Packs blocks of fixed size by first fit, in whichever of three orders takes least room."""
    if len(sizes) <= 1:
        return {request: range(size) for request, size in sizes.items()}
    load = _by_step(sizes, sum(sizes.values()))
    for request, size in sizes.items():
        load[request.live] += size
    orders = (
        lambda r: (-sizes[r], 0),
        lambda r: (-load[r.live].max(), -sizes[r]),
        lambda r: (r.first, -sizes[r]),
    )
    tries, least = [], load.max()
    for key in orders:
        tries.append(_first_fit({r: sizes[r] for r in sorted(sizes, key=key)}))
        if _height(tries[-1]) == least:
            break
    return min(tries, key=_height)


def _height(spans: Mapping[Request, range]) -> int:
    return max(span.stop for span in spans.values())


def _first_fit(sizes: Mapping[Request, int]) -> dict[Request, range]:
    firsts, lasts = np.array([(request.first, request.last) for request in sizes]).T
    starts: Array = np.zeros(len(sizes), _dtype_for(sum(sizes.values())))
    stops = np.zeros_like(starts)
    spans = {}
    for n, (request, size) in enumerate(sizes.items()):
        (live,) = np.nonzero((firsts[:n] <= request.last) & (lasts[:n] >= request.first))
        live = live[starts[live].argsort(kind="stable")]
        floors = np.maximum.accumulate(np.append(0, stops[live]))
        fits = np.append(floors[:-1] + size <= starts[live], True)
        offset = int(floors[fits.argmax()])
        starts[n], stops[n], spans[request] = offset, offset + size, range(offset, offset + size)
    return spans


def _by_step(requests: Iterable[Request], most: int) -> Array:
    """An array with a zero for each step, of a dtype that can count up to `most`."""
    return np.zeros(max((request.last for request in requests), default=0) + 1, _dtype_for(most))


def _dtype_for(most: int) -> type:
    return np.int64 if most < 2**62 else object


def take_turns(requests: Iterable[Request]) -> list[list[Request]]:
    """Groups of requests, likely of like sizes, of which no two are live at once."""
    groups: list[list[Request]] = []
    busy: list[int] = []  # For each group, a bit for each step.
    for request in sorted(requests, key=lambda r: -estimate(r.size)):
        steps = (2 << request.last) - (1 << request.first)
        free = next((i for i, taken in enumerate(busy) if not taken & steps), len(busy))
        if free == len(busy):
            groups.append([])
            busy.append(0)
        groups[free].append(request)
        busy[free] |= steps
    return groups
