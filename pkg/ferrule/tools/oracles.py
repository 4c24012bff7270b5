"""Implementations of ONNX that Ferrule's results can be held against."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from ferrule import compiler
from ferrule.errors import FerruleError, InputError, UnsupportedError
from ferrule.frontend.onnx.building.registry import converted_operators, find_converter
from ferrule.ir import Array

Feeds = Mapping[str, Array]


class _UsersOperator(OpRun):
    """A node that ONNX does not define, compiled alone on constant inputs.

    Folding then computes it by its operators' `evaluate`, where they have that.
    """

    def _run(self, *inputs: Any, **_attributes: Any) -> tuple[Any, ...]:
        node, helper = self.onnx_node, onnx.helper
        given = {name: x for name, x in zip(node.input, inputs, strict=True) if name}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
            [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in given.items()],
        )
        opsets = [helper.make_opsetid(*item) for item in self.run_params["opsets"].items()]
        results = compiler.compile(helper.make_model(graph, opset_imports=opsets)).run({})
        return tuple(results.get(name, np.empty(0)) for name in node.output)


def _is_users(domain: str, name: str) -> bool:
    newest = find_converter(domain, name, sys.maxsize)
    is_outside = newest is not None and not newest.function.__module__.startswith("ferrule.")
    return is_outside and not onnx.defs.has(name, domain)


def _reference(model: onnx.ModelProto, feeds: Feeds) -> Any:
    users = [
        type(name, (_UsersOperator,), {"op_domain": domain})
        for domain, name in converted_operators()
        if _is_users(domain, name)
    ]
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return ReferenceEvaluator(model, new_ops=users).run(None, dict(feeds))


def _onnxruntime(model: onnx.ModelProto, feeds: Feeds) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        runtime = importlib.import_module("onnxruntime")
    except ImportError:
        raise UnsupportedError("this oracle needs `pip install onnxruntime`") from None
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(model.SerializeToString(), options, providers).run(None, feeds)


ORACLES: Mapping[str, Callable[[onnx.ModelProto, Feeds], Sequence[Any]]] = {
    "reference": _reference,
    "onnxruntime": _onnxruntime,
}


def consult(oracle: str, model: onnx.ModelProto, feeds: Feeds) -> dict[str, Any]:
    """The model's outputs by name. Each is an array, a list or None."""
    if oracle not in ORACLES:
        raise InputError(f"oracle must be {' or '.join(map(repr, ORACLES))}, got {oracle!r}")
    try:
        results = ORACLES[oracle](model, feeds)
    except FerruleError:
        raise
    except Exception as error:
        (other,) = set(ORACLES) - {oracle}
        raise UnsupportedError(
            f"the oracle {oracle!r} cannot run this model, so try {other!r}: {error}"
        ) from error
    values = (y if y is None or isinstance(y, list) else np.asarray(y) for y in results)
    return {info.name: y for info, y in zip(model.graph.output, values, strict=True)}
