"""Declaring a tensor operator as one class: its attributes are fields, and its rules methods."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

from ferrule.errors import IRError, MisfitError
from ferrule.ir import (
    ADJOINT,
    EVALUATE,
    TYPE_RULE,
    Attribute,
    Attrs,
    Call,
    Expr,
    Op,
    TensorType,
    Type,
    show,
)
from ferrule.ir.intrinsic import check_arity
from ferrule.ops.machinery import attributes as on

O = TypeVar("O", bound="Operator")  # noqa: E741


class Operator(Attrs):
    """The base of a tensor operator's class. An instance, called on tensors, builds a call.

    A subclass declares the call's attributes as fields, and its rules as any of these methods. It
    needs `infer`, and one of `element`, `emit` and `decompose`. `*args` are the call's arguments.

    | Method | What it gives |
    |---|---|
    | `infer(*args)` | The result's type. It refuses arguments with `expect`. |
    | `evaluate(*arrays)` | The result in NumPy, to fold constants. |
    | `element(position, *operands)` | One element of the result, from `Operand`s. |
    | `emit(builder, *results, *operands)` | Nothing: it writes the loops that fill each `Result`. |
    | `decompose(*args)` | The call in simpler operators, once backends have seen it whole. |
    | `spell_out(*args)` | The same, but only after tuned kernels have been selected. |
    | `implement(target, *args)` | A faster form of the call for a target, or None. |
    | `adjoint(gradient, result, *args)` | The gradient of each argument, or None for one. |
    | `requires(*args)` | Pairs of a condition on open sizes and the message if it fails. |
    | `flops(result, *args)` | The number of additions and multiplications, for profiles. |
    | `label()` | The operator's part of a kernel's name. |
    | `access(position)` | The `Access` with which `emit` reads an argument. |
    | `prefers_layout(*args)` | A permutation of the result's axes that would be faster, or None. |
    | `transposed(perm, *args)` | `transpose(call, perm)` from transposed arguments, or None. |
    | `moves_to(*args)` | For a view, a function from an element's old position to its new one. |

    Attributes:
        op: The registered operator, which is the `op` of this class's calls.
    """

    op: ClassVar[Op]

    def __call__(self, *args: Expr) -> Call:
        """Builds a call with these attributes."""
        return Call(self.op, args, self)


_Method = Callable[..., Any]

_ADAPTERS: dict[str, tuple[Attribute[Any], Callable[[_Method], _Method]]] = {
    "evaluate": (EVALUATE, lambda f: lambda call, arrays: f(call.attrs, *arrays)),
    "element": (on.ELEMENT, lambda f: lambda call, at, xs: f(call.attrs, at, *xs)),
    "emit": (on.KERNEL, lambda f: lambda call, b, ys, xs: f(call.attrs, b, *ys, *xs)),
    "decompose": (on.DECOMPOSE, lambda f: lambda call: f(call.attrs, *call.args)),
    "spell_out": (on.SPELL_OUT, lambda f: lambda call: f(call.attrs, *call.args)),
    "implement": (on.IMPLEMENT, lambda f: lambda call, target: f(call.attrs, target, *call.args)),
    "adjoint": (ADJOINT, lambda f: lambda call, grad: f(call.attrs, grad, call, *call.args)),
    "requires": (on.REQUIRES, lambda f: lambda call: f(call.attrs, *call.args)),
    "flops": (on.FLOPS, lambda f: lambda call: f(call.attrs, call, *call.args)),
    "label": (on.LABEL, lambda f: lambda call: f(call.attrs)),
    "access": (on.ACCESS, lambda f: lambda call, position: f(call.attrs, position)),
    "prefers_layout": (on.PREFERS_LAYOUT, lambda f: lambda call: f(call.attrs, *call.args)),
    "transposed": (on.TRANSPOSED, lambda f: lambda call, perm: f(call.attrs, perm, *call.args)),
    "moves_to": (on.MOVES_TO, lambda f: lambda call: f(call.attrs, *call.args)),
}


def operator(
    name: str, *, view: bool = False, epilogue: bool = True
) -> Callable[[type[O]], type[O]]:
    """A decorator that registers an `Operator` class, and sets an op attribute for each method.

    Args:
        name: The operator's name in the registry and in IR text.
        view: Whether `element` only picks an element of the first argument, by position alone.
        epilogue: Whether elementwise work on the result may be fused into the stores of `emit`.
    """

    def register(cls: type[O]) -> type[O]:
        op = cls.op = Op(name)
        op.set(TYPE_RULE, _type_rule(cls))
        op.set(on.VIEW, view)
        op.set(on.EPILOGUE, epilogue)
        for method, (attribute, adapt) in _ADAPTERS.items():
            if hasattr(cls, method):
                op.set(attribute, adapt(getattr(cls, method)))
        return cls

    return register


def _type_rule(cls: type[Operator]) -> Callable[[Call], Type]:
    infer: Callable[..., Type] = getattr(cls, "infer")  # noqa: B009
    _, *params = inspect.signature(infer).parameters.values()
    variadic = any(param.kind is param.VAR_POSITIONAL for param in params)

    def checked(call: Call) -> Type:
        if not isinstance(call.attrs, cls):
            raise IRError(f"expected attributes of class {cls.__name__}")
        if not variadic or len(call.args) < len(params) - 1:
            check_arity(call.args, len(params) - variadic)
        for arg in call.args:
            if not isinstance(arg.type, TensorType):
                raise IRError(f"expected a tensor, got {show(arg.type)}")
        return infer(call.attrs, *call.args)

    return checked


def expect(condition: object, message: str | Callable[[], str]) -> None:
    """In a type rule: raises `IRError` unless `condition` holds.

    A message that takes long to write, as one with shapes does, may be given as a function.
    """
    if not condition:
        raise MisfitError(message if isinstance(message, str) else message())


def normal_axis(axis: int, rank: int) -> int:
    """`axis`, counted from the front."""
    expect(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def with_item(items: Sequence[Any], position: int, item: object) -> tuple[Any, ...]:
    """`items` with one replaced."""
    return (*items[:position], item, *items[position + 1 :])


def permuted(items: Sequence[Any], perm: Sequence[int]) -> tuple[Any, ...]:
    """`items` in the order that a transposition by `perm` gives to axes."""
    return tuple(items[axis] for axis in perm)
