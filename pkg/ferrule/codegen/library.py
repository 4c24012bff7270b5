"""The C and the manifest of a library that `ferrule.load` can open."""

from __future__ import annotations

import textwrap

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import CONTEXT, FunctionWriter
from ferrule.codegen.interface import Interface, computed, life_cycle, outside_sources
from ferrule.codegen.linkage import Linkage, Weights
from ferrule.codegen.program import Program, SourceFile
from ferrule.codegen.syntax import wrapped
from ferrule.codegen.units import unit_text
from ferrule.errors import IRError
from ferrule.ir import MAIN, Function, LoopFunction, Module, show
from ferrule.runtime.manifest import Manifest, Parameter, Symbol, TensorSpec
from ferrule.runtime.state import State

_SHORTEST_UNIT = 150
"""Lines. Starting the compiler takes about half as long as compiling this many."""
_LONGEST_UNIT = 800
"""Units grow with the model up to this, so that there are still enough of them for every CPU."""
_UNIT_LINES_PER_FUNCTION = 6

_LONGEST_HOT_MAIN = 200
"""Statements."""
_INCLUDES = ("ferrule.h", "ferrule_gnu.h", "ferrule_scalar.h")


def generate_library(module: Module, *, linked_weights: bool = True) -> Program:
    """The program for a module that the pipeline has lowered."""
    return LibraryWriter(module, State(), linked_weights=linked_weights).finish(module)


class LibraryWriter:
    """Writes a library a function at a time, so that its first units can be compiled early."""

    def __init__(self, module: Module, state: State, *, linked_weights: bool = True) -> None:
        """The kernels of `module` may still be graphs."""
        self._state = state
        self._linkage = Linkage(module, Weights.LINKED if linked_weights else Weights.MAPPED)
        grown = _SHORTEST_UNIT + _UNIT_LINES_PER_FUNCTION * len(self._linkage.order)
        self._unit_lines = min(grown, _LONGEST_UNIT)
        self._units: list[SourceFile] = []
        self._libraries: dict[str, None] = {}
        self._needs, self._lines = Needs(libraries=self._libraries), list[str]()

    def add(self, name: str, function: Function | LoopFunction) -> SourceFile | None:
        """Writes a function other than `main`, and gives the unit if that fills one."""
        routine = self._linkage.add(name, function)
        self._append(FunctionWriter(self._linkage, routine, self._needs).definition())
        return self._end_unit(f"{routine.name}.c") if len(self._lines) >= self._unit_lines else None

    def finish(self, module: Module) -> Program:
        """The whole program, given a lowered module with the functions not yet written."""
        linkage = self._linkage
        for name in module.callees_first():
            if name != MAIN and name not in linkage.routines:
                self.add(name, module[name])
        main = linkage.add(MAIN, module[MAIN])
        interface = Interface(linkage, self._state)
        if is_long := len(main.function.body.body) > _LONGEST_HOT_MAIN:
            # It only calls kernels, and optimising it well would take more than linear time.
            self._end_unit("main.kernels.c")
        self._append(_entry_points(linkage, interface, self._needs))
        self._end_unit("main.c", hot=not is_long)

        sources = (*outside_sources(linkage), *self._units)
        constants = tuple((offset, data.array) for data, offset in linkage.offsets.items())
        flags = [f"-l{library}" for library in self._libraries]
        flags += [f for own in dict.fromkeys(u.link_flags for u in linkage.units) for f in own]
        return Program(sources, constants, _manifest(module, linkage, interface), tuple(flags))

    def _append(self, definition: list[str]) -> None:
        self._lines += ["", *definition] if self._lines else definition

    def _end_unit(self, name: str, *, hot: bool = True) -> SourceFile:
        text = unit_text(self._linkage, self._needs, _INCLUDES, self._lines)
        self._units.append(SourceFile(name, text, hot))
        self._needs, self._lines = Needs(libraries=self._libraries), []
        return self._units[-1]


def _entry_points(linkage: Linkage, interface: Interface, needs: Needs) -> list[str]:
    writer = FunctionWriter(linkage, interface.routine, needs)
    lines = [*writer.definition(), "", *_plan(interface, writer), "", *_run(interface), ""]
    if linkage.units:
        lines += [*life_cycle(linkage, interface, "int ferrule_setup", "void ferrule_teardown"), ""]
    return [*lines, *_parameter(linkage)]


def _parameter(linkage: Linkage) -> list[str]:
    head, count = f"const void *ferrule_parameter({CONTEXT}, int64_t id) {{", len(linkage.offsets)
    if not count:
        return [head, "    return NULL;", "}"]
    offsets = textwrap.wrap(", ".join(map(str, linkage.offsets.values())), 96)
    return [
        f"static const int64_t ferrule_offsets[{count}] = {{",
        *(f"    {line}" for line in offsets),
        "};",
        "",
        head,
        f"    return id >= 0 && id < {count} ? {linkage.blob} + ferrule_offsets[id] : NULL;",
        "}",
    ]


def _plan(interface: Interface, writer: FunctionWriter) -> list[str]:
    spell, known = writer.spell, (p.data for p in interface.outputs if p.found_shape is None)
    definitions, sizes = computed(n for buffer in (interface.arena, *known) for n in buffer.shape)
    return [
        "int ferrule_plan(const int64_t *dims, int64_t workers, int64_t *sizes) {",
        "    const ferrule_context *context = &(ferrule_context){.workers = workers};",
        *(
            f"    const int64_t {spell.name(symbol)} = dims[{i}];"
            for i, symbol in enumerate((*interface.symbols, *interface.spares))
        ),
        *writer.block(interface.checks, "    "),
        *writer.definitions(definitions, "    "),
        *(f"    sizes[{i}] = {spell.text(size)};" for i, size in enumerate(sizes)),
        "    return 0;",
        "}",
    ]


def _run(interface: Interface) -> list[str]:
    main = interface.routine
    args = ["context"] * main.needs_context + [
        f"dims[{i}]" for i in range(len(main.function.symbols))
    ]
    for i, port in enumerate(interface.inputs + interface.outputs):
        args += [f"tensors[{i}]"] + [f"(int64_t *)tensors[{i}] + 1"] * (
            port.found_shape is not None
        )
    params = [CONTEXT, "void *arena", "const int64_t *dims", "void *const *tensors"]
    return [
        *wrapped("int ferrule_run", params, " {"),
        *wrapped("return " * bool(main.faults) + main.name, [*args, "arena"], ";", "    "),
        *["    return 0;"] * (not main.faults),
        "}",
    ]


def _manifest(module: Module, linkage: Linkage, interface: Interface) -> Manifest:
    names = interface.symbol_names
    given = [size for port in interface.inputs for size in port.shape if not isinstance(size, int)]
    if unmatched := [size for size in (*names, *given) if size not in given or size not in names]:
        raise IRError(
            f"each open size of main must be a symbol that is the length of an input's axis, "
            f"which {show(unmatched[0])} is not"
        )
    inputs, outputs = (tuple(map(interface.spec, x)) for x in (interface.inputs, interface.outputs))
    dtypes = {spec.name: spec.dtype for spec in (*inputs, *outputs)}
    return Manifest(
        inputs=inputs,
        outputs=outputs,
        symbols=tuple(Symbol(names[s], s.low, s.high) for s in interface.symbols),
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
        late_outputs=tuple(i for i, p in enumerate(interface.outputs) if p.found_shape is not None),
        untied_axes=interface.untied_axes(),
        input_errors=interface.input_errors(),
        state=interface.state,
        heap_blocks=linkage.heap_blocks,
        is_random=interface.routine.is_random,
        states=len(linkage.units),
        steps=tuple(step for _, step in linkage.steps.values()),
    )
