"""The C and the manifest of a library that `ferrule.load` can open."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from ferrule.codegen.entry import EntryPoints
from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import FunctionWriter
from ferrule.codegen.interface import Interface, outside_sources
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.program import Program, SourceFile
from ferrule.codegen.storage import Storage
from ferrule.codegen.units import unit_text
from ferrule.codegen.variants import Variant, variant_table
from ferrule.errors import IRError
from ferrule.ir import MAIN, Function, LoopFunction, Module, show
from ferrule.runtime.manifest import Manifest, Parameter, TensorSpec
from ferrule.runtime.state import State
from ferrule.target import Target

_SHORTEST_UNIT = 150
"""The fewest lines in a C file. Starting the compiler takes half as long as compiling these."""
_LONGEST_UNIT = 800
"""The lines at which a C file of a large model is full, so that every CPU has files to build."""
_UNIT_LINES_PER_FUNCTION = 6

_LONGEST_HOT_MAIN = 200
"""The most statements that `main` may have and still be optimised like a kernel."""
_INCLUDES = ("ferrule_variant.h", "ferrule_gnu.h", "ferrule_scalar.h")


def generate_library(module: Module, *, linked_weights: bool = True) -> Program:
    """The program for a module that the pipeline has lowered."""
    library = LibraryWriter(State(), linked_weights=linked_weights)
    library.next_variant(module).finish(module)
    return library.program()


class LibraryWriter:
    """Writes a library a variant at a time. They share their weights and any outside C.

    Args:
        baseline: The target of the code that runs before the CPU has been checked.

    Attributes:
        runtime: The units that every library has. They never change, so their objects are cached.
    """

    def __init__(
        self, state: State, *, linked_weights: bool = True, baseline: Target | None = None
    ) -> None:
        self._state, self._baseline = state, baseline
        self.runtime = [self._from_csrc(name, hot=False) for name in ("library.c", "pool.c")]
        self._weights = Weights.LINKED if linked_weights else Weights.MAPPED
        self._storage = Storage("ferrule_weights")
        self._variants: Sequence[Variant] = [Variant()]
        self._writers: list[VariantWriter] = []

    def expect(self, variants: Sequence[Variant]) -> None:
        """Announces the variants to be written, in the order in which the library will try them."""
        self._variants = variants

    def next_variant(self, module: Module) -> VariantWriter:
        """The writer of the next variant. The kernels of `module` may still be graphs."""
        position = len(self._writers)
        if position:
            self._storage.start_variant()
        prefix = f"v{position}_" if len(self._variants) > 1 else ""
        linkage = Linkage(module, self._weights, prefix, self._storage)
        self._writers.append(VariantWriter(linkage, self._state, self._variants, position))
        return self._writers[-1]

    def program(self) -> Program:
        """The whole library, once each variant is finished."""
        writers = self._writers
        outside = {(s.text, s.flags): s for writer in writers for s in writer.outside}
        sources = [*self.runtime, *outside.values(), *(u for w in writers for u in w.units)]
        if any(writer.repacks for writer in writers):
            sources.append(self._from_csrc("repack.c", hot=True))
        constants = tuple((offset, data.array) for data, offset in self._storage.offsets.items())
        flags = [flag for own in dict.fromkeys(w.link_flags for w in writers) for flag in own]
        first, *others = manifests = [writer.manifest for writer in writers]
        keys = [data.key for data in self._storage.offsets]
        interface = (
            (first.inputs, first.outputs, first.symbols, first.late_outputs, first.untied_axes),
            (first.strings, first.string_names, first.map_keys),
            (first.state, first.is_random, keys if self._weights is Weights.MAPPED else None),
            max(manifest.heap_blocks for manifest in manifests),
            max(manifest.states for manifest in manifests),
        )
        aliases = (
            _alias("build", (keys, [source.text for source in sources], interface)),
            _alias("interface", interface),
        )
        return Program(tuple(sources), constants, first, tuple(flags), tuple(others), aliases)

    def _from_csrc(self, name: str, *, hot: bool) -> SourceFile:
        return SourceFile(f"csrc.{name}", f"#include <{name}>\n", hot, target=self._baseline)


def _alias(kind: str, content: object) -> str:
    return f"ferrule_{kind}_{hashlib.sha256(ascii(content).encode()).hexdigest()[:16]}"


class VariantWriter:
    """Writes the code for one target a function at a time, so that units can be compiled early.

    Attributes:
        units: The generated files. `finish` sets the other attributes.
        outside: The C files that Ferrule did not write.
        repacks: Whether some of its constants are made from another variant's.
    """

    manifest: Manifest
    outside: list[SourceFile]
    link_flags: tuple[str, ...]
    repacks: bool

    def __init__(
        self, linkage: Linkage, state: State, variants: Sequence[Variant], position: int
    ) -> None:
        self._linkage, self._state = linkage, state
        self._variant, self._position, self._count = variants[position], position, len(variants)
        grown = _SHORTEST_UNIT + _UNIT_LINES_PER_FUNCTION * len(linkage.order)
        self._unit_lines = min(grown, _LONGEST_UNIT)
        self.units: list[SourceFile] = []
        self._libraries: dict[str, None] = {}
        self._needs, self._lines = Needs(libraries=self._libraries), list[str]()

    def add(self, name: str, function: Function | LoopFunction) -> SourceFile | None:
        """Writes a function other than `main`, and gives the unit if that fills one."""
        routine = self._linkage.add(name, function)
        self._append(FunctionWriter(self._linkage, routine, self._needs).definition())
        return self._end_unit(f"{routine.name}.c") if len(self._lines) >= self._unit_lines else None

    def finish(self, module: Module) -> None:
        """Writes the rest, given a lowered module with the functions not yet written."""
        linkage, variant = self._linkage, self._variant
        for name in module.callees_first():
            if name != MAIN and name not in linkage.routines:
                self.add(name, module[name])
        main = linkage.add(MAIN, module[MAIN])
        interface = Interface(linkage, self._state)
        if is_long := len(main.function.body.body) > _LONGEST_HOT_MAIN:
            # It only calls kernels, and optimising it well would take more than linear time.
            self._end_unit(f"{linkage.prefix}main.kernels.c")
        entry = EntryPoints(linkage, interface, self._needs)
        self._append(entry.run())
        self._append(entry.plan())
        if linkage.units:
            self._append(entry.life_cycle())
        self._append(entry.fault_text())
        self._append(variant_table(linkage, interface, variant, self._position, self._count))
        self._end_unit(f"{linkage.prefix}main.c", hot=not is_long)

        flags = [f"-l{library}" for library in self._libraries]
        flags += [f for own in dict.fromkeys(u.link_flags for u in linkage.units) for f in own]
        self.link_flags, self.outside = tuple(flags), outside_sources(linkage)
        self.repacks = bool(linkage.repacked)
        self.manifest = replace(
            _manifest(module, linkage, interface),
            features=tuple(sorted(variant.features)),
            target=variant.target.name if variant.target else "",
        )
        del self._linkage  # It holds the constants that are not stored.

    def _append(self, definition: list[str]) -> None:
        self._lines += ["", *definition] if self._lines else definition

    def _end_unit(self, name: str, *, hot: bool = True) -> SourceFile:
        text = unit_text(self._linkage, self._needs, _INCLUDES, self._lines)
        self.units.append(SourceFile(name, text, hot, target=self._variant.target))
        self._needs, self._lines = Needs(libraries=self._libraries), []
        return self.units[-1]


def _manifest(module: Module, linkage: Linkage, interface: Interface) -> Manifest:
    names = interface.symbol_names
    given = [size for port in interface.inputs for size in port.shape if not isinstance(size, int)]
    if unmatched := [size for size in (*names, *given) if size not in given or size not in names]:
        raise IRError(
            f"each open size of main must be a symbol that is the length of an input's axis, "
            f"which {show(unmatched[0])} is not"
        )
    signature = interface.signature(module.vocabulary)
    dtypes = {spec.name: spec.dtype for spec in (*signature.inputs, *signature.outputs)}
    return Manifest(
        inputs=signature.inputs,
        outputs=signature.outputs,
        symbols=signature.symbols,
        errors=tuple(map(str, interface.faults)),
        parameters=tuple(
            Parameter(i, data.key, data.array.dtype, data.array.shape, offset)
            for i, (data, offset) in enumerate(linkage.offsets.items())
        ),
        features=(),
        constant_inputs=module.constant_inputs,
        strings=module.vocabulary.strings,
        string_names=module.vocabulary.string_names,
        map_keys=module.vocabulary.map_keys,
        containers=tuple(
            TensorSpec(x.name, dtypes[x.name], x.shape, None, x.is_sequence, x.is_optional)
            for x in module.vocabulary.containers
            if x.name in dtypes
        ),
        provenance=module.provenance,
        late_outputs=signature.late_outputs,
        untied_axes=interface.untied_axes(),
        input_errors=interface.input_errors(),
        state=interface.state,
        heap_blocks=linkage.heap_blocks,
        is_random=interface.routine.is_random,
        states=len(linkage.units),
        steps=tuple(step for _, step in linkage.steps.values()),
    )
