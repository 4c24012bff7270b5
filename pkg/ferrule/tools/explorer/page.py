"""Watching a compile, and writing all that was seen into the page."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from importlib import resources

import jinja2

from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.ir import Module
from ferrule.passes import PassContext
from ferrule.tools.explorer.drawing import Drawing
from ferrule.tools.explorer.facts import Measurement, facts
from ferrule.tools.explorer.recording import Recording

_SCRIPTS = (
    "elements",
    "figures",
    "model",
    "address",
    "table",
    "code",
    "graph",
    "memory",
    "lists",
    "details",
    "search",
    "main",
)
"""The page's scripts. They share one scope, and each uses only those before it."""


class Explorer:
    """Compile the model for `backends` under `watching`, and then ask for the `page`."""

    def __init__(self, source: OnnxSource, backends: Sequence[str] = ()) -> None:
        file = OnnxFile.read(source)
        self._name, self._drawing, self._backends = file.name, Drawing(file.model.graph), backends
        self._recordings: dict[str, Recording] = {}

    def watching(self) -> PassContext:
        """The current context, with this as one more observer."""
        context = PassContext.current()
        observers = (*context.observers, self._observe)
        return dataclasses.replace(context, spans=True, observers=observers)

    def _observe(self, name: str, module: Module) -> None:
        # The passes run once for each target of a library, and only one of those will be timed.
        target = PassContext.current().target.name
        if target not in self._recordings:
            self._recordings[target] = Recording(self._drawing, self._backends)
        self._recordings[target].observe(name, module)

    def page(self, measured: Measurement) -> str:
        """The HTML, which needs no other file."""
        recording = self._recordings[measured.model.manifest.target]
        folder = resources.files("ferrule") / "tools" / "explorer" / "web"

        def read(name: str) -> str:
            return (folder / name).read_text("utf-8")

        template: jinja2.Template = jinja2.Template(read("page.html"), autoescape=True)
        return template.render(
            name=self._name,
            data=facts(self._drawing, recording, measured) | {"backends": list(self._backends)},
            style=read("page.css"),
            scripts=[read(f"{name}.js") for name in _SCRIPTS],
        )
