"""A compiled model, as Python sees it."""

import copy
import os
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from ferrule.errors import InputError, RunError
from ferrule.runtime._native import ffi, lib
from ferrule.runtime.artifact import Artifact
from ferrule.runtime.generator import Generator
from ferrule.runtime.inputs import arrange, conform, solve_symbols
from ferrule.runtime.interruption import Flag, cause_of_stop, check_flag
from ferrule.runtime.library import Library
from ferrule.runtime.manifest import Manifest, TensorSpec
from ferrule.runtime.outputs import Destinations
from ferrule.runtime.plan import Plan, describe_error
from ferrule.runtime.platform.cpus import available_cpus
from ferrule.runtime.profile import KernelProfile, summarize
from ferrule.runtime.stream import Stream, run_once
from ferrule.runtime.translation import Translator
from ferrule.runtime.workspace import Workspaces

__all__ = ["Model", "load"]

_MAX_PLANS = 1024
_MISALIGNED = lib.FERRULE_MISALIGNED
_call = lib.ferrule_call
_address = ffi.from_buffer


class Model:
    """A compiled model. It can be called from several threads at once, forked and pickled.

    Its code is loaded when it is first needed, so a model for another CPU can still be saved.
    """

    def __init__(self, artifact: Artifact, threads: int | None = None) -> None:
        self._artifact = artifact
        manifest = artifact.manifest
        self._inputs, self._outputs = map(manifest.for_caller, (manifest.inputs, manifest.outputs))
        self._translator = None if manifest.is_numeric else Translator(manifest)
        self._input_names = tuple(spec.name for spec in self.inputs)
        self._output_names = tuple(spec.name for spec in self.outputs)
        self._loaded: Library | None = None
        self._plans: dict[object, Plan] = {}
        self._workspaces = Workspaces()
        self._generator = Generator() if self.manifest.is_random else None
        self.threads = threads

    @property
    def manifest(self) -> Manifest:
        """What the library records about itself.

        Its `target` is the name of the code that runs, `features` lists the CPU's extensions which
        that needs, and `parameters` has the id, key, dtype and shape of each constant that
        `parameter` can give.
        """
        return self._artifact.manifest

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each input, in the order in which a call takes them."""
        return self._inputs

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The name, dtype and shape of each output, in the order in which a call gives them."""
        return self._outputs

    @property
    def metadata(self) -> dict[str, str]:
        """The `metadata_props` of the ONNX file."""
        return dict(self.manifest.provenance.metadata)

    @property
    def threads(self) -> int:
        """The most threads that a run uses. Setting None picks the CPUs this process may use."""
        return self._threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
            raise InputError(f"threads must be a positive integer or None, got {threads!r}")
        self._requested_threads = threads
        self._threads = available_cpus() if threads is None else int(threads)
        self._plans = {}

    def seed(self, seed: int | None) -> None:
        """Restarts the random operators, so that the runs that follow depend on `seed` alone.

        None takes a seed from the system, as a new model does.
        """
        (self._generator or Generator()).seed(seed)

    def __call__(self, /, *values: ArrayLike, **named: ArrayLike) -> Any:
        """Runs on inputs given by position or name. Returns an array, or a tuple of several."""
        given = self._arrange(values, named) if named else values
        outputs = self._execute(given) if self._translator is None else self._translated(given)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        out: Mapping[str, Any] | None = None,
        cancel: Flag | None = None,
    ) -> dict[str, Any]:
        """Runs on named inputs, and returns the outputs by name, in the graph's order.

        Args:
            out: For any of the outputs, an array or a tensor of its dtype and shape to put it in.
            cancel: A `threading.Event`. Once it is set, the run ends with `CancelledError`.
        """
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise InputError(f"run takes a mapping of names to arrays, got {type(inputs).__name__}")
        given = self._arrange((), inputs)
        if cancel is not None:
            check_flag(cancel)
        into = None if out is None else Destinations(self._outputs, out)
        if self._translator is None:
            outputs = self._execute(given, into, cancel)
        else:
            outputs = self._translated(given, into, cancel)
        if len(outputs) == 1:  # `zip` would be a tenth of a small model's time.
            results = {self._output_names[0]: outputs[0]}
        else:
            results = dict(zip(self._output_names, outputs))  # noqa: B905 (`strict` costs 0.1 us)
        if into is not None:
            into.deliver(results)
        return results

    def stream(self) -> Stream:
        """A new sequence of steps, which holds the state that the model was compiled with."""
        if not self.manifest.state.tensors:
            raise InputError("the model has no state: compile it with `state`, such as 'auto'")
        return Stream(self)

    def profile(
        self, inputs: Mapping[str, ArrayLike], *, runs: int = 15
    ) -> tuple[KernelProfile, ...]:
        """Times each call of a kernel over so many runs, after one that warms the caches."""
        if runs < 1:
            raise InputError(f"runs must be at least 1, got {runs!r}")
        if not isinstance(inputs, Mapping):
            kind = type(inputs).__name__
            raise InputError(f"profile takes a mapping of names to arrays, got {kind}")
        given, _ = Translator(self.manifest).encode(self._arrange((), inputs))
        values, steps = self._conform(given), self.manifest.steps
        tallies = [ffi.new("ferrule_tally[]", len(steps)) for _ in range(1 + runs)]
        # A copy has workspaces that no other thread can take.
        alone = copy.copy(self)
        workspace = alone._workspaces.new(self._library(), self.manifest)
        alone._loaded, alone._workspaces.idle = self._loaded, [workspace]
        for tally in tallies:
            workspace.native.tallies = tally
            alone._execute(values)
        return summarize(steps, tallies[1:])

    def parameter(self, id: int) -> NDArray[Any]:
        """A read-only view of the constant that has this id in `manifest.parameters`."""
        for parameter in self.manifest.parameters:
            if parameter.id == id:
                return self._library().parameter(parameter)
        raise InputError(
            f"none of the model's {len(self.manifest.parameters)} parameters has the id {id!r}"
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the library, and beside it any weight file, atomically."""
        self._artifact.save(Path(path))

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._generator and {"_generator": copy.copy(self._generator)}
        return Model, (self._artifact, self._requested_threads), state

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, specs)) for specs in (self.inputs, self.outputs))
        return f"<ferrule.Model ({inputs}) -> ({outputs})>"

    def _library(self) -> Library:
        if self._loaded is None:
            self._loaded = Library(self._artifact)
        return self._loaded

    def _arrange(self, values: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        if not values and tuple(named) == self._input_names:
            return tuple(named.values())
        return arrange(self.manifest, values, named, self._inputs)

    def _translated(
        self, values: Sequence[object], into: Destinations | None = None, cancel: Flag | None = None
    ) -> list[Any]:
        """A run of a model that has more than tensors of numbers at its edges."""
        assert self._translator is not None
        encoded, unknown = self._translator.encode(values)
        return self._translator.decode(self._execute(encoded, into, cancel), unknown)

    def _execute(
        self,
        values: Sequence[Any],
        into: Destinations | None = None,
        cancel: Flag | None = None,
        generator: Generator | None = None,
        plan: Plan | None = None,
    ) -> list[NDArray[Any]]:
        """The hot path. On one or two items, plain loops beat `map` and comprehensions.

        Nothing is checked here in so many words. A plan exists only for shapes and dtypes that
        were accepted before, and only a C-contiguous array yields its address.

        Random operators draw from `generator`, or else from the model's own. A stream brings
        its own `plan`.
        """
        key: tuple[object, ...] = ()
        addresses = []
        try:
            for value in values:
                key += value.shape, value.dtype
                addresses.append(_address(value))
            plan = plan or self._plans[key]
        except (AttributeError, BufferError, KeyError, TypeError, ValueError):
            plan = None
        if plan is None:
            if self.manifest.state.caches:
                return run_once(self, self._conform(values), cancel)
            plan, addresses = self._prepare(values)
        outputs = []
        allocators = plan.allocators if into is None else into.allocators(plan, addresses)
        for allocate in allocators:
            outputs.append(output := allocate())
            addresses.append(_address(output))
        if plan.tensors is not None:
            addresses = plan.with_caches(addresses)

        idle = self._workspaces.idle
        try:
            workspace = idle.pop()
        except IndexError:
            workspace = self._workspaces.new(self._library(), self.manifest)
        if workspace.settled == plan.arena_bytes and cancel is None:
            code = _call(plan.binding, workspace.native, addresses)
        else:
            code = workspace.run(plan, addresses, generator or self._generator, cancel)
            if plan.late and not code:
                plan.collect(outputs, workspace.lend)
            self._workspaces.review(workspace, plan.arena_bytes)
        idle.append(workspace)
        if not code:
            return outputs
        if code == _MISALIGNED:
            return self._execute(self._conform(values), into, cancel, generator)
        if code == lib.FERRULE_STOPPED:
            raise cause_of_stop()
        error = InputError if code in self.manifest.input_errors else RunError
        raise error(describe_error(self.manifest, code))

    def _conform(self, values: Sequence[object]) -> list[NDArray[Any]]:
        return list(map(conform, self.manifest.inputs, arrange(self.manifest, values, {})))

    def _prepare(self, values: Sequence[object]) -> tuple[Plan, list[Any]]:
        """The plan and the inputs' addresses, which keep any copies alive."""
        arrays = self._conform(values)
        key = tuple(part for array in arrays for part in (array.shape, array.dtype))
        plans = self._plans
        if (plan := plans.get(key)) is None:
            shapes = [array.shape for array in arrays]
            dims = solve_symbols(self.manifest, shapes)
            plan = Plan(self._library(), self.manifest, dims, self._threads, shapes)
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plans[key] = plan
        return plan, list(map(_address, arrays))


def load(path: str | os.PathLike[str], threads: int | None = None) -> Model:
    """Loads a saved model. That runs its code, so load only what you trust.

    `threads` defaults to the CPUs that this process may use.
    """
    model = Model(Artifact.open(Path(path)), threads)
    model._library()
    return model
