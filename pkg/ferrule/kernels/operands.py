"""How a kernel sees its inputs and outputs, whatever has been fused into them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

from ferrule.arith import Analyzer, estimate, simplify, smaller
from ferrule.core import StructuralKey
from ferrule.errors import IRError
from ferrule.ir import (
    INDEX,
    Address,
    Buffer,
    BufferType,
    Builder,
    Dim,
    DType,
    Expr,
    Load,
    ScalarType,
    Shape,
    TensorType,
    Var,
    i32,
    post_order,
)
from ferrule.ir.loop import flat_index
from ferrule.ir.machine import lane, vector_of
from ferrule.ir.spans import caller_span
from ferrule.ir.types import product
from ferrule.target import Target


class KernelBuilder(Builder):
    """A builder that knows which CPU it writes for.

    Attributes:
        target: That CPU.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.in_task = False
        """Whether a loop that may be shared among threads is open. Such loops do not nest."""

    def far_addresses(self, value: Expr) -> list[Address]:
        """Where `value` reads tensors that are likely to be too large for the second cache.

        An address that is itself read from memory is left out, so all are safe to compute.
        """
        loads = {
            StructuralKey(load): load
            for load in post_order(value, within=Expr)
            if isinstance(load, Load)
            and estimate(product(load.buffer.shape)) * load.dtype.bytes > self.target.l2_bytes // 2
            and not any(isinstance(part, Load) for part in post_order(load.index, within=Expr))
        }
        return [
            Address(load.buffer, load.index, BufferType(ScalarType(load.dtype), writable=False))
            for load in loads.values()
        ]

    def vector(self, dtype: DType) -> ScalarType:
        """The type of a full register. Narrow dtypes get as many lanes as those they widen to."""
        return ScalarType(dtype, self.target.lanes(max(dtype.bits, 32)))


@dataclass(frozen=True)
class _Tensor:
    """What operands and results share.

    Attributes:
        type: The tensor's dtype and shape.
    """

    type: TensorType

    @property
    def dtype(self) -> DType:
        """The dtype of the elements."""
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        """The size of each axis."""
        return self.type.shape


@dataclass(frozen=True)
class Operand(_Tensor):
    """A tensor to read: `x[i, j]` is a load, or an expression that computes the element.

    Attributes:
        read: Gives the element at a tuple of indices.
    """

    read: Callable[[Shape], Expr]

    @staticmethod
    def of(stored: Buffer) -> Operand:
        """The tensor that a buffer holds."""
        return Operand(TensorType(stored.dtype, stored.shape), stored.__getitem__)

    def __getitem__(self, position: Dim | Shape) -> Expr:
        """The element at a position."""
        return self.read(position if isinstance(position, tuple) else (position,))

    def stretched(self, position: Shape) -> Expr:
        """The element at a position in a shape that this tensor is broadcast to."""
        own = position[len(position) - len(self.shape) :]
        return self.read(tuple(0 if n == 1 else at for n, at in zip(self.shape, own, strict=True)))

    def viewed(self, shape: Shape, source: Callable[[Shape], Shape]) -> Operand:
        """The tensor of `shape` whose element at a position is this one's at `source` of it."""
        return Operand(TensorType(self.dtype, shape), lambda at: self.read(source(at)))

    def part(self, outer: Shape) -> Operand:
        """The tensor that is left when the first indices are `outer`, like `x[i, j]` in NumPy."""
        return self.viewed(self.shape[len(outer) :], lambda at: (*outer, *at))

    def words(self) -> Operand:
        """A stored tensor of 8-bit or 16-bit elements, with each 4 bytes of a row as one `i32`."""
        shape = (*self.shape[:-1], simplify(self.shape[-1] * self.dtype.bytes // i32.bytes))
        type_ = BufferType(ScalarType(i32), writable=False)
        start = self.address((0,) * len(shape)).replace(type=type_)
        return Operand(TensorType(i32, shape), lambda at: Load(start, flat_index(shape, at)))

    def vector(self, position: Shape, lanes: int, count: Dim | None = None) -> Expr:
        """The elements from `position` on along the last axis, or the first `count` of them."""
        *outer, first = position
        return vector_of(lambda i: self.read((*outer, first + i)), lanes, count)

    def address(self, position: Shape) -> Address:
        """Where an element is. Only a strided operand has addresses."""
        load = self.read(position)
        assert isinstance(load, Load)
        return Address(load.buffer, load.index, BufferType(ScalarType(self.dtype), writable=False))

    @functools.cached_property
    def strides(self) -> Shape | None:
        """The distance between neighbours on each axis, if elements are at regular addresses."""
        analyzer, position = Analyzer(), tuple(Var("i", INDEX) for _ in self.shape)
        for var, size in zip(position, self.shape, strict=True):
            analyzer.bind(var, 0, size - 1)
        load = self.read(position)
        if not isinstance(load, Load):
            return None
        found = [analyzer.stride(load.index, var) for var in position]
        strides = tuple(stride for stride in found if stride is not None)
        return strides if len(strides) == len(found) else None

    def by_strides(self) -> Operand:
        """This strided operand, read by its strides alone, which then reach past its bounds too."""
        strides, origin = self.strides, self.address((0,) * len(self.shape))
        assert strides is not None

        def read(position: Shape) -> Expr:
            steps = (at * stride for at, stride in zip(position, strides, strict=True))
            return Load(origin.buffer, origin.index + sum(steps))

        return Operand(self.type, read)

    def stride(self, axis: int) -> Dim:
        """The distance between neighbours on one axis of a strided operand."""
        assert self.strides is not None
        return self.strides[axis]


@dataclass(frozen=True)
class Result(_Tensor):
    """A tensor to write, each element once. Writing runs the epilogue that was fused in.

    Attributes:
        write: Emits the statements that finish and store the element at a position.
        cost: Roughly how many instructions those are.
        touches: The addresses that they read or write in tensors too large to stay in cache.
    """

    write: Callable[[Shape, Expr], None]
    cost: int = 0
    touches: Callable[[Shape], list[Address]] = lambda _: []

    @staticmethod
    def of(b: KernelBuilder, stored: Buffer) -> Result:
        """The tensor that a buffer is to hold."""
        result = Result(TensorType(stored.dtype, stored.shape), functools.partial(b.store, stored))
        return replace(result, touches=lambda at: b.far_addresses(stored[at]))

    def __getitem__(self, position: Dim | Shape) -> NoReturn:
        """Raises `IRError`: a result cannot be read back."""
        raise IRError(
            "a result cannot be read, since later operators are fused into its stores. Accumulate "
            f"in a `b.variable` or a `b.scratch`, and store each element once (at {caller_span()})"
        )

    def __setitem__(self, position: Dim | Shape, value: Expr) -> None:
        """Applies the epilogue to `value`, and stores it at a position."""
        self.write(position if isinstance(position, tuple) else (position,), value)

    def viewed(self, shape: Shape, source: Callable[[Shape], Shape]) -> Result:
        """The tensor of `shape` whose element at a position is this one's at `source` of it."""
        type_ = TensorType(self.dtype, shape)
        return Result(
            type_,
            lambda at, value: self.write(source(at), value),
            self.cost,
            lambda at: self.touches(source(at)),
        )

    def part(self, outer: Shape) -> Result:
        """The tensor that is left when the first indices are `outer`, like `y[i, j]` in NumPy."""
        return self.viewed(self.shape[len(outer) :], lambda at: (*outer, *at))

    def write_vector(
        self, b: Builder, position: Shape, value: Expr, count: Dim | None = None
    ) -> None:
        """Writes the lanes of `value` to consecutive elements of the last axis.

        The first goes to `position`. With a `count`, only that many lanes are written.
        """
        *outer, first = position
        length = value.lanes if count is None else smaller(count, value.lanes)
        with b.vectorized("lane", length, value.lanes) as i:
            self.write((*outer, first + i), lane(value, i))
