"""Finding where the very few best elements of each line are, with all of them in registers."""

from __future__ import annotations

from collections.abc import Callable

from ferrule.arith import can_prove, ceil_div, estimate, simplify, smaller
from ferrule.ir import Buffer, Dim, DType, Expr, ScalarType, Shape, TensorType, cast, i64, where
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import vector_of
from ferrule.kernels.loops import tasks
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.selection.sorting import key_dtype
from ferrule.kernels.sweeps.reduction import Monoid


def best_positions(
    b: KernelBuilder, result: Result, x: Operand, axis: int, key: Callable[[Expr], Expr]
) -> None:
    """The positions on `axis` of the elements with the least integer `key`, in stable order.

    There are as many as the result has on that axis, which is a small fixed number.
    """
    keys = Operand(TensorType(key_dtype(x.dtype), x.shape), lambda at: key(x[at]))
    length, lanes, count = x.shape[axis], b.vector(keys.dtype).lanes, result.shape[axis]
    assert isinstance(count, int)
    # Vectors hold positions in lanes as wide as the keys, which the longest lines would overflow.
    fits = can_prove(length <= keys.dtype.highest) or length <= keys.dtype.highest
    is_last = axis == len(x.shape) - 1
    suits_vectors = (count == 1 and length >= lanes) if is_last else True
    with b.when(lanes > 1 and fits & suits_vectors):
        if is_last:
            _along_lines(b, result, keys, lanes)
        else:
            _across_lines(b, result, keys, axis, count, lanes)
    lines = _moved(x.shape, axis, 1)
    with b.otherwise(), tasks(b, lines, 3 * count * estimate(length)) as line:
        _, found = _scan(b, lambda k: (keys[_moved(line, axis, k)], k), length, count, i64)
        with b.unrolled("place", count) as place:
            result[_moved(line, axis, place)] = found[place]


def _moved(position: Shape, axis: int, to: Dim) -> Shape:
    return (*position[:axis], to, *position[axis + 1 :])


def _scan(
    b: KernelBuilder,
    read: Callable[[Dim], tuple[Expr, Dim]],
    steps: Dim,
    count: int,
    counter: DType,
) -> tuple[Buffer, Buffer]:
    """In each lane, the `count` least keys that `read` gives, and their positions."""
    first, _ = read(0)
    least = b.local("least", ScalarType(first.dtype, first.lanes), count)
    found = b.local("found", ScalarType(counter, first.lanes), count)
    with b.unrolled("place", count) as place:
        b.store(least, place, first.dtype.highest)
        b.store(found, place, 0)
    with b.loop("k", steps) as k:
        value, position = read(k)
        key, at = b.let("key", value), cast(position, counter)
        for i in reversed(range(count)):
            # Until step `i`, place `i` is empty, and takes even the highest key.
            wins = key < least[i] if i == 0 else (key < least[i]) | (k <= i)
            new_key: Expr = key
            new_at: Expr = at
            if i > 0:
                moves_down = b.let("moves_down", key < least[i - 1])
                new_key = where(moves_down, least[i - 1], key)
                new_at = where(moves_down, found[i - 1], at)
            b.store(found, i, where(wins, new_at, found[i]))
            b.store(least, i, ew.minimum(new_key, least[i]))
    return least, found


def _across_lines(
    b: KernelBuilder, result: Result, keys: Operand, axis: int, count: int, lanes: int
) -> None:
    """Searches several lines at once, with one in each lane."""
    length, (*outer, width) = keys.shape[axis], _moved(keys.shape, axis, 1)
    with tasks(b, (*outer, ceil_div(width, lanes)), 4 * count * estimate(length)) as task:
        line: Shape = (*task[:-1], task[-1] * lanes)
        used = None if simplify(width % lanes) == 0 else width - line[-1]

        def read(k: Dim) -> tuple[Expr, Dim]:
            return keys.vector(_moved(line, axis, k), lanes, used), k

        _, found = _scan(b, read, length, count, keys.dtype)
        with b.unrolled("place", count) as place:
            positions = b.let("positions", cast(found[place], i64))
            result.write_vector(b, _moved(line, axis, place), positions, used)


def _along_lines(b: KernelBuilder, result: Result, keys: Operand, lanes: int) -> None:
    """Searches one line at a time, with all lanes on it. Its last vector may overlap another."""
    length, dtype = keys.shape[-1], keys.dtype
    minimum = Monoid(ew.minimum, dtype.highest)
    with tasks(b, keys.shape[:-1], 20 + 4 * estimate(length) / lanes) as outer:

        def read(k: Dim) -> tuple[Expr, Dim]:
            first = smaller(k * lanes, length - lanes)
            return keys.vector((*outer, first), lanes), first

        least, firsts = _scan(b, read, ceil_div(length, lanes), 1, dtype)
        best = b.let("best", minimum.across_lanes(least[0]))
        positions = firsts[0] + vector_of(lambda i: cast(i, dtype), lanes)
        tied = b.let("tied", where(ew.equal(least[0], best), positions, dtype.highest))
        result[(*outer, 0)] = cast(minimum.across_lanes(tied), i64)
