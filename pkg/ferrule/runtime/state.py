"""The part of a manifest that says which outputs are the next step's inputs."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

__all__ = ["State", "StateSize", "StateTensor"]


@dataclass(frozen=True)
class StateTensor:
    """An input and the output that is its next value, by their positions.

    Attributes:
        symbols: For each axis that is open, the number of its symbol.
        is_cache: Whether a run is given one buffer as both the input and the output.
        axis: For a cache that grows, the axis on which it does. The buffer's length there is the
            output's plus a number of spare rows.
    """

    input: int
    output: int
    symbols: tuple[int | None, ...]
    is_cache: bool = False
    axis: int | None = None

    @cached_property
    def length(self) -> int | None:
        """For a cache that grows, the symbol that counts its rows."""
        return None if self.axis is None else self.symbols[self.axis]


@dataclass(frozen=True)
class StateSize:
    """A symbol in the shapes of the state.

    Attributes:
        follows: The symbol of another input that gives its first value, which may be itself.
        first: That value, if it follows none.
        counts_tokens: Whether it is the length of caches to which every step adds rows.
    """

    symbol: int
    follows: int | None = None
    first: int = 0
    counts_tokens: bool = False


@dataclass(frozen=True)
class State:
    """What a stream carries from step to step.

    Attributes:
        switch: The input with which a merged decoder was told whether it has caches to read. The
            code ignores it, and goes by whether they are empty.
        resuming: The value of that input which meant that it has.
    """

    tensors: tuple[StateTensor, ...] = ()
    sizes: tuple[StateSize, ...] = ()
    switch: int | None = None
    resuming: bool = True

    @cached_property
    def caches(self) -> tuple[StateTensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.is_cache)

    @cached_property
    def lengths(self) -> tuple[int, ...]:
        """The caches' lengths. After the manifest's symbols, a run takes the spare rows of each."""
        return tuple(dict.fromkeys(t.length for t in self.tensors if t.length is not None))

    @cached_property
    def leaders(self) -> tuple[tuple[int, StateTensor], ...]:
        """For each of `lengths`, the first cache that has it, with its position in `tensors`."""
        lengths = [tensor.length for tensor in self.tensors]
        return tuple((i, self.tensors[i]) for i in map(lengths.index, self.lengths))

    @cached_property
    def carried(self) -> tuple[tuple[int, StateTensor], ...]:
        """The tensors that each step makes anew, with their positions in `tensors`."""
        return tuple((i, tensor) for i, tensor in enumerate(self.tensors) if not tensor.is_cache)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tensors = ({**item, "symbols": tuple(item["symbols"])} for item in data["tensors"])
        return cls(
            tuple(StateTensor(**fields) for fields in tensors),
            tuple(StateSize(**fields) for fields in data["sizes"]),
            data["switch"],
            data["resuming"],
        )
