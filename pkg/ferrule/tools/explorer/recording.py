"""What the explorer keeps of the passes' run for one target."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from ferrule.arith import estimate
from ferrule.ir import ELEMENTWISE, Call, Function, Module
from ferrule.ops.machinery.attributes import ELEMENT, FLOPS
from ferrule.passes.analysis.dataflow import attribute, flops, tensor_calls
from ferrule.passes.loop.memory import plan_memory
from ferrule.passes.partition import partition_regions, region_functions
from ferrule.passes.partition.reporting import declined_calls
from ferrule.tools.explorer.drawing import Drawing
from ferrule.tools.explorer.history import History


class Recording:
    """An observer of passes.

    Attributes:
        final: The module that C was written from.
        unplanned: The module just before its memory was planned.
        regions: The backend of each function that is offloaded.
        refusals: For a box, each operator of it that a backend declined, the backend, and why.
    """

    def __init__(self, drawing: Drawing, backends: Sequence[str]) -> None:
        self._drawing, self._backends = drawing, backends
        self.history = History(drawing)
        self.final = self.unplanned = Module.of()
        self.regions: dict[str, str | None] = {}
        self.refusals: defaultdict[int, dict[tuple[str, str, str], None]] = defaultdict(dict)
        self._arithmetic = Counter[int]()
        self._ranks = Counter[int]()

    def observe(self, name: str, module: Module) -> None:
        """Notes the result of a pass."""
        if not self.history.passes:
            self._weigh_boxes(module)
        elif name == partition_regions.__name__:
            self._note_partition(module)
        elif name == plan_memory.__name__:
            self.unplanned = self.final
        self.history.observe(name, module)
        self.final = module

    def main_box(self, boxes: Sequence[int]) -> int | None:
        """The box that a kernel call's time is charged to.

        That is the box with the most arithmetic among those of the highest `_rank`, so that a Gelu
        never outweighs the MatMul that it follows.
        """
        return max(boxes, key=lambda box: (self._ranks[box], self._arithmetic[box]), default=None)

    def _weigh_boxes(self, module: Module) -> None:
        graphs = (f for f in module.functions.values() if isinstance(f, Function))
        for call in (call for graph in graphs for call in tensor_calls(graph.body)):
            for box in self._drawing.boxes_of(call.span):
                self._arithmetic[box] += estimate(flops(call))
                self._ranks[box] = max(self._ranks[box], _rank(call))

    def _note_partition(self, module: Module) -> None:
        self.regions = {name: region.backend for name, region in region_functions(module).items()}
        for call, reasons in declined_calls(module, self._backends):
            for box in self._drawing.boxes_of(call.span):
                for backend, reason in reasons.items():
                    self.refusals[box][call.op.name, backend, reason] = None


def _rank(call: Call) -> int:
    """Products and reductions come first, then such as softmax, then work on single elements."""
    if attribute(call, FLOPS):
        return 2
    return 0 if attribute(call, ELEMENTWISE) or attribute(call, ELEMENT) else 1
