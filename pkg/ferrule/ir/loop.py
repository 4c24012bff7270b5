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
        """Loads the element at a tuple of indices, or at a flat offset."""
        return Load(self, flat_index(self.shape, position))


def buffer(name: str, dtype: DType, shape: Shape, *, writable: bool = False) -> Buffer:
    """A new buffer of scalars, to be a loop function's parameter."""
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
    """Reads an element of a buffer, or consecutive elements as a vector.

    Attributes:
        buffer: The buffer or address to read.
        index: The flat offset of the first element.
        width: The number of lanes, or 1 for a scalar.
        count: If given, only the lanes below it are read, and the others are zero. It may be
            negative, or above `width`.
    """

    buffer: Expr
    index: Expr
    width: int = 1
    count: Expr | None = None
    type: Type = field(init=False, derive=_loaded_type)


class Address(Expr):
    """The address of an element, which can itself be indexed as a buffer of `type`.

    Attributes:
        buffer: The buffer or address that holds the element.
        index: The element's flat offset.
    """

    buffer: Expr
    index: Expr
    type: BufferType

    def __post_init__(self) -> None:
        _pointee(self.buffer, self.index)


class Conditional(Expr):
    """One of two values. Only the chosen one is computed, so the other may be out of bounds.

    Attributes:
        condition: A scalar bool.
        then: The value if it holds.
        otherwise: The value if it does not.
    """

    condition: Expr
    then: Expr
    otherwise: Expr
    type: Type = field(init=False, derive=lambda node: node.then.type)

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")
        if not structural_equal(self.then.type, self.otherwise.type):
            raise IRError("the branches of a conditional must have one type")


class VectorOf(Expr):
    """A vector that is defined by a scalar expression for each of its lanes.

    Attributes:
        lane: The variable that stands for a lane's number.
        value: That lane's element.
        width: The number of lanes.
        count: If given, the lanes from this one on are not computed, and hold no particular value.
    """

    lane: Var = field(binds=True)
    value: Expr
    width: int
    count: Expr | None = None
    type: Type = field(init=False, derive=lambda node: ScalarType(node.value.dtype, node.width))


class Stmt(Node):
    """The base of all statements.

    Attributes:
        span: Where it came from. Equality ignores it.
    """

    span: Span | None = field(compare=False, default_factory=current_span, kw_only=True)


class Block(Stmt):
    """Statements that run in order.

    Attributes:
        body: The statements.
    """

    body: tuple[Stmt, ...] = ()


class Let(Stmt):
    """Computes a value once, and names it until the end of the block.

    Attributes:
        var: The variable that is defined.
        value: What it holds.
    """

    var: Var = field(binds=True)
    value: Expr


class Store(Stmt):
    """Writes an element of a buffer, or the lanes of a vector to consecutive elements.

    Attributes:
        buffer: The buffer or address to write.
        index: The flat offset of the first element.
        value: A scalar or a vector, of the buffer's dtype.
        count: If given, only the lanes below it are written.
    """

    buffer: Expr
    index: Expr
    value: Expr
    count: Expr | None = None

    def __post_init__(self) -> None:
        element = _pointee(self.buffer, self.index)
        if element.dtype is not self.value.dtype:
            raise IRError(f"cannot store {self.value.dtype} in a buffer of {element.dtype}")


class Evaluate(Stmt):
    """Computes a value, such as a call of a function, for its effect.

    Attributes:
        value: The expression, whose result is dropped.
    """

    value: Expr


class Schedule(enum.Enum):
    """How a loop's iterations are run."""

    SERIAL = "serial"
    """One after another, in order."""
    UNROLLED = "unrolled"
    """Has constant bounds and is unrolled whole, so local arrays that it indexes are registers."""
    PARALLEL = "parallel"
    """Iterations are independent and are shared among threads."""
    VECTORIZED = "vectorized"
    """Iterations are independent and become the lanes of vectors."""


class For(Stmt):
    """A counted loop.

    Attributes:
        var: The counter, of dtype `index`.
        start: Its first value.
        stop: The value before which the loop ends.
        body: What runs for each value.
        schedule: How the iterations are run.
        lanes: For a vectorized loop, the number of lanes, or None for as many as fill a register.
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
    """A loop that ends on a condition.

    Attributes:
        condition: A scalar bool with no effect, which is computed before each iteration.
        body: What runs for as long as it holds.
    """

    condition: Expr
    body: Block

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")


class If(Stmt):
    """Runs one of two blocks.

    Attributes:
        condition: A scalar bool.
        then: What runs if it holds.
        otherwise: What runs if it does not.
    """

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
    """In the one block of working memory that a run is given, at a planned offset."""
    HEAP = "heap"
    """Empty until it is grown. Its type gives the most that it may have to hold."""


class Allocate(Stmt):
    """Gives a buffer uninitialised memory. In a parallel loop, each thread has its own.

    Attributes:
        buffer: The variable that is defined, until the end of the block. Its type gives the size.
        storage: Where the memory lies.
    """

    buffer: Buffer = field(binds=True)
    storage: Storage = Storage.ARENA


class AllocateConst(Stmt):
    """Binds a read-only buffer to an entry of the constant pool, for the length of `body`.

    Attributes:
        buffer: The variable that is defined. It has the data's dtype and shape.
        data: The constant.
        body: The block in which the buffer can be read.
        annotations: Pairs of a name and a value, for passes of your own to read.
    """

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
    """Ends the run with an error unless a condition holds.

    Attributes:
        condition: A scalar bool.
        message: The error's text, to which the span is added.
    """

    condition: Expr
    message: str

    def __post_init__(self) -> None:
        _expect_scalar(self.condition, boolean, "a condition")


class LoopFunction(Node, scope=True):
    """A function that reads and writes buffers. A call passes `symbols` and then `params`.

    Attributes:
        symbols: The open sizes that its types and its body may mention.
        params: Its buffers and scalars. A graph takes the writable buffers, which come last, as its
            results.
        body: Its statements, as `Builder.finish` gives them.
    """

    symbols: tuple[Symbol, ...] = field(binds=True)
    params: tuple[Var, ...] = field(binds=True)
    body: Block
