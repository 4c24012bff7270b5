"""The random tokens that every engine reads."""

from dataclasses import dataclass

import numpy as np

from benchmarks.inputs import Array

NEW_TOKENS = 24
_SHORT_TEXTS, _SHORT_PROMPT, _SHORT_STEPS = 64, 8, 2


@dataclass(frozen=True)
class Texts:
    """`[texts, length]` tokens. Each text is a prompt, and then `steps` tokens read one by one."""

    tokens: Array
    steps: int

    @staticmethod
    def timed(context: int) -> "Texts":
        return Texts(_draw(0, 1, context + NEW_TOKENS), NEW_TOKENS)

    @staticmethod
    def short() -> "Texts":
        """Many, since the error that int8 activations cause in any one text is largely chance."""
        return Texts(_draw(1, _SHORT_TEXTS, _SHORT_PROMPT + _SHORT_STEPS), _SHORT_STEPS)


def _draw(seed: int, count: int, length: int) -> Array:
    return np.random.default_rng(seed).integers(3, 30000, (count, length))
