"""Replacing operators by what their attributes say that they are made of."""

from __future__ import annotations

from ferrule.ir import Call, Expr, Function, Module
from ferrule.ops.machinery.attributes import DECOMPOSE, IMPLEMENT, SPELL_OUT
from ferrule.ops.machinery.folding import fold_through_views, widens
from ferrule.passes.analysis.dataflow import attribute, tensor_calls
from ferrule.passes.graph.pointwise import POINTWISE_RULES
from ferrule.passes.graph.simplify import SIMPLIFICATIONS, fold_any
from ferrule.rewrite import PassContext, rewrite, rule


@rule(Call)
def _decompose(call: Call) -> Expr | None:
    decompose = attribute(call, DECOMPOSE)
    return decompose(call) if decompose else None


@rule(Call)
def _implement(call: Call) -> Expr | None:
    implement = attribute(call, IMPLEMENT)
    result = implement(call, PassContext.current().target) if implement else None
    if not isinstance(result, Call):
        return result
    # Weights are transposed, reshaped and packed. Folding each step would copy them three times.
    packed = [fold_through_views(x) if isinstance(x, Call) else None for x in result.args]
    args = tuple(old if new is None else new for old, new in zip(result.args, packed, strict=True))
    return result if args == result.args else result.replace(args=args)


@rule(Call)
def _spell_out(call: Call) -> Expr | None:
    spell_out = attribute(call, SPELL_OUT)
    return spell_out(call) if spell_out else None


def decompose_composites(module: Module) -> Module:
    """Breaks up the operators that have no lowering of their own, such as batch norm."""
    return module.map(Function, lambda function: rewrite(function, (_decompose, *SIMPLIFICATIONS)))


def select_kernels(module: Module) -> Module:
    """Picks each call's algorithm and tile for the target, and packs constant weights to suit."""
    rules = (*SIMPLIFICATIONS, *POINTWISE_RULES, _implement)
    return module.map(Function, lambda function: rewrite(function, rules))


def spell_out_quantization(module: Module) -> Module:
    """Removes the quantisation that no kernel took: it is folded, or else written as arithmetic."""

    def run(function: Function) -> Function:
        if not any(widens(c) or attribute(c, SPELL_OUT) for c in tensor_calls(function.body)):
            return function
        return rewrite(function, (fold_any, _spell_out, *SIMPLIFICATIONS))

    return module.map(Function, run)
