"""How much work a kernel does, for a profiler to set its time against."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.arith import simplify, size_of, smaller
from ferrule.ir import Buffer, Call, Dim, Expr, Function, LoopFunction, unpack
from ferrule.ops.machinery.attributes import ELEMENT, FLOPS
from ferrule.passes.analysis.dataflow import attribute, flops, tensor_calls, uses_of
from ferrule.passes.grouping.fusion_plan import has_kernel


def kernel_cost(kernel: Function | LoopFunction) -> tuple[Dim, Dim]:
    """A kernel's FLOPs, if they can be counted, and the bytes that it must touch."""
    if isinstance(kernel, LoopFunction):
        return 0, simplify(sum(_bytes(p) for p in kernel.params if isinstance(p, Buffer)))
    uses = uses_of(kernel.body)

    def read(param: Expr) -> Dim:
        """A gather or a slice may take only a little of a large tensor."""
        users = [user for user, _ in uses.get(param, ())]
        if not all(attribute(user, ELEMENT) for user in users):
            return _bytes(param)
        return smaller(_bytes(param), sum(size_of(u.shape) for u in users) * param.dtype.bytes)

    touched = sum(map(read, kernel.params)) + sum(map(_bytes, unpack(kernel.body)))
    return _arithmetic(tensor_calls(kernel.body)), simplify(touched)


def _arithmetic(calls: Sequence[Call]) -> Dim:
    """A softmax has no count, and that of the work fused around it would pass for the whole."""
    anchors = list(filter(has_kernel, calls))
    if anchors and not any(attribute(anchor, FLOPS) for anchor in anchors):
        return 0
    return simplify(sum(map(flops, calls)))


def _bytes(value: Expr) -> Dim:
    return size_of((*value.shape, value.dtype.bytes))
