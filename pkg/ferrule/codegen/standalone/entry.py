"""The typed functions that a user of C calls, as the templates need to know them.

They are written from a signature alone, so a saved library gets the same ones as an export.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from ferrule.codegen.interface import Signature
from ferrule.codegen.syntax import CNamer
from ferrule.ir import DType
from ferrule.ir.names import Namer
from ferrule.runtime.manifest import Symbol, TensorSpec


@dataclass(frozen=True)
class Dimension:
    """An open size, which is a parameter."""

    name: str
    low: int
    high: int | None
    label: str
    """What the user calls it."""

    @property
    def example(self) -> int:
        """Its value in the example."""
        return example_size(self.low, self.high)


def example_size(low: int, high: int | None) -> int:
    """The value that the example gives a size with these bounds."""
    return max(low, 1) if high is None else high


@dataclass(frozen=True)
class Tensor:
    """An input or an output.

    Attributes:
        macro: What the names of its macros have after the prefix.
        sizes: Each axis of an output as C, where `sizes` is the plan, unless it depends on data.
        example: How many elements the example makes room for.
        code: If the shape depends on data, the error for a capacity that is too small.
        is_string: Whether its elements are indices into the model's strings.
        keys: If its rows stand for maps, the key of each column.
    """

    spec: TensorSpec
    name: str
    macro: str
    sizes: tuple[str, ...]
    example: int
    shape: str
    capacity: str
    found: str
    code: int | None
    is_string: bool
    keys: tuple[int | str, ...]

    @property
    def description(self) -> str:
        """In the user's terms."""
        return f"{self.spec}, as indices of strings" if self.is_string else str(self.spec)

    @property
    def c_type(self) -> str:
        """That of an element."""
        return DType.of(self.spec.dtype).c_type

    @property
    def rank(self) -> int:
        """The number of axes."""
        return len(self.spec.shape)

    @property
    def elements(self) -> int | None:
        """How many it has, if that is always the same."""
        fixed = [size for size in self.spec.shape if isinstance(size, int)]
        return math.prod(fixed) if len(fixed) == self.rank else None

    @property
    def is_open(self) -> bool:
        """Whether its shape varies, and is known before a run."""
        return self.code is None and self.elements is None


class Entry:
    """The parameters of the typed functions.

    Args:
        taken: The names that no parameter may have.
        first_code: That of the first error which these functions give themselves.
        examples: For each input and output, how many elements the example makes room for.

    Attributes:
        by_symbol: The dimension that gives each symbol its value.
        plan_length: How many sizes a plan has.
        messages: What the codes from `first_code` on mean.
    """

    def __init__(
        self,
        signature: Signature,
        taken: Container[str],
        first_code: int,
        examples: Sequence[int] = (),
    ) -> None:
        self.signature, self.first_code = signature, first_code
        self.messages: list[str] = []
        self._macros, self._examples = Namer(), iter(examples)
        self.fresh = CNamer(taken).fresh
        self.fresh("arena")
        self.by_symbol = list(self._dimensions(signature.symbols))
        self.dimensions = list(dict.fromkeys(self.by_symbol))
        self.spares = [self.fresh("spare") for _ in signature.state.lengths]
        self.inputs = [self._tensor(spec) for spec in signature.inputs]
        places = itertools.count(1)
        self.outputs = [
            self._tensor(spec, is_late=True)
            if position in signature.late_outputs
            else self._tensor(spec, tuple(_planned(size, next(places)) for size in spec.shape))
            for position, spec in enumerate(signature.outputs)
        ]
        self.plan_length = next(places)

    @property
    def strings(self) -> tuple[str, ...] | None:
        """The model's strings, if an input or an output has indices into them."""
        words = self.signature.vocabulary
        return words.strings if words.string_names else None

    @property
    def sorted_indices(self) -> list[int]:
        """The indices of the strings, in the order of `strcmp`."""
        texts = self.signature.vocabulary.strings
        return sorted(range(len(texts)), key=lambda index: texts[index].encode(errors="replace"))

    def code(self, message: str) -> int:
        """A new error code."""
        self.messages.append(message)
        return self.first_code + len(self.messages) - 1

    def _dimensions(self, symbols: Sequence[Symbol]) -> Iterator[Dimension]:
        """Axes of one name take one parameter, unless a state keeps them apart."""
        held = {size.symbol for size in self.signature.state.sizes}
        named: dict[str, Dimension] = {}
        for number, symbol in enumerate(symbols):
            if symbol.name in named and number not in held:
                yield named[symbol.name]
            else:
                own = Dimension(self.fresh(symbol.name), symbol.low, symbol.high, symbol.name)
                named.setdefault(symbol.name, own)
                yield own

    def _tensor(
        self, spec: TensorSpec, sizes: tuple[str, ...] = (), *, is_late: bool = False
    ) -> Tensor:
        name = self.fresh(spec.name)
        roles = ("shape" if is_late else "sizes", "capacity", "found")
        shape, capacity, found = (self.fresh(f"{name}_{role}") for role in roles)
        too_small = f"output {spec.name!r} has more elements than its capacity"
        macro, example = self._macros.fresh(name.upper()), next(self._examples, 1)
        code = self.code(too_small) if is_late else None
        words = self.signature.vocabulary
        meaning = spec.name in words.string_names, dict(words.map_keys).get(spec.name, ())
        return Tensor(spec, name, macro, sizes, example, shape, capacity, found, code, *meaning)


def _planned(size: int | str, place: int) -> str:
    return str(size) if isinstance(size, int) else f"sizes[{place}]"
