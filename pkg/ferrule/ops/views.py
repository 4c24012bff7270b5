"""Operators that only rearrange: they become strides, not copies, wherever they can."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ferrule.arith import can_prove, same, simplify, size_of, smaller, unflatten
from ferrule.core import structural_equal
from ferrule.ir import (
    Array,
    Call,
    Conditional,
    Dim,
    Expr,
    Shape,
    TensorType,
    as_expr,
    literal,
    show,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.loop import flat_index
from ferrule.kernels.operands import Operand
from ferrule.ops.machinery.attributes import SAME_BYTES
from ferrule.ops.machinery.declaration import Operator, expect, operator, permuted, with_item

Requirements = Iterator[tuple[Expr | bool, str]]


def static(shape: Shape) -> tuple[int, ...]:
    """A shape that is known to have no open size."""
    sizes = tuple(size for size in shape if isinstance(size, int))
    assert len(sizes) == len(shape)
    return sizes


def canonical(shape: Sequence[Dim]) -> Shape:
    """`shape` with every size simplified, as types need it."""
    return tuple(map(simplify, shape))


@operator("reshape", view=True)
class Reshape(Operator):
    """The same elements in the same order, under another shape.

    Attributes:
        shape: The shape of the result.
    """

    shape: Shape

    def infer(self, x: Expr) -> TensorType:
        differ = ew.not_equal(size_of(x.shape), size_of(self.shape))
        expect(not can_prove(differ), lambda: self._mismatch(x))
        return TensorType(x.dtype, self.shape)

    def _mismatch(self, x: Expr) -> str:
        return f"cannot reshape {show(x.shape)} to {show(self.shape)}"

    def requires(self, x: Expr) -> Requirements:
        mismatch = self._mismatch(x)
        yield ew.equal(size_of(x.shape), size_of(self.shape)), mismatch
        for size in self.shape:
            yield size >= 0, mismatch

    def evaluate(self, x: Array) -> Array:
        return x.reshape(static(self.shape))

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[_reposition(self.shape, x.shape, at)]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (reshape(gradient, x.shape),)

    def moves_to(self, x: Expr) -> Callable[[Shape], Shape] | None:
        keeps_rows = x.shape and self.shape and same(x.shape[-1], self.shape[-1])
        return functools.partial(_reposition, x.shape, self.shape) if keeps_rows else None


Reshape.op.set(SAME_BYTES, True)


def _reposition(old: Shape, new: Shape, at: Shape) -> Shape:
    """The place in shape `new` of what is `at` in shape `old`.

    Each run of axes that has the same size in both is done apart, which keeps divisions small.
    """
    position: Shape = ()
    while old and new and (lengths := _last_runs(old, new)):
        (old, run), (at, within) = ((x[: -lengths[0]], x[-lengths[0] :]) for x in (old, at))
        position = unflatten(flat_index(run, within), new[-lengths[1] :]) + position
        new = new[: -lengths[1]]
    return unflatten(flat_index(old, at), new) + position


def _last_runs(old: Shape, new: Shape) -> tuple[int, int] | None:
    """How many last axes of each shape are the fewest that have the same number of elements."""
    if structural_equal(old[-1], new[-1]):
        return 1, 1
    sizes = [size_of(new[-count:]) for count in range(1, len(new) + 1)]
    for count in range(1, len(old) + 1):
        size = size_of(old[-count:])
        for other, candidate in enumerate(sizes, 1):
            if structural_equal(size, candidate):
                return count, other
    return None


def reshape(x: Expr, shape: Sequence[Dim]) -> Expr:
    """`x` under another shape of the same size."""
    sizes = canonical(shape)
    return x if structural_equal(sizes, x.shape) else Reshape(sizes)(x)


def with_rank(x: Expr, rank: int) -> Expr:
    """`x` with axes of size 1 put in front, as broadcasting would."""
    return reshape(x, (1,) * (rank - x.rank) + x.shape)


@operator("restate", view=True)
class Restate(Operator):
    """The same tensor, with its open sizes written another way. They must be known to be equal."""

    shape: Shape

    def infer(self, x: Expr) -> TensorType:
        expect(x.rank == len(self.shape), f"{show(x.shape)} is not {show(self.shape)}")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        return x

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[at]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (restate(gradient, x.shape),)

    def moves_to(self, x: Expr) -> Callable[[Shape], Shape]:
        return lambda at: at

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        return Restate(permuted(self.shape, perm))(transpose(x, perm))


Restate.op.set(SAME_BYTES, True)


def restate(x: Expr, shape: Sequence[Dim]) -> Expr:
    """`x` under a shape that is known to equal its own."""
    sizes = canonical(shape)
    if isinstance(x, Call) and x.op is Restate.op:
        (x,) = x.args
    return x if structural_equal(sizes, x.shape) else Restate(sizes)(x)


@operator("transpose", view=True)
class Transpose(Operator):
    """Reorders the axes.

    Attributes:
        perm: Axis `i` of the result is axis `perm[i]` of the argument.
    """

    perm: tuple[int, ...]

    def infer(self, x: Expr) -> TensorType:
        valid = sorted(self.perm) == list(range(x.rank))
        expect(valid, f"{list(self.perm)} is not a permutation of {x.rank} axes")
        return TensorType(x.dtype, permuted(x.shape, self.perm))

    def evaluate(self, x: Array) -> Array:
        return x.transpose(self.perm)

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[permuted(at, inverse(self.perm))]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (transpose(gradient, inverse(self.perm)),)

    def moves_to(self, x: Expr) -> Callable[[Shape], Shape] | None:
        keeps_rows = self.perm[-1:] == (x.rank - 1,)
        return (lambda at: permuted(at, self.perm)) if keeps_rows else None


def inverse(perm: Sequence[int]) -> tuple[int, ...]:
    """The permutation that undoes `perm`."""
    return tuple(sorted(range(len(perm)), key=perm.__getitem__))


def transpose(x: Expr, perm: Sequence[int]) -> Expr:
    """`x` with its axes in the order `perm`."""
    return x if list(perm) == list(range(x.rank)) else Transpose(tuple(perm))(x)


def move_axis(x: Expr, source: int, destination: int) -> Expr:
    """`x` with one axis moved, and the others in their order."""
    perm = [axis for axis in range(x.rank) if axis != source % x.rank]
    perm.insert(destination % x.rank, source % x.rank)
    return transpose(x, perm)


@operator("broadcast", view=True)
class Broadcast(Operator):
    """Stretches the axes of size 1. An open size may turn out either to be 1 or to match.

    Attributes:
        shape: The shape of the result, which has the argument's rank.
    """

    shape: Shape

    def infer(self, x: Expr) -> TensorType:
        valid = x.rank == len(self.shape) and not any(can_prove(~c) for c, _ in self.requires(x))
        expect(valid, lambda: self._mismatch(x))
        return TensorType(x.dtype, self.shape)

    def _mismatch(self, x: Expr) -> str:
        return f"cannot broadcast {show(x.shape)} to {show(self.shape)}"

    def requires(self, x: Expr) -> Iterator[tuple[Expr, str]]:
        for old, new in zip(x.shape, self.shape, strict=True):
            if old != 1 and not structural_equal(old, new):
                yield ew.equal(old, new) | ew.equal(old, 1), self._mismatch(x)

    def evaluate(self, x: Array) -> Array:
        return np.broadcast_to(x, static(self.shape))

    def element(self, at: Shape, x: Operand) -> Expr:
        axes = zip(at, x.shape, self.shape, strict=True)
        return x[tuple(i if same(old, new) else i * smaller(old - 1, 1) for i, old, new in axes)]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (gradient,)


def broadcast_to(x: Expr, shape: Sequence[Dim]) -> Expr:
    """`x` stretched to `shape`, which may have more axes."""
    sizes = canonical(shape)
    expect(x.rank <= len(sizes), f"cannot broadcast {show(x.shape)} to {show(sizes)}")
    x = with_rank(x, len(sizes))
    return x if structural_equal(sizes, x.shape) else Broadcast(sizes)(x)


@operator("slice", view=True)
class Slice(Operator):
    """Evenly spaced elements on each axis, all of which must exist.

    Attributes:
        starts: The position of the first element on each axis.
        steps: The distance from one to the next, which may be negative.
        shape: How many are taken on each axis.
    """

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, x: Expr) -> TensorType:
        ranks = {x.rank, len(self.starts), len(self.steps), len(self.shape)}
        expect(len(ranks) == 1, f"expected a start, step and size for each of {x.rank} axes")
        for condition, message in self.requires(x):
            expect(not can_prove(~condition), message)
        return TensorType(x.dtype, self.shape)

    def requires(self, x: Expr) -> Iterator[tuple[Expr, str]]:
        for start, step, count, size in zip(
            self.starts, self.steps, self.shape, x.shape, strict=True
        ):
            if start != 0 or step != 1 or not structural_equal(count, size):
                low, high = (start, start + (count - 1) * step)[:: 1 if step > 0 else -1]
                inside = ew.less_equal(0, low) & ew.less(high, size)
                yield ew.equal(count, 0) | inside, f"a slice leaves an axis of size {show(size)}"

    def evaluate(self, x: Array) -> Array:
        for axis, (start, step, count) in enumerate(
            zip(static(self.starts), self.steps, static(self.shape), strict=True)
        ):
            x = x[(*[slice(None)] * axis, slice(start, None, step))]
            x = x[(*[slice(None)] * axis, slice(count))]
        return x

    def element(self, at: Shape, x: Operand) -> Expr:
        axes = zip(at, self.starts, self.steps, strict=True)
        return x[tuple(start + i * step for i, start, step in axes)]

    def transposed(self, perm: tuple[int, ...], x: Expr) -> Expr:
        parts = (permuted(part, perm) for part in (self.starts, self.steps, self.shape))
        return Slice(*parts)(transpose(x, perm))

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (Spread(self.starts, self.steps, x.shape)(gradient),)


@operator("spread")
class Spread(Operator):
    """Zeros of `shape`, with the argument where a slice from `starts` by `steps` would find it."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def infer(self, x: Expr) -> TensorType:
        ranks = {x.rank, len(self.starts), len(self.steps), len(self.shape)}
        expect(len(ranks) == 1, f"expected a start, step and size for each of {x.rank} axes")
        return TensorType(x.dtype, self.shape)

    def evaluate(self, x: Array) -> Array:
        result = np.zeros(static(self.shape), x.dtype)
        Slice(self.starts, self.steps, x.shape).evaluate(result)[...] = x
        return result

    def element(self, at: Shape, x: Operand) -> Expr:
        inside, source = as_expr(True), list[Dim]()
        for i, start, step, count in zip(at, self.starts, self.steps, x.shape, strict=True):
            distance = as_expr(i - start if step > 0 else start - i)
            source.append(distance // abs(step))
            inside &= (distance >= 0) & ew.equal(distance % abs(step), 0) & (source[-1] < count)
        return Conditional(inside, x[tuple(source)], literal(0, x.dtype))

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (Slice(self.starts, self.steps, x.shape)(gradient),)


def slice_axis(x: Expr, axis: int, start: Dim, count: Dim, step: int = 1) -> Expr:
    """`count` elements of one axis, from `start` on."""
    axis %= x.rank
    if start == 0 and step == 1 and same(count, x.shape[axis]):
        return x
    starts, steps = (
        with_item([0] * x.rank, axis, simplify(start)),
        with_item([1] * x.rank, axis, step),
    )
    return Slice(starts, steps, with_item(x.shape, axis, simplify(count)))(x)


@operator("copy")
class Copy(Operator):
    """The same tensor, but no view: as a result or if read repeatedly, it has its own memory."""

    def infer(self, x: Expr) -> TensorType:
        return TensorType(x.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x

    def element(self, at: Shape, x: Operand) -> Expr:
        return x[at]

    def adjoint(self, gradient: Expr, result: Expr, x: Expr) -> tuple[Expr]:
        return (gradient,)
