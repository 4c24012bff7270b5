"""Running a model step by step, with a state that stays between the steps."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ferrule.errors import InputError
from ferrule.runtime.contents import Contents
from ferrule.runtime.generator import Generator
from ferrule.runtime.inputs import arrange, check_bounds, conform, solve_some
from ferrule.runtime.interruption import Flag, check_flag
from ferrule.runtime.manifest import TensorSpec
from ferrule.runtime.plan import Plan

if TYPE_CHECKING:
    from ferrule.runtime.model import Model

__all__ = ["Stream"]


class Stream:
    """One sequence of steps of a model that was compiled with `state`. `Model.stream` makes one.

    Streams share their model's weights, and can run at once. A step that fails changes nothing.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._manifest = model, model.manifest
        state = self._state = model.manifest.state
        held = {state.switch, *(tensor.input for tensor in state.tensors)}
        taken = {tensor.output for tensor in state.tensors}
        self._fed = [i for i in range(len(model.inputs)) if i not in held]
        self._given = [i for i in range(len(model.outputs)) if i not in taken]
        cached = {cache.output for cache in state.caches}
        self._made = [i for i in range(len(model.outputs)) if i not in cached]
        self._inputs = tuple(model.inputs[i] for i in self._fed)
        self._input_names = tuple(spec.name for spec in self._inputs)
        self._names = [model.inputs[tensor.input].name for tensor in state.tensors]
        self._generator = Generator() if model.manifest.is_random else None
        self._contents: Contents | None = None
        """None until a step or the user has said what the open sizes are."""
        self._planned: tuple[Contents, int, Plan] | None = None
        """The plan, after the contents and the number of threads that it is for."""
        self._planned_sizes: object = None
        self._lock = threading.Lock()

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """What a step takes."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """What a step gives."""
        return tuple(self._model.outputs[i] for i in self._given)

    def __call__(self, /, *values: ArrayLike, **named: ArrayLike) -> Any:
        """Takes a step on inputs given by position or name. Returns an array, or a tuple."""
        outputs = self._run(values, named)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self, inputs: Mapping[str, ArrayLike], *, cancel: Flag | None = None
    ) -> dict[str, NDArray[Any]]:
        """Takes a step on named inputs, and returns the outputs that are not state.

        `cancel` is as for `Model.run`.
        """
        if not isinstance(inputs, Mapping):
            raise InputError(f"run takes a mapping of names to arrays, got {type(inputs).__name__}")
        if cancel is not None:
            check_flag(cancel)
        names = (self._manifest.outputs[i].name for i in self._given)
        return dict(zip(names, self._run((), inputs, cancel), strict=True))

    @property
    def state(self) -> dict[str, NDArray[Any]]:
        """A copy of each tensor of the state, by the name of its input. Any of them can be set."""
        with self._lock:
            contents = self._contents or Contents.initial(self._manifest, {})
            return dict(zip(self._names, map(np.copy, contents.tensors()), strict=True))

    @state.setter
    def state(self, values: Mapping[str, ArrayLike]) -> None:
        if not isinstance(values, Mapping):
            raise InputError(
                f"a state is a mapping of names to arrays, got {type(values).__name__}"
            )
        if unknown := [name for name in values if name not in self._names]:
            known = ", ".join(map(repr, self._names))
            raise InputError(f"{unknown[0]!r} is not part of the state, which is {known}")
        positions = {
            name: t.input for name, t in zip(self._names, self._state.tensors, strict=True)
        }
        given = {
            i: conform(self._manifest.inputs[i], values[n])
            for n, i in positions.items()
            if n in values
        }
        with self._lock:
            sizes = solve_some(self._manifest, {i: array.shape for i, array in given.items()})
            old = (self._contents or Contents.initial(self._manifest, sizes)).tensors()
            arrays = [given.get(i, x) for i, x in zip(positions.values(), old, strict=True)]
            self._contents = Contents.of(self._manifest, arrays)

    def reset(self) -> None:
        """Goes back to the first state. The next step may have another batch size."""
        with self._lock:
            self._contents = self._planned = None

    def truncate(self, length: int) -> None:
        """Forgets all but the first `length` tokens of the caches."""
        if not isinstance(length, Integral) or length < 0:
            raise InputError(f"a length must be a whole number from 0 up, got {length!r}")
        if length == 0:
            self.reset()
            return
        for name, tensor in zip(self._names, self._state.tensors, strict=True):
            if not tensor.is_cache:
                raise InputError(
                    f"the state {name!r} is not a cache, so it cannot be cut back. "
                    "Keep a `copy()` of the stream to return to."
                )
        with self._lock:
            contents = self._contents or Contents.initial(self._manifest, {})
            tokens = [size.symbol for size in self._state.sizes if size.counts_tokens]
            if length > (held := min((contents.sizes[symbol] for symbol in tokens), default=0)):
                raise InputError(f"cannot keep {length} tokens, as the stream has {held}")
            contents.sizes.update(dict.fromkeys(tokens, int(length)))

    def seed(self, seed: int | None) -> None:
        """Restarts this stream's random operators. See `Model.seed`."""
        (self._generator or Generator()).seed(seed)

    def copy(self) -> Stream:
        """Another stream that goes on from the same state."""
        other = Stream(self._model)
        with self._lock:
            other._generator = copy.copy(self._generator)
            if self._contents is not None:
                other._contents = Contents.of(self._manifest, self._contents.tensors())
        return other

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        state = None if self._contents is None else self.state
        return Stream, (self._model,), (state, copy.copy(self._generator))

    def __setstate__(self, saved: tuple[Mapping[str, ArrayLike] | None, Generator | None]) -> None:
        state, self._generator = saved
        if state is not None:
            self.state = state

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<ferrule.Stream ({inputs}) -> ({outputs})>"

    def _run(
        self, values: Sequence[object], named: Mapping[str, object], cancel: Flag | None = None
    ) -> list[NDArray[Any]]:
        resumes = None
        if not values and tuple(named) == self._input_names:
            values = tuple(named.values())
        elif named or len(values) != len(self._inputs):
            if held := [name for name in named if name in self._names]:
                raise InputError(f"{held[0]!r} is part of the stream's state; set `state` instead")
            if self._state.switch is not None:
                named, switch = dict(named), self._manifest.inputs[self._state.switch]
                resumes = self._resumes(named.pop(switch.name)) if switch.name in named else None
            values = arrange(self._manifest, values, named, self._inputs)
        with self._lock:
            outputs = self._step(list(map(conform, self._inputs, values)), resumes, cancel)
        return [outputs[i] for i in self._given]

    def _resumes(self, flag: object) -> bool:
        """Whether a value of the switch says that the caches are to be read."""
        assert self._state.switch is not None
        array = conform(self._manifest.inputs[self._state.switch], flag)
        solve_some(self._manifest, {self._state.switch: array.shape})
        return bool(array.item()) == self._state.resuming

    def _step(
        self, arrays: Sequence[NDArray[Any]], resumes: bool | None, cancel: Flag | None
    ) -> dict[int, NDArray[Any]]:
        """The outputs but the caches. The stream changes only once nothing more can fail."""
        manifest, state, contents = self._manifest, self._state, self._contents
        if resumes is False or (contents is not None and contents.is_empty()):
            contents = None
        if resumes and contents is None:
            assert state.switch is not None
            name = manifest.inputs[state.switch].name
            raise InputError(f"{name!r} says to use the caches, but they are empty")
        shapes = {position: array.shape for position, array in zip(self._fed, arrays, strict=True)}
        contents = contents or Contents.initial(manifest, solve_some(manifest, shapes))
        plan = self._plan(contents, shapes)
        contents.make_room(plan)

        values = dict(zip(self._fed, arrays, strict=True))
        for i, tensor in state.carried:
            values[tensor.input] = contents.arrays[i]
        if state.switch is not None:
            values[state.switch] = np.zeros(1, bool)
        given = [values[position] for position in sorted(values)]
        made = self._model._execute(given, None, cancel, self._generator, plan)
        outputs = dict(zip(self._made, made, strict=True))
        contents.advance(plan, outputs)
        self._contents = contents
        return outputs

    def _plan(self, contents: Contents, shapes: Mapping[int, tuple[int, ...]]) -> Plan:
        """The plan of a step from `contents`, given the shapes of the inputs that are fed."""
        model, sizes = self._model, (shapes, dict(contents.sizes))
        if self._planned is None or self._planned[:2] != (contents, model.threads):
            dims = self._dims(contents, shapes)
            contents.lend(plan := Plan(model._library(), self._manifest, dims, model.threads))
            self._planned = contents, model.threads, plan
        elif self._planned_sizes != sizes:
            self._planned_sizes = None
            self._planned[2].resize(self._dims(contents, shapes))
        self._planned_sizes = sizes
        return self._planned[2]

    def _dims(self, contents: Contents, shapes: Mapping[int, tuple[int, ...]]) -> list[int]:
        manifest = self._manifest
        sizes = solve_some(manifest, shapes)
        for number, size in contents.sizes.items():
            symbol = manifest.symbols[number]
            check_bounds(symbol, size, "the stream's state")
            if sizes.setdefault(number, size) != size:
                raise InputError(
                    f"dimension {symbol.name!r} is {size} in the stream's state, but "
                    f"{sizes[number]} in these inputs. Call `reset()` to start afresh."
                )
        return [sizes[number] for number in range(len(manifest.symbols))]


def run_once(model: Model, values: Sequence[object], cancel: Flag | None) -> list[NDArray[Any]]:
    """Runs a model whose caches are updated in place as its source would run, on all its inputs."""
    stream, state = Stream(model), model.manifest.state
    stream._generator = model._generator
    resumes = None if state.switch is None else stream._resumes(values[state.switch])
    arrays = list(map(conform, model.inputs, values))
    if resumes is not False:
        stream._contents = Contents.of(model.manifest, [arrays[t.input] for t in state.tensors])
    outputs = stream._step([arrays[i] for i in stream._fed], resumes, cancel)
    assert stream._contents is not None
    for tensor, array in zip(state.tensors, stream._contents.tensors(), strict=True):
        outputs[tensor.output] = np.ascontiguousarray(array) if array.ndim else array
    return [outputs[position] for position in sorted(outputs)]
