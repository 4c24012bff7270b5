"""Seeded inputs for the models that speak. Real words give sounds their real durations."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.inputs import Feed

PIPER = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
KOKORO = ("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
SENTENCE = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ"  # noqa: RUF001


@dataclass(frozen=True)
class PiperText:
    """Sentences and phonemes, padded after the first sentence. The model's noise is turned off."""

    shape: tuple[int, int]

    def draw(self, seed: int) -> Feed:
        repository, voice = PIPER
        table = _read(repository, f"{voice}.json")["phoneme_id_map"]
        (batch, length), rng = self.shape, np.random.default_rng(seed)
        texts = ["_".join(f"^{_phonemes(rng, length // (row + 1))}$") for row in range(batch)]
        ids = [[table[symbol][0] for symbol in text.ljust(len(texts[0]), "_")] for text in texts]
        return {
            "input": np.array(ids),
            "input_lengths": np.array([len(text) for text in texts]),
            "scales": np.array([0, 1, 0], np.float32),
        }


@dataclass(frozen=True)
class KokoroText:
    """One sentence of so many phonemes, in a random voice."""

    shape: tuple[int]

    def draw(self, seed: int) -> Feed:
        table = _read(KOKORO[0], "tokenizer.json")["model"]["vocab"]
        rng = np.random.default_rng(seed)
        return {
            "input_ids": np.array([[table[s] for s in f"${_phonemes(rng, *self.shape)}$"]]),
            "style": rng.normal(scale=0.1, size=(1, 256)).astype(np.float32),
            "speed": np.ones(1, np.float32),
        }


def _phonemes(rng: np.random.Generator, length: int) -> str:
    return " ".join(rng.choice(SENTENCE.split(), length))[:length]


def _read(repository: str, filename: str) -> Any:
    return json.loads(Path(hf_hub_download(repository, filename)).read_bytes())
