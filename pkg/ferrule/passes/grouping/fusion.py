"""Cutting a graph into the functions that will be its kernels."""

from __future__ import annotations

import math

from ferrule.core import StructuralKey, map_children
from ferrule.errors import UnsupportedError
from ferrule.ir import (
    ELEMENTWISE,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    LoopFunction,
    Module,
    Returns,
    ScalarType,
    TensorType,
    Tuple,
    TupleItem,
    Var,
    i32,
    pack,
    transform,
    unpack,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.names import Namer, identifier
from ferrule.ir.spans import SupportSpan, merge_spans
from ferrule.ops.control import split_body, with_sizes
from ferrule.ops.machinery.attributes import CONTROL, FLOPS, LABEL, ROLES, SAME_BYTES
from ferrule.ops.views import Copy
from ferrule.passes.analysis.dataflow import attribute, defined_sizes
from ferrule.passes.grouping.fusion_plan import has_kernel, is_pointwise, stored_values
from ferrule.passes.grouping.kernel_sizes import over_own_sizes
from ferrule.rewrite.source_info import subgraph

_MOST_WORDS_IN_A_NAME = 4


def fuse(module: Module) -> Module:
    """Moves all work into fused functions, of which equal ones are made once.

    What stays in a graph function is calls of functions, control, and reshapes that share a buffer.
    """
    kernels = _Kernels(module)
    graphs = module.map(Function, lambda f: f if f.fused else _fuse(f, kernels))
    return module.with_functions({**kernels.functions, **graphs.functions})


def storage_of(value: Expr) -> Expr:
    """The value whose buffer `value` shares, which may be itself."""
    while isinstance(value, Call) and attribute(value, SAME_BYTES):
        value = value.args[0]
    return value


class _Kernels:
    def __init__(self, module: Module) -> None:
        self.functions: dict[str, Function | LoopFunction] = {}
        self._names: dict[StructuralKey, str] = {}
        self._callees: dict[StructuralKey, tuple[GlobalVar, list[Expr]]] = {}
        self._namer = Namer(module.functions)

    def add(self, hint: str, group: Function) -> tuple[GlobalVar, list[Expr]]:
        """The kernel for a function that still has its caller's sizes, and the sizes to pass."""
        if (key := StructuralKey(group)) not in self._callees:
            kernel, sizes = over_own_sizes(group)
            self._callees[key] = GlobalVar(self._shared(hint, kernel)), sizes
        return self._callees[key]

    def _shared(self, hint: str, kernel: Function) -> str:
        """The name of the one function for all kernels that equal `kernel`.

        The one that expects the largest sizes is kept, so the loops are tuned for it.
        """
        if (key := StructuralKey(kernel)) not in self._names:
            self._names[key] = self._namer.fresh(hint)
        name = self._names[key]
        self.functions[name] = max(self.functions.get(name, kernel), kernel, key=_expected_size)
        return name


def _expected_size(kernel: Function | LoopFunction) -> int:
    return math.prod(max(symbol.typical, 1) for symbol in kernel.symbols)


def _fuse(function: Function, kernels: _Kernels) -> Function:
    definitions, result = split_body(function.body)
    body = with_sizes(definitions, _with_own_results(result))
    stored = set(stored_values(body))
    moved: dict[Expr, Expr] = {}

    def is_leaf(node: object) -> bool:
        return node in stored or not isinstance(node, Call) or isinstance(node.type, ScalarType)

    def visit(old: Expr, new: Expr) -> Expr:
        if isinstance(old, Call) and old in stored and _is_work(old):
            members = [
                n
                for n in subgraph([old], lambda n: n is not old and is_leaf(n))
                if isinstance(n, Call)
            ]
            if not all(attribute(member, SAME_BYTES) for member in members):
                name, group, inputs = _outline(members)
                kernel, sizes = kernels.add(name, group)
                args = (*sizes, *(moved[value] for value in inputs))
                span = merge_spans(member.span for member in members)
                new = Call(kernel, args, Returns(old.type), span=span)
        moved[old] = new
        return new

    return function.replace(body=transform(body, visit, within=Expr))


def _is_work(call: Call) -> bool:
    return not (isinstance(call.op, GlobalVar) or attribute(call, CONTROL))


def _with_own_results(body: Expr) -> Expr:
    """Copies each result that would be an input, a constant or another result.

    So too one that is a reshape of what is written before its size is known, and so checked.
    """
    taken: set[object] = set()
    results = []
    for result in unpack(body):
        storage = storage_of(result)
        key = (storage.source, storage.position) if isinstance(storage, TupleItem) else storage
        shared = key in taken or isinstance(storage, Var | Constant)
        if isinstance(storage, TupleItem) and storage is not result:
            shared |= bool(defined_sizes(storage.source))
        span = SupportSpan((result.span,)) if isinstance(result, Call) and result.span else None
        results.append(Call(Copy.op, (result,), Copy(), span=span) if shared else result)
        taken.add(key)
    return Tuple(tuple(results)) if isinstance(body, Tuple) else pack(results)


def _outline(members: list[Call]) -> tuple[str, Function, list[Expr]]:
    """Makes a fused function of `members`, the last of which is its result.

    Gives a name for it, the function, and the arguments to call it with.
    """
    inner: dict[Expr, Expr] = {}
    params: dict[Expr, Var] = {}
    for member in members:
        if not (has_kernel(member) or is_pointwise(member)):
            raise UnsupportedError(f"{member.op.name} has no lowering (at {member.span})")
        for position, arg in enumerate(member.args):
            if arg not in inner and not isinstance(arg.type, ScalarType):
                role = _role(member, position, first=not params)
                inner[arg] = params[arg] = Var(role, arg.type)
        inner[member] = map_children(member, lambda arg: inner.get(arg, arg), within=Expr)
    group = Function((), tuple(params.values()), inner[members[-1]], fused=True)
    return _name(members), group, list(params)


def _role(user: Call, position: int, *, first: bool) -> str:
    if isinstance(user.args[position], Constant):
        return attribute(user, ROLES).get(position, "weight")
    return "x" if first or user.op is not ew.add else "residual"


def _name(members: list[Call]) -> str:
    kernels = list(filter(has_kernel, members))
    steps = [m for m in members if attribute(m, ELEMENTWISE) and m not in kernels]
    if _narrows(members):
        # The steps of rounding and clamping would say less than the one word does.
        return "_".join([*(identifier(attribute(m, LABEL)(m)) for m in kernels), "quantize"])
    words = dict.fromkeys(identifier(attribute(m, LABEL)(m)) for m in kernels + steps or members)
    return "_".join(list(words)[:_MOST_WORDS_IN_A_NAME])


def _narrows(members: list[Call]) -> bool:
    """Whether floats or the sums of a product end up as bytes."""
    dtypes = [member.dtype for member in members if isinstance(member.type, TensorType)]
    has_sums = any(attribute(member, FLOPS) and member.dtype is i32 for member in members)
    is_wide = has_sums or any(dtype.is_float for dtype in dtypes)
    return is_wide and dtypes[-1].is_integer and dtypes[-1].bits == 8
