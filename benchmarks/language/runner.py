"""Times one engine on one text, inside its own process."""

import gc
import time

import numpy as np

from benchmarks.inputs import Array
from benchmarks.language.engines import Setup
from benchmarks.language.texts import NEW_TOKENS, Texts


class Runner:
    """A loaded model. Every engine reads the same tokens, whichever it finds likeliest."""

    def __init__(self, setup: Setup, text: list[int]) -> None:
        self._decoder = setup.open()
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

    def logits(self, texts: Texts) -> Array:
        """Those after each text's prompt, and after each of its steps."""
        rows = []
        for text in texts.tokens.tolist():
            self._decoder.rewind(0)
            steps = [text[: -texts.steps], *([token] for token in text[-texts.steps :])]
            rows += [self._decoder.read(tokens).copy() for tokens in steps]
        return np.array(rows)
