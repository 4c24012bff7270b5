"""The state struct of exported C and the step that advances it, as the templates need them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ferrule.codegen.standalone.entry import Entry, Tensor
from ferrule.runtime.state import StateSize, StateTensor


@dataclass(frozen=True)
class Size:
    """An open size of the state, which is a member of the struct.

    Attributes:
        first: Its value in a first step, as C, or None if it is an argument of each step.
        most: The member that holds the most that there is room for, unless it has a bound.
        room: That member or that bound, as C.
        example: The room that the example makes.
    """

    name: str
    first: str | None
    counts_tokens: bool
    most: str | None
    room: str
    example: int


@dataclass(frozen=True)
class Held:
    """A tensor of the state.

    Attributes:
        next: Unless it is a cache, the member into which a step writes its next value.
        room: How many elements there is room for, as C.
        blocks: Its elements lie in so many blocks, as C. A block has `filled` elements, and is
            `stride` long.
    """

    input: Tensor
    output: Tensor
    next: str | None
    room: str
    blocks: str
    filled: str
    stride: str


@dataclass(frozen=True)
class Condition:
    """What a step finds of one axis of the next state. It is `value`, and must fit `size`.

    Attributes:
        position: That of `size` among the state's, if this is the first to say what it becomes.
    """

    value: str
    size: str
    position: int | None
    is_late: bool


class StateEntry:
    """The members of the struct, and the arguments of a step. In C, `own` points to it."""

    def __init__(self, entry: Entry) -> None:
        state, self._entry = entry.signature.state, entry
        self.own, self.next = entry.fresh("self"), entry.fresh("next")
        held = {state.switch, *(tensor.input for tensor in state.tensors)}
        taken = {tensor.output for tensor in state.tensors}
        self.inputs = [x for i, x in enumerate(entry.inputs) if i not in held]
        self.outputs = [y for i, y in enumerate(entry.outputs) if i not in taken]
        own = {entry.by_symbol[size.symbol] for size in state.sizes if size.follows != size.symbol}
        self.dimensions = [d for d in entry.dimensions if d not in own]
        self._sizes = {size.symbol: self._size(size) for size in state.sizes}
        self.sizes = list(self._sizes.values())
        self.tensors = [self._held(tensor) for tensor in state.tensors]
        self.conditions = self._conditions(state.tensors)
        self.spares = [self._spare(length) for length in state.lengths]
        self.members = {h.input.name: h.input.name for h in self.tensors}
        """For each of the model's tensors that is state, the member that stands for it."""
        self.members |= {h.output.name: h.next or h.input.name for h in self.tensors}
        firsts = {
            entry.by_symbol[size.symbol]: (
                size.first if size.follows is None else entry.by_symbol[size.follows].example
            )
            for size in state.sizes
        }
        self.first_sizes = [firsts.get(d, d.example) for d in entry.dimensions]
        """All the open sizes in the example's step."""
        self.switch = None if state.switch is None else entry.inputs[state.switch]
        self.can_truncate = len(state.caches) == len(state.tensors)
        self.full = entry.code("the state has no room for these sizes")
        self.misfit = entry.code("the sizes of this step do not fit those of the state")
        self.too_long = entry.code("the state has fewer tokens than it is to keep")

    def _size(self, size: StateSize) -> Size:
        dimensions = self._entry.by_symbol
        own = dimensions[size.symbol]
        first = str(size.first) if size.follows is None else dimensions[size.follows].name
        most = self._entry.fresh(f"most_{own.name}") if own.high is None else None
        return Size(
            own.name,
            None if size.follows == size.symbol else first,
            size.counts_tokens,
            most,
            str(own.high) if most is None else f"{self.own}->{most}",
            max(d.example for d in dimensions) * 2,
        )

    def _held(self, tensor: StateTensor) -> Held:
        x, y = self._entry.inputs[tensor.input], self._entry.outputs[tensor.output]
        axes = list(zip(tensor.symbols, x.spec.shape, strict=True))
        rooms = [str(n) if s is None else self._sizes[s].room for s, n in axes]
        sizes = [str(n) if s is None else f"{self.own}->{self._sizes[s].name}" for s, n in axes]
        axis = tensor.axis or 0
        stride = sizes if tensor.axis is None else [rooms[axis], *sizes[axis + 1 :]]
        next_ = None if tensor.is_cache else self._entry.fresh(f"next_{x.name}")
        return Held(x, y, next_, *map(_product, (rooms, sizes[:axis], sizes[axis:], stride)))

    def _conditions(self, tensors: Sequence[StateTensor]) -> list[Condition]:
        """Those that are known before the run come first."""
        found: dict[tuple[str, int | str], Condition] = {}
        settled, positions = set[int](), {number: i for i, number in enumerate(self._sizes)}
        for tensor in sorted(tensors, key=lambda t: self._entry.outputs[t.output].code or 0):
            y, shape = (
                self._entry.outputs[tensor.output],
                self._entry.inputs[tensor.input].spec.shape,
            )
            for axis, (symbol, fixed) in enumerate(zip(tensor.symbols, shape, strict=True)):
                is_late = y.code is not None
                value = f"{y.shape}[{axis}]" if is_late else y.sizes[axis]
                if symbol is None:
                    condition = Condition(value, str(fixed), None, is_late)
                elif symbol in settled:
                    condition = Condition(value, f"{self.next}[{positions[symbol]}]", None, is_late)
                else:
                    settled.add(symbol)
                    condition = Condition(
                        value, self._sizes[symbol].room, positions[symbol], is_late
                    )
                if condition.position is not None or condition.value != condition.size:
                    found.setdefault((value, str(fixed) if symbol is None else symbol), condition)
        return list(found.values())

    def _spare(self, length: int) -> str:
        return f"{self._sizes[length].room} - {self.next}[{list(self._sizes).index(length)}]"


def _product(factors: Sequence[str]) -> str:
    return " * ".join(factor for factor in factors if factor != "1") or "1"
