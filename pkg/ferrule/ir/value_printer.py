"""Types, expressions and attributes as text.

`%3 = ...` is only notation: it names a value, so that a DAG prints in linear space and no line
nests deeply. Every tensor gets such a name, and anything else gets one when its text is long.

Where an expression is expected, a bare number is a literal. In a shape or an attribute it is a
Python number, so there a literal shows its dtype, and a type stands between `<` and `>`.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable

from ferrule.core import Atom, Node, children, structural_equal
from ferrule.errors import IRError
from ferrule.ir import graph, loop
from ferrule.ir.attributes import Effect
from ferrule.ir.constants import PoolEntry
from ferrule.ir.dtypes import DType, boolean, f32, index
from ferrule.ir.expr import Call, Expr, GlobalVar, Literal, Returns, Symbol, Var, literal
from ferrule.ir.names import Namer
from ferrule.ir.notation import (
    COMPARISON,
    INFIX,
    class_name,
    element_texts,
    float_text,
    given_fields,
    is_like_a_class,
    is_reserved,
    name_text,
    string_text,
    variable,
)
from ferrule.ir.registry import Op
from ferrule.ir.sizes import DerivedSize
from ferrule.ir.types import INDEX, BufferType, ScalarType, TensorType, TupleType, Type

_LOOSE, _ATOMIC = 0, 6
_LONGEST_INLINE = 100
_LONGEST_SIZE = 2000
"""How long a size's text may be outside a function, where it is part of a one-line message."""
_LONGEST_RECORD = 200
_LARGEST_LISTED = 32
_DEEPEST_INDENT = 40


def data_text(entry: PoolEntry) -> str:
    """The elements of a small constant, or the pool key of a large one."""
    if entry.array.size > _LARGEST_LISTED:
        return f"#{entry.key}"
    return f"{{{', '.join(element_texts(entry.array))}}}"


def _is_rounded(node: Literal) -> bool:
    """Whether `literal` would build this very node from its value and dtype."""
    try:
        return structural_equal(literal(node.value, node.dtype), node)
    except IRError:
        return False


def _number(node: Literal) -> str:
    return float_text(node.value, node.dtype) if node.dtype.is_float else str(node.value).lower()


def _op_name(op: Op) -> str:
    misleading = is_like_a_class(op.name) or is_reserved(op.name)
    return f"${string_text(op.name)}" if misleading else op.name


def _needs_name(node: Expr, text: str, longest: int) -> bool:
    if isinstance(node, Var | DerivedSize):
        return False
    if isinstance(node, graph.Tuple) or len(text) > longest:
        return True
    if isinstance(node.type, TupleType):
        return bool(node.type.fields)
    # Written out at each use, one call with an effect would be read back as several.
    has_effect = isinstance(node, Call) and node.effect is not Effect.PURE
    return has_effect or isinstance(node.type, TensorType)


class ValuePrinter:
    """Spells the values of one function. Lines that must come before their text go to `lines`.

    Args:
        declares: Whether a derived size, or a variable that is used before it is bound, gets a
            `var` line.
        interface: Variables that have the first claim on their names.
    """

    def __init__(self, *, declares: bool, interface: Iterable[Var] = ()) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self._declares = declares
        self._namer = Namer()
        self._names = {var: name_text(self._namer.fresh(var.name)) for var in interface}
        self._met: set[Var] = set()
        self._declared: set[Var] = set()
        self._temporaries = 0
        self._texts: dict[Node, tuple[str, int]] = {}

    def line(self, text: str) -> None:
        """Adds a line at the current depth."""
        self.lines.append("  " * min(self.depth, _DEEPEST_INDENT) + text)

    def value(self, value: object) -> str:
        """The text of what a field holds."""
        match value:
            case Literal() if _is_rounded(value):
                return f"{value.dtype}({_number(value)})"
            case Expr():
                return self.expression(value)
            case Type():
                return f"<{self.type(value)}>"
            case GlobalVar():
                return f"@{name_text(value.name)}"
            case Node():
                return self._shared_record(value)
            case tuple():
                return _tuple_text(list(map(self.value, value)))
            case enum.Enum():
                return f"{class_name(type(value))}.{value.name}"
            case Atom():
                return self._atom(value)
            case str():
                return string_text(value)
            case bytes():
                return f'bytes "{value.hex()}"'
            case float():
                return float_text(value)
        return str(value).lower()

    def _atom(self, atom: Atom) -> str:
        match atom:
            case DType():
                return atom.name
            case Op():
                return f"op {string_text(atom.name)}"
            case PoolEntry():
                return f"pooled {self.type(atom.type)} {data_text(atom)}"
        return repr(atom)

    def _fields(self, node: Node) -> list[str]:
        fields = given_fields(node)
        fields.pop("span", None)
        return [f"{name}={self.value(value)}" for name, value in fields.items()]

    def record(self, node: Node) -> str:
        """A node that has no syntax of its own, as a call of its class."""
        fields = self._fields(node)
        if len(fields) == len(node.__match_args__) == 1:
            fields = [fields[0].partition("=")[2]]
        return f"{class_name(type(node))}({', '.join(fields)})"

    def _shared_record(self, node: Node) -> str:
        if node not in self._texts:
            text = self.record(node)
            self._texts[node] = self._named(text) if len(text) > _LONGEST_RECORD else text, _ATOMIC
        return self._texts[node][0]

    def shape(self, sizes: Iterable[object]) -> str:
        """The text of a shape."""
        return f"[{', '.join(map(self.value, sizes))}]"

    def type(self, type_: Type) -> str:
        """The text of a type."""
        match type_:
            case ScalarType(dtype, lanes):
                return str(dtype) if lanes == 1 else f"{dtype}x{lanes}"
            case TensorType(dtype, shape):
                return f"{dtype}{self.shape(shape)}"
            case BufferType(element, shape, writable):
                text = self.type(element)
                text = f"({text})" if isinstance(element, BufferType) else text
                return f"&{'mut ' if writable else ''}{text}{self.shape(shape)}"
            case TupleType(fields):
                return _tuple_text(list(map(self.type, fields)))
        return self.record(type_)

    def _name(self, var: Var) -> str:
        if var not in self._names:
            self._names[var] = name_text(self._namer.fresh(var.name))
        return self._names[var]

    def _annotation(self, var: Var) -> str:
        if type(var) is Symbol and structural_equal(var.type, INDEX):
            return f"{var.low}..{'' if var.high is None else var.high}"
        usual = type(var) is type(variable(var.name, var.type))
        return self.type(var.type) if usual else self.record(var)

    def _use(self, var: Var) -> str:
        if self._declares and var not in self._met:
            self._declare(var)
        return self._name(var)

    def _declare(self, var: Var) -> None:
        """Prints a `var` line, after which a binding of this name binds this very variable."""
        if var not in self._declared:
            annotation = "" if var in self._met else f": {self._annotation(var)}"
            self.line(f"var {self._name(var)}{annotation}")
            self._met.add(var)
            self._declared.add(var)

    def binder(self, var: Var, implied: Var | None = None) -> str:
        """The text that binds `var`. A bare name in this place would bind one like `implied`."""
        if self._declares and var in self._met:
            self._declare(var)
            return self._name(var)
        plain = implied is not None and structural_equal(var, implied, map_free_vars=True)
        annotation = "" if plain else f": {self._annotation(var)}"
        self._met.add(var)
        return self._name(var) + annotation

    def expression(self, root: Expr) -> str:
        """The text of an expression."""
        pending = [root]
        while pending:
            node = pending[-1]
            if node not in self._texts:
                if waiting := [part for part in self._parts(node) if part not in self._texts]:
                    pending += reversed(waiting)
                    continue
                self._texts[node] = self._named_if_needed(node, *self._spell(node))
            pending.pop()
        return self._texts[root][0]

    def _parts(self, node: Expr) -> list[Expr]:
        if isinstance(node, DerivedSize) and self._declares:
            return [node.definition]
        return [] if isinstance(node, Var) else children(node, Expr)

    def _derived(self, size: DerivedSize) -> str:
        if not self._declares:
            return name_text(size.name)
        name = name_text(self._namer.fresh(size.name))
        self.line(f"var {name} = {self._texts[size.definition][0]}")
        return name

    def _named_if_needed(self, node: Expr, text: str, binding: int) -> tuple[str, int]:
        is_size = not self._declares and structural_equal(node.type, INDEX)
        if not _needs_name(node, text, _LONGEST_SIZE if is_size else _LONGEST_INLINE):
            return text, binding
        if isinstance(node, Call) and isinstance(node.op, Op) and isinstance(node.type, TensorType):
            text += f"  # {self.type(node.type)}"
        return self._named(text), _ATOMIC

    def _named(self, text: str) -> str:
        name = f"%{self._temporaries}"
        self._temporaries += 1
        self.line(f"{name} = {text}")
        return name

    def _operand(self, node: Expr, tightest: int) -> str:
        text, binding = self._texts[node]
        return text if binding >= tightest else f"({text})"

    def element(self, buffer: Expr, at: Expr, width: int = 1, count: Expr | None = None) -> str:
        """The text of a place in memory."""
        self.expression(buffer)
        lanes = ("" if width == 1 else f" +: {width}") + self._count(count)
        return f"{self._operand(buffer, _ATOMIC)}[{self.expression(at)}{lanes}]"

    def _count(self, count: Expr | None) -> str:
        return "" if count is None else f" first {self.expression(count)}"

    def _spell(self, node: Expr) -> tuple[str, int]:
        match node:
            case Call(Op(name=name), (a, b), None) if name in INFIX:
                sign, binding = INFIX[name]
                left = self._operand(a, binding + (binding == COMPARISON))
                return f"{left} {sign} {self._operand(b, binding + 1)}", binding
            case Call(GlobalVar() as callee, args, Returns(type_)):
                operands = ", ".join(map(self.expression, args))
                return f"{self.value(callee)}({operands}) -> {self.type(type_)}", _LOOSE
            case loop.Address(buffer, at, type_):
                return f"&{self.element(buffer, at)} as {self.type(type_)}", _LOOSE
            case loop.Conditional(condition, then, otherwise):
                parts = (self._operand(part, _LOOSE + 1) for part in (condition, then, otherwise))
                return "{} ? {} : {}".format(*parts), _LOOSE
        return self._spell_atomic(node), _ATOMIC

    def _spell_atomic(self, node: Expr) -> str:
        match node:
            case Var():
                return self._use(node)
            case DerivedSize():
                return self._derived(node)
            case Literal() if _is_rounded(node):
                return _number(node) if node.dtype in (boolean, index, f32) else self.value(node)
            case Call():
                return self._call(node)
            case loop.Load(buffer, at, width, count):
                return self.element(buffer, at, width, count)
            case loop.VectorOf(lane, value, width, count):
                head = f"{self.binder(lane, lane)} < {width}{self._count(count)}"
                return f"vector({head}: {self.expression(value)})"
            case graph.Constant(data):
                return f"const {self.type(data.type)} {data_text(data)}"
            case graph.Tuple(items):
                return _tuple_text(list(map(self.expression, items)))
            case graph.TupleItem(source, position):
                return f"{self._operand(source, _ATOMIC)}.{position}"
        return self.record(node)

    def _call(self, call: Call) -> str:
        op, attrs = call.op, call.attrs
        parts = list(map(self.expression, call.args))
        if attrs is not None:
            implied = vars(type(attrs)).get("op") is op
            parts += self._fields(attrs) if implied else [self.value(attrs)]
        return f"{_op_name(op) if isinstance(op, Op) else self.value(op)}({', '.join(parts)})"


def _tuple_text(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
