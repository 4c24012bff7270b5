"""What the functions of a module share: their C names, the weights and the error codes."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ferrule.codegen.parts import Parts
from ferrule.codegen.storage import Repacking, Storage, aligned_bytes
from ferrule.codegen.syntax import CNamer
from ferrule.core import StructuralKey
from ferrule.errors import IRError
from ferrule.ir import (
    MAIN,
    AllocateConst,
    Call,
    Check,
    CUnit,
    For,
    Function,
    GlobalVar,
    Literal,
    LoopFunction,
    Module,
    Node,
    PoolEntry,
    Schedule,
    Span,
    machine,
    post_order,
)
from ferrule.ir.external import STATE, Extern, StateOf
from ferrule.runtime.manifest import Step

ENTRY_POINTS = """
arena_bytes bounds check_dims context draws error fault_text fault_texts features free generator
grow init messages offsets options output_shapes parallel_for parameter plan plan_model pool
pool_init pool_run pool_stop release repackings run run_with seed setup shared task teardown weights
reset state state_bytes state_copy state_init state_places step string string_index truncate
""".split()  # noqa: SIM905
"""What follows the prefix in the names of a model's own functions and tables."""
_ON_THE_CONTEXT = frozenset({machine.WORKERS, machine.HEAP_BLOCK, machine.TRACE, STATE})


class Weights(enum.Enum):
    """How code reaches a constant."""

    LINKED = enum.auto()
    """At an offset in one array of bytes."""
    MAPPED = enum.auto()
    """At an offset from a pointer in the context."""
    ARRAYS = enum.auto()
    """As an array of its own."""


@dataclass(frozen=True)
class Fault:
    """A way in which a run can end early."""

    span: Span | None
    message: str

    def __str__(self) -> str:
        return f"{self.span}: {self.message}" if self.span else self.message


@dataclass
class Routine:
    """A loop function, and what its callers need to know.

    Attributes:
        needs_context: Whether it takes the context.
        is_random: Whether it reads the state of the run's generator, itself or in a callee.
        faults: What each non-zero result means, from 1 on. With none, it returns nothing.
        codes: For each check, its result. For each call, what to add to the callee's.
        callers: The span of each call of it.
        parts: How it is cut up, if it is too long for one C function and is no kernel.
    """

    name: str
    function: LoopFunction
    needs_context: bool = False
    is_random: bool = False
    faults: list[Fault] = field(default_factory=list)
    codes: dict[Check | Call, int] = field(default_factory=dict)
    callers: list[Span | None] = field(default_factory=list)
    parts: Parts | None = None


class Linkage:
    """The routines that `main` reaches, callees first, and all else that they refer to.

    Attributes:
        prefix: What every name that the linker sees starts with.
        order: The names that the functions have in the module, callees first.
        names: Those in C that no variable may take.
        offsets: Where each constant lies among the weights, in the order of their ids.
        repacked: For each that is made from the one stored there, where it is put, and how.
        steps: Each place at which the run is traced.
        heap_blocks: How many blocks of the heap are used.
    """

    def __init__(
        self, module: Module, weights: Weights, prefix: str = "", storage: Storage | None = None
    ) -> None:
        """Starts with no routines. The kernels of `module` may still be graphs."""
        self.weights, self.prefix = weights, prefix
        self.routines: dict[str, Routine] = {}
        self.offsets: dict[PoolEntry, int] = {}
        self.steps: dict[Call, tuple[int, Step]] = {}
        self.heap_blocks = 0
        self._arrays: dict[PoolEntry, str] = {}
        self._units: dict[StructuralKey, int] = {}
        self._storage = storage or Storage(f"{prefix or 'ferrule_'}weights")
        self.repacked: dict[PoolEntry, tuple[int, Repacking]] = {}
        self.repacked_bytes = 0
        namer = self._namer = CNamer(ENTRY_POINTS)
        self.order = module.callees_first()
        self._c_names = {
            n: prefix + namer.fresh("run_model" if n == MAIN else n) for n in self.order
        }
        self._callers: dict[str, list[Span | None]] = {name: [] for name in self.order}
        for node in post_order(tuple(module[name] for name in self.order)):
            if isinstance(node, Call) and isinstance(node.op, GlobalVar):
                self._callers[node.op.name].append(node.span)
        self.names = {
            *self._c_names.values(),
            *(prefix + n for n in ENTRY_POINTS if prefix),
        }

    @classmethod
    def of(cls, module: Module, weights: Weights, prefix: str = "") -> Self:
        """The linkage of a module that is wholly lowered."""
        linkage = cls(module, weights, prefix)
        for name in linkage.order:
            linkage.add(name, module[name])
        return linkage

    def add(self, name: str, function: Function | LoopFunction) -> Routine:
        """Takes in the final form of one of the module's functions, after those that it calls."""
        if not isinstance(function, LoopFunction):
            raise IRError(f"C is generated from loop functions, but {name!r} is a graph")
        routine = Routine(self._c_names[name], function, callers=self._callers[name])
        for node in post_order(function.body):
            self._note(routine, node)
        if any(isinstance(source, Call) for source in routine.codes):
            routine.parts = Parts.of(function)
        self.routines[name] = routine
        return routine

    def _note(self, routine: Routine, node: Node) -> None:
        match node:
            case Check(_, message):
                routine.faults.append(Fault(node.span, message))
                routine.codes[node] = len(routine.faults)
            case Call(GlobalVar(name)):
                callee = self.routines[name]
                routine.needs_context |= callee.needs_context
                routine.is_random |= callee.is_random
                routine.codes[node] = len(routine.faults)
                routine.faults += [Fault(node.span or f.span, f.message) for f in callee.faults]
            case AllocateConst(var, data):
                routine.needs_context |= self.weights is Weights.MAPPED
                if data not in self.offsets:
                    self.offsets[data] = self._place(data)
                    self._arrays[data] = self._namer.fresh(f"{var.name}_{len(self._arrays)}")
                    if self.prefix:
                        self.names.add(self.array_name(data))
            case For(schedule=Schedule.PARALLEL):
                routine.needs_context = True
            case Call(machine.SEED | machine.RUN):
                routine.needs_context = routine.is_random = True
            case Call(machine.HEAP_BLOCK, (Literal(number),)):
                self.heap_blocks = max(self.heap_blocks, int(number) + 1)
            case Call(machine.TRACE, attrs=machine.Named(name)):
                nodes = tuple(map(str, node.span or ()))
                self.steps[node] = len(self.steps), Step(name, nodes)
            case Extern(unit=CUnit() as unit) | StateOf(unit):
                self._units.setdefault(StructuralKey(unit), len(self._units))
        routine.needs_context |= isinstance(node, Call) and node.op in _ON_THE_CONTEXT

    def _place(self, data: PoolEntry) -> int:
        if (repacking := self._storage.repacking(data)) is None:
            return self._storage.store(data)
        self.repacked[data] = self.repacked_bytes, repacking
        self.repacked_bytes += aligned_bytes(data)
        return repacking.offset

    @property
    def units(self) -> list[CUnit]:
        """The outside C files, each in the place of its state."""
        return [key.value for key in self._units]

    def state(self, unit: CUnit) -> str:
        """What a file's set-up stored."""
        return f"context->states[{self._units[StructuralKey(unit)]}]"

    def array_name(self, data: PoolEntry) -> str:
        """The name of a constant that is an array of its own."""
        return self.prefix + self._arrays[data]

    def weight(self, data: PoolEntry, c_type: str) -> str:
        """The address of a constant, as a pointer of a type."""
        if self.weights is Weights.ARRAYS:
            return self.array_name(data) + ".values" * needs_bits(data)
        if data in self.repacked:
            return f"({c_type})(ferrule_repacked + {self.repacked[data][0]})"
        return f"({c_type})({self.blob} + {self.offsets[data]})"

    @property
    def blob(self) -> str:
        """The address of the weights, as bytes, unless they are arrays."""
        linked = self._storage.symbol
        return linked if self.weights is Weights.LINKED else "(const uint8_t *)context->weights"


def needs_bits(data: PoolEntry) -> bool:
    """Whether a constant holds a NaN, whose payload C has no way to write."""
    dtype = data.type.dtype
    return dtype.is_float and not dtype.is_narrow and bool(np.isnan(data.array).any())
