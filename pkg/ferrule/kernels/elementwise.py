"""The kernel that computes each element of its result on its own."""

from __future__ import annotations

from ferrule.arith import Analyzer, ceil_div, estimate, is_index, simplify, size_of, unflatten
from ferrule.ir import INDEX, Call, Conditional, Expr, Literal, Load, Shape, Var, post_order
from ferrule.ir import elementwise as ew
from ferrule.kernels.loops import chunk_length, tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result

_LONGEST_UNROLLED = 8
_CHUNK = 2048
"""Elements in one task: enough to hide its set-up, and few enough to balance."""


def copy(b: KernelBuilder, result: Result, source: Operand, *, at: Shape | None = None) -> None:
    """Computes all of `source` into `result`, or into the part that starts `at` a position."""
    shape = source.shape
    if 0 in shape:
        return

    def move(position: Shape) -> None:
        moved = position if at is None else tuple(map(sum, zip(position, at, strict=True)))
        result[moved] = source[position]

    merged, contiguous = _inner_axes(source, most=len(shape) if at is None else 1)
    outer, inner = shape[: len(shape) - merged], shape[len(shape) - merged :]
    length = size_of(inner)
    whole = estimate(length) <= 2 * _CHUNK
    lanes = b.vector(source.dtype).lanes
    vectorized = contiguous or estimate(length) >= lanes // 2
    cycles = min(estimate(length), _CHUNK) * (
        (2 + result.cost + _cost(source)) / lanes + (not contiguous)
    )
    if whole and not contiguous and (period := _period(source, len(outer))):
        with tasks(b, outer, cycles) as (*row,), b.loop("i", length // period) as i:
            with (
                b.unrolled("j", period) if period <= _LONGEST_UNROLLED else b.loop("j", period) as j
            ):
                move((*row, *unflatten(i * period + j, inner)))
        return
    with tasks(b, (*outer, 1 if whole else ceil_div(length, _CHUNK)), cycles) as (*row, chunk):
        count = length if whole else chunk_length(length, chunk, _CHUNK)
        with b.vectorized("i", count) if vectorized else b.loop("i", count) as i:
            move((*row, *unflatten(i if whole else chunk * _CHUNK + i, inner)))


def _period(source: Operand, split: int) -> int | None:
    """If the inner axes are shuffled and no more, the run in which no index needs dividing."""
    analyzer, i, length = Analyzer(), Var("i", INDEX), size_of(source.shape[split:])
    analyzer.bind(i, 0, length - 1)
    row = (Var("row", INDEX) for _ in range(split))
    element = analyzer.simplify(source[(*row, *unflatten(i, source.shape[split:]))])
    for node in post_order(element, within=Expr) if isinstance(element, Load) else ():
        match node:
            case Call(ew.floor_divide | ew.modulo, (index, Literal(period))) if index is i:
                return int(period) if simplify(length % int(period)) == 0 else None
    return None


def _cost(source: Operand) -> int:
    element = source[tuple(Var("i", INDEX) for _ in source.shape)]
    return sum(isinstance(node, Call) and not is_index(node) for node in post_order(element))


def _inner_axes(source: Operand, most: int) -> tuple[int, bool]:
    """How many of the last axes to run as one loop, and whether all its loads are contiguous."""
    shape = source.shape
    fewest = next((n for n, size in enumerate(reversed(shape), 1) if size != 1), len(shape))
    for merged in range(min(most, len(shape)), fewest - 1, -1):
        analyzer, split = Analyzer(), len(shape) - merged
        i = Var("i", INDEX)
        analyzer.bind(i, 0, size_of(shape[split:]) - 1)
        row = tuple(Var("row", INDEX) for _ in range(split))
        element = analyzer.simplify(source[(*row, *unflatten(i, shape[split:]))])
        if all(_is_contiguous(analyzer, node, i) for node in post_order(element, within=Expr)):
            return merged, True
    return min(most, fewest), False


def _is_contiguous(analyzer: Analyzer, node: Expr, i: Var) -> bool:
    if isinstance(node, Conditional):
        return i not in post_order(node.condition, within=Expr)
    return not isinstance(node, Load) or analyzer.stride(node.index, i) in (0, 1)
