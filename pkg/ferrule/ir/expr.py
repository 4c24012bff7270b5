"""Expressions that both levels share: variables, literals and calls."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, ClassVar, TypeAlias, cast

import numpy as np

from ferrule.core import Node, field, structural_equal
from ferrule.errors import IRError
from ferrule.ir.attributes import EFFECT, TYPE_RULE, Effect
from ferrule.ir.dtypes import DType, boolean, f32, index
from ferrule.ir.identity import Identity, not_a_comparison
from ferrule.ir.registry import Op
from ferrule.ir.spans import Span, caller_span, current_span
from ferrule.ir.types import INDEX, VOID, BufferType, Dim, ScalarType, Shape, TensorType, Type

ExprLike: TypeAlias = "Expr | int | float"
"""An expression, or a Python number that takes its dtype from the operands beside it."""


class Expr(Node):
    """A typed value. Python's operators build calls, except `==` and `!=`, which test identity."""

    __array_ufunc__: ClassVar[None] = None

    if TYPE_CHECKING:

        @property
        def type(self) -> Type:
            """What it is: a scalar or vector, a tensor, a buffer or a tuple."""

    @property
    def dtype(self) -> DType:
        """The dtype of a scalar, vector, tensor or buffer."""
        type_ = self.type
        if not isinstance(type_, (ScalarType, TensorType, BufferType)):
            raise IRError("a tuple has no dtype")
        return type_.dtype

    @property
    def shape(self) -> Shape:
        """The shape of a tensor or buffer. A scalar's is empty."""
        type_ = self.type
        return type_.shape if isinstance(type_, (TensorType, BufferType)) else ()

    @property
    def rank(self) -> int:
        """The length of the shape."""
        return len(self.shape)

    @property
    def lanes(self) -> int:
        """The number of lanes of a vector, and 1 for anything else."""
        type_ = self.type
        return type_.lanes if isinstance(type_, ScalarType) else 1

    def __bool__(self) -> bool:
        raise IRError("an expression has no truth value at compile time")

    def __eq__(self, other: object) -> bool:
        return _identity(self, other, wanted=True)

    def __ne__(self, other: object) -> bool:
        return _identity(self, other, wanted=False)

    __hash__ = object.__hash__

    def __add__(self, other: ExprLike) -> Expr:
        return _binary("add", self, other)

    def __radd__(self, other: ExprLike) -> Expr:
        return _binary("add", other, self)

    def __sub__(self, other: ExprLike) -> Expr:
        return _binary("subtract", self, other)

    def __rsub__(self, other: ExprLike) -> Expr:
        return _binary("subtract", other, self)

    def __mul__(self, other: ExprLike) -> Expr:
        return _binary("multiply", self, other)

    def __rmul__(self, other: ExprLike) -> Expr:
        return _binary("multiply", other, self)

    def __truediv__(self, other: ExprLike) -> Expr:
        return _binary("divide", self, other)

    def __rtruediv__(self, other: ExprLike) -> Expr:
        return _binary("divide", other, self)

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _binary("floor_divide", self, other)

    def __rfloordiv__(self, other: ExprLike) -> Expr:
        return _binary("floor_divide", other, self)

    def __mod__(self, other: ExprLike) -> Expr:
        return _binary("modulo", self, other)

    def __rmod__(self, other: ExprLike) -> Expr:
        return _binary("modulo", other, self)

    def __and__(self, other: ExprLike) -> Expr:
        return _binary("bitwise_and", self, other)

    def __rand__(self, other: ExprLike) -> Expr:
        return _binary("bitwise_and", other, self)

    def __or__(self, other: ExprLike) -> Expr:
        return _binary("bitwise_or", self, other)

    def __ror__(self, other: ExprLike) -> Expr:
        return _binary("bitwise_or", other, self)

    def __xor__(self, other: ExprLike) -> Expr:
        return _binary("bitwise_xor", self, other)

    def __lshift__(self, other: ExprLike) -> Expr:
        return _binary("shift_left", self, other)

    def __rshift__(self, other: ExprLike) -> Expr:
        return _binary("shift_right", self, other)

    def __lt__(self, other: ExprLike) -> Expr:
        return _binary("less", self, other)

    def __le__(self, other: ExprLike) -> Expr:
        return _binary("less_equal", self, other)

    def __gt__(self, other: ExprLike) -> Expr:
        return _binary("less", other, self)

    def __ge__(self, other: ExprLike) -> Expr:
        return _binary("less_equal", other, self)

    def __neg__(self) -> Expr:
        return Call(Op.named("negate"), (self,))

    def __invert__(self) -> Expr:
        return Call(Op.named("bitwise_not"), (self,))


def _identity(value: Expr, other: object, *, wanted: bool) -> bool:
    if not isinstance(other, _COMPARABLE):
        return NotImplemented  # type: ignore[no-any-return]
    result = (value is other) is wanted
    # Ferrule's own code compares sizes like this on purpose, and a size does equal itself.
    if sys._getframe(2).f_globals.get("__name__", "").startswith("ferrule."):
        return result
    return result if value is other and value.type is INDEX else cast("bool", Identity(result))


_COMPARABLE = (Expr, int, float, np.number, np.ndarray)


class Var(Expr, variable=True):
    """A variable. Two are the same only if they are one object, whatever their names.

    Attributes:
        name: What the printer and the C call it. A function's parameter is an input of this name.
    """

    name: str = field(compare=False)
    type: Type


class Symbol(Var):
    """A size that is not known at compile time, such as a batch size.

    Attributes:
        low: The least value that it can have.
        high: The greatest value that it can have, or None for no bound.
        typical: What cost models take it to be.
    """

    type: Type = field(default=INDEX, kw_only=True)
    low: int = 0
    high: int | None = None
    typical: int = field(default=128, compare=False, kw_only=True)


class Literal(Expr):
    """A scalar constant. Build it with `literal`, which rounds the value to its dtype.

    Attributes:
        value: The number, as a Python `float`, `int` or `bool`.
    """

    value: float
    type: ScalarType


class GlobalVar(Node):
    """Refers to a function of the module by name.

    Attributes:
        name: The function's name in the module.
    """

    name: str


class Attrs(Node):
    """The base of the compile-time arguments of a call, which are a subclass's fields."""


class Returns(Attrs):
    """The attributes of a call that no type rule covers, such as one of a graph function.

    Attributes:
        type: The type of the call's result.
    """

    type: Type


def _result_type(call: Call) -> Type:
    op = call.op
    if isinstance(op, GlobalVar):
        return call.attrs.type if isinstance(call.attrs, Returns) else VOID
    try:
        rule = op[TYPE_RULE]
        if rule is None:
            raise IRError("it has no type rule")
        return rule(call)
    except IRError as error:
        error.args = (f"{op.name}: {error} (at {call.span or caller_span()})",)
        raise
    except (AttributeError, TypeError):
        _check_parts(call)
        raise


def _check_parts(call: Call) -> None:
    """Names a call's malformed part. It runs only after a type rule fails, so it costs nothing."""
    op: object = call.op
    place = f"(at {call.span or caller_span()})"
    if not isinstance(op, Op):
        raise IRError(f"a call is of an Op or a GlobalVar, not {op!r} {place}") from None
    for arg in call.args:
        if not isinstance(arg, Expr):
            raise IRError(f"{op}: an argument must be an expression, not {arg!r} {place}") from None


def _keeps_type(old: Call, new: Call) -> bool:
    """Whether only tensor operands were replaced, each by a computed one of the same type."""
    if old.type.__class__ is ScalarType or old.op is not new.op or old.attrs is not new.attrs:
        return False
    return len(old.args) == len(new.args) and all(
        was is now
        or (
            isinstance(now, (Call, Var))
            and isinstance(now.type, TensorType)
            and (was.type is now.type or structural_equal(was.type, now.type))
        )
        for was, now in zip(old.args, new.args, strict=True)
    )


class Call(Expr):
    """An operator or a function applied to arguments. It is type-checked as it is built.

    Attributes:
        op: What is called.
        args: The operands.
        attrs: The compile-time arguments. For a tensor operator, this is the instance of its class,
            so the strides of a convolution are `call.attrs.window.strides`.
        span: Where it came from. Equality ignores it.
    """

    op: Op | GlobalVar
    args: tuple[Expr, ...]
    attrs: Attrs | None = None
    span: Span | None = field(compare=False, default_factory=current_span, kw_only=True)
    type: Type = field(init=False, derive=_result_type, keep_if=_keeps_type)

    @property
    def effect(self) -> Effect:
        """What this call alone may do. Graph functions are pure, and loop functions are opaque."""
        if isinstance(self.op, Op):
            return self.op[EFFECT]
        return Effect.OPAQUE if self.type is VOID else Effect.PURE


def literal(value: float, dtype: DType) -> Literal:
    """The constant of `dtype` nearest to `value`. An integer must fit exactly."""
    if dtype is index and type(value) is int:
        return Literal(value, INDEX)
    if dtype.is_float and dtype.is_narrow:
        return Literal(float(dtype.convert(np.array([value], np.float64))[0]), ScalarType(dtype))
    if dtype.is_float:
        with np.errstate(over="ignore"):
            return Literal(float(dtype.numpy.type(value)), ScalarType(dtype))
    if not dtype.lowest <= value <= dtype.highest or value != int(value):
        raise IRError(f"{value!r} is not a value of {dtype} (at {caller_span()})")
    return Literal(bool(value) if dtype is boolean else int(value), ScalarType(dtype))


def as_expr(value: ExprLike, dtype: DType | None = None) -> Expr:
    """`value` as an expression.

    A Python number becomes a literal of `dtype`. Without one, a `bool` is `boolean`, an `int` is
    `index` and a `float` is `f32`.
    """
    if isinstance(value, Expr):
        return value
    if type(value) is int and (dtype is None or dtype is index):
        return Literal(value, INDEX)
    if isinstance(value, Identity):
        raise not_a_comparison()
    if not isinstance(value, int | float | np.generic):
        raise IRError(f"expected an expression or a number, not {value!r} (at {caller_span()})")
    if dtype is None:
        dtype = boolean if isinstance(value, bool) else index if isinstance(value, int) else f32
    return literal(value, dtype)


def as_dim(value: Dim) -> Dim:
    """`value`, as an `int` if it is an index literal."""
    if isinstance(value, Literal) and value.type.dtype is index:
        return int(value.value)
    return value


def as_operands(*values: ExprLike) -> tuple[Expr, ...]:
    """`values` as expressions, numbers taking the dtype of the first that already is one."""
    given = [value for value in values if isinstance(value, Expr)]
    if len(given) == len(values):
        return tuple(given)
    dtype = given[0].dtype if given else None
    return tuple([as_expr(value, dtype) for value in values])


def _binary(name: str, a: ExprLike, b: ExprLike) -> Expr:
    if not isinstance(a, Expr):
        a = as_expr(a, b.dtype if isinstance(b, Expr) else None)
    elif not isinstance(b, Expr):
        b = Literal(b, INDEX) if type(b) is int and a.type is INDEX else as_expr(b, a.dtype)
    return Call(_op_named(name), (a, b))  # type: ignore[arg-type]


_op_named = functools.cache(Op.named)
