"""The graph level: pure functions whose bodies are DAGs of tensor values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from ferrule.core import Node, field, post_order
from ferrule.errors import IRError
from ferrule.ir.constants import PoolEntry
from ferrule.ir.dtypes import Array, DType
from ferrule.ir.expr import Expr, Symbol, Var
from ferrule.ir.loop import Check
from ferrule.ir.spans import Span, caller_span, current_span
from ferrule.ir.types import Dim, TensorType, TupleType, Type


class Constant(Expr):
    """A tensor from the constant pool.

    Attributes:
        data: Its entry in the pool.
        span: Where it came from. Equality ignores it.
    """

    data: PoolEntry
    span: Span | None = field(compare=False, default_factory=current_span, kw_only=True)
    type: TensorType = field(init=False, derive=lambda node: node.data.type)

    @property
    def array(self) -> Array:
        """The data, read-only."""
        return self.data.array


def constant(data: npt.ArrayLike, dtype: DType | None = None, *, copy: bool = True) -> Constant:
    """A tensor that holds `data`. Without `copy`, the caller promises never to change it."""
    return Constant(PoolEntry.of(np.asarray(data, dtype.numpy) if dtype else data, copy=copy))


def tensor(name: str, dtype: DType, shape: Sequence[Dim]) -> Var:
    """A new tensor variable, to be a function's parameter."""
    return Var(name, TensorType(dtype, tuple(shape)))


class Tuple(Expr):
    """Several values as one.

    Attributes:
        items: The values.
    """

    items: tuple[Expr, ...]
    type: TupleType = field(
        init=False, derive=lambda node: TupleType(tuple(item.type for item in node.items))
    )


def _item_type(node: TupleItem) -> Type:
    whole = node.source.type
    if not isinstance(whole, TupleType):
        raise IRError("only a tuple has items")
    if not 0 <= node.position < len(whole.fields):
        raise IRError(f"a tuple of {len(whole.fields)} has no item {node.position}")
    return whole.fields[node.position]


class TupleItem(Expr):
    """One value of a tuple.

    Attributes:
        source: The value that is a tuple.
        position: Which of its items this is, from 0.
    """

    source: Expr
    position: int
    type: Type = field(init=False, derive=_item_type)


def unpack(value: Expr) -> tuple[Expr, ...]:
    """The items of a value that is a tuple.

    Any other value gives a Python tuple of itself alone.
    """
    if isinstance(value, Tuple):
        return value.items
    if isinstance(value.type, TupleType):
        return tuple(TupleItem(value, position) for position in range(len(value.type.fields)))
    return (value,)


def pack(values: Sequence[Expr]) -> Expr:
    """The inverse of `unpack`: a `Tuple` of the values or, if there is only one, that value."""
    return values[0] if len(values) == 1 else Tuple(tuple(values))


class Function(Node, scope=True):
    """A pure function of tensors. A call passes `symbols` and then `params`.

    Attributes:
        symbols: The open sizes that its types may mention.
        params: Its inputs.
        body: Its result, which is a flat tuple when there are several.
        requires: Conditions on the symbols, without which the body has no meaning.
        fused: Whether the body is to become a single kernel.
        result_names: What the user calls the results.
        backend: The outside backend that computes it. Ferrule's passes leave such a function alone.
        composite: The name of the backend's pattern that it is a match of. A backend's function
            with no such name is a whole region.
    """

    symbols: tuple[Symbol, ...] = field(binds=True)
    params: tuple[Var, ...] = field(binds=True)
    body: Expr
    requires: tuple[Check, ...] = ()
    fused: bool = False
    result_names: tuple[str, ...] = field(compare=False, default=())
    backend: str | None = None
    composite: str | None = None

    def __post_init__(self) -> None:
        body: object = self.body
        if type(self.symbols) is not tuple or type(self.params) is not tuple:
            raise IRError(f"a function's symbols and params are tuples (at {caller_span()})")
        if not isinstance(body, Expr):
            hint = "; join several with `ir.pack`" if isinstance(body, tuple | list) else ""
            raise IRError(
                f"a function's body is one expression, not a {type(body).__name__}{hint} "
                f"(at {caller_span()})"
            )


def function(params: Sequence[Var], body: Expr, result_names: Sequence[str] = ()) -> Function:
    """The function from `params` to `body`, over the symbols in the parameters' shapes."""
    found = post_order(tuple(param.type for param in params))
    symbols = tuple(node for node in found if isinstance(node, Symbol))
    return Function(symbols, tuple(params), body, result_names=tuple(result_names))
