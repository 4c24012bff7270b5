"""Making one kernel of those that differ only in numbers, where that costs no run time.

Three kinds of number may become arguments: the sizes of a purely elementwise kernel, where a slice
of an input starts, and a scalar that is added, multiplied or compared. Other sizes are strides and
trip counts that tuned kernels are built around, so they stay constants.
"""

from __future__ import annotations

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ferrule.arith import estimate, simplify, size_of
from ferrule.core import StructuralKey, structural_equal
from ferrule.ir import (
    ELEMENTWISE,
    Call,
    Dim,
    Expr,
    Function,
    GlobalVar,
    Literal,
    Module,
    Symbol,
    TensorType,
    Var,
    as_expr,
    constant,
    post_order,
    tensor,
    transform,
)
from ferrule.ir import elementwise as ew
from ferrule.ops import Reshape, Slice
from ferrule.passes.analysis.dataflow import attribute, tensor_calls
from ferrule.passes.grouping.fusion_plan import has_kernel

_SIZE_CLASSES = (1024, 4096, 16384)
"""Boundaries of size, in elements, that merged elementwise kernels may not straddle.

Kernels on the two sides of one share their work among threads in different ways.
"""
_TAKE_ANY_SCALAR = frozenset(
    {ew.add, ew.subtract, ew.multiply, ew.equal, ew.not_equal, ew.less, ew.less_equal}
)


@dataclass(frozen=True)
class _Size:
    """The length of an axis of the result, and of each input that has the axis."""

    axis: int


@dataclass(frozen=True)
class _Start:
    """Where a slice starts on an axis. `call` is its position among the kernel's calls."""

    call: int
    axis: int


@dataclass(frozen=True)
class _Scalar:
    """A literal argument of a call."""

    call: int
    position: int


_Slot = _Size | _Start | _Scalar
_Numbers = Mapping[_Slot, int | Literal]


@dataclass(frozen=True)
class _Redirection:
    """The kernel to call instead, and the arguments that it needs beyond the old one's."""

    callee: GlobalVar
    old_symbols: int
    sizes: tuple[Expr, ...]
    scalars: tuple[Expr, ...]

    def apply(self, call: Call) -> Call:
        symbols, tensors = call.args[: self.old_symbols], call.args[self.old_symbols :]
        return call.replace(op=self.callee, args=(*symbols, *self.sizes, *tensors, *self.scalars))


def share_kernels(module: Module) -> Module:
    """Replaces each family of like fused functions by one, which has the name of the first."""
    functions = dict(module.functions)
    families = defaultdict[object, dict[str, _Numbers]](dict)
    for name, kernel in module.definitions:
        if isinstance(kernel, Function) and kernel.fused and (numbers := _numbers(kernel)):
            families[_family(kernel, numbers)][name] = numbers
    redirections: dict[str, _Redirection] = {}
    for members in families.values():
        if len(members) > 1:
            first, *others = members
            kernel = functions[first]
            assert isinstance(kernel, Function)
            functions[first], calls = _merge(GlobalVar(first), kernel, list(members.values()))
            redirections.update(zip(members, calls, strict=True))
            for name in others:
                del functions[name]

    def redirect(_: Expr, node: Expr) -> Expr:
        match node:
            case Call(GlobalVar(name)) if name in redirections:
                return redirections[name].apply(node)
        return node

    def in_graph(f: Function) -> Function:
        return f if f.fused else f.replace(body=transform(f.body, redirect, within=Expr))

    return module.with_functions(functions).map(Function, in_graph) if redirections else module


def _numbers(kernel: Function) -> _Numbers:
    """The numbers in a kernel that could become its arguments."""
    calls = tensor_calls(kernel.body)
    # A module that was written by hand may have tuples inside a fused function.
    is_plain_graph = isinstance(kernel.body, Call) and all(
        isinstance(arg, Call | Var | Literal) for call in calls for arg in call.args
    )
    numbers: dict[_Slot, int | Literal] = {}
    if not is_plain_graph:
        return numbers
    if all(attribute(call, ELEMENTWISE) and not has_kernel(call) for call in calls):
        numbers.update(_free_sizes(kernel))
    for number, call in enumerate(calls):
        if isinstance(call.attrs, Slice) and _is_input(call.args[0]):
            for axis, start in enumerate(call.attrs.starts):
                is_cut = not structural_equal(call.shape[axis], call.args[0].shape[axis])
                if isinstance(start, int) and is_cut:
                    numbers[_Start(number, axis)] = start
        elif call.op in _TAKE_ANY_SCALAR or (call.op is ew.divide and call.dtype.is_float):
            for position, arg in enumerate(call.args):
                if isinstance(arg, Literal):
                    numbers[_Scalar(number, position)] = arg
    return numbers


def _free_sizes(kernel: Function) -> dict[_Slot, int]:
    """The sizes of an elementwise kernel that could be arguments, since they run as one loop.

    If an input is a single row, as a bias is, the last axis must stay fixed.
    """
    shape = kernel.body.shape
    stretched = [p.shape for p in kernel.params if not structural_equal(p.shape, shape)]
    if any(size != 1 for sizes in stretched for size in sizes[:-1]):
        return {}
    has_rows = any(size != 1 for sizes in stretched for size in sizes)
    axes = enumerate(shape[:-1] if has_rows else shape)
    return {_Size(axis): size for axis, size in axes if isinstance(size, int) and size > 1}


def _is_input(value: Expr) -> bool:
    while isinstance(value, Call) and isinstance(value.attrs, Reshape):
        value = value.args[0]
    return isinstance(value, Var)


def _family(kernel: Function, numbers: _Numbers) -> object:
    """A key that two kernels share if they can be merged."""
    unknowns = {
        slot: Symbol("size") if isinstance(number, int) else tensor("scalar", number.dtype, ())
        for slot, number in numbers.items()
    }
    elements = estimate(size_of(kernel.body.shape)) if _Size in map(type, numbers) else 0
    general = _with_arguments(kernel, unknowns)
    return StructuralKey(general), tuple(numbers), bisect.bisect_left(_SIZE_CLASSES, elements)


def _merge(
    name: GlobalVar, kernel: Function, members: Sequence[_Numbers]
) -> tuple[Function, list[_Redirection]]:
    """The kernel that takes the numbers in which `members` differ, and how each is to call it."""
    unknowns: dict[_Slot, Dim] = {}
    sizes, scalars = list[list[Expr]](), list[list[Expr]]()
    for slot in members[0]:
        column = [member[slot] for member in members]
        if all(structural_equal(number, column[0]) for number in column):
            continue
        if literals := [number for number in column if isinstance(number, Literal)]:
            unknowns[slot] = tensor("scalar", literals[0].dtype, ())
            scalars.append([constant(number.value, number.dtype) for number in literals])
        else:
            # With their common factor known, whole vectors need no tail.
            whole = [number for number in column if isinstance(number, int)]
            factor = math.gcd(*whole)
            counts = [number // factor for number in whole]
            hint, typical = (
                "size" if isinstance(slot, _Size) else "start",
                statistics.median_low(counts),
            )
            unknowns[slot] = simplify(
                Symbol(hint, min(counts), max(counts), typical=typical) * factor
            )
            sizes.append(list(map(as_expr, counts)))
    calls = [
        _Redirection(
            name, len(kernel.symbols), tuple(c[i] for c in sizes), tuple(c[i] for c in scalars)
        )
        for i in range(len(members))
    ]
    return _with_arguments(kernel, unknowns), calls


def _with_arguments(kernel: Function, unknowns: Mapping[_Slot, Dim]) -> Function:
    """`kernel` with some of its numbers replaced. Their variables become its last parameters."""
    new: dict[Expr, Expr] = {}
    for param in kernel.params:
        axes = enumerate(param.shape, kernel.body.rank - param.rank)
        shape = tuple(size if size == 1 else unknowns.get(_Size(axis), size) for axis, size in axes)
        new[param] = param.replace(type=TensorType(param.dtype, shape))
    for number, call in enumerate(tensor_calls(kernel.body)):
        attrs = call.attrs
        if isinstance(attrs, Slice):
            starts = (unknowns.get(_Start(number, a), s) for a, s in enumerate(attrs.starts))
            attrs = attrs.replace(starts=tuple(starts))
        args = (unknowns.get(_Scalar(number, i), new.get(x, x)) for i, x in enumerate(call.args))
        new[call] = call.replace(args=tuple(args), attrs=attrs)
    variables = [node for node in post_order(tuple(unknowns.values())) if isinstance(node, Var)]
    return kernel.replace(
        symbols=(*kernel.symbols, *(v for v in variables if isinstance(v, Symbol))),
        params=(
            *(new[p] for p in kernel.params),
            *(v for v in variables if not isinstance(v, Symbol)),
        ),
        body=new[kernel.body],
    )
