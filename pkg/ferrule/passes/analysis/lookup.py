"""Finding the functions and variables that a user names."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence
from typing import TypeVar

from ferrule.errors import InputError
from ferrule.ir import Function, LoopFunction, Module, Var

V = TypeVar("V", bound=Var)


def entry_function(module: Module, name: str) -> Function | LoopFunction:
    """The function `name`, whose signature is free to change as no other calls it."""
    function = module[name]
    for other in module.functions:
        if other != name and name in module.callees_first(other):
            raise InputError(f"the signature of {name!r} cannot change, as {other!r} calls it")
    return function


def find_variable(key: str | Var, variables: Sequence[V], kind: str) -> V:
    """The one of `variables` that is `key`, or has that name."""
    found = [var for var in variables if var is key or var.name == key]
    name = key.name if isinstance(key, Var) else str(key)
    if len(found) > 1:
        raise InputError(f"{name!r} is ambiguous, as {len(found)} variables have that name")
    if not found:
        names = [var.name for var in variables]
        if name in names:
            raise InputError(f"the variable {name!r} is another function's")
        raise InputError(
            f"there is no {kind} {name!r}; the function has {suggestions(name, names)}"
        )
    return found[0]


def suggestions(name: str, known: Iterable[str]) -> str:
    """The names that are like a mistaken one, or else all of them."""
    names = list(dict.fromkeys(known))
    return ", ".join(map(repr, difflib.get_close_matches(name, names) or names)) or "none"
