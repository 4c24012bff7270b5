"""Running a node's converter, and settling the open sizes of what it gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeGuard

from ferrule.core import StructuralKey, structural_equal
from ferrule.errors import FerruleError
from ferrule.frontend.onnx.building.containers.values import Value, mapped, tensors_in
from ferrule.frontend.onnx.building.derived_sizes import named
from ferrule.frontend.onnx.building.facts import assume_natural
from ferrule.frontend.onnx.building.symbolic import evaluated, evaluator
from ferrule.frontend.onnx.building.ties import ties, with_resolved_sizes
from ferrule.frontend.onnx.reading.limits import check_tensor
from ferrule.ir import Call, Dim, Expr, NodeSpan
from ferrule.ops.creation import Scalars
from ferrule.ops.views import restate
from ferrule.rewrite.source_info import subgraph

Inputs = Sequence[Value | None]


def node_results(
    convert: Callable[[Inputs], Sequence[Value]], inputs: Inputs, span: NodeSpan, *, can_retry: bool
) -> list[Value]:
    """The values of a node's outputs, under the ties that it relies on.

    With `can_retry`, a converter that fails on its inputs' sizes gets them again with all tied.
    """
    given = tensors_in(inputs)
    loose = ties().loose(tuple(x.attrs if _holds_sizes(x) else x.type for x in given))
    worked_out = set[Expr]()  # By the converter itself, so they are this node's all the same.
    try:
        with evaluator().noting_new(worked_out):
            results = convert(inputs)
    except FerruleError:
        if not (loose and can_retry):
            raise
        ties().make(loose)
        results = convert([None if x is None else mapped(x, with_resolved_sizes) for x in inputs])
    tensors = tensors_in(results)
    for result in tensors:
        check_tensor(span, result.dtype, result.shape)
    if loose:
        new = subgraph(tensors, lambda x: evaluator().has_seen(x) and x not in worked_out)
        ties().meet_requirements([call for call in new if isinstance(call, Call)], loose)
    known = {StructuralKey(size) for x in given for size in x.shape if isinstance(size, Expr)}
    return [mapped(y, lambda x: evaluated(_with_short_sizes(evaluated(x), known))) for y in results]


def _holds_sizes(value: Expr) -> TypeGuard[Call]:
    return isinstance(value, Call) and isinstance(value.attrs, Scalars)


def _with_short_sizes(result: Expr, known: set[StructuralKey]) -> Expr:
    """Names what a converter or a type rule has let grow, and notes what new sizes imply."""

    def short(size: Dim) -> Dim:
        if isinstance(size, int) or StructuralKey(size) in known:
            return size
        assume_natural(size)
        return named(size)

    result = with_resolved_sizes(result)
    shape = tuple(map(short, result.shape))
    return result if structural_equal(shape, result.shape) else restate(result, shape)
