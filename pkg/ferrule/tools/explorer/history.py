"""What each source node has become after each pass, found by its spans."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ferrule.ir import (
    MAIN,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    LoopFunction,
    Module,
    ScalarType,
    Var,
    post_order,
    show,
)
from ferrule.ir.printer import show_functions
from ferrule.tools.explorer.drawing import Drawing


class History:
    """The forms that each node takes.

    Attributes:
        texts: Every distinct piece of IR, which all else refers to by its position.
        changes: For each box, the passes that changed it, each with the texts that it then had.
        passes: The names of all that ran.
    """

    def __init__(self, drawing: Drawing) -> None:
        self._drawing = drawing
        self.texts: dict[str, int] = {}
        self.changes: list[list[tuple[int, list[int]]]] = [[] for _ in drawing.boxes]
        self.passes: list[str] = []
        self._lines: dict[Call, int] = {}

    def observe(self, name: str, module: Module) -> None:
        """Notes the result of a pass."""
        forms: defaultdict[int, dict[int, None]] = defaultdict(dict)
        for call, text in self._shown_calls(module):
            for box in self._drawing.boxes_of(call.span):
                forms[box][text] = None
        for box, changes in enumerate(self.changes):
            if not changes or set(changes[-1][1]) != set(forms[box]):
                changes.append((len(self.passes), list(forms[box])))
        self.passes.append(name)

    def intern(self, text: str) -> int:
        """The position of `text` among the texts."""
        return self.texts.setdefault(text, len(self.texts))

    def _shown_calls(self, module: Module) -> Iterator[tuple[Call, int]]:
        """An operator's call is shown as one line, and a function's as the function."""
        # Most calls outlive a pass. Those that did not are let go, along with their weights.
        earlier, self._lines = self._lines, {}
        callees: dict[str, int] = {}
        for own, function in module.definitions:
            # A kernel is shared by many nodes, so it is each call that says which.
            is_graph = isinstance(function, Function) and not function.fused
            for call in post_order(function.body) if is_graph or own == MAIN else ():
                if not isinstance(call, Call) or call.span is None:
                    continue
                if isinstance(call.op, GlobalVar):
                    if (callee := call.op.name) not in callees:
                        callees[callee] = self.intern(show_functions(((callee, module[callee]),)))
                    yield call, callees[callee]
                elif not (isinstance(function, LoopFunction) or isinstance(call.type, ScalarType)):
                    line = earlier[call] if call in earlier else self.intern(_one_line(call))
                    self._lines[call] = line
                    yield call, line


def _one_line(call: Call) -> str:
    def operand(value: Expr) -> str:
        if isinstance(value.type, ScalarType):
            return show(value)
        label = "const " if isinstance(value, Constant) else ""
        return (f"{value.name}: " if isinstance(value, Var) else label) + show(value.type)

    attrs = "" if call.attrs is None else show(call.attrs).partition("(")[2].removesuffix(")")
    parts = filter(None, (*map(operand, call.args), attrs))
    return f"{call.op.name}({', '.join(parts)}) -> {show(call.type)}"
