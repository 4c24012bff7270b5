"""ONNX Runtime, whose caller passes the cache from each step to the next."""

import json
from pathlib import Path

import numpy as np
import onnxruntime as ort

from benchmarks.inputs import Array, Feed
from benchmarks.language.engines import Setup, step_inputs


class Decoder:
    def __init__(self, setup: Setup) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = setup.threads
        self._session = ort.InferenceSession(setup.path, options, ["CPUExecutionProvider"])
        self._names = {value.name for value in self._session.get_inputs()}
        self._empty = empty_cache(self._session, setup.path.parent)
        # Only the first step computes the keys and values of an encoder's result.
        self._growing = [name for name in self._empty if ".encoder." not in name]
        self._cache, self._length = self._empty, 0

    def read(self, tokens: list[int]) -> Array:
        changing = self._growing if self._length else list(self._empty)
        outputs = ["logits", *(name.replace("past_key_values", "present") for name in changing)]
        feed = step_inputs(self._names, tokens, self._length) | self._cache
        logits, *present = self._session.run(outputs, feed)
        self._cache = self._cache | dict(zip(changing, present, strict=True))
        self._length += len(tokens)
        return logits[0, -1]

    def rewind(self, length: int) -> None:
        kept = {name: self._cache[name][:, :, :length].copy() for name in self._growing}
        self._cache, self._length = self._cache | kept if length else self._empty, length


def empty_cache(session: ort.InferenceSession, folder: Path, batch: int = 1) -> Feed:
    """The cache before the first token, for the model in `folder`."""
    return {
        value.name: np.empty((batch, value.shape[1], 0, _head_size(value, folder)), np.float32)
        for value in session.get_inputs()
        if value.name.startswith("past_key_values.")
    }


def _head_size(cache: ort.NodeArg, folder: Path) -> int:
    """GenAI's files leave it open, and give it in their configuration."""
    if isinstance(size := cache.shape[3], int):
        return size
    configuration = json.loads((folder / "genai_config.json").read_text())
    return int(configuration["model"]["decoder"]["head_size"])
