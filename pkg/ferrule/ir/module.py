"""A module: named functions of both levels, and the constants that they use."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TypeAlias, TypeVar

from ferrule.core import Node, field, post_order
from ferrule.errors import InputError, IRError
from ferrule.ir.archive import write_archive
from ferrule.ir.dtypes import Array
from ferrule.ir.expr import GlobalVar
from ferrule.ir.graph import Constant, Function
from ferrule.ir.loop import AllocateConst, LoopFunction
from ferrule.ir.printer import show_functions
from ferrule.runtime.provenance import Provenance

AnyFunction: TypeAlias = Function | LoopFunction
F = TypeVar("F", Function, LoopFunction)

MAIN = "main"
"""The name of the function that a compiled model runs."""


def _is_offloaded(function: AnyFunction) -> bool:
    return isinstance(function, Function) and function.backend is not None


class Container(Node):
    """An input or an output that is a sequence or an optional, and so is several tensors.

    Attributes:
        shape: That of an item. It has "?" where items may differ, and is "..." for any rank.
    """

    name: str
    is_sequence: bool
    is_optional: bool
    shape: tuple[int | str, ...]


class Vocabulary(Node):
    """What the inputs and outputs of `main` stand for, where that is not numbers.

    Attributes:
        strings: Every string of the model. A tensor of strings holds indices into these.
        string_names: The inputs and outputs that are strings.
        map_keys: Each output whose rows are maps, with the key of each column.
        containers: The inputs and outputs that are sequences or optionals.
    """

    strings: tuple[str, ...] = ()
    string_names: tuple[str, ...] = ()
    map_keys: tuple[tuple[str, tuple[int | str, ...]], ...] = ()
    containers: tuple[Container, ...] = ()

    @property
    def is_empty(self) -> bool:
        """Whether all inputs and outputs are tensors of numbers."""
        return not (self.string_names or self.map_keys or self.containers)


class Module(Node):
    """What every pass takes and gives. Build one with `Module.of`.

    Attributes:
        definitions: Each function with its name.
        name: What the user calls the model.
        constant_inputs: Names that the source listed as inputs, but whose values it fixed.
        vocabulary: Private. The strings, maps, sequences and optionals among the inputs and
            outputs.
        provenance: Private. What the ONNX file said about the model.
    """

    definitions: tuple[tuple[str, AnyFunction], ...]
    name: str = field(compare=False, default="model")
    constant_inputs: tuple[str, ...] = field(compare=False, default=())
    vocabulary: Vocabulary = field(compare=False, default_factory=Vocabulary)
    provenance: Provenance = field(compare=False, default_factory=Provenance)
    _positions: dict[str, int] = field(
        init=False, derive=lambda node: {name: i for i, (name, _) in enumerate(node.definitions)}
    )

    @staticmethod
    def of(main: AnyFunction | None = None, **others: AnyFunction) -> Module:
        """The module of these functions. Each keyword is a function's name."""
        return Module(tuple((others if main is None else {**others, MAIN: main}).items()))

    @property
    def functions(self) -> Mapping[str, AnyFunction]:
        """The functions by name."""
        return MappingProxyType(dict(self.definitions))

    @property
    def constants(self) -> Mapping[str, Array]:
        """The constant pool: the data that the functions use, by key, in order of first use."""
        users = (node for node in post_order(self) if isinstance(node, Constant | AllocateConst))
        return MappingProxyType({node.data.key: node.data.array for node in users})

    def __getitem__(self, name: str) -> AnyFunction:
        """The function of this name. An unknown name is an `IRError`."""
        if name in self._positions:
            return self.definitions[self._positions[name]][1]
        known_names = ", ".join(self.functions) or "none"
        raise IRError(f"the module has no function {name!r}; it has {known_names}")

    def with_functions(self, functions: Mapping[str, AnyFunction]) -> Module:
        """This module with `functions` in place of all that it has."""
        definitions = tuple(functions.items())
        return self if definitions == self.definitions else self.replace(definitions=definitions)

    def map(self, level: type[F], change: Callable[[F], AnyFunction]) -> Module:
        """This module with `change` applied to each function of class `level`.

        `level` is `Function` or `LoopFunction`. Functions that a backend computes are left alone.
        """
        return self.with_functions(
            {
                name: change(f) if isinstance(f, level) and not _is_offloaded(f) else f
                for name, f in self.definitions
            }
        )

    def callees_first(self, *roots: str) -> list[str]:
        """The names of `roots`, or `main`, and all that they call, each after those it calls."""
        done, open_names = dict[str, None](), set[str]()
        pending = [(root, False) for root in reversed(roots or (MAIN,))]
        while pending:
            name, expanded = pending.pop()
            if expanded:
                done[name] = None
            elif name not in done:
                if name in open_names:
                    raise IRError(f"the function {name!r} calls itself, directly or not")
                open_names.add(name)
                body = post_order(self[name])
                pending.append((name, True))
                pending += [(n.name, False) for n in reversed(body) if isinstance(n, GlobalVar)]
        return list(done)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file with the constants and spans, atomically, for `ferrule.load_module`."""
        try:
            write_archive(self, path)
        except OSError as error:
            raise InputError(f"cannot save the module as {path}: {error.strerror}") from None

    def __str__(self) -> str:
        return show_functions(self.definitions)
