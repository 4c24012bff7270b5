"""What a backend is given for a region: its steps, and the means to run C on their tensors."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from ferrule.backends.source import SourceFile
from ferrule.codegen.syntax import declaration
from ferrule.errors import IRError
from ferrule.ir import (
    Allocate,
    AllocateConst,
    Array,
    Block,
    Buffer,
    Call,
    Check,
    Constant,
    Dim,
    DType,
    Expr,
    Function,
    LoopFunction,
    PoolEntry,
    ScalarType,
    Span,
    Stmt,
    TensorType,
    TupleItem,
    as_expr,
    buffer,
    call_extern,
    i32,
    index,
    located_at,
    unit_state,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import WORKERS

Argument: TypeAlias = Expr | Array | int | float | tuple[Dim, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """One call of a region, or one match of a pattern.

    Attributes:
        calls: In order. Their operands are the region's inputs, constants, scalars and results.
        results: The tensors that the last call gives, as later steps see them.
        pattern: The name of the pattern, if it is a match.
        span: Where it came from.
    """

    calls: tuple[Call, ...]
    results: tuple[Expr, ...]
    pattern: str | None
    span: Span | None

    @property
    def inputs(self) -> tuple[Expr, ...]:
        """The tensors that it reads, once each."""
        operands = (x for call in self.calls for x in call.args if isinstance(x.type, TensorType))
        sources = {x: x.source if isinstance(x, TupleItem) else x for x in operands}
        return tuple(x for x, source in sources.items() if source not in self.calls)


@dataclass(frozen=True)
class _Run:
    step: Step
    function: str
    arguments: Sequence[Expr]
    constants: Sequence[tuple[Buffer, PoolEntry]]


class RegionWriter:
    """A region, which becomes a loop function that calls the backend's C step by step.

    Attributes:
        name: The name of the region's function.
        inputs: The tensors that it is given.
        outputs: The tensors that it must write.
        steps: What to compute, in order.
        threads: The most threads that the run may use, as an argument for `run`.
    """

    def __init__(
        self,
        name: str,
        function: Function,
        steps: Sequence[Step],
        outputs: Sequence[Expr],
        file: SourceFile,
    ) -> None:
        self.name = name
        self.inputs: tuple[Expr, ...] = function.params
        self.outputs = tuple(outputs)
        self.steps = tuple(steps)
        self.threads: Expr = Call(WORKERS, (), span=None)
        self._function, self._file = function, file
        self._results = {result for step in steps for result in step.results}
        if len(self._results.intersection(outputs)) != len(outputs):
            raise IRError(f"each output of the region {name!r} must be a result of its own")
        self._buffers: dict[Expr, Buffer] = {
            **{x: buffer(x.name, x.dtype, x.shape) for x in function.params},
            **{y: buffer("y", y.dtype, y.shape, writable=True) for y in outputs},
        }
        self._scratch: list[Buffer] = []
        self._runs: list[_Run] = []

    def scratch(self, dtype: DType, *shape: Dim) -> Buffer:
        """Arena memory, aligned to 64 bytes, from the first `run` that takes it to the last."""
        self._scratch.append(buffer("scratch", dtype, shape, writable=True))
        return self._scratch[-1]

    def slot(self) -> int:
        """The next of 0, 1, 2 and so on in the whole model, to index what `state` keeps."""
        return next(self._file.slots)

    def run(self, step: Step, code: str, /, **arguments: Argument) -> None:
        """Runs the C statements `code`. If they return anything but 0, the run fails at `step`.

        In `code`, each keyword is a variable, and so is `void *state` if the backend has a setup.

        | Argument | In C |
        |---|---|
        | A tensor of the region | A pointer to its row-major data. A result can be written. |
        | A NumPy array | A pointer to a constant, which is stored with the model's weights |
        | What `scratch` gave | A pointer |
        | An `int`, or a size that is open | `int64_t` |
        | A tuple of those | An array of `int64_t` |
        | A `float`, or a scalar operand | `float`, or the operand's type |
        """
        parameters = ["void *state"] if self._has_state else []
        passed: list[Expr] = []
        constants: list[tuple[Buffer, PoolEntry]] = []
        arrays = []
        for name, argument in arguments.items():
            parts: dict[str, Argument] = {name: argument}
            if isinstance(argument, tuple):
                parts = {f"{name}_{i}": item for i, item in enumerate(argument)}
                arrays.append(f"const {index.c_type} {name}[] = {{{', '.join(parts) or 0}}};")
            for variable, part in parts.items():
                passed.append(self._value(variable, part, constants))
                parameters.append(declaration(passed[-1].type, variable))
        body = "\n".join([*arrays, textwrap.dedent(code).strip()])
        self._runs.append(_Run(step, self._file.define(parameters, body), passed, constants))

    def finish(self) -> LoopFunction:
        """The loop function. Ferrule calls this once every region of the backend is written."""
        used = {argument for run in self._runs for argument in run.arguments}
        for step in self.steps:
            if any(y in self.outputs and self._buffers[y] not in used for y in step.results):
                raise IRError(
                    f"the backend {self._file.backend.name!r} never writes an output of the region"
                    f" {self.name!r} (at {step.span})"
                )
        with located_at(None):
            allocations = [Allocate(scratch) for scratch in self._scratch if scratch in used]
            body = (*self._function.requires, *allocations, *map(self._statement, self._runs))
            params = tuple(self._buffers[value] for value in (*self.inputs, *self.outputs))
            return LoopFunction(self._function.symbols, params, Block(body))

    @property
    def _has_state(self) -> bool:
        return bool(self._file.backend.setup or self._file.backend.teardown)

    def _value(self, name: str, given: Argument, constants: list[tuple[Buffer, PoolEntry]]) -> Expr:
        if isinstance(given, Constant | np.ndarray):
            entry = given.data if isinstance(given, Constant) else PoolEntry.of(given)
            constants.append((buffer(name, entry.type.dtype, entry.type.shape), entry))
            return constants[-1][0]
        if isinstance(given, int | np.integer):
            return as_expr(int(given))
        if isinstance(given, float | np.floating):
            return as_expr(float(given))
        if isinstance(given, Expr):
            if isinstance(given, Buffer) or isinstance(given.type, ScalarType):
                return given
            if given in self._results and given not in self._buffers:
                self._buffers[given] = self.scratch(given.dtype, *given.shape)
            if given in self._buffers:
                return self._buffers[given]
        raise IRError(
            f"the backend {self._file.backend.name!r} passes as {name!r} a {type(given).__name__}"
            f" that is no number, array, scratch, or input or result of a step of {self.name!r}"
        )

    def _statement(self, run: _Run) -> Stmt:
        unit, step = self._file.unit, run.step
        state = [unit_state(unit)] if self._has_state else []
        status = call_extern(run.function, *state, *run.arguments, returns=i32, unit=unit)
        what = step.pattern or step.calls[0].op.name
        message = f"the backend {self._file.backend.name!r} failed to compute {what}"
        statement: Stmt = Check(ew.equal(status, 0), message, span=step.span)
        for bound, entry in reversed(run.constants):
            statement = AllocateConst(bound, entry, Block((statement,)), span=step.span)
        return statement
