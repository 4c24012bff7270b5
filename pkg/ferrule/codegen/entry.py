"""The entry points of a model, which are the same in a library and in exported C.

They take sizes and tensors in arrays, so that none of them grows with the number of inputs. Over
them lie `csrc/library.c` in a library, and the typed functions of `standalone` in any header.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ferrule.codegen.expressions import Needs
from ferrule.codegen.functions import CONTEXT, FunctionWriter
from ferrule.codegen.interface import Interface, computed
from ferrule.codegen.linkage import Linkage, Routine
from ferrule.codegen.parts import Parts, variables_read
from ferrule.codegen.syntax import c_string, c_type, declaration, table, wrapped
from ferrule.ir import Block, LoopFunction, Store, Var, as_expr, buffer, index

_LONGEST_MESSAGE = 1000
"""The characters kept of a fault's text, so that it stays within C99's 4,095 bytes a string."""
_DIMS = "const int64_t *dims"


class EntryPoints:
    """Writes `run_model`, `plan_model`, `setup`, `teardown` and `fault_text` under a prefix."""

    def __init__(self, linkage: Linkage, interface: Interface, needs: Needs) -> None:
        self._linkage, self._interface, self._needs = linkage, interface, needs
        self._prefix = linkage.prefix
        symbols = (*interface.symbols, *interface.spares)
        self._sizes: dict[Var, str] = {size: f"dims[{i}]" for i, size in enumerate(symbols)}
        self._check = f"{self._prefix}check_dims" if interface.symbols else None

    def run(self) -> list[str]:
        """The C of `run_model`, after that of the function which checks the bounds of its sizes."""
        interface = self._interface
        arguments = {**self._sizes, interface.arena: "memory"}
        for i, port in enumerate(interface.inputs + interface.outputs):
            arguments[port.data] = f"tensors[{i}]"
            if port.found_shape is not None:
                arguments[port.found_shape] = f"({c_type(port.found_shape.type)})tensors[{i}] + 1"
        arrays = {"memory": "void *memory", "dims": _DIMS, "tensors": "void *const *tensors"}
        return [*self._bounds_check(), *self._define(interface.routine, arrays, arguments)]

    def plan(self) -> list[str]:
        """The C of `plan_model`, which checks the sizes, and gives the arena's and the outputs'.

        It leaves out the outputs whose shapes depend on data.
        """
        interface, main = self._interface, self._interface.routine
        known = (port.data for port in interface.outputs if port.found_shape is None)
        lets, sizes = computed(size for own in (interface.arena, *known) for size in own.shape)
        planned = buffer("planned", index, (len(sizes),), writable=True)
        stores = (Store(planned, as_expr(i), size, span=None) for i, size in enumerate(sizes))
        body = Block((*interface.checks.body, *lets.body, *stores), span=None)
        function = LoopFunction(main.function.symbols, (planned,), body)
        routine = Routine(
            f"{self._prefix}plan_model",
            function,
            faults=main.faults if interface.checks.body else [],
            codes=main.codes,
            parts=Parts.of(function),
        )
        arrays = {"dims": _DIMS, "sizes": "int64_t *sizes"}
        return self._define(routine, arrays, {**self._sizes, planned: "sizes"})

    def life_cycle(self) -> list[str]:
        """The C of `setup` and `teardown`, which make and release each outside file's state."""
        prototypes, forward, undo = [], [], list[str]()
        for number, unit in enumerate(self._linkage.units):
            if unit.setup:
                prototypes.append(f"int {unit.setup}(void **state);")
                code = self._interface.code(f"{unit.setup} failed to set up what the model needs")
                forward += [
                    f"    if ({unit.setup}(&states[{number}])) {{",
                    *(f"    {line}" for line in undo),
                    f"        return {code};",
                    "    }",
                ]
            if unit.teardown:
                prototypes.append(f"void {unit.teardown}(void *state);")
                undo.insert(0, f"    {unit.teardown}(states[{number}]);")
        unused = ["    (void)states;"]
        return [
            *dict.fromkeys(prototypes),
            "",
            f"static int {self._prefix}setup(void **states) {{",
            *(forward or unused),
            "    return 0;",
            "}",
            "",
            f"static void {self._prefix}teardown(void **states) {{",
            *(undo or unused),
            "}",
        ]

    def fault_text(self) -> list[str]:
        """The C of `fault_text`, which gives the message of an error code.

        Call this last, since writing the other entry points adds codes.
        """
        name, faults = f"{self._prefix}fault_text", self._interface.faults
        texts = ["no error", *(str(fault)[:_LONGEST_MESSAGE] for fault in faults)]
        return [
            f"static const char *const {name}s[] = {{",
            *(f"    {c_string(text)}," for text in texts),
            "};",
            "",
            f"static const char *{name}(int code) {{",
            f'    return code >= 0 && code <= {len(faults)} ? {name}s[code] : "no such code";',
            "}",
        ]

    def _bounds_check(self) -> list[str]:
        if self._check is None:
            return []
        symbols, name = self._interface.symbols, f"{self._prefix}bounds"
        first, rows = len(self._interface.faults) + 1, []
        for symbol in symbols:
            low, high = symbol.low, symbol.high
            allowed = f"at least {low}" if high is None else f"from {low} to {high}"
            self._interface.code(f"dimension {symbol.name!r} must be {allowed}")
            rows.append(f"{{{low}, {'INT64_MAX' if high is None else high}}}")
        return [
            *table(f"static const int64_t {name}[][2]", rows),
            "",
            f"static int {self._check}({_DIMS}) {{",
            f"    for (int i = 0; i < {len(symbols)}; i++)",
            f"        if (dims[i] < {name}[i][0] || dims[i] > {name}[i][1]) return {first} + i;",
            "    return 0;",
            "}",
            "",
        ]

    def _define(
        self, routine: Routine, arrays: Mapping[str, str], arguments: Mapping[Var, str]
    ) -> list[str]:
        writer = _EntryWriter(self._linkage, routine, self._needs, arrays, arguments, self._check)
        return writer.definition()


class _EntryWriter(FunctionWriter):
    """Writes a routine whose arguments come in arrays. Each C function unpacks those that it reads.

    Args:
        arrays: The declaration of each parameter after the context, by its name.
        arguments: Where each of the routine's own parameters is found.
        check: The function that checks `dims` first.
    """

    def __init__(
        self,
        linkage: Linkage,
        routine: Routine,
        needs: Needs,
        arrays: Mapping[str, str],
        arguments: Mapping[Var, str],
        check: str | None,
    ) -> None:
        super().__init__(linkage, routine, needs)
        self._arrays, self._arguments, self._check = arrays, arguments, check
        self._positions = {var: position for position, var in enumerate(arguments)}
        for var in arguments:  # A name that a part's scope gave would be given again after it.
            self.spell.name(var)

    def prototype(self, tail: str = ";") -> list[str]:
        return wrapped(f"int {self._routine.name}", list(self._passed_on().values()), tail)

    def _passed_on(self) -> dict[str, str]:
        return {"context": CONTEXT, **self._arrays}

    def _kept_in_frame(self, parts: Parts) -> Iterable[Var]:
        return (var for var in parts.shared if var not in self._arguments)

    def _opening(self) -> list[str]:
        lines = [f"    {', '.join(f'(void){name}' for name in self._passed_on())};"]
        if self._check is not None:
            lines += [
                f"    const int status = {self._check}(dims);",
                "    if (status) return status;",
            ]
        return lines

    def _closing(self) -> list[str]:
        return [] if self._routine.faults else ["    return 0;"]

    def _body(self, block: Block) -> list[str]:
        parts = self._routine.parts
        read = variables_read(block) if parts is None else parts.read[block]
        own = sorted(
            (var for var in read if isinstance(var, Var) and var in self._positions),
            key=self._positions.__getitem__,
        )
        declared = (declaration(v.type, self.spell.name(v), const=True, restrict=True) for v in own)
        lines = [
            f"    {left} = {self._arguments[v]};" for left, v in zip(declared, own, strict=True)
        ]
        return [*lines, *super()._body(block)]
