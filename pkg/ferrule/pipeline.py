"""The order of the passes, and the reason for it."""

from __future__ import annotations

from collections.abc import Sequence

from ferrule.backends import Backend
from ferrule.ir import Module
from ferrule.passes.graph.affine import fold_scales
from ferrule.passes.graph.attention import recover_attention
from ferrule.passes.graph.attribution import mark_supporting_calls
from ferrule.passes.graph.expand import decompose_composites, select_kernels, spell_out_quantization
from ferrule.passes.graph.layout import choose_layouts
from ferrule.passes.graph.narrow import widen_narrow_arithmetic
from ferrule.passes.graph.recovery import recover_composites
from ferrule.passes.graph.redundancy import eliminate_common_subexpressions, eliminate_dead_code
from ferrule.passes.graph.requirements import collect_requirements
from ferrule.passes.graph.simplify import simplify_graph
from ferrule.passes.graph.typical import guess_sizes
from ferrule.passes.grouping.fusion import fuse
from ferrule.passes.grouping.sharing import share_kernels
from ferrule.passes.loop.dependence import check_dependences
from ferrule.passes.loop.division import use_plain_division
from ferrule.passes.loop.in_place import overwrite_inputs
from ferrule.passes.loop.intrinsics import lower_intrinsics
from ferrule.passes.loop.memory import plan_bounded_memory, plan_memory
from ferrule.passes.loop.narrow import store_narrow_as_bits
from ferrule.passes.loop.sequence import sequence_expressions
from ferrule.passes.loop.short_indices import shorten_indices
from ferrule.passes.loop.standalone import drop_tracing, with_workers
from ferrule.passes.loop.vectorization import vectorize
from ferrule.passes.loop.widening import widen_in_memory
from ferrule.passes.lower.graphs import lower_graphs
from ferrule.passes.lower.kernels import lower_kernels
from ferrule.passes.partition.flow import offloading, partitioning
from ferrule.passes.partition.placement import has_marks
from ferrule.passes.partition.steps import is_partitioned
from ferrule.passes.quantization.fixed_point import requantize_in_integers
from ferrule.passes.quantization.legacy import recover_quantization
from ferrule.passes.quantization.quantized import fuse_requantization, multiply_as_integers
from ferrule.passes.quantization.weights import narrow_weights, select_lookups, widen_weights
from ferrule.passes.verification import verify
from ferrule.rewrite import Pass, PassContext

_CHECKS: tuple[Pass, ...] = (
    eliminate_dead_code,
    verify,
    # Only the user's loops exist yet. Those of the user's operators are checked as they are made.
    check_dependences,
    # First, while every call of the source is there to say what it needs of the open sizes.
    collect_requirements,
    # Before any two calls are merged, and again after the passes that make new views.
    mark_supporting_calls,
)
_SIMPLIFICATION: tuple[Pass, ...] = (
    # Before anything is folded, which would turn an older module's quantised weights into floats.
    recover_quantization,
    simplify_graph,
)
_RECOVERY: tuple[Pass, ...] = (
    # Patterns are matched by identity, so equal values must be one before they are looked for.
    eliminate_common_subexpressions,
    recover_composites,
    recover_attention,
)
_CLEANUP = (*_SIMPLIFICATION, *_RECOVERY)
# Backends take their regions here, while the graph has its source's layout, dtypes and weights.
_LOWERING: tuple[Pass, ...] = (
    # While composites are whole, so that each is rounded once, and before recovery, which then sees
    # no casts inside its patterns.
    widen_narrow_arithmetic,
    *_SIMPLIFICATION,
    multiply_as_integers,
    # From here on, rules can take a convolution's weights, or a mask, to be a constant.
    widen_weights,
    *_RECOVERY,
    # Before scales are folded, which would leave no weight exact in 16 bits.
    narrow_weights,
    # Batch norm becomes a scale and a shift, which then fold like any others.
    decompose_composites,
    fold_scales,
    # After folding, which leaves one scale and one shift for a quantisation to absorb.
    requantize_in_integers,
    fuse_requantization,
    # Before kernels are selected, as the tuned convolutions are all channels last.
    choose_layouts,
    mark_supporting_calls,
    simplify_graph,
    # The cost models below need a number for each open size.
    guess_sizes,
    # Constant weights are packed here, to suit the kernel that is chosen.
    select_kernels,
    # After the products, whose panels a tied table is read from.
    select_lookups,
    spell_out_quantization,
    mark_supporting_calls,
    eliminate_common_subexpressions,
    fuse,
    share_kernels,
    # While kernels are still graphs, whose arithmetic can be counted for the profiler.
    lower_graphs,
    lower_kernels,
)
# Only loop functions are left.
_LOOPS: tuple[Pass, ...] = (
    # Before vectors are made, as C has vectors only of the dtypes that it knows.
    store_narrow_as_bits,
    # Intrinsics expand after widening, so that a polynomial is built once, on vectors, and not
    # analysed lane by lane.
    vectorize,
    widen_in_memory,
    lower_intrinsics,
)
# These give up the normal form that the simplifier reads, for one that suits C.
_SPELLING: tuple[Pass, ...] = (use_plain_division, sequence_expressions)

BY_FUNCTION: tuple[Pass, ...] = (lower_kernels, *_LOOPS, plan_memory, *_SPELLING)
"""The last passes of a library. They need only the signature of a function's callees."""

OPTIONAL = (
    "recover_quantization",
    "multiply_as_integers",
    "narrow_weights",
    "simplify_graph",
    "eliminate_common_subexpressions",
    "recover_composites",
    "recover_attention",
    "fold_scales",
    "requantize_in_integers",
    "fuse_requantization",
    "choose_layouts",
    "guess_sizes",
    "select_kernels",
    "select_lookups",
    "share_kernels",
)
"""The passes that are there only for speed. Disabling them all gives the unoptimised build."""


def for_library(module: Module, backends: Sequence[str | Backend] = ()) -> tuple[Pass, ...]:
    """The passes that make `module` ready for the C of a library."""
    return (*_to_loops(module, backends), *_LOOPS, plan_memory, *_SPELLING)


def to_kernels(module: Module, backends: Sequence[str | Backend] = ()) -> tuple[Pass, ...]:
    """The passes before `BY_FUNCTION`.

    They leave fused functions, and loop functions that call those.
    """
    return for_library(module, backends)[: -len(BY_FUNCTION)]


def for_export(
    module: Module, backends: Sequence[str | Backend], *, threads: int, heap: bool
) -> tuple[Pass, ...]:
    """The passes that make `module` ready for C that stands alone."""
    # Once for the loops, and again for the sizes that planning gives each thread's scratch.
    fix_workers = with_workers(threads)
    return (
        *_to_loops(module, backends),
        drop_tracing,
        # While each kernel still stores its result by scalars, whose indices are easily compared.
        overwrite_inputs,
        fix_workers,
        *_LOOPS,
        memory_planner(heap=heap),
        fix_workers,
        *_SPELLING,
        shorten_indices,
    )


def memory_planner(*, heap: bool) -> Pass:
    """The pass that places an export's buffers, with or without a heap for late sizes."""
    return plan_memory if heap else plan_bounded_memory


def partition(module: Module, backends: Sequence[str | Backend]) -> Module:
    """Cleans a module up, and moves what `backends` accept into functions tagged as theirs.

    Args:
        module: Any `compiler_begin` and `compiler_end` marks that it has are obeyed.
        backends: Names or objects, in order of preference.
    """
    return PassContext.current().run(module, _to_regions(module, backends))


def _to_regions(module: Module, backends: Sequence[str | Backend]) -> tuple[Pass, ...]:
    # Marks are about the graph as it was written, so nothing is rewritten while there are any.
    return (*_CHECKS, *(() if has_marks(module) else _CLEANUP), *partitioning(backends))


def _to_loops(module: Module, backends: Sequence[str | Backend]) -> tuple[Pass, ...]:
    if not (backends or has_marks(module) or is_partitioned(module)):
        return (*_CHECKS, *_LOWERING)
    return (*_to_regions(module, backends), offloading(backends), *_LOWERING)
