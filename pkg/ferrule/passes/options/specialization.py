"""`dims`, `shapes` and `params`: the options that narrow a model down, of whatever source."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from ferrule.arith import substitute_sizes
from ferrule.core import structural_equal
from ferrule.errors import InputError
from ferrule.ir import MAIN, Dim, Function, Module, Symbol, Var, show
from ferrule.ops.control import LARGEST_SIZE
from ferrule.passes.analysis.dataflow import late_sizes_of
from ferrule.passes.analysis.lookup import find_variable, suggestions
from ferrule.passes.options.binding import bind_params

Dims: TypeAlias = Mapping[str, int | tuple[int, int]]
Shapes: TypeAlias = Mapping[str, Sequence[int | str]]
Params: TypeAlias = Mapping[str, npt.ArrayLike]


def specialize(module: Module, dims: Dims, shapes: Shapes, params: Params) -> Module:
    """`module` with the inputs of `main` given `shapes`, then `dims`, and then `params`."""
    if not (dims or shapes or params):
        return module
    names = [param.name for param in module[MAIN].params]
    check_names("shapes", shapes, "input", names)
    check_names("params", params, "input", names)
    if shapes:
        module = _with_shapes(module, shapes)
    symbols, late = module[MAIN].symbols, _late_sizes(module) if dims else []
    check_names("dims", dims, "open dimension", [size.name for size in (*symbols, *late)])
    if limited := {size: bounded(size, dims[size.name]) for size in late if size.name in dims}:
        module = module.map(Function, lambda function: substitute_sizes(function, limited))
    inputs = module[MAIN].params
    values: dict[Var, Dim | npt.ArrayLike] = {}
    for symbol in symbols:
        if symbol.name in dims:
            low, high = _bounds(symbol.name, dims[symbol.name])
            values[symbol] = low if low == high else symbol.replace(low=low, high=high)
    values.update((find_variable(name, inputs, "input"), params[name]) for name in params)
    return bind_params(module, values) if values else module


def check_names(option: str, given: Iterable[str], kind: str, known: Collection[str]) -> None:
    """Raises if an option names something that the model lacks."""
    for name in given:
        if name not in known:
            choices = suggestions(str(name), known)
            raise InputError(f"`{option}`: there is no {kind} {name!r}; the model has {choices}")


def bounded(size: Symbol, choice: int | tuple[int, int]) -> Symbol:
    """A size that depends on data, within the bounds that an entry of `dims` gives it."""
    low, high = _bounds(size.name, choice)
    low, high = max(low, size.low), min(high, high if size.high is None else size.high)
    return size.replace(low=low, high=max(low, high) if high < LARGEST_SIZE else None)


def checked_shape(name: str, shape: Sequence[int | str], rank: int) -> list[int | str]:
    """An entry of `shapes`, for an input of `rank`."""
    if len(shape) != rank:
        raise InputError(f"`shapes` gives {name!r} rank {len(shape)}, but it has rank {rank}")
    return [n if isinstance(n, str) else _natural(f"a size of {name!r}", n) for n in shape]


def sizes_named(shape: Sequence[int | str], symbols: dict[str, Symbol]) -> list[Dim]:
    """`shape` with a symbol for each name. New ones are added to `symbols`."""
    return [symbols.setdefault(n, Symbol(n)) if isinstance(n, str) else n for n in shape]


def _natural(what: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InputError(f"{what} must be a whole number from 0 up, got {value!r}")
    return operator.index(value)


def _bounds(name: str, choice: int | tuple[int, int]) -> tuple[int, int]:
    """The least and the most that an entry of `dims` allows."""
    if not isinstance(choice, tuple | list):
        size = _natural(f"the dimension {name!r}", choice)
        return size, size
    bounds = [_natural(f"a bound of {name!r}", bound) for bound in choice]
    if len(bounds) != 2 or bounds[0] > bounds[1]:
        raise InputError(f"the bounds of {name!r} must be (low, high), got {choice!r}")
    return bounds[0], bounds[1]


def _late_sizes(module: Module) -> list[Symbol]:
    graphs = (f for f in module.functions.values() if isinstance(f, Function))
    return [size for function in graphs for size in late_sizes_of(function)]


def _with_shapes(module: Module, shapes: Shapes) -> Module:
    """A module's types are settled, so a shape can only fix, rename or tie its open sizes."""
    main = module[MAIN]
    named: dict[str, Symbol] = {}
    values: dict[Var, Dim] = {}
    wanted: dict[str, list[Dim]] = {}
    for name, shape in shapes.items():
        param = find_variable(name, main.params, "input")
        sizes = checked_shape(name, shape, param.rank)
        for old, new in zip(param.shape, sizes, strict=True):
            if isinstance(old, Symbol) and isinstance(new, str):
                named.setdefault(new, Symbol(new, old.low, old.high))
        wanted[name] = sizes_named(sizes, named)
        for old, size in zip(param.shape, wanted[name], strict=True):
            if isinstance(old, Symbol):
                values.setdefault(old, size)
    for symbol in main.symbols:
        if symbol.name in named:
            values.setdefault(symbol, named[symbol.name])
    module = bind_params(module, values)
    for name, asked in wanted.items():
        actual = find_variable(name, module[MAIN].params, "input").shape
        if not structural_equal(actual, tuple(asked)):
            raise InputError(
                f"`shapes` gives {name!r} {show(tuple(asked))}, but it can only be {show(actual)}"
            )
    return module
