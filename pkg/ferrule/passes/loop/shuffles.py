"""Loading lanes that lie near each other, in any fixed pattern, as whole vectors and shuffles.

This is what vectorises a stride of 2 or -1, a repeated element, or the interleaving of two rows.
"""

from __future__ import annotations

from dataclasses import dataclass

from ferrule.arith import Analyzer
from ferrule.ir import Dim, Expr, Load, Var, as_dim, as_expr, boolean, post_order, substitute
from ferrule.kernels.instructions import constant_lanes, shuffle
from ferrule.rewrite import PassContext

_MOST_LOADS = 4
"""Beyond so many, loading each lane by itself is as quick."""


@dataclass
class _Run:
    """Lanes whose indices are a fixed distance from `base`."""

    base: Expr
    offsets: dict[int, int]


def shuffled_load(
    analyzer: Analyzer, load: Load, var: Var, lanes: int, count: Expr | None
) -> Expr | None:
    """`load` at each value of `var`, if a few vectors hold all of those elements.

    Nothing is read outside the range of elements that the lanes span.
    """
    fits = lanes * load.dtype.bytes <= PassContext.current().target.vector_bytes
    used = lanes if count is None else as_dim(count)
    if not fits or load.dtype is boolean or not isinstance(used, int) or not 1 < used <= lanes:
        return None
    runs = _runs(analyzer, load.index, var, used)
    pieces = [(run, start) for run in runs for start in _starts(run, lanes)]
    if not 0 < len(pieces) <= min(_MOST_LOADS, used // 2):
        return None
    apart = _without_clashes(runs[0], lanes) if len(pieces) > 2 and len(runs) == 1 else {}
    if 0 < len(apart) <= len(pieces):
        return _blended(analyzer, load, runs[0], apart, lanes)
    vector: Expr | None = None
    positions = [0] * lanes
    for number, (run, start) in enumerate(pieces):
        length = max(run.offsets.values()) + 1 - start
        first = analyzer.simplify(run.base + start)
        piece = Load(load.buffer, first, lanes, as_expr(length) if length < lanes else None)
        for lane, offset in run.offsets.items():
            if start <= offset < start + lanes:
                positions[lane] = offset - start + (lanes if number else 0)
        if vector is None and len(pieces) > 1:
            vector = piece
        else:
            vector = shuffle(piece if vector is None else vector, piece, constant_lanes(positions))
            positions = list(range(lanes))
    return vector


def _without_clashes(run: _Run, lanes: int) -> dict[int, list[int]]:
    """Whole vectors by their starts, each with its offsets, of which no two share a lane."""
    left = sorted(set(run.offsets.values()))
    first, last = left[0], left[-1] + 1 - lanes
    taken: set[int] = set()
    pieces: dict[int, list[int]] = {}
    while left:
        starts = range(min(left[0], last), max(left[0] - lanes, first - 1), -1)
        choices = {
            start: [at for at in left if at < start + lanes and at - start not in taken]
            for start in starts
            if left[0] - start not in taken
        }
        if not choices:
            return {}
        start, offsets = max(choices.items(), key=lambda choice: len(choice[1]))
        pieces[start], left = offsets, [at for at in left if at not in offsets]
        taken.update(at - start for at in offsets)
    return pieces


def _blended(
    analyzer: Analyzer, load: Load, run: _Run, pieces: dict[int, list[int]], lanes: int
) -> Expr:
    """Merges the pieces in place, which is cheap, and then moves all lanes at once."""
    vector: Expr | None = None
    for start, offsets in pieces.items():
        piece = Load(load.buffer, analyzer.simplify(run.base + start), lanes)
        chosen = [i + lanes if start + i in offsets else i for i in range(lanes)]
        vector = piece if vector is None else shuffle(vector, piece, constant_lanes(chosen))
    assert vector is not None
    places = {at: at - start for start, offsets in pieces.items() for at in offsets}
    order = [places[run.offsets[i]] if i in run.offsets else 0 for i in range(lanes)]
    return shuffle(vector, vector, constant_lanes(order))


def _runs(analyzer: Analyzer, at: Expr, var: Var, lanes: int) -> list[_Run]:
    """The lanes in groups, or none if they are scattered."""
    stride = analyzer.stride(at, var)
    if isinstance(stride, int):
        first = substitute(at, {var: as_expr(0)})
        return [_Run(first, {lane: lane * stride for lane in range(lanes)})]
    loads = [node for node in post_order(at, within=Expr) if isinstance(node, Load)]
    if stride is not None or var in post_order(tuple(loads), within=Expr):
        return []
    runs: list[_Run] = []
    for lane in range(lanes):
        own = substitute(at, {var: as_expr(lane)})
        for run in runs:
            distance: Dim = analyzer.dim(own - run.base)
            if isinstance(distance, int) and abs(distance) < _MOST_LOADS * lanes:
                run.offsets[lane] = distance
                break
        else:
            if len(runs) == _MOST_LOADS:
                return []
            runs.append(_Run(own, {lane: 0}))
    return runs


def _starts(run: _Run, lanes: int) -> list[int]:
    """Where the fewest vectors that cover a run start. The last overlaps, so as to be whole."""
    offsets = sorted(run.offsets.values())
    starts = offsets[:1]
    for offset in offsets:
        if offset >= starts[-1] + lanes:
            starts.append(min(offset, offsets[-1] + 1 - lanes))
    return starts
