"""What the names in one function stand for."""

from __future__ import annotations

from ferrule.ir import Expr, Var


class Scope:
    """The variables, derived sizes and temporaries of a function.

    A name outlives its block unless it hid another. That a variable is used only where it is in
    scope is for the `verify` pass to say, so a module that fails it still reads back.
    """

    def __init__(self) -> None:
        self.temporaries: dict[str, object] = {}
        self.variables: dict[str, Var] = {}
        self.sizes: dict[str, Expr] = {}
        """Derived sizes. A variable of the same name hides one."""
        self.declared: set[str] = set()
        """The names of `var` lines. Binding one of these makes no new variable."""
        self._hidden: list[tuple[str, Var]] = []

    def bind(self, name: str, var: Var) -> Var:
        """Makes `name` stand for `var`."""
        if name in self.variables and self.variables[name] is not var:
            self._hidden.append((name, self.variables[name]))
        self.variables[name] = var
        return var

    def mark(self) -> int:
        """The present state, for `restore`."""
        return len(self._hidden)

    def restore(self, mark: int) -> None:
        """Brings back the variables that were hidden since `mark`."""
        while len(self._hidden) > mark:
            name, var = self._hidden.pop()
            self.variables[name] = var
