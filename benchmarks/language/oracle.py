"""The right logits: ONNX Runtime's, with its optimiser off and with float activations."""

import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.cache import cached
from benchmarks.inputs import Array
from benchmarks.language.engines.onnxruntime import SessionDecoder
from benchmarks.language.runner import logits_after


def expected_logits(path: Path, text: list[int]) -> Array:
    """They are kept until the file is made again."""
    key = zlib.crc32(repr((path, path.stat().st_mtime_ns, text, ort.__version__)).encode())
    saved = cached(f"logits/{key:08x}.npy", lambda to: np.save(to, _compute(path, text)))
    logits: Array = np.load(saved)
    return logits


def _compute(path: Path, text: list[int]) -> Array:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(_with_float_activations(path), options, ["CPUExecutionProvider"])
    return logits_after(SessionDecoder(session, path.parent), text)


def _with_float_activations(path: Path) -> Path | bytes:
    model = onnx.load(path)
    levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"]
    for level in levels:
        level.i = 0
    return model.SerializeToString() if levels else path
