"""The typed functions, which an export defines in a C file and a library in its header."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from importlib import resources
from textwrap import indent

import jinja2

from ferrule.codegen.interface import Signature
from ferrule.codegen.linkage import ENTRY_POINTS
from ferrule.codegen.standalone.entry import Entry
from ferrule.codegen.standalone.script import Script
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.standalone.state import StateEntry
from ferrule.codegen.syntax import c_literal, c_string, comment, fitted, table, wrapped
from ferrule.errors import UnsupportedError
from ferrule.ir import f32, i64, literal
from ferrule.runtime.formats import WEIGHTS_OFFSET, Description, WeightFile

_FIRST_CODE_OF_A_HEADER = 1 << 30
"""Where the error codes that a header adds start, which is above those of any library."""


class Templates:
    """The templates, with the values that the typed functions need, and any others.

    Args:
        blob: The weights, as they would lie in a file.
        blocks: How many blocks of the heap a run uses.
        states: How many outside files have something to set up.
    """

    def __init__(
        self,
        entry: Entry,
        settings: Settings,
        blob: WeightFile,
        *,
        blocks: int,
        states: int,
        **others: object,
    ) -> None:
        stream = StateEntry(entry) if entry.signature.state.tensors else None
        codes = {}
        if settings.weight_file:
            codes["weights"] = entry.code(f"the weights are not all of this {others['blob_name']}")
        if settings.allocator:
            codes["allocator"] = entry.code("the options lack allocate or release")
        if codes or states:
            codes["unready"] = entry.code(f"the context has not been through {settings.name}_init")
        self._environment = _environment()
        self._values = {
            **vars(settings),
            "NAME": settings.name.upper(),
            "entry": entry,
            "stream": stream,
            "script": Script(entry, stream, settings) if settings.has_script else None,
            "is_random": entry.signature.is_random,
            "blocks": blocks,
            "states": states,
            "stateful": settings.threads > 1 or bool(codes),
            "codes": codes,
            "blob_header": list(blob.header().rstrip(b"\0")),
            "digest": blob.digest,
            "blob_offset": WEIGHTS_OFFSET,
            "blob_bytes": WEIGHTS_OFFSET + blob.size,
            **others,
        }

    def render(self, template: str) -> str:
        """The text of one. C is fitted to the page."""
        text = self._environment.get_template(template).render(self._values)
        return text if ".mjs" in template else "\n".join(fitted(text.split("\n")))


def library_header(description: Description, settings: Settings) -> str:
    """The header of a saved library: all that a program needs to call it."""
    if not description.aliases:
        raise UnsupportedError("an older Ferrule saved this model: compile it again for a header")
    variants, weights = description.variants, description.weights
    name, settings = settings.name, replace(settings, weight_file=weights is not None)
    taken = {f"{name}_{own}" for own in ENTRY_POINTS}
    templates = Templates(
        Entry(Signature.of(variants[0]), taken, _FIRST_CODE_OF_A_HEADER),
        settings,
        weights or WeightFile("", 0),
        blocks=max(variant.heap_blocks for variant in variants),
        states=max(variant.states for variant in variants),
        blob_name=weights and weights.name,
        library=description,
        api="static inline ",
        core=f"{name.upper()}_LIBRARY()->",
        run_model=f"{name.upper()}_LIBRARY()->run_model",
        needs_context=True,
        arena_bytes=None,
        arena_alignment=64,
        contract=_pasted(["ferrule_context.h", "ferrule_library.h"]),
    )
    return templates.render("header.h.jinja") + "\n"


def csrc_text(name: str) -> str:
    """One of the files of C that are not generated."""
    return (resources.files("ferrule") / "csrc" / name).read_text()


def _pasted(headers: Iterable[str]) -> str:
    """Headers as one text, each after those that it includes."""
    return re.sub(r'#include ".*"\n\n', "", "\n".join(map(csrc_text, headers)))


def _environment() -> jinja2.Environment:
    folder = resources.files("ferrule") / "codegen" / "standalone" / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["c_string"] = c_string
    environment.filters["c_key"] = _c_key
    environment.filters["c_float"] = lambda value: c_literal(literal(value, f32))
    environment.filters["comment"] = lambda text, indent="": "\n".join(comment(text, indent))
    environment.globals["call"] = lambda *parts: "\n".join(wrapped(*parts))
    environment.globals["table"] = lambda *parts: indent("\n".join(table(*parts)), "    ")
    return environment


def _c_key(key: int | str) -> str:
    return c_string(key) if isinstance(key, str) else c_literal(literal(key, i64))
