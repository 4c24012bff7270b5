"""Where a node came from. Spans never affect equality, hashing or machine code."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import CodeType, FrameType


class Span:
    """The base of all spans. A span says which ONNX node or line of source some IR came from."""

    __slots__ = ()
    _holds_no_nodes = True

    def __iter__(self) -> Iterator[Span]:
        """The single nodes or lines that it holds, in order."""
        yield self


@dataclass(frozen=True, slots=True)
class NodeSpan(Span):
    """A node of an ONNX graph.

    Attributes:
        op_type: Its operator, such as `Conv`.
        name: Its name, which may be empty.
        position: Its number in the graph, which tells nodes apart when they have no names.
    """

    op_type: str
    name: str
    position: int

    def __str__(self) -> str:
        return f"{self.op_type} {self.name or f'#{self.position}'}"


@dataclass(frozen=True, slots=True)
class LayerSpan(NodeSpan):
    """A node that was exported from PyTorch, with its module's path and the line that ran it.

    The outermost module's path is empty, and so is `file` if PyTorch recorded no line.
    """

    module: str
    file: str
    line: int

    def __str__(self) -> str:
        inside = f" in {self.module}" if self.module else ""
        place = f" at {self.file}:{self.line}" if self.file else ""
        return f"{NodeSpan.__str__(self)}{inside}{place}"


@dataclass(frozen=True, slots=True)
class SourceSpan(Span):
    """A place in Python source or in IR text.

    Attributes:
        file: The file's path.
        line: The line, from 1.
        column: The column, from 1.
    """

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class SequentialSpan(Span):
    """Several places, in order. Nested sequences are flattened and repeats dropped."""

    # Flattened when first read. A rewrite that folds a chain merges once a link, and would take
    # quadratic time if each merge copied all that came before.
    __slots__ = ("_flat", "_parts")
    __match_args__ = ("spans",)

    def __init__(self, spans: Iterable[Span]) -> None:
        self._parts, self._flat = tuple(spans), False

    @property
    def spans(self) -> tuple[Span, ...]:
        """The single places."""
        if not self._flat:
            places: dict[Span, None] = {}
            entered: dict[int, Span] = {}
            pending = list(reversed(self._parts))
            while pending:
                span = pending.pop()
                if not isinstance(span, SequentialSpan):
                    places[span] = None
                elif id(span) not in entered:
                    entered[id(span)] = span
                    pending += reversed(span._parts)
            self._parts, self._flat = tuple(places), True
        return self._parts

    def __iter__(self) -> Iterator[Span]:
        return iter(self.spans)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SequentialSpan) and self.spans == other.spans

    def __hash__(self) -> int:
        return hash(self.spans)

    def __reduce__(self) -> tuple[type[SequentialSpan], tuple[tuple[Span, ...]]]:
        return type(self), (self.spans,)

    def __repr__(self) -> str:
        return f"SequentialSpan({self.spans!r})"

    def __str__(self) -> str:
        return " + ".join(map(str, self.spans))


class SupportSpan(SequentialSpan):
    """The places that a call only serves, as a reshape serves the product that computes a MatMul.

    It gives way when it is merged with any other kind of span. So a kernel that takes in such a
    call is not said to compute those places.
    """

    __slots__ = ()


def merge_spans(spans: Iterable[Span | None]) -> Span | None:
    """The simplest span that holds all of `spans`, less the support spans if there are others."""
    # Hashing a sequence would flatten it, so those are told apart by identity.
    distinct = {id(s) if isinstance(s, SequentialSpan) else s: s for s in spans if s is not None}
    parts = tuple(span for span in distinct.values() if not isinstance(span, SupportSpan))
    if not parts and len(distinct) > 1:
        return SupportSpan(distinct.values())
    parts = parts or tuple(distinct.values())
    return SequentialSpan(parts) if len(parts) > 1 else next(iter(parts), None)


_CALLER = Span()
_current: ContextVar[Span | None] = ContextVar("span", default=_CALLER)


@contextmanager
def located_at(span: Span | None) -> Iterator[None]:
    """Gives `span` to the nodes built in this block, not the Python line that built them."""
    token = _current.set(span)
    try:
        yield
    finally:
        _current.reset(token)


def current_span() -> Span | None:
    """The span of a node that is built now."""
    span = _current.get()
    return _first_outside(sys._getframe(1)) if span is _CALLER else span


def caller_span() -> SourceSpan | None:
    """The innermost line being run outside Ferrule."""
    return _first_outside(sys._getframe(1))


_MOST_REMEMBERED = 4096


class _Lines(dict[int, SourceSpan]):
    """The span of each instruction of a piece of code, by its offset."""

    def __init__(self, code: CodeType) -> None:
        self._code = code

    def __missing__(self, offset: int) -> SourceSpan:
        code = self._code
        line, _, column, _ = next(itertools.islice(code.co_positions(), offset // 2, None))
        self[offset] = SourceSpan(code.co_filename, line or code.co_firstlineno, (column or 0) + 1)
        return self[offset]


# By the identity of the code, which the value keeps alive, since hashing code reads all of it.
_lines: dict[int, tuple[bool, _Lines]] = {}


def _first_outside(frame: FrameType | None) -> SourceSpan | None:
    while frame is not None:
        is_outside, lines = _lines.get(id(frame.f_code)) or _remember(frame)
        if is_outside:
            return lines[frame.f_lasti]
        frame = frame.f_back
    return None


def _remember(frame: FrameType) -> tuple[bool, _Lines]:
    if len(_lines) >= _MOST_REMEMBERED:
        _lines.clear()
    # A builder's `with` blocks are entered and left through contextlib.
    module = frame.f_globals.get("__name__", "")
    is_outside = module != "contextlib" and not module.startswith("ferrule.")
    known = _lines[id(frame.f_code)] = is_outside, _Lines(frame.f_code)
    return known
