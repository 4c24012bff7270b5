"""Watching a compile, and writing all that was seen into the page."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.syntax import fitted
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.ir import MAIN, Call, GlobalVar, Module, post_order
from ferrule.passes import PassContext
from ferrule.passes.loop.memory import plan_memory
from ferrule.passes.loop.occupancy import tenants
from ferrule.passes.partition import region_functions
from ferrule.runtime import KernelProfile
from ferrule.tools.explorer.drawing import Drawing
from ferrule.tools.explorer.history import History
from ferrule.tools.limits import Limits


class Explorer:
    """Compile the model under `watching`, and then ask for the `page`."""

    def __init__(self, source: OnnxSource) -> None:
        file = OnnxFile.read(source)
        self._name, self._drawing = file.name, Drawing(file.model.graph)
        self._history = History(self._drawing)
        self._latest = self._unplanned = Module.of()
        self._regions: list[dict[str, object]] = []

    def watching(self) -> PassContext:
        """The current context, with this as one more observer."""
        context = PassContext.current()
        observers = (*context.observers, self._history.observe, self._observe)
        return dataclasses.replace(context, spans=True, observers=observers)

    def _observe(self, name: str, module: Module) -> None:
        if name == plan_memory.__name__:
            self._unplanned = self._latest
        if regions := region_functions(module):
            calls = (node for node in post_order(module) if isinstance(node, Call))
            self._regions = [
                {
                    "name": call.op.name,
                    "backend": regions[call.op.name].backend,
                    "boxes": self._drawing.boxes_of(call.span),
                }
                for call in calls
                if isinstance(call.op, GlobalVar) and call.op.name in regions
            ]
        self._latest = module

    def page(
        self,
        kernels: Sequence[KernelProfile],
        limits: Limits,
        sizes: Mapping[str, int],
        threads: int,
    ) -> str:
        """The HTML, given a profile that was taken at `sizes` of the open dimensions."""
        linkage, boxes_of = Linkage.of(self._latest, Weights.LINKED), self._drawing.boxes_of
        code = {
            name: self._history.intern(
                "\n".join(fitted(FunctionWriter(linkage, routine, Needs()).definition()))
            )
            for name, routine in linkage.routines.items()
            if name != MAIN
        }
        data = {
            "boxes": [vars(box) for box in self._drawing.boxes],
            "passes": self._history.passes,
            "changes": self._history.changes,
            "texts": list(self._history.texts),
            "kernels": [
                vars(kernel)
                | {
                    "boxes": boxes_of(call.span),
                    "code": code.get(kernel.kernel, self._history.intern("")),
                    "share": limits.share(kernel),
                }
                for call, kernel in zip(linkage.steps, kernels, strict=True)
            ],
            "arena": [
                vars(tenant) | {"span": None, "boxes": boxes_of(tenant.span)}
                for tenant in tenants(self._unplanned, sizes, threads)
            ],
            "regions": self._regions,
            "limits": vars(limits),
            "threads": threads,
            "sizes": sizes,
        }
        folder = resources.files("ferrule") / "tools" / "explorer"
        template, style, script = (
            (folder / name).read_text("utf-8") for name in ("page.html", "page.css", "page.js")
        )
        page: jinja2.Template = jinja2.Template(template, autoescape=True)
        return page.render(name=self._name, data=data, style=style, script=script)
