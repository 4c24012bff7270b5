"""The types of values, at both levels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias, Union

from ferrule.core import Node
from ferrule.errors import IRError, MisfitError
from ferrule.ir.dtypes import DType, boolean, index

if TYPE_CHECKING:
    from ferrule.ir.expr import Expr

Dim: TypeAlias = Union[int, "Expr"]
"""A size or position: an `int` when it is known, else an expression of dtype `index`."""

Shape: TypeAlias = tuple[Dim, ...]
"""The size of each axis, or a position on each axis."""


class Type(Node):
    """The base of all types."""


class ScalarType(Type):
    """One number or, with several lanes, a vector of them.

    Attributes:
        dtype: The dtype of each lane.
        lanes: The length of the vector, or 1 for a scalar.
    """

    dtype: DType
    lanes: int = 1


class TensorType(Type):
    """An immutable array. Its sizes are kept simplified, so equal ones are structurally equal.

    Attributes:
        dtype: The dtype of the elements.
        shape: The size of each axis.
    """

    dtype: DType
    shape: Shape

    def __post_init__(self) -> None:
        if self.dtype is index:
            raise IRError("a tensor cannot hold the dtype index; use i64")
        _check_sizes(self.shape)

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return product(self.shape)


class TupleType(Type):
    """Several values. With none, it is the type of a call that returns nothing.

    Attributes:
        fields: The type of each value.
    """

    fields: tuple[Type, ...]


class BufferType(Type):
    """The address of row-major memory. An empty shape is one element.

    Attributes:
        element: The type of an element: a scalar, a vector or another address.
        shape: The size of each axis.
        writable: Whether it may be stored to.
    """

    element: ScalarType | BufferType
    shape: Shape = ()
    writable: bool = True

    def __post_init__(self) -> None:
        _check_sizes(self.shape)

    @property
    def dtype(self) -> DType:
        """The dtype of the numbers that are finally pointed to."""
        return self.element.dtype


def product(sizes: Shape) -> Dim:
    """The product of `sizes`, not simplified."""
    result: Dim = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if not isinstance(size, int):
            result = size if result == 1 else result * size
    return result


def _check_sizes(shape: Shape) -> None:
    for size in shape:
        if not (size >= 0 if isinstance(size, int) else isinstance(size, Node)):
            raise MisfitError(f"a size is a natural number or an index expression, not {size!r}")


INDEX = ScalarType(index)
"""The type of sizes, positions and loop counters: a scalar of dtype `index`."""
BOOL = ScalarType(boolean)
VOID = TupleType(())
