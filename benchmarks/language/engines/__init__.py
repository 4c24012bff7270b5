"""The engines that generate, one module each, with one class: `Decoder`.

Nothing here imports an engine, so a process holds the memory of only the one that it runs.
"""

import importlib
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np

from benchmarks.inputs import Array, Feed

GENAI = "genai"
LLAMA_CPP = "llama_cpp"


class Decoder(Protocol):
    """A loaded model, with the cache of one sequence."""

    def read(self, tokens: list[int]) -> Array:
        """Appends `tokens`, and gives the logits of the token that follows, until the next call."""

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""


@dataclass(frozen=True)
class Setup:
    """One way to run a model."""

    engine: str
    path: Path
    """The ONNX file, Ferrule's saved library or the GGUF file."""
    threads: int
    capacity: int
    """The most tokens that will be read, for an engine that allocates its cache at the start."""

    def open(self) -> Decoder:
        decoder: Decoder = importlib.import_module(f"{__name__}.{self.engine}").Decoder(self)
        return decoder


def step_inputs(names: Collection[str], tokens: list[int], past: int) -> Feed:
    """What an ONNX decoder with these inputs needs, besides its cache, to read `tokens`."""
    feed = {"input_ids": np.array([tokens])}
    if "attention_mask" in names:
        feed["attention_mask"] = np.ones((1, past + len(tokens)), np.int64)
    if "position_ids" in names:
        feed["position_ids"] = np.arange(past, past + len(tokens))[None]
    if "use_cache_branch" in names:
        feed |= {"use_cache_branch": np.array([past > 0]), "encoder_hidden_states": _heard()}
    return feed


@cache
def _heard() -> Array:
    """Noise in place of the result of Whisper-tiny's encoder."""
    return np.random.default_rng(0).standard_normal((1, 1500, 384), np.float32)
