"""`state`: the option that feeds some of a model's outputs back to its inputs."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from ferrule.arith import can_prove, simplify
from ferrule.core import free_variables
from ferrule.errors import InputError, UnsupportedError
from ferrule.ir import MAIN, Call, Dim, Expr, Function, Module, Symbol, Var, located_at, show
from ferrule.ir import elementwise as ew
from ferrule.ops import Concat
from ferrule.passes.analysis.dataflow import result_names, results_of, tensor_calls
from ferrule.passes.options.binding import bind_params
from ferrule.passes.options.caches import StatePairs, unwrapped, with_caches_in_place
from ferrule.passes.options.merged import as_merged_decoder
from ferrule.passes.options.specialization import check_names
from ferrule.runtime.state import State, StateSize, StateTensor

StateChoice: TypeAlias = Literal["auto"] | Mapping[str, str] | None

_PRESENTS = (("^past_key_values", "present"), ("^past", "present"))
"""How Optimum and ONNX Runtime GenAI name a cache's output after its input."""
_MOST_CANDIDATES = 8


def state_pairs(
    choice: StateChoice, inputs: Sequence[str], outputs: Collection[str]
) -> dict[str, str]:
    """For each input that is state, the output that gives its next value."""
    if choice is None:
        return {}
    if isinstance(choice, Mapping):
        check_names("state", choice, "input", inputs)
        check_names("state", choice.values(), "output", outputs)
        return dict(choice)
    if not isinstance(choice, str) or choice != "auto":
        raise InputError(f"state must be 'auto' or a mapping of inputs to outputs, got {choice!r}")
    renamed = ((name, re.sub(*rule, name)) for rule in reversed(_PRESENTS) for name in inputs)
    return {name: present for name, present in renamed if present != name and present in outputs}


def no_state_found(module: Module) -> InputError:
    """The error for a model in which "auto" finds nothing, with the pairs that might be meant."""
    main = _main(module)
    results = list(zip(result_names(main), results_of(main), strict=True))
    candidates = [
        f"{x.name!r}: {name!r}" for x in main.params for name, y in results if _could_feed(y, x)
    ]
    shown = ", ".join(candidates[:_MOST_CANDIDATES])
    if len(candidates) > _MOST_CANDIDATES:
        shown += ", ..."
    hint = f"The candidates are {shown}" if candidates else "No output has the type of an input"
    return InputError(
        "`state` is 'auto', but no input is named like a cache (past_key_values.0.key, with an "
        f"output present.0.key). Give a mapping of inputs to outputs. {hint}."
    )


def with_state(module: Module, pairs: Mapping[str, str]) -> tuple[Module, State]:
    """`module` with its caches updated in place, and what a runtime must know of its state.

    Where two outputs have a name, the state takes the last.
    """
    if not pairs:
        return module, State()
    if module.vocabulary.string_names or module.vocabulary.map_keys:
        raise UnsupportedError("a model that takes or gives strings or maps cannot have `state`")
    main = _main(module)
    inputs = {param.name: i for i, param in enumerate(main.params)}
    outputs = {name: i for i, name in enumerate(result_names(main))}
    if len(set(pairs.values())) < len(pairs):
        raise InputError("`state` gives one output to several inputs")
    places = {inputs[name]: outputs[pairs[name]] for name in sorted(pairs, key=inputs.__getitem__)}
    module = _with_one_size_a_name(module, places)
    main = _main(module)
    results = results_of(main)
    for i, o in places.items():
        if not _could_feed(results[o], main.params[i]):
            x, y = main.params[i], results[o]
            raise InputError(
                f"`state`: the output {pairs[x.name]!r} is {show(y.type)}, so it cannot be the "
                f"next value of {x.name!r}, which is {show(x.type)}"
            )
    with located_at(None):
        if (merged := as_merged_decoder(module, main, places)) is not None:
            state = _described(main, places, merged.buffers.axes, merged.kept)
            return merged.module, replace(state, switch=merged.switch, resuming=merged.resuming)
        in_place, buffers = with_caches_in_place(main, places)
    state = _described(main, places, buffers.axes, ())
    return module.with_functions({**module.functions, MAIN: in_place}), state


def _described(
    main: Function, places: StatePairs, axes: Mapping[int, int | None], kept: Collection[int]
) -> State:
    """What the runtime must know of the state of `main`.

    `axes` has the axis on which each cache grows, and `kept` the caches that only a first step
    writes.
    """
    numbers: dict[Dim, int] = {symbol: i for i, symbol in enumerate(main.symbols)}
    first, results = _FirstSizes(main, places), results_of(main)
    tensors, sizes = [], dict[Dim, StateSize]()
    for i, position in places.items():
        param = main.params[i]
        symbols = tuple(map(numbers.get, param.shape))
        tensors.append(StateTensor(i, position, symbols, i in axes, axes.get(i)))
        for axis, size in enumerate(param.shape):
            if isinstance(size, Symbol) and size not in sizes:
                is_length = axes.get(i) == axis
                start = 0 if is_length else first.of(param, results[position], axis)
                _check_start(size, start)
                follows, value = (None, start) if isinstance(start, int) else (numbers[start], 0)
                sizes[size] = StateSize(numbers[size], follows, value, is_length and i not in kept)
    return State(tuple(tensors), tuple(sizes.values()))


def _main(module: Module) -> Function:
    main = module[MAIN]
    assert isinstance(main, Function)
    return main


def _could_feed(result: Expr, param: Var) -> bool:
    if result.dtype is not param.dtype or result.rank != param.rank:
        return False
    fixed = (
        (n, new) for n, new in zip(param.shape, result.shape, strict=True) if isinstance(n, int)
    )
    return not any(can_prove(ew.not_equal(*sizes)) for sizes in fixed)


def _with_one_size_a_name(module: Module, places: Collection[int]) -> Module:
    """Ties the state's axes that share a name, which a stream always has equal."""
    main, first = module[MAIN], dict[str, Symbol]()
    fed = {size for i, x in enumerate(main.params) if i not in places for size in x.shape}
    own = [symbol for symbol in main.symbols if symbol not in fed]
    values: dict[Var, Expr] = {s: f for s in own if (f := first.setdefault(s.name, s)) is not s}
    return bind_params(module, values) if values else module


def _check_start(size: Symbol, start: Dim) -> None:
    if start == 0 and size.low > 0:
        raise InputError(
            f"the state starts empty, but `dims` makes {size.name!r} at least {size.low}"
        )


class _FirstSizes:
    """Says how long an open axis of the state is before the first step."""

    def __init__(self, main: Function, places: StatePairs) -> None:
        fed = [x for i, x in enumerate(main.params) if i not in places]
        self._fed = [size for x in fed for size in x.shape if isinstance(size, Symbol)]
        self._batch = next((x.shape[0] for x in fed if x.rank), 1)
        self._joined = {
            (unwrapped(part), call.attrs.axis)
            for call in tensor_calls(main.body)
            if isinstance(call, Call) and isinstance(call.attrs, Concat)
            for part in call.args
        }

    def of(self, param: Var, result: Expr, axis: int) -> Dim:
        """0 for an axis that grows, or else a number or another input's symbol."""
        size, new = param.shape[axis], result.shape[axis]
        assert isinstance(size, Symbol)
        if size in self._fed:
            return size
        growth = simplify(new - size)
        grows = growth != 0 and size in free_variables(new) and size not in free_variables(growth)
        if grows or (param, axis) in self._joined:
            return 0
        if isinstance(new, int):
            return new
        namesakes = (other for other in self._fed if other.name == size.name)
        sources = (other for other in self._fed if other in free_variables(new))
        # An axis that nothing ties and that never grows is a batch whose name was left out.
        return next(namesakes, next(sources, self._batch))
