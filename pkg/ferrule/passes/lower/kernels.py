"""Lowering each fused function to one loop function."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ferrule.ir import (
    ELEMENTWISE,
    Address,
    Call,
    Dim,
    Expr,
    Function,
    LoopFunction,
    Module,
    ScalarType,
    Shape,
    TensorType,
    buffer,
    literal,
    located_at,
    unpack,
)
from ferrule.ir.spans import merge_spans
from ferrule.kernels.convolutions.rows import Stage, chain, serial_chain
from ferrule.kernels.operands import KernelBuilder, Operand, Result
from ferrule.kernels.sweeps.elementwise import copy
from ferrule.ops.machinery.attributes import ACCESS, KERNEL, MOVES_TO, Access
from ferrule.passes.analysis.dataflow import attribute, tensor_calls
from ferrule.passes.grouping.fusion_plan import has_kernel, indexed, row_kernel
from ferrule.passes.loop.dependence import with_safe_schedules
from ferrule.passes.loop.intrinsics import instruction_count
from ferrule.rewrite import PassContext
from ferrule.target.embedded import is_microcontroller


def lower_kernels(module: Module) -> Module:
    """Generates the loops of every fused function."""
    return module.map(Function, lambda f: _Lowering(f).run() if f.fused else f)


def _is_users(call: Call) -> bool:
    is_outside = call.attrs is not None and not type(call.attrs).__module__.startswith("ferrule.")
    return is_outside and has_kernel(call)


class _Lowering:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._calls = tensor_calls(function.body)
        self._b = KernelBuilder(PassContext.current().target)
        self._inputs = [buffer(p.name, p.dtype, p.shape) for p in function.params]
        self._outputs = [
            buffer("y", y.dtype, y.shape, writable=True) for y in unpack(function.body)
        ]
        self._operands: dict[Expr, Operand] = {
            param: Operand.of(stored)
            for param, stored in zip(function.params, self._inputs, strict=True)
        }

    def run(self) -> LoopFunction:
        b, function = self._b, self._function
        with located_at(merge_spans(call.span for call in self._calls)):
            outputs = [Result.of(b, output) for output in self._outputs]
            match list(filter(has_kernel, self._calls)):
                case []:
                    copy(b, outputs[0], self._operand(function.body))
                case [kernel]:
                    self._emit(kernel, outputs)
                case kernels:
                    self._emit_chain(kernels, outputs[0])
            lowered = LoopFunction(function.symbols, (*self._inputs, *self._outputs), b.finish())
        return with_safe_schedules(lowered) if any(map(_is_users, self._calls)) else lowered

    def _emit(self, kernel: Call, outputs: list[Result]) -> None:
        emit, body = attribute(kernel, KERNEL), self._function.body
        assert emit is not None
        results = outputs if kernel is body else [self._with_epilogue(kernel, body, outputs[0])]
        emit(kernel, self._b, results, self._arguments(kernel))

    def _emit_chain(self, kernels: list[Call], output: Result) -> None:
        ends = [*(kernel.args[0] for kernel in kernels[1:]), self._function.body]
        if is_microcontroller(self._b.target):
            serial_chain(self._b, output, list(map(self._stage, kernels, ends)))
            return
        stages: list[Stage | None] = [None, *map(self._stage, kernels, ends), None]
        middle = next(i for i, k in enumerate(kernels, 1) if (r := row_kernel(k)) and r.slides)
        before, sliding, after = stages[middle - 1 : middle + 2]
        assert sliding is not None
        chain(self._b, output, before, sliding, after)

    def _stage(self, kernel: Call, end: Expr) -> Stage:
        by_row = row_kernel(kernel)
        assert by_row is not None

        def emit(into: Result, previous: Operand | None, n: Dim, y: Dim) -> None:
            if previous is not None:
                self._operands[kernel.args[0]] = previous
            result = self._with_epilogue(kernel, end, into)
            by_row.emit(self._b, result, self._arguments(kernel), n, y)

        return Stage(TensorType(end.dtype, end.shape), by_row.window, emit)

    def _arguments(self, kernel: Call) -> list[Operand]:
        access = attribute(kernel, ACCESS)
        # A ring of rows has no strides, and goes only to kernels that can do without.
        return [
            operand.by_strides()
            if access(kernel, position) is Access.STRIDED and operand.strides is not None
            else operand
            for position, operand in enumerate(map(self._operand, kernel.args))
        ]

    def _operand(self, value: Expr) -> Operand:
        if value not in self._operands:
            assert isinstance(value, Call)
            read: Callable[[Shape], Expr]
            if attribute(value, ELEMENTWISE):
                read = functools.partial(self._apply, value, known={})
            else:
                read = indexed(value, [self._operand(arg) for arg in value.args]).read
            # Remembering reads keeps a value that is used twice one expression, computed once.
            type_ = TensorType(value.dtype, value.shape)
            self._operands[value] = Operand(type_, functools.cache(read))
        return self._operands[value]

    def _apply(self, call: Call, at: Shape, known: dict[Expr, Expr]) -> Expr:
        """One element of an elementwise call, given the elements of some of its arguments."""

        def element(arg: Expr) -> Expr:
            if isinstance(arg.type, ScalarType):
                return arg
            return known[arg] if arg in known else self._operand(arg).stretched(at)

        return call.replace(args=tuple(map(element, call.args)))

    def _with_epilogue(self, kernel: Call, end: Expr, output: Result) -> Result:
        """A `Result` for `kernel` that applies the calls up to `end`, and fills `output`."""
        sources: dict[Call, Expr] = {}
        for call in tensor_calls(end):
            inside = [arg for arg in call.args if arg is kernel or arg in sources]
            if inside:
                sources[call] = inside[0]

        def finish(at: Shape, value: Expr) -> tuple[Shape, Expr]:
            places: dict[Expr, Shape] = {kernel: at}
            values: dict[Expr, Expr] = {kernel: value}
            for call, source in sources.items():
                if move := attribute(call, MOVES_TO)(call):
                    places[call], values[call] = move(places[source]), values[source]
                else:
                    places[call] = places[source]
                    values[call] = self._apply(call, places[call], values)
            return places[end], values[end]

        def touches(at: Shape) -> list[Address]:
            place, value = finish(at, literal(0, kernel.dtype))
            return self._b.far_addresses(value) + output.touches(place)

        cost = sum(instruction_count(call) for call in sources if attribute(call, ELEMENTWISE))
        return Result(
            TensorType(kernel.dtype, kernel.shape),
            lambda *given: output.write(*finish(*given)),
            cost,
            touches,
        )
