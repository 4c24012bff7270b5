"""Turning parameters into constants, and symbols into the sizes that follow from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from ferrule.arith import Analyzer, can_prove, is_index, same, simplify, substitute_sizes
from ferrule.core import free_variables
from ferrule.errors import InputError, IRError
from ferrule.ir import (
    MAIN,
    AllocateConst,
    Block,
    Buffer,
    Check,
    Constant,
    Dim,
    Expr,
    Function,
    LoopFunction,
    Module,
    Node,
    Symbol,
    TensorType,
    Var,
    as_expr,
    buffer,
    constant,
    located_at,
    show,
    transform,
)
from ferrule.ir import elementwise as ew
from ferrule.ops import reshape
from ferrule.passes.analysis.lookup import entry_function, find_variable
from ferrule.rewrite.source_info import CODE

Values: TypeAlias = (
    Mapping[str, npt.ArrayLike | Expr]
    | Mapping[Var, npt.ArrayLike | Expr]
    | Mapping[str | Var, npt.ArrayLike | Expr]
)


def bind_params(module: Module, values: Values, *, function: str = MAIN) -> Module:
    """The module in which some parameters of `function` are constants, and some symbols known.

    The arrays' shapes fix the symbols that they can. A size that they cannot solve for, such as
    `n * m`, is checked by the later binding or the run that gives the rest.

    Args:
        module: It is not changed.
        values: By name or by variable: an array for a parameter, and a number or an expression of
            symbols for a symbol.
        function: A function that no other calls. Those that it calls are passed the new sizes.
    """
    old = entry_function(module, function)
    sizes, arrays, seen = _Sizes(), dict[Var, Constant](), set[Var]()
    for key, value in values.items():
        var = find_variable(key, (*old.params, *old.symbols), "parameter or symbol")
        if var in seen:
            raise InputError(f"{var.name!r} is given two values")
        seen.add(var)
        if isinstance(var, Symbol):
            sizes.assign(var, _size(var, value), "as given")
        else:
            arrays[var] = _array(var, value)
    axes = [
        _Axis(param, axis, actual)
        for param, data in arrays.items()
        for axis, actual in enumerate(data.array.shape)
    ]
    with located_at(None):
        checks = [*sizes.solve(axes), *sizes.bounds()]
        try:
            new = _bound(old, sizes.known, arrays, checks)
        except IRError as error:
            raise InputError(f"with {sizes.describe(*old.symbols)}: {error}") from None
    names = tuple(param.name for param in arrays if function == MAIN)
    changed = module.with_functions({**module.functions, function: new})
    return changed.replace(constant_inputs=module.constant_inputs + names)


def _size(symbol: Symbol, value: object) -> Dim:
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return int(value)
    given = repr(value)
    if isinstance(value, Expr):
        if is_index(value) and all(isinstance(var, Symbol) for var in free_variables(value)):
            return simplify(value)
        given = show(value)
    raise InputError(
        f"the symbol {symbol.name!r} takes a whole number or an expression of symbols, got {given}"
    )


def _array(param: Var, value: npt.ArrayLike | Expr) -> Constant:
    is_input = isinstance(param, Buffer) and not param.type.writable
    if not (is_input or isinstance(param.type, TensorType)):
        raise InputError(f"{param.name!r} is {show(param.type)}, which no constant can be")
    if isinstance(value, Expr) and not isinstance(value, Constant):
        raise InputError(f"the parameter {param.name!r} takes an array, got {show(value)}")
    array = value.array if isinstance(value, Constant) else np.asarray(value)
    if array.dtype.newbyteorder("=") != param.dtype.numpy:
        raise InputError(
            f"the parameter {param.name!r} has dtype {param.dtype.numpy}, got {array.dtype}"
        )
    if array.ndim != param.rank:
        raise InputError(f"the parameter {param.name!r} has rank {param.rank}, got {array.ndim}")
    return constant(array)


@dataclass(frozen=True)
class _Axis:
    """An axis of a parameter, and its length in the array."""

    param: Var
    position: int
    actual: int

    @property
    def declared(self) -> Dim:
        return self.param.shape[self.position]

    def __str__(self) -> str:
        place = f"axis {self.position} of the parameter {self.param.name!r}"
        return f"{place} has size {show(self.declared)}, got {self.actual}"


class _Sizes:
    """The symbols that are known, in terms of those that are not."""

    def __init__(self) -> None:
        self.known: dict[Var, Dim] = {}
        self._origins: dict[Symbol, str] = {}

    def __call__(self, size: Dim) -> Dim:
        return simplify(substitute_sizes(as_expr(size), self.known))

    def assign(self, symbol: Symbol, size: Dim, origin: str) -> None:
        value = self(size)
        if value is symbol:
            return
        if symbol in free_variables(value):
            raise InputError(f"the symbol {symbol.name!r} is given in terms of itself")
        self.known[symbol], self._origins[symbol] = value, origin
        self.known = {var: self(known) for var, known in self.known.items()}

    def describe(self, *symbols: Symbol) -> str:
        """The values of those of `symbols` that are known, and where each came from."""
        known = (symbol for symbol in symbols if symbol in self.known)
        return " and ".join(f"{s.name} = {show(self.known[s])} ({self._origins[s]})" for s in known)

    def solve(self, axes: list[_Axis]) -> Iterator[Check]:
        """Deduces what it can, and gives the checks of the axes that it can't decide."""
        while len(undecided := [axis for axis in axes if not self._settle(axis)]) < len(axes):
            axes = undecided
        for axis in axes:
            yield Check(ew.equal(self(axis.declared), axis.actual), str(axis))

    def _settle(self, axis: _Axis) -> bool:
        size = self(axis.declared)
        match free_variables(size):
            case [Symbol() as symbol] if slope := Analyzer().stride(size, symbol):
                offset = simplify(size - slope * symbol)
                if not (isinstance(slope, int) and isinstance(offset, int)):
                    return False
                value, rest = divmod(axis.actual - offset, slope)
                if rest == 0 and value >= 0:
                    self.assign(symbol, value, f"from {axis.param.name!r}")
                    return True
            case _ if same(size, axis.actual):
                return True
            case _ if not can_prove(ew.not_equal(size, axis.actual)):
                return False
        reason = self.describe(*free_variables(axis.declared))
        raise InputError(f"{axis}, but {reason}" if reason else str(axis))

    def bounds(self) -> Iterator[Check]:
        """The checks that keep each known symbol within the bounds that it had."""
        for symbol in self._origins:
            value, high = self.known[symbol], symbol.high
            inside = ew.less_equal(symbol.low, value) & (high is None or value <= high)
            span = f"at least {symbol.low}" if high is None else f"from {symbol.low} to {high}"
            yield Check(inside, f"{symbol.name} must be {span}, but {self.describe(symbol)}")


def _undecided(checks: tuple[Check, ...]) -> tuple[Check, ...]:
    analyzer = Analyzer()
    for check in checks:
        if analyzer.can_prove(~check.condition):
            raise InputError(f"{check.span}: {check.message}" if check.span else check.message)
    return tuple(
        check.replace(condition=analyzer.simplify(check.condition))
        for check in checks
        if not analyzer.can_prove(check.condition)
    )


def _bound(
    function: Function | LoopFunction,
    known: Mapping[Var, Dim],
    arrays: Mapping[Var, Constant],
    checks: list[Check],
) -> Function | LoopFunction:
    requires = function.requires if isinstance(function, Function) else ()
    remaining = _undecided((*substitute_sizes(requires, known), *checks))
    introduced = free_variables(tuple(known.values()))
    symbols = tuple(dict.fromkeys(s for s in (*function.symbols, *introduced) if s not in known))
    stand_ins = {
        param: (
            buffer(param.name, data.dtype, data.shape)
            if isinstance(param, Buffer)
            else reshape(data, substitute_sizes(param, known).shape)
        )
        for param, data in arrays.items()
    }
    kept = tuple(param for param in function.params if param not in arrays)
    params, body = substitute_sizes((kept, function.body), {**known, **stand_ins})
    analyzer = Analyzer()

    def tidy(_: Node, node: Node) -> Node:
        return analyzer.simplify(node) if isinstance(node, Expr) and is_index(node) else node

    body = transform(body, tidy, CODE)
    if isinstance(function, Function):
        return function.replace(symbols=symbols, params=params, body=body, requires=remaining)
    assert isinstance(body, Block)
    for param, stand_in in reversed(stand_ins.items()):
        assert isinstance(stand_in, Buffer)
        body = Block((AllocateConst(stand_in, arrays[param].data, body),))
    return LoopFunction(symbols, params, Block((*remaining, *body.body)))
