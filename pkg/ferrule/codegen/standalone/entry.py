"""The functions that a user of exported C calls, as the templates need to know them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ferrule.arith import Analyzer, simplify, size_of, substitute_sizes
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.interface import Interface, Port, computed
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.standalone.weights import has_caches
from ferrule.codegen.syntax import c_literal
from ferrule.ir import INDEX, Dim, Symbol, Var, as_expr, f32, literal
from ferrule.ir.names import Namer

_EXAMPLE_CAPACITY = 1 << 16


@dataclass(frozen=True)
class Dimension:
    """An open size, and the error for one that is out of its bounds."""

    name: str
    low: int
    high: int | None
    code: int
    example: int


@dataclass(frozen=True)
class Tensor:
    """An input or an output.

    Attributes:
        description: In the user's terms.
        sizes: Each axis of an output as C, unless the shape depends on data.
        example: How many elements the example makes room for.
        code: If the shape depends on data, the error for a capacity that is too small.
    """

    name: str
    description: str
    c_type: str
    rank: int
    sizes: tuple[str, ...]
    is_open: bool
    example: int
    shape: str
    capacity: str
    found: str
    code: int | None


class Entry:
    """The parameters of the entry points, named as `writer` names those of `main`."""

    def __init__(self, interface: Interface, writer: FunctionWriter, settings: Settings) -> None:
        self._interface, self._spell = interface, writer.spell
        self._examples = {s: as_expr(_example(s)) for s in interface.symbols}
        self.dimensions = [self._dimension(symbol) for symbol in interface.symbols]
        self.spares = [self._spell.name(symbol) for symbol in interface.spares]
        self.inputs = [self._tensor(port, {}) for port in interface.inputs]
        known = [size for y in interface.outputs if y.found_shape is None for size in y.shape]
        definitions, values = computed(known)
        self.shape_definitions = writer.definitions(definitions, "    ")
        texts = dict(zip(known, map(self._spell.text, values), strict=True))
        self.outputs = [self._tensor(port, texts) for port in interface.outputs]
        self.quantized = list(self._quantized(settings))
        """For each tensor of levels: the start of its macros' names, its scale and its zero."""
        self.checks = writer.block(interface.checks, "    ")

        # C has no array of no elements, and an empty arena would look like a failure.
        (size,) = interface.arena.shape
        definitions, (value,) = computed([size])
        self.arena_definitions = writer.definitions(definitions, "    ")
        self.arena_size = self._spell.text(value)
        most = Analyzer().interval(size)[1]
        self.arena_bytes = max(int(most), 1) if math.isfinite(most) else None
        self.arena_alignment = 64 if has_caches(settings.target) else 8

    def _quantized(self, settings: Settings) -> Iterator[tuple[str, str, int]]:
        namer = Namer(())
        for port in (*self._interface.inputs, *self._interface.outputs):
            if levels := settings.quantized.get(self._interface.spec(port).name):
                stem = namer.fresh(self._spell.name(port.data).upper())
                yield stem, c_literal(literal(levels[0], f32)), levels[1]

    def _dimension(self, symbol: Symbol) -> Dimension:
        low, high = symbol.low, symbol.high
        bounds = f"at least {low}" if high is None else f"from {low} to {high}"
        code = self._interface.code(f"dimension {symbol.name!r} must be {bounds}")
        return Dimension(self._spell.name(symbol), low, high, code, _example(symbol))

    def _tensor(self, port: Port, texts: Mapping[Dim, str]) -> Tensor:
        spell, spec, late = self._spell, self._interface.spec(port), port.found_shape
        name = spell.name(port.data)
        shape, capacity, found = (
            spell.name(Var(f"{name}_{role}", INDEX)) for role in ("sizes", "capacity", "found")
        )
        too_small = f"output {spec.name!r} has more elements than its capacity"
        return Tensor(
            name,
            str(spec),
            port.data.dtype.c_type,
            len(port.shape),
            tuple(texts[size] for size in port.shape if size in texts and late is None),
            late is None and not all(isinstance(size, int) for size in port.shape),
            _EXAMPLE_CAPACITY if late is not None else self._in_example(size_of(port.shape)),
            spell.name(late) if late is not None else shape,
            capacity,
            found,
            self._interface.code(too_small) if late is not None else None,
        )

    def _in_example(self, size: Dim) -> int:
        value = simplify(substitute_sizes(as_expr(size), self._examples))
        assert isinstance(value, int)
        return max(value, 1)


def _example(symbol: Symbol) -> int:
    return max(symbol.low, 1) if symbol.high is None else symbol.high
