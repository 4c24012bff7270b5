"""Checking which kernel calls a model's nodes are charged to."""

from collections import defaultdict

from ferrule import ir, pipeline
from ferrule.ir.spans import SupportSpan
from ferrule.passes.analysis.dataflow import tensor_calls
from ferrule.passes.grouping.fusion_plan import has_kernel
from ferrule.rewrite import PassContext
from support.targets import NATIVE

HEAVY = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Softmax"}


def assert_spans_are_true(module):
    """Every call has a node, and each heavy node is in one call, which has a kernel to compute it.

    A copy that only pads or transposes for one such node may name it too.
    """
    steps = pipeline.to_kernels(module)
    names = [step.__name__ for step in steps]
    fused = PassContext(NATIVE).run(module, steps[: names.index("lower_graphs")])
    for name, graph in fused.definitions:
        calls = [] if graph.fused else tensor_calls(graph.body)
        claims = defaultdict(list)
        for call in (call for call in calls if isinstance(call.op, ir.GlobalVar)):
            assert call.span or name != "main", call.op.name
            heavy = [node for node in call.span or () if node.op_type in HEAVY]
            kernels = list(filter(has_kernel, tensor_calls(fused[call.op.name].body)))
            is_attention = any("attention" in kernel.op.name for kernel in kernels)
            if isinstance(call.span, SupportSpan):
                assert len(heavy) <= 3, (call.op.name, heavy)
            else:
                assert len(heavy) <= (3 if is_attention else len(kernels)), (call.op.name, heavy)
                for node in heavy:
                    claims[node].append(call)
        assert not [node for node, own in claims.items() if len(own) > most_calls(node, own)]


def most_calls(node, calls):
    if node.op_type == "Softmax":
        return 3  # Down columns, it finds its maxima, its sums and its quotients in turn.
    if node.op_type == "ConvTranspose":  # A depthwise one has a kernel for each phase.
        return max(len({call.op.name for call in calls if "depthwise" in call.op.name}), 1)
    # A pointwise convolution of a concatenation takes an enlarged part apart, while that is small.
    is_pointwise = all(call.op.name.startswith("conv1x1") for call in calls)
    return 2 if is_pointwise and len({ir.show(call.type) for call in calls}) == 2 else 1
