"""The right logits: ONNX Runtime's, with its optimiser off and with float activations."""

import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from benchmarks.cache import cached
from benchmarks.inputs import Array
from benchmarks.language.engines import step_inputs
from benchmarks.language.engines.onnxruntime import empty_cache
from benchmarks.language.texts import Texts


def expected_logits(path: Path, texts: Texts) -> Array:
    """Those after each prompt and step. They are kept until the file is made again."""
    origin = path, path.stat().st_mtime_ns, texts.tokens.tolist(), texts.steps, ort.__version__
    key = zlib.crc32(repr(origin).encode())
    saved = cached(f"logits/{key:08x}.npy", lambda to: np.save(to, _compute(path, texts)))
    logits: Array = np.load(saved)
    return logits


def _compute(path: Path, texts: Texts) -> Array:
    """One run reads all the texts whole, so no cache is involved."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(_with_float_activations(path), options, ["CPUExecutionProvider"])
    names = {value.name for value in session.get_inputs()}
    feeds = [step_inputs(names, text, 0) for text in texts.tokens.tolist()]
    feed = {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
    (logits,) = session.run(["logits"], feed | empty_cache(session, path.parent, len(feeds)))
    return np.concatenate(logits[:, -1 - texts.steps :])


def _with_float_activations(path: Path) -> Path | bytes:
    model = onnx.load(path)
    levels = [a for node in model.graph.node for a in node.attribute if a.name == "accuracy_level"]
    for level in levels:
        level.i = 0
    return model.SerializeToString() if levels else path
