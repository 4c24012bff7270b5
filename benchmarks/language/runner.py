"""Times one engine on one text, inside its own process."""

import gc
import time

import numpy as np

from benchmarks.inputs import Array
from benchmarks.language.engines import Decoder, Setup

NEW_TOKENS = 24


def logits_after(decoder: Decoder, text: list[int]) -> Array:
    """The logits after the prompt, and after each of the last `NEW_TOKENS` tokens of `text`."""
    steps = [text[:-NEW_TOKENS], *([token] for token in text[-NEW_TOKENS:])]
    return np.array([decoder.read(tokens).copy() for tokens in steps])


class Runner:
    """A loaded model. Every engine reads the same tokens, whichever it finds likeliest."""

    def __init__(self, setup: Setup, text: list[int]) -> None:
        self._decoder, self._text = setup.open(), text
        self._prompt, self._rest = text[:-NEW_TOKENS], text[-NEW_TOKENS:]
        self._decoder.read(self._prompt)
        gc.disable()

    def time_prompt(self) -> float:
        """Seconds for each token of the prompt."""
        self._decoder.rewind(0)
        start = time.perf_counter()
        self._decoder.read(self._prompt).argmax()
        return (time.perf_counter() - start) / len(self._prompt)

    def time_tokens(self) -> float:
        """Seconds for each token after the prompt. The first wakes the pool, and is not counted."""
        first, *timed = self._rest
        self._decoder.read([first])
        start = time.perf_counter()
        for token in timed:
            self._decoder.read([token]).argmax()
        seconds = time.perf_counter() - start
        self._decoder.rewind(len(self._prompt))
        return seconds / len(timed)

    def logits(self) -> Array:
        self._decoder.rewind(0)
        return logits_after(self._decoder, self._text)
