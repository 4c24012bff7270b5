"""Guessing how large a model's open sizes usually are."""

from __future__ import annotations

from collections import Counter

from ferrule.arith import substitute_sizes
from ferrule.ir import Call, Dim, Function, Literal, Module, Symbol, Var, post_order
from ferrule.ir import elementwise as ew
from ferrule.passes.analysis.dataflow import tensor_calls

_SMALLEST_USUAL = 12
"""How long an axis usually still is, once every stride has shortened it."""


def guess_sizes(module: Module) -> Module:
    """A size that the model divides by a lot, as it does samples of sound, is taken to be large."""

    def guess(function: Function) -> Function:
        divisors = Counter[Symbol]()
        types = tuple(call.type for call in tensor_calls(function.body) if function.symbols)
        for node in post_order(types):
            match node:
                case Call(ew.floor_divide, (size, Literal(divisor))):
                    symbols = [part for part in post_order(size) if isinstance(part, Symbol)]
                    if len(symbols) == 1:
                        divisors[symbols[0]] = max(divisors[symbols[0]], int(divisor))
        guesses: dict[Var, Dim] = {
            symbol: symbol.replace(typical=_SMALLEST_USUAL * divisor)
            for symbol, divisor in divisors.items()
            if _SMALLEST_USUAL * divisor > symbol.typical
        }
        return substitute_sizes(function, guesses) if guesses else function

    return module.map(Function, guess)
