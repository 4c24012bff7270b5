"""What the entry points of a library and of exported C share: `main`'s parameters and checks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ferrule.arith import substitute_sizes
from ferrule.codegen.linkage import Fault, Linkage
from ferrule.codegen.program import SourceFile
from ferrule.errors import IRError
from ferrule.ir import (
    MAIN,
    Block,
    Buffer,
    BufferType,
    Call,
    Check,
    Dim,
    Effect,
    Expr,
    Let,
    LoopFunction,
    Shape,
    Symbol,
    Var,
    as_expr,
    post_order,
    show,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.machine import Named
from ferrule.ir.module import Vocabulary
from ferrule.ir.names import Namer
from ferrule.ir.sizes import Namesake, SizeVariables, derived_sizes
from ferrule.runtime.manifest import Manifest, TensorSpec
from ferrule.runtime.manifest import Symbol as SizeSpec
from ferrule.runtime.state import State


@dataclass(frozen=True)
class Port:
    """An input or an output.

    Attributes:
        found_shape: If the shape depends on data, where `main` writes it. Into `data` it then
            writes the address of the elements.
        rows: For a cache, its shape without the spare rows of its buffer.
    """

    data: Buffer
    found_shape: Buffer | None = None
    rows: Shape | None = None

    @property
    def shape(self) -> Shape:
        """The tensor's shape."""
        if self.rows is not None:
            return self.rows
        element = self.data.type.element
        return element.shape if isinstance(element, BufferType) else self.data.shape


@dataclass(frozen=True)
class Signature:
    """The fields of a manifest from which typed functions are written. An export has only these."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    symbols: tuple[SizeSpec, ...]
    late_outputs: tuple[int, ...]
    state: State
    is_random: bool
    vocabulary: Vocabulary

    @classmethod
    def of(cls, m: Manifest) -> Self:
        """The signature that a library's manifest records."""
        words = Vocabulary(m.strings, m.string_names, m.map_keys)
        return cls(m.inputs, m.outputs, m.symbols, m.late_outputs, m.state, m.is_random, words)


class Interface:
    """`main`, as its callers see it."""

    def __init__(self, linkage: Linkage, state: State) -> None:
        self.routine = linkage.routines[MAIN]
        function = self.routine.function
        *tensors, self.arena = function.params
        buffers = [tensor for tensor in tensors if isinstance(tensor, Buffer)]
        self.inputs = [Port(buffer) for buffer in buffers if not buffer.type.writable]
        if buffers != tensors or any(b.type.writable for b in buffers[: len(self.inputs)]):
            raise IRError("main must take read-only buffers and then writable ones")
        rest = iter(buffers[len(self.inputs) :])
        self.outputs = [
            Port(data, next(rest) if isinstance(data.type.element, BufferType) else None)
            for data in rest
        ]
        namer = Namer()
        self.state, count = state, len(function.symbols) - len(state.lengths)
        self.symbols, self.spares = function.symbols[:count], function.symbols[count:]
        for cache in state.caches:
            x, y = self.inputs[cache.input], self.outputs[cache.output]
            axes = zip(cache.symbols, x.shape, strict=True)
            before = tuple(
                size if number is None else self.symbols[number] for number, size in axes
            )
            after = substitute_sizes(y.data.type, dict.fromkeys(self.spares, 0)).shape
            self.inputs[cache.input] = Port(x.data, rows=before)
            self.outputs[cache.output] = Port(y.data, rows=after)
        self.symbol_names: dict[Dim, str] = {
            s: s.name if isinstance(s, Namesake) else namer.fresh(s.name) for s in self.symbols
        }
        self.checks = _leading_checks(function)
        """Those that need only the open sizes, with the variables that they use."""
        self.faults = list(self.routine.faults)

    def code(self, message: str) -> int:
        """A new error code."""
        self.faults.append(Fault(None, message))
        return len(self.faults)

    def signature(self, vocabulary: Vocabulary) -> Signature:
        """`main` in the user's terms."""
        return Signature(
            tuple(map(self.spec, self.inputs)),
            tuple(map(self.spec, self.outputs)),
            tuple(SizeSpec(self.symbol_names[s], s.low, s.high) for s in self.symbols),
            tuple(i for i, port in enumerate(self.outputs) if port.found_shape is not None),
            self.state,
            self.routine.is_random,
            vocabulary,
        )

    def untied_axes(self) -> tuple[tuple[int, int, int], ...]:
        """The manifest's field of that name."""
        numbers: dict[Dim, int] = {symbol: number for number, symbol in enumerate(self.symbols)}
        firsts = {self.symbol_names[symbol]: symbol for symbol in reversed(self.symbols)}
        return tuple(
            (position, axis, numbers[size])
            for position, port in enumerate(self.inputs)
            for axis, size in enumerate(port.shape)
            if size in numbers and size is not firsts[self.symbol_names[size]]
        )

    def input_errors(self) -> tuple[int, ...]:
        """The codes of the checks that compare two of the inputs' sizes which have one name."""
        codes = []
        for source, code in self.routine.codes.items():
            match source:
                case Check(Call(ew.equal, (Symbol() as a, Namesake() as b))) if a.name == b.name:
                    codes.append(code)
        return tuple(codes)

    def spec(self, port: Port) -> TensorSpec:
        """A port in the user's terms."""

        def spelled(size: Dim) -> int | str:
            if isinstance(size, Call) and isinstance(size.attrs, Named):
                return size.attrs.name
            return size if isinstance(size, int) else self.symbol_names.get(size) or show(size)

        return TensorSpec(port.data.name, port.data.dtype.numpy, tuple(map(spelled, port.shape)))


def _leading_checks(function: LoopFunction) -> Block:
    known, end = set[Var](function.symbols), 0
    for position, statement in enumerate(function.body.body, 1):
        match statement:
            case Let(var, value) if _follows_from(known, value):
                known.add(var)
            case Check(condition) if _follows_from(known, condition):
                end = position
            case _:
                break
    return Block(function.body.body[:end])


def _follows_from(known: set[Var], value: Expr) -> bool:
    nodes = post_order(value, within=Expr)
    is_pure = all(node.effect is Effect.PURE for node in nodes if isinstance(node, Call))
    return is_pure and known.issuperset(node for node in nodes if isinstance(node, Var))


def computed(sizes: Iterable[Dim]) -> tuple[Block, tuple[Expr, ...]]:
    """The statements that define the derived sizes in `sizes`, and `sizes` after those."""
    values, variables = tuple(map(as_expr, sizes)), SizeVariables()
    lets = tuple(let for size in derived_sizes(values) for let in variables.define(size))
    return Block(lets), variables.replaced(values)


def outside_sources(linkage: Linkage) -> list[SourceFile]:
    """The C files that Ferrule did not write."""
    return [
        SourceFile(
            f"{linkage.prefix}outside_{number}.c",
            unit.source,
            hot=True,
            flags=unit.flags,
            outside=True,
        )
        for number, unit in enumerate(linkage.units)
    ]
