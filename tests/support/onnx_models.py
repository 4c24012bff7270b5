"""Building small ONNX models, and comparing Ferrule's results with the oracles'.

A build is slow next to a run, so a `Graph` gathers many cases, each an output:

    def build(g):
        x = g.input(draw((2, 3)))
        for axis in (0, 1):
            g.case("Softmax", x, axis=axis)

    sweep(build, opset=13)
"""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_slice import Slice_10

import ferrule as fr
from support.graphs import assert_close

IR_VERSION = 10


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def parse(text, opset=18):
    """A model from a graph, and any functions after it, in ONNX's text syntax."""
    imports = f'["": {opset}, "com.microsoft": 1, "local": 1]'
    return onnx.parser.parse_model(f"<ir_version: {IR_VERSION}, opset_import: {imports}>\n{text}")


def by_runtime(model, feeds):
    """The outputs by ONNX Runtime, with its optimiser off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class Slice(Slice_10):
    """The reference slices as NumPy does, but ONNX clamps a start before the axis to its first."""

    op_domain = ""

    def _run(self, data, starts, ends, axes=None, steps=None):
        lengths = np.take(data.shape, range(np.size(starts)) if axes is None else axes)
        return super()._run(data, np.maximum(starts, -lengths), ends, axes, steps)


def by_reference(model, feeds):
    """The outputs by ONNX's reference implementation."""
    with np.errstate(all="ignore"):
        versions = [entry.version for entry in model.opset_import if not entry.domain]
        corrected = [Slice] if versions and versions[0] >= 10 else []
        return ReferenceEvaluator(model, new_ops=corrected).run(None, feeds)


def assert_alike(actual, expected, tolerance=2e-5, label=""):
    """`assert_close`, for strings, lists and ZipMap's dicts too."""
    if isinstance(expected, list):
        assert isinstance(actual, list), label
        assert len(actual) == len(expected), label
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair, tolerance, label)
    elif isinstance(expected, dict):
        assert actual == pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True), label
    elif np.asarray(expected).dtype == object:
        np.testing.assert_array_equal(actual, expected, label, strict=True)
    else:
        assert_close(actual, expected, tolerance, label)


def check(model, *feeds, oracle=by_runtime, tolerance=2e-5, **options):
    """Compiles once, and compares every output with the oracle's on each feed."""
    compiled = fr.compile(model, **options)
    faults = []
    for feed in feeds:
        actual = compiled.run(feed)
        for info, expected in zip(model.graph.output, oracle(model, feed), strict=True):
            try:
                assert_alike(actual[info.name], expected, tolerance, info.name)
            except AssertionError as error:
                faults.append(str(error))
    assert not faults, "\n".join(faults)
    return compiled


class Graph:
    """A model being built. Values are names, and None stands for an input that is left out.

    With `constant`, what would be an input is an initializer, so that folding computes the results.
    With `open_sizes`, each size of an input but 1 is a symbol, which equal sizes share.
    """

    def __init__(self, opset=18, *, constant=False, open_sizes=False, ml_opset=3):
        self._domains = {"com.microsoft": 1, "ai.onnx.ml": ml_opset}
        self.opset, self.constant, self.open_sizes = opset, constant, open_sizes
        self.feeds, self._inputs, self._initializers = {}, [], []
        self._nodes, self._outputs = [], []

    def input(self, array, shape=None):
        """A value that is fed. `shape` may name open dimensions."""
        array = np.asarray(array)
        if self.constant:
            return self.initializer(array)
        if shape is None and self.open_sizes:
            shape = [size if size == 1 else f"n{size}" for size in array.shape]
        name, kind = f"x{len(self._inputs)}", helper.np_dtype_to_tensor_dtype(array.dtype)
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape or array.shape))
        self.feeds[name] = array
        return name

    def initializer(self, array):
        name = f"c{len(self._initializers)}"
        self._initializers.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, outputs=1, **attributes):
        """Adds a node, whose `op` may start with a domain. An array becomes an initializer."""
        names = [
            "" if x is None else x if isinstance(x, str) else self.initializer(x) for x in inputs
        ]
        label = f"{op}#{len(self._nodes)} {attributes}"
        results = [f"{label} {position}" for position in range(outputs)]
        domain, _, op_type = op.rpartition(".")
        self._nodes.append(helper.make_node(op_type, names, results, domain=domain, **attributes))
        return results[0] if outputs == 1 else results

    def case(self, op, *inputs, outputs=1, **attributes):
        """Adds a node whose results are outputs of the model."""
        results = self.node(op, *inputs, outputs=outputs, **attributes)
        self.output(*([results] if outputs == 1 else results))
        return results

    def output(self, *names):
        self._outputs += map(helper.make_empty_tensor_value_info, names)

    def model(self):
        graph = helper.make_graph(
            self._nodes, "cases", self._inputs, self._outputs, self._initializers
        )
        opsets = [helper.make_opsetid(*own) for own in {"": self.opset, **self._domains}.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def check(self, *feeds, **options):
        """Compares with an oracle on the graph's own inputs, and on any other `feeds`."""
        return check(self.model(), self.feeds, *feeds, **options)


def sweep(build, opset=18, **options):
    """Checks the cases that `build(graph)` adds, with their inputs fed and then constant."""
    for constant in (False, True):
        graph = Graph(opset, constant=constant)
        build(graph)
        graph.check(**options)
