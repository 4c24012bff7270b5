"""Writing loop functions with Python's `with` statement."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy.typing as npt

from ferrule.errors import IRError
from ferrule.ir.constants import PoolEntry
from ferrule.ir.dtypes import DType
from ferrule.ir.expr import Expr, ExprLike, Var, as_expr
from ferrule.ir.loop import (
    Allocate,
    AllocateConst,
    Block,
    Buffer,
    Check,
    Evaluate,
    For,
    If,
    Let,
    Schedule,
    Stmt,
    Storage,
    Store,
    While,
    buffer,
    flat_index,
)
from ferrule.ir.machine import splat
from ferrule.ir.spans import caller_span
from ferrule.ir.types import INDEX, BufferType, Dim, ScalarType, Shape


class Builder:
    """Writes the body of a loop function, one statement at a time.

    Each method appends to the innermost open block. Those that are used in a `with` statement, such
    as `loop` and `when`, open a block that ends with it. A `name` is a hint for the C.
    """

    def __init__(self) -> None:
        self._open: list[list[Stmt]] = [[]]
        self._unentered_whens = 0

    def finish(self) -> Block:
        """The block of all the statements that were written."""
        if len(self._open) > 1:
            raise IRError(f"`finish` is called inside an open block (at {caller_span()})")
        if self._unentered_whens:
            raise IRError(
                f"a `when` guards nothing: write `with b.when(...):` (at {caller_span()})"
            )
        return Block(tuple(self._open[0]))

    @property
    def written(self) -> tuple[Stmt, ...]:
        """Private: the statements of the innermost open block so far."""
        return tuple(self._open[-1])

    def emit(self, statement: Stmt) -> None:
        """Appends a statement to the innermost open block."""
        self._open[-1].append(statement)

    def let(self, name: str, value: ExprLike) -> Var:
        """Computes `value` once, at this point, and gives a variable that holds it."""
        value = as_expr(value)
        var = Var(name, value.type)
        self.emit(Let(var, value))
        return var

    def bind(self, var: Var, value: Expr) -> None:
        """Like `let`, but defines a variable that the caller has made, such as a `Symbol`."""
        self.emit(Let(var, value))

    def pointer(self, name: str, value: Expr) -> Buffer:
        """Like `let`, for an `Address`. The result can be indexed and stored to."""
        assert isinstance(value.type, BufferType)
        var = Buffer(name, value.type)
        self.emit(Let(var, value))
        return var

    def local(self, name: str, element: DType | ScalarType | BufferType, *shape: int) -> Buffer:
        """A small uninitialised array on the stack or, with no shape, a mutable variable.

        `element` is a dtype, or a type such as the vector `ir.ScalarType(ir.f32, 8)`.
        An array that only unrolled loops index stays in registers.
        """
        element = ScalarType(element) if isinstance(element, DType) else element
        var = Buffer(name, BufferType(element, shape))
        self.emit(Allocate(var, Storage.STACK))
        return var

    def variable(self, name: str, value: ExprLike) -> Buffer:
        """A mutable variable that starts as `value`.

        Read it as `v[()]`, and write it with `b.store(v, (), value)`.
        """
        value = as_expr(value)
        assert isinstance(value.type, ScalarType)
        var = self.local(name, value.type)
        self.store(var, (), value)
        return var

    def scratch(self, name: str, dtype: DType, *shape: Dim) -> Buffer:
        """An uninitialised array of any size, in the arena.

        Inside a parallel loop, each thread has its own.
        """
        var = buffer(name, dtype, shape, writable=True)
        self.emit(Allocate(var))
        return var

    def store(
        self, into: Buffer, position: Dim | Shape, value: ExprLike, count: Dim | None = None
    ) -> None:
        """Writes `value` at `position`, which is a tuple of indices or a flat offset.

        A vector goes to consecutive elements, or its first `count` lanes do. A scalar that is
        stored in an array of vectors fills every lane.
        """
        value = as_expr(value, into.dtype)
        element = into.type.element
        if isinstance(element, ScalarType) and element.lanes > 1:
            value = splat(value, element.lanes)
        lanes = None if count is None else as_expr(count)
        self.emit(Store(into, flat_index(into.shape, position), value, lanes))

    def evaluate(self, value: Expr) -> None:
        """Computes `value` for its effect."""
        self.emit(Evaluate(value))

    def check(self, condition: Expr, message: str) -> None:
        """Ends the run with `message` unless `condition` holds."""
        self.emit(Check(as_expr(condition), message))

    @contextmanager
    def loop(
        self,
        name: str,
        stop: Dim,
        *,
        start: Dim = 0,
        schedule: Schedule = Schedule.SERIAL,
        lanes: int | None = None,
    ) -> Iterator[Var]:
        """A loop from `start` up to, and without, `stop`: `with b.loop("i", n) as i:`."""
        var = Var(name, INDEX)
        self._open.append([])
        yield var
        body = self._close()
        self.emit(For(var, as_expr(start), as_expr(stop), body, schedule, lanes))

    def unrolled(self, name: str, stop: int) -> AbstractContextManager[Var]:
        """A loop that is unrolled whole, so that its variable is a constant in each copy."""
        return self.loop(name, stop, schedule=Schedule.UNROLLED)

    def parallel(self, name: str, stop: Dim) -> AbstractContextManager[Var]:
        """A loop whose iterations, which must be independent, are shared among threads."""
        return self.loop(name, stop, schedule=Schedule.PARALLEL)

    def vectorized(
        self, name: str, stop: Dim, lanes: int | None = None
    ) -> AbstractContextManager[Var]:
        """An innermost loop whose iterations, which must be independent, become vector lanes.

        `stop` need not be a multiple of `lanes`, which by default is as many as fill a register.
        """
        return self.loop(name, stop, schedule=Schedule.VECTORIZED, lanes=lanes)

    @contextmanager
    def repeat_while(self, condition: Expr) -> Iterator[None]:
        """A block that runs again and again for as long as `condition` holds."""
        self._open.append([])
        yield
        body = self._close()
        self.emit(While(as_expr(condition), body))

    def when(self, condition: ExprLike) -> AbstractContextManager[None]:
        """A block that runs if `condition` holds."""
        checked = as_expr(condition)
        self._unentered_whens += 1
        return self._when(checked)

    @contextmanager
    def _when(self, condition: Expr) -> Iterator[None]:
        self._unentered_whens -= 1
        self._open.append([])
        yield
        body = self._close()
        self.emit(If(condition, body))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """A block that runs if the `when` just before it did not."""
        branch = self._open[-1][-1] if self._open[-1] else None
        if not isinstance(branch, If) or branch.otherwise.body:
            raise IRError(f"`otherwise` must come straight after a `when` (at {caller_span()})")
        self._open[-1].pop()
        self._open.append([])
        yield
        body = self._close()
        self.emit(branch.replace(otherwise=body))

    @contextmanager
    def constant(self, name: str, data: npt.ArrayLike | PoolEntry) -> Iterator[Buffer]:
        """A read-only buffer that holds `data`, which goes into the constant pool."""
        entry = data if isinstance(data, PoolEntry) else PoolEntry.of(data)
        var = buffer(name, entry.type.dtype, entry.type.shape)
        self._open.append([])
        yield var
        body = self._close()
        self.emit(AllocateConst(var, entry, body))

    def _close(self) -> Block:
        return Block(tuple(self._open.pop()))
