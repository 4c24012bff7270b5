"""Working out small tensors at import, so that shape arithmetic becomes symbolic sizes.

A small tensor whose elements are expressions of symbols is a `Scalars`. A call that takes one is
run through its own index expression, with integers as indices, and gives another.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ferrule.arith import Analyzer, is_index
from ferrule.core import map_children, post_order
from ferrule.errors import ModelError, UnsupportedError
from ferrule.frontend.onnx.building.ambient import Ambient
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.facts import decided, holds, narrowed
from ferrule.frontend.onnx.building.late_sizes import late_sizes
from ferrule.frontend.onnx.building.refusals import RankInputError
from ferrule.ir import (
    ELEMENTWISE,
    Array,
    Call,
    Constant,
    Dim,
    Expr,
    Intrinsic,
    Literal,
    ScalarType,
    Shape,
    Symbol,
    TensorType,
    Var,
    as_expr,
    boolean,
    cast,
    i32,
    i64,
    index,
    literal,
    show,
)
from ferrule.ir import elementwise as ew
from ferrule.ir.dtypes import u64
from ferrule.ir.loop import flat_index
from ferrule.ops import Concat, Operand, Reduce, Reshape, reshape
from ferrule.ops.control import LARGEST_SIZE
from ferrule.ops.creation import Scalars
from ferrule.ops.machinery.attributes import ELEMENT
from ferrule.ops.machinery.folding import fold
from ferrule.ops.views import static
from ferrule.passes.analysis.dataflow import attribute
from ferrule.rewrite.source_info import subgraph

MOST_SYMBOLIC = 64
_MOST_FOLDED = 1024
"""The size of the largest constant that is folded at import.

Larger ones are weights, and are left for the passes, after backends have seen them.
"""

_ON_INDICES = frozenset({
    ew.add, ew.subtract, ew.multiply, ew.negate, ew.floor_divide, ew.modulo, ew.minimum, ew.maximum,
    ew.equal, ew.not_equal, ew.less, ew.less_equal, ew.select,
})  # fmt: skip
_IN_SIZES = _ON_INDICES | {
    ew.convert, ew.divide, ew.remainder, ew.absolute, ew.floor, ew.ceil, ew.trunc, ew.rint,
    ew.sqrt, ew.power, ew.exp, ew.log,
    ew.bitwise_and, ew.bitwise_or, ew.bitwise_xor, ew.bitwise_not,
}  # fmt: skip
"""The operations that an element may use. A kernel computes any tensor that needs others.

An element can end up in a size, which no pass lowers, so C must be able to spell it as it stands.
"""
_WHEN_NATURAL: dict[object, Intrinsic] = {ew.divide: ew.floor_divide, ew.remainder: ew.modulo}


class _OpaqueError(Exception):
    """An element has no expression."""


class Evaluator:
    """Replaces each new call of a graph by its value, where that is small and can be known.

    Attributes:
        pinned: The initializers that were to be parameters, but whose values had to be known.
    """

    def __init__(self) -> None:
        self._done: dict[Expr, Expr] = {}
        self._initializers: dict[Expr, Constant] = {}
        self.pinned: dict[Expr, Constant] = {}

    def __call__(self, root: Expr) -> Expr:
        """`root` with all that can be worked out replaced."""
        return _propagate(root, self._done)

    def has_seen(self, value: Expr) -> bool:
        """Whether `value` has been worked out already, as far as it can be."""
        return value in self._done

    @contextmanager
    def noting_new(self, new: set[Expr]) -> Iterator[None]:
        """Adds to `new` the values that are first seen inside a block."""
        before = len(self._done)
        try:
            yield
        finally:
            new.update(itertools.islice(reversed(self._done), len(self._done) - before))

    def parameter(self, name: str, data: Constant) -> Var:
        """A variable for an initializer, which is pinned to `data` if its value is ever needed."""
        variable = Var(name, data.type)
        self._initializers[variable] = data
        return variable

    def force(self, root: Expr) -> Expr:
        """`root` worked out, even if that pins initializers."""
        value = self(root)
        sources = _sources(value) if self._initializers else []
        if not sources or any(source not in self._initializers for source in sources):
            return value
        self.pinned.update((source, self._initializers[source]) for source in sources)
        return self.with_pinned(value)

    def with_pinned(self, root: Expr) -> Expr:
        """`root` with constants in place of the pinned initializers."""
        return _propagate(root, dict(self.pinned)) if self.pinned else root


evaluator = Ambient[Evaluator]("evaluator")


def evaluated(value: Expr) -> Expr:
    """`value` with all that can be worked out replaced."""
    return evaluator()(value)


def _propagate(root: Expr, done: dict[Expr, Expr]) -> Expr:
    for node in subgraph([root], done.__contains__):
        value = map_children(node, done.__getitem__, within=Expr)
        if isinstance(value, Call) and isinstance(value.type, TensorType):
            known = _evaluate(value)
            value = value if known is None else known
        done[node] = done[value] = value
    return done[root]


def _sources(value: Expr) -> list[Var]:
    """The tensor variables whose data `value` is computed from."""
    nodes = subgraph([value], lambda _: False)
    return [node for node in nodes if isinstance(node, Var) and isinstance(node.type, TensorType)]


def _evaluate(call: Call) -> Expr | None:
    sizes = [size for size in call.shape if isinstance(size, int)]
    if len(sizes) != call.rank or math.prod(sizes) > _MOST_FOLDED:
        return None
    if not any(isinstance(getattr(arg, "attrs", None), Scalars) for arg in call.args):
        return fold(call)
    if math.prod(sizes) > MOST_SYMBOLIC or call.dtype.is_narrow:
        return None
    analyzer = Analyzer()
    try:
        operands = [_operand(arg, analyzer) for arg in call.args]
        values = [_shortened(_element(call, at, operands)) for at in np.ndindex(*sizes)]
    except _OpaqueError:
        return None
    result = Scalars(tuple(values), call.dtype, tuple(sizes))()
    folded = fold(result)
    return result if folded is None else folded


def _shortened(element: Expr) -> Dim:
    calls = (node for node in post_order(element, within=Expr) if isinstance(node, Call))
    if any(call.op not in _IN_SIZES or call.args[-1].dtype.is_narrow for call in calls):
        raise _OpaqueError
    if is_index(element):
        return named(element)
    return decided(element) if element.dtype is boolean else narrowed(element)


def _elements(value: Expr) -> list[Expr]:
    as_index = value.dtype in (i32, i64)
    match value:
        case Constant() if value.array.size <= MOST_SYMBOLIC:
            return [
                literal(n, index if as_index else value.dtype)
                for n in value.array.reshape(-1).tolist()
            ]
        case Literal(n):
            return [literal(n, index) if as_index else value]
        case Call(attrs=Scalars(values)):
            return list(map(as_expr, values))
        case Expr(type=ScalarType()):
            return [cast(value, index) if as_index else value]
    raise _OpaqueError


def _operand(value: Expr, analyzer: Analyzer) -> Operand:
    elements = _elements(value) or [literal(0, index if value.dtype in (i32, i64) else value.dtype)]

    def read(at: Shape) -> Expr:
        offset = analyzer.dim(flat_index(value.shape, at))
        if not isinstance(offset, int):
            raise _OpaqueError
        # Only a branch that is not taken reads out of range.
        return elements[offset % len(elements)]

    return Operand(TensorType(value.dtype, value.shape), read)


def _element(call: Call, at: tuple[int, ...], operands: list[Operand]) -> Expr:
    if element := attribute(call, ELEMENT):
        return element(call, at, operands)
    if isinstance(reduction := call.attrs, Reduce):
        (x,) = operands
        cells = (
            c
            for c in np.ndindex(*static(x.shape))
            if all(
                i == j or a in reduction.axes for a, (i, j) in enumerate(zip(c, at, strict=True))
            )
        )
        monoid = reduction.reducer.monoid(x.dtype)
        values = [x[cell] for cell in cells]
        if values:
            return functools.reduce(monoid.combine, values)
    if not attribute(call, ELEMENTWISE):
        raise _OpaqueError
    args = tuple(operand.stretched(at) for operand in operands)
    if call.op is ew.convert and call.dtype is boolean:
        return args[0] if args[0].dtype is boolean else ew.not_equal(args[0], 0)
    if call.op is ew.convert:
        wide = call.dtype in (i32, i64) and not (call.dtype is i32 and isinstance(args[0], Literal))
        result = cast(args[0], index if wide else call.dtype)
        return cast(result, index) if result.dtype is i32 else result
    if args[-1].dtype is not index or call.op in _ON_INDICES:
        return call.replace(args=args)
    if call.op in _WHEN_NATURAL and all(holds(arg >= 0) for arg in args):
        return _WHEN_NATURAL[call.op](*args)
    raise _OpaqueError


def sizes_in(
    value: Expr,
    role: str,
    *,
    low: int = -LARGEST_SIZE,
    high: Dim | None = None,
    saturate: bool = False,
) -> list[Dim]:
    """The elements of an integer tensor that become sizes, or positions that sizes follow from.

    Converters take whatever this gives: numbers, expressions or, for what depends on data, new
    symbols. A run ends if one of those is below `low` or above all that `high` can be. With
    `saturate` it is instead moved to `low` or `LARGEST_SIZE`, if it is beyond either.
    """
    if not value.dtype.is_integer:
        raise ModelError(f"its {role} must be integers, got {show(value.type)}")
    if 0 in value.shape:
        return []
    value = evaluator().force(value)
    if not all(isinstance(size, int) for size in value.shape):
        raise rank_error(value, f"the length of its {role} decides a rank, so it must be fixed")
    match value:
        case Constant():
            return [int(n) for n in value.array.flat]
        case Call(attrs=Scalars(values)) if value.dtype in (i32, i64):
            return list(values)
        case Call(args=parts, attrs=Reshape() | Concat(0)):
            each = (sizes_in(x, role, low=low, high=high, saturate=saturate) for x in parts)
            return list(itertools.chain.from_iterable(each))
    length = math.prod(static(value.shape))
    if length > MOST_SYMBOLIC:
        raise UnsupportedError(f"its {role} depend on data, and are more than {MOST_SYMBOLIC}")
    signed = ew.minimum(value, i64.highest) if value.dtype is u64 else value
    vector = reshape(cast(signed, i64), (length,))
    if saturate:
        value = vector = ew.minimum(ew.maximum(vector, low), LARGEST_SIZE)
    return late_sizes().read(evaluated(vector), value, role, low, high)


def size_in(value: Expr, role: str, *, low: int = -LARGEST_SIZE, high: Dim | None = None) -> Dim:
    """`sizes_in`, for a tensor of one element."""
    sizes = sizes_in(value, role, low=low, high=high)
    if len(sizes) != 1:
        raise ModelError(f"its {role} must be one value, got {show(value.type)}")
    return sizes[0]


def axes_in(value: Expr, role: str = "axes") -> list[int]:
    """The elements of a tensor that names axes, which no build can leave open."""
    if 0 in value.shape:
        return []
    value = evaluator().force(value)
    if not isinstance(value, Constant):
        raise rank_error(value, f"its {role} must be constant")
    return [int(n) for n in value.array.flat]


def known_data(value: Expr) -> Array | None:
    """The data of a tensor, if it can be known at compile time."""
    value = evaluator().force(value)
    return value.array if isinstance(value, Constant) else None


def rank_error(value: Expr, message: str) -> RankInputError:
    """The refusal of a `value` that decides a rank, with the inputs that could be fixed."""
    sources = _sources(value)
    holds_data = any(source.rank > 1 or not source.dtype.is_integer for source in sources)
    return RankInputError(message + advice(value), [] if holds_data else [s.name for s in sources])


def advice(value: Expr) -> str:
    """What the user could fix for `value` to be known, as the end of a message."""
    if names := [repr(source.name) for source in _sources(value)]:
        return (
            f"; pass the {'inputs' if len(names) > 1 else 'input'} {', '.join(names)} in `params`"
        )
    nodes = post_order(value)
    names = list(dict.fromkeys(repr(node.name) for node in nodes if isinstance(node, Symbol)))
    return f"; fix {', '.join(names)} in `dims`" if names else ""
