"""Proving that each iteration of a loop keeps to its own elements of a buffer.

The proof is that an element's address tells which iteration touches it. If every access is
`y[i * n + j]` for some `j` below `n`, then `address // n` is `i`, so no two iterations meet.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from ferrule.arith import Analyzer, ceil_div, is_index, size_of, smaller
from ferrule.arith.algebra import is_pure
from ferrule.arith.terms import terms_of
from ferrule.core import children, structural_equal
from ferrule.ir import (
    INDEX,
    Address,
    BufferType,
    Call,
    Dim,
    Expr,
    For,
    If,
    Let,
    Load,
    Stmt,
    Store,
    Symbol,
    Var,
    VectorOf,
    as_expr,
    post_order,
    substitute,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.sizes import DerivedSize

_MOST_DIGITS = 6


@dataclass(frozen=True)
class _Access:
    """A load or a store.

    Attributes:
        index: Its offset in elements, or None if that depends on data.
        only_in: The iteration that a condition such as `i == 0` confines it to.
    """

    index: Expr | None
    writes: bool
    only_in: Expr | None


class Independence:
    """Proofs about `loop`, which is one of the statements in `body`."""

    def __init__(self, body: Stmt, loop: For) -> None:
        self._loop, self._analyzer = loop, Analyzer()
        self._pointers: dict[Expr, Expr] = {}
        # For each variable that changes inside the loop, its value in some other iteration.
        self._twins: dict[Expr, Expr] = {}
        self._from_data: set[Expr] = set()
        self._define(body, is_inside=False)

    def holds_for(self, buffer: Expr) -> bool:
        """Whether no iteration can touch an element of `buffer` that another one writes."""
        accesses = list(self._accesses(self._loop.body, buffer, None))
        first = accesses[0].only_in
        if first is not None and all(structural_equal(x.only_in, first) for x in accesses):
            return True
        stores = [x.index for x in accesses if x.writes and x.index is not None]
        loads = [x.index for x in accesses if not x.writes and x.index is not None]
        if len(stores) + len(loads) < len(accesses):
            return False
        near = [load for load in loads if not all(self._are_apart(load, s) for s in stores)]
        return self._tells_iteration([*stores, *near])

    def _define(self, statement: Stmt, *, is_inside: bool) -> None:
        """Tells the analyzer the range or the value of each variable, in the order written."""
        is_inside |= statement is self._loop
        match statement:
            case For(var, start, stop):
                self._bind(var, start, stop, is_inside=is_inside)
            case Let(var, value) if isinstance(var.type, BufferType):
                self._pointers[var] = value
            case Let(var, value) if is_index(var) and _is_arithmetic(value):
                self._analyzer.replace(var, value)
            case Let(var) if is_inside:
                self._from_data.add(var)
        for inner in children(statement, Stmt):
            self._define(inner, is_inside=is_inside)

    def _bind(self, var: Var, start: Dim, stop: Dim, *, is_inside: bool = True) -> None:
        low, high = (self._known(as_expr(bound)) for bound in (start, stop - 1))
        twin = Var(var.name, INDEX)
        if low is not None:
            self._analyzer.bind(var, low, high)
            twin_high = None if high is None else substitute(high, self._twins)
            self._analyzer.bind(twin, substitute(low, self._twins), twin_high)
        if is_inside:
            self._twins[var] = twin

    def _known(self, value: Expr) -> Expr | None:
        """`value` in terms of loop variables and fixed values, or None if it depends on data."""
        simple = self._analyzer.simplify(value)
        is_known = _is_arithmetic(simple) and self._from_data.isdisjoint(post_order(simple, Expr))
        return simple if is_known else None

    def _varies(self, value: Expr) -> bool:
        return any(node in self._twins for node in post_order(value, Expr))

    def _accesses(self, statement: Stmt, buffer: Expr, only_in: Expr | None) -> Iterator[_Access]:
        nodes = post_order(tuple(children(statement, Expr)), Expr)
        for vector in (node for node in nodes if isinstance(node, VectorOf)):
            if vector.lane not in self._twins:
                self._bind(vector.lane, 0, vector.width)
        for access in (*nodes, statement):
            if isinstance(access, Load | Store):
                base, index = self._place(access.buffer, access.index + self._lane(access))
                if base is buffer:
                    known = None if index is None else self._known(index)
                    yield _Access(known, isinstance(access, Store), only_in)
        if isinstance(statement, If):
            confined = self._only_iteration(statement.condition)
            yield from self._accesses(
                statement.then, buffer, only_in if confined is None else confined
            )
            yield from self._accesses(statement.otherwise, buffer, only_in)
        else:
            for inner in children(statement, Stmt):
                yield from self._accesses(inner, buffer, only_in)

    def _only_iteration(self, condition: Expr) -> Expr | None:
        match condition:
            case Call(ew.equal, (var, value)) if var is self._loop.var:
                known = self._known(value)
                return None if known is None or self._varies(known) else known
        return None

    def _lane(self, access: Load | Store) -> Dim:
        """A variable over the consecutive elements that a vector covers."""
        width = access.width if isinstance(access, Load) else access.value.lanes
        if width == 1 or _element(access.buffer) != access.buffer.dtype.bytes:
            return 0
        lane, count = Var("lane", INDEX), access.count
        is_cut = count is not None and self._known(count) is not None
        self._bind(lane, 0, smaller(count, width) if count is not None and is_cut else width)
        return lane

    def _place(self, pointer: Expr, index: Expr) -> tuple[Expr, Expr | None]:
        """The buffer that a pointer is in, and the offset, unless its elements differ in size."""
        size, is_exact = _element(pointer), True
        while isinstance(pointer, Address) or pointer in self._pointers:
            if isinstance(pointer, Address):
                index += pointer.index
                pointer = pointer.buffer
            else:
                pointer = self._pointers[pointer]
            is_exact &= _element(pointer) == size
        return pointer, index if is_exact else None

    def _are_apart(self, a: Expr, b: Expr) -> bool:
        """Whether all of one index lies below all of the other, as two rows of a table do."""
        other = substitute(b, self._twins)
        return self._analyzer.can_prove(a < other) or self._analyzer.can_prove(other < a)

    def _tells_iteration(self, indices: Sequence[Expr]) -> bool:
        """Whether the loop's variable is one and the same function of each of the indices."""
        analyzer = self._analyzer
        digits, indices = self._in_digits(indices)
        (origin, strides), *others = map(self._split, indices)
        periods: list[Dim] = [stride for _, own in others for stride in own.values()]
        periods += [*strides.values(), *(analyzer.dim(start - origin) for start, _ in others)]
        periods = list(dict.fromkeys(filter(self._is_positive, periods)))
        offsets = [index - origin for index in indices]
        readings = [offsets, *([offset % period for offset in offsets] for period in periods)]

        def is_told(digit: Expr, stride: Dim) -> bool:
            sign = 1 if self._is_positive(stride) else -1
            return self._is_positive(step := analyzer.dim(stride * sign)) and any(
                all(analyzer.dim(offset // step - digit * sign) == 0 for offset in reading)
                for reading in readings
            )

        return all(digit in strides and is_told(digit, strides[digit]) for digit in digits)

    def _in_digits(self, indices: Sequence[Expr]) -> tuple[list[Expr], Sequence[Expr]]:
        """Variables that together give the iteration, and the indices in terms of those.

        Where an index has `i // n` or `i % n`, the digits of `i` are that quotient and remainder.
        """
        loop = self._loop
        stops: dict[Expr, Dim] = {loop.var: loop.stop}
        while division := next(self._divisions(indices, stops), None):
            digit, radix = division
            if digit is loop.var and not self._analyzer.can_prove(loop.start >= 0):
                break
            high, low, stop = Var("high", INDEX), Var("low", INDEX), stops.pop(digit)
            stops |= {high: ceil_div(stop, radix), low: radix}
            for part in (high, low):
                self._bind(part, 0, stops[part])
            parts = substitute(tuple(indices), {digit: high * radix + low})
            indices = list(map(self._analyzer.simplify, parts))
            if len(stops) >= _MOST_DIGITS:
                break
        return list(stops), indices

    def _divisions(
        self, indices: Sequence[Expr], digits: Container[Expr]
    ) -> Iterator[tuple[Expr, Expr]]:
        for node in post_order(tuple(indices), Expr):
            match node:
                case Call(ew.floor_divide | ew.modulo, (digit, radix)) if digit in digits:
                    if not self._varies(radix) and self._is_positive(radix):
                        yield digit, radix

    def _split(self, index: Expr) -> tuple[Dim, dict[Expr, Dim]]:
        """The fixed part of an index, and the stride of each factor that varies on its own."""
        origin: Dim = 0
        strides: dict[Expr, Dim] = {}
        for coefficient, factors in terms_of(index):
            varying = list(filter(self._varies, factors))
            fixed = size_of((coefficient, *(x for x in factors if not self._varies(x))))
            if not varying:
                origin += fixed
            elif len(varying) == 1:
                strides[varying[0]] = self._analyzer.dim(strides.get(varying[0], 0) + fixed)
        return origin, strides

    def _is_positive(self, stride: Dim) -> bool:
        """A product of sizes counts, since a buffer with an empty axis has nothing to touch."""
        if self._analyzer.can_prove(stride > 0):
            return True
        term, *more = terms_of(stride)
        are_sizes = all(isinstance(factor, Symbol | DerivedSize) for factor in term.factors)
        return not more and term.coefficient > 0 and are_sizes


def _is_arithmetic(value: Expr) -> bool:
    """Whether the variables in `value` decide it, whatever memory holds."""
    return is_pure(value) and not any(isinstance(node, Load) for node in post_order(value, Expr))


def _element(pointer: Expr) -> int:
    """The bytes in each element that a pointer points at, or 0 if those are pointers."""
    assert isinstance(pointer.type, BufferType)
    element = pointer.type.element
    return 0 if isinstance(element, BufferType) else element.dtype.bytes * element.lanes
