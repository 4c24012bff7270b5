"""Keeping weights narrow where a kernel can read them so, and widening them where none can."""

from __future__ import annotations

from ferrule.ir import Call, Constant, Expr, Function, Module, cast, constant, f32
from ferrule.kernels.functions.narrow import quick_halves
from ferrule.ops.indexing import Gather
from ferrule.ops.machinery.attributes import READS_NARROW
from ferrule.ops.machinery.declaration import with_item
from ferrule.ops.machinery.folding import value_of
from ferrule.ops.machinery.weights import is_narrow_weight, weight_array
from ferrule.ops.tuned.encoded import narrowest
from ferrule.ops.tuned.tables import look_up
from ferrule.passes.analysis.dataflow import attribute, tensor_calls
from ferrule.passes.graph.simplify import SIMPLIFICATIONS
from ferrule.rewrite import PassContext, rewrite, rule


def widen_weights(module: Module) -> Module:
    """Folds each narrow weight for the operators that can only read it wide."""
    return module.map(Function, lambda function: rewrite(function, (*SIMPLIFICATIONS, _widen)))


@rule(Call)
def _widen(call: Call) -> Expr | None:
    narrow = [position for position, arg in enumerate(call.args) if is_narrow_weight(arg)]
    if not narrow or is_narrow_weight(call):
        return None
    # A call on constants alone is to be folded, whatever its kernel could read.
    if len(narrow) + sum(value_of(arg) is not None for arg in call.args) < len(call.args):
        narrow = [position for position in narrow if position != attribute(call, READS_NARROW)]
    args = list(call.args)
    for position in narrow:
        args[position] = constant(weight_array(args[position]), copy=False)
    return call.replace(args=tuple(args)) if narrow else None


def narrow_weights(module: Module) -> Module:
    """Stores a large `f32` matrix in 16 bits, if that loses nothing. No result changes a bit."""
    return module.map(Function, lambda function: rewrite(function, (_narrow,)))


@rule(Call)
def _narrow(call: Call) -> Expr | None:
    position, target = attribute(call, READS_NARROW), PassContext.current().target
    if position is None or not isinstance(weight := call.args[position], Constant):
        return None
    # What fits the first cache is not bound by memory.
    if weight.dtype is not f32 or weight.rank != 2 or weight.array.nbytes <= target.l1_bytes:
        return None
    data = narrowest(weight.array, quick_halves(target))
    if data is weight.array:
        return None
    return call.replace(args=with_item(call.args, position, cast(constant(data, copy=False), f32)))


def select_lookups(module: Module) -> Module:
    """Looks rows up in a narrow table as it is, or in the panels of the product tied to it."""

    def run(function: Function) -> Function:
        calls, target = tensor_calls(function.body), PassContext.current().target
        return rewrite(function, (rule(Gather.op)(lambda call: look_up(call, calls, target)),))

    return module.map(Function, run)
