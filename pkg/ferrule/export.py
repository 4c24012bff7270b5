"""From a model's source to a folder of C."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrule import pipeline
from ferrule.backends import Backend
from ferrule.backends.discovery import resolve
from ferrule.codegen.linkage import Weights
from ferrule.codegen.standalone.folder import Folder
from ferrule.codegen.standalone.settings import MARK, Settings, default_name, is_generated
from ferrule.compiler import check_weights, lowering_faults, reporting_context
from ferrule.errors import InputError
from ferrule.frontend.onnx.reading.files import OnnxSource
from ferrule.frontend.sources import Choices, opened
from ferrule.ir import Module
from ferrule.passes.loop.occupancy import arena_blocks, fullest
from ferrule.passes.options.outputs import Outputs
from ferrule.passes.options.quantized_io import Levels, with_quantized_io
from ferrule.passes.options.specialization import Dims, Params, Shapes
from ferrule.passes.options.state import StateChoice
from ferrule.passes.quantization.fixed_point import requantize_in_integers
from ferrule.passes.quantization.float_layers import FloatLayer, float_layers, is_quantized
from ferrule.rewrite import Pass
from ferrule.runtime.files import replacing
from ferrule.target import Target
from ferrule.target.embedded import is_microcontroller
from ferrule.toolchain import Progress, resolve_target
from ferrule.toolchain.weights import Blob


@dataclass(frozen=True)
class LiveTensor:
    """A tensor, or a kernel's scratch memory, with the nodes that write it."""

    name: str
    nodes: tuple[str, ...]
    bytes: int


@dataclass(frozen=True)
class Export:
    """What `export_c` wrote, and the memory that it needs.

    Attributes:
        files: The paths of the files, relative to the folder.
        command: The shell command that builds the folder, once it has a `main`.
        flash_bytes: The size of the weights and other constants. It does not count the code.
        arena_bytes: The working memory for the largest inputs, or None if a dimension has no bound.
        stack_bytes: A bound on each thread's stack, in optimised code.
        peak: What is in the arena when it is fullest. A dimension with no bound counts as 128.
        float_layers: The layers of a quantised model that stayed in floating point. Other targets
            than Cortex-M scale all sums in it, so there only products are listed.
    """

    files: tuple[str, ...]
    command: str
    flash_bytes: int
    arena_bytes: int | None
    stack_bytes: int
    peak: tuple[LiveTensor, ...]
    float_layers: tuple[FloatLayer, ...] = ()


def export_c(
    source: OnnxSource | Module,
    folder: str | os.PathLike[str],
    *,
    name: str | None = None,
    dims: Dims | None = None,
    shapes: Shapes | None = None,
    params: Params | None = None,
    outputs: Outputs | None = None,
    state: StateChoice = None,
    target: str | Target = "portable",
    precision: str = "float32",
    weights: str = "linked",
    backends: Sequence[str | Backend] = (),
    threads: int | None = None,
    allocator: bool = False,
    section: str | None = None,
    quantized_io: bool = False,
    progress: Progress | None = None,
) -> Export:
    """Writes a model as C that needs nothing of Ferrule's. Other options are those of `compile`.

    Args:
        folder: Is made if need be. Only files that Ferrule generated are replaced or removed.
        name: The prefix of every file and symbol. The default comes from the model's name.
        threads: The most that a run uses, which the arena is sized for. The default is 1.
        allocator: Whether the caller's functions give the memory for sizes that depend on data.
            Otherwise each of those needs a bound.
        section: The linker section of the weights.
        quantized_io: Whether a quantised model takes and gives bytes in place of floats. The
            header then has their scales and zero points.
    """
    check_weights(weights)
    backends, cpu = resolve(backends), resolve_target(target)
    choices = Choices(dims or {}, shapes or {}, params or {}, outputs, state)
    module, carried = choices.apply(opened(source), tied=True)
    levels: dict[str, Levels] = {}
    if quantized_io:
        module, levels = with_quantized_io(module, carried)
    scales = {tensor: (own.scale, own.zero_point) for tensor, own in levels.items()}
    name = default_name(module.name) if name is None else name
    threads = 1 if threads is None else threads
    settings = Settings(name, cpu, threads, weights == "file", allocator, section, scales)

    # A backend's symbols start with the module's name.
    module, peak = module.replace(name=name), list[LiveTensor]()
    steps = list(pipeline.for_export(module, backends, threads=threads, heap=allocator))
    steps.insert(steps.index(pipeline.memory_planner(heap=allocator)), _measuring(peak, settings))
    in_float: list[FloatLayer] = []
    if is_quantized(module):
        steps.insert(steps.index(requantize_in_integers) + 1, _listing(in_float, cpu))
    with lowering_faults(source, backends):
        export = Folder(
            reporting_context(cpu, precision, len(steps), progress).run(module, steps),
            settings,
            carried,
        )

    blob = Blob((offset, data.array) for data, offset in export.linkage.offsets.items())
    identity, binaries = blob.identify(), {}
    if export.linkage.weights is Weights.MAPPED:
        binaries[f"{name}.weights"] = identity.header()
    elif export.linkage.weights is Weights.LINKED:
        binaries[f"{name}_weights.c.bin"] = b""
    texts, path = export.files(identity), Path(folder)
    try:
        _write(path, name, texts)
        for file, header in binaries.items():
            blob.write(path / file, header)
    except OSError as error:
        raise InputError(f"cannot write to {str(path)!r}: {error.strerror}") from None
    return Export(
        tuple(sorted([*texts, *binaries])),
        export.command,
        sum(data.array.nbytes for data in export.linkage.offsets),
        export.arena_bytes,
        export.stack_bytes,
        tuple(peak),
        tuple(in_float),
    )


def _measuring(peak: list[LiveTensor], settings: Settings) -> Pass:
    def measure_arena(module: Module) -> Module:
        blocks = arena_blocks(module, {}, settings.threads, bounded=not settings.allocator)
        peak.extend(
            LiveTensor(t.name, tuple(map(str, t.span or ())), t.size) for t in fullest(blocks)
        )
        return module

    return measure_arena


def _listing(found: list[FloatLayer], target: Target) -> Pass:
    def list_float_layers(module: Module) -> Module:
        found.extend(float_layers(module, only_products=not is_microcontroller(target)))
        return module

    return list_float_layers


def _write(folder: Path, name: str, texts: Mapping[str, Iterable[str]]) -> None:
    for path in map(folder.joinpath, texts):
        if path.exists() and not is_generated(path):
            raise InputError(f"{str(path)!r} was not generated by Ferrule, and would be replaced")
    for parent in {(folder / file).parent for file in texts}:
        parent.mkdir(parents=True, exist_ok=True)
    # What is left of an earlier export would be built with this one.
    optional = re.compile(rf"{name}_(weights(_\d+)?|outside_\d+|pool|wasm)\.[ch]|{name}\.mjs")
    for path in sorted(folder.iterdir()):
        if optional.fullmatch(path.name) and path.name not in texts and is_generated(path):
            path.unlink()
    for file, lines in texts.items():
        with replacing(folder / file) as stream:
            stream.write(f"{MARK}\n".encode())
            stream.writelines(f"{line}\n".encode() for line in lines)
