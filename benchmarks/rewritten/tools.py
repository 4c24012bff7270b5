"""ONNX Runtime's quantisers, optimisers and float16 converter."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.transformers import float16, optimizer

from benchmarks.inputs import Feed
from benchmarks.rewritten.networks import Draw

_LEVELS = onnxruntime.GraphOptimizationLevel


class _Calibration:
    def __init__(self, feed: Draw) -> None:
        self._feeds = (feed(np.random.default_rng(seed)) for seed in range(1, 5))

    def get_next(self) -> Feed | None:
        return next(self._feeds, None)


# Each tool rewrites the file at `path`. Weights have 7 bits, with which ONNX Runtime's products do
# not saturate on a CPU without VNNI.


def _dynamic(path: Path, feed: Draw, **options: Any) -> None:
    floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(path, path, reduce_range=True, extra_options=floats, **options)


def _static(path: Path, feed: Draw, **options: Any) -> None:
    options = {"activation_type": QuantType.QUInt8, "reduce_range": True, **options}
    quantization.quantize_static(path, path, _Calibration(feed), **options)


def _fused(path: Path, feed: Draw) -> None:
    optimizer.optimize_model(str(path), opt_level=0).save_model_to_file(str(path))


def _halves(path: Path, feed: Draw) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


def _extended(path: Path, feed: Draw) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = _LEVELS.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options)


TOOLS: dict[str, Callable[[Path, Draw], None]] = {
    "dynamic": _dynamic,
    "dynamic_by_channel": functools.partial(_dynamic, per_channel=True),
    "dynamic_unsigned": functools.partial(_dynamic, weight_type=QuantType.QUInt8),
    "qdq": functools.partial(_static, per_channel=True),
    "qdq_signed": functools.partial(_static, activation_type=QuantType.QInt8),
    "qdq_16": functools.partial(
        _static, activation_type=QuantType.QUInt16, extra_options={"UseQDQContribOps": True}
    ),
    "qoperator": functools.partial(_static, quant_format=QuantFormat.QOperator, per_channel=True),
    "fused": _fused,
    "float16": _halves,
    "extended": _extended,
}


def rewritten(model: onnx.ModelProto, feed: Draw, tools: str, folder: Path) -> onnx.ModelProto:
    """`model` after the tools that are named in `tools`, such as "fused dynamic"."""
    path = folder / "model.onnx"
    onnx.save(model, path)
    for name in tools.split():
        TOOLS[name](path, feed)
    return onnx.load(path)
