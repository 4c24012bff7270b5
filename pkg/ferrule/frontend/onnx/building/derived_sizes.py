"""Naming the sizes that are too intricate to spell out, each after the node that gives it."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ferrule.arith import simplify
from ferrule.arith.sizes import derived_size
from ferrule.arith.terms import factors_of, is_plain, is_plain_factor
from ferrule.core import StructuralKey
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.building.facts import narrowed
from ferrule.ir import Call, Dim, Expr, Literal, NodeSpan, as_expr, substitute
from ferrule.ir import elementwise as ew
from ferrule.ir.names import Namer, identifier
from ferrule.ir.sizes import DerivedSize
from ferrule.ir.spans import current_span

_LONGEST_NODE_NAME = 28


class SizeNames:
    """The derived sizes of one model. Equal expressions get the same one."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._namer = Namer(taken)
        self._sizes: dict[StructuralKey, DerivedSize] = {}

    def of(self, value: Expr) -> DerivedSize:
        """The size that stands for `value`."""
        if (key := StructuralKey(value)) not in self._sizes:
            self._sizes[key] = derived_size(self._namer.fresh(f"{_node_name()}_dim"), value)
        return self._sizes[key]


size_names = Ambient[SizeNames]("size names")


def _node_name() -> str:
    """The end of the current node's name, or else its operator and its position."""
    span = current_span()
    if not isinstance(span, NodeSpan):
        return "output"
    name = identifier(span.name or f"{span.op_type} {span.position}", span.op_type)
    tail = re.search(rf"(?<![^_])[A-Za-z]\w{{0,{_LONGEST_NODE_NAME}}}$", name)
    return tail[0] if tail else name[:_LONGEST_NODE_NAME]


def fixed_choices(size: Dim | None) -> list[int]:
    """The numbers among the arms of a size that is a choice, such as -1 in `where(c, -1, n)`."""
    match size.definition if isinstance(size, DerivedSize) else None:
        case Call(ew.select, (_, *arms)):
            return [int(arm.value) for arm in arms if isinstance(arm, Literal)]
    return []


def named(size: Dim) -> Dim:
    """`size` in its shortest form, with a name in place of each part that is not plain."""
    if isinstance(size, int):
        return size
    value = narrowed(size)
    names = {f: size_names().of(f) for f in factors_of(value) if not is_plain_factor(f)}
    result = simplify(substitute(value, names, Expr))
    return result if is_plain(result) else size_names().of(as_expr(result))
