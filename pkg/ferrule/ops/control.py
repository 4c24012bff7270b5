"""Branches, loops, and sizes that depend on data.

A branch or a loop's body is a graph function of the module. It is given all that it reads: first
the open sizes, and then the tensors.

A size that depends on data is a symbol that some call defines. Types that mention the symbol have
no edge to that call, so the body of a function that has any is a call of `with_sizes`, which lists
the defining calls in the order to run them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ferrule.ir import (
    TYPE_RULE,
    Attrs,
    Call,
    Dim,
    Expr,
    GlobalVar,
    Op,
    ScalarType,
    Symbol,
    TupleType,
    Type,
    boolean,
    field,
    i64,
    show,
)
from ferrule.ir.types import VOID
from ferrule.ops.machinery.attributes import CONTROL, DEFINES
from ferrule.ops.machinery.declaration import expect

LARGEST_SIZE = 2**40
"""No size or position that is read from data may be further from 0."""


class _Defining(Attrs):
    defines: tuple[Symbol, ...] = field(binds=True)


A = TypeVar("A", bound=_Defining)


def _control(name: str, attrs: type[A]) -> Callable[[Callable[[A, Sequence[Expr]], Type]], Op]:
    def register(infer: Callable[[A, Sequence[Expr]], Type]) -> Op:
        def own(call: Call) -> A:
            expect(isinstance(call.attrs, attrs), f"expected attributes of class {attrs.__name__}")
            assert isinstance(call.attrs, attrs)
            return call.attrs

        op = Op(name)
        op.set(TYPE_RULE, lambda call: infer(own(call), call.args))
        op.set(DEFINES, lambda call: own(call).defines)
        op.set(CONTROL, True)
        return op

    return register


def split_arguments(args: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """The sizes and the tensors."""
    sizes = [arg for arg in args if isinstance(arg.type, ScalarType)]
    return sizes, list(args[len(sizes) :])


def _expect_condition(tensors: Sequence[Expr]) -> None:
    fits = tensors and tensors[0].dtype is boolean and not tensors[0].shape
    expect(fits, "expected a condition that is a single bool")


class Sizes(_Defining):
    """Gives each symbol an element of a vector. One outside its symbol's bounds ends the run."""


@_control("read_sizes", Sizes)
def read_sizes(attrs: Sizes, args: Sequence[Expr]) -> Type:
    fits = len(args) == 1 and args[0].dtype is i64 and args[0].shape == (len(attrs.defines),)
    expect(fits, f"expected a vector of {len(attrs.defines)} values of i64")
    return VOID


class Branches(_Defining):
    """Calls one of two functions. The first tensor is the condition, which they are not given.

    An axis on which their results may differ has one of `defines` as its size.
    """

    then: GlobalVar
    otherwise: GlobalVar
    type: TupleType


@_control("branch", Branches)
def branch(attrs: Branches, args: Sequence[Expr]) -> Type:
    _expect_condition(split_arguments(args)[1])
    return attrs.type


class Repetition(_Defining):
    """Calls `body` again and again. The first tensors are states, and the others stay the same.

    The body takes the number of the step as a tensor of `i64`, and then the tensors. It gives the
    next states, and then values of which each step's are stacked. Those are the loop's results too.
    An axis of a state whose size changes has a symbol of the body's that the call does not pass,
    and one of `defines` in the result.

    Attributes:
        count: The most steps to take, if there is a most.
        states: How many states there are.
        conditional: Whether the first state is a bool that must be true for a step to be taken.
        joined: How many of the last values are vectors of any length, which are put end to end
            instead of being stacked. The total length of each is one of `defines`.
    """

    body: GlobalVar
    count: Dim | None
    states: int
    conditional: bool
    type: TupleType
    joined: int = 0


@_control("repeat", Repetition)
def repeat(attrs: Repetition, args: Sequence[Expr]) -> Type:
    _, tensors = split_arguments(args)
    given = min(len(tensors), len(attrs.type.fields))
    expect(0 <= attrs.states <= given, f"expected {attrs.states} states, got {given}")
    if attrs.conditional:
        _expect_condition(tensors[: attrs.states])
    else:
        expect(attrs.count is not None, f"the loop over {show(attrs.body)} would never end")
    return attrs.type


def _last_type(call: Call) -> Type:
    expect(call.args, "expected a result")
    return call.args[-1].type


WITH_SIZES = Op("with_sizes")
WITH_SIZES.set(TYPE_RULE, _last_type)
WITH_SIZES.set(CONTROL, True)


def with_sizes(definitions: Sequence[Expr], result: Expr) -> Expr:
    """The body of a function that runs `definitions` in order, and then gives `result`."""
    return Call(WITH_SIZES, (*definitions, result), span=None) if definitions else result


def split_body(body: Expr) -> tuple[tuple[Expr, ...], Expr]:
    """The inverse of `with_sizes`."""
    if isinstance(body, Call) and body.op is WITH_SIZES:
        return body.args[:-1], body.args[-1]
    return (), body
