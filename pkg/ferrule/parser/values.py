"""Reading types, expressions and attributes, which share one grammar."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, TypeVar

from ferrule import ir
from ferrule.errors import IRError
from ferrule.ir import Call, DType, Expr, Node, Op, Type, Var
from ferrule.ir.expr import as_operands
from ferrule.ir.notation import COMPARISON, INFIX, is_like_a_class, is_reserved, variable
from ferrule.parser.classes import Classes
from ferrule.parser.literals import (
    NUMBER_WORDS,
    Pool,
    read_integer,
    read_name,
    read_number,
    read_string,
)
from ferrule.parser.scope import Scope
from ferrule.parser.tokens import Category, Token, Tokens

T = TypeVar("T")

DEEPEST_NESTING = 80
"""Brackets may nest this deep. Printed text names its long values, and stays well below it."""

_MIRRORED = {">": ("less", COMPARISON), ">=": ("less_equal", COMPARISON)}
_SIGNS = {sign: (name, binding) for name, (sign, binding) in INFIX.items()} | _MIRRORED


def _expression(value: object) -> Expr:
    if isinstance(value, tuple):
        return ir.Tuple(tuple(map(_expression, value)))
    if not isinstance(value, Expr | int | float):
        raise IRError(f"expected an expression, got {ir.show(value)}")
    return ir.as_expr(value)


def _has_own_syntax(cls: type[Node]) -> bool:
    """Whether a class is closed to `Class(...)`, which could put anything in its fields."""
    core = (Expr, Type, ir.Stmt, ir.GlobalVar, ir.Function, ir.LoopFunction, ir.Module)
    ours = cls.__module__.startswith("ferrule.")
    return ours and issubclass(cls, core) and not issubclass(cls, Var | ir.Literal)


def _is_well_formed(node: Node) -> bool:
    match node:
        case ir.Literal(value, type_):
            return isinstance(value, int | float) and isinstance(type_, ir.ScalarType)
        case ir.Symbol(low=low, high=high) if type(low) is not int or type(high or 0) is not int:
            return False
        case ir.Buffer(type=type_) if not isinstance(type_, ir.BufferType):
            return False
        case Var(name=name, type=type_):
            return isinstance(name, str) and isinstance(type_, Type)
        case ir.Returns(type_):
            return isinstance(type_, Type)
    return True


class ValueParser:
    """Reads the values of one function."""

    def __init__(self, tokens: Tokens, classes: Classes, pool: Pool) -> None:
        self.scope = Scope()
        self._tokens, self._classes, self._pool = tokens, classes, pool
        self._depth = 0

    def _nested(self, read: Callable[[], T]) -> T:
        if self._depth == DEEPEST_NESTING:
            advice = "name a part of it, as in %part = ..."
            message = f"this nests more than {DEEPEST_NESTING} deep; {advice}"
            raise self._tokens.error(message, self._tokens.next)
        self._depth += 1
        result = read()
        self._depth -= 1
        return result

    def type(self) -> Type:
        """Reads a type."""
        return self._nested(self._type)

    def _type(self) -> Type:
        tokens, start = self._tokens, self._tokens.next
        if tokens.accept("("):
            return ir.TupleType(tuple(tokens.listed(self.type, ")")))
        if tokens.accept("&"):
            writable = tokens.accept("mut")
            element = self._pointer() if tokens.next.text == "(" else self._scalar_type()
            return tokens.build(start, ir.BufferType, element, self._shape(), writable)
        scalar = self._scalar_type()
        if tokens.next.text != "[" or scalar.lanes != 1:
            return scalar
        return tokens.build(start, ir.TensorType, scalar.dtype, self._shape())

    def _pointer(self) -> Type:
        self._tokens.expect("(")
        type_ = self.type_of_class(ir.BufferType, "the type of a buffer")
        self._tokens.expect(")")
        return type_

    def type_of_class(self, cls: builtins.type[T], what: str) -> T:
        """Reads a type that must be an instance of `cls`."""
        start, type_ = self._tokens.next, self.type()
        if not isinstance(type_, cls):
            raise self._tokens.error(f"expected {what}, got {ir.show(type_)}", start)
        return type_

    def _scalar_type(self) -> ir.ScalarType:
        tokens = self._tokens
        if tokens.next.category is not Category.WORD:
            raise tokens.expected("a type")
        token = tokens.take()
        name, _, lanes = token.text.rpartition("x")
        if not (name and lanes.isdigit()):
            name, lanes = token.text, "1"
        return tokens.build(token, lambda: ir.ScalarType(DType.named(name), int(lanes)))

    def _shape(self) -> ir.Shape:
        self._tokens.expect("[")
        return tuple(self._tokens.listed(self._size, "]"))

    def _size(self) -> ir.Dim:
        start, size = self._tokens.next, self.value()
        if type(size) is int or (isinstance(size, Expr) and isinstance(size.type, ir.ScalarType)):
            return size
        raise self._tokens.error("a size is a natural number or an index expression", start)

    def annotated(self, name: str) -> Var:
        """Reads what follows `name:`, which is a symbol's bounds, a type or a whole variable."""
        tokens, start = self._tokens, self._tokens.next
        if start.category is Category.NUMBER or start.text == "-":
            low = read_integer(tokens)
            tokens.expect("..")
            bounded = tokens.next.category is Category.NUMBER or tokens.next.text == "-"
            return tokens.build(
                start, ir.Symbol, name, low, read_integer(tokens) if bounded else None
            )
        if start.category is not Category.WORD or tokens.after_next.text != "(":
            return variable(name, self.type())
        var = self._nested(self._record)
        if not isinstance(var, Var):
            raise tokens.error("expected a class of variables", start)
        return var

    def binder(self) -> Callable[[Var | None], Var]:
        """Reads `name` or `name: annotation`. The result binds it, given what a name implies."""
        tokens, scope = self._tokens, self.scope
        start, name = tokens.next, read_name(tokens)
        given = self.annotated(name) if tokens.accept(":") else None

        def bind(implied: Var | None) -> Var:
            if given is not None:
                return scope.bind(name, given)
            if name in scope.declared:
                return scope.variables[name]
            if implied is None:
                raise tokens.error(f"{name!r} needs a type", start)
            return scope.bind(name, implied.replace(name=name))

        return bind

    def expression(self) -> Expr:
        """Reads a value that must be an expression."""
        start = self._tokens.next
        return self.as_expression(self.value(), start)

    def as_expression(self, value: object, start: Token) -> Expr:
        """`value`, which was read at `start`, as an expression."""
        return value if isinstance(value, Expr) else self._tokens.build(start, _expression, value)

    def value(self) -> object:
        """Reads anything that a field can hold. A bare number stays a Python number."""
        return self._nested(self._conditional)

    def _conditional(self) -> object:
        tokens, start = self._tokens, self._tokens.next
        value = self._infix()
        if tokens.next.text != "?":
            return value
        mark, condition, then = tokens.take(), self.as_expression(value, start), self.expression()
        tokens.expect(":")
        return tokens.build(mark, ir.Conditional, condition, then, self.expression())

    def _infix(self) -> object:
        tokens = self._tokens
        operands: list[object] = [self._postfix()]
        signs: list[Token] = []
        while True:
            binding = _SIGNS[tokens.next.text][1] if tokens.next.text in _SIGNS else 0
            while signs and _SIGNS[signs[-1].text][1] >= binding:
                sign = signs.pop()
                operands[-2:] = [tokens.build(sign, self._binary, sign, *operands[-2:])]
            if not binding:
                return operands[0]
            signs.append(tokens.take())
            operands.append(self._postfix())

    def _binary(self, sign: Token, a: Any, b: Any) -> Expr:
        args = as_operands(b, a) if sign.text in _MIRRORED else as_operands(a, b)
        return Call(Op.named(_SIGNS[sign.text][0]), args, span=self._tokens.span(sign))

    def _postfix(self) -> object:
        tokens, start = self._tokens, self._tokens.next
        value = self._primary()
        while tokens.next.text == "[" or tokens.next.category is Category.ITEM:
            source, token = self.as_expression(value, start), tokens.take()
            if token.category is Category.ITEM:
                position = tokens.build(token, int, token.text[1:])
                value = tokens.build(token, ir.TupleItem, source, position)
                continue
            at, width = self.expression(), read_integer(tokens) if tokens.accept("+:") else 1
            value = tokens.build(token, ir.Load, source, at, width, self._count())
            tokens.expect("]")
        return value

    def _count(self) -> Expr | None:
        return self.expression() if self._tokens.accept("first") else None

    def _primary(self) -> object:
        tokens, token = self._tokens, self._tokens.next
        if token.category is Category.NUMBER or token.text in NUMBER_WORDS:
            return read_number(tokens)
        match token.category:
            case Category.TEMPORARY:
                if token.text not in self.scope.temporaries:
                    raise tokens.error(f"{token.text} is not defined", token)
                return self.scope.temporaries[tokens.take().text]
            case Category.STRING:
                return read_string(tokens)
            case Category.SIGN:
                return self._after_sign(token)
            case Category.WORD if is_reserved(token.text):
                return self._after_keyword(tokens.take())
            case Category.WORD | Category.QUOTED:
                return self._named(token)
        raise tokens.expected("a value")

    def _after_sign(self, token: Token) -> object:
        tokens, following = self._tokens, self._tokens.after_next
        if token.text == "-" and (following.category is Category.NUMBER or following.text == "inf"):
            return read_number(tokens)
        if tokens.accept("-"):
            args = (self.as_expression(self._nested(self._postfix), following),)
            return tokens.build(token, Call, Op.named("negate"), args, span=tokens.span(token))
        if tokens.accept("("):
            return self._parenthesized()
        if tokens.accept("<"):
            type_ = self.type()
            tokens.expect(">")
            return type_
        if tokens.accept("@"):
            callee = ir.GlobalVar(read_name(tokens))
            return self._call(token, callee) if tokens.next.text == "(" else callee
        if tokens.accept("&"):
            buffer, at, _ = self.place(self._nested(self._postfix), following, counted=False)
            tokens.expect("as")
            type_ = self.type_of_class(ir.BufferType, "the type of a buffer")
            return tokens.build(token, ir.Address, buffer, at, type_)
        raise tokens.expected("a value")

    def place(
        self, value: object, start: Token, *, counted: bool
    ) -> tuple[Expr, Expr, Expr | None]:
        """The buffer, index and count of what was read as a load, but only names a place."""
        if not isinstance(value, ir.Load) or value.width != 1:
            raise self._tokens.error("expected an element of a buffer", start)
        if value.count is not None and not counted:
            raise self._tokens.error("an address has no count of lanes", start)
        return value.buffer, value.index, value.count

    def _parenthesized(self) -> object:
        tokens = self._tokens
        if tokens.accept(")"):
            return ()
        first = self.value()
        if tokens.accept(","):
            return (first, *tokens.listed(self.value, ")"))
        tokens.expect(")")
        return first

    def _after_keyword(self, token: Token) -> object:
        tokens = self._tokens
        match token.text:
            case "none":
                return None
            case "op":
                return tokens.build(token, Op.named, read_string(tokens))
            case "bytes":
                return tokens.build(token, bytes.fromhex, read_string(tokens))
            case "pooled" | "const":
                data = self._pool.read(tokens, self.type_of_class(ir.TensorType, "a tensor type"))
                return ir.Constant(data, span=tokens.span(token)) if token.text == "const" else data
            case "vector":
                return self._vector(token)
        dtype = tokens.build(token, DType.named, token.text)
        if not tokens.accept("("):
            return dtype
        value = tokens.build(token, ir.literal, read_number(tokens), dtype)
        tokens.expect(")")
        return value

    def _vector(self, start: Token) -> Expr:
        tokens, mark = self._tokens, self.scope.mark()
        tokens.expect("(")
        bind = self.binder()
        tokens.expect("<")
        width, count = read_integer(tokens), self._count()
        tokens.expect(":")
        lane, value = bind(Var("", ir.INDEX)), self.expression()
        tokens.expect(")")
        self.scope.restore(mark)
        return tokens.build(start, ir.VectorOf, lane, value, width, count)

    def _named(self, token: Token) -> object:
        tokens, is_word = self._tokens, token.category is Category.WORD
        if tokens.after_next.text == "(":
            if is_word and (token.text in self._classes.nodes or is_like_a_class(token.text)):
                return self._record()
            name = tokens.take().text if is_word else read_name(tokens)
            return self._call(token, tokens.build(token, Op.named, name))
        if is_word and "." in token.text:
            return tokens.build(token, self._classes.member, tokens.take().text)
        name = read_name(tokens)
        if name not in self.scope.variables:
            if name in self.scope.sizes:
                return self.scope.sizes[name]
            raise tokens.error(f"{name!r} is not defined", token)
        return self.scope.variables[name]

    def _arguments(self) -> tuple[list[tuple[object, Token]], dict[str, object]]:
        tokens = self._tokens
        positional: list[tuple[object, Token]] = []
        keywords: dict[str, object] = {}

        def argument() -> None:
            start = tokens.next
            if start.category is not Category.WORD or tokens.after_next.text != "=":
                positional.append((self.value(), start))
                return
            if start.text in keywords or start.text == "span":
                raise tokens.error(f"{start.text} is already given", start)
            tokens.take(), tokens.take()
            keywords[start.text] = self.value()

        tokens.expect("(")
        tokens.listed(argument, ")")
        return positional, keywords

    def _record(self) -> Node:
        tokens, token = self._tokens, self._tokens.take()
        cls = tokens.build(token, self._classes.node, token.text)
        if _has_own_syntax(cls):
            raise tokens.error(f"{token.text} is not written as a call of its class", token)
        positional, keywords = self._arguments()
        node = tokens.build(token, cls, *(value for value, _ in positional), **keywords)
        if not _is_well_formed(node):
            raise tokens.error(f"malformed {token.text}", token)
        return node

    def _call(self, start: Token, op: Op | ir.GlobalVar) -> Expr:
        tokens = self._tokens
        positional, keywords = self._arguments()
        attrs: object = None
        if positional and isinstance(positional[-1][0], ir.Attrs) and not keywords:
            attrs, _ = positional.pop()
        elif isinstance(op, Op) and op in self._classes.attrs_of:
            attrs = tokens.build(start, self._classes.attrs_of[op], **keywords)
        elif keywords:
            raise tokens.error(f"{op.name} takes no attribute {next(iter(keywords))!r}", start)
        elif isinstance(op, ir.GlobalVar) and tokens.accept("->"):
            attrs = ir.Returns(self.type())
        args = tuple(self.as_expression(*argument) for argument in positional)
        return tokens.build(start, Call, op, args, attrs, span=tokens.span(start))
