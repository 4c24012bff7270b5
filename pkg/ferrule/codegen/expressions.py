"""Spelling expressions, with no more parentheses than a reader needs."""

from __future__ import annotations

from dataclasses import dataclass, field

from ferrule.codegen.linkage import Linkage
from ferrule.codegen.syntax import CNamer, c_literal, c_type, helper_prefix
from ferrule.errors import UnsupportedError
from ferrule.ir import (
    Address,
    BufferType,
    Call,
    Conditional,
    Expr,
    Literal,
    Load,
    Op,
    ScalarType,
    Type,
    Var,
    as_dim,
    boolean,
    f32,
    index,
    machine,
    show,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.attributes import LIBM
from ferrule.ir.external import STATE, Extern, StateOf

TERNARY, LOGICAL, COMPARISON, SUM, PRODUCT, UNARY, ATOMIC = range(7)

_ARITHMETIC: dict[object, tuple[str, int]] = {
    ew.add: ("+", SUM),
    ew.subtract: ("-", SUM),
    ew.multiply: ("*", PRODUCT),
    ew.divide: ("/", PRODUCT),
}
_COMPARISONS: dict[object, str] = {
    ew.equal: "==",
    ew.not_equal: "!=",
    ew.less: "<",
    ew.less_equal: "<=",
}
_BITWISE: dict[object, str] = {ew.bitwise_and: "&", ew.bitwise_or: "|", ew.bitwise_xor: "^"}
_HELPERS = frozenset({
    *_ARITHMETIC, *_COMPARISONS, ew.negate, ew.fma, ew.remainder, ew.floor_divide, ew.modulo,
    ew.maximum, ew.minimum, ew.absolute, ew.sqrt, ew.shift_left, ew.shift_right, ew.select,
    machine.LANE_SUM, machine.LANE_MAX,
})  # fmt: skip
"""The operators that the headers in `csrc` define as `<type>_<operator>`."""

Spelled = tuple[str, int]
"""An expression's C, and the precedence of its outermost operator."""


@dataclass
class Needs:
    """What a translation unit must declare, or its library link, for the code spelled so far."""

    vectors: dict[str, ScalarType] = field(default_factory=dict)
    headers: dict[str, None] = field(default_factory=dict)
    libraries: dict[str, None] = field(default_factory=dict)
    callees: dict[str, None] = field(default_factory=dict)
    prototypes: dict[str, None] = field(default_factory=dict)

    def type(self, type_: Type) -> None:
        """Notes that a type is used."""
        if isinstance(type_, BufferType):
            self.type(type_.element)
        elif isinstance(type_, ScalarType) and type_.lanes > 1:
            self.vectors[helper_prefix(type_)] = type_


class Expressions:
    """Spells the expressions of one function."""

    def __init__(self, linkage: Linkage, namer: CNamer, needs: Needs) -> None:
        self._linkage, self._namer, self.needs = linkage, namer, needs
        self._names: dict[Expr, str] = {}
        self.variables: set[Expr] = set()
        """The buffers of one element that are plain C variables."""
        self.shared: set[Expr] = set()
        """The variables that are fields of the struct that `frame` points to."""
        self.frame = ""

    def name(self, var: Var) -> str:
        """The variable's identifier."""
        if var not in self._names:
            self._names[var] = self._namer.fresh(var.name)
            self.needs.type(var.type)
        return self._names[var]

    def place(self, var: Var) -> str:
        """The variable as an lvalue."""
        return f"{self.frame}->{self.name(var)}" if var in self.shared else self.name(var)

    def declare(self, var: Var) -> str:
        """A new identifier for a variable that is being defined."""
        self._names.pop(var, None)
        return self.name(var)

    def text(self, value: Expr, tightest: int = TERNARY, lanes: int = 1) -> str:
        """The C of `value` as an operand, with brackets or a splat to `lanes` if needed."""
        if value.lanes < lanes:
            value = machine.splat(value, lanes)
        self.needs.type(value.type)
        text, binding = self._spell(value)
        return text if binding >= tightest else f"({text})"

    def element(self, buffer: Expr, at: Expr) -> str:
        """An element as an lvalue."""
        if isinstance(buffer, Var) and buffer in self.variables:
            return self.place(buffer)
        return f"{self.text(buffer, ATOMIC)}[{self.text(at)}]"

    def address(self, buffer: Expr, at: Expr) -> Spelled:
        """The address of an element."""
        return self._spell(buffer) if as_dim(at) == 0 else (f"&{self.element(buffer, at)}", UNARY)

    def helper(self, type_: Type, name: str, *args: str) -> str:
        """A call of one of the type's helper functions."""
        assert isinstance(type_, ScalarType)
        self.needs.type(type_)
        return f"{helper_prefix(type_)}_{name}({', '.join(args)})"

    def _spell(self, value: Expr) -> Spelled:
        match value:
            case Var():
                text = self.place(value)
                return (f"&{text}", UNARY) if value in self.variables else (text, ATOMIC)
            case Literal(machine.ROUNDER) if value.dtype is f32:
                return "FERRULE_ROUNDER", ATOMIC
            case Literal():
                text = c_literal(value)
                return text, UNARY if text[0] in "-(" else ATOMIC
            case Load(buffer, at, 1, None):
                return self.element(buffer, at), ATOMIC
            case Load(buffer, at, _, count):
                counted = () if count is None else (self.text(count),)
                name = "load_first" if counted else "load"
                return self.helper(value.type, name, self.address(buffer, at)[0], *counted), ATOMIC
            case Address(buffer, at, type_):
                text, binding = self.address(buffer, at)
                same = c_type(type_) == c_type(buffer.type)
                return (text, binding) if same else (f"({c_type(type_)}){text}", UNARY)
            case Conditional(condition, then, otherwise):
                return self._ternary(condition, then, otherwise)
            case Call(Op() as op):
                return (
                    self._machine(value, op)
                    or self._conversion(value, op)
                    or self._intrinsic(value, op)
                )
        raise UnsupportedError(f"C has no spelling for {show(value)}")

    def _ternary(self, *parts: Expr) -> Spelled:
        return "{} ? {} : {}".format(*(self.text(part, LOGICAL) for part in parts)), TERNARY

    def _machine(self, call: Call, op: Op) -> Spelled | None:
        args = call.args
        match op:
            case machine.SPLAT:
                return self.helper(call.type, "splat", self.text(args[0])), ATOMIC
            case machine.FIRST_LANES:
                return self.helper(call.type, "first", self.text(args[0])), ATOMIC
            case machine.LANE:
                text = f"{self.text(args[0], ATOMIC)}[{self.text(args[1])}]"
                return (f"{text} != 0", COMPARISON) if call.dtype is boolean else (text, ATOMIC)
            case machine.WORKER:
                return "worker", ATOMIC
            case machine.WORKERS:
                return "context->workers", ATOMIC
            case machine.SEED:
                return "context->seed", ATOMIC
            case machine.RUN:
                return "context->run", ATOMIC
            case machine.PREFETCH:
                return f"ferrule_prefetch({self.text(args[0])})", ATOMIC
            case machine.HEAP_BLOCK:
                return f"context->blocks[{self.text(args[0])}].data", ATOMIC
            case machine.GROW if isinstance(block := args[0], Call):
                return f"FERRULE_GROW({self.text(block.args[0])}, {self.text(args[1])})", ATOMIC
            case machine.TRACE:
                step, _ = self._linkage.steps[call]
                return f"FERRULE_TRACE({step}, {', '.join(map(self.text, args))})", ATOMIC
        if isinstance(call.attrs, StateOf):
            return self._linkage.state(call.attrs.unit), ATOMIC
        return self._extern(call, call.attrs) if isinstance(call.attrs, Extern) else None

    def _extern(self, call: Call, extern: Extern) -> Spelled:
        self.needs.headers.update({extern.header: None} if extern.header else {})
        self.needs.libraries.update({extern.library: None} if extern.library else {})
        if extern.unit is not None:
            params = ", ".join(
                "void *" if isinstance(arg, Call) and arg.op is STATE else c_type(arg.type)
                for arg in call.args
            )
            result = c_type(call.type) if isinstance(call.type, ScalarType) else "void"
            self.needs.prototypes[f"{result} {extern.name}({params or 'void'});"] = None
        return f"{extern.name}({', '.join(map(self.text, call.args))})", ATOMIC

    def _conversion(self, call: Call, op: Op) -> Spelled | None:
        if op not in (ew.convert, machine.TRUNCATE, ew.reinterpret):
            return None
        (x,), to = call.args, c_type(call.type)
        if to == c_type(x.type):
            return self._spell(x)
        if op is ew.reinterpret and call.lanes == 1:
            return f"FERRULE_BITCAST({to}, {c_type(x.type)}, {self.text(x)})", ATOMIC
        if op is ew.reinterpret or call.lanes == 1:
            return f"({to}){self.text(x, UNARY)}", UNARY
        return f"__builtin_convertvector({self.text(x)}, {to})", ATOMIC

    def _intrinsic(self, call: Call, op: Op) -> Spelled:
        args, lanes = call.args, call.lanes
        dtype = args[-1].dtype if args else call.dtype
        # Other integers go through helpers, since C's own overflow and division are undefined.
        plain = dtype.is_float or dtype is index
        if op in _ARITHMETIC and plain:
            sign, binding = _ARITHMETIC[op]
            return (
                f"{self.text(args[0], binding)} {sign} {self.text(args[1], binding + 1)}",
                binding,
            )
        if op is ew.remainder and dtype is index:
            return f"{self.text(args[0], PRODUCT)} % {self.text(args[1], UNARY)}", PRODUCT
        if op is ew.negate and plain:
            return f"-{self.text(args[0], ATOMIC)}", UNARY
        if op in _COMPARISONS and lanes == 1:
            return f" {_COMPARISONS[op]} ".join(self.text(arg, SUM) for arg in args), COMPARISON
        if op in _BITWISE or op is ew.bitwise_not:
            return self._bitwise(call)
        if op is ew.select and args[0].lanes == 1:
            return self._ternary(args[0], *(machine.splat(arg, lanes) for arg in args[1:]))
        if dtype.is_float and lanes == 1 and (libm := op[LIBM]):
            function = f"{libm}f" if dtype is f32 else libm
            return f"{function}({', '.join(map(self.text, args))})", ATOMIC
        if op not in _HELPERS:
            raise UnsupportedError(f"{op.name} has no lowering for {dtype} (at {call.span})")
        type_ = ScalarType(dtype, max(arg.lanes for arg in args))
        return self.helper(type_, op.name, *(self.text(arg, lanes=lanes) for arg in args)), ATOMIC

    def _bitwise(self, call: Call) -> Spelled:
        logical = call.dtype is boolean and call.lanes == 1
        if call.op is ew.bitwise_not:
            narrowed = f"({call.dtype.c_type})" if call.lanes == 1 and not logical else ""
            return f"{narrowed}{'!' if logical else '~'}{self.text(call.args[0], UNARY)}", UNARY
        sign = _BITWISE[call.op]
        if logical and sign != "^":
            chained = (isinstance(arg, Call) and arg.op is call.op for arg in call.args)
            parts = (
                self.text(a, LOGICAL if c else COMPARISON)
                for a, c in zip(call.args, chained, strict=True)
            )
            return f" {sign * 2} ".join(parts), LOGICAL
        return f" {sign} ".join(self.text(arg, UNARY, call.lanes) for arg in call.args), LOGICAL
