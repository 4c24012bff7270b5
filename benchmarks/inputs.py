"""Seeded inputs for the models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]


class Inputs(Protocol):
    @property
    def shape(self) -> tuple[int, ...]:
        """What tables call the size of these inputs."""

    def draw(self, seed: int) -> Feed: ...


@dataclass(frozen=True)
class Normal:
    """One float32 input, drawn from the standard normal distribution."""

    name: str
    shape: tuple[int, ...]

    def draw(self, seed: int) -> Feed:
        return {self.name: np.random.default_rng(seed).standard_normal(self.shape, np.float32)}


@dataclass(frozen=True)
class Pixels(Normal):
    """One float32 input, drawn uniformly from 0 to 1."""

    def draw(self, seed: int) -> Feed:
        return {self.name: np.random.default_rng(seed).random(self.shape, np.float32)}


@dataclass(frozen=True)
class Tokens:
    """Token ids for a decoder."""

    shape: tuple[int, int]
    vocabulary: int

    def draw(self, seed: int) -> Feed:
        return {"input_ids": np.random.default_rng(seed).integers(self.vocabulary, size=self.shape)}


@dataclass(frozen=True)
class Sentences(Tokens):
    """The three inputs of a BERT encoder. Padding masks up to half of each row."""

    vocabulary: int = 30522
    padded: bool = False

    def draw(self, seed: int) -> Feed:
        rng = np.random.default_rng(seed)
        batch, length = self.shape
        mask = np.ones(self.shape, np.int64)
        if self.padded and length > 1:
            mask *= np.arange(length) < rng.integers(length // 2, length, size=(batch, 1))
        return {
            "input_ids": rng.integers(1, self.vocabulary, size=self.shape) * mask,
            "attention_mask": mask,
            "token_type_ids": rng.integers(2, size=self.shape) * mask,
        }


@dataclass(frozen=True)
class Several:
    """Inputs of several kinds."""

    shape: tuple[int, ...]
    floats: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    tokens: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    fixed: Mapping[str, Array] = field(default_factory=dict)
    spread: float = 1.0

    def draw(self, seed: int) -> Feed:
        rng, spread = np.random.default_rng(seed), np.float32(self.spread)
        return {
            **{name: rng.integers(2, 30000, size) for name, size in self.tokens.items()},
            **{
                n: rng.standard_normal(size, np.float32) * spread for n, size in self.floats.items()
            },
            **self.fixed,
        }


def describe(inputs: Inputs) -> str:
    return "x".join(map(str, inputs.shape))
