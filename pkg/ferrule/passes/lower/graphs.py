"""Lowering a fused graph to a loop function that calls its kernels in turn."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from ferrule.arith import substitute_sizes
from ferrule.errors import IRError
from ferrule.ir import (
    MAIN,
    Builder,
    Call,
    Constant,
    Dim,
    Expr,
    Function,
    GlobalVar,
    LoopFunction,
    Module,
    Symbol,
    TensorType,
    TupleItem,
    Var,
    as_dim,
    as_expr,
    buffer,
    located_at,
    unpack,
)
from ferrule.ir.machine import TRACE, Named
from ferrule.ir.spans import current_span
from ferrule.ops.calls import sizes_passed
from ferrule.ops.control import WITH_SIZES, Branches, Repetition, Sizes, split_arguments, split_body
from ferrule.passes.analysis.dataflow import (
    defined_sizes,
    late_sizes_of,
    result_names,
    results_of,
    tensor_calls,
)
from ferrule.passes.grouping.fusion import storage_of
from ferrule.passes.lower.control import lower_branch, lower_loop
from ferrule.passes.lower.cost import kernel_cost
from ferrule.passes.lower.sizes import (
    DefinedSizes,
    Stored,
    bytes_of,
    define,
    hand_over,
    mentions,
    reserve,
)

_Slot = tuple[Expr, int]
"""A value that owns memory, and which of its results is meant."""


def lower_graphs(module: Module) -> Module:
    """Gives each stored value a buffer. Results are written straight into the caller's.

    Branches and the bodies of loops are lowered in place. For a result of `main` whose size depends
    on data, the caller gets the address of the elements, and the shape.
    """
    functions = module.functions
    graphs = {n: f for n, f in functions.items() if isinstance(f, Function) and not f.fused}
    inlined = {
        body.name
        for function in graphs.values()
        for call in tensor_calls(function.body)
        for body in _bodies(call)
    }
    called = {call.op.name for f in graphs.values() for call in tensor_calls(f.body)}
    kept = (name for name in functions if name not in inlined or name in called)
    return module.with_functions(
        {n: _lower(functions, n, graphs[n]) if n in graphs else functions[n] for n in kept}
    )


def _bodies(call: Call) -> tuple[GlobalVar, ...]:
    match call.attrs:
        case Branches(then=then, otherwise=otherwise):
            return then, otherwise
        case Repetition(body=body):
            return (body,)
    return ()


def _slot(value: Expr) -> _Slot:
    owner = storage_of(value)
    return (owner.source, owner.position) if isinstance(owner, TupleItem) else (owner, 0)


def _lower(
    functions: Mapping[str, Function | LoopFunction], name: str, function: Function
) -> LoopFunction:
    results, late = unpack(split_body(function.body)[1]), set(late_sizes_of(function))
    if not all(isinstance(value.type, TensorType) for value in (*function.params, *results)):
        raise IRError("a graph function takes tensors, and gives one or a flat tuple of them")
    names = result_names(function)
    inputs = [buffer(param.name, param.dtype, param.shape) for param in function.params]
    outputs = [
        None if mentions(y.type, late) else buffer(n, y.dtype, y.shape, writable=True)
        for n, y in zip(names, results, strict=True)
    ]
    if name != MAIN and any(output is None for output in outputs):
        raise IRError(f"a size that depends on data cannot leave the function {name!r}")
    b, params = Builder(), list(inputs)
    stored = _Lowering(b, functions, function).run(inputs, outputs)
    for own, output, place in zip(names, outputs, stored, strict=True):
        params += hand_over(b, own, place, late) if output is None else [output]
    return LoopFunction(function.symbols, tuple(params), b.finish())


class _Lowering:
    """Emits one graph's statements."""

    def __init__(
        self, b: Builder, functions: Mapping[str, Function | LoopFunction], function: Function
    ) -> None:
        self._b, self._functions, self._function = b, functions, function
        self._buffers: dict[_Slot, Expr] = {}
        self._unchecked = list(function.requires)
        self._undefined = set(late_sizes_of(function))

    def run(self, inputs: Sequence[Expr], outputs: Sequence[Expr | None]) -> list[Stored]:
        """Computes the results, each into its output if it has one, and says where they are."""
        function = self._function
        results = unpack(split_body(function.body)[1])
        places = zip((*function.params, *results), (*inputs, *outputs), strict=True)
        self._buffers.update((_slot(value), at) for value, at in places if at is not None)
        self._check()
        outer = current_span()  # A branch that only passes a value on copies it for its If.
        for call in tensor_calls(function.body):
            if storage_of(call) is call and call.op is not WITH_SIZES:
                with located_at(call.span or outer):
                    self._call(call)
        return [Stored(self._buffers[_slot(y)], TensorType(y.dtype, y.shape)) for y in results]

    def _check(self) -> None:
        """Makes each check whose sizes all have values by now."""
        checks, self._unchecked = self._unchecked, []
        for check in checks:
            if mentions(check.condition, self._undefined):
                self._unchecked.append(check)
            else:
                self._b.emit(check)

    def _call(self, call: Call) -> None:
        b, attrs, late = self._b, call.attrs, defined_sizes(call)
        found = DefinedSizes(b, late)
        places = [self._place(call, position, y, found) for position, y in enumerate(unpack(call))]
        sizes, tensors = split_arguments(call.args)
        inline = functools.partial(self._inline, sizes)
        with self._arguments(tensors, self._roles(call, len(tensors))) as args:
            match attrs:
                case Sizes():
                    found.read(args[0].data)
                case Branches():
                    lower_branch(b, inline, attrs, args, places, found)
                case Repetition():
                    lower_loop(b, inline, attrs, args, places, found)
                case _:
                    self._invoke(call, [*sizes, *(x.data for x in args), *(y.data for y in places)])
        for symbol in late:
            define(b, symbol, found.variables[symbol][()])
        self._undefined.difference_update(late)
        if late:
            self._check()
        for position, place in enumerate(places):
            self._buffers[call, position] = place.data

    def _place(self, call: Call, position: int, result: Expr, found: DefinedSizes) -> Stored:
        type_ = TensorType(result.dtype, result.shape)
        if (call, position) in self._buffers:
            return Stored(self._buffers[call, position], type_)
        if mentions(type_, found.variables):
            return found.growing(type_)
        name = call.op.name.partition("_")[0]
        return Stored(self._b.scratch(f"{name}_out", type_.dtype, *type_.shape), type_)

    def _roles(self, call: Call, count: int) -> list[str]:
        """What to call each of the tensors that `call` takes, should it be a constant."""
        callee = self._functions.get(call.op.name) if isinstance(call.op, GlobalVar) else None
        is_kernel = isinstance(callee, Function) and callee.fused
        return [p.name for p in callee.params] if callee and is_kernel else ["weight"] * count

    @contextmanager
    def _arguments(self, tensors: Sequence[Expr], roles: Sequence[str]) -> Iterator[list[Stored]]:
        """A block in which each tensor has an address."""
        with ExitStack() as constants:

            def address(value: Expr, role: str) -> Expr:
                if isinstance(owner := storage_of(value), Constant):
                    return constants.enter_context(self._b.constant(role, owner.data))
                return self._buffers[_slot(value)]

            named = zip(tensors, roles, strict=True)
            yield [Stored(address(x, role), TensorType(x.dtype, x.shape)) for x, role in named]

    def _invoke(self, call: Call, args: Sequence[Expr]) -> None:
        if not isinstance(call.op, GlobalVar):
            raise IRError(
                f"{call.op.name} is in no kernel, so the graph was not fused (at {call.span})"
            )
        callee = self._functions[call.op.name]
        self._b.evaluate(Call(call.op, tuple(args)))
        if isinstance(callee, LoopFunction) or callee.fused:
            cost = substitute_sizes(kernel_cost(callee), sizes_passed(call, callee))
            self._b.evaluate(Call(TRACE, tuple(map(as_expr, cost)), Named(call.op.name)))

    def _inline(
        self,
        sizes: Sequence[Expr],
        name: GlobalVar,
        args: Sequence[Stored],
        places: Sequence[Stored | None],
    ) -> list[Stored]:
        callee = self._functions[name.name]
        if not isinstance(callee, Function) or callee.fused:
            raise IRError(f"{name.name!r} must be a graph, to be a branch or a loop's body")
        known: dict[Var, Dim] = dict(zip(callee.symbols, map(as_dim, sizes), strict=False))
        for param, arg in zip(callee.params, args, strict=True):
            for size, actual in zip(param.shape, arg.type.shape, strict=True):
                if isinstance(size, Symbol):
                    known.setdefault(size, actual)
        # The function may be inlined again, and a symbol can be defined only once.
        known.update((size, size.replace()) for size in late_sizes_of(callee))
        instance = substitute_sizes(callee.replace(symbols=()), known)
        late = set(late_sizes_of(instance))

        def output(place: Stored | None, y: Expr) -> Expr | None:
            """A place on the heap is grown first, which needs the result's size."""
            if place is None or (place.heap is not None and mentions(y.type, late)):
                return None
            if place.heap is not None:
                reserve(self._b, place.heap, bytes_of(TensorType(y.dtype, y.shape)), place.type)
            return place.data

        outputs = list(map(output, places, results_of(instance)))
        return _Lowering(self._b, self._functions, instance).run([x.data for x in args], outputs)
