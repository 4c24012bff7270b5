"""The loop level: buffers, statements and loop functions.

A `Let` or `Allocate` is in scope to the end of its block, so straight-line code stays flat however
long it is. An expression reads memory when its statement runs.
"""

from __future__ import annotations

import enum

from ferrule.core import Node, field, structural_equal
from ferrule.errors import IRError
from ferrule.ir.constants import PoolEntry
from ferrule.ir.dtypes import DType, boolean, index
from ferrule.ir.expr import Expr, Symbol, Var, as_expr
from ferrule.ir.spans import Span, caller_span, current_span
from ferrule.ir.types import BufferType, Dim, ScalarType, Shape, Type


class Buffer(Var):
    """A variable that holds an address. `buffer[i, j]` loads an element."""

    type: BufferType

    def __getitem__(self, position: Dim | Shape) -> Load:
        return Load(self, flat_index(self.shape, position))


def buffer(name: str, dtype: DType, shape: Shape, *, writable: bool = False) -> Buffer:
    """A new buffer of scalars."""
    return Buffer(name, BufferType(ScalarType(dtype), shape, writable))


def flat_index(shape: Shape, position: Dim | Shape) -> Expr:
    """The row-major offset of `position`. Anything but a tuple is an offset already."""
    if not isinstance(position, tuple):
        return as_expr(position)
    if len(position) != len(shape):
        raise IRError(f"expected {len(shape)} indices, got {len(position)}")
    offset: Dim = 0
    for size, at in zip(shape, position, strict=True):
        offset = at if offset == 0 else offset * size + at
    return as_expr(offset)


def _pointee(address: Expr, offset: Expr) -> ScalarType | BufferType:
    if not isinstance(address.type, BufferType):
        raise IRError("only a buffer can be indexed")
    _expect_scalar(offset, index, "an index")
    return address.type.element


def _expect_scalar(value: Expr, dtype: DType, role: str) -> None:
    type_ = value.type
    if not isinstance(type_, ScalarType) or type_.dtype is not dtype or type_.lanes != 1:
        raise IRError(f"{role} must be a scalar of dtype {dtype}")


def _loaded_type(load: Load) -> Type:
    element = _pointee(load.buffer, load.index)
    return element if load.width == 1 else ScalarType(element.dtype, load.width)


class Load(Expr):
    """The element at `index` or, as a vector, the `width` elements from there on.

    With a `count`, which may be negative or above `width`, only lanes below it are read. The other
    lanes are zero.
    """

    buffer: Expr
    index: Expr
    width: int = 1
    count: Expr | None = None
    type: Type = field(init=False, derive=_loaded_type)


class Address(Expr):
    """The address of the element at `index`, as a buffer of any type."""

    buffer: Expr
    index: Expr
    type: BufferType

    def __post_init__(self) -> None:
        _pointee(self.buffer, self.index)


class Conditional(Expr):
    """One of two values. Only the chosen one is computed, so the other may be out of bounds."""

    condition: Expr
    then: Expr
    otherwise: Expr
    type: Type = field(init=False, derive=lambda node: node.then.type)

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")
        if not structural_equal(self.then.type, self.otherwise.type):
            raise IRError("the branches of a conditional must have one type")


class VectorOf(Expr):
    """The vector whose lane `lane` is the scalar `value`. `count` is as for `Load`.

    Lanes from `count` on are not computed, and hold no particular value.
    """

    lane: Var = field(binds=True)
    value: Expr
    width: int
    count: Expr | None = None
    type: Type = field(init=False, derive=lambda node: ScalarType(node.value.dtype, node.width))


class Stmt(Node):
    """The base of all statements."""

    span: Span | None = field(compare=False, default_factory=current_span, kw_only=True)


class Block(Stmt):
    """Statements that run in order."""

    body: tuple[Stmt, ...] = ()


class Let(Stmt):
    """Names a value."""

    var: Var = field(binds=True)
    value: Expr


class Store(Stmt):
    """Writes an element, or the lanes of a vector to consecutive ones. `count` is as for `Load`."""

    buffer: Expr
    index: Expr
    value: Expr
    count: Expr | None = None

    def __post_init__(self) -> None:
        element = _pointee(self.buffer, self.index)
        if element.dtype is not self.value.dtype:
            raise IRError(f"cannot store {self.value.dtype} in a buffer of {element.dtype}")


class Evaluate(Stmt):
    """Computes a value, such as a call of a function, for its effect."""

    value: Expr


class Schedule(enum.Enum):
    """How a loop's iterations are run."""

    SERIAL = "serial"
    UNROLLED = "unrolled"
    """Has constant bounds and is unrolled whole, so local arrays that it indexes are registers."""
    PARALLEL = "parallel"
    """Iterations are independent and are shared among threads."""
    VECTORIZED = "vectorized"
    """Iterations are independent and become the lanes of vectors."""


class For(Stmt):
    """Runs `body` for `var` from `start` up to, and without, `stop`.

    A vectorized loop may fix its number of `lanes`. Otherwise it gets as many as fill a register.
    """

    var: Var = field(binds=True)
    start: Expr
    stop: Expr
    body: Block
    schedule: Schedule = Schedule.SERIAL
    lanes: int | None = None

    def __post_init__(self) -> None:
        for part in (self.var, self.start, self.stop):
            _expect_scalar(part, index, "a loop's variable or bound")


class While(Stmt):
    """Runs `body` for as long as `condition`, which has no effect, holds."""

    condition: Expr
    body: Block

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")


class If(Stmt):
    """Runs one of two blocks."""

    condition: Expr
    then: Block
    otherwise: Block = field(default_factory=Block)

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")


class Storage(enum.Enum):
    """Where an allocation lives."""

    STACK = "stack"
    """Small and of fixed size."""
    ARENA = "arena"
    HEAP = "heap"
    """Empty until it is grown. Its type gives the most that it may have to hold."""


class Allocate(Stmt):
    """Gives a buffer uninitialised memory. In a parallel loop, each thread has its own."""

    buffer: Buffer = field(binds=True)
    storage: Storage = Storage.ARENA


class AllocateConst(Stmt):
    """Binds a read-only buffer to an entry of the constant pool, for the length of `body`."""

    buffer: Buffer = field(binds=True)
    data: PoolEntry
    body: Block
    annotations: tuple[tuple[str, str | int], ...] = ()

    def __post_init__(self) -> None:
        stored, notes = self.data.type, self.annotations
        if type(notes) is not tuple or any(type(x) is not tuple or len(x) != 2 for x in notes):
            raise IRError(
                "annotations are a tuple of (name, value) pairs, as `tuple(a_dict.items())` "
                f"gives, not {notes!r} (at {caller_span()})"
            )
        if self.dtype is not stored.dtype or self.extents != stored.shape:
            raise IRError(
                f"the constant {self.buffer.name!r} is declared as {self.dtype}{list(self.extents)}"
                f", but its data is {stored.dtype}{list(stored.shape)}"
            )
        if self.buffer.type.writable:
            raise IRError(f"the constant {self.buffer.name!r} must be a read-only buffer")

    @property
    def key(self) -> str:
        """The key of the data in the pool."""
        return self.data.key

    @property
    def dtype(self) -> DType:
        """The dtype of the elements."""
        return self.buffer.dtype

    @property
    def extents(self) -> Shape:
        """The size of each axis."""
        return self.buffer.shape

    @property
    def nbytes(self) -> int:
        """The size of the data."""
        return self.data.array.nbytes


class Check(Stmt):
    """Ends the run with an error that gives the span and `message`, unless `condition` holds."""

    condition: Expr
    message: str

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")


class LoopFunction(Node, scope=True):
    """A function that reads and writes buffers. A call passes `symbols` and then `params`."""

    symbols: tuple[Symbol, ...] = field(binds=True)
    params: tuple[Var, ...] = field(binds=True)
    body: Block
