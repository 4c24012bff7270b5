"""From a model's source to a loaded library."""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext

import numpy as np

from ferrule import pipeline
from ferrule.backends import Backend
from ferrule.backends.discovery import resolve
from ferrule.codegen.library import LibraryWriter, VariantWriter, generate_library
from ferrule.codegen.variants import Variant
from ferrule.errors import InputError, IRError, UnsupportedError, own_ir
from ferrule.frontend.onnx.building.registry import has_outside_converters
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.frontend.sources import Choices, opened
from ferrule.ir import Block, Function, Module, Op, post_order
from ferrule.kernels.tiling import Tile
from ferrule.passes.loop.memory import uses_heap
from ferrule.passes.options.outputs import Outputs
from ferrule.passes.options.specialization import Dims, Params, Shapes
from ferrule.passes.options.state import StateChoice
from ferrule.rewrite import PassContext
from ferrule.rewrite.context import check_precision
from ferrule.runtime import Model
from ferrule.runtime.artifact import Artifact
from ferrule.target import Target
from ferrule.target.families import BFLOAT16_FEATURES, BYTE_FEATURES, baseline, without_unused
from ferrule.toolchain import (
    Build,
    Cache,
    Compiler,
    KernelLowering,
    Progress,
    Targets,
    build,
    cache_key,
    fingerprint,
    resolve_targets,
)

__all__ = ["compile"]


def compile(
    source: OnnxSource | Module,
    *,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    params: Params | None = None,
    outputs: Outputs | None = None,
    state: StateChoice = None,
    target: Targets = "native",
    precision: str = "float32",
    weights: str = "linked",
    backends: Sequence[str | Backend] = (),
    threads: int | None = None,
    progress: Progress | None = None,
) -> Model:
    """Compiles a model to C, builds that, and loads it.

    Args:
        source: The path or bytes of an ONNX file, an `onnx.ModelProto`, or a `Module`.
        dims: For open dimensions, a size or inclusive bounds. The others stay open.
        shapes: For inputs, a whole shape of sizes and names.
        params: For inputs, the value that makes each a constant.
        outputs: The values to give, by name. A mapping has a NumPy index for each, or None.
        state: For inputs, the output that a stream feeds back. "auto" finds a decoder's caches.
        target: The CPU to build for, by name or as a `Target`. Given a list, or "x86-64" or
            "aarch64", the library has code for each, and picks the best when it is loaded.
        precision: "bfloat16" lets products with constant weights round both operands to that, on a
            CPU that has instructions for it.
        weights: Whether they are linked into the library, or mapped from a file beside it.
        backends: Names or objects, in order of preference, that compute the calls they accept.
        threads: The most that a run uses. The default is the CPUs that this process may use.
        progress: Called with a stage's name, the steps done and the steps in all.
    """
    check_weights(weights)
    check_precision(precision)
    choices = Choices(dims or {}, shapes or {}, params or {}, outputs, state)
    backends = resolve(backends)
    compiler, cache, key = Compiler.find(), Cache(), None
    cpus = resolve_targets(target, compiler)
    if precision != "bfloat16":
        cpus = without_unused(cpus, BFLOAT16_FEATURES)
    if isinstance(source, Module):
        module, carried = choices.apply(source)
    else:
        file = OnnxFile.read(source)
        # Outside code could change the result in ways that no key can see.
        if not _runs_outside_code(backends):
            options = repr(
                (
                    dataclasses.replace(choices, params={}),
                    _digests(choices.params),
                    precision,
                    weights,
                )
            )
            key = cache_key(*(fingerprint(cpu, compiler) for cpu in cpus), options, *file.digests())
            if (path := cache.lookup(key)) is not None:
                return Model(Artifact.open(path), threads)
        module, carried = choices.apply(file)
        del file
    # Each pass frees the weights that it replaces, unless something here still holds them.
    held = [module]
    del module
    oldest = baseline(compiler.arch)
    common = cpus[0] if len(cpus) == 1 else oldest
    library = LibraryWriter(carried, linked_weights=weights == "linked", baseline=oldest)
    with lowering_faults(source, backends), Build(common, compiler, progress=progress) as job:
        for cpu in cpus:
            compiler.check_builds_for(cpu)
        for unit in library.runtime:
            job.add(unit)
        _Lowering(compiler, backends, precision, library, job, progress).run(held, cpus)
        path = job.finish(library.program(), weights=weights)
    if key is not None:
        cache.remember(key, path)
    return Model(Artifact.open(path), threads)


@dataclasses.dataclass(frozen=True)
class _Lowering:
    """Takes a module to C for each target of a library, and has that compiled as it is written."""

    compiler: Compiler
    backends: Sequence[Backend]
    precision: str
    library: LibraryWriter
    job: Build
    progress: Progress | None

    def run(self, held: list[Module], targets: list[Target]) -> None:
        """Lowers the one module in `held` for each target, and adds its C to the build.

        The module is popped from `held` for the last target, so that passes can free its weights.
        """
        # A user's context is shown the whole module after each pass, so then nothing goes ahead.
        is_watched = PassContext.is_active()
        steps = (pipeline.for_library if is_watched else pipeline.to_kernels)(
            held[0], self.backends
        )

        def lowered(target: Target, *, is_last: bool) -> Module:
            context = reporting_context(target, self.precision, len(steps), self.progress)
            return context.run(held.pop() if is_last else held[0], steps)

        module = lowered(targets[0], is_last=len(targets) == 1)
        if len(targets) > 1 and not is_watched and not _multiplies_bytes(module):
            targets = without_unused(targets, BYTE_FEATURES)
        self.library.expect([Variant(t, self.compiler.emitted_features(t)) for t in targets])
        for position, target in enumerate(targets):
            if position:
                follower = dataclasses.replace(target, leader=targets[0])
                module = lowered(follower, is_last=position == len(targets) - 1)
            writer = self.library.next_variant(module)
            if not is_watched:
                module = _lower_kernels_first(module, target, writer, self.job, self.progress)
            writer.finish(module)


def _multiplies_bytes(module: Module) -> bool:
    nodes = post_order(tuple(module.functions.values()))
    return any(isinstance(node, Tile) and node.product.sums.is_integer for node in nodes)


def _lower_kernels_first(
    module: Module, target: Target, library: VariantWriter, job: Build, progress: Progress | None
) -> Module:
    """Runs the last passes on each kernel and starts to compile it, and then runs them on the rest.

    In the result, a kernel that `library` already has is left with an empty body.
    """
    functions = dict(module.functions)
    kernels = {n: f for n in module.callees_first() if isinstance(f := functions[n], Function)}
    lowering = KernelLowering(target, pipeline.BY_FUNCTION)
    with closing(lowering.each(list(kernels.values()), job.idle_cpus)) as results:
        for done, (name, kernel) in enumerate(kernels.items()):
            if progress is not None:
                progress("generating", done, len(kernels))
            try:
                lowered = next(results)
                if uses_heap(lowered):  # Its blocks must be numbered along with those of the rest.
                    continue
                unit = library.add(name, lowered)
            except (IRError, UnsupportedError):
                library.add(name, lowering.lower(kernel))  # Fails too, but can say at which node.
                raise
            functions[name] = lowered.replace(body=Block())
            if unit is not None:
                job.add(unit)
    return PassContext(target).run(module.with_functions(functions), pipeline.BY_FUNCTION)


def _runs_outside_code(backends: Sequence[object]) -> bool:
    return bool(backends or PassContext.is_active() or Op.extended() or has_outside_converters())


def lowering_faults(
    source: OnnxSource | Module, backends: Sequence[object]
) -> AbstractContextManager[None]:
    """A block in which an `IRError` is Ferrule's fault, unless the user had a hand in the IR."""
    return nullcontext() if isinstance(source, Module) or _runs_outside_code(backends) else own_ir()


def _digests(params: Params) -> dict[str, object]:
    arrays = {name: np.asarray(value) for name, value in params.items()}
    return {
        n: (a.dtype, a.shape, hashlib.sha256(a.tobytes()).hexdigest()) for n, a in arrays.items()
    }


def module_of(source: OnnxSource | Module, dims: Dims, shapes: Shapes, params: Params) -> Module:
    """A model of any kind, under the sizes and values that the user has chosen."""
    return Choices(dims, shapes, params).apply(opened(source))[0]


def load_lowered(module: Module, target: Target, progress: Progress | None = None) -> Model:
    """Builds a module that has been through the pipeline, and loads it."""
    path = build(generate_library(module), target, Compiler.find(), progress=progress)
    return Model(Artifact.open(path))


def check_weights(weights: str) -> None:
    """Raises unless `weights` names a place for them."""
    if weights not in ("linked", "file"):
        raise InputError(f"weights must be 'linked' or 'file', got {weights!r}")


def reporting_context(
    target: Target, precision: str, steps: int, progress: Progress | None
) -> PassContext:
    """The caller's context, for this target and reporting each of so many passes."""
    context, finished = PassContext.current(), itertools.count(1)

    def report(_name: str, _module: Module) -> None:
        if progress is not None:
            progress("optimising", min(next(finished), steps), steps)

    observers = (*context.observers, report)
    return dataclasses.replace(context, target=target, precision=precision, observers=observers)
