"""Reading statements, functions and whole modules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy.typing as npt

from ferrule import ir
from ferrule.arith.sizes import derived_size
from ferrule.errors import InputError
from ferrule.ir import Block, Function, LoopFunction, Module, Schedule, Stmt, Storage, Var
from ferrule.ir.notation import variable
from ferrule.parser.classes import Classes
from ferrule.parser.literals import Pool, read_integer, read_name, read_string
from ferrule.parser.tokens import Category, Token, Tokens
from ferrule.parser.values import ValueParser

_SCHEDULES = {schedule.value: schedule for schedule in Schedule}
_STORAGES = {storage.value: storage for storage in Storage}


def parse(
    text: str, constants: Mapping[str, npt.ArrayLike] | None = None, *, file: str = "<text>"
) -> Module:
    """Reads the text that `str(module)` gives. Nothing is imported, and none of the text is run.

    Args:
        text: The functions of a module.
        constants: The data of each pool key in the text, as in `Module.constants`.
        file: What spans and errors call the text.

    Raises:
        ParseError: The text is malformed or ill-typed. The error has the line and the column.
    """
    if not isinstance(text, str):
        raise InputError(f"expected IR text as a str, got {type(text).__name__}")
    tokens, classes, pool = Tokens(text, file), Classes(), Pool(constants or {})
    functions: dict[str, Function | LoopFunction] = {}
    tokens.skip_blank_lines()
    with ir.located_at(None):
        while tokens.next.category is not Category.END:
            start, name, function = _FunctionParser(tokens, classes, pool).read()
            if functions.setdefault(name, function) is not function:
                raise tokens.error(f"the function {name!r} is already defined", start)
            tokens.skip_blank_lines()
    return Module(tuple(functions.items()))


@dataclass
class _OpenBlock:
    """A block whose `}` is still to come. `finish` makes the statement that holds it."""

    start: Token
    finish: Callable[..., Stmt]
    mark: int
    takes_else: bool = False
    body: list[Stmt] = field(default_factory=list)


class _FunctionParser:
    def __init__(self, tokens: Tokens, classes: Classes, pool: Pool) -> None:
        self._tokens, self._pool = tokens, pool
        self._values = ValueParser(tokens, classes, pool)
        self._scope = self._values.scope

    def read(self) -> tuple[Token, str, Function | LoopFunction]:
        tokens = self._tokens
        self._notation()
        if tokens.next.text not in ("graph", "fused", "loop"):
            raise tokens.expected("'graph', 'fused' or 'loop'")
        level, start, name = tokens.take().text, tokens.next, read_name(tokens)
        symbols = tuple(tokens.listed(self._symbol, "]")) if tokens.accept("[") else ()
        tokens.expect("(")
        params = tuple(tokens.listed(lambda: self._values.binder()(None), ")"))
        if level == "loop":
            return start, name, tokens.build(start, LoopFunction, symbols, params, self._body())
        results: list[str] = []
        if tokens.accept("->"):
            tokens.expect("(")
            results = tokens.listed(lambda: read_string(tokens), ")")
        tags = [read_string(tokens) if tokens.accept(t) else None for t in ("backend", "composite")]
        requires, body = self._graph_body()
        fields = (symbols, params, body, requires, level == "fused", tuple(results), *tags)
        return start, name, tokens.build(start, Function, *fields)

    def _symbol(self) -> Var:
        start, var = self._tokens.next, self._values.binder()(ir.Symbol(""))
        if not isinstance(var, ir.Symbol):
            raise self._tokens.error("expected a symbol, with bounds such as 1..512 or none", start)
        return var

    def _end_line(self) -> None:
        if self._tokens.next.text != "}":
            self._tokens.expect(Category.NEWLINE)

    def _notation(self) -> None:
        """Reads the lines that only give names, up to the next that doesn't."""
        tokens = self._tokens
        while True:
            tokens.skip_blank_lines()
            if tokens.accept("var"):
                self._declaration()
            elif tokens.next.category is Category.TEMPORARY and tokens.after_next.text == "=":
                self._temporary()
            else:
                return
            self._end_line()

    def _declaration(self) -> None:
        start, name = self._tokens.next, read_name(self._tokens)
        if self._tokens.accept(":"):
            self._scope.variables[name] = self._values.annotated(name)
        elif self._tokens.accept("="):
            size = self._tokens.build(start, derived_size, name, self._values.expression())
            self._scope.sizes[name] = size
            return
        elif name not in self._scope.variables:
            raise self._tokens.error(f"{name!r} needs a type", start)
        self._scope.declared.add(name)

    def _temporary(self) -> None:
        tokens, values = self._tokens, self._values
        name, _, start = tokens.take(), tokens.take(), tokens.next
        if name.text in self._scope.temporaries:
            raise tokens.error(f"{name.text} is already defined", name)
        value = values.value()
        named = value if isinstance(value, ir.Node) else values.as_expression(value, start)
        self._scope.temporaries[name.text] = named

    def _graph_body(self) -> tuple[tuple[Stmt, ...], ir.Expr]:
        tokens, requires = self._tokens, []
        tokens.expect("{")
        self._notation()
        while tokens.next.text == "check":
            requires.append(self._simple_statement())
            self._end_line()
            self._notation()
        tokens.expect("return")
        body = self._values.expression()
        tokens.skip_blank_lines()
        tokens.expect("}")
        return tuple(requires), body

    def _body(self) -> Block:
        """Reads a block and all that nest in it, with a stack in place of recursion."""
        tokens = self._tokens
        stack = [_OpenBlock(tokens.expect("{"), _itself, self._scope.mark())]
        while True:
            self._notation()
            if not tokens.accept("}"):
                if opened := self._head():
                    tokens.expect("{")
                    stack.append(opened)
                else:
                    stack[-1].body.append(self._simple_statement())
                    self._end_line()
                continue
            closed = stack.pop()
            self._scope.restore(closed.mark)
            span = tokens.span(closed.start)
            block = Block(tuple(closed.body), span=span)
            if not stack:
                return block
            if closed.takes_else and tokens.accept("else"):
                tokens.expect("{")
                finish = functools.partial(closed.finish, block)
                stack.append(_OpenBlock(closed.start, finish, closed.mark))
            else:
                stack[-1].body.append(tokens.build(closed.start, closed.finish, block, span=span))
                self._end_line()

    def _head(self) -> _OpenBlock | None:
        """Reads a statement up to its `{`, if it has a block."""
        tokens, start, mark = self._tokens, self._tokens.next, self._scope.mark()
        finish: Callable[..., Stmt]
        if start.text == "{":
            finish = _itself
        elif start.text == "for" or start.text in _SCHEDULES:
            finish = self._loop_head()
        elif tokens.accept("const"):
            finish = self._constant_head()
        elif start.text in ("if", "while"):
            cls = ir.If if tokens.take().text == "if" else ir.While
            finish = functools.partial(cls, self._values.expression())
        else:
            return None
        return _OpenBlock(start, finish, mark, takes_else=start.text == "if")

    def _loop_head(self) -> Callable[..., Stmt]:
        tokens, values = self._tokens, self._values
        schedule, lanes = Schedule.SERIAL, None
        if tokens.next.text != "for":
            schedule = _SCHEDULES[tokens.take().text]
            if tokens.accept("("):
                lanes = read_integer(tokens)
                tokens.expect(")")
        tokens.expect("for")
        bind = values.binder()
        tokens.expect("in")
        start = values.expression()
        tokens.expect("..")
        stop, var = values.expression(), bind(Var("", ir.INDEX))
        return functools.partial(ir.For, var, start, stop, schedule=schedule, lanes=lanes)

    def _constant_head(self) -> Callable[..., Stmt]:
        tokens, start, buffer = self._tokens, self._tokens.next, self._buffer()
        tokens.expect("=")
        type_ = tokens.build(start, ir.TensorType, buffer.dtype, buffer.shape)
        data = self._pool.read(tokens, type_)
        annotations = self._values.value() if tokens.accept("with") else ()
        if not isinstance(annotations, tuple):
            raise tokens.error("annotations are a tuple of pairs", start)
        return functools.partial(ir.AllocateConst, buffer, data, annotations=annotations)

    def _buffer(self) -> ir.Buffer:
        start, var = self._tokens.next, self._values.binder()(None)
        if not isinstance(var, ir.Buffer):
            raise self._tokens.error(f"expected a buffer, got {ir.show(var.type)}", start)
        return var

    def _simple_statement(self) -> Stmt:
        tokens, values, start = self._tokens, self._values, self._tokens.next
        build = functools.partial(tokens.build, start, span=tokens.span(start))
        if tokens.accept("let"):
            bind = values.binder()
            tokens.expect("=")
            value = values.expression()
            return build(ir.Let, bind(variable("", value.type)), value)
        if tokens.accept("check"):
            condition = values.expression()
            tokens.expect(",")
            return build(ir.Check, condition, read_string(tokens))
        if start.text in _STORAGES and tokens.after_next.category in (
            Category.WORD,
            Category.QUOTED,
        ):
            tokens.take()
            return build(ir.Allocate, self._buffer(), _STORAGES[start.text])
        first = values.value()
        if tokens.accept("="):
            buffer, at, count = values.place(first, start, counted=True)
            return build(ir.Store, buffer, at, values.expression(), count)
        if isinstance(first, Stmt):
            return first
        return build(ir.Evaluate, values.as_expression(first, start))


def _itself(block: Block, **_: object) -> Block:
    return block
