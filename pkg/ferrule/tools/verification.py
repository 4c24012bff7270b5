"""Comparing a build with an oracle, and tracing a mismatch to its node and its pass."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx

from ferrule import compiler, pipeline
from ferrule.backends.discovery import resolve
from ferrule.errors import RunError, UnsupportedError
from ferrule.frontend.onnx.building.inputs import fed_inputs, open_dimensions
from ferrule.frontend.onnx.reading.files import OnnxFile, OnnxSource
from ferrule.frontend.onnx.reading.pytorch import node_span
from ferrule.ir import Array, DType, Module
from ferrule.rewrite import Pass, PassContext
from ferrule.rewrite.context import name_of
from ferrule.runtime import Model, TensorSpec
from ferrule.runtime.containers import flattened
from ferrule.runtime.inputs import arrange, conform
from ferrule.runtime.platform.linux import cpu_has
from ferrule.toolchain import Compiler, Progress, resolve_targets
from ferrule.tools import cuts, draws
from ferrule.tools.interpreter import interpret
from ferrule.tools.oracles import Feeds, consult

IMPORT, LOWERING = "import", "lowering"
_SEED = 0


@dataclass(frozen=True)
class Mismatch:
    """Where a build first leaves the oracle.

    Attributes:
        node: The first ONNX node whose result is wrong, when the graph is cut off after it.
        culprit: The pass that makes it so. `"import"` means that the graph is wrong before any
            pass, or else the oracle is. `"lowering"` means a pass that no build can do without.
    """

    node: str
    culprit: str


@dataclass(frozen=True)
class Verdict:
    """The result of comparing a build with an oracle.

    Attributes:
        errors: For each output, by name, its largest error divided by its largest value.
        mismatch: Where the build first goes wrong, or None if every output is within tolerance.
    """

    errors: Mapping[str, float]
    mismatch: Mismatch | None


def verify(
    source: OnnxSource,
    inputs: Mapping[str, npt.ArrayLike],
    *,
    oracle: str = "reference",
    tolerance: float = 1e-4,
    progress: Progress | None = None,
    **options: Any,
) -> Verdict:
    """Builds a model under the current pass context, and compares its outputs with an oracle's.

    The oracle is given the random numbers that the build draws.

    Args:
        oracle: `"reference"`, which is ONNX's own evaluator, or `"onnxruntime"`.
        tolerance: For floats, as a share of the largest finite value. A narrow float may also be
            two of its own steps away. Other dtypes must be exact.
        **options: Those of `ferrule.compile`.
    """
    built = compiler.compile(source, progress=progress, **options)
    arrays = map(_fed, built.inputs, arrange(built.manifest, (), inputs, built.inputs))
    feeds = {spec.name: array for spec, array in zip(built.inputs, arrays, strict=True)}
    given = {name: np.asarray(value) for name, value in (options.get("params") or {}).items()}
    model = fixed = OnnxFile.read(source).whole()
    positions = cuts.sort_nodes(model.graph)
    actual = _first_run(built, feeds)
    if built.manifest.is_random:
        showing = compiler.compile(draws.showing_draws(model), progress=progress, **options)
        fixed = draws.with_draws(model, _first_run(showing, feeds))
    expected = consult(oracle, fixed, feeds | given)
    errors = {
        name: max((_error(*pair) for pair in _pairs(actual[name], expected[name])), default=0.0)
        for name in expected
    }
    if not _differs(actual, expected, tolerance):
        return Verdict(errors, None)

    nodes = fixed.graph.node
    everything = [name for node in nodes for name in node.output if name]
    expected = consult(oracle, cuts.with_outputs(fixed, len(nodes), everything), feeds | given)
    search = _Search(model, feeds, {**feeds, **given, **expected}, tolerance, options, progress)
    return Verdict(errors, search.mismatch(positions))


def _fed(spec: TensorSpec, value: Any) -> Any:
    """An input as the oracles take it."""
    if value is None:
        return None
    if spec.dtype == object:
        return np.asarray(value).astype(str).astype(object)
    return [conform(spec, item) for item in value] if spec.is_sequence else conform(spec, value)


def _pairs(actual: Any, expected: Any) -> list[tuple[Array, Array]]:
    """The arrays of two values, side by side. If only one has an array, the shapes differ."""
    ours, theirs = (flattened({"": value}) for value in (actual, expected))
    if ours.keys() != theirs.keys():
        return [(np.empty(0), np.empty(1))]
    return [(ours[part], theirs[part]) for part in ours]


def _first_run(model: Model, feeds: Feeds) -> Feeds:
    """The outputs, with the same random numbers in every build."""
    model.seed(_SEED)
    return model.run(feeds)


def _error(actual: Array, expected: Array) -> float:
    """The error of an output.

    It is infinite if shapes differ, or the places of infinities and NaN.
    """
    if actual.shape != expected.shape:
        return np.inf
    if np.array_equal(actual, expected):
        return 0.0
    if actual.dtype == object:
        return np.inf
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return np.inf
    gap, scale = (np.abs(x).max(initial=0) for x in (ours[finite] - theirs[finite], theirs[finite]))
    return float(gap / (scale or 1))


def _differs(actual: Feeds, expected: Feeds, tolerance: float) -> bool:
    def is_wrong(ours: Array, theirs: Array) -> bool:
        if ours.dtype == object or not DType.of(ours.dtype).is_float:
            return not np.array_equal(ours, theirs)
        return _error(ours, theirs) > max(
            tolerance, 2 * 2.0 ** -DType.of(ours.dtype).format.mantissa
        )

    shared = (name for name in actual if name in expected)
    return any(is_wrong(*pair) for name in shared for pair in _pairs(actual[name], expected[name]))


@dataclass(frozen=True)
class _Search:
    """Finds the first wrong node, and then the pass that is to blame, each by bisection.

    It builds whole prefixes of the model, so that they are optimised as the model itself is.
    """

    model: onnx.ModelProto
    feeds: Feeds
    expected: Feeds
    tolerance: float
    options: Mapping[str, Any]
    progress: Progress | None

    def mismatch(self, positions: Sequence[int]) -> Mismatch:
        """`positions` are those that the nodes have in the model's file."""
        nodes = self.model.graph.node
        if not nodes:
            return Mismatch("no node", LOWERING)

        def is_wrong_after(position: int) -> bool:
            if not cuts.crossing(self.model, position + 1):
                return False
            module = self._prefix(position + 1)
            return self._is_wrong(module, PassContext.current().planned(self._steps(module)))

        first = bisect.bisect_left(range(len(nodes) - 1), True, key=is_wrong_after)
        node = node_span(nodes[first], nodes[first].name, positions[first])
        return Mismatch(str(node), self._culprit(self._prefix(first + 1)))

    def _prefix(self, count: int) -> Module:
        cut = cuts.with_outputs(self.model, count, cuts.crossing(self.model, count))
        dims, shapes, params = (self.options.get(key) or {} for key in ("dims", "shapes", "params"))
        known = open_dimensions(fed_inputs(cut.graph, params), shapes)
        return compiler.module_of(cut, {n: dims[n] for n in dims if n in known}, shapes, params)

    def _steps(self, module: Module) -> Sequence[Pass]:
        return pipeline.for_library(module, resolve(self.options.get("backends", ())))

    def _culprit(self, module: Module) -> str:
        """Turns the passes that can be left out back on, in order."""
        own = self._steps(module)
        steps = PassContext.current().planned(own)
        optional = [
            i for i, s in enumerate(steps) if s not in own or name_of(s) in pipeline.OPTIONAL
        ]

        def with_first(count: int) -> list[Pass]:
            return [step for i, step in enumerate(steps) if i not in optional[count:]]

        count = bisect.bisect_left(
            range(len(optional)), True, key=lambda n: self._is_wrong(module, with_first(n))
        )
        if count:
            return name_of(steps[optional[count - 1]])
        plain = [s for s in pipeline.for_library(module) if name_of(s) not in pipeline.OPTIONAL]
        if self.options.get("backends") and not self._is_wrong(module, plain):
            return "lower_regions"
        return self._first_wrong_graph(module, plain)

    def _first_wrong_graph(self, module: Module, steps: Sequence[Pass]) -> str:
        if not module.vocabulary.is_empty:
            return LOWERING  # The interpreter takes and gives only numbers.
        names = list(getattr(module["main"], "result_names", ()))
        try:
            for step in (None, *steps):
                module = module if step is None else self._context().run(module, [step])
                results = dict(zip(names, interpret(module, [*self.feeds.values()]), strict=True))
                if _differs(results, self.expected, self.tolerance):
                    return IMPORT if step is None else name_of(step)
        except (RunError, UnsupportedError):
            pass
        return LOWERING

    def _context(self) -> PassContext:
        targets = resolve_targets(self.options.get("target", "native"), Compiler.find())
        target = next((own for own in targets if all(map(cpu_has, own.features))), targets[-1])
        return PassContext(target, precision=self.options.get("precision", "float32"))

    def _is_wrong(self, module: Module, steps: Sequence[Pass]) -> bool:
        context = self._context()
        built = compiler.load_lowered(context.run(module, steps), context.target, self.progress)
        try:
            return _differs(_first_run(built, self.feeds), self.expected, self.tolerance)
        except RunError:
            return True
