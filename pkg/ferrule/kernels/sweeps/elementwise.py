"""The kernel that computes each element of its result on its own."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ferrule.arith import Analyzer, ceil_div, estimate, is_index, same, simplify, size_of, unflatten
from ferrule.ir import (
    INDEX,
    Call,
    Conditional,
    Dim,
    Expr,
    Literal,
    Load,
    Shape,
    Var,
    post_order,
)
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import chunk_length, chunks, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.transposition import transpose

_LONGEST_UNROLLED = 8
_LONGEST_SHUFFLED = 4
_CHUNK = 2048
"""Elements in one task: enough to hide its set-up, and few enough to balance."""
_PARTIAL_VECTOR = 16
"""About how many scalar instructions take as long as storing part of a vector."""


def copy(b: KernelBuilder, result: Result, source: Operand, *, at: Shape | None = None) -> None:
    """Computes all of `source` into `result`, or into the part that starts `at` a position."""
    shape = source.shape
    if 0 in shape:
        return
    most = _adjoining_axes(shape, result.shape)
    if (corner := at) is not None:
        result = result.viewed(shape, lambda at: tuple(map(sum, zip(at, corner, strict=True))))
    merged, contiguous = inner_axes(source, most)
    lanes, cost = b.vector(source.dtype).lanes, result.cost + _cost(source)
    if not contiguous and _copy_by_squares(b, result, source, most, (4 + cost) / lanes):
        return

    def move(position: Shape) -> None:
        result[position] = source[position]

    outer, inner = shape[: len(shape) - merged], shape[len(shape) - merged :]
    length = size_of(inner)
    cycles = min(estimate(length), _CHUNK) * ((2 + cost) / lanes + (not contiguous))
    is_cheap = isinstance(length, int) and length < lanes and length * cost <= _PARTIAL_VECTOR
    vectorized = not is_cheap and (contiguous or estimate(length) >= lanes // 2)
    if estimate(length) > 2 * _CHUNK:
        with tasks(b, (*outer, ceil_div(length, _CHUNK)), cycles) as (*row, chunk):
            with b.vectorized("i", chunk_length(length, chunk, _CHUNK)) as i:
                move((*row, *unflatten(chunk * _CHUNK + i, inner)))
    elif not contiguous and (period := _period(source, len(outer), lanes)):
        with _rows(b, outer, length, cycles) as first, b.loop("i", length // period) as i:
            with _scalar_loop(b, "j", period) as j:
                move((*first, *unflatten(i * period + j, inner)))
    else:
        with _rows(b, outer, length, cycles) as first:
            with b.vectorized("i", length) if vectorized else _scalar_loop(b, "i", length) as i:
                move((*first, *unflatten(i, inner)))


def _scalar_loop(b: KernelBuilder, name: str, length: Dim) -> AbstractContextManager[Var]:
    if isinstance(length, int) and length <= _LONGEST_UNROLLED:
        return b.unrolled(name, length)
    return b.loop(name, length)


@contextmanager
def _rows(b: KernelBuilder, shape: Shape, length: Dim, cycles_each: float) -> Iterator[Shape]:
    """A loop over rows of `length`. A task takes many short ones, and finds its place only once."""
    axis = max((axis for axis, size in enumerate(shape) if size != 1), default=None)
    if axis is None or not isinstance(length, int) or length > _CHUNK // 32:
        with tasks(b, shape, cycles_each) as position:
            yield position
        return
    count, each = chunks(shape[axis], _CHUNK // length)
    with tasks(b, (*shape[:axis], count), each * (cycles_each + 1)) as (*outer, chunk):
        with b.loop("row", chunk_length(shape[axis], chunk, each)) as row:
            yield (*outer, chunk * each + row, *[0] * (len(shape) - axis - 1))


def _adjoining_axes(part: Shape, whole: Shape) -> int:
    """How many of the last axes of a part of a tensor lie in one piece of memory."""
    pairs = enumerate(zip(reversed(part), reversed(whole), strict=True), 1)
    return next((count for count, (own, size) in pairs if not same(own, size)), len(part))


def _copy_by_squares(
    b: KernelBuilder, result: Result, source: Operand, most: int, cycles_each: float
) -> bool:
    """Copies if `source` is best read along another axis than its last, and says whether it did."""
    shape, lanes = source.shape, b.vector(source.dtype).lanes
    if lanes == 1:
        return False
    axis = max((a for a, size in enumerate(shape[:-1]) if _is_read_along(source, a)), default=None)
    if axis is None:
        return False
    starts = range(max(axis + 1, len(shape) - most), len(shape))
    split = next((s for s in starts if _loads_step_by(source, s, len(shape), None)), starts[-1])
    # Axes that adjoin on both sides are one, which leaves fewer partial squares.
    joinable = [a for a in range(len(shape) - most, axis) if shape[a] != 1 and split == axis + 1]
    first = next((a for a in joinable if _loads_step_by(source, a, split, (0, 1))), axis)
    batch, down = (*shape[:first], *shape[axis + 1 : split]), shape[first : axis + 1]
    height, width = size_of(down), size_of(shape[split:])
    if 2 * estimate(height) <= lanes or estimate(width) < lanes:
        return False

    def position(at: Shape) -> Shape:
        *outer, i, j = at
        return (*outer[:first], *unflatten(i, down), *outer[first:], *unflatten(j, shape[split:]))

    columns = source.viewed(
        (*batch, width, height), lambda at: position((*at[:-2], at[-1], at[-2]))
    )
    transpose(b, result.viewed((*batch, height, width), position), columns, cycles_each)
    return True


def _is_read_along(source: Operand, axis: int) -> bool:
    """Whether neighbours on an axis are neighbours in memory, and not all the same element."""
    return (
        source.shape[axis] != 1
        and _loads_step_by(source, axis, axis + 1, (0, 1))
        and not _loads_step_by(source, axis, axis + 1, (0,))
    )


def _period(source: Operand, split: int, lanes: int) -> int | None:
    """If the inner axes are shuffled and no more, the run in which no index needs dividing.

    A short one that divides the lanes is left out, as every vector then has the same pattern.
    """
    analyzer, i, length = Analyzer(), Var("i", INDEX), size_of(source.shape[split:])
    analyzer.bind(i, 0, length - 1)
    row = (Var("row", INDEX) for _ in range(split))
    element = analyzer.simplify(source[(*row, *unflatten(i, source.shape[split:]))])
    for node in post_order(element, within=Expr) if isinstance(element, Load) else ():
        match node:
            case Call(ew.floor_divide | ew.modulo, (index, Literal(period))) if index is i:
                run = int(period)
                suits_vectors = run <= _LONGEST_SHUFFLED and lanes % (2 * run) == 0
                return run if simplify(length % run) == 0 and not suits_vectors else None
    return None


def _cost(source: Operand) -> int:
    element = source[tuple(Var("i", INDEX) for _ in source.shape)]
    return sum(isinstance(node, Call) and not is_index(node) for node in post_order(element))


def inner_axes(source: Operand, most: int) -> tuple[int, bool]:
    """How many of the last axes to run as one loop, and whether all its loads are contiguous."""
    shape = source.shape
    fewest = next((n for n, size in enumerate(reversed(shape), 1) if size != 1), len(shape))
    for merged in range(min(most, len(shape)), fewest - 1, -1):
        adds_nothing = merged > fewest and shape[-merged] == 1
        if not adds_nothing and _loads_step_by(source, len(shape) - merged, len(shape), (0, 1)):
            return merged, True
    return min(most, fewest), False


def _loads_step_by(source: Operand, start: int, stop: int, strides: tuple[int, ...] | None) -> bool:
    """Whether, with some axes run as one loop, each index has one of `strides`, or else any."""
    analyzer, i, shape = Analyzer(), Var("i", INDEX), source.shape
    analyzer.bind(i, 0, size_of(shape[start:stop]) - 1)
    rows = [Var("row", INDEX) for _ in shape]
    for row, size in zip(rows, shape, strict=True):
        analyzer.bind(row, 0, size - 1)
    position: list[Dim] = list(rows)
    position[start:stop] = unflatten(i, shape[start:stop])

    def is_regular(node: Expr) -> bool:
        match node:
            case Conditional(condition):
                return i not in post_order(condition, within=Expr)
            case Load(_, at):
                stride = analyzer.stride(at, i)
            case Call(ew.convert, (at,)) if is_index(at):
                stride = analyzer.stride(at, i)
            case _:
                return True
        return stride is not None and (strides is None or stride in strides)

    return all(map(is_regular, post_order(analyzer.simplify(source[tuple(position)]), within=Expr)))
