"""Every file of an export."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterable, Mapping

from ferrule.arith import Analyzer, simplify, size_of, substitute_sizes
from ferrule.codegen.entry import EntryPoints
from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.interface import Interface, Port, outside_sources
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.standalone import weights
from ferrule.codegen.standalone.entry import Entry, example_size
from ferrule.codegen.standalone.script import link_flags
from ferrule.codegen.standalone.settings import Settings
from ferrule.codegen.standalone.stack import stack_bytes
from ferrule.codegen.standalone.typed import Templates, csrc_text
from ferrule.codegen.units import unit_text
from ferrule.ir import MAIN, Module, as_expr
from ferrule.runtime.formats import WeightFile
from ferrule.runtime.state import State
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller
from ferrule.target.features import FEATURE_MACROS

_RELIED_ON = frozenset({
    "avx2", "avx512bf16", "avx512bw", "avx512f", "avx512vnni", "avxvnni", "bf16", "dotprod", "dsp",
    "f16c", "fma", "mve", "neon", "simd128",
})  # fmt: skip
"""The features by which kernels are chosen, and which the exported C therefore tests for."""
_CAN_BUILD_POOL = (
    "(defined(__linux__) || defined(__APPLE__) || defined(_WIN32)) && \\\n"
    "    defined(__GNUC__) && __STDC_VERSION__ >= 201112L"
)
_COMPILERS = {"arm": "arm-none-eabi-gcc", "wasm32": "clang"}
_HELPERS = {"mve": "ferrule_helium.h", "dsp": "ferrule_dsp.h", "simd128": "ferrule_wasm.h"}
_EXAMPLE_CAPACITY = 1 << 16


class Folder:
    """The export of a module that the pipeline has lowered."""

    def __init__(self, module: Module, settings: Settings, state: State) -> None:
        self._settings, self._vocabulary, name = settings, module.vocabulary, settings.name
        placement = weights.placement(module, settings)
        linkage = self.linkage = Linkage.of(module, placement, f"{name}_")
        self._interface, self._libraries = Interface(linkage, state), dict[str, None]()
        self._kernels = self._kernel_file()
        self._needs = Needs(libraries=self._libraries)
        has_states = any(unit.setup or unit.teardown for unit in linkage.units)
        self._states = len(linkage.units) if has_states else 0
        self._entry_points = self._write_entry_points()
        self.stack_bytes = stack_bytes(linkage, self._interface)
        # C has no array of no elements, and an empty arena would look like a failure.
        most = Analyzer().interval(self._interface.arena.shape[0])[1]
        self.arena_bytes = max(int(most), 1) if math.isfinite(most) else None

    def _write_entry_points(self) -> list[str]:
        entry = EntryPoints(self.linkage, self._interface, self._needs)
        definitions = [entry.run()]
        if self._interface.symbols:
            definitions.append(entry.plan())
        if self._states:
            definitions.append(entry.life_cycle())
        definitions.append(entry.fault_text())
        return [line for definition in definitions for line in (*definition, "")]

    @property
    def command(self) -> str:
        """What builds the folder, given a `main`."""
        settings, units = self._settings, self.linkage.units
        flags = list(settings.target.flags)
        if settings.threads > 1:
            flags.append("-pthread")
        flags += [flag for own in dict.fromkeys(unit.flags for unit in units) for flag in own]
        libraries = [flag for own in dict.fromkeys(u.link_flags for u in units) for flag in own]
        libraries += [f"-l{library}" for library in (*self._libraries, "m")]
        if settings.has_script:
            libraries += link_flags(settings.name, self.stack_bytes)
        compiler = _COMPILERS.get(settings.target.arch, "cc")
        return f"{shlex.join([compiler, '-O2', *flags])} *.c {shlex.join(libraries)}"

    def files(self, blob: WeightFile) -> Mapping[str, Iterable[str]]:
        """The lines of each text file. `blob` is the weights, as they would lie in a file."""
        linkage, name = self.linkage, self._settings.name
        render = self._templates(blob).render
        includes = [*dict.fromkeys([f"{name}.h", "ferrule_context.h", *self._includes()])]
        definitions = [*self._entry_points, render("entry.c.jinja")]
        texts = {
            f"{name}.h": render("header.h.jinja"),
            f"{name}.c": unit_text(linkage, self._needs, includes, definitions),
            f"{name}_kernels.c": f"{render('features.c.jinja')}\n{self._kernels}",
            f"{name}_weights.h": render("weights.h.jinja"),
            **{source.name: source.text for source in outside_sources(linkage)},
        }
        if self._settings.has_script:
            texts[f"{name}_wasm.c"] = render("wasm.c.jinja")
            texts[f"{name}.mjs"] = render("module.mjs.jinja")
        else:
            texts["example/main.c"] = render("example.c.jinja")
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
        headers = [f"{settings.name}_weights.h"]
        if self._uses_context:
            headers.append("ferrule_context.h")
        if not settings.target.is_portable:
            headers.append("ferrule_gnu.h")
        return [*headers, _helpers(settings.target)]

    @property
    def _uses_context(self) -> bool:
        return self._interface.routine.needs_context or self._settings.threads > 1

    def _kernel_file(self) -> str:
        """The C file of the kernels.

        They are kept out of the entry point's file, since inlining would add up their stack frames.
        """
        needs, lines = Needs(libraries=self._libraries), list[str]()
        for name, routine in self.linkage.routines.items():
            if name != MAIN:
                definition = FunctionWriter(self.linkage, routine, needs).definition()
                lines += ["", *definition] if lines else definition
        return unit_text(self.linkage, needs, self._includes(), lines)

    def _templates(self, blob: WeightFile) -> Templates:
        settings, linkage, interface = self._settings, self.linkage, self._interface
        name, target = settings.name, settings.target
        macros = FEATURE_MACROS.get(target.arch, {})
        needed = [] if target.arch == "generic" else [f"__{target.arch}__"]
        needed += [macros[f] for f in sorted(target.features & _RELIED_ON) if f in macros]
        signature, codes = interface.signature(self._vocabulary), len(interface.faults)
        return Templates(
            Entry(signature, linkage.names, codes + 1, _example_elements(interface)),
            settings,
            blob,
            blocks=linkage.heap_blocks,
            states=self._states,
            blob_name=f"{name}.weights",
            library=None,
            api="",
            core=f"{name}_",
            run_model=interface.routine.name,
            needs_context=interface.routine.needs_context,
            arena_bytes=self.arena_bytes,
            arena_alignment=64 if weights.has_caches(target) or linkage.units else 8,
            command=self.command,
            stack_bytes=self.stack_bytes,
            declarations=list(weights.declarations(linkage)),
            macros=needed,
        )


def _helpers(target: Target) -> str:
    """The header of the target's own instructions, which includes those of lesser targets."""
    headers = (header for feature, header in _HELPERS.items() if feature in target.features)
    return next(headers, "ferrule_cortex_m.h" if is_microcontroller(target) else "ferrule_scalar.h")


def _example_elements(interface: Interface) -> list[int]:
    """How many elements the example program makes room for, in each input and output."""
    sizes = {s: as_expr(example_size(s.low, s.high)) for s in interface.symbols}

    def elements(port: Port) -> int:
        if port.found_shape is not None:
            return _EXAMPLE_CAPACITY
        count = simplify(substitute_sizes(as_expr(size_of(port.shape)), sizes))
        assert isinstance(count, int)
        return max(count, 1)

    return [elements(port) for port in interface.inputs + interface.outputs]


def _pool(name: str) -> dict[str, str]:
    """The pool under the model's prefix. Where it can't be built, the files are left empty."""

    def own(text: str) -> str:
        text = text.replace("ferrule_pool", f"{name}_pool").replace('"pool.h"', f'"{name}_pool.h"')
        return text.replace("FERRULE_POOL", f"{name.upper()}_POOL")

    source = re.sub(
        r'#include "ferrule_platform.h".*\n',
        lambda _: csrc_text("ferrule_platform.h"),
        csrc_text("pool.c"),
    )
    has_pool = f"{name.upper()}_HAS_POOL"
    test = f"{_CAN_BUILD_POOL} && !defined({name.upper()}_NO_POOL)"
    return {
        f"{name}_pool.h": f"#if {test}\n#define {has_pool}\n#endif\n\n{own(csrc_text('pool.h'))}",
        f"{name}_pool.c": (f"#if {test}\n{own(source)}#else\ntypedef int {name}_pool;\n#endif\n"),
    }


def _support(texts: Iterable[str]) -> dict[str, str]:
    """The headers of `csrc` that `texts` include, directly or not."""
    found: dict[str, str] = {}
    pending = list(texts)
    while pending:
        for name in re.findall(r'^#include "(ferrule_\w+\.h)"', pending.pop(), re.MULTILINE):
            if name not in found:
                found[name] = csrc_text(name)
                pending.append(found[name])
    return found
