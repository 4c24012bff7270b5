"""The pass context: options that every pass can read, and hooks around each."""

from __future__ import annotations

import difflib
import os
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Self, TypeAlias

from ferrule.errors import InputError, IRError
from ferrule.ir import Module, located_at
from ferrule.ir.names import identifier
from ferrule.target import NAMED_TARGETS, Target

Pass: TypeAlias = Callable[[Module], Module]
"""A function from module to module. Its `__name__` is how a context refers to it."""


@dataclass
class PassContext:
    """Governs the passes that run inside its `with` block, in the thread that entered it.

    Attributes:
        target: The CPU to generate code for. `ferrule.compile` sets it from its own argument.
        precision: "bfloat16" lets products round their operands to that. `compile` sets it too.
        spans: Whether IR built in Python notes its lines, and rewrites carry spans over.
        disabled: The names of passes to skip.
        after: Passes of your own, under the name of the pass that they follow.
        checks: Run on each pass's result, as `passes.verify` can be. An `IRError` names the pass.
        dump: A folder that gets the text of each pass's result.
        observers: Called with each pass's name and result.
        timings: The seconds that each pass has taken so far.
    """

    target: Target = NAMED_TARGETS["portable"]
    _: KW_ONLY
    precision: str = "float32"
    spans: bool = True
    disabled: Collection[str] = ()
    after: Mapping[str, Sequence[Pass]] = field(default_factory=dict)
    checks: Sequence[Callable[[Module], object]] = ()
    dump: str | os.PathLike[str] | None = None
    observers: Sequence[Callable[[str, Module], object]] = ()
    timings: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_precision(self.precision)
        if isinstance(self.disabled, str):
            raise InputError(f"disabled is a collection of names, as in [{self.disabled!r}]")
        for name, hooks in (("checks", self.checks), ("observers", self.observers)):
            if not (isinstance(hooks, Collection) and all(map(callable, hooks))):
                raise InputError(f"{name} must be a list of functions")
        for name, steps in self.after.items():
            is_wrong = isinstance(steps, Collection) and not all(map(callable, steps))
            if is_wrong or not isinstance(steps, Iterable):
                raise IRError(
                    f"after[{name!r}] must be a list of passes, which are functions from module to "
                    "module. A `Rule` makes one as `lambda module: rewrite(module, [the_rule])`"
                )

    @staticmethod
    def current() -> PassContext:
        """The innermost context, or one with the default options."""
        entered = _entered.get()
        return entered[-1][0] if entered else PassContext()

    @staticmethod
    def is_active() -> bool:
        """Whether this code runs inside a context."""
        return bool(_entered.get())

    def __enter__(self) -> Self:
        undo = ExitStack()
        undo.callback(_entered.reset, _entered.set((*_entered.get(), (self, undo))))
        if not self.spans:
            undo.enter_context(located_at(None))
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.get()[-1][1].close()

    def planned(self, passes: Iterable[Pass]) -> list[Pass]:
        """`passes` as `after` and `disabled` change them. Each name there must be a pass's."""
        planned = self._with_own_passes(passes, ())
        known = list(dict.fromkeys(map(name_of, planned)))
        for name in (*sorted(self.disabled), *self.after):
            if name not in known:
                near = " or ".join(difflib.get_close_matches(name, known))
                hint = f"did you mean {near}?" if near else f"the passes are {', '.join(known)}"
                raise InputError(f"no pass is named {name!r}; {hint}")
        return [step for step in planned if name_of(step) not in self.disabled]

    def run(self, module: Module, passes: Iterable[Pass]) -> Module:
        """Applies `passes` in order, as `planned`."""
        with self, located_at(None):
            for position, step in enumerate(self.planned(passes)):
                module = self._apply(step, module)
                self._inspect(position, name_of(step), module)
        return module

    def _with_own_passes(self, passes: Iterable[Pass], following: tuple[str, ...]) -> list[Pass]:
        planned = []
        for step in passes:
            name = name_of(step)
            if name in following:
                raise InputError(f"the pass {name} is to run after itself")
            planned += [step, *self._with_own_passes(self.after.get(name, ()), (*following, name))]
        return planned

    def _apply(self, step: Pass, module: Module) -> Module:
        name, started = name_of(step), time.perf_counter()
        result: object = step(module)
        self.timings[name] = self.timings.get(name, 0) + time.perf_counter() - started
        if not isinstance(result, Module):
            raise IRError(f"the pass {name} gave a {type(result).__name__}, not a module")
        return result

    def _inspect(self, position: int, name: str, module: Module) -> None:
        # The dump comes first, so that a module that fails a check is there to be read.
        if self.dump is not None:
            path = Path(self.dump, f"{position:02}_{identifier(name, 'pass')}.ir")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(str(module), encoding="utf-8")
            except OSError as error:
                raise InputError(f"cannot write {path}: {error.strerror}") from None
        for check in self.checks:
            try:
                check(module)
            except IRError as error:
                raise IRError(f"after the pass {name}: {error}") from None
        for observe in self.observers:
            observe(name, module)


def check_precision(precision: str) -> None:
    """Raises unless `precision` is one that products can be asked for."""
    if precision not in ("float32", "bfloat16"):
        raise InputError(f"precision must be 'float32' or 'bfloat16', got {precision!r}")


def name_of(step: Pass) -> str:
    """A `functools.partial` goes by its function's name, and an object by its class's."""
    return getattr(getattr(step, "func", step), "__name__", type(step).__name__)


_entered: ContextVar[tuple[tuple[PassContext, ExitStack], ...]] = ContextVar("passes", default=())
