"""All that the page shows, as data for JSON."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.syntax import fitted
from ferrule.ir import MAIN, Call, CUnit, LoopFunction, Node, post_order
from ferrule.ir.machine import TRACE
from ferrule.ir.spans import SupportSpan
from ferrule.passes.loop.occupancy import ArenaBlock, arena_blocks, fullest, timeline
from ferrule.runtime import KernelProfile, Model
from ferrule.tools.explorer.drawing import Drawing
from ferrule.tools.explorer.recording import Recording
from ferrule.tools.limits import Limits

_Record = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Measurement:
    """A profile of `model`, which was taken at `sizes` of its open dimensions."""

    model: Model
    kernels: Sequence[KernelProfile]
    limits: Limits
    sizes: Mapping[str, int]


def facts(drawing: Drawing, recording: Recording, measured: Measurement) -> _Record:
    """All the data that the page shows.

    Nodes, calls, passes and texts refer to each other by position.
    """
    linkage, history = Linkage.of(recording.final, Weights.LINKED), recording.history
    sources = {name: list(map(history.intern, texts)) for name, texts in _sources(linkage)}
    calls = []
    for trace, kernel in zip(linkage.steps, measured.kernels, strict=True):
        boxes = drawing.boxes_of(trace.span)
        calls.append(
            {
                "kernel": kernel.kernel,
                "trips": kernel.calls,
                "seconds": kernel.seconds,
                "flops": kernel.flops,
                "bytes": kernel.bytes,
                "ofLimit": measured.limits.share(kernel),
                "nodes": boxes,
                "main": recording.main_box(boxes),
                "onlyServes": isinstance(trace.span, SupportSpan),
                "backend": recording.regions.get(kernel.kernel),
                "sources": sources.get(kernel.kernel, []),
            }
        )
    return {
        "nodes": [
            vars(box) | {"changes": history.changes[at], "refusals": list(recording.refusals[at])}
            for at, box in enumerate(drawing.boxes)
        ],
        "calls": calls,
        "tensors": list(_tensors(drawing, recording, measured)),
        "passes": history.passes,
        "texts": list(history.texts),
        "weightBytes": sum(data.array.nbytes for data in linkage.offsets),
        "usesHeap": linkage.heap_blocks > 0,
        "target": measured.model.manifest.target,
        "threads": measured.model.threads,
        "limits": vars(measured.limits),
        "sizes": list(measured.sizes.items()),
    }


def _sources(linkage: Linkage) -> Iterator[tuple[str, list[str]]]:
    """The C of each kernel, and then any outside C that it calls."""
    for name, routine in linkage.routines.items():
        if name != MAIN:
            # The page links the nodes of one call, in place of the comment with those of them all.
            writer = FunctionWriter(linkage, dataclasses.replace(routine, callers=[]), Needs())
            outside = (n.source for n in post_order(routine.function) if isinstance(n, CUnit))
            yield name, ["\n".join(fitted(writer.definition())), *dict.fromkeys(outside)]


def _tensors(drawing: Drawing, recording: Recording, measured: Measurement) -> Iterator[_Record]:
    """What lies in the arena, each with the first and the last kernel call that it is alive for."""
    module, calls = recording.unplanned, len(measured.kernels)
    main = module[MAIN]
    assert isinstance(main, LoopFunction)
    # Each call is followed by its trace, and the traces of `main` are numbered last.
    traces = [sum(map(_is_trace, post_order(statement))) for statement in timeline(main.body)]
    next_call = list(itertools.accumulate(traces, initial=calls - sum(traces)))

    def record(block: ArenaBlock) -> _Record:
        first = min(next_call[block.first], calls - 1)
        after_trace = min(block.last + 2, len(traces))
        return {
            "name": block.name,
            "node": recording.main_box(drawing.boxes_of(block.span)),
            "offset": block.offset,
            "size": block.size,
            "first": first,
            "last": max(first, next_call[after_trace] - 1),
            "atPeak": block in peak,
        }

    blocks = arena_blocks(module, measured.sizes, measured.model.threads)
    peak = set(fullest(blocks))
    return (record(block) for block in blocks if block.size)


def _is_trace(node: Node) -> bool:
    return isinstance(node, Call) and node.op is TRACE
