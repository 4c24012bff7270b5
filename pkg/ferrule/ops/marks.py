"""The marks on the edges where values enter and leave a backend's region."""

from __future__ import annotations

from ferrule.ir import Array, Expr, Tuple, TupleType, Type, unpack
from ferrule.ops.machinery.declaration import Operator, operator

FERRULE = "ferrule"
"""In place of a backend's name: the calls that Ferrule compiles itself."""


class Mark(Operator):
    """Gives its argument unchanged.

    Attributes:
        backend: Whose region this is an edge of.
        region: Marks with one backend and number are of one region, though nothing connects them.
    """

    backend: str
    region: int | None = None

    def infer(self, x: Expr) -> Type:
        return x.type

    def evaluate(self, x: Array) -> Array:
        return x


@operator("compiler_begin")
class Begin(Mark):
    """An edge into a region."""


@operator("compiler_end")
class End(Mark):
    """An edge out of a region."""


def _marked(value: Expr, mark: Mark) -> Expr:
    if isinstance(value.type, TupleType):
        return Tuple(tuple(_marked(item, mark) for item in unpack(value)))
    return mark(value)


def compiler_begin(value: Expr, backend: str) -> Expr:
    """`value`, as an input of a region of `backend`. A tuple is marked item by item."""
    return _marked(value, Begin(backend))


def compiler_end(value: Expr, backend: str) -> Expr:
    """`value`, as an output of a region of `backend`. A tuple is marked item by item."""
    return _marked(value, End(backend))
