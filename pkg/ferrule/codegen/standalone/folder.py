"""Every file of an export."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Mapping
from importlib import resources

import jinja2

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.interface import Interface, life_cycle, outside_sources
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.standalone import weights
from ferrule.codegen.standalone.entry import Entry
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.standalone.stack import stack_bytes
from ferrule.codegen.standalone.state import StateEntry
from ferrule.codegen.syntax import c_string, comment, fitted, wrapped
from ferrule.codegen.units import unit_text
from ferrule.ir import MAIN, Module
from ferrule.runtime.formats import WEIGHTS_OFFSET, WeightFile
from ferrule.runtime.state import State
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller
from ferrule.target.features import FEATURE_MACROS

_RELIED_ON = frozenset({
    "avx2", "avx512bf16", "avx512bw", "avx512f", "avx512vnni", "avxvnni", "bf16", "dotprod", "dsp",
    "f16c", "fma", "mve", "neon", "simd128",
})  # fmt: skip
"""The features that kernels are chosen by. A C compiler may or may not use the others."""
_CAN_BUILD_POOL = (
    "(defined(__linux__) || defined(__APPLE__) || defined(_WIN32)) && \\\n"
    "    defined(__GNUC__) && __STDC_VERSION__ >= 201112L"
)
_CORTEX_M_HEADERS = (("mve", "ferrule_helium.h"), ("dsp", "ferrule_dsp.h"))
_LONGEST_MESSAGE = 1000
"""Characters, so that a string stays within the 4,095 bytes that C99 promises."""


class Folder:
    """The export of a module that the pipeline has lowered."""

    def __init__(self, module: Module, settings: Settings, state: State) -> None:
        self._settings, name = settings, settings.name
        placement = weights.placement(module, settings)
        linkage = self.linkage = Linkage.of(module, placement, f"{name}_")
        self._interface, self._libraries = Interface(linkage, state), dict[str, None]()
        self._kernels = self._kernel_file()
        self._needs = Needs(libraries=self._libraries)
        writer = FunctionWriter(linkage, self._interface.routine, self._needs)
        writer.spell.name(self._interface.arena)  # Before a tensor or a size can take its name.
        self._main = writer.definition()
        self.entry = Entry(self._interface, writer, settings)
        self._stream = (
            StateEntry(self.entry, self._interface, writer.spell) if state.tensors else None
        )
        if linkage.units:
            self.entry.arena_alignment = 64
        self.stack_bytes = stack_bytes(linkage)

    @property
    def command(self) -> str:
        """What builds the folder, given a `main`."""
        settings, units = self._settings, self.linkage.units
        flags = [*settings.target.flags, *["-pthread"] * (settings.threads > 1)]
        flags += [flag for own in dict.fromkeys(unit.flags for unit in units) for flag in own]
        libraries = [flag for own in dict.fromkeys(u.link_flags for u in units) for flag in own]
        libraries += [f"-l{library}" for library in (*self._libraries, "m")]
        compiler = "arm-none-eabi-gcc" if settings.target.arch == "arm" else "cc"
        return f"{shlex.join([compiler, '-O2', *flags])} *.c {shlex.join(libraries)}"

    def files(self, blob: WeightFile) -> Mapping[str, Iterable[str]]:
        """The lines of each text file. `blob` is the weights, as they would lie in a file."""
        linkage, name = self.linkage, self._settings.name
        values = self._template_values(blob)

        def render(template: str) -> str:
            return "\n".join(fitted(_templates().get_template(template).render(values).split("\n")))

        includes = [f"{name}.h", *self._includes()]
        definitions = [*self._main, "", render("entry.c.jinja")]
        texts = {
            f"{name}.h": render("header.h.jinja"),
            f"{name}.c": unit_text(linkage, self._needs, includes, definitions),
            f"{name}_kernels.c": f"{render('features.c.jinja')}\n{self._kernels}",
            f"{name}_weights.h": render("weights.h.jinja"),
            "example/main.c": render("example.c.jinja"),
            **{source.name: source.text for source in outside_sources(linkage)},
        }
        if linkage.weights is Weights.LINKED:
            texts[f"{name}_weights.c"] = render("incbin.c.jinja")
        if self._settings.threads > 1:
            texts.update(_pool(name))
        texts.update(_support(texts.values()))
        files: dict[str, Iterable[str]] = {n: text.splitlines() for n, text in texts.items()}
        if linkage.weights is Weights.ARRAYS:
            files.update(weights.array_files(linkage, self._settings))
        return files

    def _includes(self) -> list[str]:
        settings = self._settings
        return [
            f"{settings.name}_weights.h",
            *["ferrule_context.h"] * self._uses_context,
            *["ferrule_gnu.h"] * (not settings.target.is_portable),
            _helpers(settings.target),
        ]

    @property
    def _uses_context(self) -> bool:
        return self._interface.routine.needs_context or self._settings.threads > 1

    def _kernel_file(self) -> str:
        """Apart from the entry point, so that no compiler adds up their frames by inlining them."""
        needs, lines = Needs(libraries=self._libraries), list[str]()
        for name, routine in self.linkage.routines.items():
            if name != MAIN:
                definition = FunctionWriter(self.linkage, routine, needs).definition()
                lines += [*[""] * bool(lines), *definition]
        return unit_text(self.linkage, needs, self._includes(), lines)

    def _template_values(self, blob: WeightFile) -> dict[str, object]:
        settings, linkage, interface = self._settings, self.linkage, self._interface
        name, target = settings.name, settings.target
        has_states = any(unit.setup or unit.teardown for unit in linkage.units)
        heads = f"static int {name}_setup", f"static void {name}_teardown"
        codes = {}
        if settings.weight_file:
            codes["weights"] = interface.code(f"the weights are not all of this {name}.weights")
        if settings.allocator:
            codes["allocator"] = interface.code("the options lack allocate or release")
        macros = FEATURE_MACROS.get(target.arch, {})
        needed = [f"__{target.arch}__"] * (target.arch != "generic")
        needed += [macros[f] for f in sorted(target.features & _RELIED_ON) if f in macros]
        return {
            **vars(settings),
            "NAME": name.upper(),
            "entry": self.entry,
            "stream": self._stream,
            "main": interface.routine,
            "command": self.command,
            "stack_bytes": self.stack_bytes,
            "states": len(linkage.units) * has_states,
            "blocks": linkage.heap_blocks,
            "stateful": settings.threads > 1 or bool(codes) or has_states,
            "life_cycle": life_cycle(linkage, interface, *heads) if has_states else [],
            "codes": codes,
            "errors": [str(fault)[:_LONGEST_MESSAGE] for fault in interface.faults],
            "declarations": list(weights.declarations(linkage)),
            "macros": needed,
            "blob_header": list(blob.header().rstrip(b"\0")),
            "digest": blob.digest,
            "blob_offset": WEIGHTS_OFFSET,
            "blob_bytes": WEIGHTS_OFFSET + blob.size,
        }


def _helpers(target: Target) -> str:
    """The header of the target's own instructions, which includes those of lesser targets."""
    if not is_microcontroller(target):
        return "ferrule_scalar.h"
    headers = (header for feature, header in _CORTEX_M_HEADERS if feature in target.features)
    return next(headers, "ferrule_cortex_m.h")


def _templates() -> jinja2.Environment:
    folder = resources.files("ferrule") / "codegen" / "standalone" / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["c_string"] = c_string
    environment.filters["comment"] = lambda text, indent="": "\n".join(comment(text, indent))
    environment.globals["call"] = lambda *parts: "\n".join(wrapped(*parts))
    return environment


def _csrc(name: str) -> str:
    return (resources.files("ferrule") / "csrc" / name).read_text()


def _pool(name: str) -> dict[str, str]:
    """The pool under the model's prefix. Where it can't be built, the files are left empty."""

    def own(text: str) -> str:
        text = text.replace("ferrule_pool", f"{name}_pool").replace('"pool.h"', f'"{name}_pool.h"')
        return text.replace("FERRULE_POOL", f"{name.upper()}_POOL")

    has_pool = f"{name.upper()}_HAS_POOL"
    test = f"{_CAN_BUILD_POOL} && !defined({name.upper()}_NO_POOL)"
    return {
        f"{name}_pool.h": f"#if {test}\n#define {has_pool}\n#endif\n\n{own(_csrc('pool.h'))}",
        f"{name}_pool.c": (
            f"#if {test}\n{own(_csrc('pool.c'))}#else\ntypedef int {name}_pool;\n#endif\n"
        ),
    }


def _support(texts: Iterable[str]) -> dict[str, str]:
    """The headers of `csrc` that `texts` include, directly or not."""
    found: dict[str, str] = {}
    pending = list(texts)
    while pending:
        for name in re.findall(r'^#include "(ferrule_\w+\.h)"', pending.pop(), re.MULTILINE):
            if name not in found:
                found[name] = _csrc(name)
                pending.append(found[name])
    return found
