"""Reverse-mode differentiation. Apart from calls and loops, it knows operators by `ADJOINT`."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.arith import can_prove, larger, same
from ferrule.core import children
from ferrule.errors import InputError, IRError, UnsupportedError
from ferrule.ir import (
    ADJOINT,
    MAIN,
    Call,
    Expr,
    Function,
    GlobalVar,
    Module,
    Op,
    TensorType,
    Tuple,
    TupleItem,
    TupleType,
    Var,
    located_at,
    pack,
    post_order,
    show,
    substitute,
    transform,
    unpack,
    where,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.names import Namer
from ferrule.ops import Reducer, call_function, full, pad, reduce, reshape, slice_axis
from ferrule.ops.calls import sizes_passed
from ferrule.ops.control import Repetition, split_body, with_sizes
from ferrule.ops.machinery.attributes import SPELL_OUT
from ferrule.ops.machinery.declaration import expect, with_item
from ferrule.ops.views import with_rank
from ferrule.passes.analysis.dataflow import attribute
from ferrule.passes.analysis.lookup import entry_function, find_variable
from ferrule.passes.gradients.loop_adjoint import LoopAdjoint, saving_body, saving_states


def grad(
    module: Module,
    wrt: Sequence[str | Var] | None = None,
    *,
    of: str | int = 0,
    function: str = MAIN,
) -> Module:
    """The module in which `function` gives its results and then a gradient for each of `wrt`.

    Args:
        module: It is not changed.
        wrt: Parameters, or their names. The default is all that hold floats.
        of: The name or position of the result to differentiate. Its elements are summed.
        function: A graph function that no other calls.
    """
    forward = entry_function(module, function)
    if not isinstance(forward, Function):
        raise InputError(f"{function!r} is a loop function, and only a graph has a gradient")
    definitions, body = split_body(forward.body)
    results = unpack(body)
    names = forward.result_names or tuple(f"output_{i}" for i in range(len(results)))
    params, target = _chosen_params(forward, wrt), _chosen_result(results, names, of)
    adjoints = _Adjoints(module)
    gradients = adjoints.pull_back([(target, full(target.shape, 1, target.dtype))], params)
    namer = Namer(names)
    backward = forward.replace(
        body=adjoints.run_once(with_sizes(definitions, pack((*results, *gradients)))),
        result_names=(*names, *(namer.fresh(f"grad_{param.name}") for param in params)),
    )
    return module.with_functions({**adjoints.functions, **module.functions, function: backward})


def _is_real(value: Expr) -> bool:
    return isinstance(value.type, TensorType) and value.dtype.is_float


def _chosen_params(function: Function, wrt: Sequence[str | Var] | None) -> list[Var]:
    if wrt is None:
        return list(filter(_is_real, function.params))
    keys = [wrt] if isinstance(wrt, str | Var) else wrt
    params = [find_variable(key, function.params, "parameter") for key in keys]
    for param in params:
        if not _is_real(param):
            raise InputError(f"{param.name!r} is {show(param.type)}; only floats have gradients")
    return params


def _chosen_result(results: Sequence[Expr], names: Sequence[str], of: str | int) -> Expr:
    position = names.index(of) if of in names else of
    if not (isinstance(position, int) and 0 <= position < len(results)):
        raise InputError(f"there is no result {of!r}; there are {', '.join(map(repr, names))}")
    if not _is_real(result := results[position]):
        raise InputError(f"{names[position]!r} is {show(result.type)}; only floats have gradients")
    return result


class _Sums:
    """The gradients that have reached each value, or each item of a tuple."""

    def __init__(self) -> None:
        self._totals: dict[tuple[Expr, int | None], Expr] = {}
        self._reached: set[Expr] = set()

    @staticmethod
    def _slot(value: Expr) -> tuple[Expr, int | None]:
        while isinstance(value, TupleItem) and isinstance(value.source, Tuple):
            value = value.source.items[value.position]
        return (value.source, value.position) if isinstance(value, TupleItem) else (value, None)

    def add(self, value: Expr, gradient: Expr) -> None:
        slot = self._slot(value)
        self._totals[slot] = self._totals[slot] + gradient if slot in self._totals else gradient
        self._reached.add(slot[0])

    def __contains__(self, value: Expr) -> bool:
        return value in self._reached

    def __getitem__(self, value: Expr) -> Expr:
        if isinstance(value.type, TupleType):
            return Tuple(tuple(self[item] for item in unpack(value)))
        total = self._totals.get(self._slot(value))
        return full(value.shape, 0, value.dtype) if total is None else total


class _Adjoints:
    """Differentiates graphs, and keeps the functions that their calls need for it."""

    def __init__(self, module: Module) -> None:
        self.functions: dict[str, Function] = {}
        self._module = module
        self._names: dict[tuple[str, tuple[int, ...]], str] = {}
        self._saving: dict[str, GlobalVar] = {}
        self._loops: set[Expr] = set()
        self._namer = Namer(module.functions)

    def run_once(self, body: Expr) -> Expr:
        """`body` without its own copy of each differentiated loop.

        The loop's results are taken from the forward run that saves its states, so it runs once.
        """

        def visit(old: Expr, new: Expr) -> Expr:
            if old not in self._loops:
                return new
            assert isinstance(new, Call)
            return Tuple(unpack(self._with_saved_states(new))[: len(unpack(new))])

        return transform(body, visit, Expr) if self._loops else body

    def _define(self, name: str, function: Function) -> GlobalVar:
        self.functions[fresh := self._namer.fresh(name)] = function
        return GlobalVar(fresh)

    def _body_of(self, attrs: Repetition) -> Function:
        body = self.functions.get(attrs.body.name) or self._module[attrs.body.name]
        assert isinstance(body, Function)
        return body

    def _with_saved_states(self, loop: Call) -> Call:
        attrs = loop.attrs
        assert isinstance(attrs, Repetition)
        if (name := attrs.body.name) not in self._saving:
            body = saving_body(self._body_of(attrs), attrs.states)
            self._saving[name] = self._define(f"{name}_saving", body)
        return saving_states(loop, self._saving[name])

    def pull_back(self, seeds: Sequence[tuple[Expr, Expr]], params: Sequence[Var]) -> list[Expr]:
        """The gradients of `params`, given `seeds`, which are pairs of a value and its gradient."""
        order = post_order(tuple(value for value, _ in seeds), within=Expr)
        varying: set[Expr] = set(params)
        for node in order:
            carries = _is_real(node) or isinstance(node.type, TupleType)
            if carries and not varying.isdisjoint(children(node, Expr)):
                varying.add(node)
        sums = _Sums()
        for value, seed in seeds:
            sums.add(value, seed)
        for call in reversed(order):
            if isinstance(call, Call) and call in varying and call in sums:
                wanted = tuple(i for i, arg in enumerate(call.args) if arg in varying)
                with located_at(call.span):
                    gradients = self._through(call, sums[call], wanted)
                    for position, gradient in zip(wanted, gradients, strict=True):
                        if gradient is not None:
                            sums.add(call.args[position], gradient)
        return [sums[param] for param in params]

    def _through(self, call: Call, gradient: Expr, wanted: Sequence[int]) -> Sequence[Expr | None]:
        """The gradients of the arguments at the positions `wanted`."""
        if spell_out := attribute(call, SPELL_OUT):
            params = tuple(Var("x", arg.type) for arg in call.args)
            seeds = [(spell_out(call.replace(args=params)), gradient)]
            found = tuple(self.pull_back(seeds, [params[i] for i in wanted]))
            return substitute(found, dict(zip(params, call.args, strict=True)))
        if isinstance(call.attrs, Repetition):
            if call.attrs.conditional or call.attrs.defines:
                why = "ends on a condition" if call.attrs.conditional else "changes a shape"
                raise UnsupportedError(f"a loop that {why} has no adjoint{_at(call)}")
            self._loops.add(call)
            forward, body = self._with_saved_states(call), self._body_of(call.attrs)
            backward = LoopAdjoint(forward, body, self.pull_back, self._define)
            return backward.gradients(unpack(gradient), wanted)
        if isinstance(call.op, Op):
            return _through_operator(call, call.op, gradient, wanted)
        assert isinstance(call.op, GlobalVar)
        callee = self._module[call.op.name]
        if not isinstance(callee, Function):
            raise UnsupportedError(f"the loop function {call.op.name!r} has no adjoint{_at(call)}")
        first = len(callee.symbols)
        name = self._adjoint_function(call.op.name, callee, tuple(i - first for i in wanted))
        passed = sizes_passed(call, callee)
        sizes = {symbol: passed[symbol] for symbol in callee.symbols}
        args = (*call.args[first:], *unpack(gradient))
        return unpack(call_function(name, self.functions[name], *args, sizes=sizes))

    def _adjoint_function(self, name: str, callee: Function, wanted: tuple[int, ...]) -> str:
        """The name of the function that gives the gradients of `callee`'s `wanted` parameters.

        It takes the callee's arguments and its results' gradients, and recomputes what it needs.
        """
        if (name, wanted) not in self._names:
            definitions, body = split_body(callee.body)
            seeds = [(result, Var("gradient", result.type)) for result in unpack(body)]
            gradients = self.pull_back(seeds, [callee.params[i] for i in wanted])
            fresh = self._names[name, wanted] = self._namer.fresh(f"{name}_adjoint")
            self.functions[fresh] = Function(
                callee.symbols,
                (*callee.params, *(seed for _, seed in seeds)),
                with_sizes(definitions, pack(gradients)),
                callee.requires,
            )
        return self._names[name, wanted]


def _at(call: Call) -> str:
    return f" (at {call.span})" if call.span else ""


def _through_operator(
    call: Call, op: Op, gradient: Expr, wanted: Sequence[int]
) -> list[Expr | None]:
    if (adjoint := op[ADJOINT]) is None:
        raise UnsupportedError(f"the operator {op.name} has no adjoint{_at(call)}")
    try:
        given = adjoint(call, gradient)
        count = len(call.args)
        expect(len(given) == count, f"expected {count} gradients, got {len(given)}")
        return [None if (g := given[i]) is None else _summed_to(g, call.args[i]) for i in wanted]
    except IRError as error:
        raise IRError(f"in the adjoint of {op.name}{_at(call)}: {error}") from None


def _summed_to(gradient: Expr, x: Expr) -> Expr:
    """The gradient of `x`, from that of what it was broadcast to."""
    mismatch = f"got a gradient of {show(gradient.type)} for {show(x.type)}"
    fits = isinstance(gradient.type, TensorType) and gradient.dtype is x.dtype
    expect(fits and gradient.rank >= x.rank, mismatch)
    sizes = with_rank(x, gradient.rank).shape
    ones = [axis for axis, size in enumerate(sizes) if size == 1 and gradient.shape[axis] != 1]
    gradient = reduce(gradient, Reducer.SUM, ones, keep=True)
    for axis, (size, stretched) in enumerate(zip(sizes, gradient.shape, strict=True)):
        if isinstance(size, int):
            expect(not can_prove(ew.not_equal(size, stretched)), mismatch)
        elif not same(size, stretched):
            # Only a run knows whether this size is 1 or the other.
            zeros = (0,) * gradient.rank
            longer = pad(gradient, zeros, with_item(zeros, axis, larger(size - stretched, 0)))
            total = reduce(gradient, Reducer.SUM, [axis], keep=True)
            gradient = where(ew.equal(size, 1), total, slice_axis(longer, axis, 0, size))
    return reshape(gradient, x.shape)
